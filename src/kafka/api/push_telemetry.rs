//! PushTelemetry v0 (KIP-714). The values that were subscribed to appear on `/metrics`.

use std::time::Duration;

use super::get_telemetry_subscriptions::{PUSH_BYTES_MAX, subscription};
use crate::io::now;
use crate::kafka::context::Context;
use crate::metrics::clients::{self, Instance};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Uuid};

/// A client that has missed this many pushes has gone.
const MISSED_PUSHES_MAX: u32 = 3;
const KEPT_MIN: Duration = Duration::from_secs(60);

fn store(context: &Context<'_>, request: &PushTelemetryRequest) -> Result<(), ErrorCode> {
    let asked = subscription(context, request.client_instance_id);
    let mut points = match () {
        () if request.client_instance_id == Uuid::ZERO => Err(ErrorCode::INVALID_REQUEST),
        () if request.subscription_id != asked.subscription_id => {
            Err(ErrorCode::UNKNOWN_SUBSCRIPTION_ID)
        }
        () if request.compression_type != 0 => Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE),
        () if request.metrics.len() > PUSH_BYTES_MAX => Err(ErrorCode::TELEMETRY_TOO_LARGE),
        () => clients::decode(&request.metrics).ok_or(ErrorCode::INVALID_RECORD),
    }?;
    let is_asked =
        |name: &str| (asked.requested_metrics.iter()).any(|it| it == "*" || name.starts_with(it));
    points.retain(|(name, _), _| !request.terminating && is_asked(name));
    let instance = Instance {
        user: context.principal().user.clone(),
        client_id: context.client_id.borrow().clone(),
        id: request.client_instance_id.to_string(),
    };
    let kept =
        KEPT_MIN.max(MISSED_PUSHES_MAX * Duration::from_millis(asked.push_interval_ms as u64));
    let has_room = context
        .shard
        .node
        .client_metrics
        .replace(instance, points, now(), kept);
    has_room
        .then_some(())
        .ok_or(ErrorCode::THROTTLING_QUOTA_EXCEEDED)
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: PushTelemetryRequest,
    _: i16,
) -> PushTelemetryResponse {
    PushTelemetryResponse {
        error_code: store(context, &request).err().unwrap_or_default(),
        ..Default::default()
    }
}
