//! A node's last minutes of traffic, so that the console's charts are full when they open.

use std::collections::VecDeque;

use serde::Serialize;

use super::stages::BUCKETS;
use crate::wire::BrokerId;

/// Five minutes of windows.
const POINTS_MAX: usize = 150;

/// The counts of a histogram's buckets.
pub(crate) type Latencies = [u64; BUCKETS];

/// What happened in one window.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Point {
    pub(crate) from_ms: i64,
    pub(crate) to_ms: i64,
    pub(crate) produced_records: u64,
    pub(crate) produced_bytes: u64,
    pub(crate) fetched_bytes: u64,
    /// Without the empty buckets at its end.
    pub(crate) produce_latency: Vec<u64>,
    /// A sum over the cluster is whole only with a point from each of these.
    pub(crate) active_nodes: Vec<BrokerId>,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) points: VecDeque<Point>,
    /// When the last window ended, and the latencies until then.
    last: Option<(i64, Latencies)>,
}

impl History {
    /// `latencies` count from the start of the process.
    pub(crate) fn add(&mut self, mut point: Point, latencies: Latencies) {
        let Some((from_ms, before)) = self.last.replace((point.to_ms, latencies)) else {
            return;
        };
        point.from_ms = from_ms;
        point.produce_latency = latencies
            .iter()
            .zip(before)
            .map(|(now, before)| now.saturating_sub(before))
            .collect();
        while point.produce_latency.pop_if(|it| *it == 0).is_some() {}
        self.points.push_back(point);
        self.points
            .drain(..self.points.len().saturating_sub(POINTS_MAX));
    }
}
