//! Metadata v0-13. v4 lets the client forbid auto-creation; v12 allows asking by topic id.
//!
//! Unlike Kafka, an auto-created topic is already usable in the reply that creates it.

use std::collections::{BTreeMap, BTreeSet};

use super::{CLUSTER_OPERATIONS, OPERATIONS_NOT_ASKED, TOPIC_OPERATIONS, leaders};
use crate::controller::check_topic_name;
use crate::controller::{Change, NewTopic, TopicKey};
use crate::kafka::context::Context;
use crate::metadata::Topic;
use crate::shard::Shard;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode, Uuid};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: MetadataRequest,
    version: i16,
) -> MetadataResponse {
    let shard = context.shard;
    // v0 has no null, so there an empty list means all topics.
    let asked = request
        .topics
        .filter(|topics| version > 0 || !topics.is_empty())
        .map(distinct);
    let may_create = request.allow_auto_topic_creation && shard.settings().auto_create_topics;
    let refusals = match &asked {
        Some(asked) if may_create => create_missing(context, asked).await,
        _ => BTreeMap::new(),
    };

    let image = &shard.view().image;
    let operations = if request.include_topic_authorized_operations {
        TOPIC_OPERATIONS
    } else {
        OPERATIONS_NOT_ASKED
    };
    let look_up = |key| match key {
        TopicKey::Name(name) => image
            .topic_named(&name)
            .map(|topic| describe(shard, topic, operations))
            .unwrap_or_else(|| {
                let refusal = check_topic_name(&name)
                    .err()
                    .map(|refusal| refusal.code)
                    .or(refusals.get(&name).copied());
                MetadataResponseTopic {
                    error_code: refusal.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
                    name: Some(name),
                    ..Default::default()
                }
            }),
        TopicKey::Id(topic_id) => image
            .topics
            .get(&topic_id)
            .map(|topic| describe(shard, topic, operations))
            .unwrap_or_else(|| MetadataResponseTopic {
                error_code: ErrorCode::UNKNOWN_TOPIC_ID,
                topic_id,
                ..Default::default()
            }),
    };
    let topics = match asked {
        Some(asked) => asked.into_iter().map(look_up).collect(),
        None => image
            .topic_ids
            .values()
            .map(|id| describe(shard, &image.topics[id], operations))
            .collect(),
    };
    let listed = image.brokers.values().filter(|it| shard.is_listed(it.id));
    let brokers = listed.filter_map(|broker| {
        let (host, port) = context.endpoint(broker)?;
        Some(MetadataResponseBroker {
            node_id: broker.id.0,
            host,
            port,
            rack: broker.rack.clone(),
        })
    });
    MetadataResponse {
        brokers: brokers.collect(),
        cluster_id: Some(shard.cluster_id()),
        controller_id: shard.controller_for_clients(),
        topics,
        cluster_authorized_operations: if request.include_cluster_authorized_operations {
            CLUSTER_OPERATIONS
        } else {
            OPERATIONS_NOT_ASKED
        },
        ..Default::default()
    }
}

/// Repeats would let a small request ask for a huge reply.
fn distinct(topics: Vec<MetadataRequestTopic>) -> Vec<TopicKey> {
    let mut seen = BTreeSet::new();
    let keys = topics.into_iter().map(|topic| match topic.name {
        Some(name) if topic.topic_id == Uuid::ZERO => TopicKey::Name(name),
        _ => TopicKey::Id(topic.topic_id),
    });
    keys.filter(|key| seen.insert(key.clone())).collect()
}

/// Returns the error for each topic that could not be created.
async fn create_missing(context: &Context<'_>, asked: &[TopicKey]) -> BTreeMap<String, ErrorCode> {
    let view = context.shard.view();
    let missing = asked.iter().filter_map(|key| match key {
        TopicKey::Name(name) if view.named(name).is_err() && check_topic_name(name).is_ok() => {
            Some(name.clone())
        }
        _ => None,
    });
    let missing: Vec<_> = missing.collect();
    let changes = missing.iter().map(|name| {
        Change::Create(NewTopic {
            name: name.clone(),
            ..NewTopic::default()
        })
    });
    let outcomes = context.shard.change_topics(changes.collect(), false).await;
    for topic in outcomes.iter().flatten() {
        let layout = format!(
            "partitions={}, replicas={}",
            topic.partitions.len(),
            topic.replication_factor()
        );
        context.audit(
            "Metadata",
            (
                format!("create topic {} [{layout}]", topic.name),
                ErrorCode::NONE,
            ),
        );
    }
    let refused = missing
        .into_iter()
        .zip(outcomes)
        .filter_map(|(name, outcome)| Some((name, outcome.err()?.code)));
    refused
        .filter(|(_, code)| *code != ErrorCode::TOPIC_ALREADY_EXISTS)
        .map(|(name, code)| match code {
            ErrorCode::REQUEST_TIMED_OUT => (name, ErrorCode::LEADER_NOT_AVAILABLE),
            _ => (name, code),
        })
        .collect()
}

fn describe(
    shard: &Shard,
    topic: &Topic,
    topic_authorized_operations: i32,
) -> MetadataResponseTopic {
    let partitions = (0..)
        .zip(&topic.partitions)
        .map(|(partition_index, registration)| {
            let (error_code, leader_id) = leaders::for_clients(shard, registration);
            MetadataResponsePartition {
                error_code,
                partition_index,
                leader_id,
                leader_epoch: registration.leader_epoch.0,
                replica_nodes: BrokerId::list_to_wire(&registration.replicas),
                isr_nodes: BrokerId::list_to_wire(&registration.isr),
                offline_replicas: leaders::offline(shard, registration),
            }
        });
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: partitions.collect(),
        topic_authorized_operations,
        ..Default::default()
    }
}
