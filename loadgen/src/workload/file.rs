//! Workload files. A file's keys are the flags of `run`, so a file is read as flags that come
//! before the user's own.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::fmt::Display;
use std::path::Path;

use clap::{Args, Command};
use ringmill::config::file::{self, Entry};

use super::{Chosen, driver, omb};
use crate::error::{Error, Result};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../workloads/", $name, ".toml")))),*]
    };
}

const WORKLOADS: [(&str, &str); 9] = built_in!(
    "bulk",
    "small-batches",
    "many-partitions",
    "latency",
    "fan-out",
    "backlog",
    "retention",
    "transactions",
    "work-queue"
);

pub(super) fn invalid(path: &Path, line: usize, why: impl Display) -> Error {
    Error::Settings(format!("{}: {why}", file::place(path, line)))
}

pub(super) fn warn(path: &Path, line: usize, why: impl Display) {
    eprintln!("warning: {}", invalid(path, line, why));
}

/// The flags that the workload and the driver stand for, less those that the user `has_given`.
pub fn flags_of(
    workload: Option<&Path>,
    driver: Option<&Path>,
    has_given: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let is_replaced = |it: &Setting| match &it.flag[..] {
        "topic-config" | "group-config" => false,
        "partitions-per-shard" if has_given("partitions") => true,
        flag => has_given(flag),
    };
    let mut flags = Vec::new();
    for (path, read) in [
        (workload, read_workload as fn(&Path) -> _),
        (driver, driver::read),
    ] {
        if let Some(path) = path {
            let mut settings = read(path)?;
            settings.retain(|it| !is_replaced(it));
            flags.extend(check(path, settings)?);
        }
    }
    Ok(flags)
}

/// `choice` is a built-in name, or else a file.
fn read_workload(choice: &Path) -> Result<Vec<Setting>> {
    let name = choice.to_string_lossy();
    let is_chosen = |(known, _): &&(&str, &str)| known.eq_ignore_ascii_case(name.trim());
    let extension = choice.extension().unwrap_or_default().to_ascii_lowercase();
    Ok(match WORKLOADS.iter().find(is_chosen) {
        Some((_, text)) => own_format(choice, file::parse(choice, text)?),
        None if !choice.exists() => {
            let names = WORKLOADS.map(|(name, _)| name).join(", ");
            let message = format!("the workload {name:?} is neither a file nor one of {names}");
            return Err(Error::Settings(message));
        }
        None if extension == "yaml" || extension == "yml" => omb::read(choice)?,
        None => own_format(choice, file::read(choice)?),
    })
}

/// An entry of a workload file, and the flag that it maps to.
pub(super) struct Setting {
    pub line: usize,
    pub key: String,
    pub flag: String,
    pub value: String,
}

impl Setting {
    pub(super) fn of(Entry { line, key, value }: Entry, flag: &str) -> Self {
        Self {
            line,
            key,
            flag: flag.to_owned(),
            value,
        }
    }

    pub(super) fn add_default(settings: &mut Vec<Self>, flag: &str, value: &str) {
        if settings.iter().all(|it| it.flag != flag) {
            let (key, value) = (flag.to_owned(), value.to_owned());
            settings.push(Self::of(
                Entry {
                    line: 1,
                    key,
                    value,
                },
                flag,
            ));
        }
    }
}

fn own_format(path: &Path, entries: Vec<Entry>) -> Vec<Setting> {
    let setting = |Entry { line, key, value }| {
        let (head, config) = key.split_once('.').unwrap_or((&key, ""));
        let spelled = |text: &str| text.trim().to_ascii_lowercase().replace(['_', '.'], "-");
        let (flag, value) = match spelled(head) {
            flag if flag.ends_with("-config") && !config.is_empty() => {
                (flag, format!("{config}={value}"))
            }
            flag if flag == "payload-file" => (
                flag,
                path.with_file_name(value).to_string_lossy().into_owned(),
            ),
            _ => (spelled(&key), value),
        };
        Setting {
            line,
            key,
            flag,
            value,
        }
    };
    entries.into_iter().map(setting).collect()
}

