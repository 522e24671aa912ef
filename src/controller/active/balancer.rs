//! The balancer: keeps the nodes' reports of load, and plans and starts moves at each interval.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Controller;
use crate::config::RebalanceConfig;
use crate::controller::planner::{Round, Usage, plan_goal, plan_round};
use crate::controller::protocol::{Goal, LoadReport, Move, PartitionLoad};
use crate::controller::{ApiError, require_v2};
use crate::io::{now, sleep, yield_now};
use crate::log::LogId;
use crate::metadata::{Broker, Image};
use crate::wire::BrokerId;

// These count intervals.
/// For how long the nodes must not have changed, or no move been under way, before loads are trusted.
const SETTLING_ROUNDS: u32 = 3;
/// For how long a partition stays after a move.
const RESTING_ROUNDS: u32 = 30;
/// How often to plan while the metadata does not change.
const IDLE_ROUNDS: u32 = 6;
/// Each report moves a rate by one part in this many.
const SMOOTHING: u64 = 5;

/// A move to a node that is down is given up this much sooner than the node counts as dead.
const ABANDON_DIVISOR: u32 = 6;

/// The latest report of each node, with its rates smoothed.
#[derive(Default)]
pub(super) struct Reports(BTreeMap<BrokerId, Rc<LoadReport>>);

impl Reports {
    pub(super) fn take(&mut self, node: BrokerId, mut report: LoadReport) {
        for (id, load) in &mut report.partitions {
            // Another node has it if the leader has changed.
            let mut earlier = self.0.get(&node).into_iter().chain(self.0.values());
            if let Some(before) = earlier.find_map(|it| it.partitions.get(id)) {
                let blend = |old: u64, new: u64| old - old.div_ceil(SMOOTHING) + new / SMOOTHING;
                *load = PartitionLoad {
                    bytes: load.bytes,
                    produce_rate: blend(before.produce_rate, load.produce_rate),
                    fetch_rate: blend(before.fetch_rate, load.fetch_rate),
                };
            }
        }
        self.0.insert(node, Rc::new(report));
    }
}

/// What the balancer remembers from round to round.
#[derive(Default)]
struct History {
    /// The image version of the nodes' latest change.
    nodes_version: u64,
    steady_rounds: u32,
    quiet_rounds: u32,
    /// The image in which there was nothing to do, and for how many rounds since.
    idle: (u64, u32),
    moved_at: BTreeMap<LogId, Instant>,
    /// When a replica that was moving to a node was last seen offline there.
    failed_at: BTreeMap<BrokerId, Instant>,
}

impl Controller {
    fn rebalance_config(&self, image: &Image) -> RebalanceConfig {
        image.layers(&self.settings).rebalance_config()
    }

    async fn usage(&self, image: &Image) -> Usage {
        self.reports
            .borrow_mut()
            .0
            .retain(|node, _| image.brokers.contains_key(node));
        let (reports, mut usage) = (self.reports.borrow().0.clone(), Usage::default());
        for (node, report) in reports {
            usage.disks.extend(report.disk.map(|it| (node, it)));
            for (id, load) in &report.partitions {
                let leader = image.partition(*id).and_then(|it| it.leader);
                if leader == Some(node) || !usage.partitions.contains_key(id) {
                    usage.partitions.insert(*id, *load);
                }
            }
            yield_now().await;
        }
        usage
    }

    pub(super) async fn plan_goal(&self, goal: &Goal) -> Result<Vec<Move>, ApiError> {
        let image = self.applied.image();
        require_v2(image.metadata_version)?;
        plan_goal((&image, &self.usage(&image).await), goal, yield_now).await
    }

    /// The nodes that this controller has not heard from for `time`.
    fn silent_for(&self, time: Duration) -> BTreeSet<BrokerId> {
        let sessions = self.sessions.borrow();
        let silent = sessions
            .0
            .iter()
            .filter(|(_, it)| !it.is_alive() && self.timing.tick() * it.silent_ticks >= time);
        silent.map(|(node, _)| *node).collect()
    }

    /// Runs while this controller is active.
    pub(super) async fn balance(&self) {
        self.reports.take();
        self.dead.take();
        let (mut history, mut last) = (History::default(), now());
        loop {
            // The interval may be altered meanwhile.
            let config = self.rebalance_config(&self.applied.image());
            if let Some(left) = config
                .interval
                .checked_sub(now() - last)
                .filter(|it| !it.is_zero())
            {
                sleep(left.min(self.timing.timeout)).await;
                continue;
            }
            let image = self.applied.image();
            match config.is_enabled
                && image.brokers.len() > 1
                && require_v2(image.metadata_version).is_ok()
            {
                true => self.run_round(&config, &mut history).await,
                false => drop(self.dead.take()),
            }
            last = now();
        }
    }

