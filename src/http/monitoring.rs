//! Health probes, metrics, and the state of the nodes.

use hyper::StatusCode;
use hyper::header::ACCEPT;
use serde_json::json;

use super::reply::{Outcome, Reply};
use super::request::Call;
use super::topics::Health;
use crate::auth::acl::{CLUSTER_NAME, Kind};

use crate::io::system::resident_bytes;
use crate::metadata::{Broker, BrokerState};
use crate::metrics::{self, NodeMetrics};
use crate::shard::{Phase, Shard};

/// Groups beyond this many committed offsets on a node have no lag in its metrics.
const LAG_OFFSETS_MAX: usize = 100_000;
/// How many of the replicas that are out of sync a probe names.
const NAMED_MAX: usize = 5;

pub(super) fn check_serving(shard: &Shard) -> Outcome<()> {
    let detail = match shard.node.phase() {
        Phase::Serving if shard.is_listed(shard.settings().node_id) => return Ok(()),
        Phase::Serving => "the broker is cut off from its cluster",
        Phase::Starting => "the broker is joining its cluster or recovering its logs",
        Phase::Stopping => "the broker is stopping",
    };
    Err(Reply::error(StatusCode::SERVICE_UNAVAILABLE, detail))
}

pub(super) async fn live(_: &Call<'_>) -> Outcome {
    Ok(Reply::json(json!({ "status": "live" })))
}

pub(super) async fn ready(call: &Call<'_>) -> Outcome {
    check_serving(&call.gateway.shard)?;
    Ok(Reply::json(json!({ "status": "ready" })))
}

/// A node serves only once it has the image in which this process became active. So the ISRs that
/// an earlier process was in never count.
pub(super) async fn replicated(call: &Call<'_>) -> Outcome {
    let shard = &call.gateway.shard;
    check_serving(shard)?;
    let (image, node) = (shard.view().image.clone(), shard.settings().node_id);
    let out_of_sync = || {
        let partitions = image.topics.values().flat_map(|topic| {
            (topic.partitions.iter().enumerate()).map(|(index, it)| (&topic.name, index, it))
        });
        partitions.filter(|(.., it)| it.is_out_of_sync(node))
    };
    let count = out_of_sync().count();
    // A single node's damaged replica stays in its ISR.
    if count == 0
        && let offline @ 1.. = shard.count_damaged().await
    {
        let detail = format!("replicas on this node that are damaged, and so offline: {offline}");
        return Err(Reply::error(StatusCode::SERVICE_UNAVAILABLE, detail));
    }
    let mut detail = match count {
        0 => return Ok(Reply::json(json!({ "status": "replicated" }))),
        1 => "1 replica on this node is not in its ISR".to_owned(),
        _ => format!("{count} replicas on this node are not in their ISRs"),
    };
    let may_describe = |topic| {
        call.is_authenticated && call.gateway.authorize_describe(Kind::Topic, topic).is_ok()
    };
    let names: Vec<_> = (out_of_sync().take(NAMED_MAX))
        .filter(|(topic, ..)| may_describe(topic.as_str()))
        .map(|(topic, index, _)| format!("{topic}-{index}"))
        .collect();
    if !names.is_empty() {
        let more = if names.len() < count { ", ..." } else { "" };
        detail = format!("{detail}: {}{more}", names.join(", "));
    }
    Err(Reply::error(StatusCode::SERVICE_UNAVAILABLE, detail))
}

pub(super) async fn metrics(call: &Call<'_>) -> Outcome {
    call.gateway
        .authorize_describe(Kind::Cluster, CLUSTER_NAME)?;
    let shard = &call.gateway.shard;
    // A principal that may read the metrics gets the lag of every group and topic.
    let lags = call
        .gateway
        .unrestricted(call.gateway.lags(LAG_OFFSETS_MAX))
        .await;
    let (image, space) = (shard.view().image.clone(), shard.disk_space().await.ok());
    let node = NodeMetrics {
        resident_bytes: resident_bytes(),
        memory_budget_bytes: shard.node.limits.memory_bytes as u64,
        memory_pools: Vec::from_iter(
            (shard.node.pools.named()).map(|(name, it)| (name, [it.used(), it.limit()])),
        ),
        limits: shard.counted_limits(),
        disk_bytes: space.map(|it| (it.total_bytes, it.usable_bytes)),
        nodes: image.brokers.len() as u64,
        nodes_active: image.brokers.values().filter(|it| it.is_active()).count() as u64,
        partitions_leaderless: image
            .partitions()
            .filter(|(_, it)| it.leader.is_none())
            .count() as u64,
        lags,
        partitions_moving: image
            .partitions()
            .filter(|(_, it)| it.reassignment.is_some())
            .count() as u64,
        remote_bytes: image.remote_bytes(),
        restore_point_age_seconds: shard.restore_point_age_ms().map(|it| it as u64 / 1000),
        is_controller: shard.node.phase() != Phase::Starting
            && shard
                .with_member(0, async |it| it.is_active_controller())
                .await,
        topics: shard.topic_metrics().await,
        follower_lags: shard.follower_lags().await,
        clients: shard.node.client_metrics.snapshot(crate::io::now()),
    };
    let (content_type, text) = metrics::render(
        &shard.sample_all().await,
        node,
        call.headers
            .get(ACCEPT)
            .and_then(|it| it.to_str().ok())
            .is_some_and(|it| it.contains("openmetrics")),
    );
    Ok(Reply::of(content_type, text))
}

pub(super) async fn nodes(call: &Call<'_>) -> Outcome {
    call.gateway
        .authorize_describe(Kind::Cluster, CLUSTER_NAME)?;
    let shard = &call.gateway.shard;
    let image = shard.view().image.clone();
    let show = |it: &Broker| {
        let state = match it.state {
            BrokerState::Fenced => "fenced",
            BrokerState::Active => "active",
            BrokerState::Leaving => "leaving",
        };
        let partitions = || image.partitions().map(|(_, registration)| registration);
        json!({
            "node": it.id,
            "state": state,
            "address": it.reachable_at(&it.address).to_string(),
            "rack": it.rack,
            "drained": it.is_cordoned,
            "reachable": shard.is_reachable(it.id),
            "shards": it.shards,
            "replicas": image.replicas_on(it.id),
            "leaders": partitions().filter(|of| of.leader == Some(it.id)).count(),
        })
    };
    let health = Health::of(shard, image.partitions().map(|(_, it)| it));
    Ok(Reply::json(json!({
        "has_quorum": shard.has_controller().await,
        "partitions": image.partition_count,
        "remote_storage": shard.has_remote_storage().then_some(json!({
            "size_bytes": image.remote_bytes(),
            "restore_point_age_ms": shard.restore_point_age_ms(),
            "trouble": shard.remote_trouble().await,
        })),
        "offline": health.offline,
        "refusing_writes": health.refusing_writes,
        "under_replicated": health.under_replicated,
        "cluster_id": shard.cluster_id(),
        "version": env!("CARGO_PKG_VERSION"),
        "metadata_version": image.metadata_version.0,
        "this_node": shard.settings().node_id,
        "controller": shard.controller_for_clients(),
        "nodes": Vec::from_iter(image.brokers.values().map(show)),
    })))
}

pub(super) async fn activity(call: &Call<'_>) -> Outcome {
    call.gateway
        .authorize_describe(Kind::Cluster, CLUSTER_NAME)?;
    let node =
        (call.names[0].parse()).map_err(|_| Reply::invalid("a node is named by its number"))?;
    Ok(Reply::encoded_json(call.gateway.activity(node).await?))
}
