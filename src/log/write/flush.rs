//! Writing a log's tail to its segments, and syncing them.
//!
//! A log has at most one write and one sync in flight, and no task while idle. So two writes never
//! meet in a block, and a segment is truncated to its length and synced before the next one exists.

use std::io;
use std::rc::Rc;

use super::gather::gather;
use super::tail::push_joined;
use crate::io::{BLOCK, File, Slice, block_ceil, block_floor};
use crate::log::segment::index;
use crate::log::state::{Log, State};
use crate::log::{LogError, LogManager, OffsetPosition, Options, Position, layout};
use crate::metrics::{self, Counter};

const PREALLOCATE_MIN: u64 = 256 << 10;
const PREALLOCATE_MAX: u64 = 32 << 20;
/// Logs tend to grow in step, and together must not take what is left of the disk.
const SPARE_SHARES_PER_LOG: u64 = 16;
/// Index entries held back so that they are saved together.
const UNSAVED_INDEX_MAX: usize = 64;

/// One direct write, from the start of the block that `written` is in.
struct Plan {
    slices: Vec<Slice>,
    /// Leading bytes of that block which have left the tail cache, and are read back.
    evicted_bytes: usize,
    end: OffsetPosition,
}

fn plan(state: &State, options: &Options) -> Plan {
    let written = state.written;
    let block = Position {
        byte: block_floor(written.position.byte),
        ..written.position
    };
    let mut slices = Vec::new();
    for piece in state
        .tail
        .pieces_from(block)
        .take_while(|piece| piece.position < written.position)
    {
        let skip = block.byte.saturating_sub(piece.position.byte) as usize;
        push_joined(&mut slices, &piece.bytes.slice(skip..piece.bytes.len()));
    }
    let cached: usize = slices.iter().map(|slice| slice.len()).sum();
    let (mut end, mut bytes, mut copied) = (written, 0, 0);
    for (batch_end, size, pieces) in state.tail.batches_from(written.offset) {
        let is_full =
            bytes >= 4 * options.segment_write_bytes || copied >= options.segment_write_bytes;
        if is_full || batch_end.position.segment != block.segment {
            break;
        }
        pieces.for_each(|slice| push_joined(&mut slices, slice));
        end = batch_end;
        bytes += size;
        copied += if size < options.in_place_bytes_min {
            size
        } else {
            2 * BLOCK
        };
    }
    Plan {
        slices,
        evicted_bytes: (written.position.byte - block.byte) as usize - cached,
        end,
    }
}

impl LogManager {
    pub(in crate::log) fn request_write(self: &Rc<Self>, log: &Rc<Log>, through: Position) {
        let mut state = log.state.borrow_mut();
        let may_be_paced = state.writing && !state.is_awaited();
        state.write_awaited = state.write_awaited.max(through);
        drop(state);
        if may_be_paced {
            log.changed.notify();
        }
        self.catch_up(log, through);
    }

    /// Asks for a write that nobody waits for, and so is paced.
    pub(in crate::log) fn catch_up(self: &Rc<Self>, log: &Rc<Log>, through: Position) {
        let mut state = log.state.borrow_mut();
        state.write_wanted = state.write_wanted.max(through);
        if state.written.position < through && !std::mem::replace(&mut state.writing, true) {
            let (log_manager, log) = (self.clone(), log.clone());
            self.host.spawn(Box::pin(async move {
                let outcome = log_manager.write_while_wanted(&log).await;
                log.state.borrow_mut().writing = false;
                log_manager.fail_on_error(outcome);
                log.changed.notify();
            }));
        }
    }

    pub(in crate::log) fn request_sync(self: &Rc<Self>, log: &Rc<Log>, through: Position) {
        let mut state = log.state.borrow_mut();
        state.sync_wanted = state.sync_wanted.max(through);
        drop(state);
        self.request_write(log, through);
        self.start_sync_if_due(log);
    }

    /// Writes the log's segments at least up to `through`, and with `sync` syncs them.
    pub(in crate::log) async fn flush(
        self: &Rc<Self>,
        log: &Rc<Log>,
        through: Position,
        sync: bool,
    ) -> Result<(), LogError> {
        if sync {
            self.request_sync(log, through)
        } else {
            self.request_write(log, through)
        }
        self.until_flushed(log, through, sync).await
    }

    pub(in crate::log) async fn until_flushed(
        &self,
        log: &Log,
        through: Position,
        sync: bool,
    ) -> Result<(), LogError> {
        let generation = log.state.borrow().generation;
        let arrived = || {
            let state = log.state.borrow();
            // Truncation syncs all that came before it.
            (if sync { state.synced } else { state.written }).position >= through
                || state.generation != generation
        };
        log.changed
            .until(|| arrived() || !self.may_flush(log))
            .await;
        match arrived() {
            true => Ok(()),
            false if log.is_removed() => Err(LogError::Removed),
            false => Err(LogError::Offline),
        }
    }

