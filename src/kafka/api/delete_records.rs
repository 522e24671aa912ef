//! DeleteRecords v0-2. The new start is durable on every replica in the ISR before the reply.

use std::time::Duration;

use crate::io::now;
use crate::kafka::context::Context;

use crate::wire::messages::*;
use crate::wire::{ErrorCode, Offset};

const HIGH_WATERMARK: i64 = -1;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DeleteRecordsRequest,
    _: i16,
) -> DeleteRecordsResponse {
    let view = context.shard.view();
    let mut items = Vec::new();
    for topic in &request.topics {
        items.extend(topic.partitions.iter().map(|asked| {
            let topic = view.named(&topic.name)?;
            let (route, policy) = (
                topic.route(asked.partition_index)?,
                topic.config.cleanup_policy,
            );
            if policy.compact && !policy.delete {
                return Err(ErrorCode::POLICY_VIOLATION);
            }
            Ok((
                route,
                (asked.offset != HIGH_WATERMARK).then_some(Offset(asked.offset)),
            ))
        }));
    }
    let deadline = now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let mut results = context
        .shard
        .delete_records(items, deadline)
        .await
        .into_iter();

    let answer = |topic: DeleteRecordsTopic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut results)
            .map(|(asked, result)| DeleteRecordsPartitionResult {
                partition_index: asked.partition_index,
                low_watermark: Offset::to_wire(result.ok()),
                error_code: result.err().unwrap_or_default(),
            });
        DeleteRecordsTopicResult {
            partitions: partitions.collect(),
            name: topic.name,
        }
    };
    DeleteRecordsResponse {
        topics: request.topics.into_iter().map(answer).collect(),
        ..Default::default()
    }
}
