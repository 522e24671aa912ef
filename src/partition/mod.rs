//! One replica of a partition: the rules for appending, reading and replicating, above the log.
//!
//! Consumers, and producers that ask for all replicas, see only what lies below the high
//! watermark: the least that is durable on every replica in sync. With one replica, that is the
//! log's durable offset.

mod admission;
mod describe;
mod epochs;
mod follower;
mod gate;
mod isolation;
mod leader;
mod leadership;
mod ledger;
mod lookup;
mod parcel;
mod producers;
mod progress;
mod protocol;
mod role;
mod sending;
mod stored;
mod surroundings;
mod transactions;
mod upkeep;
mod wariness;

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

pub(crate) use admission::{Dispatch, ProducerEpoch};
pub(crate) use follower::Channel;
pub(crate) use gate::Stamp;
pub(crate) use isolation::{Isolation, Reading};
pub(crate) use leadership::{Leadership, Move, NO_LEADER};
pub(crate) use ledger::{Acknowledge, Acks, Ledger, Watcher};
pub(crate) use lookup::Located;
pub(crate) use parcel::Parcel;
pub(crate) use protocol::{Echo, Extent, Order, Report, Standing};
pub(crate) use sending::{Next, Shipment};
pub(crate) use stored::read_snapshot;
pub(crate) use surroundings::{Due, Outlet, Surroundings};

use futures_channel::oneshot;

use self::ledger::Waiting;
use self::producers::{ProducerQuota, Verdict, has_sequence};
use crate::config::{Durability, TopicConfig};
use crate::log::{Extract, Log, LogError, LogId, Policy, ReadLimits, Store};
use crate::metrics::{self, Counter};
use crate::wire::ErrorCode;
use crate::wire::batch::{Batch, BatchHeader};

/// Bounds the work of one read. A gap takes several only if it spans segments or the byte limit.
const GAPS_SKIPPED_MAX: usize = 64;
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

/// An internal topic goes on when the disk is full, so that consumers can.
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

/// Where a batch is in the log.
#[derive(Clone, Copy)]
pub(crate) struct Appended {
    pub(crate) base_offset: i64,
    pub(crate) next_offset: i64,
    pub(crate) max_timestamp: i64,
    pub(crate) log_start_offset: i64,
}

pub(crate) struct Partition {
    store: Rc<Store>,
    /// A reset replaces it.
    log: RefCell<Rc<Log>>,
    ledger: Rc<Ledger>,
    /// The log is being cut or reset.
    is_mending: Cell<bool>,
    /// What it has cost its shard lately, counted as bytes appended.
    pub(crate) work: Cell<u64>,
}

impl Partition {
    /// `ledger` is the observer that `log` was opened with.
    pub(crate) fn open(store: Rc<Store>, log: Rc<Log>, ledger: Rc<Ledger>) -> Rc<Self> {
        let (start, end) = (log.start_offset(), log.durable_offset());
        ledger.durable.set(end);
        (ledger.high_watermark).update(|stored| stored.min(end).max(start));
        let partition = Rc::new(Self {
            store,
            log: RefCell::new(log),
            ledger,
            is_mending: Cell::new(false),
            work: Cell::new(0),
        });
        let floor = start.max(partition.log().compacted_until());
        partition.ledger.transactions().forget_before(floor);
        partition.take_up_role();
        partition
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
        self.store.set_policy(&self.log(), policy);
    }

    pub(crate) fn high_watermark(&self) -> i64 {
        self.ledger.high_watermark.get()
    }

    pub(crate) fn start_offset(&self) -> i64 {
        self.log.borrow().start_offset()
    }

    pub(crate) fn next_offset(&self) -> i64 {
        self.log.borrow().next_offset()
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.is_mending.get() || self.store.check_writable(&self.log()).is_ok()
    }

