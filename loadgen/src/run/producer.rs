//! What a producer has to send, and what became of it.
//!
//! Only an idempotent producer sends a batch twice. So a duplicate is always the broker's.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use ringmill::wire::batch::BatchHeader;
use ringmill::wire::{ErrorCode, ProducerId};

use super::batches::RecordTag;
use super::clock::{MILLISECOND, Nanos, SECOND};
use super::run_state::RunState;
use super::schedule::Schedule;
use super::transactor::{Transactor, is_fence};
use super::verifier::Outcome;
use crate::workload::{PartitionBy, Workload};

/// How long after the load ends a producer may still send records that were due before.
const CATCH_UP: Nanos = SECOND;
/// The backoff while the markers of the last transaction are still being written.
pub const CONCURRENT_TXN_BACKOFF: Nanos = 2 * MILLISECOND;

#[derive(Clone, Copy)]
pub enum Pace {
    /// This many records, as fast as the broker answers.
    Quota(u64),
    /// As fast as the broker answers, until the load ends.
    Max,
    Fixed {
        schedule: Schedule,
        linger: Nanos,
    },
}

pub struct SentBatch {
    pub partition: i32,
    sequences: Range<u64>,
    /// The index of the batch's first record among the producer's records.
    first_record: u64,
    built_at: Nanos,
}

impl SentBatch {
    pub fn records(&self) -> u64 {
        self.sequences.end - self.sequences.start
    }
}

pub enum Destination {
    Any,
    Partition(i32),
    /// Not known before [`Producer::partition_due_records`].
    Undrawn,
}

pub struct Producer {
    pub id: u32,
    pub topic: usize,
    /// The id and epoch that a broker gave it, if it is idempotent and has no transactions.
    id_and_epoch: Option<(i64, i16)>,
    pub transactor: Option<Box<Transactor>>,
    /// The index of its topic's first partition among the partitions of all topics.
    pub first_partition: usize,
    pace: Pace,
    next_record: u64,
    /// With keys: where its next batch goes.
    drawn_partition: Option<i32>,
    /// With `--partition-by record`: how many records wait for each partition.
    partitioned: Option<BTreeMap<i32, u64>>,
    batches_in_flight: usize,
    /// A batch is in flight to a former leader. Nothing may overtake it, since a broker detects
    /// duplicates only among a producer's last five batches.
    is_held: bool,
    /// Batches to retry, by first record. They go one request at a time, and no new batch goes
    /// meanwhile.
    retries: BTreeMap<u64, SentBatch>,
    retry_at: Nanos,
}

impl Producer {
    pub fn new(
        (id, workload): (u32, &Workload),
        id_and_epoch: Option<(i64, i16)>,
        transactor: Option<Transactor>,
        run_state: &RunState,
    ) -> Self {
        let topic = (id / workload.producers) as usize;
        let is_by_record =
            workload.partition_by == PartitionBy::Record && run_state.batches.keys.is_some();
        Self {
            id,
            topic,
            partitioned: is_by_record.then(BTreeMap::new),
            id_and_epoch,
            transactor: transactor.map(Box::new),
            first_partition: topic * workload.partitions.unwrap_or(0) as usize,
            pace: Pace::Quota(0),
            next_record: 0,
            drawn_partition: run_state
                .batches
                .keys
                .as_ref()
                .map(|keys| keys.draw_partition()),
            batches_in_flight: 0,
            is_held: false,
            retries: BTreeMap::new(),
            retry_at: 0,
        }
    }

    /// Call only while nothing is in flight.
    pub fn set_pace(&mut self, pace: Pace) {
        (self.pace, self.next_record) = (pace, 0);
    }

    /// Stops an idempotent producer until it has nothing in flight.
    pub fn hold(&mut self) {
        self.is_held = self.resends() && self.batches_in_flight > 0;
    }

    fn resends(&self) -> bool {
        match &self.transactor {
            Some(transactor) => !transactor.lacks_epoch(),
            None => self.id_and_epoch.is_some(),
        }
    }

    /// The most records that its next batch may hold.
    fn room(&self, run_state: &RunState) -> u64 {
        let room = self.transactor.as_ref().map_or(u64::MAX, |it| it.room());
        room.min(run_state.batches.records_max())
    }

    pub fn needs_coordinator(&self, now: Nanos, run_state: &RunState) -> bool {
        let has_more = || self.next_batch(1, now, run_state).is_some();
        self.batches_in_flight == 0
            && self.retries.is_empty()
            && (self.transactor.as_ref()).is_some_and(|it| it.has_request(has_more))
    }

    fn complete_batch(&mut self) {
        self.batches_in_flight -= 1;
        self.is_held &= self.batches_in_flight > 0;
    }

