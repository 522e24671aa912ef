//! A leader's work on its remote log: uploading, retention, and compaction.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::RemoteChange;
use crate::config::TopicConfig;
use crate::io::{Budget, now, now_ms, sleep};
use crate::log::remote::{Cleaned, Extent, ExtentWriter, Index, RemoteError, RemoteLog, Upload};
use crate::log::{AbortedSet, CleanerConfig, CleanerLimits, LogError, ReadLimits, Records};
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::Replica;
use crate::wire::Offset;
use crate::wire::batch::BatchHeader;

const READ_BYTES: usize = 128 << 10;
/// For one partition in one round, so that the others get their turn.
const OBJECTS_MAX: usize = 8;
/// While clients are active, an upload rests for this many times as long as it has kept the shard.
const REST_FACTOR: u32 = 2;

/// What is due for one partition.
pub(crate) struct UploadRound<'a> {
    pub(crate) config: &'a TopicConfig,
    /// Even a few records are uploaded once the last stable offset has reached this.
    pub(crate) flush_at: Option<Offset>,
    pub(crate) checks_retention: bool,
    /// What has been in a shared object since before this moves out of it.
    pub(crate) shared_since_ms: i64,
    /// The log cleaner is rewriting the extents before this.
    pub(crate) frozen: Offset,
    pub(crate) cleaned: Option<Cleaned>,
}

impl Replica {
    /// Whole batches as they are stored, with the aborted transactions among them.
    async fn read_stored(
        &self,
        remote: &RemoteLog,
        offsets: &Range<Offset>,
    ) -> Result<(Records, AbortedSet), RemoteError> {
        let (log, floor) = (self.log(), self.state.transactions().floor());
        let limits = ReadLimits {
            end_offset: offsets.end,
            bytes_max: READ_BYTES,
            at_least_one: true,
        };
        // The store's copy may be compacted, and the disk's is not.
        if offsets.start
            < self
                .local_start_offset()
                .max(remote.compacted_until)
                .min(remote.end)
        {
            return self
                .remote_storage()
                .read(self.state.id, remote, offsets.start, limits)
                .await;
        }
        let records = self.log_manager.read(&log, offsets.start, limits).await?;
        let aborted = self
            .find_aborted(offsets.start..records.next_offset)
            .await?;
        log.check_online()?;
        match self.state.transactions().floor() > floor.max(offsets.start) {
            true => Err(LogError::Busy.into()),
            false => Ok((records, aborted)),
        }
    }

    /// Uploads the start of `offsets`. Unless it must `drain` them, it ends with a full object if it can.
    async fn copy(
        &self,
        upload: &mut Upload,
        remote: &RemoteLog,
        mut offsets: Range<Offset>,
        (drains, may_share): (bool, bool),
    ) -> Result<Vec<Extent>, RemoteError> {
        let (log, object_bytes) = (self.log(), self.remote_storage().object_bytes as u64);
        let mut writer = ExtentWriter::new(
            upload,
            self.state.id,
            offsets.start,
            log.bytes_between(offsets.clone()),
        );
        let mut rest_due = Duration::ZERO;
        while !offsets.is_empty() {
            let ((records, aborted), count) = (
                self.read_stored(remote, &offsets).await?,
                writer.object_count(),
            );
            if records.bytes == 0 {
                // The last batch reaches beyond the end.
                break;
            }
            let began = now();
            let bytes = records.to_vec();
            rest_due += (now() - began) * 3 * REST_FACTOR;
            let mut rest = &bytes[..];
            while let Ok(header) = BatchHeader::parse(rest) {
                let batch;
                (batch, rest) = rest.split_at(header.size);
                writer
                    .push(&header, batch, aborted.owner_of(&header))
                    .await?;
            }
            offsets.start = records.next_offset;
            let is_enough = writer.object_count() >= OBJECTS_MAX
                || (!drains && log.bytes_between(offsets.clone()) < object_bytes);
            if writer.object_count() > count && is_enough && !offsets.is_empty() {
                return Ok(writer.full_objects());
            }
            sleep(std::mem::take(&mut rest_due) * u32::from(self.log_manager.is_busy())).await;
        }
        writer.finish(may_share).await
    }

