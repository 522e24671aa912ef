//! A shard's pipes, and its limit on the memory that sockets keep alive after a splice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

use crate::io::memory::ChunkId;
use crate::io::{Budget, Permit, Slice};

const PIPES_MAX: usize = 8;
const PIPE_BYTES: usize = 1 << 20;
/// The kernel limits the pipe memory of each user, so another process may free some.
const PIPE_RETRY_PAUSE: Duration = Duration::from_secs(10);

pub(in crate::io) struct Pipe {
    pub(in crate::io) reader: OwnedFd,
    pub(in crate::io) writer: OwnedFd,
}

type Loans = RefCell<BTreeMap<ChunkId, Weak<SplicedChunk>>>;

/// A chunk that sockets may hold a part of. It counts once and whole, since a huge page is freed
/// only whole.
pub(in crate::io) struct SplicedChunk {
    chunk: ChunkId,
    loans: Rc<Loans>,
    _memory: Permit,
}

impl Drop for SplicedChunk {
    fn drop(&mut self) {
        self.loans.borrow_mut().remove(&self.chunk);
    }
}

pub(crate) struct Splicer {
    pub(in crate::io) bytes_min: usize,
    held: Rc<Budget>,
    loans: Rc<Loans>,
    idle_pipes: RefCell<Vec<Pipe>>,
    pipe_permits: Rc<Budget>,
    pipe_refused_at: Cell<Option<Instant>>,
    /// Set if the system forbids `vmsplice`, as some container profiles do.
    pub(in crate::io) refused: Cell<bool>,
}

impl Splicer {
    pub(crate) fn new(bytes_min: usize, held_bytes_max: usize) -> Self {
        Self {
            bytes_min,
            held: Budget::new(held_bytes_max),
            loans: Rc::default(),
            idle_pipes: RefCell::default(),
            pipe_permits: Budget::new(PIPES_MAX),
            pipe_refused_at: Cell::new(None),
            refused: Cell::new(false),
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held.used()
    }

    /// `None` if the limit leaves no room for its chunk.
    pub(in crate::io) fn lend(&self, slice: &Slice) -> Option<Rc<SplicedChunk>> {
        let (chunk, chunk_bytes) = slice.chunk();
        if let Some(loan) = self.loans.borrow().get(&chunk) {
            return loan.upgrade();
        }
        let loan = Rc::new(SplicedChunk {
            _memory: self.held.try_take(chunk_bytes)?,
            chunk,
            loans: self.loans.clone(),
        });
        self.loans.borrow_mut().insert(chunk, Rc::downgrade(&loan));
        Some(loan)
    }

    pub(in crate::io) fn take_pipe(&self) -> Option<(Pipe, Permit)> {
        let permit = self.pipe_permits.try_take(1)?;
        let pipe = self
            .idle_pipes
            .borrow_mut()
            .pop()
            .or_else(|| self.new_pipe())?;
        Some((pipe, permit))
    }

    /// `None` if a pipe cannot grow: a small one takes a hundred times the calls of vectored writes.
    fn new_pipe(&self) -> Option<Pipe> {
        if self
            .pipe_refused_at
            .get()
            .is_some_and(|at| at.elapsed() < PIPE_RETRY_PAUSE)
        {
            return None;
        }
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        let has_grown = fcntl_setpipe_size(&writer, PIPE_BYTES).is_ok();
        self.pipe_refused_at.set((!has_grown).then(Instant::now));
        has_grown.then_some(Pipe { reader, writer })
    }

    /// The pipe must be empty.
    pub(in crate::io) fn return_pipe(&self, pipe: Pipe) {
        self.idle_pipes.borrow_mut().push(pipe);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::{Arena, BLOCK};

    #[test]
    fn a_chunk_counts_once_and_whole_until_its_last_loan_ends() {
        let splicer = Splicer::new(BLOCK, 4 * BLOCK);
        let mut arena = Arena::new(2 * BLOCK, 0);
        let slices: Vec<_> = (0..5).map(|_| arena.take_blocks(BLOCK).freeze()).collect();
        let mut loans: Vec<_> = slices.iter().map_while(|it| splicer.lend(it)).collect();
        assert_eq!((loans.len(), splicer.held_bytes()), (4, 4 * BLOCK));
        drop(slices);
        for (left, blocks) in [(3, 4), (2, 2), (1, 2), (0, 0)] {
            loans.truncate(left);
            assert_eq!(splicer.held_bytes(), blocks * BLOCK);
        }
    }
}
