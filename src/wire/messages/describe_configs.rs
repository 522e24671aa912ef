//! DescribeConfigs: the settings of topics and brokers.

use crate::wire::ErrorCode;

pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;
pub const BROKER_LOGGER_RESOURCE: i8 = 8;
pub const CLIENT_METRICS_RESOURCE: i8 = 16;
pub const GROUP_RESOURCE: i8 = 32;
/// The source of a setting that the topic itself has.
pub const SET_ON_TOPIC: i8 = 1;

api! {
    DescribeConfigs, key 32, versions 1..=4, flexible 4;
    DescribeConfigsRequest => DescribeConfigsResponse
}

messages! {
    struct DescribeConfigsRequest {
        resources: Vec<DescribeConfigsResource> [0..],
        include_synonyms: bool [1..],
        include_documentation: bool [3..],
    }

    struct DescribeConfigsResource {
        resource_type: i8 [0..],
        resource_name: String [0..],
        configuration_keys: Option<Vec<String>> [0.., null 0..],
    }

    struct DescribeConfigsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<DescribeConfigsResult> [0..],
    }

    struct DescribeConfigsResult {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        resource_type: i8 [0..],
        resource_name: String [0..],
        configs: Vec<DescribeConfigsResourceResult> [0..],
    }

    struct DescribeConfigsResourceResult {
        name: String [0..],
        value: Option<String> [0.., null 0..],
        read_only: bool [0..],
        config_source: i8 [1..] = -1,
        is_sensitive: bool [0..],
        synonyms: Vec<DescribeConfigsSynonym> [1..],
        config_type: i8 [3..],
        documentation: Option<String> [3.., null 0..],
    }

    struct DescribeConfigsSynonym {
        name: String [1..],
        value: Option<String> [1.., null 0..],
        source: i8 [1..],
    }
}
