//! Limits the rate at which replicas outside the ISR catch up (KIP-73).
//!
//! Leaders apply both limits. A follower's is divided among the nodes that send to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::io::{now, sleep};
use crate::log::LogId;
use crate::replica::{Pacing, PartitionRegistration};
use crate::shard::{Shard, View};
use crate::wire::BrokerId;

const TURNS_PER_SECOND: u64 = 10;
/// So that a raised limit takes effect soon, even after one batch has exceeded a tiny one.
const DEBT_MAX: Duration = Duration::from_secs(30);

/// When each node's limit next has room. All shards share it, but only throttled records take the lock.
#[derive(Default)]
pub(crate) struct Throttles(Mutex<BTreeMap<BrokerId, Instant>>);

pub(super) struct Pace<'a> {
    throttles: &'a Throttles,
    /// A node, and its bytes a second.
    limits: Vec<(BrokerId, u64)>,
}

impl Pace<'_> {
    fn free_at(&self) -> MutexGuard<'_, BTreeMap<BrokerId, Instant>> {
        (self.throttles.0.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until records may go, and returns how many bytes of them.
    pub(super) async fn next_turn(&self) -> usize {
        let free_at = |(node, _): &(BrokerId, u64)| self.free_at().get(node).copied();
        let wait = self.limits.iter().filter_map(free_at).max();
        sleep(wait.map_or(Duration::ZERO, |at| at.saturating_duration_since(now()))).await;
        let rate = self.limits.iter().map(|(_, rate)| *rate).min();
        (rate.unwrap_or(u64::MAX) / TURNS_PER_SECOND) as usize
    }

    pub(super) fn charge(&self, bytes: usize) {
        let (mut free_at, now) = (self.free_at(), now());
        for &(node, rate) in &self.limits {
            let at = free_at.entry(node).or_insert(now);
            let cost = Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
            *at = (now.max(*at) + cost).min(now + DEBT_MAX);
        }
    }
}

/// The limit on a reassignment's new replica, if it has one.
fn move_rate(view: &View, registration: &PartitionRegistration, follower: BrokerId) -> Option<u64> {
    let reassignment = registration
        .reassignment
        .as_ref()
        .filter(|_| registration.is_adding(follower))?;
    Some(reassignment.throttle)
        .filter(|it| *it > 0)
        .or(view.rebalance.throttle)
}

pub(super) fn pacing(shard: &Shard, id: LogId, follower: BrokerId) -> Pacing {
    let view = shard.view();
    let Some((topic, registration)) = view.with_id(id.topic).ok().zip(view.image.partition(id))
    else {
        return Pacing::Free;
    };
    let is_throttled = topic
        .config
        .leader_throttled
        .covers(id.partition, shard.node_id())
        || topic
            .config
            .follower_throttled
            .covers(id.partition, follower)
        || move_rate(&view, registration, follower).is_some();
    match (is_throttled, registration.is_adding(follower)) {
        (true, _) => Pacing::Throttled,
        (false, true) => Pacing::Yielding,
        (false, false) => Pacing::Free,
    }
}

pub(super) fn pace(shard: &Shard, id: LogId, follower: BrokerId) -> Pace<'_> {
    let (view, own, mut limits) = (shard.view(), shard.node_id(), Vec::new());
    let rate = view
        .image
        .partition(id)
        .and_then(|it| move_rate(&view, it, follower));
    limits.extend(rate.map(|rate| (own, rate)));
    if let Ok(topic) = view.with_id(id.topic) {
        if rate.is_none() && topic.config.leader_throttled.covers(id.partition, own) {
            limits.push((own, topic.config.leader_throttled_rate));
        }
        let layers = view.image.layers_on(follower, shard.settings());
        if topic
            .config
            .follower_throttled
            .covers(id.partition, follower)
            && let Ok(config) = layers.in_force(&topic.topic.overrides)
        {
            let lagging = (view.image.partitions()).filter(|(_, registration)| {
                registration.replicas.contains(&follower) && !registration.isr.contains(&follower)
            });
            let senders = BTreeSet::from_iter(lagging.map(|(_, it)| it.leader))
                .len()
                .max(1);
            limits.push((follower, config.follower_throttled_rate / senders as u64));
        }
    }
    let throttles = &shard.node.throttles;
    Pace { throttles, limits }
}