    /// How far the log may be uploaded.
    fn upload_limit(&self, config: &TopicConfig) -> Offset {
        #[cfg(test)]
        if is_planted(Bug::UploadUnstable) {
            return self.high_watermark();
        }
        let by_lag = config.copy_lag().map_or(Offset::MAX, |limits| {
            self.log().first_retained_offset(now_ms(), limits)
        });
        self.last_stable_offset().min(by_lag)
    }

    async fn expire_remote(
        &self,
        remote: &mut RemoteLog,
        index: &mut Index,
        config: &TopicConfig,
    ) -> Result<(), RemoteError> {
        let (log, limits) = (
            self.log(),
            if config.cleanup_policy.delete {
                (config.retention_ms, config.retention_bytes)
            } else {
                (None, None)
            },
        );
        let later_bytes = log.bytes_between(remote.end..Offset::MAX);
        let kept = self
            .remote_storage()
            .expire(self.state.id, index, limits, later_bytes)
            .await?;
        // What has expired before it was uploaded need not wait for the store.
        let local = || {
            log.first_retained_offset(now_ms(), limits)
                .min(self.last_stable_offset())
                .max(remote.end)
        };
        remote.advance_start(kept.unwrap_or_else(local));
        Ok(())
    }

    /// Adds to `upload` what is due, and returns the change that commits it.
    pub(crate) async fn prepare_upload(
        &self,
        upload: &mut Upload,
        round: UploadRound<'_>,
    ) -> Result<Option<RemoteChange>, RemoteError> {
        let (storage, log, config) = (self.remote_storage(), self.log(), round.config);
        let generation = round
            .cleaned
            .as_ref()
            .map_or(upload.generation, |it| it.generation.min(upload.generation));
        let replace = |before, after: Option<RemoteLog>| {
            Ok(Some(RemoteChange::Replace {
                before,
                after: after.map(Arc::new),
                generation,
            }))
        };
        let Some(before) = self.remote_log() else {
            if !config.remote_storage {
                return Ok(None);
            }
            // From here on the log cleaner leaves the disk's copy alone, and retention waits.
            let is_catching_up = log.size_bytes() > (OBJECTS_MAX * storage.object_bytes) as u64;
            return replace(
                None,
                Some(RemoteLog {
                    is_catching_up,
                    ..RemoteLog::empty(self.local_start_offset())
                }),
            );
        };
        if !config.remote_storage && config.remote_delete_on_disable {
            // What a replica in the ISR lacks must go now, and not when that replica is elected.
            let starts = self.state.read_leader(|leader, registration| {
                leader
                    .isr(registration)
                    .map(|it| it.durable.map(|_| it.start))
                    .collect::<Option<Vec<_>>>()
            });
            let Some(starts) = starts.flatten() else {
                return Ok(None);
            };
            let mut after = RemoteLog::clone(&before);
            after.advance_start(
                starts
                    .into_iter()
                    .fold(self.local_start_offset(), Offset::max),
            );
            return match after.start > before.start {
                true => replace(Some(before), Some(after)),
                false if self.local_start_offset() >= before.start => replace(Some(before), None),
                false => Ok(None),
            };
        }
        let (may_write, mut after) = (
            config.uploads() && storage.can_upload(),
            RemoteLog::clone(&before),
        );
        after.advance_start(self.log_start_offset());
        let limit = if may_write {
            self.upload_limit(config)
        } else {
            Offset::ZERO
        };
        let drains = round.flush_at.is_some_and(|it| it <= limit) || after.is_catching_up;
        let has_new = limit > after.end
            && (drains || log.bytes_between(after.end..limit) >= storage.object_bytes as u64);
        let is_copying = may_write && after.origin_bytes > 0 && round.frozen == Offset::ZERO;
        if has_new || is_copying || round.checks_retention || round.cleaned.is_some() {
            self.rewrite_index(
                upload,
                &mut after,
                round,
                has_new.then_some((limit, drains)),
            )
            .await?;
        }
        after.is_catching_up &= !may_write || after.end < limit;
        if after == *before {
            Ok(None)
        } else {
            replace(Some(before), Some(after))
        }
    }

