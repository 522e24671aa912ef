//! The shard's journal: a ring in one pre-written file. One write and one sync
//! make the small appends of all its logs durable.
//!
//! There is no timer. An idle journal is written at once, and what arrives
//! meanwhile forms the next write.

pub(super) mod format;
mod header;
pub(super) mod reader;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use futures_util::lock::Mutex;

use self::format::FileHeader;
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
    /// Space before this distance may be reused.
    freed: Cell<u64>,
    /// How much of the file has been written at least once.
    prepared: Cell<u64>,
    preparing: Cell<bool>,
    /// Writes with a lower sequence number have completed.
    written: Cell<u64>,
    /// Writes with a lower sequence number survive a power cut.
    synced: Cell<u64>,
    /// Logs with bytes that have no route yet, each listed once.
    waiting: RefCell<VecDeque<Rc<Log>>>,
    /// Logs whose promised offset has risen since it was last stored, each listed once.
    unmarked: RefCell<VecDeque<Rc<Log>>>,
    work: Event,
    pub(super) space: Event,
}

fn write_bytes_max(ring_bytes: u64) -> usize {
    block_floor(WRITE_BYTES_MAX.min(ring_bytes / 4)) as usize
}

impl Journal {
    pub(super) fn new(nonce: u64, options: &Options) -> Self {
        let ring_bytes = block_floor(options.journal_bytes) - RING_START;
        let entry_bytes_max = write_bytes_max(ring_bytes).min(options.chunk_bytes) / 2;
        Self {
            nonce,
            ring_bytes,
            header: Mutex::new(None),
            bypass_bytes: options.journal_bypass_bytes.min(entry_bytes_max),
            head: Cell::default(),
            freed: Cell::new(0),
            prepared: Cell::new(0),
            preparing: Cell::new(false),
            written: Cell::new(0),
            synced: Cell::new(0),
            waiting: RefCell::default(),
            unmarked: RefCell::default(),
            work: Event::default(),
            space: Event::default(),
        }
    }

    /// A log with this much waiting goes straight to its segment.
    pub(super) fn bypass_bytes(&self) -> usize {
        self.bypass_bytes
    }

    pub(super) fn head(&self) -> Cursor {
        self.head.get()
    }

    pub(super) fn is_nearly_full(&self) -> bool {
        self.head.get().distance - self.freed.get() > self.ring_bytes / 8 * 7
    }

    pub(super) fn holds(&self, sequence: u64, synced: bool) -> bool {
        sequence
            < if synced {
                self.synced.get()
            } else {
                self.written.get()
            }
    }

    pub(super) fn queue(&self, log: Rc<Log>) {
        self.waiting.borrow_mut().push_back(log);
        self.work.notify();
    }

    pub(super) fn queue_mark(&self, log: &Rc<Log>, state: &mut State) {
        if !std::mem::replace(&mut state.queued_for_mark, true) {
            self.unmarked.borrow_mut().push_back(log.clone());
            self.work.notify();
        }
    }

    pub(super) fn free_before(&self, cursor: Cursor) {
        self.freed.set(cursor.distance);
        self.space.notify();
    }
}
