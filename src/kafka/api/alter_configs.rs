//! AlterConfigs v0-2. What the request leaves out of a resource is unset.

use super::config_resource::{self, Requested, valued};
use crate::config::Edit;
use crate::kafka::context::Context;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AlterConfigsRequest,
    _: i16,
) -> AlterConfigsResponse {
    let edit = |config: AlterableConfig| (config.name, valued(config.value, Edit::Set));
    let requested = request.resources.into_iter().map(|resource| Requested {
        kind: resource.resource_type,
        name: resource.resource_name,
        edits: resource.configs.into_iter().map(edit).collect(),
    });
    AlterConfigsResponse {
        responses: config_resource::alter(
            context,
            requested.collect(),
            true,
            request.validate_only,
        )
        .await,
        ..Default::default()
    }
}
