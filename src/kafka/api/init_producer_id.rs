//! InitProducerId v0-5. v3 lets a producer raise its own epoch (KIP-360); v4 adds PRODUCER_FENCED.
//! Like Kafka, each call without a transactional id gives a new id at epoch 0.

use super::transaction_calls::fenced_as;
use crate::kafka::context::Context;
use crate::replica::ProducerEpoch;
use crate::wire::messages::{InitProducerIdRequest, InitProducerIdResponse};
use crate::wire::{ErrorCode, ProducerId};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let (id, epoch) = (request.producer_id, request.producer_epoch);
    let (was, timeout_ms) = (
        (id != -1).then_some(ProducerEpoch {
            id: ProducerId(id),
            epoch,
        }),
        request.transaction_timeout_ms,
    );
    let shard = context.shard;
    let outcome = match &request.transactional_id {
        _ if (id == -1) != (epoch == -1) => Err(ErrorCode::INVALID_REQUEST),
        None => {
            (shard.coordinators.producer_ids.next().await).map(|id| ProducerEpoch { id, epoch: 0 })
        }
        Some(id) => {
            shard
                .ask_transactions(id, 0, move |it, env, id| it.init(env, id, timeout_ms, was))
                .await
        }
    };
    let given = outcome.unwrap_or(ProducerEpoch::NONE);
    InitProducerIdResponse {
        error_code: fenced_as(outcome.err().unwrap_or_default(), version >= 4),
        producer_id: given.id.0,
        producer_epoch: given.epoch,
        ..Default::default()
    }
}
