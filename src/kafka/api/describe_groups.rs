//! DescribeGroups v0-6. Before v6, a group that does not exist is "Dead" and no error.

use super::group_calls::{ask_each, operations};
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::{DescribeGroupsRequest, DescribeGroupsResponse, DescribedGroup};

const FIRST_VERSION_WITH_NOT_FOUND: i16 = 6;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let outcomes = ask_each(
        context,
        request.groups,
        |id| id,
        |coordinator, _, id| Ok(coordinator.describe_classic(&id)),
    );
    let authorized_operations = operations(request.include_authorized_operations);
    let groups = outcomes
        .await
        .into_iter()
        .map(|(group_id, outcome)| match outcome {
            Ok(Some(group)) => DescribedGroup {
                authorized_operations,
                ..group
            },
            Ok(None) if version < FIRST_VERSION_WITH_NOT_FOUND => DescribedGroup {
                group_id,
                group_state: "Dead".to_owned(),
                authorized_operations,
                ..Default::default()
            },
            Ok(None) => DescribedGroup {
                error_code: ErrorCode::GROUP_ID_NOT_FOUND,
                error_message: Some(format!("Group {group_id} not found.")),
                group_id,
                group_state: "Dead".to_owned(),
                ..Default::default()
            },
            Err(error_code) => DescribedGroup {
                error_code,
                group_id,
                ..Default::default()
            },
        });
    DescribeGroupsResponse {
        groups: groups.collect(),
        ..Default::default()
    }
}
