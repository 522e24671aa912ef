//! What producers and consumers share: the clock, the checker, and the counts so far.

use std::ops::Range;
use std::time::Duration;

use super::batches::Batches;
use super::clock::{Clock, Nanos, SECOND};
use super::ledger::Ledger;
use super::pauses::Pauses;
use crate::error::{Error, Result};
use crate::report::{Counts, Latencies};
use crate::workload::{Read, Workload};

pub struct Tally {
    pub clock: Clock,
    /// What was written before this is the backlog. Like the two below, it is never, until set.
    pub load_start: Nanos,
    pub reading_start: Nanos,
    /// From the end of the warm-up to the end of the load.
    pub measured: Range<Nanos>,
    pub batches: Batches,
    pub ledger: Ledger,
    pub pauses: Pauses,
    pub counts: Counts,
    pub is_rereading: bool,
    pub acked_while_measured: u64,
    /// Records of the backlog that were read, and when the last was.
    backlog_read: (u64, Nanos),
    is_read_during_load: bool,
    pub produce: Latencies,
    pub end_to_end: Latencies,
    /// A passing failure that has not yet led to a fresh look at the leaders.
    pub trouble: Option<Error>,
}

impl Tally {
    pub fn new(workload: &Workload, batches: Batches, partitions: usize) -> Result<Self> {
        Ok(Self {
            clock: Clock::start(),
            load_start: Nanos::MAX,
            reading_start: Nanos::MAX,
            measured: Nanos::MAX..Nanos::MAX,
            backlog_read: (0, 0),
            is_read_during_load: workload.read == Read::During && workload.readings() > 0,
            batches,
            ledger: Ledger::new(workload, partitions)?,
            pauses: Pauses::new(workload.topics as usize * partitions),
            counts: Counts::default(),
            is_rereading: false,
            acked_while_measured: 0,
            produce: Latencies::new(workload.duration),
            end_to_end: Latencies::new(workload.duration),
            trouble: None,
        })
    }

    /// Keeps a failure that may pass, and returns any other.
    pub fn tolerate(&mut self, error: Error) -> Result<()> {
        if !error.may_pass() {
            return Err(error);
        }
        self.trouble = Some(error);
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
    }

    /// How long ago the warm-up ended.
    pub fn since_warmup(&self, now: Nanos) -> Duration {
        Duration::from_nanos(now.saturating_sub(self.measured.start))
    }
}
