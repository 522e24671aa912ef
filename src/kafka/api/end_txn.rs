//! EndTxn v0-5. v2 adds PRODUCER_FENCED; v5 raises the epoch (KIP-890). As in Kafka, the reply
//! waits for the outcome to be committed, and not for the markers.

use super::transaction_calls::fenced_as;
use crate::kafka::context::Context;
use crate::replica::ProducerEpoch;
use crate::wire::ProducerId;
use crate::wire::messages::{EndTxnRequest, EndTxnResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: EndTxnRequest,
    version: i16,
) -> EndTxnResponse {
    let producer = ProducerEpoch {
        id: ProducerId(request.producer_id),
        epoch: request.producer_epoch,
    };
    let commits = request.committed;
    let outcome =
        (context.shard).ask_transactions(&request.transactional_id, 0, move |it, env, id| {
            match version {
                5.. => it.end_and_raise_epoch(env, id, producer, commits),
                _ => it.end(env, id, producer, commits),
            }
        });
    let mut response = EndTxnResponse::default();
    match outcome.await {
        Ok(next) => (response.producer_id, response.producer_epoch) = (next.id.0, next.epoch),
        Err(code) => response.error_code = fenced_as(code, version >= 2),
    }
    response
}
