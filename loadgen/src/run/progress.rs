//! The line that shows a run's progress on a terminal.

use std::io::{IsTerminal, stderr};

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::Stage;
use super::clock::{Nanos, SECOND};
use super::run_state::RunState;

pub struct Progress {
    /// `None` without a terminal. Dropping it erases the line.
    line: Option<ProgressBar>,
    record_bytes: usize,
    /// The time, and the acknowledged and consumed counts, at the last update.
    last: (Nanos, u64, u64),
}

impl Progress {
    /// Only the first thread draws.
    pub fn new(record_bytes: usize, is_first: bool) -> Self {
        let line = (is_first && stderr().is_terminal()).then(|| {
            // indicatif's own target would draw nothing when TERM is unset.
            let target = ProgressDrawTarget::term_like(Box::new(Term::buffered_stderr()));
            let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
            ProgressBar::with_draw_target(None, target).with_style(style)
        });
        Self {
            line,
            record_bytes,
            last: (0, 0, 0),
        }
    }

    pub fn show(&mut self, stage: Stage, now: Nanos, totals: [u64; 2], run_state: &RunState) {
        let (then, acked, consumed) = self.last;
        let Some(line) = self.line.as_ref().filter(|_| now >= then + SECOND) else {
            return;
        };
        self.last = (now, totals[0], totals[1]);
        let rate = |records: u64| records as f64 * SECOND as f64 / (now - then) as f64;
        let (written, read) = (rate(self.last.1 - acked), rate(self.last.2 - consumed));
        let doing = match stage {
            Stage::Joining => "joining".to_owned(),
            Stage::Filling => "writing the backlog".to_owned(),
            Stage::WarmingUp => "warming up".to_owned(),
            Stage::Measuring => {
                format!(
                    "{} s left",
                    run_state.measured.end.saturating_sub(now).div_ceil(SECOND)
                )
            }
            Stage::Finishing | Stage::Checking => "checking".to_owned(),
        };
        let megabytes = written * self.record_bytes as f64 / 1e6;
        line.set_message(format!(
            "{doing}: {written:.0} records/s, {megabytes:.1} MB/s, {read:.0} read/s, p99 {} µs",
            run_state.produce.percentiles().p99
        ));
    }
}
