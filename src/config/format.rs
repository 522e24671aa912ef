//! How each type of value is parsed and displayed.
//!
//! Words match in any letter case, and spaces around a value do not count, except in a path.

use std::path::PathBuf;

use super::{CleanupPolicy, Kind};

pub(super) trait Format<T> {
    fn kind(&self) -> Kind {
        Kind::String
    }

    /// Completes the sentence "expected ...".
    fn accepts(&self) -> String;

    fn read(&self, text: &str) -> Option<T>;

    /// Formats the value as Kafka does, so numbers have no unit.
    fn show(&self, value: &T) -> Option<String>;

    /// A specific reason to reject `text`, shown in place of the list of what is accepted.
    fn specific_error(&self, _text: &str) -> Option<&'static str> {
        None
    }

    fn parse(&self, text: &str) -> Result<T, String> {
        match self.specific_error(text) {
            Some(why) => Err(why.to_owned()),
            None => (self.read(text)).ok_or_else(|| format!("expected {}", self.accepts())),
        }
    }
}

/// A whole number between two bounds, both included.
pub(super) struct Integer(pub i64, pub i64);

impl Integer {
    pub fn narrow<T: TryFrom<i64>>(&self, number: i64) -> Option<T> {
        T::try_from(number)
            .ok()
            .filter(|_| (self.0..=self.1).contains(&number))
    }

    pub fn narrowest_kind(&self) -> Kind {
        match i32::try_from(self.1) {
            Ok(_) => Kind::Int,
            Err(_) => Kind::Long,
        }
    }

    pub fn bounds(&self, show: impl Fn(i64) -> String) -> String {
        match self.1 {
            i64::MAX => format!("of at least {}", show(self.0)),
            max => format!("from {} to {}", show(self.0), show(max)),
        }
    }
}

impl<T: TryFrom<i64> + ToString> Format<T> for Integer {
    fn kind(&self) -> Kind {
        self.narrowest_kind()
    }

    fn accepts(&self) -> String {
        format!("a whole number {}", self.bounds(|bound| bound.to_string()))
    }

    fn read(&self, text: &str) -> Option<T> {
        self.narrow(text.trim().parse().ok()?)
    }

    fn show(&self, value: &T) -> Option<String> {
        Some(value.to_string())
    }
}

pub(super) struct Ratio;

impl Format<f64> for Ratio {
    fn kind(&self) -> Kind {
        Kind::Double
    }

    fn accepts(&self) -> String {
        "a number from 0 to 1".to_owned()
    }

    fn read(&self, text: &str) -> Option<f64> {
        (text.trim().parse().ok()).filter(|ratio| (0.0..=1.0).contains(ratio))
    }

    fn show(&self, ratio: &f64) -> Option<String> {
        Some(format!("{ratio:?}"))
    }
}

/// A value, or a word that stands for `None`.
pub(super) struct Or<F>(pub &'static str, pub F);

impl<T, F: Format<T>> Format<Option<T>> for Or<F> {
    fn kind(&self) -> Kind {
        self.1.kind()
    }

    fn accepts(&self) -> String {
        format!("{}, or {}", self.1.accepts(), self.0)
    }

    fn read(&self, text: &str) -> Option<Option<T>> {
        if text.trim().eq_ignore_ascii_case(self.0) {
            return Some(None);
        }
        self.1.read(text).map(Some)
    }

    fn show(&self, value: &Option<T>) -> Option<String> {
        match value {
            Some(value) => self.1.show(value),
            // Clients parse a value by its type, so a word is reported as Kafka's null.
            None => self.0.parse::<i64>().is_ok().then(|| self.0.to_owned()),
        }
    }

    fn specific_error(&self, text: &str) -> Option<&'static str> {
        let is_word = text.trim().eq_ignore_ascii_case(self.0);
        self.1.specific_error(text).filter(|_| !is_word)
    }
}

/// One of a few words.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Format<T> for Choice<T> {
    fn accepts(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|(word, _)| *word).collect();
        match words.split_last() {
            Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
            _ => words.concat(),
        }
    }

    fn read(&self, text: &str) -> Option<T> {
        let mut choices = self.0.iter();
        let (_, value) = choices.find(|(word, _)| word.eq_ignore_ascii_case(text.trim()))?;
        Some(*value)
    }

    fn show(&self, value: &T) -> Option<String> {
        let (word, _) = self.0.iter().find(|(_, choice)| choice == value)?;
        Some((*word).to_owned())
    }
}

pub(super) struct Boolean;

impl Format<bool> for Boolean {
    fn kind(&self) -> Kind {
        Kind::Boolean
    }