    /// `new` has how far to upload, and whether all of that must go.
    async fn rewrite_index(
        &self,
        upload: &mut Upload,
        remote: &mut RemoteLog,
        round: UploadRound<'_>,
        new: Option<(Offset, bool)>,
    ) -> Result<(), RemoteError> {
        let (
            storage,
            id,
            UploadRound {
                config,
                frozen,
                shared_since_ms,
                checks_retention,
                cleaned,
                ..
            },
        ) = (self.remote_storage(), self.state.id, round);
        let (mut index, has_more) = storage.index(id, remote).await?;
        let stored = index.clone();
        if checks_retention {
            self.expire_remote(remote, &mut index, config).await?;
        }
        if !storage.can_upload() {
            remote.bytes = index.bytes();
            remote.origin_bytes = remote.origin_bytes.min(remote.bytes.max(1));
            return Ok(());
        }
        // Reads go by the old index, so each step must leave alone what an earlier one has changed.
        let (source, mut is_shared) = (remote.clone(), true);
        if let Some(mut cleaned) = cleaned.filter(|_| frozen <= remote.end) {
            cleaned.extents.retain(|it| it.end > remote.start);
            index.splice(cleaned.extents);
            index.keep_from(remote.start);
            (remote.compacted_until, remote.tombstones_due_ms) =
                (cleaned.compacted_until, cleaned.tombstones_due_ms);
        } else if let Some(offsets) = index.to_move(frozen, storage.own_store(), shared_since_ms) {
            index.splice(self.copy(upload, &source, offsets, (true, false)).await?);
            is_shared = false;
        }
        if let Some((limit, drains)) = new.filter(|it| it.0 > remote.end) {
            let new_bytes = self.log().bytes_between(remote.end..limit);
            let from = index
                .to_merge(frozen, new_bytes, storage.block_bytes)
                .unwrap_or(remote.end);
            let extents = self
                .copy(upload, &source, from..limit, (drains, true))
                .await?;
            if let Some(last) = extents.last().filter(|it| it.end > remote.end) {
                (remote.end, remote.last_epoch) =
                    (last.end, self.state.epochs.borrow().at(last.end - 1));
            }
            index.splice(extents);
            is_shared = true;
        }
        let is_old = remote
            .index_shared_ms
            .is_some_and(|it| it < shared_since_ms);
        if remote.start < remote.end && (has_more || is_old || index != stored) {
            let is_shared = is_shared && (has_more || index != stored);
            upload
                .add_index((id, remote), index, frozen, is_shared)
                .await?;
        }
        Ok(())
    }

    /// Runs one pass of compaction on the store's copy, if one is due. Records from `stable` on
    /// replace nothing. `began` gets the end of what the pass rewrites.
    pub(crate) async fn compact_remote(
        &self,
        (config, limits, stable): (&TopicConfig, CleanerLimits, Offset),
        map_memory: &Rc<Budget>,
        began: impl FnOnce(Offset),
    ) -> Result<Option<Cleaned>, RemoteError> {
        let Some(remote) = self.remote_log() else {
            return Ok(None);
        };
        // As on a disk, the active segment is never compacted.
        let closed = self
            .log_manager
            .roll_if_older(&self.log(), config.max_compaction_lag_ms);
        let config = CleanerConfig {
            end_offset: closed.min(stable).min(remote.end),
            tombstones_end: Offset::MAX,
            ..self.cleaner_config(config, limits)
        };
        self.log_manager
            .compact_remote(self.state.id, &remote, config, map_memory, || {
                began(remote.end)
            })
            .await
    }
}
