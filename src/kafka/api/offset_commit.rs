//! OffsetCommit v2-9. The reply waits until the offsets are durable.

use super::group_calls::ask;
use crate::kafka::dispatch::Context;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: OffsetCommitRequest,
    version: i16,
) -> OffsetCommitResponse {
    let unanswered = |topic: &OffsetCommitRequestTopic| OffsetCommitResponseTopic {
        name: topic.name.clone(),
        partitions: (topic.partitions.iter())
            .map(|it| OffsetCommitResponsePartition {
                partition_index: it.partition_index,
                ..Default::default()
            })
            .collect(),
    };
    let mut topics: Vec<_> = request.topics.iter().map(unanswered).collect();
    let route = context.shard.group_route(&request.group_id);
    let outcome = ask(context, route, move |coordinator, env| {
        coordinator.commit(env, &request, version)
    });
    let outcome = outcome.await;
    let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    for (slot, partition) in partitions.enumerate() {
        partition.error_code = outcome
            .as_ref()
            .map_or_else(|code| *code, |codes| codes[slot]);
    }
    OffsetCommitResponse {
        topics,
        ..Default::default()
    }
}
