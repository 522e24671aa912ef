//! DescribeTraffic v0, which Kafka does not have: this node's busiest topics, partitions, clients,
//! users and connections.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::io::now;
use crate::kafka::context::Context;
use crate::metrics::traffic::Traffic;
use crate::wire::messages::*;

fn row((name, user, partition_index): (&str, &str, i32), traffic: Traffic) -> TrafficRow {
    TrafficRow {
        name: name.to_owned(),
        user: user.to_owned(),
        partition_index,
        produced_bytes: traffic.produced_bytes as i64,
        produced_records: traffic.produced_records as i64,
        fetched_bytes: traffic.fetched_bytes as i64,
        requests: traffic.requests as i64,
        errors: traffic.errors as i64,
        throttled_ms: traffic.throttled_ms as i64,
    }
}

/// Adds up the counts that have the same key.
fn busiest<'a>(
    counts: impl Iterator<Item = ((&'a str, &'a str, i32), Traffic)>,
    count: u16,
) -> Vec<TrafficRow> {
    let mut sums = BTreeMap::<_, Traffic>::new();
    counts.for_each(|(key, traffic)| *sums.entry(key).or_default() += traffic);
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, it)| Reverse(it.rank()));
    sums.into_iter()
        .take(count.into())
        .map(|(key, it)| row(key, it))
        .collect()
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeTrafficRequest,
    _: i16,
) -> DescribeTrafficResponse {
    let (shard, count) = (context.shard, request.rows_max);
    shard.collect_traffic().await;
    let (connection_count, open) = shard
        .busiest_connections(request.connections_max.into())
        .await;
    let (view, (counts, window)) = (shard.view(), shard.node_traffic().recent(now()));
    let partitions = (counts.partitions.iter()).filter_map(|((id, index), it)| {
        Some((&view.with_id(*id).ok()?.topic.name[..], *index, *it))
    });
    let clients = counts.clients.iter();
    let connections = open.into_iter().map(|it| DescribedConnection {
        traffic: row((&it.client_id, &it.user, 0), it.traffic),
        address: it.address,
        software: it.software,
        opened_ms: it.opened_ms,
    });
    DescribeTrafficResponse {
        window_ms: window.as_millis() as i64,
        total: row(
            ("", "", 0),
            clients
                .clone()
                .fold(Traffic::default(), |sum, it| sum + *it.1),
        ),
        topics: busiest(
            partitions.clone().map(|(name, _, it)| ((name, "", 0), it)),
            count,
        ),
        partitions: busiest(
            partitions.map(|(name, index, it)| ((name, "", index), it)),
            count,
        ),
        clients: busiest(
            clients
                .clone()
                .map(|((user, id), it)| ((&id[..], &user[..], 0), *it)),
            count,
        ),
        users: busiest(
            clients.map(|((user, _), it)| (("", &user[..], 0), *it)),
            count,
        ),
        connection_count: connection_count as i32,
        connections: connections.collect(),
        ..Default::default()
    }
}
