//! Spreads out the writes that nobody waits for.
//!
//! A sync waits for all that the device has taken before it, so a burst of catching up would show
//! in the latency of appends. Such work is paid for by the writes that appends do wait for.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::io::{Budget, Event, race};
use crate::log::{Log, LogManager};

/// Journalled bytes are written once more, and a checkpoint has to end well before the journal is full.
const CREDIT_PER_BYTE: i64 = 3;
/// A shard with no append for this long is not paced.
const QUIET_MS: i64 = 100;
/// However light the load, a usual write's worth of work goes ahead this often.
const TOP_UP_INTERVAL_MS: i64 = 10;
/// A sync, or a write however small, counts as this part of a usual write.
const OPERATIONS_PER_WRITE: usize = 16;

pub(in crate::log) struct Pacer {
    /// In bytes. Work starts while it is positive, and may overdraw it.
    credit: Cell<i64>,
    earned_ms: Cell<i64>,
    topped_up_ms: Cell<i64>,
    earned: Event,
    /// The tail cache is filling with bytes that are in no segment.
    pub(in crate::log) is_cache_low: Cell<bool>,
    queue: Rc<Budget>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            credit: Cell::new(0),
            earned_ms: Cell::new(0),
            topped_up_ms: Cell::new(0),
            earned: Event::default(),
            is_cache_low: Cell::new(false),
            queue: Budget::new(1),
        }
    }
}

impl Pacer {
    /// Credit is not saved up, since it would then be spent in a burst.
    fn grant(&self, bytes: i64) {
        self.credit.update(|credit| credit.min(0) + bytes);
    }
}

impl LogManager {
    /// Grants credit after a write that appends were waiting for.
    pub(in crate::log) fn earn(&self, bytes: usize) {
        self.pacer.grant(CREDIT_PER_BYTE * bytes as i64);
        self.pacer.earned_ms.set(self.host.now_ms());
        self.pacer.earned.notify();
    }

    /// Suspends pacing while the returned guard lives.
    pub(in crate::log) fn suspend_pacing(&self) -> impl Sized + use<> {
        self.pacer.earned.notify();
        self.journal.membership.suspend_pacing()
    }

    fn is_paced(&self) -> bool {
        (self.host.now_ms() - self.pacer.earned_ms.get()).abs() < QUIET_MS
            && !self.journal.membership.is_unpaced()
            && !self.pacer.is_cache_low.get()
    }

    /// Waits for credit to write `bytes` to the log's segment, or until someone needs them there.
    pub(in crate::log) async fn pace_write(&self, log: &Log, bytes: usize) {
        let is_needed = || log.state.borrow().is_awaited() || !self.may_flush(log);
        race(log.changed.until(is_needed), self.pace(bytes)).await;
    }

    pub(in crate::log) async fn pace(&self, bytes: usize) {
        let (pacer, usual) = (&self.pacer, self.options.segment_write_bytes);
        let _permit = pacer.queue.take(1).await;
        let may_start = || pacer.credit.get() > 0 || !self.is_paced();
        while !may_start() {
            let top_up = async {
                let since = (self.host.now_ms() - pacer.topped_up_ms.get()).abs();
                let left = Duration::from_millis((TOP_UP_INTERVAL_MS - since).max(0) as u64);
                self.host.sleep(left).await;
                pacer.topped_up_ms.set(self.host.now_ms());
                pacer.grant(usual as i64);
            };
            race(pacer.earned.until(may_start), top_up).await;
        }
        if self.is_paced() {
            let cost = bytes.clamp(usual / OPERATIONS_PER_WRITE, usual);
            pacer.credit.update(|credit| credit - cost as i64);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::future::{LocalBoxFuture, join_all};

    use super::*;
    use crate::io::sim::SimHost;
    use crate::io::{BLOCK, Host};
    use crate::log::{
        CheckpointRequest, LogError, Options, OtherShards, SharedEntries, SharedLogState,
    };

    struct Alone;

    impl OtherShards for Alone {
        fn return_entries(&self, _: usize, _: Box<SharedEntries>) {
            unreachable!("there is one shard");
        }

        fn checkpoint(
            &self,
            _: usize,
            _: CheckpointRequest,
        ) -> LocalBoxFuture<'_, Result<(), LogError>> {
            unreachable!("there is one shard");
        }
    }

    /// Pacing reads only `segment_write_bytes` and `journal_bytes`.
    const OPTIONS: Options = Options {
        chunk_bytes: 4 * BLOCK,
        tail_cache_bytes: 16 * BLOCK,
        recent_bytes: 8 * BLOCK,
        cold_cache_bytes: 8 * BLOCK,
        gather_bytes: 16 * BLOCK,
        in_place_bytes_min: BLOCK,
        segment_write_bytes: BLOCK,
        segment_write_depth: 1,
        journal_linger: Duration::ZERO,
        journal_bytes: 17 * BLOCK as u64,
        journal_bypass_bytes: 2000,
        journal_share_bytes: 0,
        journal_overlap_bytes_min: 0,
        read_ahead_bytes: BLOCK,
        compaction_io_bytes: BLOCK,
        index_interval_bytes: 1,
        open_files_max: 2,
        checkpoint_bytes: 50_000,
        checkpoint_interval: Duration::from_secs(60),
        sync_filesystem_logs_min: 1,
        incremental_checkpoint_bytes_min: 0,
    };

    /// When each of `count` usual writes may start, in milliseconds after `prepare`.
    fn starts_ms<T: 'static>(
        count: usize,
        prepare: impl FnOnce(&LogManager, usize) -> T + 'static,
    ) -> Vec<u64> {
        let host = SimHost::new(1, None);
        let disk = Rc::new(host.clone());
        let shared = (SharedLogState::new(1), Rc::new(Alone) as _);
        let log_manager = LogManager::new(disk, "/".into(), 0, OPTIONS, shared);
        let (clock, usual) = (host.clone(), log_manager.options.segment_write_bytes);
        let work = async move {
            clock.sleep(Duration::from_secs(1)).await;
            let _kept = prepare(&log_manager, usual);
            let (began, starts) = (clock.now_us(), RefCell::new(Vec::new()));
            let write = async |_| {
                log_manager.pace(usual).await;
                starts.borrow_mut().push((clock.now_us() - began) / 1000);
            };
            join_all((0..count).map(write)).await;
            starts.take()
        };
        host.run(10_000, work).expect("it ends")
    }

    #[test]
    fn nothing_is_paced_on_a_quiet_shard_or_in_a_hurry() {
        assert_eq!(starts_ms(20, |_, _| ()), [0; 20]);
        let hurried = starts_ms(20, |log_manager, usual| {
            (log_manager.earn(usual), log_manager.suspend_pacing())
        });
        assert_eq!(hurried, [0; 20]);
    }

    #[test]
    fn a_write_pays_for_its_share_and_credit_is_not_saved_up() {
        for writes in [1, 50] {
            let earn = move |log_manager: &LogManager, usual| {
                (0..writes).for_each(|_| log_manager.earn(usual))
            };
            assert_eq!(starts_ms(6, earn), [0, 0, 0, 0, 10, 20]);
        }
    }

    #[test]
    fn all_goes_ahead_once_appends_have_stopped() {
        let starts = starts_ms(100, |log_manager, usual| log_manager.earn(usual));
        assert_eq!(starts.last(), Some(&(QUIET_MS as u64)));
    }
}
