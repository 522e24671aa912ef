//! The log manager: the caches, journal and background tasks that one shard's logs share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::checkpoint::Checkpointer;
use super::journal::Journal;
use super::journal::group::Membership;
use super::read::cold_cache::ColdCache;
use super::remote::RemoteStorage;
use super::segment::files::OpenFiles;
use super::write::pace::Pacer;
use super::write::tail_cache::TailCache;
use super::{Log, LogError, LogId, Options, OtherShards, SharedLogState};
use crate::io::{Arena, Budget, Event, Host, is_out_of_space, now, race};
use crate::wire::Offset;

const TICK: Duration = Duration::from_secs(1);
/// After this long without appends or cold reads, the caches go back to the system.
const IDLE_TICKS_BEFORE_RELEASE: u32 = 10;
/// How long after a cold read the tail cache may still grow to its limit.
const LAGGING_TICKS: u32 = 600;
const TICKS_PER_FILE_SWEEP: u64 = 60;
/// Replies on other shards release chunks without notice, so a wait for room polls this often.
const ROOM_RECHECK: Duration = Duration::from_millis(2);
const SPACE_RECHECK: Duration = Duration::from_millis(100);
/// How many logs are opened, flushed or closed concurrently.
pub(super) const LOGS_AT_ONCE: usize = 16;

pub(crate) struct LogManager {
    pub(super) host: Rc<dyn Host>,
    pub(super) data_dir: PathBuf,
    pub(super) shard: usize,
    pub(super) options: Options,
    pub(super) logs: RefCell<BTreeMap<LogId, Rc<Log>>>,
    pub(super) cache: RefCell<TailCache>,
    pub(super) cold: ColdCache,
    pub(crate) remote: Rc<RemoteStorage>,
    /// Whole blocks for gathered segment writes and journal writes.
    pub(super) scratch: RefCell<Arena>,
    pub(super) gather_memory: Rc<Budget>,
    pub(super) write_slots: Rc<Budget>,
    pub(super) files: RefCell<OpenFiles>,
    pub(super) journal: Journal,
    pub(super) checkpointer: Checkpointer,
    pub(super) pacer: Pacer,
    /// Fires when a write ends, which may make room in the tail cache.
    pub(super) progress: Event,
    pub(super) node: Arc<SharedLogState>,
    serials: Cell<u64>,
    failed: Cell<bool>,
    is_closing: Cell<bool>,
    was_active: Cell<bool>,
    /// Counts down from the last cold read.
    lagging_ticks: Cell<u32>,
    /// The option, less what other uses of memory need.
    pub(super) tail_cache_bytes_max: Cell<usize>,
}

impl LogManager {
    /// The log manager is usable once [`super::Recovery`] has run on it.
    pub(crate) fn new(
        host: Rc<dyn Host>,
        data_dir: PathBuf,
        shard: usize,
        options: Options,
        (node, others): (Arc<SharedLogState>, Rc<dyn OtherShards>),
    ) -> Rc<Self> {
        Rc::new(Self {
            data_dir,
            shard,
            logs: RefCell::default(),
            cache: RefCell::new(TailCache::new(&options)),
            cold: ColdCache::new(host.clone(), &options),
            remote: RemoteStorage::new(host.clone(), &options),
            scratch: RefCell::new(Arena::new(options.chunk_bytes, options.gather_bytes)),
            gather_memory: Budget::new(options.gather_bytes),
            write_slots: Budget::new(options.segment_write_depth),
            files: RefCell::default(),
            journal: Journal::new(
                host.random(),
                &options,
                Membership::new(shard, &node, others),
            ),
            checkpointer: Checkpointer::default(),
            pacer: Pacer::default(),
            progress: Event::default(),
            node,
            serials: Cell::new(0),
            failed: Cell::new(false),
            is_closing: Cell::new(false),
            was_active: Cell::new(false),
            lagging_ticks: Cell::new(0),
            tail_cache_bytes_max: Cell::new(options.tail_cache_bytes),
            host,
            options,
        })
    }

    pub(crate) fn tail_cache_bytes(&self) -> usize {
        self.cache.borrow().bytes()
    }

    pub(crate) async fn wait_for_room(self: &Rc<Self>, bytes: usize) {
        while !self.make_room(bytes) {
            race(
                self.progress.until(|| self.make_room(bytes)),
                self.host.sleep(ROOM_RECHECK),
            )
            .await;
        }
    }

    pub(super) fn next_serial(&self) -> u64 {
        self.serials.update(|serial| serial + 1);
        self.serials.get()
    }

    /// Invalidates what the caches hold of a log's files.
    pub(super) fn renew_serial(&self, log: &Log) -> u64 {
        let serial = self.next_serial();
        let old = std::mem::replace(&mut log.state.borrow_mut().serial, serial);
        self.files.borrow_mut().close_before(old, Offset::MAX);
        serial
    }

    /// Whether clients have appended or read from disk since the last tick.
    pub(crate) fn is_busy(&self) -> bool {
        self.was_active.get()
    }

