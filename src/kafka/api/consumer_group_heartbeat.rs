//! ConsumerGroupHeartbeat v0-1. v1 adds patterns, and has the member choose its id.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::wire::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ConsumerGroupHeartbeatRequest,
    version: i16,
) -> ConsumerGroupHeartbeatResponse {
    let (route, client) = (
        context.shard.group_route(&request.group_id),
        context.client(),
    );
    let outcome = ask(context, route, move |coordinator, env| {
        Ok(coordinator.consumer_heartbeat(env, (request, version), client))
    });
    let (error_code, error_message) = match outcome.await {
        Ok(Ok(response)) => return response,
        Ok(Err(refusal)) => (refusal.code, Some(refusal.message)),
        Err(code) => (code, None),
    };
    ConsumerGroupHeartbeatResponse {
        error_code,
        error_message,
        ..Default::default()
    }
}
