//! OffsetDelete v0.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::wire::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: OffsetDeleteRequest,
    _: i16,
) -> OffsetDeleteResponse {
    let route = context.shard.group_route(&request.group_id);
    let outcome = ask(context, route, move |coordinator, env| {
        coordinator.delete_offsets(env, &request)
    });
    let mut response = OffsetDeleteResponse::default();
    match outcome.await {
        Ok(topics) => response.topics = topics,
        Err(code) => response.error_code = code,
    }
    response
}
