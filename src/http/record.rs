//! A record as JSON, in both directions. No I/O.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::gateway::NewRecord;
use crate::wire::batch::Header;

pub(super) const RECORDS_MAX: usize = 10_000;
const HEADERS_BYTES_MAX: usize = 64 << 10;

/// How a JSON string stands for bytes.
#[derive(Clone, Copy, Deserialize, Serialize, PartialEq, Eq, Debug)]
#[serde(rename_all = "lowercase")]
pub(super) enum Encoding {
    Text,
    Base64,
}

/// One record, or with `records` many.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sent<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_encoding: Option<Encoding>,
    #[serde(borrow, default, deserialize_with = "keep_null")]
    value: Option<&'a RawValue>,
    encoding: Option<Encoding>,
    partition: Option<i32>,
    #[serde(borrow)]
    headers: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(super) records: Option<Unparsed<'a>>,
}

/// A list of raw records. Parsing fails as soon as it is too long, so a small body cannot take much
/// memory.
pub(super) struct Unparsed<'a>(pub(super) Vec<&'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for Unparsed<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Unparsed<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "a list of at most {RECORDS_MAX} records")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
            if self.0.len() > RECORDS_MAX {
                return Err(serde::de::Error::invalid_length(self.0.len(), &self));
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "headers must be an object of strings, or a list of {key, value}"
)]
enum SentHeaders {
    Named(BTreeMap<String, Option<String>>),
    Listed(Vec<JsonHeader>),
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct JsonHeader {
    key: String,
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<Encoding>,
}

#[derive(Serialize)]
pub(super) struct JsonRecord {
    offset: i64,
    ts_ms: i64,
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_encoding: Option<Encoding>,
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<JsonHeader>,
}

fn keep_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

/// Removes the whitespace between tokens, so that a record stays on one line. Numbers keep every
/// digit.
fn compact(json: &str) -> Vec<u8> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let is_kept = |byte: &u8| {
        is_in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(is_kept).collect()
}

pub(super) fn decode(
    text: String,
    encoding: Option<Encoding>,
    field: &str,
) -> Result<Vec<u8>, String> {
    match encoding {
        Some(Encoding::Base64) => STANDARD
            .decode(text)
            .map_err(|error| format!("{field} is not base64: {error}")),
        _ => Ok(text.into_bytes()),
    }
}

fn bytes_of(
    json: &RawValue,
    encoding: Option<Encoding>,
    field: &str,
) -> Result<Option<Vec<u8>>, String> {
    match (json.get(), encoding) {
        ("null", _) => Ok(None),
        (json, None) => Ok(Some(compact(json))),
        (json, _) => {
            let text = serde_json::from_str(json)
                .map_err(|_| format!("{field} must be a string of valid Unicode"))?;
            decode(text, encoding, field).map(Some)
        }
    }
}

/// As text if it is UTF-8, else as base64.
fn show(bytes: &[u8]) -> (Cow<'_, str>, Option<Encoding>) {
    match str::from_utf8(bytes) {
        Ok(text) => (text.into(), None),
        Err(_) => (STANDARD.encode(bytes).into(), Some(Encoding::Base64)),
    }
}

impl Sent<'_> {
    pub(super) fn is_only_a_list(&self) -> bool {
        self.key.is_none()
            && self.value.is_none()
            && self.partition.is_none()
            && self.headers.is_none()
            && self.encoding.or(self.key_encoding).is_none()
    }

    pub(super) fn into_record(self) -> Result<NewRecord, String> {
        let value = self.value.filter(|_| self.records.is_none());
        let value = value.ok_or("a record needs a value, which may be null")?;
        // A key is a name, so a string is stored without its quotes.
        let key = self.key.map(|key| {
            let plain = key.get().starts_with('"').then_some(Encoding::Text);
            bytes_of(key, self.key_encoding.or(plain), "key")
        });
        let header = |it: JsonHeader| {
            let value = it.value.map(|text| decode(text, it.encoding, "a header"));
            Ok((it.key, value.transpose()?))
        };
        let headers = self.headers.map(|json| match json.get() {
            json if json.len() > HEADERS_BYTES_MAX => {
                Err(format!("headers have at most {HEADERS_BYTES_MAX} bytes"))
            }
            json => serde_json::from_str(json).map_err(|error| error.to_string()),
        });
        Ok(NewRecord {
            partition: self.partition,
            key: key.transpose()?.flatten(),
            value: bytes_of(value, self.encoding, "value")?,
            headers: match headers.transpose()? {
                None => Vec::new(),
                Some(SentHeaders::Listed(list)) => list
                    .into_iter()
                    .map(header)
                    .collect::<Result<_, String>>()?,
                Some(SentHeaders::Named(named)) => (named.into_iter())
                    .map(|(key, value)| (key, value.map(String::into_bytes)))
                    .collect(),
            },
        })
    }
}

