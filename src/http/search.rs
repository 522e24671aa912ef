//! Browsing and searching records, which are shown byte for byte.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::record::{Encoding, decode};
use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::gateway::{Filter, Position, Search};
use crate::io::now;
use crate::wire::batch::Record;
use crate::wire::partitioner::partition_for_key;

const LIMIT_DEFAULT: usize = 25;
const LIMIT_MAX: usize = 1000;
/// How much of a key, of a value and of all headers is shown: in a list, and of a record by itself.
const LISTED_BYTES_MAX: usize = 1024;
const WHOLE_BYTES_MAX: usize = 4 << 20;
/// What a header counts as, beyond its bytes.
const HEADER_BYTES: usize = 32;
const LATEST_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    partition: Option<i32>,
    from: Option<Position>,
    backward: Option<bool>,
    limit: Option<usize>,
    key: Option<String>,
    key_encoding: Option<Encoding>,
    #[serde(default)]
    all_partitions: bool,
    text: Option<String>,
    header: Option<String>,
    header_value: Option<String>,
    field: Option<String>,
    field_value: Option<String>,
    #[serde(default)]
    read_uncommitted: bool,
}

/// Text is UTF-8 without control characters, other than those that lay out lines.
fn field(bytes: Option<&[u8]>, bytes_max: usize) -> Value {
    let Some(bytes) = bytes else {
        return Value::Null;
    };
    let is_binary = |c: char| c.is_control() && !matches!(c, '\t' | '\n' | '\r');
    match str::from_utf8(bytes)
        .ok()
        .filter(|it| !it.contains(is_binary))
    {
        Some(text) => {
            json!({ "size": bytes.len(), "text": text[..text.floor_char_boundary(bytes_max)] })
        }
        None => {
            json!({ "size": bytes.len(), "base64": STANDARD.encode(&bytes[..bytes.len().min(bytes_max)]) })
        }
    }
}

fn exact(record: &Record<'_>, bytes_max: usize) -> Value {
    let mut room = bytes_max;
    let headers = record.headers().map_while(|(key, value)| {
        let header = (room > 0)
            .then(|| json!({ "key": field(Some(key), room), "value": field(value, room) }));
        room = room.saturating_sub(HEADER_BYTES + key.len() + value.map_or(0, <[u8]>::len));
        header
    });
    json!({
        "offset": record.offset.0,
        "ts_ms": record.timestamp,
        "key": field(record.key, bytes_max),
        "value": field(record.value, bytes_max),
        "headers": Value::from_iter(headers),
        "header_count": record.headers().count(),
    })
}

fn with_partition(mut record: Value, partition: i32) -> Value {
    record["partition"] = partition.into();
    record
}

/// The one that is asked for, or the one that `key` is written to, or all.
async fn partitions(call: &Call<'_>, index: Option<i32>, key: Option<&[u8]>) -> Outcome<Vec<i32>> {
    let count = call
        .gateway
        .topic(&call.names[0], false)
        .await?
        .partitions
        .len();
    Ok(match (index, key) {
        (Some(_), _) => vec![call.partition(index).await?.index],
        (None, Some(key)) => vec![partition_for_key(key, count) as i32],
        (None, None) => (0..count as i32).collect(),
    })
}

