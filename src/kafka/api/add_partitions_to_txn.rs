//! AddPartitionsToTxn v0-5. v2 adds PRODUCER_FENCED; v4 names many transactions, and may only check.

use super::transaction_calls::{enlist, fenced_as};
use crate::kafka::dispatch::Context;
use crate::partition::ProducerEpoch;
use crate::txn::Partitions;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const FIRST_BATCHED_VERSION: i16 = 4;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if version < FIRST_BATCHED_VERSION {
        let asked = AddPartitionsToTxnTransaction {
            transactional_id: request.v3_and_below_transactional_id,
            producer_id: request.v3_and_below_producer_id,
            producer_epoch: request.v3_and_below_producer_epoch,
            verify_only: false,
            topics: request.v3_and_below_topics,
        };
        response.results_by_topic_v3_and_below = add(context, asked, version).await.topic_results;
    }
    for asked in request.transactions {
        (response.results_by_transaction).push(add(context, asked, version).await);
    }
    response
}

async fn add(
    context: &Context<'_>,
    asked: AddPartitionsToTxnTransaction,
    version: i16,
) -> AddPartitionsToTxnResult {
    let view = context.shard.view();
    let exists = |name: &str, index| {
        view.named(name)
            .is_ok_and(|it| it.topic.has_partition(index))
    };
    let named = || {
        (asked.topics.iter())
            .flat_map(|it| it.partitions.iter().map(|index| (&it.name[..], *index)))
    };
    let code = if named().all(|(name, index)| exists(name, index)) {
        let producer = ProducerEpoch {
            id: asked.producer_id,
            epoch: asked.producer_epoch,
        };
        let partitions = Partitions::from_iter(named());
        let outcome = enlist(
            context,
            &asked.transactional_id,
            producer,
            partitions,
            asked.verify_only,
        );
        fenced_as(outcome.await.err().unwrap_or_default(), version >= 2)
    } else {
        ErrorCode::OPERATION_NOT_ATTEMPTED
    };
    let answer = |topic: AddPartitionsToTxnTopic| AddPartitionsToTxnTopicResult {
        results_by_partition: (topic.partitions.iter())
            .map(|&partition_index| AddPartitionsToTxnPartitionResult {
                partition_index,
                partition_error_code: match exists(&topic.name, partition_index) {
                    true => code,
                    false => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                },
            })
            .collect(),
        name: topic.name,
    };
    AddPartitionsToTxnResult {
        transactional_id: asked.transactional_id,
        topic_results: asked.topics.into_iter().map(answer).collect(),
    }
}
