//! IncrementalAlterConfigs v0-1 (KIP-339).

use super::config_resource::{self, Requested, valued};
use crate::config::Edit;
use crate::kafka::context::Context;
use crate::wire::messages::*;

fn edit(config: IncrementalAlterableConfig) -> (String, Result<Edit, &'static str>) {
    let edit = match config.config_operation {
        CONFIG_SET => valued(config.value, Edit::Set),
        CONFIG_DELETE => Ok(Edit::Delete),
        CONFIG_APPEND => valued(config.value, Edit::Append),
        CONFIG_SUBTRACT => valued(config.value, Edit::Subtract),
        _ => Err("has an unknown operation"),
    };
    (config.name, edit)
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: IncrementalAlterConfigsRequest,
    _: i16,
) -> IncrementalAlterConfigsResponse {
    let requested = request.resources.into_iter().map(|resource| Requested {
        kind: resource.resource_type,
        name: resource.resource_name,
        edits: resource.configs.into_iter().map(edit).collect(),
    });
    IncrementalAlterConfigsResponse {
        responses: config_resource::alter(
            context,
            requested.collect(),
            false,
            request.validate_only,
        )
        .await,
        ..Default::default()
    }
}
