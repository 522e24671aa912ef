//! Append-only, reference-counted chunks of page-aligned memory.
//!
//! An [`Arena`] hands out each byte of a chunk once, as a [`SliceMut`]. Frozen
//! into a [`Slice`], the bytes never change again, so the disk and any shard's
//! sockets may read them at once. A chunk is reused when its last slice goes.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crossbeam_queue::ArrayQueue;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// The alignment of every direct read and write.
pub(crate) const BLOCK: usize = 4096;
pub(crate) const HUGE_PAGE: usize = 2 << 20;

pub(crate) fn block_floor(position: u64) -> u64 {
    position - position % BLOCK as u64
}

pub(crate) fn block_ceil(position: u64) -> u64 {
    position.next_multiple_of(BLOCK as u64)
}

struct Mapping {
    reserved: NonNull<u8>,
    reserved_len: usize,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping is plain memory; `Arena` gives each byte one writer, before any reader.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(len: usize) -> Self {
        let huge = len >= HUGE_PAGE;
        let reserved_len = if huge { len + HUGE_PAGE } else { len };
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new anonymous mapping aliases nothing.
        let mapped = unsafe { mmap_anonymous(null_mut(), reserved_len, access, MapFlags::PRIVATE) };
        let Some(reserved) = mapped.ok().and_then(|at| NonNull::new(at.cast::<u8>())) else {
            handle_alloc_error(Layout::array::<u8>(len).unwrap_or(Layout::new::<u8>()));
        };
        let skip = if huge {
            reserved.align_offset(HUGE_PAGE)
        } else {
            0
        };
        // SAFETY: `skip` is less than the spare huge page reserved for it.
        let start = unsafe { reserved.add(skip) };
        if huge {
            // SAFETY: the range is ours and the advice changes no contents. Where it is
            // refused, small pages work too.
            let _ = unsafe { madvise(start.as_ptr().cast(), len, Advice::LinuxHugepage) };
        }
        Self {
            reserved,
            reserved_len,
            start,
            len,
        }
    }

    /// Swaps the pages for fresh ones, leaving the old ones to whoever still holds them.
    fn retire_pages(&mut self) -> bool {
        // SAFETY: `&mut self` shows that no slice of this mapping is left.
        unsafe { madvise(self.start.as_ptr().cast(), self.len, Advice::LinuxDontNeed) }.is_ok()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range `new` mapped, and no slice of it is left.
        let _ = unsafe { munmap(self.reserved.as_ptr().cast(), self.reserved_len) };
    }
}

/// Its pool's address, and its serial number there.
pub(super) type ChunkId = (usize, u64);

struct Pool {
    chunk_bytes: usize,
    live_bytes: AtomicUsize,
    free: ArrayQueue<Mapping>,
}

struct Chunk {
    mapping: Option<Mapping>,
    start: NonNull<u8>,
    len: usize,
    serial: u64,
    /// A socket may hold these pages long after the last slice has gone.
    spliced: AtomicBool,
    pool: Arc<Pool>,
}

// SAFETY: `start` only repeats the address of `mapping`.
unsafe impl Send for Chunk {}
// SAFETY: as above.
unsafe impl Sync for Chunk {}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(mut mapping) = self.mapping.take()
            && mapping.len == self.pool.chunk_bytes
            && (!*self.spliced.get_mut() || mapping.retire_pages())
        {
            let _ = self.pool.free.push(mapping);
        }
        self.pool.live_bytes.fetch_sub(self.len, Relaxed);
    }
}

/// A bump allocator over pooled chunks. It never refuses: callers hold
/// [`Arena::live_bytes`] against their own limit.
pub(crate) struct Arena {
    pool: Arc<Pool>,
    current: Option<Arc<Chunk>>,
    cursor: usize,
    chunks_opened: u64,
}

impl Arena {
    /// Keeps at most `spare_bytes` of unused chunks for reuse.
    pub(crate) fn new(chunk_bytes: usize, spare_bytes: usize) -> Self {
        assert!(chunk_bytes.is_multiple_of(BLOCK));
        let free = ArrayQueue::new((spare_bytes / chunk_bytes).max(1));
        let pool = Arc::new(Pool {
            chunk_bytes,
            live_bytes: AtomicUsize::new(0),
            free,
        });
        Self {
            pool,
            current: None,
            cursor: 0,
            chunks_opened: 0,
        }
    }

    /// The size of all chunks that anything still refers to.
    pub(crate) fn live_bytes(&self) -> usize {
        self.pool.live_bytes.load(Relaxed)
    }

    pub(crate) fn has_spare_chunk(&self) -> bool {
        !self.pool.free.is_empty()
    }

    /// The bytes left in the current chunk.
    pub(crate) fn room(&self) -> usize {
        self.current
            .as_ref()
            .map_or(0, |chunk| chunk.len - self.cursor)
    }

    /// Skips ahead until the next byte lies `phase` bytes into a block.
    pub(crate) fn align(&mut self, phase: usize) {
        let skip = (BLOCK + phase - self.cursor % BLOCK) % BLOCK;
        if skip >= self.room() {
            self.open_chunk(0);
            self.cursor = phase;
        } else {
            self.cursor += skip;
        }
    }

    /// Up to `len` bytes: fewer where the current chunk ends.
    pub(crate) fn take_some(&mut self, len: usize) -> SliceMut {
        if self.room() == 0 {
            self.open_chunk(0);
        }
        self.take(len.min(self.room()))
    }

