//! Creating, listing and describing topics.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::admin::Partition;
use crate::wire::messages::{
    MetadataResponsePartition, MetadataResponseTopic, SET_ON_TOPIC, replication_factor,
};

const BODY_BYTES_MAX: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTopic {
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    configs: Option<BTreeMap<String, Value>>,
}

pub(super) async fn create(call: &Call<'_>) -> Outcome {
    if call.body.len() > BODY_BYTES_MAX {
        return Err(Reply::invalid(format!(
            "a topic's description has at most {BODY_BYTES_MAX} bytes"
        )));
    }
    let (topic, new) = (&call.names[0], call.json::<NewTopic>()?);
    if new.partitions.is_some_and(|it| it < 1) || new.replication_factor.is_some_and(|it| it < 1) {
        return Err(Reply::invalid(
            "partitions and replication_factor must be at least 1",
        ));
    }
    let as_text = |(name, value)| match value {
        Value::String(text) => (name, text),
        other => (name, other.to_string()),
    };
    let configs = new.configs.into_iter().flatten().map(as_text).collect();
    let counts = (new.partitions, new.replication_factor);
    let is_new = call.gateway.create_topic(topic, counts, configs).await?;
    Ok(Reply::json(
        json!({ "topic": topic, "status": "created", "existed": !is_new }),
    ))
}

fn summary(topic: &MetadataResponseTopic) -> Value {
    let count = |holds: fn(&&MetadataResponsePartition) -> bool| {
        topic.partitions.iter().filter(holds).count()
    };
    json!({
        "topic": topic.name,
        "id": topic.topic_id.to_string(),
        "internal": topic.is_internal,
        "partition_count": topic.partitions.len(),
        "replication_factor": replication_factor(&topic.partitions),
        "under_replicated": count(|it| it.isr_nodes.len() < it.replica_nodes.len()),
        "offline": count(|it| it.leader_id < 0),
    })
}

pub(super) async fn list(call: &Call<'_>) -> Outcome {
    let topics = call.gateway.metadata(None, false).await?.topics;
    Ok(Reply::json(
        json!({ "topics": Vec::from_iter(topics.iter().map(summary)) }),
    ))
}

/// A partition without a leader has no offsets, and holds up no other.
pub(super) async fn describe(call: &Call<'_>) -> Outcome {
    let (gateway, name) = (call.gateway, &call.names[0]);
    gateway.topic(name, false).await?;
    let topic = gateway.metadata(Some(name), false).await?.topics.remove(0);
    let keys = Vec::from_iter(
        topic
            .partitions
            .iter()
            .map(|it| Partition::new(name, it.partition_index)),
    );
    let bounds = gateway.known_bounds(&keys).await;
    let partitions = topic.partitions.iter().zip(&keys).map(|(it, key)| {
        json!({
            "partition": it.partition_index,
            "leader": (it.leader_id >= 0).then_some(it.leader_id),
            "leader_epoch": it.leader_epoch,
            "replicas": it.replica_nodes,
            "in_sync": it.isr_nodes,
            "start_offset": bounds.get(key).map(|it| it.start),
            "high_watermark": bounds.get(key).map(|it| it.high_watermark),
        })
    });
    let settings = gateway.topic_settings(name).await?;
    let overridden = settings
        .iter()
        .filter(|it| it.config_source == SET_ON_TOPIC);
    let mut described = summary(&topic);
    described["partitions"] = partitions.collect();
    described["overridden"] = overridden.map(|it| &it.name[..]).collect();
    described["configs"] = settings.into_iter().map(|it| (it.name, it.value)).collect();
    Ok(Reply::json(described))
}
