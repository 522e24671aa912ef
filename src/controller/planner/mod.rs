//! Plans reassignments, for the balancer and for an operator's commands. No I/O.

mod search;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use self::search::{Freedom, Node, Partition, Role, Search};
use super::ApiError;
use super::protocol::{DiskUse, Goal, Move, PartitionLoad};
use crate::log::LogId;
use crate::metadata::{Broker, Image, Topic};
use crate::replica::PartitionRegistration;
use crate::wire::{BrokerId, ErrorCode};

/// The balancer has this many partitions on the move at most, or a tenth of all if that is more.
const MOVES_AT_ONCE_MIN: usize = 256;

/// What the nodes have reported. A partition that is missing is empty and idle.
#[derive(Clone, Default)]
pub(crate) struct Usage {
    pub(super) disks: BTreeMap<BrokerId, DiskUse>,
    pub(super) partitions: FxHashMap<LogId, PartitionLoad>,
}

/// What the balancer may do in one round.
#[derive(Default)]
pub(super) struct Round {
    /// Nodes whose replicas are to be made again elsewhere.
    pub(super) dead: BTreeSet<BrokerId>,
    /// Partitions whose replicas moved so recently that they stay.
    pub(super) resting: BTreeSet<LogId>,
    /// Nodes that lately could not store a new replica.
    pub(super) failed: BTreeSet<BrokerId>,
    pub(super) relieves_disks: bool,
    pub(super) spreads_replicas: bool,
    pub(super) spreads_leaders: bool,
}

fn refusal(message: String) -> ApiError {
    ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message)
}

/// A search, with what it takes to read its result.
struct Draft<'a, P> {
    image: &'a Image,
    node_ids: Vec<BrokerId>,
    search: Search<P>,
}

