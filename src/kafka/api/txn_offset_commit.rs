//! TxnOffsetCommit v0-6. v3 names the member (KIP-447); v5 needs no AddOffsetsToTxn (KIP-890).

use super::offset_commit::{fill_in, unanswered};
use super::transaction_calls::abortable_as;
use crate::kafka::context::Context;
use crate::replica::ProducerEpoch;
use crate::wire::ProducerId;
use crate::wire::messages::*;

fn as_plain(topic: TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let partitions = topic
        .partitions
        .into_iter()
        .map(|it| OffsetCommitRequestPartition {
            partition_index: it.partition_index,
            committed_offset: it.committed_offset,
            committed_leader_epoch: it.committed_leader_epoch,
            committed_metadata: it.committed_metadata,
        });
    OffsetCommitRequestTopic {
        name: topic.name,
        topic_id: topic.topic_id,
        partitions: partitions.collect(),
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    let producer = ProducerEpoch {
        id: ProducerId(request.producer_id),
        epoch: request.producer_epoch,
    };
    let commit = OffsetCommitRequest {
        group_id: request.group_id,
        generation_id_or_member_epoch: request.generation_id,
        member_id: request.member_id,
        group_instance_id: request.group_instance_id,
        topics: request.topics.into_iter().map(as_plain).collect(),
        ..Default::default()
    };
    let (mut topics, bytes) = (unanswered(&commit), context.request_bytes());
    let writer = (&request.transactional_id[..], producer);
    let outcome = (context.shard).commit_in_transaction(writer, version >= 5, commit, bytes);
    fill_in(
        &mut topics,
        outcome
            .await
            .map_err(|code| abortable_as(code, version >= 4)),
    );
    TxnOffsetCommitResponse {
        topics: topics.into_iter().map(Into::into).collect(),
        ..Default::default()
    }
}
