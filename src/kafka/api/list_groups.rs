//! ListGroups v0-5. v4 filters by state, v5 by type.

use crate::kafka::context::Context;
use crate::wire::messages::{ListGroupsRequest, ListGroupsResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ListGroupsRequest,
    _: i16,
) -> ListGroupsResponse {
    let filter = |names: &[String]| {
        let names = names.iter().map(|name| name.trim().to_ascii_lowercase());
        let names: std::collections::BTreeSet<_> = names.collect();
        move |name: &str| names.is_empty() || names.contains(&name.to_ascii_lowercase())
    };
    let (has_state, has_type) = (
        filter(&request.states_filter),
        filter(&request.types_filter),
    );
    let mut response = ListGroupsResponse::default();
    match context.shard.list_groups().await {
        Ok(groups) => response.groups = groups,
        Err(code) => response.error_code = code,
    }
    (response.groups).retain(|group| has_state(&group.group_state) && has_type(&group.group_type));
    response
}
