//! DescribeGroupProgress v0, which Kafka does not have: a group's commits and its last rebalance.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeGroupProgressRequest,
    _: i16,
) -> DescribeGroupProgressResponse {
    let route = context.shard.group_route(&request.group_id);
    let described = ask(context, route, move |coordinator, env| {
        coordinator
            .describe_progress(&request.group_id, env)
            .ok_or(ErrorCode::GROUP_ID_NOT_FOUND)
    });
    described
        .await
        .unwrap_or_else(|error_code| DescribeGroupProgressResponse {
            error_code,
            ..Default::default()
        })
}