pub(super) async fn search(call: &Call<'_>) -> Outcome {
    let query: Query = call.json()?;
    let limit = query.limit.unwrap_or(LIMIT_DEFAULT);
    if !(1..=LIMIT_MAX).contains(&limit) {
        return Err(Reply::invalid(format!(
            "limit must be from 1 to {LIMIT_MAX}"
        )));
    }
    if (query.header.is_none() && query.header_value.is_some())
        || (query.field.is_none() && query.field_value.is_some())
    {
        return Err(Reply::invalid(
            "header_value needs header, and field_value needs field",
        ));
    }
    let key = query
        .key
        .map(|it| decode(it, query.key_encoding, "key"))
        .transpose()
        .map_err(Reply::invalid)?;
    let search = Search {
        partitions: partitions(
            call,
            query.partition,
            key.as_deref().filter(|_| !query.all_partitions),
        )
        .await?,
        is_backward: query
            .backward
            .unwrap_or(matches!(query.from, None | Some(Position::Latest))),
        from: query.from.unwrap_or(Position::Latest),
        limit,
        filter: Filter {
            key,
            text: query.text,
            header: query.header.map(|it| (it, query.header_value)),
            field: query.field.map(|it| (it, query.field_value)),
        },
        read_committed: !query.read_uncommitted,
    };
    let step = call
        .gateway
        .search(&call.names[0], &search, |it| exact(it, LISTED_BYTES_MAX))
        .await?;
    Ok(Reply::json(json!({
        "records": Value::from_iter(step.found.into_iter().map(|it| with_partition(it.record, it.partition))),
        "start": step.start,
        "next": step.next,
        "remaining": step.remaining,
        "behind": step.behind,
        "unavailable": step.unavailable,
    })))
}

/// The first record of a search in one partition.
async fn first(call: &Call<'_>, mut search: Search) -> Outcome<Option<Value>> {
    let (deadline, index) = (now() + LATEST_TIME_MAX, search.partitions[0]);
    loop {
        let mut step = call
            .gateway
            .search(&call.names[0], &search, |it| exact(it, WHOLE_BYTES_MAX))
            .await?;
        if let Some(why) = step.unavailable.get(&index) {
            return Err(Reply::error(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("cannot read partition {index}: {why}"),
            ));
        }
        if !step.found.is_empty() || step.remaining == 0 {
            return Ok(step.found.pop().map(|it| with_partition(it.record, index)));
        }
        if now() > deadline {
            let detail = format!(
                "nothing was found in {LATEST_TIME_MAX:?}; go on with before={}",
                step.next[&index]
            );
            return Err(Reply::error(StatusCode::GATEWAY_TIMEOUT, detail));
        }
        search.from = Position::Offsets(step.next);
    }
}

pub(super) async fn record(call: &Call<'_>) -> Outcome {
    let numbers = call.names[1].parse().ok().zip(call.names[2].parse().ok());
    let (index, offset) =
        numbers.ok_or_else(|| Reply::invalid("a partition and an offset are whole numbers"))?;
    let search = Search {
        partitions: partitions(call, Some(index), None).await?,
        from: Position::Offset(offset),
        is_backward: false,
        limit: 1,
        filter: Filter::default(),
        read_committed: call.reads_committed()?,
    };
    let found = first(call, search)
        .await?
        .filter(|it| it["offset"] == offset);
    let detail = format!(
        "partition {index} has no record at offset {offset}. It may be deleted, compacted, a marker, or in an open or aborted transaction"
    );
    found
        .map(Reply::json)
        .ok_or_else(|| Reply::error(StatusCode::NOT_FOUND, detail))
}

pub(super) async fn latest(call: &Call<'_>) -> Outcome {
    let encoding = match call.text("key_encoding") {
        None | Some("text") => None,
        Some("base64") => Some(Encoding::Base64),
        Some(_) => return Err(Reply::invalid("key_encoding must be text or base64")),
    };
    let key = call.text("key").ok_or_else(|| Reply::invalid("give key"))?;
    let key = decode(key.to_owned(), encoding, "key").map_err(Reply::invalid)?;
    let index = call
        .number("partition", 0..=i32::MAX.into())?
        .map(|it| it as i32);
    let search = Search {
        partitions: partitions(call, index, Some(&key)).await?,
        from: call
            .number("before", 0..=i64::MAX)?
            .map_or(Position::Latest, Position::Offset),
        is_backward: true,
        limit: 1,
        filter: Filter {
            key: Some(key),
            ..Filter::default()
        },
        read_committed: true,
    };
    let detail = format!(
        "partition {} has no record with that key",
        search.partitions[0]
    );
    first(call, search)
        .await?
        .map(Reply::json)
        .ok_or_else(|| Reply::error(StatusCode::NOT_FOUND, detail))
}