    /// Checks the epoch that a client believes in; a negative one means that it has no belief (KIP-320).
    fn check_epoch(&self, client_epoch: i32) -> Result<(), ErrorCode> {
        if self.is_mending.get() {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        self.log.borrow().check_online()?;
        match client_epoch.cmp(&self.ledger.leader_epoch()) {
            Ordering::Less if client_epoch >= 0 => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_leader(&self, client_epoch: i32) -> Result<(), ErrorCode> {
        self.check_epoch(client_epoch)?;
        (self.leads_in().map(drop)).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// Whether it is a follower that may serve a consumer from `offset` on (KIP-392).
    pub(crate) fn serves_as_follower(&self, client_epoch: i32, offset: i64) -> bool {
        let (around, leadership) = (&self.ledger.around, self.ledger.leadership.borrow());
        leadership.leader != around.node
            && leadership.in_sync.contains(&around.node)
            && !around.is_cut_off.get()
            && self.check_epoch(client_epoch).is_ok()
            // Only the leader may tell a consumer that its offset is out of range.
            && (self.start_offset()..=self.next_offset()).contains(&offset)
    }

    /// Whether a consumer at `offset` would be served by this leader's follower on `node`.
    pub(crate) fn may_refer_to(&self, node: i32, offset: i64) -> bool {
        let referable = self.ledger.as_leader(|leader, leadership| {
            leader.in_sync(leadership).any(|follower| {
                follower.node() == node
                    && follower.is_responsive()
                    && (follower.start..=follower.durable).contains(&offset)
            })
        });
        referable == Some(true)
    }

    /// Whether the leader takes a batch now, apart from what its producer sent before.
    fn admit(&self, batch: &Batch, acks: Acks, now_ms: i64) -> Result<(), ErrorCode> {
        let ledger = &self.ledger;
        let verdict = ledger.as_leader(|leader, leadership| {
            if leader.is_doubtful(&ledger.around) {
                leader.wariness.begin(now_ms);
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
            }
            if acks != Acks::Leader && !leader.can_commit(leadership) {
                leader.wariness.begin(now_ms);
                return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
            }
            if leader.wariness.is_on(now_ms)
                && ledger.producers.borrow().may_skip(&batch.header)
                && !leader.wariness.admits(&batch.header)
            {
                // Every client retries this error.
                return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
            }
            Ok(())
        });
        verdict.unwrap_or(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER))
    }

    /// A batch was refused before it got here, and a later one must not overtake it.
    pub(crate) fn note_refusal(&self) {
        (self.ledger).as_leader(|leader, _| leader.wariness.begin(crate::io::now_ms()));
    }

    /// Whether a new batch fits its producer's transaction, or the lack of one.
    fn check_transaction(&self, header: &BatchHeader) -> Result<(), ErrorCode> {
        let (id, epoch) = (header.producer_id, header.producer_epoch);
        if !has_sequence(header) {
            Ok(())
        } else if !header.is_transactional() {
            let open = self.ledger.transactions().open_since(id);
            open.map_or(Ok(()), |_| Err(ErrorCode::INVALID_TXN_STATE))
        } else if self.admits(ProducerEpoch { id, epoch }) {
            Ok(())
        } else {
            // A marker or an election came between. The retry asks the coordinator again.
            self.note_refusal();
            Err(ErrorCode::NOT_ENOUGH_REPLICAS)
        }
    }

    /// Appends a batch, or finds the earlier copy of it. Neither may be
    /// acknowledged before [`Partition::when_committed`] says so.
    pub(crate) fn append(
        &self,
        batch: &Batch,
        acks: Acks,
        now_ms: i64,
    ) -> Result<Appended, ErrorCode> {
        let (log, producers) = (&*self.log.borrow(), &self.ledger.producers);
        self.admit(batch, acks, now_ms)?;
        self.store.check_writable(log)?;
        let log_start_offset = log.start_offset();
        let verdict = (producers.borrow()).check(&batch.header, log.next_offset() == 0);
        let (base_offset, max_timestamp) = match verdict {
            Verdict::Refuse(code) => {
                let (header, end) = (&batch.header, log.next_offset());
                tracing::debug!(dir = ?log.dir(), %code, ?header, end, "refusing a producer's batch");
                return Err(code);
            }
            Verdict::Duplicate(original) => (original.base_offset, original.max_timestamp),
            // A marker is small, and retention waits for it.
            Verdict::Append if self.store.is_full_for(log) && !batch.header.is_control() => {
                self.note_refusal();
                return Err(ErrorCode::KAFKA_STORAGE_ERROR);
            }
            Verdict::Append => {
                self.check_transaction(&batch.header)?;
                let is_open = |id| self.ledger.transactions().open_since(id).is_some();
                if has_sequence(&batch.header)
                    && !(producers.borrow_mut()).make_room_for(
                        batch.header.producer_id,
                        now_ms,
                        is_open,
                    )
                {
                    return Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED);
                }
                let stored = (self.store).append(log, batch, self.ledger.leader_epoch(), now_ms)?;
                self.note_work(stored.size);
                self.wake_followers();
                if stored.is_control() {
                    self.file_aborted_if_due();
                }
                (stored.base_offset, stored.max_timestamp)
            }
        };
        let next_offset = base_offset + i64::from(batch.header.last_offset_delta) + 1;
        Ok(Appended {
            base_offset,
            next_offset,
            max_timestamp,
            log_start_offset,
        })
    }

    /// Settles `slot` once all below `offset` is where `acks` wants it, or is not going to be.
    pub(crate) fn when_committed(
        &self,
        offset: i64,
        acks: Acks,
        waiter: Rc<dyn Acknowledge>,
        slot: usize,
    ) {
        if self.leads_in().is_none() {
            return waiter.settle(slot, Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        }
        self.ledger.wait(Waiting {
            offset,
            acks,
            waiter,
            slot,
        });
    }

    pub(crate) async fn until_committed(&self, offset: i64, acks: Acks) -> Result<(), ErrorCode> {
        let (done, outcome) = oneshot::channel();
        self.when_committed(offset, acks, Rc::new(Cell::new(Some(done))), 0);
        (outcome.await).unwrap_or(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER))
    }

    /// Fires `watcher` when either end of the log moves, the leader changes or the partition stops.
    pub(crate) fn watch(&self, watcher: Rc<dyn Watcher>) {
        self.ledger.watch(watcher);
    }

    fn limits(&self, bytes_max: usize, at_least_one: bool, isolation: Isolation) -> ReadLimits {
        ReadLimits {
            end_offset: self.readable_end(isolation),
            bytes_max,
            at_least_one,
        }
    }

    /// Committed batches. A read that finds only a compaction gap goes on past it, because
    /// KafkaJS would ask for the same gap for ever.
    pub(crate) async fn read(
        &self,
        offset: i64,
        bytes_max: usize,
        at_least_one: bool,
        isolation: Isolation,
    ) -> Result<Extract, ErrorCode> {
        let log = self.log();
        let read_from = |offset| {
            let limits = self.limits(bytes_max, at_least_one, isolation);
            self.store.read(&log, offset, limits)
        };
        let mut extract = read_from(offset).await?;
        for _ in 0..GAPS_SKIPPED_MAX {
            match extract.end_of_gap() {
                Some(end) if end < self.readable_end(isolation) => extract = read_from(end).await?,
                _ => break,
            }
        }
        Ok(extract)
    }

    pub(crate) fn bytes_from_at_most(&self, offset: i64, enough: usize) -> usize {
        self.log().bytes_from_at_most(offset, enough)
    }
}
