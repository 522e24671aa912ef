//! The tasks that upload a shard's partitions and compact their remote logs.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use super::Cleaning;
use crate::controller::{RemoteCommit, require_v2};
use crate::io::{now, now_ms, sleep, timeout, yield_now};
use crate::log::remote::{RemoteError, Upload};
use crate::log::{CleanerLimits, LogId};
use crate::replica::UploadRound;
use crate::shard::Shard;
use crate::wire::Offset;

/// How often to look for a partition that fills an object.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A commit waits for no more objects than this, and holds no more partitions.
const OBJECTS_PER_COMMIT: usize = 16;
const PARTITIONS_PER_COMMIT: usize = 4096;
/// After this many intervals without a new one, a restore point is taken to have been given up.
const CUT_INTERVALS_MAX: u32 = 30;

impl Shard {
    pub(super) async fn upload_periodically(self: Rc<Self>) -> Infallible {
        let (settings, storage) = (self.settings(), &self.replicas.log_manager().remote);
        let (mut flushed, mut expired, mut may_have_more) = (now(), now(), false);
        loop {
            if !std::mem::take(&mut may_have_more) {
                timeout(
                    CHECK_INTERVAL.min(settings.remote_upload_interval),
                    self.remote.woken.until(|| self.remote.is_woken.take()),
                )
                .await;
            }
            storage.release_idle();
            let ids = self.tiered_leaders();
            self.remote.cleaning.borrow_mut().retain(|id, _| {
                self.leader_of(*id)
                    .is_some_and(|it| it.0.remote_log().is_some())
            });
            if require_v2(self.view().image.metadata_version).is_err() || ids.is_empty() {
                if self.view().image.remote.store_id.is_some()
                    && self.remote.controller_trouble.borrow().is_none()
                {
                    storage.forget_troubles();
                }
                continue;
            }
            // Restore points set the pace. While there are none, the records must go up all the same.
            flushed = flushed.max(self.remote.cuts.borrow().1.unwrap_or(flushed));
            let (began, flushes) = (
                now(),
                now() - flushed >= 2 * settings.remote_upload_interval,
            );
            let checks_retention = began - expired >= settings.retention_check_interval;
            let (mut rest, mut is_whole) = (&ids[..], true);
            while !rest.is_empty() {
                match self
                    .upload_some(&mut rest, (flushes, checks_retention))
                    .await
                {
                    Some(object_count) => may_have_more |= object_count > 1,
                    None => is_whole = false,
                }
            }
            may_have_more &= is_whole;
            flushed = if flushes && is_whole { began } else { flushed };
            expired = if checks_retention { began } else { expired };
        }
    }

    /// Uploads and commits the first of `ids`. Returns how many objects that took, or `None` if it failed.
    async fn upload_some(
        &self,
        ids: &mut &[LogId],
        (flushes, checks_retention): (bool, bool),
    ) -> Option<usize> {
        let settings = self.settings();
        let (mut upload, mut commits, mut spliced) = (
            Upload::new(&self.replicas.log_manager().remote),
            Vec::new(),
            Vec::new(),
        );
        let shared_since_ms = now_ms() - settings.remote_shared_time().as_millis() as i64;
        let mut is_whole = true;
        while upload.object_count() < OBJECTS_PER_COMMIT
            && commits.len() < PARTITIONS_PER_COMMIT
            && let Some(&id) = ids.split_off_first()
        {
            let Some((replica, leader_epoch, topic)) = self.leader_of(id) else {
                continue;
            };
            let (frozen, cleaned) = match self.remote.cleaning.borrow_mut().get_mut(&id) {
                Some(it) => {
                    let result = it.result.take().inspect(|_| spliced.push(id));
                    (it.until, result.filter(|_| it.leader_epoch == leader_epoch))
                }
                None => (Offset::ZERO, None),
            };
            let uploaded = replica.remote_log().map(|it| it.end);
            let cut = self
                .remote
                .cuts
                .borrow()
                .0
                .get(&id)
                .map(|it| it.end)
                .filter(|it| Some(*it) > uploaded);
            let flush_at = if flushes { Some(Offset::ZERO) } else { cut };
            let round = UploadRound {
                config: &topic.config,
                flush_at,
                checks_retention,
                shared_since_ms,
                frozen,
                cleaned,
            };
            match replica.prepare_upload(&mut upload, round).await {
                Ok(change) => commits.extend(change.map(|change| RemoteCommit {
                    id,
                    leader_epoch,
                    change,
                })),
                Err(RemoteError::Unavailable(_)) => {
                    // Each of the others would wait for the store in turn.
                    (*ids, is_whole) = (&[], false);
                }
                Err(RemoteError::Damaged(_) | RemoteError::Local(_)) => {}
            }
            yield_now().await;
        }
        let (object_count, is_stored) = (upload.object_count(), upload.finish().await.is_ok());
        if !is_stored {
            *ids = &[];
        }
        let is_committed = is_stored
            && (commits.is_empty()
                || self
                    .commit_remote(commits)
                    .await
                    .is_ok_and(|all| !all.contains(&false)));
        spliced
            .iter()
            .for_each(|id| drop(self.remote.cleaning.borrow_mut().remove(id)));
        (is_whole && is_committed).then_some(object_count + 1 - usize::from(object_count == 0))
    }

    pub(super) async fn compact_remote_periodically(self: Rc<Self>) -> Infallible {
        let (settings, cleaning) = (self.settings(), &self.remote.cleaning);
        let limits = CleanerLimits::of(settings, self.node.shards.len());
        loop {
            sleep(settings.cleaner_backoff).await;
            for id in self.tiered_leaders() {
                let Some((replica, leader_epoch, topic)) = self.leader_of(id) else {
                    continue;
                };
                if !topic.config.cleanup_policy.compact
                    || !self.replicas.log_manager().remote.can_upload()
                    || cleaning.borrow().contains_key(&id)
                {
                    continue;
                }
                let stable = match &*self.remote.cuts.borrow() {
                    (cuts, Some(at))
                        if now() - *at < CUT_INTERVALS_MAX * settings.remote_upload_interval =>
                    {
                        cuts.get(&id).map(|it| it.stable)
                    }
                    _ => None,
                };
                let began = |until| {
                    drop(cleaning.borrow_mut().insert(
                        id,
                        Cleaning {
                            leader_epoch,
                            until,
                            result: None,
                        },
                    ))
                };
                let pass = replica.compact_remote(
                    (&topic.config, limits, stable.unwrap_or(Offset::MAX)),
                    &self.memory.offset_map,
                    began,
                );
                match pass.await {
                    Ok(Some(cleaned)) => {
                        // It is no longer listed if the partition has changed its leader, or stopped being tiered.
                        if let Some(it) = cleaning.borrow_mut().get_mut(&id) {
                            it.result = Some(cleaned);
                        }
                        self.remote.wake();
                    }
                    outcome => {
                        cleaning.borrow_mut().remove(&id);
                        if let Err(cause @ RemoteError::Damaged(_)) = outcome {
                            tracing::warn!(topic = topic.topic.name, partition = id.partition, %cause, "the log cleaner failed and will retry");
                        }
                    }
                }
                yield_now().await;
            }
        }
    }
}
