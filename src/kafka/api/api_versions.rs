//! ApiVersions v0-5. v5 checks that the client has reached the node that it meant to (KIP-1242).

use std::ops::RangeInclusive;

use crate::kafka::context::Context;
use crate::kafka::dispatch::APIS;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Request};

/// Each has only this level.
pub(super) const FEATURES: [(&str, i16); 5] = [
    ("group.version", 1),
    ("kraft.version", 1),
    // Kafka 4.4's, from which tools infer the broker's version. It says nothing of our own formats.
    ("metadata.version", 33),
    // With dead-letter topics (KIP-1191).
    ("share.version", 2),
    // Clients that know KIP-890 then raise their epoch with each transaction.
    ("transaction.version", 2),
];
const SOFTWARE_BYTES_MAX: usize = 128;

fn listed(api_key: i16, versions: &RangeInclusive<i16>) -> ApiVersion {
    ApiVersion {
        api_key,
        min_version: *versions.start(),
        max_version: *versions.end(),
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ApiVersionsRequest,
    _: i16,
) -> ApiVersionsResponse {
    let shard = context.shard;
    let error_code = match (&request.cluster_id, request.node_id) {
        (None, -1) => ErrorCode::NONE,
        (None, _) | (_, -1) => ErrorCode::INVALID_REQUEST,
        (Some(cluster), node)
            if *cluster == shard.cluster_id() && node == shard.settings().node_id.0 =>
        {
            ErrorCode::NONE
        }
        _ => ErrorCode::REBOOTSTRAP_REQUIRED,
    };
    if error_code != ErrorCode::NONE {
        return ApiVersionsResponse {
            error_code,
            ..Default::default()
        };
    }
    let short = |text: &str| text[..text.floor_char_boundary(SOFTWARE_BYTES_MAX)].to_owned();
    context.traffic.take();
    let mut session = context.session.borrow_mut();
    session.software_name = short(&request.client_software_name);
    session.software_version = short(&request.client_software_version);
    // Like Kafka, list Produce from v0 and refuse v0-2: otherwise librdkafka
    // before 2.11.1 sends everything uncompressed (KAFKA-18659).
    let produce = listed(ProduceRequest::KEY, &(0..=*ProduceRequest::VERSIONS.end()));
    let api_keys = [produce]
        .into_iter()
        .chain(APIS.iter().map(|(key, versions)| listed(*key, versions)))
        .collect();

    ApiVersionsResponse {
        api_keys,
        supported_features: FEATURES
            .map(|(name, level)| SupportedFeatureKey {
                name: name.to_owned(),
                min_version: level,
                max_version: level,
            })
            .into(),
        finalized_features_epoch: 1,
        finalized_features: FEATURES
            .map(|(name, level)| FinalizedFeatureKey {
                name: name.to_owned(),
                min_version_level: level,
                max_version_level: level,
            })
            .into(),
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
