//! A record as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::printable;
use crate::wire::batch::Record;

/// Bytes that are not UTF-8 go as base64, and the field `encoding` then says so.
fn put(object: &mut Value, field: &str, encoding: &str, bytes: Option<&[u8]>) {
    object[field] = match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => Value::Null,
        Some((_, Ok(text))) => text.into(),
        Some((bytes, Err(_))) => {
            object[encoding] = "base64".into();
            STANDARD.encode(bytes).into()
        }
    };
}

fn put_pair(object: &mut Value, key: Option<&[u8]>, value: Option<&[u8]>) {
    put(object, "key", "key_encoding", key);
    put(object, "value", "encoding", value);
}

pub(in crate::cli) fn record_json(record: &Record<'_>) -> Value {
    let headers = record.headers().map(|(key, value)| {
        let mut header = json!({});
        put_pair(&mut header, Some(key), value);
        header
    });
    let mut object = json!({ "offset": record.offset, "ts_ms": record.timestamp });
    object["headers"] = headers.collect();
    put_pair(&mut object, record.key, record.value);
    object
}

pub(in crate::cli) fn text_or_null(bytes: Option<&[u8]>) -> String {
    bytes.map_or_else(|| "null".to_owned(), |it| format!("\"{}\"", printable(it)))
}
