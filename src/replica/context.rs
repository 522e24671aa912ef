//! What one shard's replicas share with the tasks that communicate with other nodes for them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::ProducerQuota;
use crate::io::{Budget, Event};
use crate::log::LogId;
use crate::metrics::traffic::ShardTraffic;
use crate::wire::BrokerId;

/// How many logs a shard truncates, resets or trims at once at their leaders' request.
const REPAIRS_AT_ONCE: usize = 8;

/// Replicas that have something to send. Each is queued at most once.
#[derive(Default)]
pub(crate) struct ReplicaQueue {
    ids: RefCell<VecDeque<LogId>>,
    pub(crate) filled: Event,
}

impl ReplicaQueue {
    pub(crate) fn push(&self, id: LogId) {
        self.ids.borrow_mut().push_back(id);
        self.filled.notify();
    }

    pub(crate) fn push_front(&self, id: LogId) {
        self.ids.borrow_mut().push_front(id);
        self.filled.notify();
    }

    pub(crate) fn pop(&self) -> Option<LogId> {
        self.ids.borrow_mut().pop_front()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ids.borrow().is_empty()
    }

    pub(crate) async fn until_filled(&self) {
        self.filled.until(|| !self.is_empty()).await;
    }
}

/// The queues from this shard's leaders to their followers on one node.
#[derive(Default)]
pub(crate) struct PeerQueue {
    pub(crate) node: BrokerId,
    pub(crate) due: ReplicaQueue,
    /// Leaders with only new watermarks to send, which can wait to share a message.
    pub(crate) deferred: ReplicaQueue,
    /// Leaders that probe again once the node has newer metadata. Some may no longer need to.
    pub(crate) backing_off: RefCell<BTreeSet<LogId>>,
    pub(crate) is_silent: Cell<bool>,
    /// The node's broker epoch, if the controller would let it into an ISR.
    pub(crate) active_broker_epoch: Cell<Option<u64>>,
}

pub(crate) struct ReplicaContext {
    pub(crate) node: BrokerId,
    pub(super) producer_quota: Rc<ProducerQuota>,
    pub(super) repairs: Rc<Budget>,
    pub(crate) traffic: ShardTraffic,
    /// How many ticks a follower may lag and stay in the ISR.
    pub(super) lag_ticks_max: u32,
    /// The rest of the cluster may have moved on without this node.
    pub(crate) is_isolated: Cell<bool>,
    /// Whether the metadata records unclean elections, as it does from version 2.
    pub(crate) knows_unclean_epochs: Cell<bool>,
    peer_queues: RefCell<BTreeMap<BrokerId, Rc<PeerQueue>>>,
    /// Followers that have a response to send to their leaders.
    pub(crate) responses: ReplicaQueue,
    /// Replicas that may have an AlterPartition for the controller.
    pub(crate) alter_partition_ids: RefCell<BTreeSet<LogId>>,
    pub(crate) has_new_alter_partition: Cell<bool>,
    pub(crate) alter_partition_due: Event,
    /// The replicas that need the next tick. `None` on a single node, which has no ticks.
    pub(crate) to_tick: RefCell<Option<Vec<LogId>>>,
}

impl ReplicaContext {
    pub(crate) fn new(
        node: BrokerId,
        (producer_memory, replicas_on_node): (Rc<Budget>, Arc<AtomicUsize>),
        lag_ticks_max: u32,
    ) -> Rc<Self> {
        Rc::new(Self {
            node,
            producer_quota: ProducerQuota::new(producer_memory, replicas_on_node),
            repairs: Budget::new(REPAIRS_AT_ONCE),
            traffic: ShardTraffic::default(),
            lag_ticks_max,
            is_isolated: Cell::new(false),
            knows_unclean_epochs: Cell::new(false),
            peer_queues: RefCell::default(),
            responses: ReplicaQueue::default(),
            alter_partition_ids: RefCell::default(),
            has_new_alter_partition: Cell::new(false),
            alter_partition_due: Event::default(),
            to_tick: RefCell::default(),
        })
    }

    pub(crate) fn peer_queue(&self, node: BrokerId) -> Rc<PeerQueue> {
        let new = || {
            Rc::new(PeerQueue {
                node,
                ..PeerQueue::default()
            })
        };
        (self
            .peer_queues
            .borrow_mut()
            .entry(node)
            .or_insert_with(new))
        .clone()
    }

    /// Whether this shard has ever known of another node.
    pub(crate) fn is_clustered(&self) -> bool {
        self.peer_queues
            .borrow()
            .keys()
            .any(|node| *node != self.node)
    }

    pub(super) fn queue_alter_partition(&self, id: LogId) {
        self.alter_partition_ids.borrow_mut().insert(id);
        self.has_new_alter_partition.set(true);
        self.alter_partition_due.notify();
    }
}
