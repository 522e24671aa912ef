//! UpdateFeatures: sets the levels of the cluster's features.

use crate::wire::ErrorCode;

api! {
    UpdateFeatures, key 57, versions 0..=2, flexible 0;
    UpdateFeaturesRequest => UpdateFeaturesResponse
}

messages! {
    struct UpdateFeaturesRequest {
        timeout_ms: i32 [0..] = 60_000,
        feature_updates: Vec<FeatureUpdateKey> [0..],
        validate_only: bool [1..],
    }

    struct FeatureUpdateKey {
        feature: String [0..],
        max_version_level: i16 [0..],
        allow_downgrade: bool [0],
        upgrade_type: i8 [1..] = 1,
    }

    struct UpdateFeaturesResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        results: Vec<UpdatableFeatureResult> [0..=1],
    }

    struct UpdatableFeatureResult {
        feature: String [0..=1],
        error_code: ErrorCode [0..=1],
        error_message: Option<String> [0..=1, null 0..=1],
    }
}
