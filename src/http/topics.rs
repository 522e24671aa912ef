//! Creating, listing and describing topics.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::admin::Partition;
use crate::auth::acl::{Kind, Operation};
use crate::io::yield_now;
use crate::metadata::Topic;
use crate::replica::PartitionRegistration;
use crate::shard::Shard;
use crate::wire::BrokerId;
use crate::wire::messages::SET_ON_TOPIC;

const BODY_BYTES_MAX: usize = 64 << 10;
const TOPICS_PER_YIELD: usize = 128;
/// Those that the console has controls for.
const OPERATIONS: [Operation; 5] = [
    Operation::Read,
    Operation::Write,
    Operation::Delete,
    Operation::Alter,
    Operation::AlterConfigs,
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTopic {
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    configs: Option<BTreeMap<String, Value>>,
}

pub(super) fn setting_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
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
    let configs = new
        .configs
        .into_iter()
        .flatten()
        .map(|(name, value)| (name, setting_text(value)))
        .collect();
    let counts = (new.partitions, new.replication_factor);
    let is_new = call.gateway.create_topic(topic, counts, configs).await?;
    Ok(Reply::json(
        json!({ "topic": topic, "status": "created", "existed": !is_new }),
    ))
}

/// Counts of partitions. A node that does not answer counts as down, whatever the metadata says,
/// since that cannot change without a quorum.
#[derive(Default)]
pub(super) struct Health {
    pub(super) offline: usize,
    pub(super) refusing_writes: usize,
    pub(super) under_replicated: usize,
}

impl Health {
    pub(super) fn of<'a>(
        shard: &Shard,
        partitions: impl IntoIterator<Item = &'a PartitionRegistration>,
    ) -> Self {
        let (mut health, mut known) = (Self::default(), BTreeMap::new());
        let mut is_up = |node: BrokerId| {
            *known
                .entry(node)
                .or_insert_with(|| shard.is_reachable(node))
        };
        for it in partitions {
            let (has_leader, in_sync) = (
                it.leader.is_some_and(&mut is_up),
                it.isr.iter().filter(|it| is_up(**it)).count(),
            );
            health.offline += usize::from(!has_leader);
            health.refusing_writes += usize::from(has_leader && in_sync < it.min_isr.into());
            health.under_replicated += usize::from(
                in_sync < it.isr.len() || it.replicas.iter().any(|node| it.is_out_of_sync(*node)),
            );
        }
        health
    }
}

fn summary(shard: &Shard, topic: &Topic) -> Value {
    let health = Health::of(shard, &topic.partitions);
    json!({
        "topic": topic.name,
        "id": topic.id.to_string(),
        "internal": topic.is_internal(),
        "partition_count": topic.partitions.len(),
        "replication_factor": topic.partitions.iter().map(|it| it.target().len()).min(),
        "under_replicated": health.under_replicated,
        "refusing_writes": health.refusing_writes,
        "offline": health.offline,
        "remote_bytes": topic.partitions.iter().filter_map(|it| Some(it.remote.as_ref()?.bytes)).reduce(|a, b| a + b),
    })
}

pub(super) async fn list(call: &Call<'_>) -> Outcome {
    let (shard, mut topics) = (&call.gateway.shard, Vec::new());
    let image = shard.view().image.clone();
    for (count, (name, id)) in (1..).zip(&image.topic_ids) {
        if call.gateway.allows(Operation::Describe, Kind::Topic, name) {
            topics.push(summary(shard, &image.topics[id]).to_string());
        }
        if count % TOPICS_PER_YIELD == 0 {
            yield_now().await;
        }
    }
    Ok(Reply::encoded_json(format!(
        "{{\"topics\":[{}]}}\n",
        topics.join(",")
    )))
}

/// A partition without a leader has no offsets, and holds up no other.
pub(super) async fn describe(call: &Call<'_>) -> Outcome {
    let (gateway, name, shard) = (call.gateway, &call.names[0], &call.gateway.shard);
    let topic = gateway.topic(name, false).await?;
    let keys = Vec::from_iter(
        topic
            .partitions()
            .map(|(id, _)| Partition::new(name, id.partition)),
    );
    let bounds = gateway.known_bounds(&keys).await;
    let partitions = topic.partitions.iter().zip(&keys).map(|(it, key)| {
        json!({
            "partition": key.index,
            "leader": it.leader.filter(|it| shard.is_reachable(*it)),
            "leader_epoch": it.leader_epoch.0,
            "replicas": it.replicas,
            "in_sync": Vec::from_iter(it.isr.iter().filter(|it| shard.is_reachable(**it))),
            "start_offset": bounds.get(key).map(|it| it.start),
            "high_watermark": bounds.get(key).map(|it| it.high_watermark),
        })
    });
    let mut described = summary(shard, &topic);
    described["partitions"] = partitions.collect();
    let allowed = OPERATIONS
        .iter()
        .filter(|it| gateway.allows(**it, Kind::Topic, name));
    described["allowed"] = allowed.map(|it| it.name()).collect();
    if gateway.allows(Operation::DescribeConfigs, Kind::Topic, name) {
        let settings = gateway.topic_settings(name).await?;
        described["overridden"] = settings
            .iter()
            .filter(|it| it.config_source == SET_ON_TOPIC)
            .map(|it| &it.name[..])
            .collect();
        described["configs"] = settings.into_iter().map(|it| (it.name, it.value)).collect();
    }
    Ok(Reply::json(described))
}
