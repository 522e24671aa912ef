//! Log truncation: removing records from the end of a log that has diverged from its leader.
//!
//! The manifest is made durable first, so no crash brings removed records back.

use std::rc::Rc;

use super::manifest::Manifest;
use super::read::seek::Target;
use super::state::State;
use super::write::flush::truncate_and_sync;
use super::{Log, LogError, LogManager, layout};
use crate::wire::Offset;

impl LogManager {
    /// Durably removes the batch that holds `offset` and all after it, and starts a new generation.
    /// What it removes is kept in a file beside the segments.
    pub(crate) async fn truncate(
        self: &Rc<Self>,
        log: &Rc<Log>,
        offset: Offset,
    ) -> Result<(), LogError> {
        let _permit = log.maintenance.take(1).await;
        self.check_writable(log)?;
        if offset < log.log_start_offset() {
            return Err(LogError::OutOfRange);
        }
        if offset >= log.log_end_offset() {
            return Ok(());
        }
        log.state.borrow_mut().paused = true;
        self.route_to_segment(log);
        let before = log.manifest();
        self.flush(log, before.segments.end().position, true)
            .await?;
        log.flush_tasks_ended().await;
        self.check(self.save_index(log).await)?;

        let mut segments = before.segments.clone();
        let kept = segments.locate(offset) + 1;
        let dropped = segments.all.split_off(kept);
        let segment = segments.active().base_offset;
        let serial = log.state.borrow().serial;
        let found = self.seek(log, segment, Target::offset(offset)).await;
        log.state.borrow_mut().paused = false;
        let found = self
            .check_read(log, serial, segment, found)?
            .ok_or(LogError::OutOfRange)?;
        log.state.borrow_mut().paused = true;
        let end = found.range.start;
        self.keep_truncated(log, &before, end).await;
        let active = segments.active_mut();
        (active.size, active.max_timestamp) = (end.position.byte, found.max_timestamp_before);
        segments.next_offset = end.offset;
        segments.compacted_until = segments.compacted_until.min(end.offset);
        segments.start_offset = segments.start_offset.min(end.offset);

        // Until the new generation is durable, checkpoints must go on describing the old one.
        log.state.borrow_mut().frozen = Some(Box::new(before.clone()));
        log.observer.truncated(end.offset);
        let observed = log.observer.snapshot();
        let after = Manifest {
            high_watermark: Offset::ZERO,
            generation: before.generation + 1,
            segments,
            promised_offset: end.offset,
            observed,
            ..before
        };
        let on_disk = async {
            for base_offset in dropped
                .iter()
                .map(|dropped| dropped.base_offset)
                .chain([segment])
            {
                self.host
                    .remove(layout::index(&log.dir, base_offset))
                    .await?;
            }
            self.host.sync_dir(log.dir.clone()).await?;
            after.save(&*self.host, &log.dir).await?;
            for dropped in &dropped {
                self.host
                    .remove(layout::segment(&log.dir, dropped.base_offset))
                    .await?;
            }
            self.host.sync_dir(log.dir.clone()).await?;
            truncate_and_sync(
                &self.segment_file(log, segment, false).await?,
                end.position.byte,
            )
            .await
        };
        self.check(on_disk.await)?;
        self.files.borrow_mut().close_before(serial, Offset::MAX);
        let mut state = log.state.borrow_mut();
        *state = State {
            // The journal may still list the log, and must not list it twice.
            queued_for_journal: state.queued_for_journal,
            queued_for_mark: state.queued_for_mark,
            ..State::fully_synced(
                self.next_serial(),
                after.generation,
                state.policy,
                after.segments,
            )
        };
        log.changed.notify();
        Ok(())
    }
}
