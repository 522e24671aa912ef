//! Producing and consuming.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::record::{JsonRecord, RECORDS_MAX, Sent, Unparsed};
use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::admin::Partition;
use crate::gateway::{Read, RecordMetadata};
use crate::wire::messages::{EARLIEST, LATEST};

const DEFAULT_LIMIT: i64 = 10;
const WAIT_MS_MAX: i64 = 30_000;

#[derive(Serialize)]
struct Produced<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    record: JsonRecord,
}

#[derive(Serialize)]
struct Consumed<'a> {
    topic: &'a str,
    partition: i32,
    group: Option<&'a str>,
    start_offset: i64,
    next_offset: i64,
    high_watermark: i64,
    messages: Vec<JsonRecord>,
}

pub(super) async fn produce(call: &Call<'_>) -> Outcome {
    let (topic, mut sent) = (&call.names[0], call.json::<Sent>()?);
    let may_create = call.flag("create")?.unwrap_or(true);
    let Some(Unparsed(list)) = sent.records.take() else {
        let record = [sent.into_record().map_err(Reply::invalid)?];
        let RecordMetadata {
            partition,
            offset,
            timestamp,
        } = call.gateway.produce(topic, &record, may_create).await?[0];
        let [it] = &record;
        let headers = it
            .headers
            .iter()
            .map(|(key, value)| (key.as_bytes(), value.as_deref()));
        let record = JsonRecord::new(
            (offset, timestamp),
            it.key.as_deref(),
            it.value.as_deref(),
            headers,
        );
        return Ok(Reply::json(Produced {
            topic,
            partition,
            offset,
            record,
        }));
    };
    if !sent.is_only_a_list() || list.is_empty() {
        return Err(Reply::invalid(format!(
            "records must stand alone, and list 1 to {RECORDS_MAX}"
        )));
    }
    let convert = |(index, json): (usize, &RawValue)| {
        let sent = serde_json::from_str(json.get()).map_err(|error| error.to_string());
        (sent.and_then(Sent::into_record))
            .map_err(|error| Reply::invalid(format!("records[{index}]: {error}")))
    };
    let records = list
        .into_iter()
        .enumerate()
        .map(convert)
        .collect::<Outcome<Vec<_>>>()?;
    let stored = call.gateway.produce(topic, &records, may_create).await?;
    let to_json = |it: &RecordMetadata| json!({ "partition": it.partition, "offset": it.offset, "ts_ms": it.timestamp });
    Ok(Reply::json(
        json!({ "topic": topic, "records": Vec::from_iter(stored.iter().map(to_json)) }),
    ))
}

async fn start_offset(
    call: &Call<'_>,
    partition: &Partition,
    read_committed: bool,
) -> Outcome<i64> {
    let gateway = call.gateway;
    let timestamp = match (call.text("offset"), call.number("ts_ms", 0..=i64::MAX)?) {
        (Some(_), Some(_)) => return Err(Reply::invalid("give offset or ts_ms, not both")),
        (Some("latest"), _) => LATEST,
        (Some("earliest"), _) | (None, None) => EARLIEST,
        (Some(_), _) => return Ok(call.number("offset", 0..=i64::MAX)?.unwrap_or(0)),
        (None, Some(timestamp)) => timestamp,
    };
    let found = gateway
        .offset_at(partition, timestamp, read_committed)
        .await?;
    match call.text("group") {
        // What was committed may have been deleted since.
        Some(group) if timestamp == EARLIEST && call.text("offset").is_none() => {
            Ok((gateway.committed(group).await?.get(partition)).map_or(found, |it| found.max(*it)))
        }
        _ => Ok(found),
    }
}

pub(super) async fn consume(call: &Call<'_>) -> Outcome {
    let index = call.number("partition", 0..=i32::MAX.into())?;
    let records_max = call
        .number("limit", 1..=RECORDS_MAX as i64)?
        .unwrap_or(DEFAULT_LIMIT) as usize;
    let wait = Duration::from_millis(call.number("wait_ms", 0..=WAIT_MS_MAX)?.unwrap_or(0) as u64);
    let read_committed = call.reads_committed()?;
    let partition = call.partition(index.map(|it| it as i32)).await?;
    let offset = start_offset(call, &partition, read_committed).await?;
    let (read, mut messages) = (
        Read {
            offset,
            records_max,
            wait,
            read_committed,
        },
        Vec::new(),
    );
    let consumed = call.gateway.consume(&partition, read, |it| {
        messages.push(JsonRecord::new(
            (it.offset.0, it.timestamp),
            it.key,
            it.value,
            it.headers(),
        ));
    });
    let (next_offset, high_watermark) = consumed.await?;
    Ok(Reply::json(Consumed {
        topic: &partition.topic,
        partition: partition.index,
        group: call.text("group"),
        start_offset: offset,
        next_offset,
        high_watermark,
        messages,
    }))
}
