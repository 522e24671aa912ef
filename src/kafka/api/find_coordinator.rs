//! FindCoordinator v0-6. v4 asks for many keys at once.

use crate::controller::ApiError;
use crate::kafka::context::Context;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::wire::ErrorCode;
use crate::wire::messages::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_BATCHED_VERSION: i16 = 4;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    if version < FIRST_BATCHED_VERSION {
        let found = find(context, request.key_type, request.key).await;
        return FindCoordinatorResponse {
            error_code: found.error_code,
            error_message: found.error_message,
            node_id: found.node_id,
            host: found.host,
            port: found.port,
            ..Default::default()
        };
    }
    let mut response = FindCoordinatorResponse::default();
    for key in request.coordinator_keys {
        (response.coordinators).push(find(context, request.key_type, key).await);
    }
    response
}

async fn find(context: &Context<'_>, key_type: i8, key: String) -> Coordinator {
    let unavailable = |message| ApiError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message);
    let node = match key_type {
        GROUP => context.shard.find_coordinator(OFFSETS_TOPIC, &key).await,
        TRANSACTION => {
            context
                .shard
                .find_coordinator(TRANSACTIONS_TOPIC, &key)
                .await
        }
        _ => Err(unavailable(
            "A share partition's state is kept by its group's coordinator.",
        )),
    };
    let view = context.shard.view();
    let found = node.and_then(|id| {
        let broker = (view.image.brokers.get(&id)).ok_or_else(|| unavailable("Ask again."))?;
        let endpoint = context.endpoint(broker);
        Ok((
            id,
            endpoint.ok_or_else(|| unavailable("The coordinator lacks this listener."))?,
        ))
    });
    match found {
        Ok((node_id, (host, port))) => Coordinator {
            key,
            node_id: node_id.0,
            host,
            port,
            ..Default::default()
        },
        Err(refusal) => Coordinator {
            key,
            node_id: -1,
            port: -1,
            error_code: refusal.code,
            error_message: Some(refusal.message),
            ..Default::default()
        },
    }
}
