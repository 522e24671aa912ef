//! ApiVersions v0-4.

use std::ops::RangeInclusive;

use crate::kafka::context::Context;
use crate::kafka::dispatch::APIS;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Request};

/// At this level, clients that know KIP-890 raise their epoch with each transaction.
const TRANSACTION_FEATURE: (&str, i16) = ("transaction.version", 2);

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
    let (name, level) = TRANSACTION_FEATURE;
    ApiVersionsResponse {
        api_keys,
        supported_features: vec![SupportedFeatureKey {
            name: name.to_owned(),
            min_version: level,
            max_version: level,
        }],
        finalized_features_epoch: 1,
        finalized_features: vec![FinalizedFeatureKey {
            name: name.to_owned(),
            min_version_level: level,
            max_version_level: level,
        }],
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
