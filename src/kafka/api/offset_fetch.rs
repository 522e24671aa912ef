//! OffsetFetch v1-10. v2 adds an error for the whole request; v7 can wait for transactions (KIP-447);
//! v8 asks about many groups.

use super::group_calls::ask_each;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const FIRST_VERSION_WITH_TOP_ERROR: i16 = 2;
const FIRST_BATCHED_VERSION: i16 = 8;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let mut response = OffsetFetchResponse::default();
    if version >= FIRST_BATCHED_VERSION {
        response.groups = fetch(context, request.groups, request.require_stable).await;
        return response;
    }
    let batched = |topic: &OffsetFetchRequestTopic| OffsetFetchRequestTopics {
        name: topic.name.clone(),
        partition_indexes: topic.partition_indexes.clone(),
        ..Default::default()
    };
    let asked = OffsetFetchRequestGroup {
        group_id: request.group_id.clone(),
        topics: (request.topics.as_ref()).map(|topics| topics.iter().map(batched).collect()),
        ..Default::default()
    };
    let group = fetch(context, vec![asked], request.require_stable)
        .await
        .remove(0);
    if group.error_code != ErrorCode::NONE {
        return refused_whole(&request, group.error_code, version);
    }
    response.topics = group.topics.into_iter().map(unbatched).collect();
    response
}

/// For a request about one group.
pub(in crate::kafka) fn refused_whole(
    request: &OffsetFetchRequest,
    error_code: ErrorCode,
    version: i16,
) -> OffsetFetchResponse {
    let topics =
        (request.topics.iter().flatten()).filter(|_| version < FIRST_VERSION_WITH_TOP_ERROR);
    OffsetFetchResponse {
        topics: topics.map(|it| refused(it.clone(), error_code)).collect(),
        error_code,
        ..Default::default()
    }
}

async fn fetch(
    context: &Context<'_>,
    groups: Vec<OffsetFetchRequestGroup>,
    only_stable: bool,
) -> Vec<OffsetFetchResponseGroup> {
    let outcomes = ask_each(
        context,
        groups,
        |it| &it.group_id,
        move |coordinator, _, asked| coordinator.fetch_offsets(asked, only_stable),
    );
    let answer = |(group_id, outcome): (_, Result<_, _>)| OffsetFetchResponseGroup {
        group_id,
        error_code: outcome.as_ref().err().copied().unwrap_or_default(),
        topics: outcome.unwrap_or_default(),
    };
    outcomes.await.into_iter().map(answer).collect()
}

fn unbatched(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic
        .partitions
        .into_iter()
        .map(|it| OffsetFetchResponsePartition {
            partition_index: it.partition_index,
            committed_offset: it.committed_offset,
            committed_leader_epoch: it.committed_leader_epoch,
            metadata: it.metadata,
            error_code: it.error_code,
        });
    OffsetFetchResponseTopic {
        name: topic.name,
        partitions: partitions.collect(),
    }
}

fn refused(topic: OffsetFetchRequestTopic, error_code: ErrorCode) -> OffsetFetchResponseTopic {
    let partitions =
        (topic.partition_indexes.into_iter()).map(|partition_index| OffsetFetchResponsePartition {
            partition_index,
            committed_offset: -1,
            error_code,
            ..Default::default()
        });
    OffsetFetchResponseTopic {
        name: topic.name,
        partitions: partitions.collect(),
    }
}