    /// Records due before `time` and not yet sent.
    fn overdue(&self, time: Nanos) -> u64 {
        match self.pace {
            Pace::Fixed { schedule, .. } => schedule.count_before(time) - self.next_record,
            _ => 0,
        }
    }

    /// Counts the records that were due and never sent. Each has waited at least until `now`, and
    /// leaving that out would hide the worst stalls.
    pub fn give_up(&self, now: Nanos, run_state: &mut RunState) {
        const SLICES: u64 = 1000;
        let Pace::Fixed { schedule, .. } = self.pace else {
            return;
        };
        run_state.counts.unsent += self.overdue(run_state.measured.end);
        let first = self
            .next_record
            .max(schedule.count_before(run_state.measured.start));
        let end = schedule.count_before(run_state.measured.end);
        let step = end.saturating_sub(first).div_ceil(SLICES).max(1);
        for start in (first..end).step_by(step as usize) {
            let count = step.min(end - start);
            run_state.record_unsent(
                now.saturating_sub(schedule.time_of(start + count - 1)),
                count,
            );
        }
    }

    /// When there is next a batch to send, unless that depends on a reply or it has finished.
    pub fn next_send(&self, now: Nanos, run_state: &RunState) -> Option<Nanos> {
        match self.room(run_state) {
            _ if self.is_held => None,
            _ if !self.retries.is_empty() => (self.batches_in_flight == 0).then_some(self.retry_at),
            0 => None,
            room => self.next_batch(room, now, run_state),
        }
    }

    /// When the pace calls for a batch of up to `room` records.
    fn next_batch(&self, room: u64, now: Nanos, run_state: &RunState) -> Option<Nanos> {
        let end = run_state.measured.end;
        match self.pace {
            Pace::Quota(records) => (self.next_record < records).then_some(0),
            Pace::Max => (now < end).then_some(0),
            Pace::Fixed { schedule, linger } => {
                let oldest = schedule.time_of(self.next_record);
                let full = match self.partitioned().zip(run_state.batches.keys.as_ref()) {
                    Some((waiting, _)) if !waiting.is_empty() => oldest,
                    Some((_, keys)) => schedule
                        .time_of(self.next_record + room * keys.partition_count() as u64 - 1),
                    None => schedule.time_of(self.next_record + room - 1),
                };
                (oldest < end && now < end + CATCH_UP).then(|| full.min(oldest + linger).min(end))
            }
        }
    }

    /// At full speed every batch fills up, however its records were partitioned.
    fn partitioned(&self) -> Option<&BTreeMap<i32, u64>> {
        (self.partitioned.as_ref()).filter(|_| matches!(self.pace, Pace::Fixed { .. }))
    }

    /// Like the Java client's accumulator: once the oldest record has lingered, all that are due go
    /// out, each to the partition of its own key.
    pub fn partition_due_records(&mut self, now: Nanos, run_state: &RunState) {
        if self.partitioned().is_some_and(BTreeMap::is_empty)
            && let Some(keys) = &run_state.batches.keys
        {
            let count_max = run_state.batches.records_max() * keys.partition_count() as u64;
            let count = self
                .overdue(run_state.measured.end.min(now + 1))
                .min(count_max);
            let waiting = self.partitioned.get_or_insert_default();
            (0..count).for_each(|_| *waiting.entry(keys.draw_partition()).or_default() += 1);
        }
    }

    /// Where the next batch goes. `None` if that must be a partition that is not `open`.
    pub fn next_partition(&self, is_open: impl Fn(i32) -> bool) -> Option<Destination> {
        let only = |partition| is_open(partition).then_some(Destination::Partition(partition));
        match (self.retries.values().next(), self.partitioned()) {
            (Some(retry), _) => only(retry.partition),
            (_, Some(waiting)) if waiting.is_empty() => Some(Destination::Undrawn),
            (_, Some(waiting)) => waiting.keys().copied().find_map(only),
            _ => self.drawn_partition.map_or(Some(Destination::Any), only),
        }
    }

    /// Takes the oldest retry of each partition that `is_led`.
    pub fn take_retries(
        &mut self,
        count_max: usize,
        is_led: impl Fn(i32) -> bool,
    ) -> Vec<SentBatch> {
        let mut seen = HashSet::new();
        let oldest = (self.retries).extract_if(.., |_, it| {
            is_led(it.partition) && seen.insert(it.partition)
        });
        let batches: Vec<_> = oldest.map(|(_, batch)| batch).take(count_max).collect();
        self.batches_in_flight += batches.len();
        batches
    }

