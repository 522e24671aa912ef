//! SyncGroup v0-5.

use super::group_calls::ask_and_wait;
use crate::coordinator::group::refused_sync;
use crate::kafka::context::Context;
use crate::wire::messages::{SyncGroupRequest, SyncGroupResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: SyncGroupRequest,
    _: i16,
) -> SyncGroupResponse {
    let route = context.shard.group_route(&request.group_id);
    let synced = ask_and_wait(context, route, move |coordinator, env, responder| {
        coordinator.sync(env, &request, responder);
    });
    synced.await.unwrap_or_else(refused_sync)
}
