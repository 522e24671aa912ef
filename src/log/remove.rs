//! Removing a whole log, and replacing one with an empty successor.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::manifest::Manifest;
use super::state::{Route, State};
use super::{Log, LogError, LogManager, layout};
use crate::wire::Offset;

impl LogManager {
    /// Stops the log, and returns once no task works on its files.
    async fn stop_and_drain(&self, log: &Rc<Log>) {
        log.stop(LogError::Removed);
        self.logs.borrow_mut().remove(&log.id);
        self.cache.borrow_mut().has_removed = true;
        // The cache may now evict its bytes, so the journal must not read them.
        log.state.borrow_mut().route(Route::Segment);
        // A task still at work could create a file in a successor's directory.
        let _permit = log.maintenance.take(1).await;
        log.flush_tasks_ended().await;
        self.files
            .borrow_mut()
            .close_before(log.state.borrow().serial, Offset::MAX);
        self.progress.notify();
    }

    /// Durably removes a partition's directory. Its files are deleted in the background.
    pub(crate) async fn remove(self: &Rc<Self>, log: &Rc<Log>) -> io::Result<()> {
        self.stop_and_drain(log).await;
        let successor = log.state.borrow().generation + 1;
        self.node.first_generation.fetch_max(successor, Relaxed);
        self.discard_dir(&log.dir).await
    }

    /// Durably replaces a log with an empty one that starts at `offset`. `observed` is called once
    /// no task works on the old one, and gives the observer's new state. The old files are kept if
    /// the log is damaged, or `may_be_last_copy` of some records.
    pub(crate) async fn truncate_fully_and_start_at(
        self: &Rc<Self>,
        old: &Rc<Log>,
        (offset, may_be_last_copy): (Offset, bool),
        observed: impl FnOnce() -> Vec<u8>,
    ) -> Result<Rc<Log>, LogError> {
        self.check(Ok(()))?;
        let is_damaged = match old.check_online() {
            Err(LogError::Removed) => return Err(LogError::Removed),
            online => online.is_err(),
        };
        self.stop_and_drain(old).await;
        let manifest = Manifest {
            generation: old.state.borrow().generation + 1,
            observed: observed(),
            ..Manifest::empty(old.id, offset)
        };
        let on_disk = async {
            match is_damaged || may_be_last_copy {
                true => self.keep_damaged(&old.dir).await?,
                false => self.discard_dir(&old.dir).await?,
            }
            self.host.create_dir(old.dir.clone()).await?;
            manifest.save(&*self.host, &old.dir).await?;
            self.host.sync_dir(self.data_dir.clone()).await
        };
        self.fail_on_error(on_disk.await);
        let policy = old.state.borrow().policy;
        let state = State::fully_synced(
            self.next_serial(),
            manifest.generation,
            policy,
            manifest.segments,
        );
        let log = Log::new(old.id, old.dir.clone(), old.observer.clone(), state);
        let log = Rc::new(log);
        self.logs.borrow_mut().insert(log.id, log.clone());
        Ok(log)
    }

    /// Only the last damaged copy of each partition is kept.
    async fn keep_damaged(&self, dir: &Path) -> io::Result<()> {
        let damaged_dir = self.data_dir.join(layout::DAMAGED_DIR);
        let kept = damaged_dir.join(dir.file_name().unwrap_or_default());
        self.host.create_dir(damaged_dir).await?;
        self.host.remove(kept.clone()).await?;
        self.host.rename(dir.to_owned(), kept.clone()).await?;
        tracing::warn!(
            ?kept,
            "moved aside a replica that is damaged or has diverged from its leader; it can be deleted"
        );
        self.host.sync_dir(self.data_dir.clone()).await
    }

    pub(super) async fn discard_dir(&self, dir: &Path) -> io::Result<()> {
        let trash = self
            .data_dir
            .join(layout::TRASH_DIR)
            .join(format!("{:016x}", self.host.random()));
        match self.host.rename(dir.to_owned(), trash.clone()).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            renamed => renamed?,
        }
        self.host.sync_dir(self.data_dir.clone()).await?;
        self.remove_in_background(trash);
        Ok(())
    }

    pub(super) fn remove_in_background(&self, path: PathBuf) {
        let removal = self.host.discard(path);
        self.host.spawn(Box::pin(async move {
            if let Err(error) = removal.await {
                tracing::warn!(%error, "a deleted partition's files stay until the next start");
            }
        }));
    }
}
