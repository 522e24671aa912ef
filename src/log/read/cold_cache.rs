//! Reads that miss the tail cache. They have their own memory and a limit on concurrent disk reads,
//! so a backlog neither evicts the tail nor crowds out appends.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::seek::Target;
use crate::io::{Arena, Budget, Event, Host, Permit};
use crate::log::segment::scan::{BatchRange, Damage};
use crate::log::{Log, LogError, LogManager, OffsetPosition, Options, ReadFailure, layout};
use crate::wire::Offset;

const READS_IN_FLIGHT_MAX: usize = 4;
/// However many readers share the cache, a read is at least this large.
const READ_BYTES_MIN: usize = 64 << 10;
const MEMORY_WAIT_STEP: Duration = Duration::from_millis(2);
/// Replies release chunks well within this many steps.
const MEMORY_WAIT_STEPS_MAX: u32 = 500;

/// A log's serial and an offset.
type Key = (u64, Offset);

struct Window {
    range: BatchRange,
    /// Read ahead, and not yet asked for.
    unclaimed: bool,
    /// A reader has reached its end.
    is_finished: bool,
}

pub(in crate::log) struct ColdCache {
    host: Rc<dyn Host>,
    pub(in crate::log) arena: RefCell<Arena>,
    bytes_max: Cell<usize>,
    chunk_bytes: usize,
    /// The size of a read. It falls while windows are evicted before their readers have finished them.
    pub(super) read_bytes: Cell<usize>,
    read_bytes_max: usize,
    read_permits: Rc<Budget>,
    /// Keyed by the offset that follows each window.
    windows: RefCell<BTreeMap<Key, Window>>,
    oldest_first: RefCell<VecDeque<Key>>,
    unclaimed_bytes: Cell<usize>,
    loading: RefCell<BTreeSet<Key>>,
    loaded: Event,
}

impl ColdCache {
    pub(in crate::log) fn new(host: Rc<dyn Host>, options: &Options) -> Self {
        let chunks = options.cold_cache_bytes / options.chunk_bytes;
        Self {
            host,
            arena: RefCell::new(Arena::new(options.chunk_bytes, options.cold_cache_bytes)),
            bytes_max: Cell::new(options.cold_cache_bytes),
            chunk_bytes: options.chunk_bytes,
            read_bytes: Cell::new(options.read_ahead_bytes),
            read_bytes_max: options.read_ahead_bytes,
            read_permits: Budget::new((chunks / 4).clamp(1, READS_IN_FLIGHT_MAX)),
            windows: RefCell::default(),
            oldest_first: RefCell::default(),
            unclaimed_bytes: Cell::new(0),
            loading: RefCell::default(),
            loaded: Event::default(),
        }
    }

    /// The cached range that holds `offset`.
    pub(in crate::log) fn get(&self, serial: u64, offset: Offset) -> Option<BatchRange> {
        let mut windows = self.windows.borrow_mut();
        let (_, window) = windows
            .range_mut((serial, offset + 1)..=(serial, Offset::MAX))
            .next()?;
        (window.range.start.offset <= offset).then(|| {
            self.claim(window);
            window.range.clone()
        })
    }

    pub(super) fn finish(&self, serial: u64, end: Offset) {
        if let Some(window) = self.windows.borrow_mut().get_mut(&(serial, end)) {
            window.is_finished = true;
        }
    }

    /// Settles where about one window in nine is evicted unfinished.
    fn resize_reads(&self, evicted: &Window) {
        let bytes = self.read_bytes.get();
        let bytes = if evicted.is_finished {
            bytes + bytes / 128
        } else {
            bytes - bytes / 16
        };
        self.read_bytes
            .set(bytes.max(READ_BYTES_MIN).min(self.read_bytes_max));
    }

    /// Whether there are so many readers that what is read ahead would be evicted unread.
    fn is_crowded(&self) -> bool {
        self.read_bytes.get() < (2 * READ_BYTES_MIN).min(self.read_bytes_max)
    }

    fn claim(&self, window: &mut Window) {
        if std::mem::take(&mut window.unclaimed) {
            self.unclaimed_bytes
                .update(|bytes| bytes - window.range.bytes.len());
        }
    }

    fn insert(&self, serial: u64, range: BatchRange, unclaimed: bool) {
        let key = (serial, range.end.offset);
        self.unclaimed_bytes
            .update(|bytes| bytes + if unclaimed { range.bytes.len() } else { 0 });
        match self.windows.borrow_mut().insert(
            key,
            Window {
                range,
                unclaimed,
                is_finished: false,
            },
        ) {
            Some(mut replaced) => self.claim(&mut replaced),
            None => self.oldest_first.borrow_mut().push_back(key),
        }
    }

    fn evict_oldest(&self) -> bool {
        let Some(key) = self.oldest_first.borrow_mut().pop_front() else {
            return false;
        };
        if let Some(mut window) = self.windows.borrow_mut().remove(&key) {
            self.claim(&mut window);
            self.resize_reads(&window);
        }
        true
    }

    pub(in crate::log) fn set_bytes_max(&self, bytes: usize) {
        if self.bytes_max.replace(bytes) > bytes {
            while self.arena.borrow().live_bytes() > bytes && self.evict_oldest() {}
            self.arena.borrow_mut().release();
        }
    }

    pub(in crate::log) fn release(&self) {
        while self.evict_oldest() {}
        self.arena.borrow_mut().release();
        self.read_bytes.set(self.read_bytes_max);
    }

