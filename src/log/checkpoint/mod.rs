//! A checkpoint syncs every log's segments, and stores their manifests in one file. The journal that
//! came before it is freed once the other shards with entries there have stored checkpoints too.
//!
//! With many partitions or producers, the manifests can outweigh the records since the last
//! checkpoint. Then only the offsets that changed are appended, and recovery scans further.

mod format;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};

use self::format::Section;
pub(super) use self::format::{Checkpoint, INCREMENT_MAGIC, MAGIC, Progress};
use super::manager::LOGS_AT_ONCE;
use super::{Log, LogError, LogManager, Position, layout};
use crate::io::{Budget, Put, replace_file, yield_now};
use crate::metrics::{self, Counter};
#[cfg(test)]
use crate::planted::{Bug, is_planted};

/// A shard that falls idle checkpoints early, but no more often than this.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
const MANIFESTS_PER_YIELD: usize = 128;

/// A large checkpoint file is replaced once the logs have grown by this many times its size, or by
/// this many times `checkpoint_bytes`.
const APPENDS_PER_REWRITE: u64 = 8;

/// The shard's checkpoint file.
#[derive(Clone, Copy, Default)]
struct StoredFile {
    first_section_bytes: u64,
    len: u64,
    /// To the logs, since the first section.
    appended_bytes: u64,
}

/// A log's entry, and how far the log must be synced before that may be stored.
struct Target {
    log: Rc<Log>,
    progress: Progress,
    end: Option<Position>,
    entry: Range<usize>,
}

impl Target {
    fn unsynced_end(&self) -> Option<Position> {
        let state = self.log.state.borrow();
        // Truncation syncs all that came before it.
        (self.end).filter(|end| {
            state.generation == self.progress.generation && state.synced.position < *end
        })
    }
}

pub(super) struct Checkpointer {
    pub(super) start_count: Cell<u64>,
    /// Where replay would start.
    pub(super) last_sequence: Cell<u64>,
    /// How many checkpoints have begun, and the number of the last that was stored.
    pub(super) begun: Cell<u64>,
    stored: Cell<u64>,
    storing: Rc<Budget>,
    /// Its holder waits for other shards, which need only their own `storing`. So no cycle forms.
    freeing: Rc<Budget>,
    requested: Cell<bool>,
    bytes_since: Cell<u64>,
    file: Cell<StoredFile>,
    /// The next checkpoint must not mention a log that is gone.
    must_rewrite: Cell<bool>,
}

impl Default for Checkpointer {
    fn default() -> Self {
        Self {
            start_count: Cell::new(0),
            last_sequence: Cell::new(0),
            begun: Cell::new(0),
            stored: Cell::new(0),
            storing: Budget::new(1),
            freeing: Budget::new(1),
            requested: Cell::new(false),
            bytes_since: Cell::new(0),
            file: Cell::default(),
            must_rewrite: Cell::new(true),
        }
    }
}

/// What one shard asks of another that it has shared journal writes with.
#[derive(Clone, Copy)]
pub(crate) enum CheckpointRequest {
    /// Store a checkpoint with a higher number than this.
    StoreAfter(u64),
    /// Free the journal of this shard's entries.
    FreeEntriesOf(usize),
}

impl LogManager {
    pub(super) fn count_towards_checkpoint(self: &Rc<Self>, bytes: usize) {
        self.checkpointer
            .bytes_since
            .update(|since| since + bytes as u64);
        self.checkpointer.file.update(|file| StoredFile {
            appended_bytes: file.appended_bytes + bytes as u64,
            ..file
        });
        if self.checkpointer.bytes_since.get() >= self.options.checkpoint_bytes {
            self.request_checkpoint();
        }
    }

    /// Starts one if an interval has ended in this span of the shard's uptime.
    pub(super) fn checkpoint_if_due(self: &Rc<Self>, uptime: Range<Duration>, is_idle: bool) {
        let has_ended = |interval: Duration| {
            uptime.start.as_nanos() / interval.as_nanos()
                < uptime.end.as_nanos() / interval.as_nanos()
        };
        let is_due =
            has_ended(self.options.checkpoint_interval) || (is_idle && has_ended(IDLE_INTERVAL));
        if is_due && self.checkpointer.bytes_since.get() > 0 {
            self.request_checkpoint();
        }
    }