    fn accepts(&self) -> String {
        "true or false".to_owned()
    }

    fn read(&self, text: &str) -> Option<bool> {
        text.trim().to_ascii_lowercase().parse().ok()
    }

    fn show(&self, value: &bool) -> Option<String> {
        Some(value.to_string())
    }
}

/// A replication factor, where -1 leaves the choice to the broker.
pub(super) struct Replicas;

const REPLICAS: Or<Integer> = Or("-1", Integer(1, i16::MAX as i64));

impl Format<i16> for Replicas {
    fn kind(&self) -> Kind {
        Kind::Int
    }

    fn accepts(&self) -> String {
        Format::<Option<i16>>::accepts(&REPLICAS)
    }

    fn read(&self, text: &str) -> Option<i16> {
        Some(REPLICAS.read(text)?.unwrap_or(-1))
    }

    fn show(&self, value: &i16) -> Option<String> {
        Some(value.to_string())
    }
}

/// Kafka's list of cleanup policies.
pub(super) struct Cleanup;

impl Format<CleanupPolicy> for Cleanup {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn accepts(&self) -> String {
        "a list of delete and compact".to_owned()
    }

    fn read(&self, text: &str) -> Option<CleanupPolicy> {
        let (mut delete, mut compact) = (false, false);
        for item in list_items(text) {
            match &*item.to_ascii_lowercase() {
                "delete" => delete = true,
                "compact" => compact = true,
                _ => return None,
            }
        }
        Some(CleanupPolicy { delete, compact })
    }

    fn show(&self, policy: &CleanupPolicy) -> Option<String> {
        let words = [
            policy.compact.then_some("compact"),
            policy.delete.then_some("delete"),
        ];
        Some(Vec::from_iter(words.into_iter().flatten()).join(","))
    }
}

pub(super) fn list_items(text: &str) -> impl Iterator<Item = &str> {
    (text.split(',').map(str::trim)).filter(|item| !item.is_empty())
}

/// CPU numbers as `taskset -c` takes them. The result is sorted, without repeats.
pub(super) struct CpuList;

/// An affinity mask holds 1024 CPUs.
const CPU: Integer = Integer(0, 1023);

impl Format<Vec<usize>> for CpuList {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn accepts(&self) -> String {
        format!("CPU numbers up to {}, such as 0-3,8", CPU.1)
    }

    fn read(&self, text: &str) -> Option<Vec<usize>> {
        let mut cpus = std::collections::BTreeSet::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last): (usize, usize) = (CPU.read(first)?, CPU.read(last)?);
            if first > last {
                return None;
            }
            cpus.extend(first..=last);
        }
        Some(cpus.into_iter().collect())
    }

    fn show(&self, cpus: &Vec<usize>) -> Option<String> {
        let cpus: Vec<_> = cpus.iter().map(usize::to_string).collect();
        Some(cpus.join(","))
    }
}

pub(super) struct FilePath;

const PATH_BYTES_MAX: usize = 4095;

impl Format<PathBuf> for FilePath {
    fn accepts(&self) -> String {
        "a path".to_owned()
    }

    fn read(&self, text: &str) -> Option<PathBuf> {
        (!text.trim().is_empty() && !text.contains('\0')).then(|| text.into())
    }

    fn show(&self, path: &PathBuf) -> Option<String> {
        Some(path.display().to_string())
    }

    fn specific_error(&self, text: &str) -> Option<&'static str> {
        if text == "~" || text.starts_with("~/") {
            return Some("only a shell expands ~; write the path in full");
        }
        (text.len() > PATH_BYTES_MAX).then_some("the path is longer than Linux allows")
    }
}

pub(super) struct Url;

impl Format<String> for Url {
    fn accepts(&self) -> String {
        "an https, http or file URL".to_owned()
    }

    fn read(&self, text: &str) -> Option<String> {
        let url = text.trim();
        let is_known = ["https://", "http://", "file:/"]
            .iter()
            .any(|it| url.starts_with(it));
        is_known.then(|| url.to_owned())
    }

    fn show(&self, url: &String) -> Option<String> {
        Some(url.clone())
    }
}

/// A short name of the user's choosing.
pub(super) struct Label;

const LABEL_BYTES_MAX: usize = 255;

impl Format<String> for Label {
    fn accepts(&self) -> String {
        format!("a name of 1 to {LABEL_BYTES_MAX} bytes")
    }

    fn read(&self, text: &str) -> Option<String> {
        let name = text.trim();
        ((1..=LABEL_BYTES_MAX).contains(&name.len())).then(|| name.to_owned())
    }

    fn show(&self, name: &String) -> Option<String> {
        Some(name.clone())
    }
}