    async fn abandon_stuck_moves(&self, config: &RebalanceConfig, history: &mut History) {
        let (image, down) = (
            self.applied.image(),
            self.silent_for(config.node_timeout / ABANDON_DIVISOR),
        );
        let mut failed = BTreeSet::new();
        for (_, it) in image.partitions().filter(|(_, it)| it.is_moving_by_plan()) {
            failed.extend(it.offline.iter().copied().filter(|node| {
                it.is_adding(*node) && image.brokers.get(node).is_some_and(Broker::is_active)
            }));
        }
        history
            .failed_at
            .retain(|_, at| now() - *at < config.interval * RESTING_ROUNDS);
        history
            .failed_at
            .extend(failed.iter().map(|node| (*node, now())));
        let stuck = image.brokers.values().filter(|it| {
            down.contains(&it.id) || failed.contains(&it.id) || it.is_full || it.is_cordoned
        });
        let nodes = Vec::from_iter(stuck.map(|it| it.id));
        if !nodes.is_empty()
            && let Ok(partitions @ 1..) = self.decide(|delta| delta.abandon_moves_to(&nodes)).await
        {
            let nodes = BrokerId::list_to_wire(&nodes);
            tracing::warn!(
                partitions,
                ?nodes,
                "giving up moves to nodes that are down, failing, full or drained"
            );
        }
    }

    async fn run_round(&self, config: &RebalanceConfig, history: &mut History) {
        let dead = self.silent_for(config.node_timeout);
        for node in dead.difference(&self.dead.replace(dead.clone())) {
            tracing::warn!(
                node = node.0,
                "a node has been down for replica.rebalance.node.timeout.ms; others take its replicas"
            );
        }
        self.abandon_stuck_moves(config, history).await;

        let image = self.applied.image();
        let is_steady = |it: &Broker| {
            it.is_cordoned
                || dead.contains(&it.id)
                || (it.is_active() && self.reports.borrow().0.contains_key(&it.id))
        };
        let nodes_version = image.brokers.values().map(|it| it.since).max().unwrap_or(0);
        let has_changed =
            std::mem::replace(&mut history.nodes_version, nodes_version) != nodes_version;
        let count = |rounds: u32, goes_on: bool| if goes_on { rounds.saturating_add(1) } else { 0 };
        history.steady_rounds = count(
            history.steady_rounds,
            !has_changed && image.brokers.values().all(is_steady),
        );
        history.quiet_rounds = count(
            history.quiet_rounds,
            !image
                .partitions()
                .any(|(_, it)| it.is_moving_by_plan() && it.leader.is_some()),
        );
        history.idle.1 += 1;
        if history.idle.0 == image.version && history.idle.1 < IDLE_ROUNDS {
            return;
        }

        history
            .moved_at
            .retain(|_, at| now() - *at < config.interval * RESTING_ROUNDS);
        // While a node is away the others only look overloaded.
        let is_settled = history.steady_rounds >= SETTLING_ROUNDS;
        let round = Round {
            dead,
            resting: history.moved_at.keys().copied().collect(),
            failed: history.failed_at.keys().copied().collect(),
            relieves_disks: history.quiet_rounds >= SETTLING_ROUNDS,
            spreads_replicas: is_settled,
            spreads_leaders: is_settled && self.settings.leader_rebalance,
        };
        let mut moves = plan_round((&image, &self.usage(&image).await), &round, yield_now).await;
        history.idle = (
            if moves.is_empty() && is_settled {
                image.version
            } else {
                0
            },
            0,
        );
        if moves.is_empty()
            || self
                .decide(|delta| delta.start_balancing(&mut moves))
                .await
                .is_err()
        {
            return;
        }
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for it in &moves {
            let mut left = it
                .from
                .iter()
                .filter(|node| !it.to.contains(node))
                .peekable();
            if left.peek().is_some() {
                history.moved_at.insert(it.id, now());
                history.quiet_rounds = 0;
            }
            let reason = left.map(|node| match image.brokers[node].is_cordoned {
                _ if round.dead.contains(node) => "a node is dead",
                true => "a node is drained",
                false => "to even out load and disk use",
            });
            by_reason
                .entry(reason.min().unwrap_or("to even out leaders"))
                .or_default()
                .push(it);
        }
        for (reason, moves) in by_reason {
            let describe = |it: &&Move| {
                format!(
                    "{}-{} {:?} to {:?}",
                    it.topic,
                    it.id.partition,
                    BrokerId::list_to_wire(&it.from),
                    BrokerId::list_to_wire(&it.to)
                )
            };
            let partitions = super::changes::first_of(moves.len(), moves.iter().map(describe));
            tracing::info!(
                reason,
                count = moves.len(),
                partitions,
                "the balancer reassigns partitions"
            );
        }
    }
}