impl<'a, P: AsyncFn()> Draft<'a, P> {
    /// A partition that is being reassigned counts as being where it is going. `rule` gives a
    /// partition's freedom and its wanted count of replicas.
    async fn new(
        (image, usage): (&'a Image, &Usage),
        is_draining: impl Fn(&Broker) -> bool,
        rule: impl Fn(&Topic, LogId, &PartitionRegistration) -> (Freedom, usize),
        pause: P,
    ) -> Self {
        let node_ids = Vec::from_iter(image.brokers.keys().copied());
        let node = |broker: &Broker| Node {
            role: match (is_draining(broker), broker.takes_replicas()) {
                (true, _) => Role::Draining,
                (false, true) => Role::Open,
                (false, false) => Role::Closed,
            },
            rack: image
                .brokers
                .values()
                .take_while(|it| it.rack != broker.rack)
                .count(),
            room: (broker.partitions_max as usize).saturating_sub(image.replicas_on(broker.id)),
            disk: usage
                .disks
                .get(&broker.id)
                .copied()
                .filter(|_| broker.is_active()),
        };
        let mut search = Search {
            nodes: image.brokers.values().map(node).collect(),
            partitions: Vec::with_capacity(image.partition_count),
            changes_left: usize::MAX,
            pause,
        };
        let position = |node: &BrokerId| node_ids.partition_point(|it| it < node);
        for (number, topic) in (0..).zip(image.topics.values()) {
            for (id, registration) in topic.partitions() {
                let ((freedom, wanted), load) = (
                    rule(topic, id, registration),
                    usage.partitions.get(&id).copied().unwrap_or_default(),
                );
                for node in registration
                    .replicas
                    .iter()
                    .filter(|it| registration.is_adding(**it))
                {
                    let disk = &mut search.nodes[position(node)].disk;
                    disk.iter_mut().for_each(|it| it.used_bytes += load.bytes);
                }
                search.partitions.push(Partition {
                    topic: number,
                    replicas: registration.target().iter().map(position).collect(),
                    wanted,
                    load,
                    freedom,
                    is_changed: false,
                });
                search.pause_at(search.partitions.len()).await;
            }
        }
        Self {
            image,
            node_ids,
            search,
        }
    }

    /// The moves that change something.
    fn finish(self) -> Vec<Move> {
        let topics = self.image.topics.values();
        let before = topics.flat_map(|topic| topic.partitions().map(move |it| (topic, it)));
        let moves = before.zip(self.search.partitions).filter_map(
            |((topic, (id, registration)), after)| {
                let to = after.replicas.iter().map(|it| self.node_ids[*it]);
                (!to.clone().eq(registration.target().iter().copied())).then(|| Move {
                    id,
                    topic: topic.name.clone(),
                    from: registration.target().to_vec(),
                    to: to.collect(),
                })
            },
        );
        moves.collect()
    }
}

/// A partition that is moving, or has a replica out of sync, changes only out of need.
fn freedom_by_health(registration: &PartitionRegistration) -> Freedom {
    match (&registration.reassignment, registration.leader) {
        (_, None) => Freedom::Nothing,
        (None, _) if registration.isr.len() == registration.replicas.len() => Freedom::Replicas,
        _ => Freedom::Repair,
    }
}

/// One round of the balancer.
pub(super) async fn plan_round(
    cluster: (&Image, &Usage),
    round: &Round,
    pause: impl AsyncFn(),
) -> Vec<Move> {
    let rule = |_: &Topic, id, it: &PartitionRegistration| {
        let most = match (it.is_pinned, round.resting.contains(&id)) {
            (true, _) => Freedom::Nothing,
            (false, true) => Freedom::Leader,
            (false, false) => Freedom::Replicas,
        };
        (freedom_by_health(it).min(most), it.target().len())
    };
    let is_draining = |it: &Broker| it.is_cordoned || round.dead.contains(&it.id);
    let mut draft = Draft::new(cluster, is_draining, rule, pause).await;
    let (search, image) = (&mut draft.search, cluster.0);
    for (id, node) in draft.node_ids.iter().zip(&mut search.nodes) {
        if node.role == Role::Open && round.failed.contains(id) {
            node.role = Role::Closed;
        }
    }
    let moving = image
        .partitions()
        .filter(|(_, it)| it.is_moving_by_plan())
        .count();
    search.changes_left = MOVES_AT_ONCE_MIN
        .max(image.partition_count / 10)
        .saturating_sub(moving);
    search.repair().await;
    if round.relieves_disks {
        search.relieve_disks().await;
    }
    if round.spreads_replicas {
        search.spread_replicas().await;
    }
    if round.spreads_leaders {
        search.spread_leaders().await;
    }
    draft.finish()
}

/// All the moves that an operator's `goal` takes, or the reason why it cannot be reached.
pub(crate) async fn plan_goal(
    cluster: (&Image, &Usage),
    goal: &Goal,
    pause: impl AsyncFn(),
) -> Result<Vec<Move>, ApiError> {
    match goal {
        Goal::Rebalance {
            leaders_only,
            keeps_assigned,
        } => {
            let rule = |_: &Topic, _, it: &PartitionRegistration| {
                let is_kept = it.leader.is_none()
                    || it.reassignment.is_some()
                    || (it.is_pinned && *keeps_assigned);
                (
                    if is_kept {
                        Freedom::Nothing
                    } else {
                        Freedom::Replicas
                    },
                    it.target().len(),
                )
            };
            let mut draft = Draft::new(cluster, |_| false, rule, pause).await;
            if !leaders_only {
                draft.search.relieve_disks().await;
                draft.search.spread_replicas().await;
            }
            draft.search.spread_leaders().await;
            Ok(draft.finish())
        }
        Goal::Drain { node, may_shrink } => drain(cluster, *node, *may_shrink, pause).await,
        Goal::Resize { topic, replicas } => resize(cluster, topic, (*replicas).into(), pause).await,
        Goal::Uncordon(_) => Ok(Vec::new()),
    }
}

/// A move of a partition without a leader would never end.
fn check_leaders(image: &Image, moves: Vec<Move>) -> Result<Vec<Move>, ApiError> {
    match moves
        .iter()
        .find(|it| image.partition(it.id).is_some_and(|it| it.leader.is_none()))
    {
        None => Ok(moves),
        Some(Move { topic, id, .. }) => Err(refusal(format!(
            "{topic}-{} has no leader to copy it from. Start one of its nodes. If its data is gone, start it on an empty directory, and run `ringmill cluster elect --unclean`",
            id.partition
        ))),
    }
}

async fn drain(
    cluster: (&Image, &Usage),
    node: BrokerId,
    may_shrink: bool,
    pause: impl AsyncFn(),
) -> Result<Vec<Move>, ApiError> {
    let rule = |_: &Topic, _, it: &PartitionRegistration| (Freedom::Repair, it.target().len());
    let mut draft = Draft::new(cluster, |it| it.id == node, rule, pause).await;
    draft.search.repair().await;
    let position = draft.node_ids.iter().position(|it| *it == node);
    let mut shrunk = BTreeSet::new();
    for ((id, _), partition) in cluster.0.partitions().zip(&mut draft.search.partitions) {
        partition.replicas.retain(|it| Some(*it) != position);
        if partition.replicas.len() < partition.wanted {
            let name = &cluster.0.topics[&id.topic].name;
            if partition.replicas.is_empty() {
                return Err(refusal(format!(
                    "no other node is up to take {name}-{}",
                    id.partition
                )));
            }
            shrunk.insert(name);
        }
    }
    if let Some(first) = shrunk.first().filter(|_| !may_shrink) {
        let topics = format!(
            "{} topic{}",
            shrunk.len(),
            if shrunk.len() == 1 { "" } else { "s" }
        );
        return Err(refusal(format!(
            "too few nodes are up, with room, to keep the replicas of {topics}, such as {first:?}. Add or uncordon a node, or accept one replica fewer with --shrink"
        )));
    }
    check_leaders(cluster.0, draft.finish())
}

async fn resize(
    cluster: (&Image, &Usage),
    name: &str,
    wanted: usize,
    pause: impl AsyncFn(),
) -> Result<Vec<Move>, ApiError> {
    if cluster.0.topic_named(name).is_none() {
        return Err(ApiError::new(
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            "The topic does not exist.",
        ));
    }
    let rule = |topic: &Topic, _, it: &PartitionRegistration| match topic.name == name && wanted > 0
    {
        true => (Freedom::Repair, wanted),
        false => (Freedom::Nothing, it.target().len()),
    };
    let mut draft = Draft::new(cluster, |_| false, rule, pause).await;
    draft.search.repair().await;
    if wanted == 0
        || draft
            .search
            .partitions
            .iter()
            .any(|it| it.replicas.len() != it.wanted)
    {
        let open = draft
            .search
            .nodes
            .iter()
            .filter(|it| it.role == Role::Open)
            .count();
        let message = format!(
            "{wanted} replicas need as many nodes that are up, not drained and have room. {open} are up and not drained"
        );
        return Err(ApiError::new(
            ErrorCode::INVALID_REPLICATION_FACTOR,
            message,
        ));
    }
    check_leaders(cluster.0, draft.finish())
}
