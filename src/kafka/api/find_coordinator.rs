//! FindCoordinator v0-6. v4 asks for many keys at once.
//!
//! No node coordinates groups or transactions, and the reply says so. Old
//! librdkafka sends lz4 only to a broker that has this API.

use crate::kafka::dispatch::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};

pub(in crate::kafka) async fn handle(
    _: &Context<'_>,
    request: FindCoordinatorRequest,
    _: i16,
) -> FindCoordinatorResponse {
    let error_code = ErrorCode::COORDINATOR_NOT_AVAILABLE;
    let message = || {
        Some(
            "This broker has no consumer groups or transactions; assign partitions instead."
                .to_owned(),
        )
    };
    let coordinators = request.coordinator_keys.into_iter().map(|key| Coordinator {
        key,
        node_id: -1,
        port: -1,
        error_code,
        error_message: message(),
        ..Default::default()
    });
    FindCoordinatorResponse {
        error_code,
        error_message: message(),
        node_id: -1,
        port: -1,
        coordinators: coordinators.collect(),
        ..Default::default()
    }
}
