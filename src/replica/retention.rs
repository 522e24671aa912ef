//! Removing records from a replica: on request, by retention, by compaction, or all of them.

use std::time::Instant;

use super::Replica;
use crate::config::TopicConfig;
use crate::io::{Permit, now};
use crate::log::{CleanerConfig, CleanerLimits, FindAborted, LogError};
use crate::wire::{ErrorCode, Offset};

impl Replica {
    /// Durably deletes the records before `offset`, or with `None` all committed ones, on every
    /// replica in the ISR. Returns the new log start offset.
    pub(crate) async fn delete_before(
        &self,
        offset: Option<Offset>,
        deadline: Instant,
    ) -> Result<Offset, ErrorCode> {
        self.check_leader(None)?;
        let offset = offset.unwrap_or(self.high_watermark());
        if !(Offset::ZERO..=self.high_watermark()).contains(&offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        self.trim(offset).await?;
        let is_done = || {
            let followed = self.state.as_leader(|leader, registration| {
                (leader.isr(registration)).all(|follower| follower.start >= offset)
            });
            followed.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
        };
        // Each check asks for a tick, which brings the next check.
        let is_over = || is_done() != Ok(false) || deadline <= now();
        self.state.changed.until(is_over).await;
        (is_done()?.then(|| self.log_start_offset().max(offset)))
            .ok_or(ErrorCode::REQUEST_TIMED_OUT)
    }

    pub(super) async fn trim(&self, offset: Offset) -> Result<(), LogError> {
        let start_before = self.local_start_offset();
        self.log_manager
            .increment_log_start_offset(&self.log(), offset)
            .await?;
        self.note_trim(start_before).await;
        Ok(())
    }

    /// Applies retention, and forgets producers last heard from before `producers_since_ms`.
    pub(crate) async fn expire(&self, config: &TopicConfig, producers_since_ms: i64) {
        let is_open = |id| self.state.transactions().open_since(id).is_some();
        (self.state.producers.borrow_mut()).expire(producers_since_ms, is_open);
        // A follower takes its log start offset from the leader.
        if self.leader_epoch_if_leader().is_none() {
            return;
        }
        let (log, start_before) = (self.log(), self.local_start_offset());
        if let Some(remote) = self.remote_log() {
            self.expire_local(&remote, config).await;
        } else if config.cleanup_policy.delete {
            let (ms, bytes) = (config.retention_ms, config.retention_bytes);
            // A log that cannot be trimmed has already logged the reason.
            let _ = self
                .log_manager
                .delete_old_segments(&log, ms, bytes, self.last_stable_offset())
                .await;
        }
        self.note_trim(start_before).await;
    }

    async fn note_trim(&self, start_before: Offset) {
        let start = self.local_start_offset();
        self.state.epochs.borrow_mut().forget_before(start);
        if start != start_before {
            self.state.fire_watchers();
            self.state.queue_response();
            self.wake_followers();
            self.forget_aborted().await;
        }
    }

    pub(super) fn cleaner_config(
        &self,
        config: &TopicConfig,
        limits: CleanerLimits,
    ) -> CleanerConfig {
        CleanerConfig {
            delete_retention_ms: config.delete_retention_ms,
            lag_min_ms: config.min_compaction_lag_ms,
            lag_max_ms: config.max_compaction_lag_ms,
            dirty_ratio_min: config.min_cleanable_dirty_ratio,
            end_offset: self.last_stable_offset(),
            tombstones_end: match self.is_replicated() {
                true => self.state.compacted_everywhere.get(),
                false => Offset::MAX,
            },
            limits,
        }
    }

    /// Runs one pass of compaction, if one is due. True if another may be.
    pub(crate) async fn compact(
        &self,
        config: &TopicConfig,
        limits: CleanerLimits,
        map_memory: &mut Permit,
    ) -> bool {
        // The store's copy is compacted instead.
        if self.remote_log().is_some() {
            return false;
        }
        // Update `compacted_everywhere` first, so that the pass stores it along with the removals
        // that it allowed.
        if self.note_compaction() {
            self.wake_followers();
        }
        let cleaner_config = self.cleaner_config(config, limits);
        let find_aborted: FindAborted = &|offsets| Box::pin(self.find_aborted(offsets));
        let more_may_be_due = self
            .log_manager
            .compact(&self.log(), cleaner_config, map_memory, find_aborted)
            .await;
        if more_may_be_due {
            self.state.queue_response();
            self.forget_aborted().await;
        }
        more_may_be_due
    }

    pub(crate) async fn remove(&self) -> std::io::Result<()> {
        self.state.changed.until(|| !self.is_repairing.get()).await;
        self.log_manager.remove(&self.log()).await
    }
}
