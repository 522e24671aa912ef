//! Retention and DeleteRecords: advancing the log start offset, and deleting the log segments
//! before it.
//!
//! The manifest is made durable first, so no crash brings removed records back.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;

use super::checkpoint::Checkpoint;
use super::manifest::{Manifest, Segment, SegmentList};
use super::{Log, LogError, LogManager, layout};
use crate::io::race;
use crate::metrics::{self, Counter};
use crate::wire::Offset;

const FULL_DISK_POLL: Duration = Duration::from_millis(250);

/// The first offset that retention keeps. Only whole segments are deleted.
fn first_retained_offset(
    segments: &SegmentList,
    now_ms: i64,
    retention_ms: Option<i64>,
    retention_bytes: Option<u64>,
) -> Offset {
    let mut bytes: u64 = segments.all.iter().map(|segment| segment.size).sum();
    let is_kept = |segment: &&Segment| {
        bytes -= segment.size;

        retention_ms.is_none_or(|limit| now_ms - segment.newest_ms() <= limit)
            && retention_bytes.is_none_or(|limit| bytes < limit)
    };
    segments
        .all
        .iter()
        .find(is_kept)
        .map_or(segments.next_offset, |segment| segment.base_offset)
}

impl Log {
    pub(crate) fn first_retained_offset(
        &self,
        now_ms: i64,
        (ms, bytes): (Option<i64>, Option<u64>),
    ) -> Offset {
        first_retained_offset(&self.state.borrow().segments, now_ms, ms, bytes)
    }
}

impl LogManager {
    /// Deletes the log segments that exceed `retention.ms` or `retention.bytes`, but nothing from
    /// `end_offset` on.
    pub(crate) async fn delete_old_segments(
        self: &Rc<Self>,
        log: &Rc<Log>,
        retention_ms: Option<i64>,
        retention_bytes: Option<u64>,
        end_offset: Offset,
    ) -> Result<(), LogError> {
        let offset = {
            let segments = &log.state.borrow().segments;
            match first_retained_offset(segments, self.host.now_ms(), retention_ms, retention_bytes)
            {
                offset if offset <= end_offset => offset,
                _ => segments.all[segments.locate(end_offset)].base_offset,
            }
        };
        self.increment_log_start_offset(log, offset).await
    }

    /// Durably advances the log start offset to `offset`, and deletes the segments wholly before
    /// it.
    pub(crate) async fn increment_log_start_offset(
        self: &Rc<Self>,
        log: &Rc<Log>,
        offset: Offset,
    ) -> Result<(), LogError> {
        let _permit = log.maintenance.take(1).await;
        self.check_writable(log)?;
        if offset > log.log_end_offset() {
            return Err(LogError::OutOfRange);
        }
        if offset <= log.log_start_offset() {
            return Ok(());
        }
        if offset == log.log_end_offset() {
            self.roll(log);
        }
        while log.log_start_offset() < offset {
            let latest = log.manifest();
            let flush = self.flush(log, latest.segments.end().position, true);
            if let Some(flushed) = race(flush.map(Some), self.until_disk_full()).await {
                flushed?;
                return self.save_log_start_offset(log, latest, offset).await;
            }
            // The flush may be waiting for the very space that this frees.
            let stored = self.stored_manifest(log).await.ok_or(LogError::Busy)?;
            let reachable_offset = offset.min(stored.segments.active().base_offset);
            if reachable_offset <= log.log_start_offset() {
                return Err(LogError::Busy);
            }
            self.save_log_start_offset(log, stored, reachable_offset)
                .await?;
        }
        Ok(())
    }

    async fn until_disk_full<T>(&self) -> Option<T> {
        loop {
            self.host.sleep(FULL_DISK_POLL).await;
            if self.host.spare_bytes() == 0 {
                return None;
            }
        }
    }

    /// The manifest that recovery would start from.
    async fn stored_manifest(&self, log: &Log) -> Option<Manifest> {
        let own = Manifest::load(&*self.host, &log.dir).await.ok()??.ok()?;
        let path = layout::checkpoint(
            &self.data_dir,
            self.checkpointer.start_count.get(),
            self.shard,
        );
        let mut checkpoint = Checkpoint::decode(&self.host.get(path).await.ok()??).ok()?;
        let listed = checkpoint.manifests.remove(&log.id).into_iter();
        Some(listed.fold(own, Manifest::newest))
    }

    /// The log must be synced as far as `manifest` goes.
    async fn save_log_start_offset(
        &self,
        log: &Log,
        mut manifest: Manifest,
        offset: Offset,
    ) -> Result<(), LogError> {
        manifest.segments.increment_log_start_offset(offset);
        self.check(manifest.save(&*self.host, &log.dir).await)?;
        let deleted = {
            let mut state = log.state.borrow_mut();
            self.files
                .borrow_mut()
                .close_before(state.serial, manifest.segments.all[0].base_offset);
            state.segments.increment_log_start_offset(offset)
        };
        for segment in deleted {
            self.check(self.move_to_trash(log, segment.base_offset).await)?;
            self.check(self.remove_segment(log, segment.base_offset).await)?;
            metrics::add(Counter::SegmentsDeleted, 1);
        }
        Ok(())
    }

    /// Moves a segment to the trash, where it is deleted in the background after the policy's
    /// delay.
    async fn move_to_trash(&self, log: &Log, base_offset: Offset) -> io::Result<()> {
        let delay = log.state.borrow().policy.delete_delay;
        // A full disk may have no room for another name.
        if delay.is_zero() && self.host.spare_bytes() == 0 {
            return Ok(());
        }
        let name = format!("{base_offset:020}-{:016x}.log", self.host.random());
        let trash = self.data_dir.join(layout::TRASH_DIR).join(name);
        let segment = layout::segment(&log.dir, base_offset);
        match self.host.rename(segment, trash.clone()).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            renamed => renamed?,
        }
        let host = self.host.clone();
        self.host.spawn(Box::pin(async move {
            host.sleep(delay).await;
            if let Err(error) = host.discard(trash).await {
                tracing::warn!(%error, "a deleted segment stays until the next start");
            }
        }));
        Ok(())
    }

    pub(super) async fn remove_segment(&self, log: &Log, base_offset: Offset) -> io::Result<()> {
        self.host
            .remove(layout::index(&log.dir, base_offset))
            .await?;
        self.host
            .remove(layout::segment(&log.dir, base_offset))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retention_drops_whole_segments_from_the_front_only() {
        let segment = |base_offset, max_timestamp| Segment {
            size: 100,
            max_timestamp,
            last_append_ms: 950,
            ..Segment::empty(base_offset)
        };
        let segments = [
            segment(Offset::ZERO, 100),
            segment(Offset(10), 900),
            segment(Offset(20), 200),
            segment(Offset(30), -1),
        ]
        .into();
        let segments = SegmentList {
            next_offset: Offset(40),
            all: segments,
            ..SegmentList::empty(Offset::ZERO)
        };
        for (retention_ms, retention_bytes, kept_from) in [
            (None, None, 0),
            (Some(900), None, 0),
            (Some(500), None, 10),
            (Some(60), None, 30),
            (Some(10), None, 40),
            (None, Some(301), 0),
            (None, Some(300), 10),
            (None, Some(1), 30),
            (Some(500), Some(200), 30),
        ] {
            assert_eq!(
                first_retained_offset(&segments, 1000, retention_ms, retention_bytes),
                Offset(kept_from)
            );
        }
    }
}
