//! A checkpoint syncs every log's segments, stores their manifests in one file,
//! and only then frees the journal that came before it.

use std::cell::Cell;
use std::rc::Rc;

use bytes::{Buf, BufMut};
use futures_util::{StreamExt, stream};

use super::journal::Cursor;
use super::manager::LOGS_AT_ONCE;
use super::manifest::Manifest;
use super::{Log, LogError, LogManager, Position, layout};
use crate::codec::encoding::{self, Malformed};
use crate::io::{Budget, replace_file, yield_now};
use crate::metrics::{self, Counter};

pub(super) const MAGIC: [u8; 4] = *b"RMcp";
/// A shard that falls idle checkpoints early, but no more often than this.
const IDLE_INTERVAL_MS: i64 = 5000;
const MANIFESTS_PER_YIELD: usize = 128;

/// A checkpoint file's contents.
pub(super) struct Checkpoint {
    /// Names the journal, and the run of it, that `replay_from` is in.
    pub(super) nonce: u64,
    pub(super) replay_from: Cursor,
    pub(super) manifests: Vec<Manifest>,
}

impl Checkpoint {
    pub(super) fn decode(mut file: &[u8]) -> Result<Self, Malformed> {
        let body = &mut encoding::unseal(&mut file, MAGIC)?;
        let nonce = body.try_get_u64()?;
        let replay_from = Cursor {
            sequence: body.try_get_u64()?,
            distance: body.try_get_u64()?,
        };
        let mut manifests = Vec::new();
        while !body.is_empty() {
            manifests.push(Manifest::decode(body)?);
        }
        Ok(Self {
            nonce,
            replay_from,
            manifests,
        })
    }
}

/// A log's manifest, and how far the log must be synced before that may be stored.
struct Target {
    log: Rc<Log>,
    generation: u32,
    end: Option<Position>,
    manifest: Vec<u8>,
}

impl Target {
    fn unsynced_end(&self) -> Option<Position> {
        let state = self.log.state.borrow();
        // Truncation syncs all that came before it.
        (self.end).filter(|end| state.generation == self.generation && state.synced.position < *end)
    }
}

pub(super) struct Checkpointer {
    pub(super) start_count: Cell<u64>,
    /// Where the last checkpoint's replay would start.
    pub(super) last_sequence: Cell<u64>,
    lock: Rc<Budget>,
    requested: Cell<bool>,
    bytes_since: Cell<u64>,
    last_started_ms: Cell<i64>,
}

impl Default for Checkpointer {
    fn default() -> Self {
        Self {
            start_count: Cell::new(0),
            last_sequence: Cell::new(0),
            lock: Budget::new(1),
            requested: Cell::new(false),
            bytes_since: Cell::new(0),
            last_started_ms: Cell::new(0),
        }
    }
}

impl LogManager {
    pub(super) fn count_towards_checkpoint(self: &Rc<Self>, bytes: usize) {
        self.checkpointer
            .bytes_since
            .update(|since| since + bytes as u64);
        if self.checkpointer.bytes_since.get() >= self.options.checkpoint_bytes {
            self.request_checkpoint();
        }
    }

    pub(super) fn checkpoint_if_old(self: &Rc<Self>, is_idle: bool) {
        let interval_ms = self.options.checkpoint_interval.as_millis() as i64;
        let interval_ms = if is_idle {
            interval_ms.min(IDLE_INTERVAL_MS)
        } else {
            interval_ms
        };
        let age_ms = (self.host.now_ms() - self.checkpointer.last_started_ms.get()).abs();
        if self.checkpointer.bytes_since.get() > 0 && age_ms >= interval_ms {
            self.request_checkpoint();
        }
    }

    /// Starts a checkpoint unless one is under way; the caller asks again if it still needs one.
    pub(super) fn request_checkpoint(self: &Rc<Self>) {
        if !self.has_failed() && !self.checkpointer.requested.replace(true) {
            let log_manager = self.clone();
            self.host.spawn(Box::pin(async move {
                // A failure is logged where it happens.
                let _ = log_manager.paced_checkpoint().await;
                log_manager.checkpointer.requested.set(false);
                log_manager.journal.space.notify();
            }));
        }
    }

    /// Takes all manifests at the start, so that a log which is written meanwhile need not be
    /// written again.
    async fn take_manifests(&self) -> Vec<Target> {
        let mut targets = Vec::new();
        for log in self.all_logs() {
            let (manifest, mut encoded) = (log.manifest(), Vec::new());
            manifest.encode(&mut encoded);
            let is_current = log.state.borrow().frozen.is_none();
            targets.push(Target {
                log,
                generation: manifest.generation,
                end: is_current.then(|| manifest.segments.end().position),
                manifest: encoded,
            });
            if targets.len() % MANIFESTS_PER_YIELD == 0 {
                yield_now().await;
            }
        }
        targets
    }

    pub(crate) async fn checkpoint(self: &Rc<Self>) -> Result<(), LogError> {
        let _unpaced = self.pacer.suspend();
        self.paced_checkpoint().await
    }

    async fn paced_checkpoint(self: &Rc<Self>) -> Result<(), LogError> {
        let checkpointer = &self.checkpointer;
        let _permit = checkpointer.lock.take(1).await;
        checkpointer.bytes_since.set(0);
        checkpointer.last_started_ms.set(self.host.now_ms());
        // Every manifest below is taken later, so it covers all entries before this.
        let replay_from = self.journal.head();

        let targets = self.take_manifests().await;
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

        let mut bytes = Vec::new();
        encoding::seal(&mut bytes, MAGIC, |out| {
            out.put_u64(self.journal.nonce);
            out.put_u64(replay_from.sequence);
            out.put_u64(replay_from.distance);
            for target in targets.iter().filter(|it| !it.log.is_removed()) {
                out.put_slice(&target.manifest);
            }
        });
        let path = layout::checkpoint(&self.data_dir, checkpointer.start_count.get(), self.shard);
        let on_disk = async {
            (self.update_header(|it| it.checkpoint_begun = replay_from.sequence)).await?;
            replace_file(&*self.host, &path, bytes).await?;
            self.update_header(|it| it.replay_from = replay_from).await
        };
        self.check(on_disk.await)?;
        checkpointer.last_sequence.set(replay_from.sequence);
        self.journal.free_before(replay_from);
        metrics::add(Counter::Checkpoints, 1);
        Ok(())
    }
}
