//! ApiVersions v0-4.

use std::ops::RangeInclusive;

use crate::kafka::dispatch::{APIS, Context};
use crate::wire::messages::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use crate::wire::{ErrorCode, Request};

fn listed(api_key: i16, versions: &RangeInclusive<i16>) -> ApiVersion {
    ApiVersion {
        api_key,
        min_version: *versions.start(),
        max_version: *versions.end(),
    }
}

pub(in crate::kafka) async fn handle(
    _: &Context<'_>,
    _: ApiVersionsRequest,
    _: i16,
) -> ApiVersionsResponse {
    // Like Kafka, list Produce from v0 and refuse v0-2: otherwise librdkafka
    // before 2.11.1 sends everything uncompressed (KAFKA-18659).
    let produce = listed(ProduceRequest::KEY, &(0..=*ProduceRequest::VERSIONS.end()));
    let api_keys = [produce]
        .into_iter()
        .chain(APIS.iter().map(|(key, versions)| listed(*key, versions)))
        .collect();
    ApiVersionsResponse {
        api_keys,
        ..Default::default()
    }
}

pub(in crate::kafka) fn unsupported() -> ApiVersionsResponse {
    let api_keys = vec![listed(
        ApiVersionsRequest::KEY,
        &ApiVersionsRequest::VERSIONS,
    )];
    ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys,
        ..Default::default()
    }
}
