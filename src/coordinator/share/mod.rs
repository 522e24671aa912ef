//! A share partition (KIP-932): which records of one partition a share group has yet to settle, and
//! who holds each. No I/O, and no clock.
//!
//! It runs on the shard that leads the partition, and the group's coordinator stores its
//! [`SavedState`]. Nothing that it acquires or acknowledges may be told to a client before a state
//! that has the change is committed.

mod acknowledge;
mod acquire;
mod delays;
mod saved;
mod scan;
mod spans;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

pub(crate) use acknowledge::{Acknowledgement, Verdict};
pub(crate) use acquire::{Acquired, Demand};
pub(crate) use saved::{Cause, SavedState};
pub(crate) use scan::Scan;

use self::delays::Delays;
use self::saved::{SavedRange, SavedStatus};
use self::spans::{Spans, Status};
use crate::config::{GroupConfig, ShareOrdering};
use crate::metrics::{self, Counter};
use crate::wire::{LeaderEpoch, Offset};

/// For records that are read and not settled. Beyond it, later records wait in the log.
const UNSETTLED_MAX: usize = 16_384;
/// How many of the delayed records that are due first are kept in memory.
const SOONEST_MAX: usize = 32_768;
/// Replaces both while the memory for groups is short.
const RECORDS_MAX_WHEN_SHORT: usize = 256;
const BASE_BYTES: usize = 2048;

/// One member on one connection.
pub(crate) type Holder = u64;

#[derive(Clone, Copy)]
pub(crate) struct Time {
    pub(crate) now: Instant,
    pub(crate) now_ms: i64,
}

#[derive(Clone, Debug)]
pub(crate) struct ShareConfig {
    lock_duration: Duration,
    delivery_count_max: u16,
    locks_max: usize,
    allows_renewal: bool,
    is_ordered: bool,
    reads_committed: bool,
    backoff: Duration,
    backoff_max: Duration,
    has_dead_letter_topic: bool,
    unsettled_max: usize,
    soonest_max: usize,
}

impl ShareConfig {
    pub(crate) fn of(group: &GroupConfig, is_memory_short: bool) -> Self {
        let limit = |usual| {
            if is_memory_short {
                RECORDS_MAX_WHEN_SHORT
            } else {
                usual
            }
        };
        Self {
            lock_duration: group.share_lock_duration,
            delivery_count_max: group.share_delivery_count_max as u16,
            locks_max: group.share_locks_max,
            allows_renewal: group.share_allows_renewal,
            is_ordered: group.share_ordering == ShareOrdering::Key,
            reads_committed: group.share_reads_committed,
            backoff: group.share_backoff,
            backoff_max: group.share_backoff_max,
            has_dead_letter_topic: group.dead_letter_topic.is_some(),
            unsettled_max: limit(UNSETTLED_MAX),
            soonest_max: limit(SOONEST_MAX),
        }
    }

    /// What becomes of a record that was delivered `count` times and not accepted. `None` settles it.
    fn after_failure(&self, count: u16, now: Instant) -> Option<Status> {
        if count >= self.delivery_count_max {
            return self.given_up(Cause::DeliveryLimit);
        }
        let doubled = self.backoff * (1 << count.saturating_sub(1).min(30));
        Some(match doubled.min(self.backoff_max.max(self.backoff)) {
            pause if pause.is_zero() || count == 0 => Status::Available,
            pause => Status::BackingOff(now + pause),
        })
    }

    fn given_up(&self, cause: Cause) -> Option<Status> {
        self.has_dead_letter_topic
            .then_some(Status::Archiving(cause))
    }
}

/// Consecutive records that are to be written to the dead-letter topic.
pub(crate) struct DeadLetters {
    pub(crate) offsets: Range<i64>,
    pub(crate) delivery_count: u16,
    pub(crate) cause: Cause,
}

pub(crate) struct SharePartition {
    /// `is_ordered` and `reads_committed` must not change.
    pub(crate) config: ShareConfig,
    leader_epoch: LeaderEpoch,
    epoch_start: Offset,
    /// A record below this is settled, unless one of the next three fields has it.
    next_offset: i64,
    spans: Spans,
    /// Saved, and not yet read again. Their keys and batches are only in the log.
    to_restore: VecDeque<SavedRange>,
    delays: Delays,
    redeliveries: u64,
    has_changes: bool,
}

