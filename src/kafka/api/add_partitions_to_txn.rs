//! AddPartitionsToTxn v0-5. v2 adds PRODUCER_FENCED; v4 names many transactions, and may only check.

use super::transaction_calls::{add_partitions, fenced_as};
use crate::coordinator::txn::Partitions;
use crate::kafka::context::Context;
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::replica::ProducerEpoch;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, ProducerId};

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
    let check = |name: &str, index| match view.named(name) {
        Ok(_) if name == TRANSACTIONS_TOPIC => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
        Ok(it) if it.topic.has_partition(index) => Ok(()),
        _ => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    };
    let named = || {
        (asked.topics.iter())
            .flat_map(|it| it.partitions.iter().map(|index| (&it.name[..], *index)))
    };
    let code = if named().all(|(name, index)| check(name, index).is_ok()) {
        let producer = ProducerEpoch {
            id: ProducerId(asked.producer_id),
            epoch: asked.producer_epoch,
        };
        let partitions = Partitions::from_iter(named());
        let outcome = add_partitions(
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
                partition_error_code: check(&topic.name, partition_index).err().unwrap_or(code),
            })
            .collect(),
        name: topic.name,
    };
    AddPartitionsToTxnResult {
        transactional_id: asked.transactional_id,
        topic_results: asked.topics.into_iter().map(answer).collect(),
    }
}
