//! IncrementalAlterConfigs: changes single settings of a topic or a broker.

use super::AlterConfigsResourceResponse;

pub const CONFIG_SET: i8 = 0;
pub const CONFIG_DELETE: i8 = 1;
pub const CONFIG_APPEND: i8 = 2;
pub const CONFIG_SUBTRACT: i8 = 3;

api! {
    IncrementalAlterConfigs, key 44, versions 0..=1, flexible 1;
    IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse
}

messages! {
    struct IncrementalAlterConfigsRequest {
        resources: Vec<IncrementalAlterConfigsResource> [0..],
        validate_only: bool [0..],
    }

    struct IncrementalAlterConfigsResource {
        resource_type: i8 [0..],
        resource_name: String [0..],
        configs: Vec<IncrementalAlterableConfig> [0..],
    }

    struct IncrementalAlterableConfig {
        name: String [0..],
        config_operation: i8 [0..],
        value: Option<String> [0.., null 0..],
    }

    struct IncrementalAlterConfigsResponse {
        throttle_time_ms: i32 [0..],
        responses: Vec<AlterConfigsResourceResponse> [0..],
    }
}
