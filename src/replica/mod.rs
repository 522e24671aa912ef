//! One replica of a partition: the rules for appending, reading and replicating, above the log.
//!
//! Consumers, and producers that ask for all replicas, see only what lies below the high watermark:
//! the least that is durable on every replica in the ISR. With one replica, that is the log's
//! durable offset.

mod append;
mod context;
mod describe;
mod handoff;
mod list_offsets;
mod producer;
mod read;
mod registration;
mod remote;
mod replication;
mod retention;
mod role;
mod snapshot;
mod state;
mod txn;

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::{Rc, Weak};

pub(crate) use append::Appended;
pub(crate) use context::{PeerQueue, ReplicaContext, ReplicaQueue};
pub(crate) use handoff::ReplicaHandoff;
pub(crate) use list_offsets::OffsetAndTimestamp;
pub(crate) use read::{Isolation, ReadResult};
pub(crate) use registration::{PartitionRegistration, Reassignment};
pub(crate) use remote::{Cut, RemoteChange, UploadRound};
pub(crate) use replication::follower::ReceiverId;
pub(crate) use replication::protocol::{
    AlterPartition, FollowerStatus, LogOffsets, ReplicateRequest, ReplicateResponse,
};
pub(crate) use replication::sending::{Next, OutboundBatch, Pacing};
pub(crate) use snapshot::read_snapshot;
pub(crate) use state::{Acks, AppendCallback, ReplicaState, Watcher};
pub(crate) use txn::verification::{MarkerOrigin, ProducerEpoch};
pub(crate) use txn::verifier::VerificationToken;

use self::producer::quota::ProducerQuota;
use crate::config::{Durability, TopicConfig};
use crate::log::{Log, LogError, LogId, LogManager, Policy};
use crate::metrics::{self, Counter};
use crate::wire::{BrokerId, ErrorCode, LeaderEpoch, Offset};

/// An append or a read costs about as much as copying and writing this much.
const OPERATION_WORK: usize = 4 << 10;

impl From<LogError> for ErrorCode {
    fn from(error: LogError) -> Self {
        match error {
            LogError::OutOfRange => Self::OFFSET_OUT_OF_RANGE,
            LogError::Offline => Self::KAFKA_STORAGE_ERROR,
            LogError::Removed => Self::UNKNOWN_TOPIC_OR_PARTITION,
            LogError::Busy => Self::NOT_LEADER_OR_FOLLOWER,
        }
    }
}

pub(crate) fn durability(config: &TopicConfig) -> Durability {
    match config.flush_messages.min(config.flush_ms) < i64::MAX {
        true => Durability::Synced,
        false => config.durability,
    }
}

/// An internal topic stays writable when the disk is full, so that consumers can continue.
pub(crate) fn policy(config: &TopicConfig, id: LogId, is_internal: bool) -> Policy {
    let jitter_max = config.segment_jitter_ms.min(config.segment_ms - 1) as u64;
    let draw = BuildHasherDefault::<DefaultHasher>::new().hash_one(id);
    Policy {
        durability: durability(config),
        segment_bytes: config.segment_bytes,
        segment_ms: config.segment_ms - (draw % (jitter_max + 1)) as i64,
        delete_delay: config.file_delete_delay,
        uses_reserve: is_internal,
    }
}

pub(crate) struct Replica {
    this: Weak<Self>,
    log_manager: Rc<LogManager>,
    /// A reset replaces the log.
    log: RefCell<Rc<Log>>,
    state: Rc<ReplicaState>,
    /// The log is being truncated or reset.
    is_repairing: Cell<bool>,
    /// The replica's recent load on its shard, in units of bytes appended.
    pub(crate) work: Cell<u64>,
}

impl Replica {
    /// `state` is the observer that `log` was opened with.
    pub(crate) fn open(
        log_manager: Rc<LogManager>,
        log: Rc<Log>,
        state: Rc<ReplicaState>,
    ) -> Rc<Self> {
        let (start, end) = (log.log_start_offset(), log.durable_offset());
        state.durable.set(end);
        (state.high_watermark).update(|stored| stored.min(end).max(start));
        let replica = Rc::new_cyclic(|this| Self {
            this: this.clone(),
            log_manager,
            log: RefCell::new(log),
            state,
            is_repairing: Cell::new(false),
            work: Cell::new(0),
        });
        let floor = start.max(replica.log().compacted_until());
        replica.state.transactions().forget_before(floor);
        replica.apply_role();
        replica
    }

    fn log(&self) -> Rc<Log> {
        self.log.borrow().clone()
    }

    pub(crate) fn note_work(&self, bytes: usize) {
        let more = OPERATION_WORK + bytes;
        self.work.update(|work| work.saturating_add(more as u64));
        metrics::add(Counter::PartitionWork, more);
    }

    pub(crate) fn set_policy(&self, policy: Policy) {
        self.log_manager.set_policy(&self.log(), policy);
    }

    pub(crate) fn high_watermark(&self) -> Offset {
        self.state.high_watermark.get()
    }

    /// Of the log on this disk. A tiered partition may have earlier records in the store.
    pub(crate) fn local_start_offset(&self) -> Offset {
        self.log.borrow().log_start_offset()
    }

    pub(crate) fn log_end_offset(&self) -> Offset {
        self.log.borrow().log_end_offset()
    }

    pub(crate) fn is_damaged(&self) -> bool {
        self.log().check_online().is_err()
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.is_repairing.get() || self.log_manager.check_writable(&self.log()).is_ok()
    }

    /// Checks a client's current leader epoch. It need not name one (KIP-320).
    fn check_epoch(&self, client_epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        if self.is_repairing.get() {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        self.log.borrow().check_online()?;
        match client_epoch.map(|it| it.cmp(&self.state.leader_epoch())) {
            Some(Ordering::Less) => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Some(Ordering::Greater) => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_leader(&self, client_epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        self.check_epoch(client_epoch)?;
        (self.leader_epoch_if_leader().map(drop)).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// Whether this is a follower that may serve a consumer from `offset` on (KIP-392).
    pub(crate) fn serves_as_follower(
        &self,
        client_epoch: Option<LeaderEpoch>,
        offset: Offset,
    ) -> bool {
        let (context, registration) = (&self.state.context, self.state.registration.borrow());
        registration.leader != Some(context.node)
            && registration.isr.contains(&context.node)
            && !context.is_isolated.get()
            && self.check_epoch(client_epoch).is_ok()
            // Only the leader may tell a consumer that its offset is out of range.
            && (self.log_start_offset().max(self.local_start_offset())..=self.log_end_offset()).contains(&offset)
    }

    /// Whether a consumer at `offset` would be served by this leader's follower on `node`.
    pub(crate) fn may_be_read_replica(&self, node: BrokerId, offset: Offset) -> bool {
        let can_serve = self.state.as_leader(|leader, registration| {
            leader.isr(registration).any(|follower| {
                follower.node() == node
                    && follower.is_responsive()
                    && follower.start <= offset
                    && Some(offset) <= follower.durable
            })
        });
        can_serve == Some(true)
    }

    /// Fires `watcher` when either end of the log moves, the leader changes or the partition stops.
    pub(crate) fn watch(&self, watcher: Rc<dyn Watcher>) {
        self.state.watch(watcher);
    }
}