    /// Starts a checkpoint unless one is under way; the caller asks again if it still needs one.
    /// False if one that was requested earlier is still under way.
    pub(super) fn request_checkpoint(self: &Rc<Self>) -> bool {
        let is_new = !self.checkpointer.requested.get();
        if is_new && !self.has_failed() {
            self.checkpointer.requested.set(true);
            let log_manager = self.clone();
            self.host.spawn(Box::pin(async move {
                // A failure is logged where it happens.
                let _ = log_manager.free_journal(None).await;
                log_manager.checkpointer.requested.set(false);
                log_manager.journal.changed.notify();
            }));
        }
        is_new
    }

    /// Takes all manifests at the start, so that a log which is written meanwhile need not be
    /// written again.
    async fn take_manifests(&self, section: &mut Section, is_first: bool) -> Vec<Target> {
        let mut targets = Vec::new();
        for (count, log) in (1..).zip(self.all_logs()) {
            if count % MANIFESTS_PER_YIELD == 0 {
                yield_now().await;
            }
            let state = log.state.borrow();
            let progress = Progress {
                generation: state.generation,
                segments: (
                    state.segments.active().base_offset,
                    state.segments.compacted_until,
                    state.segments.tombstones_due_ms,
                ),
                next_offset: state.segments.next_offset,
                high_watermark: log.observer.high_watermark(),
            };
            let end = state
                .frozen
                .is_none()
                .then(|| state.segments.end().position);
            let entry = match state.checkpointed.filter(|_| !is_first) {
                Some(before) if before == progress || end.is_none() => continue,
                Some(before)
                    if (before.generation, before.segments)
                        == (progress.generation, progress.segments) =>
                {
                    section.add_watermarks(log.id, progress)
                }
                _ => section.add_manifest(&log.manifest()),
            };
            drop(state);
            targets.push(Target {
                log,
                progress,
                end,
                entry,
            });
        }
        targets
    }

    fn is_rewrite_due(&self) -> bool {
        let StoredFile {
            first_section_bytes,
            len,
            appended_bytes,
        } = self.checkpointer.file.get();
        self.checkpointer.must_rewrite.take()
            || first_section_bytes < self.options.incremental_checkpoint_bytes_min as u64
            || len >= 2 * first_section_bytes
            || appended_bytes
                >= APPENDS_PER_REWRITE * first_section_bytes.max(self.options.checkpoint_bytes)
    }

    /// Afterwards no journal holds an entry that this shard made before, and its checkpoint has only
    /// the logs that it still owns.
    pub(crate) async fn checkpoint(self: &Rc<Self>) -> Result<(), LogError> {
        let (_unpaced, membership) = (self.suspend_pacing(), &self.journal.membership);
        self.commits_ended().await;
        self.checkpointer.must_rewrite.set(true);
        self.free_journal(None).await?;
        let request = CheckpointRequest::FreeEntriesOf(self.shard);
        let writers = membership.writers.borrow().clone();
        let asked = writers
            .into_iter()
            .map(|it| membership.others.checkpoint(it, request));
        join_all(asked).await.into_iter().collect()
    }

    pub(crate) async fn checkpoint_for(
        self: &Rc<Self>,
        request: CheckpointRequest,
    ) -> Result<(), LogError> {
        match request {
            CheckpointRequest::StoreAfter(number) => self.store_checkpoint(number).await,
            CheckpointRequest::FreeEntriesOf(shard) => self.free_journal(Some(shard)).await,
        }
    }