    pub(in crate::log) fn may_flush(&self, log: &Log) -> bool {
        !self.has_failed() && !log.is_removed()
    }

    async fn write_while_wanted(self: &Rc<Self>, log: &Rc<Log>) -> io::Result<()> {
        while self.may_flush(log) {
            let (bytes_left, index_is_due) = {
                let state = log.state.borrow();
                let Position { segment, byte } = state.written.position;
                if state.written.position >= state.write_wanted {
                    break;
                }
                let size = state.segments.all[state.segments.locate(segment)].size;
                let due = state
                    .unsaved_index
                    .get(UNSAVED_INDEX_MAX)
                    .is_some_and(|entry| entry.point < state.synced);
                ((size - byte) as usize, due)
            };
            if bytes_left == 0 {
                self.close_segment(log).await?;
            } else if index_is_due {
                self.save_index(log).await?;
            } else if let Err(no_room) = self.write_some(log, bytes_left).await? {
                self.wait_for_space(no_room).await?;
            }
            self.start_sync_if_due(log);
            self.advance(log);
            log.changed.notify();
            self.progress.notify();
        }
        Ok(())
    }

    /// The file being written, with at least `needed` bytes allocated.
    async fn file_with_room(&self, log: &Log, needed: u64) -> io::Result<Rc<dyn File>> {
        let (segment, allocated, segment_bytes) = {
            let state = log.state.borrow();
            (
                state.written.position.segment,
                state.allocated,
                state.policy.segment_bytes,
            )
        };
        let file = self.segment_file(log, segment, allocated == 0).await?;
        log.state.borrow_mut().is_file_new |= allocated == 0;
        if needed > allocated {
            let share = self.host.spare_bytes()
                / (SPARE_SHARES_PER_LOG * self.logs.borrow().len().max(1) as u64);
            let ahead = needed + needed.clamp(PREALLOCATE_MIN, PREALLOCATE_MAX).min(share);
            let mut target = block_ceil(ahead.min(segment_bytes)).max(needed);
            if file.clone().allocate(allocated, target).await.is_err() {
                // A nearly full disk may still have room for the write itself.
                target = needed;
                file.clone().allocate(allocated, target).await?;
            }
            log.state.borrow_mut().allocated = target;
        }
        Ok(file)
    }

    async fn sync_dir_if_file_is_new(&self, log: &Log) -> io::Result<()> {
        if log.state.borrow().is_file_new {
            self.host.sync_dir(log.dir.clone()).await?;
            log.state.borrow_mut().is_file_new = false;
        }
        Ok(())
    }

    /// The inner error is a failed allocation, after which nothing has been written.
    async fn write_some(
        self: &Rc<Self>,
        log: &Rc<Log>,
        bytes_left: usize,
    ) -> io::Result<io::Result<()>> {
        let options = &self.options;
        self.pace_write(log, bytes_left).await;
        let _slot = self.write_slots.take(1).await;
        // The most that one write gathers, trimmed once the plan is known.
        let mut memory = self
            .gather_memory
            .take(options.segment_write_bytes + options.in_place_bytes_min)
            .await;
        if !self.may_flush(log) {
            return Ok(Ok(()));
        }
        let written = log.state.borrow().written.position;
        let mut plan = plan(&log.state.borrow(), options);
        let start = block_floor(written.byte);
        let bytes = (block_ceil(plan.end.position.byte) - start) as usize;
        memory.resize(bytes.clamp(
            options.segment_write_bytes / 16,
            options.segment_write_bytes,
        ));

        let file = match self.file_with_room(log, start + bytes as u64).await {
            Ok(file) => file,
            Err(error) => return Ok(Err(error)),
        };
        if plan.evicted_bytes > 0 {
            let buffer = self.scratch.borrow_mut().take_blocks(BLOCK);
            let block = file.clone().read(start, buffer).await?;
            if block.len() < plan.evicted_bytes {
                let path = layout::segment(&log.dir, written.segment);
                return Err(io::Error::other(format!(
                    "{path:?} has become shorter than what was written to it"
                )));
            }
            plan.slices.insert(0, block.slice(0..plan.evicted_bytes));
        }
        let parts = gather(
            &plan.slices,
            options.in_place_bytes_min / 4,
            &mut self.scratch.borrow_mut(),
        );
        drop(plan.slices);
        let (is_awaited, is_durable) = {
            let state = log.state.borrow();
            // A durable write saves a trip to the kernel, but covers only itself.
            let is_enough = state.synced == state.written && !state.syncing && !state.is_file_new;
            (state.is_awaited(), is_enough && written < state.sync_wanted)
        };
        file.write(start, parts, is_durable).await?;
        let mut state = log.state.borrow_mut();
        state.written = plan.end;
        if is_durable && !self.has_failed() {
            state.synced = plan.end;
            metrics::add(Counter::SegmentSyncs, 1);
        }
        drop(state);
        if is_awaited {
            self.earn(bytes);
        }
        metrics::add(Counter::SegmentWrites, 1);
        metrics::add(Counter::SegmentBytes, bytes);
        Ok(Ok(()))
    }

