//! Spreads out the writes that nobody waits for.
//!
//! A sync waits for all that the device has taken before it, so a burst of catching up would show
//! in the latency of appends. Such work is paid for by the writes that appends do wait for.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::{Log, Store};
use crate::io::{Budget, Event, race};

/// Journalled bytes are written once more, and a checkpoint has to end well before the journal is full.
const SHARE: i64 = 3;
/// A shard with no append for this long is not paced.
const QUIET_MS: i64 = 100;
/// However light the load, one write's worth of work goes ahead this often.
const PATIENCE: Duration = Duration::from_millis(10);
/// A sync, or a write however small, counts as this part of a usual write.
const OPERATIONS_PER_WRITE: usize = 16;

pub(super) struct Pacer {
    /// In bytes. Work starts while it is positive, and may overdraw it.
    credit: Cell<i64>,
    earned_ms: Cell<i64>,
    earned: Event,
    line: Rc<Budget>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            credit: Cell::new(0),
            earned_ms: Cell::new(0),
            earned: Event::default(),
            line: Budget::new(1),
        }
    }
}

impl Pacer {
    /// Credit is not saved up, since it would then be spent in a burst.
    fn grant(&self, bytes: i64) {
        self.credit.update(|credit| credit.min(0) + bytes);
    }
}

impl Store {
    /// After a write that appends were waiting for.
    pub(super) fn earn(&self, bytes: usize) {
        self.pacer.grant(SHARE * bytes as i64);
        self.pacer.earned_ms.set(self.host.now_ms());
        self.pacer.earned.notify();
    }

    fn is_paced(&self) -> bool {
        (self.host.now_ms() - self.pacer.earned_ms.get()).abs() < QUIET_MS
            && !self.journal.is_nearly_full()
    }

    /// Waits for a turn to write `bytes` to the log's segment, or until someone needs them there.
    pub(super) async fn pace_write(&self, log: &Log, bytes: usize) {
        let is_needed = || log.state.borrow().is_awaited() || !self.may_flush(log);
        race(log.changed.until(is_needed), self.pace(bytes)).await;
    }

    pub(super) async fn pace(&self, bytes: usize) {
        let (pacer, usual) = (&self.pacer, self.options.segment_write_bytes);
        let _turn = pacer.line.take(1).await;
        let may_start = || pacer.credit.get() > 0 || !self.is_paced();
        while !may_start() {
            let out_of_patience = async {
                self.host.sleep(PATIENCE).await;
                pacer.grant(usual as i64);
            };
            race(pacer.earned.until(may_start), out_of_patience).await;
        }
        if self.is_paced() {
            let cost = bytes.clamp(usual / OPERATIONS_PER_WRITE, usual);
            pacer.credit.update(|credit| credit - cost as i64);
        }
    }
}
