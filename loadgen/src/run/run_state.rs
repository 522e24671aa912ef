//! What one thread's producers and consumers share: the clock, the verifier, and the counts so far.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ringmill::wire::ErrorCode;

use super::batches::Batches;
use super::clock::{Clock, Nanos, SECOND, nanos};
use super::pauses::Pauses;
use super::verifier::{Outcome, Verifier};
use crate::error::{Error, Result};
use crate::report::{Counts, Latencies, Timeline, TransactionCounts};
use crate::workload::{Read, Workload};

pub struct RunState {
    pub clock: Clock,
    /// Records written before this are the backlog. This and the next two fields are `Nanos::MAX`
    /// until set.
    pub load_start: Nanos,
    pub reading_start: Nanos,
    /// From the end of the warm-up to the end of the load.
    pub measured: Range<Nanos>,
    pub batches: Batches,
    /// One for all threads.
    pub verifier: Arc<Mutex<Verifier>>,
    pub timeline: Timeline,
    readings: u64,
    pub pauses: Pauses,
    pub counts: Counts,
    pub is_rereading: bool,
    pub acked_while_measured: u64,
    /// Records of the backlog that were read, and when the last was.
    backlog_read: (u64, Nanos),
    is_read_during_load: bool,
    pub produce: Latencies,
    pub end_to_end: Latencies,
    pub transactions: TransactionCounts,
    pub committed_while_measured: u64,
    pub commit: Latencies,
    /// Why a transaction was last given up.
    pub last_fence: Option<ErrorCode>,
    pub aborted_batches_dropped: u64,
    /// A transient error that has not yet triggered a metadata refresh.
    pub transient_error: Option<Error>,
}

impl RunState {
    pub fn new(
        workload: &Workload,
        batches: Batches,
        (clock, verifier): (Clock, Arc<Mutex<Verifier>>),
    ) -> Self {
        let partitions = workload.partitions.unwrap_or(0) as usize;
        Self {
            clock,
            timeline: Timeline::default(),
            readings: workload.readings() as u64,
            load_start: Nanos::MAX,
            reading_start: Nanos::MAX,
            measured: Nanos::MAX..Nanos::MAX,
            backlog_read: (0, 0),
            is_read_during_load: workload.read == Read::During && workload.readings() > 0,
            batches,
            verifier,
            pauses: Pauses::new(workload.topics as usize * partitions),
            counts: Counts::default(),
            is_rereading: false,
            acked_while_measured: 0,
            produce: Latencies::new(workload.duration),
            end_to_end: Latencies::new(workload.duration),
            transactions: TransactionCounts::default(),
            committed_while_measured: 0,
            commit: Latencies::new(workload.duration),
            last_fence: None,
            aborted_batches_dropped: 0,
            transient_error: None,
        }
    }

    /// For a load that begins at `origin`.
    pub fn schedule(&mut self, workload: &Workload, origin: Nanos) {
        let start = origin + nanos(workload.warmup);
        self.load_start = origin;
        self.measured = start..start + nanos(workload.duration);
        self.reading_start = match workload.read {
            Read::After => self.measured.end + SECOND / 10,
            Read::During if workload.backlog > 0 && !workload.share_groups => start,
            Read::During => origin,
        };
    }

    pub fn verifier(&self) -> MutexGuard<'_, Verifier> {
        self.verifier.lock().expect("no thread panics")
    }

    /// Adds another thread's counts. The histograms are added apart.
    pub fn absorb(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.transactions.add(&other.transactions);
        self.timeline.absorb(&other.timeline);
        self.pauses.absorb(&other.pauses);
        self.acked_while_measured += other.acked_while_measured;
        self.committed_while_measured += other.committed_while_measured;
        self.last_fence = self.last_fence.or(other.last_fence);
        let (records, until) = other.backlog_read;
        self.backlog_read = (
            self.backlog_read.0 + records,
            self.backlog_read.1.max(until),
        );
    }

    /// Keeps a transient error, and returns any other.
    pub fn tolerate(&mut self, error: Error) -> Result<()> {
        if !error.may_pass() {
            return Err(error);
        }
        self.transient_error = Some(error);
        Ok(())
    }

    pub fn acknowledge(&mut self, intended: Nanos, now: Nanos, records: u64) {
        self.counts.acked += records;
        if self.measured.contains(&now) {
            self.acked_while_measured += records;
        }
        if intended >= self.measured.start {
            self.produce.record(now.saturating_sub(intended), records);
        }
    }

    pub fn end_transaction(&mut self, outcome: Outcome, records: u64, written_at: Nanos) {
        let counts = &mut self.transactions;
        match outcome {
            Outcome::Aborted => counts.aborted += 1,
            Outcome::Failed => counts.failed += 1,
            Outcome::Unknown => counts.unknown += 1,
            Outcome::Committed => {
                let now = self.clock.now();
                counts.committed += 1;
                counts.committed_records += records;
                self.committed_while_measured += u64::from(self.measured.contains(&now));
                if written_at >= self.measured.start {
                    self.commit.record(now - written_at, 1);
                }
            }
        }
    }

    pub fn consume(&mut self, intended: Nanos, now: Nanos) {
        if self.is_rereading {
            self.counts.reread += 1;
            return;
        }
        self.counts.consumed += 1;
        if intended < self.load_start {
            self.backlog_read = (self.backlog_read.0 + 1, now);
        } else if intended >= self.measured.start && self.is_read_during_load {
            self.end_to_end.record(now.saturating_sub(intended), 1);
        }
    }

    pub fn record_unsent(&mut self, waited: Nanos, records: u64) {
        self.produce.record(waited, records);
        if self.is_read_during_load {
            self.end_to_end.record(waited, records);
        }
    }

    pub fn backlog_records_per_s(&self) -> Option<f64> {
        let (records, until) = self.backlog_read;
        (records > 0).then(|| records as f64 * SECOND as f64 / (until - self.reading_start) as f64)
    }

    /// Closes the histograms' intervals if their time is up.
    pub fn advance(&mut self, now: Nanos) {
        let elapsed = self.since_warmup(now);
        self.produce.advance(elapsed);
        self.end_to_end.advance(elapsed);
        self.commit.advance(elapsed);
        if now >= self.measured.start {
            let written = match self.batches.is_transactional {
                true => self.transactions.committed_records,
                false => self.counts.acked,
            };
            let times = (elapsed, self.since_warmup(self.measured.end));
            (self.timeline).advance(times, self.counts.consumed, written * self.readings);
        }
    }

    /// How long ago the warm-up ended.
    pub fn since_warmup(&self, now: Nanos) -> Duration {
        Duration::from_nanos(now.saturating_sub(self.measured.start))
    }
}