fn check(path: &Path, settings: Vec<Setting>) -> Result<Vec<String>> {
    let mut parser = Chosen::augment_args(Command::new("workload")).no_binary_name(true);
    let known: Vec<_> = (parser.get_arguments().filter_map(|it| it.get_long()))
        .filter(|it| !["workload", "driver"].contains(it))
        .map(str::to_owned)
        .collect();
    let (mut flags, mut lines) = (Vec::new(), BTreeMap::new());
    for Setting {
        line,
        key,
        flag,
        value,
    } in settings
    {
        let invalid = |why: String| invalid(path, line, why);
        if !known.contains(&flag) {
            let nearest = known.iter().min_by_key(|it| strsim::levenshtein(it, &flag));
            let nearest = nearest.map_or("", String::as_str);
            return Err(invalid(format!(
                "unknown key {key:?}; did you mean {nearest}?"
            )));
        }
        if let Some(first) = lines
            .insert(flag.clone(), line)
            .filter(|_| !flag.ends_with("-config"))
        {
            return Err(invalid(format!("{key:?} is already set on line {first}")));
        }
        let argument = format!("--{flag}={}", value.trim());
        if let Err(error) = parser.try_get_matches_from_mut([&argument]) {
            let choices = error.get(clap::error::ContextKind::ValidValue);
            let why = (error.source().map(ToString::to_string))
                .or(choices.map(|choices| format!("expected one of {choices}")))
                .unwrap_or_else(|| error.kind().to_string());
            return Err(invalid(format!(
                "invalid value {value:?} for {key:?}: {why}"
            )));
        }
        flags.push(argument);
    }
    Ok(flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, content: &str) -> std::result::Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(name), content).unwrap();
        let flags = match name {
            "driver.yaml" => flags_of(None, Some(&dir.path().join(name)), |_| false),
            _ => flags_of(Some(&dir.path().join(name)), None, |flag| {
                flag == "key-count"
            }),
        };
        flags.map(|it| it.join(" ")).map_err(|it| it.to_string())
    }

    #[test]
    fn every_built_in_workload_is_valid() {
        for (name, _) in WORKLOADS {
            assert!(
                !flags_of(Some(Path::new(name)), None, |_| false)
                    .unwrap()
                    .is_empty()
            );
        }
    }

    #[test]
    fn ordinary_variations_mean_the_same() {
        let expected = "--record-size=2KiB --topic-config=retention.ms=5";
        for content in [
            "record-size = \"2KiB\"\n[topic-config]\n\"retention.ms\" = 5",
            "\u{feff}\r\n  Record_Size=' 2KiB ' # why\r\n\r\ntopic_config.retention.ms=5\r\n",
        ] {
            assert_eq!(read("w.toml", content).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn an_openmessaging_workload_is_read_as_it_is() {
        let content = "# Licence\nname: \"two topics\"\n\ntopics: 2\npartitionsPerTopic: 16\n\
            keyDistributor: RANDOM_NANO\nmessageSize: 100\nsubscriptionsPerTopic: 3\n\
            consumerPerSubscription: 4 # each\nproducersPerTopic: 5\nproducerRate: 0\n\
            consumerBacklogSizeGB: 1\ntestDurationMinutes: 15\n\
            useRandomizedPayloads: true\nrandomBytesRatio: 0.5\nrandomizedPayloadPoolSize: 1000\n";
        let expected = "--topics=2 --partitions=16 --keys=uniform --record-size=100 \
            --subscriptions=3 --consumers=4 --producers=5 --rate=max --backlog=1GiB \
            --duration=15m --random-share=0.5 --consumer-groups=true --warmup=1m --partition-by=record";
        assert_eq!(read("w.yaml", content).as_deref(), Ok(expected));
        let variation = format!("\u{feff}---\r\n{}", content.replace('\n', "\r\n"));
        assert_eq!(read("w.YML", &variation).as_deref(), Ok(expected));
    }

    #[test]
    fn unknown_openmessaging_keys_and_replaced_values_are_passed_over() {
        let flags = read(
            "w.yaml",
            "sampleRateMillis: 5\nlabels: {a: [1]}\ntopics: 100000",
        )
        .unwrap();
        assert!(
            flags.starts_with("--topics=100000 --consumer-groups"),
            "{flags}"
        );
        assert_eq!(
            read("w.toml", "key-count = 0\nrate = 5").as_deref(),
            Ok("--rate=5")
        );
    }

    #[test]
    fn a_driver_file_sets_the_producer_and_the_topic() {
        let content = "name: K\nreplicationFactor: 3\ntopicConfig: |\n  min.insync.replicas = 2\n\
            commonConfig: |\n  bootstrap.servers=x:1\n  acks=1\nproducerConfig: |\n  # why\n\n  acks=-1\n  \
            linger.ms: 1\n  buffer.memory=1\nconsumerConfig: |\n";
        let expected = "--replicas=3 --topic-config=min.insync.replicas=2 --acks=all --linger=1ms --batch-size=16384";
        for content in [
            content.to_owned(),
            format!("\u{feff}{}", content.replace('\n', "\r\n")),
        ] {
            assert_eq!(read("driver.yaml", &content).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_mistake_names_the_file_the_line_and_the_key() {
        for (name, content, expected) in [
            (
                "w.toml",
                "\nproducer = 1",
                "w.toml:2: unknown key \"producer\"; did you mean producers?",
            ),
            (
                "w.toml",
                "linger = 5",
                "w.toml:1: invalid value \"5\" for \"linger\": expected a duration",
            ),
            (
                "w.toml",
                "keys = 'x'",
                "for \"keys\": expected one of none, uniform, zipf",
            ),
            (
                "w.toml",
                "rate = 1\nRate = 2",
                "w.toml:2: \"Rate\" is already set on line 1",
            ),
            (
                "w.toml",
                "before-drain = 'rm'",
                "w.toml:1: unknown key \"before-drain\"",
            ),
            (
                "w.yaml",
                "name: a\ntopics: 0",
                "w.yaml:2: invalid value \"0\" for \"topics\"",
            ),
            (
                "driver.yaml",
                "name: a
producerConfig: |
  acks=1
  linger.ms=soon",
                "driver.yaml:4: invalid value",
            ),
            ("w.yaml", "name: a\ntopics: [1]", "w.yaml:2: "),
            ("w.yaml", "name: \"a", "w.yaml:1: "),
        ] {
            let message = read(name, content).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
