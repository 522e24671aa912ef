//! Start-up: from whatever a crash left, to logs that are synced and exact.
//!
//! After one [`Recovery::load_checkpoints`], every shard runs these steps, and all finish
//! one before any starts the next:
//!
//! 1. [`Recovery::find`] picks the newest manifest of each of its logs.
//! 2. [`Recovery::replay`] reads the journals, whoever wrote them.
//! 3. [`Recovery::open`] copies their entries into each log, scans it past its manifest, and
//!    checkpoints.
//! 4. [`Recovery::finish`] invalidates the old journals and checkpoints.
//!
//! Each step can be repeated, so a crash in any of them loses nothing.

pub(super) mod journals;
pub(super) mod locate;
pub(super) mod open;
mod patches;
mod replay;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::{StreamExt, TryStreamExt, stream};

pub(crate) use self::journals::check_journals;
use self::patches::Patches;
use super::checkpoint::Checkpoint;
use super::journal::Cursor;
use super::manager::LOGS_AT_ONCE;
use super::manifest::Manifest;
use super::superblock::{JournalEnds, Superblock, refusal};
use super::{Log, LogId, LogManager, Observer, Policy, Position, layout};
use crate::codec::encoding::Malformed;
use crate::wire::{Offset, Uuid};

/// A log that a shard is to own.
#[derive(Clone)]
pub(crate) struct Assigned {
    pub(crate) id: LogId,
    pub(crate) dir_name: String,
    pub(crate) policy: Policy,
    pub(crate) observer: Rc<dyn Observer>,
}

/// A log's directory, and the manifest that its recovery starts from.
struct Located {
    dir: PathBuf,
    manifest: Manifest,
    /// What is wrong with the directory's own manifest, which alone records a new start or generation.
    fault: Option<Malformed>,
    /// The highest high watermark in the journals.
    high_watermark: Offset,
    /// Where its bytes in a damaged journal write may end.
    synced_position: Option<Position>,
    /// What the journals hold for it, less what has been written to its segments.
    patches: Patches,
}

