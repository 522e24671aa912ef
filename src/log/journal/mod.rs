//! The shard's journal: a ring in one pre-written file. One write and one sync
//! make the small appends of all its logs durable, and those of other shards with little to write.
//!
//! There is no timer. An idle journal is written at once, and what arrives
//! meanwhile forms the next write.

mod entries;
pub(super) mod format;
pub(super) mod group;
mod header;
pub(super) mod reader;
mod space;
mod writer;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::lock::Mutex;

use self::entries::Backlog;
use self::format::FileHeader;
use self::group::Membership;
use self::space::Space;
use super::state::State;
use super::{Log, Options};
use crate::io::{BLOCK, Event, File, block_floor};

/// No write is larger, whatever the journal's size.
const WRITE_BYTES_MAX: u64 = 2 << 20;
/// The file's first block is its header.
const RING_START: u64 = BLOCK as u64;

/// A position in the stream of journal writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cursor {
    pub(super) sequence: u64,
    /// Bytes since the broker started, counting every lap of the ring.
    pub(super) distance: u64,
}

pub(super) struct Journal {
    /// Random for each broker start, so that neither older writes nor record contents can be
    /// mistaken for a write.
    pub(super) nonce: u64,
    ring_bytes: u64,
    /// The file and what its header says, once the journal has started.
    header: Mutex<Option<(Rc<dyn File>, FileHeader)>>,
    bypass_bytes: usize,
    head: Cell<Cursor>,
    space: Space,
    /// Writes with a lower sequence number have completed.
    written: Cell<u64>,
    /// Writes with a lower sequence number survive a power cut.
    synced: Cell<u64>,
    /// Entries for the next write, which name the logs in the writes completed since the last began.
    /// If one of those is damaged, recovery then knows which partitions have lost records.
    written_positions: RefCell<Vec<u8>>,
    /// A write without a sync has begun, and none with one since.
    has_unsynced: Cell<bool>,
    /// Marks have waited long enough for a write with data.
    is_marker_due: Cell<bool>,
    /// How much must be waiting for a write to begin beside the one in flight.
    overlap_bytes: Cell<usize>,
    backlog: Backlog,
    pub(super) membership: Membership,
    /// Fires when a write may be able to begin or end.
    pub(super) changed: Event,
}

fn write_bytes_max(ring_bytes: u64) -> usize {
    block_floor(WRITE_BYTES_MAX.min(ring_bytes / 4)) as usize
}

impl Journal {
    pub(super) fn new(nonce: u64, options: &Options, membership: Membership) -> Self {
        let ring_bytes = block_floor(options.journal_bytes) - RING_START;
        let entry_bytes_max = write_bytes_max(ring_bytes).min(options.chunk_bytes) / 2;
        assert!(options.journal_share_bytes <= entry_bytes_max);
        Self {
            nonce,
            ring_bytes,
            header: Mutex::new(None),
            bypass_bytes: options.journal_bypass_bytes.min(entry_bytes_max),
            head: Cell::default(),
            space: Space::default(),
            written: Cell::new(0),
            synced: Cell::new(0),
            written_positions: RefCell::default(),
            has_unsynced: Cell::new(false),
            is_marker_due: Cell::new(false),
            overlap_bytes: Cell::new(0),
            backlog: Backlog::default(),
            membership,
            changed: Event::default(),
        }
    }

    /// A log with this much waiting goes straight to its segment.
    pub(super) fn bypass_bytes(&self) -> usize {
        self.bypass_bytes
    }

    pub(super) fn head(&self) -> Cursor {
        self.head.get()
    }

    fn is_writing(&self) -> bool {
        self.written.get() < self.head().sequence
    }

    /// After an append of `bytes` that is to take this route.
    pub(super) fn queue(&self, log: &Rc<Log>, state: &mut State, bytes: usize) {
        let waiting_bytes = self.backlog.add_data(log, state, bytes);
        if !self.is_writing() || waiting_bytes >= self.overlap_bytes.get() {
            self.changed.notify();
        }
    }

    pub(super) fn queue_mark(&self, log: &Rc<Log>, state: &mut State) {
        if self.backlog.add_mark(log, state) {
            self.changed.notify();
        }
    }
}
