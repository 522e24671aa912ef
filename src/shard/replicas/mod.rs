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
use rustc_hash::FxHashMap;

use self::append::PendingAppends;
use self::assignment::Backlog;
use super::mesh::Mesh;
use super::{MetadataCache, Node, ShardId};
use crate::config::Timing;
use crate::io::{Budget, Host};
use crate::log::{LogId, LogManager};
use crate::replica::{
    AlterPartition, FollowerStatus, ReceiverId, Replica, ReplicaContext, ReplicateRequest,
    ReplicateResponse,
};
use crate::wire::ErrorCode;

/// How many of one request's partitions a shard works on side by side.
pub(super) const PARTITIONS_AT_ONCE: usize = 16;

pub(crate) struct ReplicaManager {
    shard: ShardId,
    node: Arc<Node>,
    metadata: Rc<MetadataCache>,
    log_manager: Rc<LogManager>,
    context: Rc<ReplicaContext>,
    replicas: RefCell<FxHashMap<LogId, Rc<Replica>>>,
    backlog: RefCell<Backlog>,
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

    /// What the replicas want of the controller, such as a smaller or larger ISR.
    pub(crate) fn alter_partitions(&self) -> Vec<(LogId, AlterPartition)> {
        let mut reports = Vec::new();
        self.context.alter_partition_ids.borrow_mut().retain(|id| {
            let report = self
                .get(*id)
                .ok()
                .and_then(|it| it.pending_alter_partition());
            report.map(|report| reports.push((*id, report))).is_some()
        });
        reports
    }
}
