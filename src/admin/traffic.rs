//! The busiest topics, partitions, clients and users of a cluster, from each node's counts.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::wire::messages::*;

/// How many rows of each kind a node is asked for. One that a node leaves out counts as idle there.
pub(crate) const TRAFFIC_ROWS_MAX: u16 = 1000;

/// The JSON names of [`Rates`].
pub(crate) const RATE_NAMES: [&str; 6] = [
    "produced_bytes",
    "produced_records",
    "fetched_bytes",
    "requests",
    "errors",
    "throttled_ms",
];

/// For one second.
pub(crate) type Rates = [f64; RATE_NAMES.len()];

pub(crate) struct Busy {
    pub(crate) name: String,
    pub(crate) user: String,
    pub(crate) partition: i32,
    pub(crate) rates: Rates,
}

/// Each list has the busiest first.
pub(crate) struct Top {
    pub(crate) nodes: Vec<(i32, Rates, i32)>,
    pub(crate) topics: Vec<Busy>,
    pub(crate) partitions: Vec<Busy>,
    pub(crate) clients: Vec<Busy>,
    pub(crate) users: Vec<Busy>,
    /// The nodes that did not answer.
    pub(crate) missing: Vec<i32>,
}

fn counts(row: &TrafficRow) -> [i64; RATE_NAMES.len()] {
    [
        row.produced_bytes,
        row.produced_records,
        row.fetched_bytes,
        row.requests,
        row.errors,
        row.throttled_ms,
    ]
}

fn rates(row: &TrafficRow, window_ms: i64) -> Rates {
    counts(row).map(|count| count as f64 * 1000.0 / window_ms.max(1) as f64)
}

fn with_values<T: Into<Value>>(mut object: Value, values: [T; RATE_NAMES.len()]) -> Value {
    let named = Map::from_iter(
        RATE_NAMES
            .into_iter()
            .map(str::to_owned)
            .zip(values.map(Into::into)),
    );
    object
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.extend(named.clone()));
    object
}

impl Top {
    /// `answers` has each node's response, if it gave one.
    pub(crate) fn of(answers: &[(i32, Option<DescribeTrafficResponse>)], limit: usize) -> Self {
        let answered = || {
            answers
                .iter()
                .filter_map(|(node, it)| Some((*node, it.as_ref()?)))
        };
        let busiest = |rows: fn(&DescribeTrafficResponse) -> &Vec<TrafficRow>| {
            let mut sums = BTreeMap::<_, Rates>::new();
            for (row, window_ms) in
                answered().flat_map(|(_, it)| rows(it).iter().map(|row| (row, it.window_ms)))
            {
                let sum = sums
                    .entry((&row.name, &row.user, row.partition_index))
                    .or_default();
                sum.iter_mut()
                    .zip(rates(row, window_ms))
                    .for_each(|(sum, rate)| *sum += rate);
            }
            let mut sums = Vec::from_iter(sums);
            let rank = |[produced, _, fetched, requests, errors, _]: Rates| {
                (produced + fetched, requests + errors)
            };
            sums.sort_by(|a, b| {
                rank(b.1)
                    .0
                    .total_cmp(&rank(a.1).0)
                    .then(rank(b.1).1.total_cmp(&rank(a.1).1))
            });
            let busy = |((name, user, partition), rates): ((&String, &String, i32), Rates)| Busy {
                name: name.clone(),
                user: user.clone(),
                partition,
                rates,
            };
            sums.into_iter().take(limit).map(busy).collect()
        };
        Self {
            nodes: answered()
                .map(|(node, it)| (node, rates(&it.total, it.window_ms), it.connection_count))
                .collect(),
            topics: busiest(|it| &it.topics),
            partitions: busiest(|it| &it.partitions),
            clients: busiest(|it| &it.clients),
            users: busiest(|it| &it.users),
            missing: answers
                .iter()
                .filter(|it| it.1.is_none())
                .map(|it| it.0)
                .collect(),
        }
    }

    pub(crate) fn json(&self) -> Value {
        let rounded = |rates: Rates| rates.map(|it| (it * 10.0).round() / 10.0);
        let list = |rows: &[Busy], key: fn(&Busy) -> Value| {
            Value::from_iter(
                rows.iter()
                    .map(|it| with_values(key(it), rounded(it.rates))),
            )
        };
        let node = |(node, rates, connections): &(i32, Rates, i32)| {
            with_values(
                json!({ "node": node, "connections": connections }),
                rounded(*rates),
            )
        };
        json!({
            "nodes": Value::from_iter(self.nodes.iter().map(node)),
            "topics": list(&self.topics, |it| json!({ "topic": it.name })),
            "partitions": list(&self.partitions, |it| json!({ "topic": it.name, "partition": it.partition })),
            "clients": list(&self.clients, |it| json!({ "client_id": it.name, "user": it.user })),
            "users": list(&self.users, |it| json!({ "user": it.user })),
            "missing_nodes": self.missing,
        })
    }
}

/// Its counts are totals since it was opened.
pub(crate) fn connection_json(node: i32, it: &DescribedConnection) -> Value {
    let described = json!({
        "node": node, "address": it.address, "user": it.traffic.user, "client_id": it.traffic.name,
        "software": it.software, "opened_ms": it.opened_ms,
    });
    with_values(described, counts(&it.traffic))
}
