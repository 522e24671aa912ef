//! GetTelemetrySubscriptions and PushTelemetry: the metrics that clients send (KIP-714).

use bytes::Bytes;

use crate::wire::{ErrorCode, Uuid};

api! {
    GetTelemetrySubscriptions, key 71, versions 0..=0, flexible 0;
    GetTelemetrySubscriptionsRequest => GetTelemetrySubscriptionsResponse
}

api! {
    PushTelemetry, key 72, versions 0..=0, flexible 0;
    PushTelemetryRequest => PushTelemetryResponse
}

messages! {
    struct GetTelemetrySubscriptionsRequest {
        client_instance_id: Uuid [0..],
    }

    struct GetTelemetrySubscriptionsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        client_instance_id: Uuid [0..],
        subscription_id: i32 [0..],
        accepted_compression_types: Vec<i8> [0..],
        push_interval_ms: i32 [0..],
        telemetry_max_bytes: i32 [0..],
        delta_temporality: bool [0..],
        requested_metrics: Vec<String> [0..],
    }

    struct PushTelemetryRequest {
        client_instance_id: Uuid [0..],
        subscription_id: i32 [0..],
        terminating: bool [0..],
        compression_type: i8 [0..],
        metrics: Bytes [0..],
    }

    struct PushTelemetryResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
    }
}