    /// With `only_for`, does nothing unless the journal holds that shard's entries.
    async fn free_journal(self: &Rc<Self>, only_for: Option<usize>) -> Result<(), LogError> {
        let (checkpointer, membership) = (&self.checkpointer, &self.journal.membership);
        let _permit = checkpointer.freeing.take(1).await;
        let is_needless = |shard| !membership.held.borrow().contains_key(&shard);
        if only_for.is_some_and(is_needless) && !self.journal.is_disabled() {
            return Ok(());
        }
        checkpointer.bytes_since.set(0);
        // Every manifest is taken later, so the checkpoints cover all entries before this.
        let (replay_from, held) = (self.journal.head(), membership.held.take());
        #[cfg(test)]
        let held = if is_planted(Bug::FreeJournalAlone) {
            Default::default()
        } else {
            held
        };
        let ask = |(shard, number)| {
            membership
                .others
                .checkpoint(shard, CheckpointRequest::StoreAfter(number))
        };
        let own = self.store_checkpoint(checkpointer.begun.get());
        let (own, others) = join(own, join_all(held.into_iter().map(ask))).await;
        own?;
        if others.iter().any(Result::is_err) && !self.journal.is_disabled() {
            tracing::warn!(
                shard = self.shard,
                "the journal holds records of a shard that has failed. Until the broker is restarted, appends go straight to segments, which is slower"
            );
            self.journal.disable();
        }
        if self.journal.is_disabled() {
            return Err(LogError::Offline);
        }
        self.check(self.update_header(|it| it.replay_from = replay_from).await)?;
        checkpointer.last_sequence.set(replay_from.sequence);
        self.journal.free_before(replay_from);
        Ok(())
    }

    /// Does nothing if one with a higher number than `after` has been stored.
    async fn store_checkpoint(self: &Rc<Self>, after: u64) -> Result<(), LogError> {
        let checkpointer = &self.checkpointer;
        let _permit = checkpointer.storing.take(1).await;
        if checkpointer.stored.get() > after {
            return Ok(());
        }
        checkpointer.begun.update(|count| count + 1);
        let replay_from = self.journal.head();

        let is_first = self.is_rewrite_due();
        if is_first {
            checkpointer.file.take();
        }
        let mut section = Section::new(is_first, self.journal.nonce, replay_from);
        let mut targets = self.take_manifests(&mut section, is_first).await;
        // All writes come before all syncs, so that one filesystem commit serves many logs. Either
        // fails only for a removed log, or when the log manager has failed.
        let each = || stream::iter(&targets);
        let write = async |target: &Target| {
            if let Some(end) = target.unsynced_end() {
                self.catch_up(&target.log, end);
                let _ = self.until_flushed(&target.log, end, false).await;
            }
        };
        each().for_each_concurrent(LOGS_AT_ONCE, write).await;
        let unsynced = targets.iter().filter(|it| it.unsynced_end().is_some());
        let unsynced = Vec::from_iter(unsynced.map(|it| &it.log));
        if unsynced.len() >= self.options.sync_filesystem_logs_min {
            self.try_sync_all(unsynced).await;
        }
        let sync = async |target: &Target| {
            if target.unsynced_end().is_some() {
                self.pace(0).await;
            }
            if let Some(end) = target.unsynced_end() {
                let _ = self.flush(&target.log, end, true).await;
            }
        };
        each().for_each_concurrent(LOGS_AT_ONCE, sync).await;
        self.check(Ok(()))?;

        targets.retain(|it| !it.log.is_removed());
        let bytes = section.finish(targets.iter().map(|it| it.entry.clone()));
        let position = checkpointer.file.get().len;
        let len = position + bytes.len() as u64;
        let path = layout::checkpoint(&self.data_dir, checkpointer.start_count.get(), self.shard);
        let on_disk = async {
            (self.update_header(|it| it.checkpoint_begun = replay_from.sequence)).await?;
            match is_first {
                true => replace_file(&*self.host, &path, bytes).await,
                false => self.host.put(path, Put::At(position), bytes).await,
            }
        };
        self.check(on_disk.await)?;
        checkpointer.file.update(|file| StoredFile {
            first_section_bytes: if is_first {
                len
            } else {
                file.first_section_bytes
            },
            len,
            ..file
        });
        for Target { log, progress, .. } in targets {
            log.state.borrow_mut().checkpointed = Some(progress);
        }
        checkpointer.stored.set(checkpointer.begun.get());
        metrics::add(Counter::Checkpoints, 1);
        Ok(())
    }
}