    /// Whole aligned blocks, with stale contents.
    pub(crate) fn take_blocks(&mut self, len: usize) -> SliceMut {
        assert!(len.is_multiple_of(BLOCK));
        self.cursor = self.cursor.next_multiple_of(BLOCK);
        if self.current.is_none() || self.room() < len {
            self.open_chunk(len);
        }
        self.take(len)
    }

    /// Returns to the system all memory that no slice holds.
    pub(crate) fn release(&mut self) {
        self.current = None;
        while self.pool.free.pop().is_some() {}
    }

    fn take(&mut self, len: usize) -> SliceMut {
        assert!(len <= self.room());
        let chunk = self.current.clone().expect("a chunk is open");
        let start = u32::try_from(self.cursor).expect("chunks are smaller than 4 GiB");
        self.cursor += len;
        SliceMut(Slice {
            chunk,
            start,
            len: len as u32,
        })
    }

    fn open_chunk(&mut self, len_min: usize) {
        self.current = None;
        let mapping = if len_min > self.pool.chunk_bytes {
            // Spare chunks make way, so that an outsize one does not add to them.
            for _ in 0..len_min.div_ceil(self.pool.chunk_bytes) {
                self.pool.free.pop();
            }
            Mapping::new(len_min)
        } else {
            self.pool
                .free
                .pop()
                .unwrap_or_else(|| Mapping::new(self.pool.chunk_bytes))
        };
        self.pool.live_bytes.fetch_add(mapping.len, Relaxed);
        self.chunks_opened += 1;
        self.cursor = 0;
        self.current = Some(Arc::new(Chunk {
            start: mapping.start,
            len: mapping.len,
            mapping: Some(mapping),
            serial: self.chunks_opened,
            spliced: AtomicBool::new(false),
            pool: self.pool.clone(),
        }));
    }
}

/// Immutable bytes in a chunk.
#[derive(Clone)]
pub(crate) struct Slice {
    chunk: Arc<Chunk>,
    start: u32,
    len: u32,
}

impl Slice {
    /// Aligned zeros that cost no memory, since their pages are never written.
    pub(crate) fn zeros(len: usize) -> Self {
        Arena::new(len, 0).take_blocks(len).freeze()
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        Self {
            chunk: self.chunk.clone(),
            start: self.start + range.start as u32,
            len: range.len() as u32,
        }
    }

    /// Grows over `next` if that follows directly in memory.
    pub(crate) fn try_join(&mut self, next: &Self) -> bool {
        let adjacent = Arc::ptr_eq(&self.chunk, &next.chunk) && self.start + self.len == next.start;
        if adjacent {
            self.len += next.len;
        }
        adjacent
    }

    /// Rises with each chunk that the arena opens.
    pub(crate) fn chunk_serial(&self) -> u64 {
        self.chunk.serial
    }

    /// How far into a block of memory the first byte lies.
    pub(crate) fn phase(&self) -> usize {
        self.start as usize % BLOCK
    }

    /// The id and size of the slice's chunk.
    pub(super) fn chunk(&self) -> (ChunkId, usize) {
        let pool = Arc::as_ptr(&self.chunk.pool).addr();
        ((pool, self.chunk.serial), self.chunk.len)
    }

    pub(super) fn mark_spliced(&self) {
        self.chunk.spliced.store(true, Relaxed);
    }

    fn address(&self) -> *mut u8 {
        self.chunk.start.as_ptr().wrapping_add(self.start as usize)
    }
}

impl Deref for Slice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies in the chunk that `self` keeps mapped. Its only writer is
        // the `SliceMut` that `self` came from, or is borrowed from.
        unsafe { std::slice::from_raw_parts(self.address(), self.len as usize) }
    }
}

/// The one writable view of some bytes in a chunk.
pub(crate) struct SliceMut(Slice);

impl SliceMut {
    pub(crate) fn freeze(self) -> Slice {
        self.0
    }
}

impl Deref for SliceMut {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for SliceMut {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the arena handed this range out once, and it cannot be cloned until frozen.
        unsafe { std::slice::from_raw_parts_mut(self.0.address(), self.0.len as usize) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_lives_until_its_last_slice_goes() {
        let mut arena = Arena::new(2 * BLOCK, 0);
        let kept = arena.take_some(10).freeze();
        drop(arena.take_blocks(2 * BLOCK));
        assert_eq!(arena.live_bytes(), 4 * BLOCK);
        drop(kept);
        assert_eq!(arena.live_bytes(), 2 * BLOCK);
        arena.release();
        assert_eq!(arena.live_bytes(), 0);
    }

    #[test]
    fn spliced_pages_are_not_reused() {
        for (spliced, seen_on_reuse) in [(false, 7), (true, 0)] {
            let mut arena = Arena::new(BLOCK, BLOCK);
            let mut first = arena.take_blocks(BLOCK);
            first.fill(7);
            let first = first.freeze();
            if spliced {
                first.mark_spliced();
            }
            drop(first);
            assert_eq!(arena.take_blocks(BLOCK)[0], seen_on_reuse);
        }
    }

    #[test]
    fn alignment_holds_across_chunks() {
        let mut arena = Arena::new(2 * BLOCK, 0);
        for phase in [0, 4095, 17, 17, 4000, 1] {
            arena.align(phase);
            let slice = arena.take_some(3000).freeze();
            assert_eq!(slice.as_ptr().addr() % BLOCK, phase);
        }
    }
}
