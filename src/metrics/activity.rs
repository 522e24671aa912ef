//! A node's metrics as JSON, from which the console draws each core.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::history::History;
use super::stages::{Histogram, STAGE_NAMES};
use super::{Counter, Gauge, Sample};

#[derive(Serialize)]
pub(crate) struct ReplicaSample {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) leads: bool,
    pub(crate) end_offset: i64,
}

/// `samples` and `replicas` are in shard order.
pub(crate) fn activity(
    samples: &[Sample],
    replicas: Vec<Vec<ReplicaSample>>,
    history: &History,
    now_ms: i64,
) -> Vec<u8> {
    let named = |names: &[(&str, &str)], values: &[u64]| {
        Map::from_iter(
            names
                .iter()
                .zip(values)
                .map(|((name, _), value)| (name.to_string(), (*value).into())),
        )
    };
    let shards = samples.iter().zip(replicas).map(|(sample, replicas)| {
        let produce = sample.requests.iter().find(|(api, _)| *api == "Produce");
        json!({
            "cpu_seconds": sample.cpu_time.as_secs_f64(),
            "counters": named(Counter::ALL, &sample.counters),
            "gauges": named(Gauge::ALL, &sample.gauges),
            "produce_latency": produce.map_or(Histogram::EMPTY, |(_, it)| *it).counts,
            "stages": Map::from_iter(STAGE_NAMES.iter().zip(sample.stages).map(|(name, it)| (name.to_string(), json!(it.counts)))),
            "replicas": replicas,
        })
    });
    let activity =
        json!({ "ts_ms": now_ms, "shards": shards.collect::<Value>(), "history": history.points });
    activity.to_string().into_bytes()
}
