//! InitProducerId v0-5, for idempotent producers. Like Kafka, each call gives a new id at epoch 0.

use crate::kafka::dispatch::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::{InitProducerIdRequest, InitProducerIdResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: InitProducerIdRequest,
    _: i16,
) -> InitProducerIdResponse {
    let outcome = match request.transactional_id.as_deref() {
        _ if (request.producer_id == -1) != (request.producer_epoch == -1) => {
            Err(ErrorCode::INVALID_REQUEST)
        }
        None => context.shard.new_producer_id().await,
        Some("") => Err(ErrorCode::INVALID_REQUEST),
        Some(_) => Err(ErrorCode::NOT_COORDINATOR),
    };
    match outcome {
        Ok(producer_id) => InitProducerIdResponse {
            producer_id,
            producer_epoch: 0,
            ..Default::default()
        },
        Err(error_code) => InitProducerIdResponse {
            error_code,
            producer_id: -1,
            producer_epoch: -1,
            ..Default::default()
        },
    }
}
