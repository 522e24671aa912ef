//! AlterPartitionReassignments v0-1. v1 can forbid a change of the replication factor.

use super::{bounded_name, error_of};
use crate::controller::ReassignmentRequest;
use crate::kafka::context::Context;
use crate::wire::BrokerId;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AlterPartitionReassignmentsRequest,
    _: i16,
) -> AlterPartitionReassignmentsResponse {
    let may_resize = request.allow_replication_factor_change;
    let moves = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| ReassignmentRequest {
            topic: bounded_name(&topic.name),
            partition: asked.partition_index,
            replicas: asked.replicas.as_deref().map(BrokerId::list_from_wire),
        })
    });
    let (moves, bytes) = (moves.collect(), context.request_bytes());
    let outcomes =
        (context.shard).with_member(bytes, async move |it| it.reassign(moves, may_resize).await);
    let mut outcomes = outcomes.await.into_iter();
    let answer = |topic: ReassignableTopic| {
        let partitions = (topic.partitions.iter().zip(&mut outcomes)).map(|(asked, outcome)| {
            let (error_code, error_message) = error_of(&outcome);
            ReassignablePartitionResponse {
                partition_index: asked.partition_index,
                error_code,
                error_message,
            }
        });
        ReassignableTopicResponse {
            partitions: partitions.collect(),
            name: topic.name,
        }
    };
    AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: may_resize,
        responses: request.topics.into_iter().map(answer).collect(),
        ..Default::default()
    }
}
