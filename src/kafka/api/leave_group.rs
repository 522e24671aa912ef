//! LeaveGroup v0-5. v3 removes many members at once.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::wire::messages::*;

const FIRST_BATCHED_VERSION: i16 = 3;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    mut request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    let is_batched = version >= FIRST_BATCHED_VERSION;
    if !is_batched {
        request.members.push(MemberIdentity {
            member_id: std::mem::take(&mut request.member_id),
            ..Default::default()
        });
    }
    let route = context.shard.group_route(&request.group_id);
    let outcome = ask(context, route, move |coordinator, env| {
        let codes = coordinator.leave(env, &request.group_id, &request.members)?;
        let answer = |(who, error_code): (MemberIdentity, _)| MemberResponse {
            member_id: who.member_id,
            group_instance_id: who.group_instance_id,
            error_code,
        };
        Ok(request
            .members
            .into_iter()
            .zip(codes)
            .map(answer)
            .collect::<Vec<_>>())
    });
    let mut response = LeaveGroupResponse::default();
    match outcome.await {
        Ok(members) if is_batched => response.members = members,
        Ok(members) => response.error_code = members[0].error_code,
        Err(code) => response.error_code = code,
    }
    response
}
