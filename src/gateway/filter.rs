//! Which records a search wants. No I/O.

use std::borrow::Cow;
use std::collections::BTreeMap;

use memchr::memmem;
use serde_json::value::RawValue;

use crate::wire::batch::Record;

/// A record must pass every part that is given.
#[derive(Default)]
pub(crate) struct Filter {
    pub(crate) key: Option<Vec<u8>>,
    /// Anywhere in the key, the value or a header's value.
    pub(crate) text: Option<String>,
    /// A name, and perhaps its value.
    pub(crate) header: Option<(String, Option<String>)>,
    /// A path into a JSON value, between dots, and perhaps what is there.
    pub(crate) field: Option<(String, Option<String>)>,
}

/// Numbers stay text, so that none is rounded.
fn field_of<'a>(value: &'a [u8], path: &str) -> Option<Cow<'a, str>> {
    let mut json = str::from_utf8(value).ok()?.trim_start();
    for name in path.split('.') {
        let inner: &RawValue = match json.starts_with('[') {
            true => serde_json::from_str::<Vec<&RawValue>>(json)
                .ok()?
                .get(name.parse::<usize>().ok()?)?,
            false => serde_json::from_str::<BTreeMap<String, _>>(json)
                .ok()?
                .remove(name)?,
        };
        json = inner.get();
    }
    Some(serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned))
}

fn has_field(value: &[u8], (path, wanted): &(String, Option<String>)) -> bool {
    // Most values are ruled out without being parsed.
    let literal = wanted.as_deref().filter(|_| !value.contains(&b'\\'));
    literal.is_none_or(|it| memmem::find(value, it.as_bytes()).is_some())
        && field_of(value, path).is_some_and(|found| wanted.as_ref().is_none_or(|it| *it == found))
}

impl Filter {
    pub(crate) fn is_empty(&self) -> bool {
        self.key.is_none() && self.text.is_none() && self.header.is_none() && self.field.is_none()
    }

    pub(super) fn passes(&self, record: &Record<'_>) -> bool {
        let has_text = |text: &String| {
            let fields = [record.key, record.value]
                .into_iter()
                .chain(record.headers().map(|it| it.1));
            fields
                .flatten()
                .any(|it| memmem::find(it, text.as_bytes()).is_some())
        };
        let has_header = |(name, wanted): &(String, Option<String>)| {
            record.headers().any(|(key, value)| {
                key == name.as_bytes()
                    && wanted
                        .as_ref()
                        .is_none_or(|it| value == Some(it.as_bytes()))
            })
        };
        self.key.as_deref().is_none_or(|it| record.key == Some(it))
            && self.header.as_ref().is_none_or(has_header)
            && self.text.as_ref().is_none_or(has_text)
            && self
                .field
                .as_ref()
                .is_none_or(|it| record.value.is_some_and(|value| has_field(value, it)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_compared_as_it_is_written() {
        let value =
            r#" {"a": {"b": [1.10, "\u00e9", {"c": 9007199254740993}]}, "n": null}"#.as_bytes();
        let has = |path: &str, wanted: Option<&str>| {
            has_field(value, &(path.into(), wanted.map(Into::into)))
        };
        assert!(
            has("a.b.0", Some("1.10"))
                && has("a.b.1", Some("é"))
                && has("a.b.2.c", Some("9007199254740993"))
                && has("n", None)
        );
        assert!(
            !has("a.b.0", Some("1.1"))
                && !has("a.b.2.c", Some("9007199254740992"))
                && !has("a.b.3", None)
                && !has("n.x", None)
        );
    }
}
