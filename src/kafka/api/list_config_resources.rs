//! ListConfigResources v0-1 (KIP-1142). Groups and subscriptions are listed if they have settings.

use crate::config::Resource;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const TYPES: [i8; 5] = [
    TOPIC_RESOURCE,
    BROKER_RESOURCE,
    BROKER_LOGGER_RESOURCE,
    CLIENT_METRICS_RESOURCE,
    GROUP_RESOURCE,
];

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    let (view, mut response) = (context.shard.view(), ListConfigResourcesResponse::default());
    let asked = match &request.resource_types[..] {
        _ if version == 0 => &[CLIENT_METRICS_RESOURCE],
        [] => &TYPES[..],
        given => given,
    };
    if !asked.iter().all(|it| TYPES.contains(it)) {
        response.error_code = ErrorCode::UNSUPPORTED_VERSION;
        return response;
    }
    for resource_type in TYPES.into_iter().filter(|it| asked.contains(it)) {
        let stored = view
            .image
            .configs
            .keys()
            .filter_map(|it| match (it, resource_type) {
                (Resource::Group(name), GROUP_RESOURCE)
                | (Resource::ClientMetrics(name), CLIENT_METRICS_RESOURCE) => Some(name.clone()),
                _ => None,
            });
        let names = match resource_type {
            TOPIC_RESOURCE => Vec::from_iter(view.image.topic_ids.keys().cloned()),
            BROKER_RESOURCE | BROKER_LOGGER_RESOURCE => {
                view.image.brokers.keys().map(ToString::to_string).collect()
            }
            _ => stored.collect(),
        };
        let resources = names.into_iter().map(|resource_name| ConfigResource {
            resource_name,
            resource_type,
        });
        response.config_resources.extend(resources);
    }
    response
}
