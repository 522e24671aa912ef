//! The replicas that one shard owns.

mod append;
mod assignment;
mod cleaner;
mod fetch;
mod handoff;
mod journal;
mod metrics;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use append::Append;
use bytes::Bytes;
pub(super) use fetch::ParkedFetch;
use rustc_hash::FxHashMap;

use self::append::PendingAppends;
use self::assignment::Backlog;
use super::mesh::Mesh;
use super::{MetadataCache, Node, ShardId};
use crate::config::Timing;
use crate::io::{Budget, Host, now, yield_now};
use crate::log::{LogId, LogManager};
use crate::metadata::PARTITIONS_PER_YIELD;
use crate::replica::{
    AlterPartition, FollowerStatus, ReceiverId, Replica, ReplicaContext, ReplicateRequest,
    ReplicateResponse,
};
use crate::wire::ErrorCode;

/// How many of one request's partitions a shard works on side by side.
pub(super) const PARTITIONS_AT_ONCE: usize = 16;

/// In one heartbeat, which the controller must answer well within its timeout.
const ALTER_PARTITIONS_MAX: usize = if cfg!(test) { 3 } else { 8192 };

pub(crate) struct ReplicaManager {
    shard: ShardId,
    node: Arc<Node>,
    metadata: Rc<MetadataCache>,
    log_manager: Rc<LogManager>,
    context: Rc<ReplicaContext>,
    replicas: RefCell<FxHashMap<LogId, Rc<Replica>>>,
    backlog: RefCell<Backlog>,
    /// Where the last partial heartbeat ended.
    last_reported: Cell<Option<LogId>>,
    appends: Rc<PendingAppends>,
    /// Its journal and checkpoint may mention a partition that another shard now has.
    has_given_away: Cell<bool>,
    /// The logs are closing, so nothing may start to write to them.
    is_closing: Cell<bool>,
}

impl ReplicaManager {
    pub(super) fn new(
        shard: ShardId,
        node: Arc<Node>,
        mesh: Rc<Mesh>,
        metadata: Rc<MetadataCache>,
        host: Rc<dyn Host>,
        producer_memory: Rc<Budget>,
    ) -> Rc<Self> {
        let (settings, limits) = (&node.settings, &node.limits);
        let lag_ticks = (settings.replica_lag_max).div_duration_f64(Timing::of(settings).tick());
        Rc::new(Self {
            shard,
            metadata,
            log_manager: LogManager::new(
                host,
                settings.data_dir.clone(),
                shard.index(),
                limits.log_options.clone(),
                (node.logs.clone(), mesh.clone()),
            ),
            context: ReplicaContext::new(
                settings.node_id,
                (producer_memory, node.replicas.clone()),
                lag_ticks.ceil() as u32,
            ),
            replicas: RefCell::default(),
            backlog: RefCell::default(),
            last_reported: Cell::new(None),
            appends: PendingAppends::new(mesh),
            has_given_away: Cell::new(false),
            is_closing: Cell::new(false),
            node,
        })
    }

    pub(super) fn shard(&self) -> ShardId {
        self.shard
    }

    pub(crate) fn log_manager(&self) -> &Rc<LogManager> {
        &self.log_manager
    }

    pub(crate) fn context(&self) -> &ReplicaContext {
        &self.context
    }

    pub(crate) fn get(&self, id: LogId) -> Result<Rc<Replica>, ErrorCode> {
        let replica = self.replicas.borrow().get(&id).cloned();
        let may_exist = || self.backlog.borrow_mut().note_miss(id) || self.context.is_clustered();
        replica.ok_or_else(|| match may_exist() {
            // It may have moved rather than gone, and some clients soon give up on a missing one.
            true => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            false => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        })
    }

    pub(super) fn for_each(&self, visit: impl Fn(&Replica)) {
        (self.replicas.borrow().values()).for_each(|replica| visit(replica));
    }

    pub(super) async fn tick(&self) {
        let due = self.context.to_tick.replace(Some(Vec::new()));
        let mut due = due.unwrap_or_else(|| self.replicas.borrow().keys().copied().collect());
        // A replica and its successor may both have asked.
        due.sort_unstable();
        due.dedup();
        for ids in due.chunks(PARTITIONS_PER_YIELD) {
            let (replicas, now) = (ids.iter().flat_map(|id| self.get(*id)), now());
            replicas.for_each(|replica| replica.tick(now));
            yield_now().await;
        }
    }

    pub(crate) fn begin_closing(&self) {
        self.is_closing.set(true);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.get()
    }

    /// Passes leaders' requests to their followers here. Returns the responses that are not queued.
    pub(super) async fn replicate(
        &self,
        requests: Vec<(ReplicateRequest, Bytes)>,
        receiver: ReceiverId,
    ) -> Vec<ReplicateResponse> {
        let mut responses = Vec::new();
        for (request, records) in requests {
            if !records.is_empty() {
                self.log_manager.wait_for_room(records.len()).await;
            }
            responses.extend(match self.get(request.id) {
                Ok(replica) if !self.is_closing() => {
                    replica.handle_request(request, records, receiver)
                }
                _ => Some(request.response(FollowerStatus::UnknownLeaderEpoch)),
            });
        }
        responses
    }

    /// What the replicas want of the controller, such as a smaller or larger ISR, and whether some
    /// must wait for their turn. A report of damage never waits, since it prevents an election.
    pub(crate) fn alter_partitions(&self) -> (Vec<(LogId, AlterPartition)>, bool) {
        let (mut reports, mut in_turn) = (Vec::new(), Vec::new());
        self.context.alter_partition_ids.borrow_mut().retain(|id| {
            let report = self
                .get(*id)
                .ok()
                .and_then(|it| it.pending_alter_partition());
            let list = match report {
                Some(AlterPartition::Isr { .. } | AlterPartition::Candidate { .. }) => &mut in_turn,
                _ => &mut reports,
            };
            report.map(|report| list.push((*id, report))).is_some()
        });
        let count_max = (ALTER_PARTITIONS_MAX / self.node.shards.len()).max(1);
        // A controller of an earlier release keeps only the last heartbeat.
        let is_partial = in_turn.len() > count_max && self.context.knows_unclean_epochs.get();
        if is_partial {
            let first = in_turn.partition_point(|it| Some(it.0) <= self.last_reported.get());
            in_turn.rotate_left(first);
            in_turn.truncate(count_max);
            self.last_reported.set(in_turn.last().map(|it| it.0));
        }
        reports.append(&mut in_turn);
        (reports, is_partial)
    }
}