    /// Finishes a segment that is wholly written and has a successor.
    async fn close_segment(self: &Rc<Self>, log: &Rc<Log>) -> io::Result<()> {
        self.pace_write(log, 0).await;
        log.changed.until(|| !log.state.borrow().syncing).await;
        if !self.may_flush(log) {
            return Ok(());
        }
        // No other sync may start meanwhile: it could outlast the segment.
        log.state.borrow_mut().syncing = true;
        let sealed = self.seal(log).await;
        let mut state = log.state.borrow_mut();
        state.syncing = false;
        sealed?;
        let successor =
            state.segments.all[state.segments.locate(state.written.position.segment) + 1];
        state.written = OffsetPosition::start_of(successor.base_offset);
        state.synced = state.written;
        state.allocated = 0;
        Ok(())
    }

    /// Truncates the file being written to its exact length, syncs it and saves its index.
    pub(in crate::log) async fn seal(&self, log: &Log) -> io::Result<()> {
        let (written, synced, allocated) = {
            let state = log.state.borrow();
            (state.written, state.synced, state.allocated)
        };
        if allocated > written.position.byte || synced < written {
            let file = self
                .segment_file(log, written.position.segment, false)
                .await?;
            truncate_and_sync(&file, written.position.byte).await?;
            self.sync_dir_if_file_is_new(log).await?;
            metrics::add(Counter::SegmentSyncs, 1);
            let mut state = log.state.borrow_mut();
            (state.synced, state.allocated) = (written, written.position.byte);
        }
        self.save_index(log).await
    }

    /// Saves only entries for synced batches, which recovery never truncates.
    pub(in crate::log) async fn save_index(&self, log: &Log) -> io::Result<()> {
        let entries: Vec<_> = {
            let state = &mut *log.state.borrow_mut();
            let count = state
                .unsaved_index
                .partition_point(|entry| entry.point < state.synced);
            state.unsaved_index.drain(..count).collect()
        };
        index::append(&*self.host, &log.dir, &entries).await
    }

    fn start_sync_if_due(self: &Rc<Self>, log: &Rc<Log>) {
        if sync_target(log).is_some()
            && !std::mem::replace(&mut log.state.borrow_mut().syncing, true)
        {
            let (log_manager, log) = (self.clone(), log.clone());
            self.host.spawn(Box::pin(async move {
                let outcome = log_manager.sync_while_wanted(&log).await;
                log.state.borrow_mut().syncing = false;
                log_manager.fail_on_error(outcome);
                log.changed.notify();
            }));
        }
    }

    async fn sync_while_wanted(self: &Rc<Self>, log: &Rc<Log>) -> io::Result<()> {
        while let Some(target) = sync_target(log).filter(|_| self.may_flush(log)) {
            let file = self
                .segment_file(log, target.position.segment, false)
                .await?;
            self.sync_dir_if_file_is_new(log).await?;
            file.sync().await?;
            metrics::add(Counter::SegmentSyncs, 1);
            self.note_synced(log, target);
        }
        Ok(())
    }

    fn note_synced(&self, log: &Rc<Log>, synced: OffsetPosition) {
        // A sync that may have followed a failed one proves nothing.
        if !self.has_failed() {
            let mut state = log.state.borrow_mut();
            state.synced = state.synced.max(synced);
            drop(state);
            self.advance(log);
            log.changed.notify();
        }
    }

    /// Syncs what these logs have written with one call, if the filesystem allows.
    pub(in crate::log) async fn try_sync_all(&self, logs: Vec<&Rc<Log>>) {
        let written = |log: &Log| {
            let state = log.state.borrow();
            (state.generation, state.written)
        };
        let logs = Vec::from_iter(logs.into_iter().map(|log| (log, written(log))));
        if !self.host.sync_filesystem().await {
            return;
        }
        metrics::add(Counter::SegmentSyncs, 1);
        for (log, (generation, synced)) in logs {
            let mut state = log.state.borrow_mut();
            if state.generation == generation && state.synced < synced && !log.is_removed() {
                // Until a segment is wholly synced, the next one has no file.
                state.is_file_new = false;
                drop(state);
                self.note_synced(log, synced);
            }
        }
    }
}

fn sync_target(log: &Log) -> Option<OffsetPosition> {
    let state = log.state.borrow();
    (state.synced.position < state.sync_wanted && state.synced < state.written)
        .then_some(state.written)
}

/// Durably gives a file this exact length.
pub(in crate::log) async fn truncate_and_sync(file: &Rc<dyn File>, len: u64) -> io::Result<()> {
    if file.size()? != len {
        file.clone().truncate(len).await?;
    }
    file.clone().sync().await
}
