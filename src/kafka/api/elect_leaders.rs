//! ElectLeaders v0-2. v1 adds unclean elections, which take the longest log that is up.

use std::sync::Arc;

use super::{bounded_name, error_of};
use crate::kafka::context::Context;
use crate::metadata::Topic;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ElectLeadersRequest,
    _: i16,
) -> ElectLeadersResponse {
    let mut response = ElectLeadersResponse::default();
    if ![PREFERRED, UNCLEAN].contains(&request.election_type) {
        response.error_code = ErrorCode::INVALID_REQUEST;
        return response;
    }
    let (shard, unclean) = (context.shard, request.election_type == UNCLEAN);
    let is_for_all = request.topic_partitions.is_none();
    let topics = request.topic_partitions.unwrap_or_else(|| {
        let whole = |topic: &Arc<Topic>| ElectionTopic {
            topic: topic.name.clone(),
            partitions: (0..topic.partitions.len() as i32).collect(),
        };
        shard.view().image.topics.values().map(whole).collect()
    });
    let partitions = topics.iter().flat_map(|asked| {
        (asked.partitions.iter()).map(|index| (bounded_name(&asked.topic), *index))
    });
    let (partitions, bytes) = (partitions.collect(), context.request_bytes());
    let outcomes = shard.with_member(bytes, async move |it| it.elect(partitions, unclean).await);
    let mut outcomes = outcomes.await.into_iter();
    for ElectionTopic { topic, partitions } in topics {
        let results = (partitions.into_iter().zip(&mut outcomes)).map(|(partition_id, outcome)| {
            let (error_code, error_message) = error_of(&outcome);
            PartitionResult {
                partition_id,
                error_code,
                error_message,
            }
        });
        // As in Kafka, an election for all leaves out the partitions that needed none.
        let results =
            results.filter(|it| !is_for_all || it.error_code != ErrorCode::ELECTION_NOT_NEEDED);
        response
            .replica_election_results
            .push(ReplicaElectionResult {
                topic,
                partition_result: results.collect(),
            });
    }
    response
}