impl JsonRecord {
    pub(super) fn new<'a>(
        (offset, ts_ms): (i64, i64),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Self {
        let owned = |bytes: Option<&[u8]>| {
            let (text, encoding) = bytes.map(show).unzip();
            (text.map(Cow::into_owned), encoding.flatten())
        };
        let header = |(key, value): Header<'_>| {
            let (key, (value, encoding)) = (String::from_utf8_lossy(key).into(), owned(value));
            JsonHeader {
                key,
                value,
                encoding,
            }
        };
        let as_json = value.and_then(|it| serde_json::from_slice(it).ok());
        let (value, encoding) = match (as_json, value.map(show)) {
            (None, Some((text, encoding))) => {
                (serde_json::value::to_raw_value(&text).ok(), encoding)
            }
            (json, _) => (json, None),
        };
        let (key, key_encoding) = owned(key);
        Self {
            offset,
            ts_ms,
            key,
            key_encoding,
            value,
            encoding,
            headers: headers.map(header).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn stored(body: &str) -> Result<NewRecord, String> {
        serde_json::from_str::<Sent>(body)
            .map_err(|it| it.to_string())?
            .into_record()
    }

    fn random_json(rng: &mut fastrand::Rng, depth: u8) -> Value {
        let text = |rng: &mut fastrand::Rng| {
            String::from_iter(
                (0..rng.u8(..6))
                    .filter_map(|_| rng.choice(" \\\"\né{".chars().collect::<Vec<_>>())),
            )
        };
        match rng.u8(..3 + 2 * depth.min(1)) {
            0 => rng.i64(..).into(),
            1 => text(rng).into(),
            2 => rng.bool().into(),
            3 => (0..rng.u8(..4))
                .map(|_| random_json(rng, depth - 1))
                .collect(),
            _ => (0..rng.u8(..4))
                .map(|_| (text(rng), random_json(rng, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn any_json_is_stored_compactly_and_comes_back_the_same() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let value = random_json(rng, 3);
            let record = stored(&format!("{:#}", json!({ "key": "k", "value": value }))).unwrap();
            assert_eq!(record.value.as_deref(), Some(value.to_string().as_bytes()));
            let shown = JsonRecord::new(
                (1, 2),
                record.key.as_deref(),
                record.value.as_deref(),
                [].into_iter(),
            );
            assert_eq!(
                json!(shown),
                json!({ "offset": 1, "ts_ms": 2, "key": "k", "value": value })
            );
        }
    }

    #[test]
    fn bytes_that_are_not_json_travel_as_text_or_base64() {
        let record =
            stored(r#"{"key": 7, "value": "/w==", "encoding": "base64", "headers": {"h": "v"}}"#)
                .unwrap();
        assert_eq!(
            (record.key, record.value),
            (Some(b"7".into()), Some(vec![0xff]))
        );
        assert_eq!(record.headers, [("h".into(), Some(b"v".into()))]);
        assert_eq!(
            stored(r#"{"value": "a b", "encoding": "text"}"#)
                .unwrap()
                .value,
            Some(b"a b".into())
        );
        assert_eq!(stored(r#"{"value": null}"#).unwrap().value, None);
        assert_eq!(
            stored(r#"{"value": 12345678901234567890123}"#)
                .unwrap()
                .value
                .unwrap()
                .len(),
            23
        );
        for bad in [
            r#"{"key": "k"}"#,
            r#"{"value": 1, "encoding": "text"}"#,
            r#"{"value": "!", "encoding": "base64"}"#,
        ] {
            assert!(stored(bad).is_err(), "{bad}");
        }
        let shown = JsonRecord::new(
            (0, 0),
            Some(&[0xff]),
            Some(b"a b"),
            [(&b"h"[..], None)].into_iter(),
        );
        let headers = json!([{ "key": "h", "value": null }]);
        let expected = json!({ "offset": 0, "ts_ms": 0, "key": "/w==", "key_encoding": "base64", "value": "a b", "headers": headers });
        assert_eq!(json!(shown), expected);
    }
}
