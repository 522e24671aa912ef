//! ShareGroupDescribe v1.

use super::group_calls::{ask_each, operations};
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ShareGroupDescribeRequest,
    _: i16,
) -> ShareGroupDescribeResponse {
    let outcomes = ask_each(
        context,
        request.group_ids,
        |id| id,
        |it, env, id| {
            it.describe_share_group(&id, env.image)
                .ok_or(ErrorCode::GROUP_ID_NOT_FOUND)
        },
    );
    let groups = outcomes
        .await
        .into_iter()
        .map(|(group_id, outcome)| match outcome {
            Ok(group) => ShareGroupDescribedGroup {
                authorized_operations: operations(request.include_authorized_operations),
                ..group
            },
            Err(error_code) => ShareGroupDescribedGroup {
                error_code,
                error_message: (error_code == ErrorCode::GROUP_ID_NOT_FOUND)
                    .then(|| format!("There is no share group {group_id}.")),
                group_id,
                ..Default::default()
            },
        });
    ShareGroupDescribeResponse {
        groups: groups.collect(),
        ..Default::default()
    }
}
