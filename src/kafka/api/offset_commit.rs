//! OffsetCommit v2-10. The reply waits until the offsets are durable.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(super) fn unanswered(request: &OffsetCommitRequest) -> Vec<OffsetCommitResponseTopic> {
    let topic = |topic: &OffsetCommitRequestTopic| OffsetCommitResponseTopic {
        name: topic.name.clone(),
        partitions: (topic.partitions.iter())
            .map(|it| OffsetCommitResponsePartition {
                partition_index: it.partition_index,
                ..Default::default()
            })
            .collect(),
        ..Default::default()
    };
    request.topics.iter().map(topic).collect()
}

pub(super) fn fill_in(
    topics: &mut [OffsetCommitResponseTopic],
    outcome: Result<Vec<ErrorCode>, ErrorCode>,
) {
    let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    for (slot, partition) in partitions.enumerate() {
        partition.error_code = (outcome.as_ref()).map_or_else(|code| *code, |codes| codes[slot]);
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: OffsetCommitRequest,
    version: i16,
) -> OffsetCommitResponse {
    let mut topics = unanswered(&request);
    let route = context.shard.group_route(&request.group_id);
    let outcome = ask(context, route, move |coordinator, env| {
        coordinator.commit(env, &request, version)
    });
    fill_in(&mut topics, outcome.await);
    OffsetCommitResponse {
        topics,
        ..Default::default()
    }
}