    /// A permit for one disk read, once there is memory for it. `None` if replies hold all the
    /// memory; with `must_read`, waits for them and then goes ahead.
    pub(in crate::log) async fn read_permit(&self, must_read: bool) -> Option<Permit> {
        let is_full = || self.arena.borrow().live_bytes() + self.chunk_bytes > self.bytes_max.get();
        let mut steps = 0;
        loop {
            let permit = self.read_permits.take(1).await;
            while is_full() && self.evict_oldest() {}
            if is_full() {
                // The arena itself holds on to its last chunk, which may be an outsize one.
                self.arena.borrow_mut().release();
            }
            if !is_full() || (must_read && steps == MEMORY_WAIT_STEPS_MAX) {
                return Some(permit);
            }
            if !must_read {
                return None;
            }
            // The replies that hold the memory may need a permit to finish.
            drop(permit);
            steps += 1;
            self.host.sleep(MEMORY_WAIT_STEP).await;
        }
    }
}

/// Marks a read as under way, so that a second reader waits for it.
struct Loading(Rc<LogManager>, Key);

impl Loading {
    fn start(log_manager: &Rc<LogManager>, key: Key) -> Self {
        log_manager.cold.loading.borrow_mut().insert(key);
        Self(log_manager.clone(), key)
    }
}

impl Drop for Loading {
    fn drop(&mut self) {
        self.0.cold.loading.borrow_mut().remove(&self.1);
        self.0.cold.loaded.notify();
    }
}

impl LogManager {
    /// The range that holds `offset`, which is written but not in the tail. `None` if there is no
    /// memory.
    pub(in crate::log) async fn load(
        self: &Rc<Self>,
        log: &Log,
        offset: Offset,
        must_read: bool,
    ) -> Result<Option<BatchRange>, LogError> {
        let key = (log.state.borrow().serial, offset);
        let generation = log.state.borrow().generation;
        self.cold
            .loaded
            .until(|| !self.cold.loading.borrow().contains(&key))
            .await;
        if let Some(range) = self.cold.get(key.0, offset) {
            return Ok(Some(range));
        }
        let _loading = Loading::start(self, key);
        let known = self
            .cold
            .windows
            .borrow()
            .get(&key)
            .map(|before| before.range.end);
        let Some(_permit) = self.cold.read_permit(must_read).await else {
            return Ok(None);
        };
        // Compaction may have swapped segments meanwhile. Starting again would mean waiting again.
        let serial = match &*log.state.borrow() {
            state if state.generation == generation => state.serial,
            _ => return Err(LogError::Busy),
        };
        let range = self
            .read_at(log, (serial, offset), known.filter(|_| serial == key.0))
            .await?;
        self.cold.insert(serial, range.clone(), false);
        Ok(Some(range))
    }

    /// Starts reading what follows `end`, unless it is cached or too much read-ahead lies unused.
    pub(in crate::log) fn read_ahead(self: &Rc<Self>, log: &Rc<Log>, end: OffsetPosition) {
        let state = log.state.borrow();
        let (cold, key) = (&self.cold, (state.serial, end.offset));
        let loading = cold.loading.borrow().len();
        let is_cached = || {
            let windows = cold.windows.borrow();
            let next = windows
                .range((key.0, key.1 + 1)..=(key.0, Offset::MAX))
                .next();
            next.is_some_and(|(_, window)| window.range.start.offset <= end.offset)
        };
        if end.offset >= state.written.offset
            || state.tail.holds(end.offset)
            || cold.is_crowded()
            || cold.unclaimed_bytes.get() + (loading + 1) * cold.read_bytes.get()
                > cold.bytes_max.get() / 2
            || cold.loading.borrow().contains(&key)
            || is_cached()
        {
            return;
        }
        let (loading, log) = (Loading::start(self, key), log.clone());
        self.host.spawn(Box::pin(async move {
            let log_manager = &loading.0;
            if let Some(_permit) = log_manager.cold.read_permit(false).await
                && let Ok(range) = log_manager.read_at(&log, key, Some(end)).await
            {
                log_manager.cold.insert(key.0, range, true);
            }
        }));
    }

    /// `known` is where the batch before `offset` ends, if an earlier read found that.
    async fn read_at(
        &self,
        log: &Log,
        (serial, offset): Key,
        known: Option<OffsetPosition>,
    ) -> Result<BatchRange, LogError> {
        let segment = {
            let segments = &log.state.borrow().segments;
            if offset < segments.start_offset {
                return Err(LogError::OutOfRange);
            }
            segments.all[segments.locate(offset)].base_offset
        };
        let known = if offset == segment {
            Some(OffsetPosition::start_of(segment))
        } else {
            known
        };
        let read = async {
            let range = match known {
                Some(start) => {
                    self.read_range(&mut self.scanner(log, start).await?)
                        .await?
                }
                None => self
                    .seek(log, segment, Target::offset(offset))
                    .await?
                    .map(|found| found.range),
            };
            let byte = known.map_or(0, |start| start.position.byte);
            let missing = || Damage {
                file: layout::segment(&log.dir, segment),
                byte,
                cause: "a batch is missing",
            };
            Ok::<_, ReadFailure>(range.ok_or_else(missing)?)
        };
        self.check_read(log, serial, segment, read.await)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::io::sim::SimHost;
    use crate::simulation::node::options;

    #[test]
    fn an_outsize_read_holds_up_others_only_while_it_is_in_use() {
        let options = options(|range| range.start);
        let cache = ColdCache::new(Rc::new(SimHost::new(0, None)), &options);
        let can_read = || cache.read_permit(false).now_or_never().unwrap().is_some();
        let bytes = 2 * options.cold_cache_bytes;
        let outsize = cache.arena.borrow_mut().take_blocks(bytes);
        assert!(!can_read());
        drop(outsize);
        drop(cache.arena.borrow_mut().take_blocks(bytes));
        assert!(can_read());
    }
}
