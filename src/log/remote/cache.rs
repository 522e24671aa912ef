//! What a shard has read from object storage, or is reading.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Location, RemoteError};
use crate::io::{Arena, Event, now};
use crate::log::Options;

/// For how long what nobody has read yet is kept, even if others wait for room.
const UNREAD_TIME: Duration = Duration::from_secs(2);
const ERROR_TIME: Duration = Duration::from_millis(if cfg!(test) { 10 } else { 500 });
/// After this long without use, a block's memory goes back to the system.
const IDLE_TIME: Duration = Duration::from_secs(10);
const LOADS_AT_ONCE: usize = 128;
/// Reading ahead leaves this many to readers who wait.
const LOADS_KEPT: usize = 32;
const ENTRY_BYTES: usize = 256;

pub(super) type Item = Result<Rc<dyn Any>, RemoteError>;

/// Why something is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// A list of extents. It is small and leads to many blocks, so it never waits for memory.
    List,
    Block,
    /// A block that a reader will probably want. It leaves half of the cache to those who wait.
    ReadAhead,
}

struct Entry {
    /// `None` while it loads.
    item: Option<Item>,
    is_block: bool,
    is_read: bool,
    used_at: Instant,
}

pub(super) enum Lookup {
    Found(Item),
    /// The caller must load it, and then [`Cache::fill`] it.
    Reserved,
    Wait,
}

pub(super) struct Cache {
    pub(super) arena: RefCell<Arena>,
    /// Fires when a load ends, and when a block is first read, which may make room.
    pub(super) changed: Event,
    changes: Cell<u64>,
    entries: RefCell<BTreeMap<Location, Entry>>,
    bytes: Cell<usize>,
    bytes_max: usize,
    loads: Cell<usize>,
}

fn size_of(at: &Location) -> usize {
    ENTRY_BYTES + at.len as usize
}

impl Cache {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            arena: RefCell::new(Arena::new(options.chunk_bytes, 2 * options.chunk_bytes)),
            changed: Event::default(),
            changes: Cell::new(0),
            entries: RefCell::default(),
            bytes: Cell::new(0),
            bytes_max: options.cold_cache_bytes,
            loads: Cell::new(0),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes.get()
    }

    fn note_change(&self) {
        self.changes.update(|it| it + 1);
        self.changed.notify();
    }

    pub(super) fn remove(&self, at: &Location) {
        let mut entries = self.entries.borrow_mut();
        if entries.get(at).is_some_and(|it| it.item.is_some()) {
            entries.remove(at);
            self.bytes.update(|it| it - size_of(at));
        }
    }

    /// False if the room is all taken by what is loading or yet to be read.
    fn make_room(&self, bytes: usize, need: Need) -> bool {
        if self.bytes.get() + bytes <= self.bytes_max / 2 {
            return true;
        }
        let (now, mut evictable, mut kept) = (now(), Vec::new(), 0);
        for (at, it) in &*self.entries.borrow() {
            match it.item.is_some() && (it.is_read || now - it.used_at > UNREAD_TIME) {
                true => evictable.push((!it.is_block, it.used_at, *at)),
                false => kept += if it.is_block { size_of(at) } else { 0 },
            }
        }
        let has_room = match need {
            Need::List => true,
            Need::Block => kept == 0 || kept + bytes <= self.bytes_max,
            Need::ReadAhead => kept + bytes <= self.bytes_max / 2,
        };
        evictable.sort_unstable();
        let excess = evictable
            .iter()
            .take_while(|_| has_room && self.bytes.get() + bytes > self.bytes_max);
        excess.for_each(|(.., at)| self.remove(at));
        has_room
    }

    /// Whether it is loaded or loading.
    pub(super) fn contains(&self, at: &Location) -> bool {
        self.entries.borrow().contains_key(at)
    }

    pub(super) fn is_read(&self, at: &Location) -> bool {
        self.entries.borrow().get(at).is_some_and(|it| it.is_read)
    }

    pub(super) fn look_up(&self, at: Location, need: Need) -> Lookup {
        let now = now();
        if let Some(entry) = self.entries.borrow_mut().get_mut(&at) {
            match &entry.item {
                None => return Lookup::Wait,
                Some(Err(_)) if now - entry.used_at > ERROR_TIME => {}
                Some(item) => {
                    entry.used_at = if item.is_ok() { now } else { entry.used_at };
                    return Lookup::Found(item.clone());
                }
            }
        }
        self.remove(&at);
        let kept = if need == Need::ReadAhead {
            LOADS_KEPT
        } else {
            0
        };
        if self.loads.get() + kept >= LOADS_AT_ONCE || !self.make_room(size_of(&at), need) {
            return Lookup::Wait;
        }
        self.loads.update(|it| it + 1);
        self.insert(at, None, need != Need::List);
        Lookup::Reserved
    }

    fn insert(&self, at: Location, item: Option<Item>, is_block: bool) {
        let entry = Entry {
            item,
            is_block,
            is_read: false,
            used_at: now(),
        };
        if self.entries.borrow_mut().insert(at, entry).is_none() {
            self.bytes.update(|it| it + size_of(&at));
        }
    }

    pub(super) fn fill(&self, at: Location, item: Item, need: Need) {
        self.loads.update(|it| it - 1);
        self.insert(at, Some(item), need != Need::List);
        self.note_change();
    }

    /// For a list that this shard has just written.
    pub(super) fn add_list(&self, at: Location, list: Rc<dyn Any>) {
        self.make_room(size_of(&at), Need::List);
        self.insert(at, Some(Ok(list)), false);
    }

    pub(super) fn note_read(&self, at: &Location) {
        if self
            .entries
            .borrow_mut()
            .get_mut(at)
            .is_some_and(|it| !std::mem::replace(&mut it.is_read, true))
        {
            self.note_change();
        }
    }

    pub(super) fn release_idle(&self) {
        let (now, entries) = (now(), self.entries.borrow());
        let blocks = Vec::from_iter(
            entries
                .iter()
                .filter(|it| it.1.is_block)
                .map(|(at, it)| (*at, now - it.used_at > IDLE_TIME)),
        );
        drop(entries);
        blocks
            .iter()
            .filter(|it| it.1)
            .for_each(|it| self.remove(&it.0));
        if blocks.iter().all(|it| it.1) {
            self.arena.borrow_mut().release();
        }
    }
}
