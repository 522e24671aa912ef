//! Handing records out. The locks are divided among the members, so that a few cannot take them all.

use std::ops::Range;
use std::time::Instant;

use super::spans::Status;
use super::{Holder, SharePartition};

/// What a fetch may still take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
    /// Otherwise a batch is not divided for the sake of `records` (KIP-1206).
    pub(crate) is_record_limit_exact: bool,
    /// The first batch may exceed `bytes`.
    pub(crate) has_some: bool,
}

/// Consecutive records of one batch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Acquired {
    pub(crate) offsets: Range<i64>,
    pub(crate) delivery_count: u16,
    pub(crate) batch_offset: i64,
    /// 0 if the item before is of the same batch.
    pub(crate) batch_bytes: usize,
}

impl SharePartition {
    /// How many more locks a member may take.
    pub(crate) fn allowance(&self, holder: Holder) -> usize {
        let (locks_max, spans) = (self.config.locks_max, &self.spans);
        let own = (locks_max / spans.holder_count().max(1)).max(1);
        own.saturating_sub(spans.held_count(holder))
            .min(locks_max.saturating_sub(spans.acquired_count))
    }

    /// Otherwise the first to fetch would take all the locks.
    pub(crate) fn expect_members(&mut self, count: usize, now: Instant) {
        self.spans.expect_holders(count, now);
    }

    pub(crate) fn acquirable_count(&self) -> usize {
        let free = self
            .config
            .locks_max
            .saturating_sub(self.spans.acquired_count);
        self.spans.available_count.min(free)
    }

    /// In the order of their offsets.
    pub(crate) fn acquire(
        &mut self,
        holder: Holder,
        demand: &mut Demand,
        now: Instant,
    ) -> Vec<Acquired> {
        self.spans.note_fetch(holder, now);
        let (mut allowance, mut taken) = (self.allowance(holder), Vec::<Acquired>::new());
        let (until, attempts_max) = (
            now + self.config.lock_duration,
            self.config.delivery_count_max,
        );
        while let Some((first, span)) = self.spans.first_available() {
            let is_same_batch = taken
                .last()
                .is_some_and(|it| it.batch_offset == span.origin.batch_offset);
            let batch_bytes = if is_same_batch {
                0
            } else {
                span.origin.batch_bytes
            };
            let wanted =
                match demand.is_record_limit_exact || (demand.records == 0 && !is_same_batch) {
                    true => demand.records,
                    false => usize::MAX,
                };
            let mut count = ((span.end - first) as usize).min(allowance).min(wanted);
            // As in Kafka, records that keep failing go out in ever smaller numbers, and at last
            // alone. So one that crashes its consumer does not take its neighbours along.
            let is_suspect = attempts_max > 2 && span.delivery_count >= attempts_max.div_ceil(2);
            if count == 0 || (demand.has_some && (batch_bytes > demand.bytes || is_suspect)) {
                break;
            }
            if is_suspect {
                count = if span.delivery_count + 1 >= attempts_max {
                    1
                } else {
                    count.div_ceil(2)
                };
                (demand.records, allowance) = (0, 0);
            }
            let (offsets, delivery_count) = (
                first..first + count as i64,
                span.delivery_count.saturating_add(1),
            );
            self.spans.split(offsets.end);
            self.spans.update(first, |it| {
                (it.status, it.delivery_count) =
                    (Status::Acquired { holder, until }, delivery_count)
            });
            self.redeliveries += if delivery_count > 1 { count as u64 } else { 0 };
            allowance = allowance.saturating_sub(count);
            demand.records = demand.records.saturating_sub(count);
            demand.bytes = demand.bytes.saturating_sub(batch_bytes);
            (demand.has_some, self.has_changes) = (true, true);
            taken.push(Acquired {
                offsets,
                delivery_count,
                batch_offset: span.origin.batch_offset,
                batch_bytes,
            });
        }
        taken
    }

    /// Undoes the acquisition of records that could not be read, or settles them if the log lacks them.
    pub(crate) fn give_back(&mut self, holder: Holder, acquired: &Acquired, are_gone: bool) {
        for first in self.spans.isolate(acquired.offsets.clone()) {
            if self.spans.holder_of(first) == Some(holder) {
                self.spans.update(first, |it| it.delivery_count -= 1);
                if acquired.delivery_count > 1 {
                    self.redeliveries = self
                        .redeliveries
                        .saturating_sub((self.spans.get(first).end - first) as u64);
                }
                self.spans
                    .change(first, (!are_gone).then_some(Status::Available));
                self.has_changes = true;
            }
        }
    }
}
