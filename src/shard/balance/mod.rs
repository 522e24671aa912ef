//! How busy a shard is, for the node's balancer and for connections that may move.

mod connections;

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(super) use connections::{Traffic, Utilization};

use super::Shard;
use crate::io::system::thread_cpu_time;
use crate::io::{now, sleep};
use crate::log::LogId;

/// How many of a shard's partitions are considered for a move.
pub(super) const CANDIDATES_MAX: usize = 64;
/// Each round forgets one part in this many of a partition's work.
pub(crate) const MEMORY_ROUNDS: u64 = 4;

/// A shard's recent work, and that of its busiest partitions that can move.
#[derive(Clone, Default)]
pub(crate) struct Load {
    pub(crate) total: u64,
    pub(crate) movable: Vec<(u64, LogId)>,
}

/// Each shard leaves its load where the others can read it, so an idle node sends nothing.
pub(crate) async fn measure_periodically(shard: Rc<Shard>, interval: Duration) {
    let own = &shard.node.shards[shard.id.index()];
    loop {
        let (began, cpu_time) = (now(), thread_cpu_time());
        sleep(interval).await;
        let busy = (thread_cpu_time().saturating_sub(cpu_time)).div_duration_f64(now() - began);
        (own.utilization).update((busy * 100.0) as usize, own.connections.load(Relaxed));
        *own.load() = shard.replicas.measure_load();
    }
}
