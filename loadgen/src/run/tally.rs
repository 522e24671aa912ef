//! What producers and consumers share: the clock, the checker, and the counts so far.

use std::ops::Range;
use std::time::Duration;

use super::batches::Batches;
use super::clock::{Clock, Nanos, nanos};
use super::ledger::Ledger;
use crate::error::{Error, Result};
use crate::report::{Counts, Latencies};
use crate::workload::Workload;

pub struct Tally {
    pub clock: Clock,
    /// From the end of the warm-up to the end of the load.
    pub measured: Range<Nanos>,
    pub batches: Batches,
    pub ledger: Ledger,
    pub counts: Counts,
    pub acked_while_measured: u64,
    pub produce: Latencies,
    pub end_to_end: Latencies,
    /// A passing failure that has not yet led to a fresh look at the leaders.
    pub trouble: Option<Error>,
}

impl Tally {
    pub fn new(workload: &Workload, batches: Batches, partitions: usize) -> Result<Self> {
        Ok(Self {
            clock: Clock::start(),
            measured: nanos(workload.warmup)..nanos(workload.warmup + workload.duration),
            batches,
            ledger: Ledger::new(workload.producers, partitions)?,
            counts: Counts::default(),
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
        self.counts.consumed += 1;
        if intended >= self.measured.start {
            self.end_to_end.record(now.saturating_sub(intended), 1);
        }
    }

    /// How long ago the warm-up ended.
    pub fn since_warmup(&self, now: Nanos) -> Duration {
        Duration::from_nanos(now.saturating_sub(self.measured.start))
    }
}