/// What the shards share while they recover.
pub(crate) struct Recovery {
    shards: usize,
    pub(crate) start_count: u64,
    accepts_loss: bool,
    deleted_topics: BTreeSet<Uuid>,
    /// The shard numbers of the journals on disk.
    journals: Vec<usize>,
    /// Where to start in the journal with a given nonce.
    replay_from: BTreeMap<u64, Cursor>,
    old_checkpoints: Vec<PathBuf>,
    stored_ends: JournalEnds,
    found_ends: Mutex<JournalEnds>,
    checkpointed: Mutex<BTreeMap<LogId, Manifest>>,
    located: Mutex<BTreeMap<LogId, Located>>,
    /// The memory of all their patches. When it runs out, one shard at a time applies them.
    patch_bytes: AtomicUsize,
    is_applying: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Recovery {
    /// Reads the checkpoints, and clears away what is left of `deleted_topics` and of partitions
    /// that have `moved_away`. `dir_names` are those of all partitions that this node should hold.
    pub(crate) async fn load_checkpoints(
        log_manager: &Rc<LogManager>,
        (shards, superblock): (usize, &Superblock),
        dir_names: &BTreeSet<String>,
        deleted_topics: BTreeSet<Uuid>,
        moved_away: &dyn Fn(LogId) -> bool,
    ) -> io::Result<Self> {
        let (host, data_dir) = (&*log_manager.host, &log_manager.data_dir);
        let (journal_dir, trash_dir) = (
            data_dir.join(layout::JOURNAL_DIR),
            data_dir.join(layout::TRASH_DIR),
        );
        host.create_dir(journal_dir.clone()).await?;
        host.create_dir(trash_dir.clone()).await?;
        host.sync_dir(data_dir.clone()).await?;
        for entry in host.list(trash_dir.clone()).await?.unwrap_or_default() {
            log_manager.remove_in_background(trash_dir.join(entry.name));
        }
        let is_obsolete = |id: LogId| deleted_topics.contains(&id.topic) || moved_away(id);
        locate::sweep_unlisted(log_manager, dir_names, is_obsolete).await?;

        let mut recovery = Self {
            shards,
            start_count: superblock.start_count.saturating_add(1),
            accepts_loss: superblock.accepts_loss,
            deleted_topics,
            journals: Vec::new(),
            replay_from: BTreeMap::new(),
            old_checkpoints: Vec::new(),
            stored_ends: superblock.journal_ends.clone(),
            found_ends: Mutex::default(),
            checkpointed: Mutex::default(),
            located: Mutex::default(),
            patch_bytes: AtomicUsize::new(0),
            is_applying: AtomicBool::new(false),
        };
        for entry in host.list(journal_dir.clone()).await?.unwrap_or_default() {
            recovery.journals.extend(layout::journal_shard(&entry.name));
            let Some(start_count) = layout::checkpoint_start_count(&entry.name) else {
                continue;
            };
            let file = journal_dir.join(&entry.name);
            recovery.start_count = recovery.start_count.max(start_count.saturating_add(1));
            recovery.old_checkpoints.push(file.clone());
            if !entry.name.ends_with(".new")
                && let Ok(checkpoint) =
                    Checkpoint::decode(&host.get(file).await?.unwrap_or_default())
            {
                recovery.absorb(checkpoint);
            }
        }
        Ok(recovery)
    }

    fn absorb(&mut self, checkpoint: Checkpoint) {
        self.replay_from
            .insert(checkpoint.nonce, checkpoint.replay_from);
        let mut known = lock(&self.checkpointed);
        (checkpoint.manifests.into_values()).for_each(|it| it.merge_into(&mut known));
    }

    pub(crate) async fn find(
        &self,
        log_manager: &Rc<LogManager>,
        logs: &[Assigned],
    ) -> io::Result<()> {
        let find = async |log: &Assigned| {
            let checkpointed = lock(&self.checkpointed).remove(&log.id);
            let located =
                locate::locate(log_manager, log, checkpointed, &self.deleted_topics).await?;
            lock(&self.located).insert(log.id, located);
            Ok::<_, io::Error>(())
        };
        stream::iter(logs)
            .map(find)
            .buffer_unordered(LOGS_AT_ONCE)
            .try_collect::<()>()
            .await?;
        log_manager
            .host
            .sync_dir(log_manager.data_dir.clone())
            .await
    }

    pub(crate) async fn replay(&self, log_manager: &Rc<LogManager>) -> io::Result<()> {
        for journal in self
            .journals
            .iter()
            .filter(|journal| *journal % self.shards == log_manager.shard)
        {
            match replay::replay(self, log_manager, *journal).await {
                Err(damage) if damage.kind() == io::ErrorKind::InvalidData => {
                    if !self.accepts_loss {
                        return Err(refusal(damage.to_string()));
                    }
                    tracing::warn!("loss accepted: {damage}");
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Returns the logs in the order given. A damaged one is offline; it does not stop the others.
    pub(crate) async fn open(
        &self,
        log_manager: &Rc<LogManager>,
        logs: &[Assigned],
    ) -> io::Result<Vec<Rc<Log>>> {
        let fault = (self.stored_ends).fault_in(&log_manager.data_dir, &lock(&self.found_ends));
        if let Some(fault) = fault.filter(|_| !self.accepts_loss) {
            return Err(refusal(fault));
        }
        let open = async |log: &Assigned| {
            let located = lock(&self.located)
                .remove(&log.id)
                .expect("`find` was given the same logs");
            open::open(log_manager, log, located).await
        };
        let opened = stream::iter(logs)
            .map(open)
            .buffered(LOGS_AT_ONCE)
            .try_collect()
            .await?;
        log_manager.cold.release();
        log_manager.checkpointer.start_count.set(self.start_count);
        log_manager.checkpoint().await.map_err(|_| {
            io::Error::other("cannot write a checkpoint; the cause is logged above")
        })?;
        Ok(opened)
    }

    pub(crate) async fn finish(&self, log_manager: &Rc<LogManager>) -> io::Result<()> {
        if log_manager.shard == 0 {
            let surplus = self
                .journals
                .iter()
                .filter(|journal| **journal >= self.shards);
            let surplus = surplus.map(|journal| layout::journal(&log_manager.data_dir, *journal));
            for file in surplus.chain(self.old_checkpoints.iter().cloned()) {
                log_manager.host.remove(file).await?;
            }
        }
        // This syncs the directory, so the removals above are durable too.
        log_manager.start_journal().await?;
        log_manager
            .host
            .spawn(Box::pin(log_manager.clone().run_maintenance()));
        Ok(())
    }
}
