//! GetTelemetrySubscriptions v0 (KIP-714). The answer follows from the metadata and the connection,
//! so nothing is kept for a client until it pushes.

use std::collections::BTreeSet;

use crate::config::ClientMetricsConfig;
use crate::io::system::random_bytes;
use crate::kafka::context::Context;
use crate::wire::Uuid;
use crate::wire::messages::*;

pub(super) const PUSH_BYTES_MAX: usize = 256 << 10;

/// All the subscriptions that select a client, combined.
pub(super) fn subscription(
    context: &Context<'_>,
    instance: Uuid,
) -> GetTelemetrySubscriptionsResponse {
    let (session, view) = (context.session.borrow(), context.shard.view());
    let properties = [
        instance.to_string(),
        context.client_id.borrow().clone(),
        session.software_name.clone(),
        session.software_version.clone(),
        context.principal().address.to_string(),
        session.source_port.to_string(),
    ];
    let (mut prefixes, mut push_interval_ms) = (BTreeSet::new(), None);
    for config in view
        .subscriptions()
        .iter()
        .filter(|it| it.selects(&properties))
    {
        prefixes.extend(config.metrics.iter().cloned());
        push_interval_ms = Some(config.interval_ms.min(push_interval_ms.unwrap_or(i32::MAX)));
    }
    if prefixes.contains("*") {
        prefixes.retain(|it| it == "*");
    }
    let push_interval_ms =
        push_interval_ms.unwrap_or_else(|| ClientMetricsConfig::default().interval_ms);
    let contents = format!("{instance} {push_interval_ms} {prefixes:?}");
    GetTelemetrySubscriptionsResponse {
        client_instance_id: instance,
        subscription_id: crc32c::crc32c(contents.as_bytes()) as i32,
        push_interval_ms,
        telemetry_max_bytes: PUSH_BYTES_MAX as i32,
        requested_metrics: prefixes.into_iter().collect(),
        ..Default::default()
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: GetTelemetrySubscriptionsRequest,
    _: i16,
) -> GetTelemetrySubscriptionsResponse {
    let known = Some(request.client_instance_id).filter(|it| *it != Uuid::ZERO);
    subscription(context, known.unwrap_or_else(|| Uuid(random_bytes())))
}
