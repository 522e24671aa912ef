//! One log in memory: its segment list, its tail, and how far it has been written and synced.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::checkpoint::Progress;
use super::manifest::{Manifest, Segment, SegmentList};
use super::segment::index::{IndexEntry, Indexer};
use super::write::tail::Tail;
use super::{LogError, LogId, OffsetPosition, Position};
use crate::codec::encoding::Malformed;
use crate::config::Durability;
use crate::io::{Budget, Event};
use crate::wire::Offset;
use crate::wire::batch::BatchHeader;

/// State derived from a log, such as producer state and leader epochs. Appending and recovery drive
/// it through the same calls.
pub(crate) trait Observer {
    fn restore(&self, snapshot: &[u8]) -> Result<(), Malformed>;
    fn snapshot(&self) -> Vec<u8>;
    /// Whether a batch read from disk can have this leader epoch, which its checksum leaves out.
    fn expects_epoch(&self, header: &BatchHeader) -> bool;
    /// `batch` may lack its offset and leader epoch, which `header` has.
    fn appended(&self, header: &BatchHeader, batch: &[u8], now_ms: i64);
    /// Whether the state could not be rebuilt without this batch's header, even if its records go.
    fn needs_header(&self, header: &BatchHeader) -> bool;
    fn truncated(&self, next_offset: Offset);
    /// Everything below `offset` is now as durable as the log's policy asks.
    fn durable(&self, offset: Offset);
    /// Nothing more will become durable.
    fn stopped(&self, why: LogError);
    /// The journal records it periodically, so that after a crash it is newer than the snapshot's.
    fn high_watermark(&self) -> Offset {
        Offset::ZERO
    }
    fn restore_high_watermark(&self, _: Offset) {}
    /// An operator has accepted the loss of some of the log's records.
    fn shortened(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    pub(crate) durability: Durability,
    pub(crate) segment_bytes: u64,
    pub(crate) segment_ms: i64,
    pub(crate) delete_delay: Duration,
    /// Whether it takes records even while the disk counts as full.
    pub(crate) uses_reserve: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Segment,
    /// On its way to a journal.
    Journal {
        commit: usize,
    },
    /// In a journal, as durably as it needs.
    Journalled,
}

/// A range of the log on its way to the disk.
pub(super) struct PendingWrite {
    pub(super) end: OffsetPosition,
    pub(super) route: Route,
    pub(super) needs_sync: bool,
}

pub(crate) struct Log {
    pub(super) id: LogId,
    pub(super) dir: PathBuf,
    pub(super) observer: Rc<dyn Observer>,
    pub(super) state: RefCell<State>,
    /// Set once, when the log can no longer be read or written.
    pub(super) stopped: Cell<Option<LogError>>,
    /// Fires when a flush task ends or makes progress.
    pub(super) changed: Event,
    /// Held by whatever rewrites the manifest or removes files.
    pub(super) maintenance: Rc<Budget>,
}

pub(super) struct State {
    /// Keys this log's entries in the shard's caches. It changes when stored bytes do.
    pub(super) serial: u64,
    pub(super) generation: u32,
    pub(super) policy: Policy,
    pub(super) segments: SegmentList,
    pub(super) tail: Tail,
    pub(super) indexer: Indexer,
    /// Index entries not yet in a file, in order.
    pub(super) unsaved_index: Vec<IndexEntry>,
    /// While set, appends are refused.
    pub(super) paused: bool,
    /// While set, the files and `segments` disagree, so nothing may be read from disk.
    pub(super) is_swapping: bool,
    /// Set if the last cleaner pass kept expired tombstones because they lay past this offset.
    pub(super) tombstones_held_from: Option<Offset>,
    /// For a log that recovery found damaged: its manifest, which checkpoints carry unchanged.
    pub(super) frozen: Option<Box<Manifest>>,

