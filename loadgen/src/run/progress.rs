//! The line that shows a run's progress on a terminal.

use std::io::{IsTerminal, Write, stderr};

use super::Stage;
use super::clock::{Nanos, SECOND};
use super::tally::Tally;

const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    is_wanted: bool,
    record_bytes: usize,
    /// The time, and the records acknowledged and read, when it was last shown.
    last: (Nanos, u64, u64),
}

impl Progress {
    pub fn new(record_bytes: usize) -> Self {
        Self {
            is_wanted: stderr().is_terminal(),
            record_bytes,
            last: (0, 0, 0),
        }
    }

    pub fn show(&mut self, stage: Stage, now: Nanos, tally: &Tally) {
        let (then, acked, consumed) = self.last;
        if !self.is_wanted || now < then + SECOND {
            return;
        }
        self.last = (now, tally.counts.acked, tally.counts.consumed);
        let rate = |records: u64| records as f64 * SECOND as f64 / (now - then) as f64;
        let (written, read) = (rate(self.last.1 - acked), rate(self.last.2 - consumed));
        let doing = match stage {
            Stage::Joining => "joining".to_owned(),
            Stage::Filling => "writing the backlog".to_owned(),
            Stage::WarmingUp => "warming up".to_owned(),
            Stage::Measuring => format!("{} s left", (tally.measured.end - now).div_ceil(SECOND)),
            Stage::Finishing | Stage::Checking => "checking".to_owned(),
        };
        let megabytes = written * self.record_bytes as f64 / 1e6;
        let _ = write!(
            stderr(),
            "{ERASE_LINE}{doing}: {written:.0} records/s, {megabytes:.1} MB/s, {read:.0} read/s, p99 {} µs",
            tally.produce.percentiles().p99
        );
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.last.0 > 0 {
            let _ = write!(stderr(), "{ERASE_LINE}");
        }
    }
}
