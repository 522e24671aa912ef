//! A partition on its leader: the rules for appending and reading, above the log.
//!
//! Readers and producers see only what lies below the high watermark. With one
//! replica, that is the log's durable offset.

mod describe;
mod epochs;
mod ledger;
mod lookup;
mod producers;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

pub(crate) use ledger::{Acknowledge, Ledger, Watcher};
pub(crate) use lookup::Located;
pub(crate) use producers::ProducerQuota;

use self::producers::Verdict;
use crate::config::{Durability, TopicConfig};
use crate::log::{
    CleanerLimits, Compaction, Extract, Log, LogError, LogId, Policy, ReadLimits, Store,
};
use crate::wire::ErrorCode;
use crate::wire::batch::Batch;

/// Bounds the work of one read. A gap takes several only if it spans segments or the byte limit.
const GAPS_SKIPPED_MAX: usize = 64;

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

pub(crate) fn policy(config: &TopicConfig, id: LogId) -> Policy {
    let asks_for_syncs = config.flush_messages.min(config.flush_ms) < i64::MAX;
    let jitter_max = config.segment_jitter_ms.min(config.segment_ms - 1) as u64;
    let draw = BuildHasherDefault::<DefaultHasher>::new().hash_one(id);
    Policy {
        durability: if asks_for_syncs {
            Durability::Synced
        } else {
            config.durability
        },
        segment_bytes: config.segment_bytes,
        segment_ms: config.segment_ms - (draw % (jitter_max + 1)) as i64,
        delete_delay: config.file_delete_delay,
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
    log: Rc<Log>,
    ledger: Rc<Ledger>,
}

impl Partition {
    /// `ledger` is the observer that `log` was opened with.
    pub(crate) fn lead(store: Rc<Store>, log: Rc<Log>, ledger: Rc<Ledger>) -> Self {
        ledger.high_watermark.set(log.durable_offset());
        Self { store, log, ledger }
    }

    pub(crate) fn update(&self, policy: Policy, leader_epoch: i32) {
        self.store.set_policy(&self.log, policy);
        if self.ledger.leader_epoch.replace(leader_epoch) != leader_epoch {
            self.ledger.fire_watchers();
        }
    }

    pub(crate) fn high_watermark(&self) -> i64 {
        self.ledger.high_watermark.get()
    }

    pub(crate) fn start_offset(&self) -> i64 {
        self.log.start_offset()
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.store.check_writable(&self.log).is_ok()
    }

    /// Checks the epoch that a client believes in; a negative one means that it has no belief (KIP-320).
    pub(crate) fn check_leader(&self, client_epoch: i32) -> Result<(), ErrorCode> {
        self.log.check_online()?;
        match client_epoch.cmp(&self.ledger.leader_epoch.get()) {
            std::cmp::Ordering::Less if client_epoch >= 0 => Err(ErrorCode::FENCED_LEADER_EPOCH),
            std::cmp::Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ => Ok(()),
        }
    }

    /// Appends a batch, or finds the earlier copy of it. Neither may be
    /// acknowledged before [`Partition::when_committed`] says so.
    pub(crate) fn append(&self, batch: &Batch, now_ms: i64) -> Result<Appended, ErrorCode> {
        self.store.check_writable(&self.log)?;
        let log_start_offset = self.log.start_offset();
        let verdict = self
            .ledger
            .producers
            .borrow()
            .check(&batch.header, self.log.next_offset() == 0);
        let (base_offset, max_timestamp) = match verdict {
            Verdict::Refuse(code) => return Err(code),
            Verdict::Duplicate(original) => (original.base_offset, original.max_timestamp),
            Verdict::Append => {
                if !self
                    .ledger
                    .producers
                    .borrow_mut()
                    .make_room_for(batch.header.producer_id, now_ms)
                {
                    return Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED);
                }
                let stored =
                    self.store
                        .append(&self.log, batch, self.ledger.leader_epoch.get(), now_ms)?;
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

    /// Settles `slot` once the high watermark reaches `offset`, or never will.
    pub(crate) fn when_committed(&self, offset: i64, waiter: Rc<dyn Acknowledge>, slot: usize) {
        self.ledger.when_committed(offset, waiter, slot);
    }

    /// Fires `watcher` when either end of the log moves, the leader changes or the partition stops.
    pub(crate) fn watch(&self, watcher: Rc<dyn Watcher>) {
        self.ledger.watch(watcher);
    }

    fn limits(&self, bytes_max: usize, at_least_one: bool) -> ReadLimits {
        ReadLimits {
            end_offset: self.high_watermark(),
            bytes_max,
            at_least_one,
        }
    }

    /// Committed batches from memory; `None` if they are only on disk.
    pub(crate) fn read_tail(
        &self,
        offset: i64,
        bytes_max: usize,
    ) -> Result<Option<Extract>, ErrorCode> {
        Ok(self.log.read_tail(offset, self.limits(bytes_max, false))?)
    }

    /// Committed batches. A read that finds only a compaction gap goes on past it, because
    /// KafkaJS would ask for the same gap for ever.
    pub(crate) async fn read(
        &self,
        offset: i64,
        bytes_max: usize,
        at_least_one: bool,
    ) -> Result<Extract, ErrorCode> {
        let read_from = |offset| {
            let limits = self.limits(bytes_max, at_least_one);
            self.store.read(&self.log, offset, limits)
        };
        let mut extract = read_from(offset).await?;
        for _ in 0..GAPS_SKIPPED_MAX {
            match extract.end_of_gap() {
                Some(end) if end < self.high_watermark() => extract = read_from(end).await?,
                _ => break,
            }
        }
        Ok(extract)
    }

    pub(crate) fn bytes_from_at_most(&self, offset: i64, enough: usize) -> usize {
        self.log.bytes_from_at_most(offset, enough)
    }

    /// Durably deletes the records before `offset`, or with `None` all committed ones. Returns the new start.
    pub(crate) async fn delete_before(&self, offset: Option<i64>) -> Result<i64, ErrorCode> {
        self.log.check_online()?;
        let offset = offset.unwrap_or(self.high_watermark());
        if !(0..=self.high_watermark()).contains(&offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let start_before = self.start_offset();
        self.store.advance_start(&self.log, offset).await?;
        self.note_trim(start_before);
        Ok(self.start_offset())
    }

    /// Applies retention, and forgets producers last heard from before `producers_since_ms`.
    pub(crate) async fn expire(&self, config: &TopicConfig, producers_since_ms: i64) {
        self.ledger
            .producers
            .borrow_mut()
            .expire(producers_since_ms);
        if !config.cleanup_policy.delete {
            return;
        }
        let start_before = self.start_offset();
        // A log that cannot be trimmed has already said why.
        let _ = self
            .store
            .retain(
                &self.log,
                config.retention_ms,
                config.retention_bytes,
                self.high_watermark(),
            )
            .await;
        self.note_trim(start_before);
    }

    fn note_trim(&self, start_before: i64) {
        let start = self.start_offset();
        self.ledger.epochs.borrow_mut().forget_before(start);
        if start != start_before {
            self.ledger.fire_watchers();
        }
    }

    /// Runs one pass of compaction, if one is due. True if another may be.
    pub(crate) async fn compact(&self, config: &TopicConfig, limits: CleanerLimits) -> bool {
        let rules = Compaction {
            delete_retention_ms: config.delete_retention_ms,
            lag_min_ms: config.min_compaction_lag_ms,
            lag_max_ms: config.max_compaction_lag_ms,
            dirty_ratio_min: config.min_cleanable_dirty_ratio,
            end_offset: self.high_watermark(),
            limits,
        };
        self.store.compact(&self.log, rules).await
    }

    pub(crate) async fn remove(&self) -> std::io::Result<()> {
        self.store.remove(&self.log).await
    }
}