impl SharePartition {
    /// An unclean election may have removed the records from `log_end` on, and others may come to
    /// have their offsets.
    pub(crate) fn restore(
        config: ShareConfig,
        saved: SavedState,
        (leader_epoch, epoch_start): (LeaderEpoch, Offset),
        log_end: Offset,
    ) -> Self {
        // The same process held the locks, on this shard or another.
        let keeps_locks = saved.leader_epoch == Some(leader_epoch);
        let mut saved = saved.cut_at(log_end);
        for range in &mut saved.unsettled.0 {
            if !keeps_locks && matches!(range.status, SavedStatus::Acquired(_)) {
                // A failover is no fault of the record's, so it leaves one more attempt.
                range.delivery_count = range.delivery_count.min(config.delivery_count_max - 1);
                range.status = SavedStatus::Available;
            }
        }
        if saved.reads_committed != config.reads_committed {
            // Aborted records now count, or no longer do. A count that is too low would lose some.
            saved
                .delayed
                .regions
                .iter_mut()
                .for_each(|it| it.count = it.end - it.first);
        }
        Self {
            config,
            leader_epoch,
            epoch_start,
            next_offset: saved.next_offset.0,
            spans: Spans::default(),
            to_restore: saved.unsettled.0.into(),
            delays: Delays::restore(saved.delayed),
            redeliveries: saved.redeliveries,
            has_changes: !keeps_locks,
        }
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.has_changes
    }

    /// Only once [`Scan::Saved`] has nothing left.
    pub(crate) fn save(&mut self) -> SavedState {
        self.has_changes = false;
        let ranges = self.spans.iter().map(|(first, span)| SavedRange {
            offsets: first..span.end,
            delivery_count: span.delivery_count,
            status: match span.status {
                Status::Acquired { holder, .. } => SavedStatus::Acquired(holder),
                Status::Archiving(cause) => SavedStatus::Archiving(cause),
                _ => SavedStatus::Available,
            },
        });
        SavedState {
            leader_epoch: Some(self.leader_epoch),
            epoch_start: self.epoch_start,
            reads_committed: self.config.reads_committed,
            next_offset: Offset(self.next_offset),
            unsettled: ranges.collect(),
            delayed: self.delays.index.clone(),
            redeliveries: self.redeliveries,
        }
    }

    /// Lets go of the records that retention has deleted. A member may still acknowledge those that it holds.
    pub(crate) fn trim(&mut self, Offset(log_start): Offset) {
        self.has_changes |= self.next_offset < log_start;
        self.next_offset = self.next_offset.max(log_start);
        self.skip_saved_before(log_start);
        self.has_changes |= self.delays.trim(log_start);
        for first in self.spans.isolate(0..log_start) {
            if self.spans.holder_of(first).is_none() {
                self.spans.change(first, None);
                self.has_changes = true;
            }
        }
    }

    /// Ends the locks, backoffs and delays that are over.
    pub(crate) fn tick(&mut self, time: Time) {
        while let Some((first, span)) = self.spans.first_due(time.now) {
            let next = match span.status {
                Status::Acquired { .. } => {
                    metrics::add(Counter::ShareLocksExpired, (span.end - first) as usize);
                    self.has_changes = true;
                    self.config.after_failure(span.delivery_count, time.now)
                }
                _ => Some(Status::Available),
            };
            self.spans.change(first, next);
        }
        self.spans.forget_idle_holders(time.now);
        self.take_due(time);
    }

    pub(crate) fn next_wakeup(&self, time: Time) -> Option<Instant> {
        let delay = self.delays.next_due_ms().filter(|_| self.has_room());
        let pause = delay.map(|at| at.saturating_sub(time.now_ms).clamp(1, i32::MAX.into()));
        let due = pause.map(|ms| time.now + Duration::from_millis(ms as u64));
        due.into_iter().chain(self.spans.next_deadline()).min()
    }

    fn has_room(&self) -> bool {
        self.spans.unsettled_count < self.config.unsettled_max
    }

    pub(crate) fn dead_letters(&self, count_max: usize) -> Vec<DeadLetters> {
        let letters = self
            .spans
            .archiving()
            .map(|(first, span, cause)| DeadLetters {
                offsets: first..span.end,
                delivery_count: span.delivery_count,
                cause,
            });
        letters.take(count_max).collect()
    }

    /// The dead-letter topic has these records, or the log no longer does.
    pub(crate) fn archive(&mut self, offsets: Range<i64>) {
        for first in self.spans.isolate(offsets) {
            self.spans.change(first, None);
            self.has_changes = true;
        }
    }

    pub(crate) fn in_flight_count(&self) -> usize {
        self.spans.acquired_count
    }

    pub(crate) fn size_in_memory(&self) -> usize {
        BASE_BYTES + self.spans.size_in_memory() + self.delays.size_in_memory()
    }
}