    /// Bytes past here have no route yet. They all lie in the active segment.
    pub(super) routed: Position,
    pub(super) pending_writes: VecDeque<PendingWrite>,
    pub(super) durable_offset: Offset,
    /// Records below this survive a power cut, by either route.
    pub(super) promised_offset: Offset,
    pub(super) queued_for_journal: bool,
    pub(super) queued_for_mark: bool,
    /// The high watermark in the last journal mark.
    pub(super) marked_high_watermark: Offset,

    pub(super) written: OffsetPosition,
    pub(super) synced: OffsetPosition,
    pub(super) write_wanted: Position,
    /// The part of `write_wanted` that someone waits for.
    pub(super) write_awaited: Position,
    pub(super) sync_wanted: Position,
    pub(super) writing: bool,
    pub(super) syncing: bool,
    /// The length of the file that `written` is in.
    pub(super) allocated: u64,
    /// That file may not be durably in its directory yet. It must be before any of it counts as synced.
    pub(super) is_file_new: bool,
    /// Where the log ended when it was last saved for a move.
    pub(super) saved_end: Option<OffsetPosition>,
    /// `None` unless the shard's checkpoint file has a manifest of it.
    pub(super) checkpointed: Option<Progress>,
}

impl State {
    /// The state of a log whose files are synced, and exactly as `segments` says.
    pub(super) fn fully_synced(
        serial: u64,
        generation: u32,
        policy: Policy,
        segments: SegmentList,
    ) -> Self {
        let end = segments.end();
        Self {
            serial,
            generation,
            policy,
            segments,
            tail: Tail::default(),
            indexer: Indexer::after(end.position.byte),
            unsaved_index: Vec::new(),
            paused: false,
            is_swapping: false,
            tombstones_held_from: None,
            frozen: None,
            routed: end.position,
            pending_writes: VecDeque::new(),
            durable_offset: end.offset,
            promised_offset: end.offset,
            queued_for_journal: false,
            queued_for_mark: false,
            marked_high_watermark: Offset::ZERO,
            written: end,
            synced: end,
            write_wanted: end.position,
            write_awaited: end.position,
            sync_wanted: end.position,
            writing: false,
            syncing: false,
            allocated: end.position.byte,
            is_file_new: false,
            saved_end: None,
            checkpointed: None,
        }
    }

    pub(super) fn unrouted_bytes(&self) -> usize {
        (self.segments.active().size - self.routed.byte) as usize
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.written.position < self.write_awaited
    }

    /// Assigns `route` to all unrouted bytes.
    pub(super) fn route(&mut self, route: Route) {
        let end = self.segments.end();
        let needs_sync = self.policy.durability == Durability::Synced;
        self.pending_writes.push_back(PendingWrite {
            end,
            route,
            needs_sync,
        });
        self.routed = end.position;
    }

    /// Gives the ranges in a journal commit another route. False if none is still pending.
    pub(super) fn reroute(&mut self, commit: usize, route: Route) -> bool {
        let writes = self.pending_writes.iter_mut();
        let own = writes.filter(|write| write.route == Route::Journal { commit });
        own.map(|write| write.route = route).count() > 0
    }

    /// Updates the active segment's size, timestamps and index for a new batch.
    pub(super) fn account(&mut self, header: &BatchHeader, now_ms: i64, index_interval: u64) {
        let start = self.segments.end();
        assert_eq!(header.base_offset, start.offset, "offsets have no gaps");
        assert!(header.last_offset_delta >= 0, "a batch takes an offset");
        let active = self.segments.active_mut();
        self.unsaved_index.extend(
            self.indexer
                .visit(start, active.max_timestamp, index_interval),
        );
        if active.size == 0 {
            active.first_append_ms = now_ms;
        }
        active.last_append_ms = now_ms;
        active.size += header.size as u64;
        active.max_timestamp = active.max_timestamp.max(header.max_timestamp);
        self.segments.next_offset = header.next_offset();
    }

