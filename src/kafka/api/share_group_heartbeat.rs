//! ShareGroupHeartbeat v1.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::wire::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ShareGroupHeartbeatRequest,
    _: i16,
) -> ShareGroupHeartbeatResponse {
    let (route, client) = (
        context.shard.group_route(&request.group_id),
        context.client(),
    );
    let (error_code, error_message) = match ask(context, route, move |it, env| {
        Ok(it.share_heartbeat(env, request, client))
    })
    .await
    {
        Ok(Ok(response)) => return response,
        Ok(Err(refusal)) => (refusal.code, Some(refusal.message)),
        Err(code) => (code, None),
    };
    ShareGroupHeartbeatResponse {
        error_code,
        error_message,
        ..Default::default()
    }
}
