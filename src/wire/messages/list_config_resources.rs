//! ListConfigResources: the things that have settings. Version 0 lists only client metrics.

use super::CLIENT_METRICS_RESOURCE;
use crate::wire::ErrorCode;

api! {
    ListConfigResources, key 74, versions 0..=1, flexible 0;
    ListConfigResourcesRequest => ListConfigResourcesResponse
}

messages! {
    struct ListConfigResourcesRequest {
        resource_types: Vec<i8> [1..],
    }

    struct ListConfigResourcesResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        config_resources: Vec<ConfigResource> [0..],
    }

    struct ConfigResource {
        resource_name: String [0..],
        resource_type: i8 [1..] = CLIENT_METRICS_RESOURCE,
    }
}
