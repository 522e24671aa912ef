//! JoinGroup v0-9. v4 has a new member ask twice; v5 adds static members.

use super::group_calls::ask_and_wait;
use crate::coordinator::group::refused_join;
use crate::kafka::context::Context;
use crate::wire::messages::{JoinGroupRequest, JoinGroupResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: JoinGroupRequest,
    version: i16,
) -> JoinGroupResponse {
    let route = context.shard.group_route(&request.group_id);
    let (client, member_id) = (context.client(), request.member_id.clone());
    let joined = ask_and_wait(context, route, move |coordinator, env, responder| {
        coordinator.join(env, (request, version), client, responder);
    });
    joined
        .await
        .unwrap_or_else(|code| refused_join(code, &member_id))
}
