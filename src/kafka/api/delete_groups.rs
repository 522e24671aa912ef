//! DeleteGroups v0-3.

use super::group_calls::ask_each;
use crate::kafka::context::Context;
use crate::wire::messages::{DeletableGroupResult, DeleteGroupsRequest, DeleteGroupsResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DeleteGroupsRequest,
    _: i16,
) -> DeleteGroupsResponse {
    let outcomes = ask_each(
        context,
        request.groups_names,
        |id| id,
        |coordinator, env, id| coordinator.delete_group(env, &id),
    );
    let results = outcomes
        .await
        .into_iter()
        .map(|(group_id, outcome)| DeletableGroupResult {
            group_id,
            error_code: outcome.err().unwrap_or_default(),
            error_message: None,
        });
    DeleteGroupsResponse {
        results: results.collect(),
        ..Default::default()
    }
}
