//! Heartbeat v0-4.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::{HeartbeatRequest, HeartbeatResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: HeartbeatRequest,
    _: i16,
) -> HeartbeatResponse {
    let route = context.shard.group_route(&request.group_id);
    let outcome = ask(context, route, move |coordinator, env| {
        coordinator.heartbeat(env, &request)
    });
    HeartbeatResponse {
        error_code: match outcome.await {
            // As in Kafka: sessions start afresh after loading, so the member need do nothing.
            Ok(()) | Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => ErrorCode::NONE,
            Err(code) => code,
        },
        ..Default::default()
    }
}