    /// Syncing trails writing, which trails appending. Recovery relies on all of these.
    pub(super) fn assert_invariants(&self) {
        let (segments, end) = (&self.segments, self.segments.end());
        assert!(segments.start_offset <= end.offset && segments.compacted_until <= end.offset);
        assert!(self.synced <= self.written && self.written <= end);
        assert!(self.routed.segment == end.position.segment && self.routed <= end.position);
        assert!(self.durable_offset <= end.offset && self.promised_offset <= end.offset);
        let pending = self.pending_writes.front().zip(self.pending_writes.back());
        assert!(pending.is_none_or(|(first, last)| {
            self.durable_offset <= first.end.offset && first.end <= last.end && last.end <= end
        }));
    }

    pub(super) fn open_segment(&mut self) {
        self.segments
            .all
            .push_back(Segment::empty(self.segments.next_offset));
        self.indexer = Indexer::after(0);
        self.routed = self.segments.end().position;
    }

    /// A segment's size, as far as it can be read from its file.
    pub(super) fn readable_bytes(&self, segment: &Segment) -> u64 {
        match segment.base_offset.cmp(&self.written.position.segment) {
            std::cmp::Ordering::Less => segment.size,
            std::cmp::Ordering::Equal => self.written.position.byte,
            std::cmp::Ordering::Greater => 0,
        }
    }
}

impl Log {
    pub(super) fn new(id: LogId, dir: PathBuf, observer: Rc<dyn Observer>, state: State) -> Self {
        Self {
            id,
            dir,
            observer,
            state: RefCell::new(state),
            stopped: Cell::new(None),
            changed: Event::default(),
            maintenance: Budget::new(1),
        }
    }

    pub(crate) fn log_start_offset(&self) -> Offset {
        self.state.borrow().segments.start_offset
    }

    pub(crate) fn log_end_offset(&self) -> Offset {
        self.state.borrow().segments.next_offset
    }

    pub(crate) fn durable_offset(&self) -> Offset {
        self.state.borrow().durable_offset
    }

    pub(crate) fn compacted_until(&self) -> Offset {
        self.state.borrow().segments.compacted_until
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        let state = self.state.borrow();
        state.segments.all.iter().map(|segment| segment.size).sum()
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        let state = self.state.borrow();
        state
            .segments
            .all
            .iter()
            .map(|segment| segment.max_timestamp)
            .fold(i64::MIN, i64::max)
    }

    pub(crate) fn check_online(&self) -> Result<(), LogError> {
        self.stopped.get().map_or(Ok(()), Err)
    }

    pub(super) fn stop(&self, why: LogError) {
        if self.stopped.get() != Some(LogError::Removed) {
            self.stopped.set(Some(why));
            self.observer.stopped(why);
            self.changed.notify();
        }
    }

    pub(super) fn is_removed(&self) -> bool {
        self.stopped.get() == Some(LogError::Removed)
    }

    /// The state as of the last append. It may be stored once the log is synced that far.
    pub(super) fn manifest(&self) -> Manifest {
        let state = self.state.borrow();
        state
            .frozen
            .as_deref()
            .cloned()
            .unwrap_or_else(|| Manifest {
                id: self.id,
                generation: state.generation,
                segments: state.segments.clone(),
                promised_offset: state.segments.next_offset,
                observed: self.observer.snapshot(),
                high_watermark: Offset::ZERO,
            })
    }

    /// After a read found the log busy: waits to try again, unless the cause is not compaction.
    pub(super) async fn swap_ended(&self) -> Result<(), LogError> {
        self.changed
            .until(|| !self.state.borrow().is_swapping)
            .await;
        if self.state.borrow().paused {
            Err(LogError::Busy)
        } else {
            Ok(())
        }
    }

    /// Waits until no task is writing or syncing this log.
    pub(super) async fn flush_tasks_ended(&self) {
        let ended = || {
            let state = self.state.borrow();
            !state.writing && !state.syncing
        };
        self.changed.until(ended).await;
    }
}
