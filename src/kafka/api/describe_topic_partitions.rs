//! DescribeTopicPartitions v0 (KIP-966): topics in the order of their names, a page at a time.

use std::collections::BTreeSet;

use super::{TOPIC_OPERATIONS, leaders};
use crate::auth::acl::Kind;
use crate::controller::check_topic_name;
use crate::kafka::context::Context;
use crate::metadata::Topic;
use crate::shard::Shard;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode};

/// The default of Kafka's `max.request.partition.size.limit`.
const PAGE_PARTITIONS_MAX: i32 = 2000;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeTopicPartitionsRequest,
    _: i16,
) -> DescribeTopicPartitionsResponse {
    let (view, principal) = (context.shard.view(), context.principal());
    let (image, access) = (&view.image, context.access(&view, &principal));
    let mut response = DescribeTopicPartitionsResponse::default();
    let asked: BTreeSet<_> = request.topics.iter().map(|topic| &topic.name).collect();
    if let Some(cursor) = &request.cursor
        && (cursor.partition_index < 0 || !(asked.is_empty() || asked.contains(&cursor.topic_name)))
    {
        let refuse = |name: &String| refused(name, ErrorCode::INVALID_REQUEST);
        response.topics = asked.into_iter().map(refuse).collect();
        return response;
    }
    let cursor = request.cursor.unwrap_or_default();
    let names: Box<dyn Iterator<Item = &String>> = if asked.is_empty() {
        Box::new(
            image
                .topic_ids
                .range(cursor.topic_name.clone()..)
                .map(|(name, _)| name),
        )
    } else {
        Box::new(asked.into_iter().filter(|name| **name >= cursor.topic_name))
    };
    let mut room = request
        .response_partition_limit
        .clamp(1, PAGE_PARTITIONS_MAX) as usize;
    for name in names.filter(|name| access.shows(Kind::Topic, name)) {
        let resume_at = |index: usize| {
            Some(Cursor {
                topic_name: name.clone(),
                partition_index: index as i32,
            })
        };
        if room == 0 {
            response.next_cursor = resume_at(0);
            break;
        }
        let Some(topic) = image.topic_named(name) else {
            let code = check_topic_name(name).err().map(|refusal| refusal.code);
            response.topics.push(refused(
                name,
                code.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            ));
            continue;
        };
        let first = if *name == cursor.topic_name {
            cursor.partition_index as usize
        } else {
            0
        };
        let page = describe(context.shard, topic, first, room);
        let end = first + page.partitions.len();
        room -= page.partitions.len();
        response.topics.push(page);
        if end < topic.partitions.len() {
            response.next_cursor = resume_at(end);
            break;
        }
    }
    response
}

fn refused(name: &str, error_code: ErrorCode) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic {
        error_code,
        name: Some(name.to_owned()),
        ..Default::default()
    }
}

fn describe(
    shard: &Shard,
    topic: &Topic,
    first: usize,
    count_max: usize,
) -> DescribeTopicPartitionsResponseTopic {
    let page = topic
        .partitions
        .iter()
        .enumerate()
        .skip(first)
        .take(count_max);
    let partitions = page.map(
        |(index, registration)| DescribeTopicPartitionsResponsePartition {
            partition_index: index as i32,
            leader_id: leaders::for_clients(shard, registration).1,
            leader_epoch: registration.leader_epoch.0,
            replica_nodes: BrokerId::list_to_wire(&registration.replicas),
            isr_nodes: BrokerId::list_to_wire(&registration.isr),
            eligible_leader_replicas: Some(BrokerId::list_to_wire(&registration.elr)),
            last_known_elr: Some(BrokerId::list_to_wire(&registration.last_known_elr)),
            offline_replicas: leaders::offline(shard, registration),
            ..Default::default()
        },
    );
    DescribeTopicPartitionsResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: partitions.collect(),
        topic_authorized_operations: TOPIC_OPERATIONS,
        ..Default::default()
    }
}
