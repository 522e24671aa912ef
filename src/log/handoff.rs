//! Passing a log to another shard's log manager. Its files stay as they are.
//!
//! The log's own manifest covers all that the first shard's journal and checkpoint say of it, so
//! recovery need not know of the move.

use std::path::PathBuf;
use std::rc::Rc;

use super::manifest::Manifest;
use super::state::State;
use super::{Log, LogError, LogId, LogManager, Observer, Policy};
use crate::wire::Offset;

/// A log in transit between two log managers.
pub(crate) struct LogHandoff {
    dir: PathBuf,
    manifest: Manifest,
    policy: Policy,
    allocated: u64,
}

impl LogHandoff {
    pub(crate) fn id(&self) -> LogId {
        self.manifest.id
    }
}

impl LogManager {
    pub(crate) async fn sync(self: &Rc<Self>, log: &Rc<Log>) -> Result<(), LogError> {
        self.check_writable(log)?;
        self.route_to_segment(log);
        let end = log.state.borrow().segments.end().position;
        self.flush(log, end, true).await
    }

    /// Syncs the log, and stores its index and its manifest.
    pub(crate) async fn save(self: &Rc<Self>, log: &Rc<Log>) -> Result<(), LogError> {
        let _permit = log.maintenance.take(1).await;
        let manifest = log.manifest();
        self.sync(log).await?;
        log.flush_tasks_ended().await;
        // Appends may resume meanwhile, and their writer saves the index too.
        log.state.borrow_mut().writing = true;
        let indexed = self.save_index(log).await;
        log.state.borrow_mut().writing = false;
        let wanted = log.state.borrow().write_wanted;
        self.catch_up(log, wanted);
        log.changed.notify();
        self.check(indexed)?;
        self.check(manifest.save(&*self.host, &log.dir).await)?;
        log.state.borrow_mut().saved_end = Some(manifest.segments.end());
        Ok(())
    }

    /// `None` if anything has been appended since [`LogManager::save`], or is at work on the files.
    pub(crate) fn release(&self, log: &Rc<Log>) -> Option<LogHandoff> {
        self.check_writable(log).ok()?;
        let _permit = log.maintenance.try_take(1)?;
        let state = log.state.borrow();
        if state.saved_end != Some(state.segments.end()) || state.writing || state.syncing {
            return None;
        }
        let released = LogHandoff {
            dir: log.dir.clone(),
            manifest: log.manifest(),
            policy: state.policy,
            allocated: state.allocated,
        };
        self.files
            .borrow_mut()
            .close_before(state.serial, Offset::MAX);
        drop(state);
        log.stop(LogError::Removed);
        self.logs.borrow_mut().remove(&log.id);
        Some(released)
    }

    pub(crate) fn adopt(&self, released: LogHandoff, observer: Rc<dyn Observer>) -> Rc<Log> {
        let LogHandoff {
            dir,
            manifest,
            policy,
            allocated,
        } = released;
        (observer.restore(&manifest.observed)).expect("a snapshot from this process is valid");
        let state = State {
            allocated,
            ..State::fully_synced(
                self.next_serial(),
                manifest.generation,
                policy,
                manifest.segments,
            )
        };
        let log = Rc::new(Log::new(manifest.id, dir, observer, state));
        self.logs.borrow_mut().insert(log.id, log.clone());
        log
    }
}