    pub(super) fn all_logs(&self) -> Vec<Rc<Log>> {
        self.logs.borrow().values().cloned().collect()
    }

    pub(super) fn note_appended(self: &Rc<Self>, bytes: usize) {
        self.was_active.set(true);
        self.count_towards_checkpoint(bytes);
    }

    pub(super) fn note_cold_read(&self) {
        self.was_active.set(true);
        self.lagging_ticks.set(LAGGING_TICKS);
    }

    pub(super) fn has_lagging_readers(&self) -> bool {
        self.lagging_ticks.get() > 0
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.get()
    }

    /// Whether the log must refuse new records until the disk has space.
    pub(crate) fn is_full_for(&self, log: &Log) -> bool {
        self.host.spare_bytes() == 0 && !log.state.borrow().policy.uses_reserve
    }

    /// Handles a failed allocation, which loses no data. If the disk was full, returns when it is
    /// worth retrying.
    pub(super) async fn wait_for_space(&self, error: io::Error) -> io::Result<()> {
        if !is_out_of_space(&error) {
            return Err(error);
        }
        if !self.host.release_ballast().await? {
            if self.is_closing.get() {
                return Err(error);
            }
            self.host.sleep(SPACE_RECHECK).await;
        }
        Ok(())
    }

    /// Fails all of this shard's logs on an I/O error. A failed write or sync is never retried: a
    /// second try can succeed with the data gone. The journal stays as it is, so a restart recovers
    /// all that was acknowledged.
    pub(super) fn fail_on_error(&self, outcome: io::Result<()>) {
        let Err(error) = outcome else { return };
        if !self.failed.replace(true) {
            tracing::error!(
                shard = self.shard,
                "{error}. This shard's partitions refuse appends until the disk is fixed and the broker restarted"
            );
            for log in self.all_logs() {
                log.observer.stopped(LogError::Offline);
                log.changed.notify();
            }
            self.journal.disable();
            self.progress.notify();
        }
    }

    pub(super) fn check(&self, outcome: io::Result<()>) -> Result<(), LogError> {
        self.fail_on_error(outcome);
        if self.has_failed() {
            Err(LogError::Offline)
        } else {
            Ok(())
        }
    }

    /// Shrinks both caches in proportion while the node is short of memory, and lets them grow again.
    fn fit_caches(self: &Rc<Self>) {
        let Options {
            tail_cache_bytes: tail,
            cold_cache_bytes: cold,
            chunk_bytes,
            ..
        } = self.options;
        let shortfall =
            self.journal.membership.others.memory_shortfall() + self.remote.memory_bytes();
        let kept_percent = 100 - (100 * shortfall).div_ceil(tail + cold).min(100);
        let fitted = |bytes: usize, chunks_min| {
            (bytes * kept_percent / 100).max(bytes.min(chunks_min * chunk_bytes))
        };
        self.cold.set_bytes_max(fitted(cold, 2));
        self.tail_cache_bytes_max.set(fitted(tail, 3));
        if shortfall > 0 {
            self.make_room(0);
        }
    }

    pub(super) async fn run_maintenance(self: Rc<Self>) {
        let (started, period) = (now(), TICK.min(self.options.checkpoint_interval));
        let mut idle_ticks = 0;
        for tick in 1.. {
            // The shards tick in step, so that one checkpoint of each serves all their journals.
            let before = now() - started;
            let since_tick = Duration::from_nanos((before.as_nanos() % period.as_nanos()) as u64);
            self.host.sleep(period - since_tick).await;
            idle_ticks = if self.was_active.take() {
                0
            } else {
                idle_ticks + 1
            }
            .min(IDLE_TICKS_BEFORE_RELEASE);
            self.lagging_ticks.update(|ticks| ticks.saturating_sub(1));
            self.checkpoint_if_due(before..now() - started, idle_ticks > 0);
            if idle_ticks == IDLE_TICKS_BEFORE_RELEASE {
                self.cache.borrow_mut().release();
                self.cold.release();
                self.scratch.borrow_mut().release();
            }
            self.fit_caches();
            self.return_descriptors();
            self.cache.borrow_mut().forget_removed();
            if tick % TICKS_PER_FILE_SWEEP == 0 {
                self.files.borrow_mut().close_idle();
            }
        }
    }

    /// Syncs everything and leaves each segment at its exact length. Returns the sequence number at
    /// which the journal ends.
    pub(crate) async fn close(self: &Rc<Self>) -> Result<u64, LogError> {
        self.is_closing.set(true);
        for log in self.all_logs() {
            let _permit = log.maintenance.take(1).await;
            log.state.borrow_mut().paused = true;
        }
        self.checkpoint().await?;
        let seal = async |log: Rc<Log>| {
            log.flush_tasks_ended().await;
            self.seal(&log).await
        };
        let sealed = stream::iter(self.all_logs())
            .map(seal)
            .buffer_unordered(LOGS_AT_ONCE)
            .try_collect();
        self.check(sealed.await)?;
        Ok(self.checkpointer.last_sequence.get())
    }
}