    /// `None` if no record is due.
    pub fn take_batch(
        &mut self,
        partition: i32,
        now: Nanos,
        run_state: &mut RunState,
    ) -> Option<SentBatch> {
        let due = match self.pace {
            Pace::Quota(records) => records - self.next_record,
            Pace::Max => u64::MAX,
            Pace::Fixed { .. } => match &self.partitioned {
                Some(waiting) => waiting[&partition],
                None => self.overdue(run_state.measured.end.min(now + 1)),
            },
        };
        let count = Some(due.min(self.room(run_state))).filter(|count| *count > 0)?;
        if let (Pace::Fixed { .. }, Some(waiting)) = (self.pace, &mut self.partitioned) {
            waiting.remove(&partition);
            waiting.extend((due > count).then_some((partition, due - count)));
        }
        let batch = SentBatch {
            partition,
            sequences: match &mut self.transactor {
                Some(transactor) => transactor.add(partition, count, run_state),
                None => run_state.verifier().send(self.id, partition, count),
            },
            first_record: self.next_record,
            built_at: now,
        };
        self.next_record += count;
        self.batches_in_flight += 1;
        self.drawn_partition = run_state
            .batches
            .keys
            .as_ref()
            .map(|keys| keys.draw_partition());
        run_state.counts.sent += count;
        run_state
            .pauses
            .send(self.first_partition + partition as usize, now);
        Some(batch)
    }

    pub fn header(&self, batch: &SentBatch, run_state: &RunState) -> BatchHeader {
        let mut header = BatchHeader::EMPTY;
        header.base_timestamp = run_state.clock.unix_ms(batch.built_at);
        header.max_timestamp = header.base_timestamp;
        if let Some(id_and_epoch) = self.id_and_epoch {
            let (id, epoch) = id_and_epoch;
            (header.producer_id, header.producer_epoch) = (ProducerId::from_wire(id), epoch);
            header.base_sequence = batch.sequences.start as i32 & i32::MAX;
        } else if let Some(transactor) = &self.transactor {
            transactor.fill_header(&mut header, batch.partition, batch.sequences.start);
        }
        header
    }

    pub fn tags(&self, batch: &SentBatch) -> impl Iterator<Item = RecordTag> {
        let records = batch.sequences.clone().zip(batch.first_record..);
        let transaction = self.transactor.as_ref().map(|it| it.number);
        records.map(move |(sequence, record)| RecordTag {
            transaction,
            producer: self.id,
            sequence,
            intended: match self.pace {
                Pace::Fixed { schedule, .. } => schedule.time_of(record),
                _ => batch.built_at,
            },
        })
    }

    pub fn acknowledge(&mut self, batch: SentBatch, now: Nanos, run_state: &mut RunState) {
        self.complete_batch();
        if let Some(transactor) = &mut self.transactor {
            transactor.written_at = now;
        }
        run_state
            .pauses
            .acknowledge(self.first_partition + batch.partition as usize, now);
        match self.pace {
            Pace::Fixed { .. } => {
                (self.tags(&batch)).for_each(|tag| run_state.acknowledge(tag.intended, now, 1));
            }
            _ => run_state.acknowledge(batch.built_at, now, batch.records()),
        }
    }

    /// Returns whether the producer can handle this error by itself. Call `fail` next in either
    /// case.
    pub fn handles_error(
        &mut self,
        code: ErrorCode,
        batch: &SentBatch,
        run_state: &mut RunState,
    ) -> bool {
        match &mut self.transactor {
            // The batch's transaction has been given up.
            Some(transactor) if transactor.lacks_epoch() => {}
            Some(transactor) if is_fence(code) => {
                transactor.give_up(code, Outcome::Failed, run_state);
                for batch in std::mem::take(&mut self.retries).into_values() {
                    run_state.counts.resent -= batch.records();
                    self.count_failed(batch, run_state);
                }
            }
            Some(_) if code == ErrorCode::CONCURRENT_TRANSACTIONS => {
                self.retry_at = run_state.clock.now() + CONCURRENT_TXN_BACKOFF;
            }
            _ => return self.expects(code, batch),
        }
        true
    }

    /// Whether `code` only follows from the failure of an earlier batch.
    fn expects(&self, code: ErrorCode, batch: &SentBatch) -> bool {
        let mut failed = self.retries.range(..batch.first_record);
        matches!(
            code,
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::UNKNOWN_PRODUCER_ID
        ) && failed.any(|(_, it)| it.partition == batch.partition)
    }

    /// The batch was refused, or its outcome is unknown.
    pub fn fail(&mut self, batch: SentBatch, run_state: &mut RunState) {
        self.complete_batch();
        if self.resends() {
            run_state.counts.resent += batch.records();
            self.retries.insert(batch.first_record, batch);
        } else {
            self.count_failed(batch, run_state);
        }
    }

    fn count_failed(&self, batch: SentBatch, run_state: &mut RunState) {
        (run_state.pauses).fail(self.first_partition + batch.partition as usize);
        run_state.counts.failed += batch.records();
        // The verifier is told of a transaction as a whole, when it ends.
        if self.transactor.is_none() {
            run_state
                .verifier()
                .fail(self.id, batch.partition, batch.sequences);
        }
    }
}
