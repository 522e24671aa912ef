//! A replica of a tiered partition. Its log may start later than the partition does.

mod upload;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use self::upload::UploadRound;
use super::{Isolation, Replica};
use crate::codec::codec;
use crate::config::TopicConfig;
use crate::io::spawn;
use crate::log::remote::{RemoteError, RemoteLog, RemoteStorage};
use crate::log::{AbortedTxn, LogId};
use crate::wire::{ErrorCode, LeaderEpoch, Offset};

/// Further readers of one partition have their blocks loaded too, but are not woken for them.
const AWAITED_LOADS_MAX: usize = 256;

impl From<RemoteError> for ErrorCode {
    fn from(error: RemoteError) -> Self {
        match error {
            RemoteError::Unavailable(_) => Self::KAFKA_STORAGE_ERROR,
            RemoteError::Damaged(_) => Self::CORRUPT_MESSAGE,
            RemoteError::Local(error) => error.into(),
        }
    }
}

/// Where a restore point ends in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) end: Offset,
    /// The last stable offset. Compaction beyond it would use records that the point lacks.
    pub(crate) stable: Offset,
    /// The transactions that had not ended, as a restore aborts them.
    pub(crate) open: Vec<AbortedTxn>,
}

/// From a leader to the controller.
#[derive(Clone, Debug)]
pub(crate) enum RemoteChange {
    /// `generation` is the oldest that a new object has.
    Replace {
        before: Option<Arc<RemoteLog>>,
        after: Option<Arc<RemoteLog>>,
        generation: u64,
    },
    /// DeleteRecords.
    AdvanceStart(Offset),
}

codec! {
    struct Cut { leader_epoch, end, stable, open }
    enum RemoteChange { 1 => Replace { before, after, generation }, 2 => AdvanceStart(start) }
}

impl Replica {
    pub(crate) fn id(&self) -> LogId {
        self.state.id
    }

    pub(crate) fn remote_log(&self) -> Option<Arc<RemoteLog>> {
        self.state.registration.borrow().remote.clone()
    }

    pub(super) fn remote_storage(&self) -> &Rc<RemoteStorage> {
        &self.log_manager.remote
    }

    /// The partition's first offset, wherever its record is.
    pub(crate) fn log_start_offset(&self) -> Offset {
        let local = self.local_start_offset();
        let registration = self.state.registration.borrow();
        let is_elected = registration.leader == Some(self.state.context.node);
        match &registration.remote {
            // A leader's log starts beyond the store's part only after DeleteRecords, which took all
            // of that. A follower may hear of deleted segments before it hears of their upload.
            Some(remote) if local <= remote.end || !is_elected => remote.start,
            _ => local,
        }
    }

    /// Where a new replica can start, since the store has all before it.
    pub(super) fn uploaded_until(&self) -> Offset {
        self.remote_log()
            .filter(|it| it.index.is_some())
            .map_or(Offset::ZERO, |it| it.end)
    }

    /// `None` if `offset` is to be read from the disk.
    pub(super) fn remote_for(&self, offset: Offset) -> Result<Option<Arc<RemoteLog>>, ErrorCode> {
        match self.remote_log() {
            Some(_) if offset < self.log_start_offset() => Err(ErrorCode::OFFSET_OUT_OF_RANGE),
            _ if offset >= self.local_start_offset() => Ok(None),
            Some(remote) if offset >= remote.end => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            remote => Ok(remote),
        }
    }

    /// `None` if `offset` is not in the store alone. Otherwise whether it can be read without waiting.
    /// If not, the replica's watchers fire once it can.
    pub(crate) fn is_remote_loaded(&self, offset: Offset) -> Result<Option<bool>, ErrorCode> {
        let Some(remote) = self.remote_for(offset)? else {
            return Ok(None);
        };
        let (storage, state) = (self.remote_storage().clone(), self.state.clone());
        let is_loaded = storage.is_loaded(state.id, &remote, offset)?;
        let is_awaited = || {
            let mut loads = state.remote_loads.borrow_mut();
            loads.len() < AWAITED_LOADS_MAX && loads.insert(offset)
        };
        if !is_loaded && is_awaited() {
            spawn(async move {
                storage.load(state.id, &remote, offset).await;
                state.remote_loads.borrow_mut().remove(&offset);
                state.fire_watchers();
            });
        }
        Ok(Some(is_loaded))
    }

    /// After a restore or an unclean election, the store may have records that this log lacks or
    /// has otherwise. Returns where the log must then start again.
    pub(super) fn overtaken_by_remote(&self) -> Option<Offset> {
        let remote = self
            .remote_log()
            .filter(|_| self.log_manager.check_writable(&self.log()).is_ok())?;
        let has_diverged = remote.last_epoch.is_some_and(|epoch| {
            epoch < self.state.registration.borrow().unclean_epoch
                && self.local_start_offset() < remote.end
                && self.state.epochs.borrow().at(remote.end - 1) != Some(epoch)
        });
        (has_diverged || self.log_end_offset() < remote.end).then_some(remote.end)
    }

    /// The replica leads only afterwards.
    pub(super) fn restart_at_remote_end(&self, end: Offset) {
        let Some(replica) = self.this.upgrade() else {
            return;
        };
        self.is_repairing.set(true);
        spawn(async move {
            let _permit = replica.state.context.repairs.take(1).await;
            // After an error the log is not writable, and so is not reset again.
            let _ = replica.reset(end, &[]).await;
            replica.is_repairing.set(false);
            replica.apply_role();
            replica.state.changed.notify();
        });
    }

    /// Deletes from the disk what local retention allows, of the records that the store has.
    pub(super) async fn expire_local(&self, remote: &RemoteLog, config: &TopicConfig) {
        let (log, (ms, bytes)) = (self.log(), config.local_retention());
        // The disk's copy is not compacted, so it goes once the store's is.
        let floor = remote.start.max(remote.compacted_until.min(remote.end));
        // A log that cannot be trimmed has already logged the reason.
        let _ = self
            .log_manager
            .increment_log_start_offset(&log, floor.min(self.high_watermark()))
            .await;
        let _ = self
            .log_manager
            .delete_old_segments(&log, ms, bytes, remote.end.min(self.last_stable_offset()))
            .await;
    }

    pub(crate) fn cut(&self) -> Result<Cut, ErrorCode> {
        self.check_leader(None)?;
        self.check_high_watermark_is_known()?;
        let end = self.high_watermark();
        let open = self.state.transactions().unsettled_at(end);
        Ok(Cut {
            leader_epoch: self.state.leader_epoch(),
            end,
            stable: self.readable_end(Isolation::Committed),
            open,
        })
    }

    /// For a leader: about how many committed bytes the store does not have yet.
    pub(crate) fn bytes_to_upload(&self) -> Option<u64> {
        let remote = self
            .remote_log()
            .filter(|_| self.leader_epoch_if_leader().is_some())?;
        Some(self.log().bytes_between(remote.end..self.high_watermark()))
    }
}
