//! Puts a rewritten segment in the place of those it was made from.
//!
//! The manifest is the commit point. The new file's name carries the revision
//! that the manifest will have, so recovery either finishes the swap or removes
//! the file.

use std::path::Path;

use super::offset_map::OffsetMap;
use super::rewrite::Rewritten;
use super::{CleanerError, CleanerPass};
use crate::log::manifest::{Segment, SegmentList};
use crate::log::segment::index;
use crate::log::{LogError, layout};

fn substitute(segments: &mut SegmentList, count: usize, segment: Segment) {
    let first = segments.locate(segment.base_offset);
    segments.all.drain(first + 1..first + count);
    segments.all[first] = segment;
    segments.revision += 1;
}

impl CleanerPass<'_> {
    pub(super) async fn replace(
        &mut self,
        group: &[Segment],
        offset_map: &mut OffsetMap,
    ) -> Result<(), CleanerError> {
        let (host, log) = (&*self.log_manager.host, self.log);
        let temp_path = layout::compacted(
            &log.dir,
            group[0].base_offset,
            log.state.borrow().segments.revision + 1,
        );
        // Holding this keeps the directory from passing to a new topic of the same name.
        let permit = log.maintenance.take(1).await;
        self.check_log_unchanged()?;
        host.remove(temp_path.clone()).await?;
        let file = host.open(temp_path.clone(), true).await?;
        drop(permit);

        let rewritten = self.rewrite(group, offset_map, file).await;
        let _permit = log.maintenance.take(1).await;
        let outcome = match rewritten {
            Ok(Some(rewritten)) => self
                .swap(group, rewritten, &temp_path)
                .await
                .map_err(CleanerError::from),
            other => other.map(drop),
        };
        // After a disk error the swap may be committed, and then recovery needs the file.
        if !log.is_removed() && !self.log_manager.has_failed() {
            host.remove(temp_path).await?;
        }
        outcome
    }

    async fn swap(
        &mut self,
        group: &[Segment],
        new: Rewritten,
        temp_path: &Path,
    ) -> Result<(), LogError> {
        let (log_manager, log, host) = (self.log_manager, self.log, &*self.log_manager.host);
        let base_offset = new.segment.base_offset;
        self.check_log_unchanged()?;
        if log.state.borrow().segments.all[0].base_offset > base_offset {
            return Err(LogError::OutOfRange);
        }
        let mut manifest = log.manifest();
        substitute(&mut manifest.segments, group.len(), new.segment);
        log_manager
            .flush(log, manifest.segments.end().position, true)
            .await?;
        let commit = async {
            for segment in group {
                host.remove(layout::index(&log.dir, segment.base_offset))
                    .await?;
            }
            host.sync_dir(log.dir.clone()).await?;
            manifest.save(host, &log.dir).await
        };
        log_manager.check(commit.await)?;

        // Reads under way see the serial change, and start again once the swap is over.
        log_manager.renew_serial(log);
        log.state.borrow_mut().is_swapping = true;
        let rename = async {
            host.rename(temp_path.to_owned(), layout::segment(&log.dir, base_offset))
                .await?;
            index::append(host, &log.dir, &new.index).await
        };
        let renamed = log_manager.check(rename.await);
        self.serial = log_manager.renew_serial(log);
        {
            let mut state = log.state.borrow_mut();
            substitute(&mut state.segments, group.len(), new.segment);
            state.tail.evict_before(new.next_offset);
            state.is_swapping = false;
        }
        log.changed.notify();
        renamed.inspect_err(|error| log.stop(*error))?;
        for segment in &group[1..] {
            log_manager.check(
                host.remove(layout::segment(&log.dir, segment.base_offset))
                    .await,
            )?;
        }
        Ok(())
    }
}
