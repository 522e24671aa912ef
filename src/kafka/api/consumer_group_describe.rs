//! ConsumerGroupDescribe v0-1. On GROUP_ID_NOT_FOUND, clients go on to try DescribeGroups.

use super::group_calls::{ask_each, operations};
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ConsumerGroupDescribeRequest,
    _: i16,
) -> ConsumerGroupDescribeResponse {
    let outcomes = ask_each(
        context,
        request.group_ids,
        |id| id,
        |coordinator, env, id| {
            (coordinator.describe_consumers(&id, env.image)).ok_or(match id.is_empty() {
                true => ErrorCode::INVALID_GROUP_ID,
                false => ErrorCode::GROUP_ID_NOT_FOUND,
            })
        },
    );
    let groups = outcomes
        .await
        .into_iter()
        .map(|(group_id, outcome)| match outcome {
            Ok(group) => ConsumerGroupDescribedGroup {
                authorized_operations: operations(request.include_authorized_operations),
                ..group
            },
            Err(error_code) => ConsumerGroupDescribedGroup {
                error_code,
                error_message: (error_code == ErrorCode::GROUP_ID_NOT_FOUND)
                    .then(|| format!("Group {group_id} not found.")),
                group_id,
                ..Default::default()
            },
        });
    ConsumerGroupDescribeResponse {
        groups: groups.collect(),
        ..Default::default()
    }
}
