//! What the handlers of transactions' APIs share.

use crate::coordinator::txn::{AddPartitionsToTxn, Partitions};
use crate::kafka::context::Context;
use crate::replica::ProducerEpoch;
use crate::wire::ErrorCode;

/// For a client from before KIP-890, which adds partitions itself.
pub(super) async fn add_partitions(
    context: &Context<'_>,
    transactional_id: &str,
    producer: ProducerEpoch,
    partitions: Partitions,
    verify_only: bool,
) -> Result<(), ErrorCode> {
    let asked = AddPartitionsToTxn {
        producer,
        partitions,
        verify_only,
        is_transaction_v2: false,
        metadata_version: context.shard.view().image.version,
    };
    context
        .shard
        .add_partitions(transactional_id, asked)
        .await
        .map(drop)
}

/// Clients from before PRODUCER_FENCED know it by another code.
pub(super) fn fenced_as(code: ErrorCode, knows_fenced: bool) -> ErrorCode {
    match code {
        ErrorCode::PRODUCER_FENCED if !knows_fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
        code => code,
    }
}

/// The same for TRANSACTION_ABORTABLE.
pub(super) fn abortable_as(code: ErrorCode, knows_abortable: bool) -> ErrorCode {
    match code {
        ErrorCode::TRANSACTION_ABORTABLE if !knows_abortable => ErrorCode::INVALID_TXN_STATE,
        code => code,
    }
}
