//! Sends replies without copying record bytes: large ranges are spliced, and
//! everything else goes out in vectored writes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use rustix::pipe::{
    IoSliceRaw, PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice, vmsplice,
};
use smallvec::SmallVec;

use super::{BLOCK, Budget, Permit, Slice, Socket, timeout};
use crate::metrics::{self, Counter};

const IOVECS_MAX: usize = 1024;
const PIPES_MAX: usize = 8;
const PIPE_BYTES: usize = 1 << 20;
/// After this long a slow reader gets a private copy, so that it pins no chunk.
const PIN_MAX: Duration = Duration::from_millis(250);

pub(crate) enum Part {
    Heap(Bytes),
    Shared(Slice),
}

impl Part {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Shared(slice) => slice,
        }
    }

    /// Splicing works in pages, so it gains nothing on less.
    fn spliceable(&self) -> Option<&Slice> {
        match self {
            Self::Shared(slice) if slice.len() >= BLOCK => Some(slice),
            _ => None,
        }
    }
}

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// A shard's pipes, and its limit on spliced bytes that sockets may still hold.
pub(crate) struct Splicer {
    bytes_min: usize,
    held: Rc<Budget>,
    idle_pipes: RefCell<Vec<Pipe>>,
    pipe_turns: Rc<Budget>,
    /// Set if the system forbids `vmsplice`, as some container profiles do.
    refused: Cell<bool>,
}

impl Splicer {
    pub(crate) fn new(bytes_min: usize, held_bytes_max: usize) -> Self {
        Self {
            bytes_min,
            held: Budget::new(held_bytes_max),
            idle_pipes: RefCell::default(),
            pipe_turns: Budget::new(PIPES_MAX),
            refused: Cell::new(false),
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held.used()
    }

    fn take_pipe(&self) -> Option<(Pipe, Permit)> {
        let turn = self.pipe_turns.try_take(1)?;
        let pipe = self.idle_pipes.borrow_mut().pop().or_else(|| {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // A pipe that may not grow still works, in smaller steps.
            let _ = fcntl_setpipe_size(&writer, PIPE_BYTES);
            Some(Pipe { reader, writer })
        })?;
        Some((pipe, turn))
    }
}

/// The sending side of one connection.
pub(crate) struct Sender<'a> {
    socket: &'a Socket,
    splicer: &'a Splicer,
    stall_max: Duration,
    parts: VecDeque<Part>,
    blocked_since: Option<Instant>,
    /// Covers the last spliced reply, which the peer has read by the time it gets another.
    held: Option<Permit>,
}

impl<'a> Sender<'a> {
    pub(crate) fn new(socket: &'a Socket, splicer: &'a Splicer, stall_max: Duration) -> Self {
        Self {
            socket,
            splicer,
            stall_max,
            parts: VecDeque::new(),
            blocked_since: None,
            held: None,
        }
    }

    pub(crate) async fn send_bytes(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.held = None;
        while !bytes.is_empty() {
            match self.socket.try_write(&[IoSlice::new(bytes)], false)? {
                Some(count) => bytes = &bytes[count..],
                None => self.wait_for_room().await?,
            }
        }
        Ok(())
    }

    pub(crate) async fn send_parts(&mut self, parts: Vec<Part>) -> io::Result<()> {
        self.held = None;
        self.blocked_since = None;
        self.parts = parts.into();
        let spliceable: usize = self
            .parts
            .iter()
            .filter_map(Part::spliceable)
            .map(|slice| slice.len())
            .sum();
        let mut pipe = None;
        let may_splice = !self.splicer.refused.get() && !self.socket.is_encrypted();
        if spliceable >= self.splicer.bytes_min && may_splice {
            self.held = self.splicer.held.try_take(spliceable);
            pipe = self.held.as_ref().and_then(|_| self.splicer.take_pipe());
        }
        while !self.parts.is_empty() {
            match &pipe {
                Some((pipe, _)) if self.starts_large_range(0) => self.splice_some(pipe).await?,
                _ => self.write_some(pipe.is_some()).await?,
            }
        }
        self.parts = VecDeque::new();
        // Only an empty pipe is reused: on an error it is dropped with what it holds.
        self.splicer
            .idle_pipes
            .borrow_mut()
            .extend(pipe.map(|(pipe, _)| pipe));
        Ok(())
    }

    fn starts_large_range(&self, index: usize) -> bool {
        let mut total = 0;
        !self.splicer.refused.get()
            && self
                .parts
                .range(index..)
                .map_while(Part::spliceable)
                .any(|slice| {
                    total += slice.len();
                    total >= self.splicer.bytes_min
                })
    }

    async fn write_some(&mut self, stop_at_large_range: bool) -> io::Result<()> {
        let limit = self.parts.len().min(IOVECS_MAX);
        let count = (1..limit)
            .find(|&index| stop_at_large_range && self.starts_large_range(index))
            .unwrap_or(limit);
        let slices: SmallVec<[_; 16]> = self
            .parts
            .range(..count)
            .map(|part| IoSlice::new(part.bytes()))
            .collect();
        let sent = self.socket.try_write(&slices, count < self.parts.len())?;
        drop(slices);
        match sent {
            Some(count) => self.advance(count),
            None => self.wait_for_room().await?,
        }
        Ok(())
    }

    async fn splice_some(&mut self, pipe: &Pipe) -> io::Result<()> {
        let range = self
            .parts
            .iter()
            .map_while(Part::spliceable)
            .take(IOVECS_MAX);
        let slices: SmallVec<[_; 16]> = range
            .inspect(|slice| slice.mark_spliced())
            .map(|slice| IoSliceRaw::from_slice(slice))
            .collect();
        // SAFETY: on a pipe's write end the kernel only reads this memory. The mark above
        // keeps the pages from being written again while it holds them.
        let lent = unsafe { vmsplice(&pipe.writer, &slices, SpliceFlags::NONBLOCK) };
        drop(slices);
        let mut in_pipe = match lent {
            Ok(count) => count,
            Err(error) => {
                tracing::warn!(%error, "vmsplice is refused, so fetches use vectored writes");
                self.splicer.refused.set(true);
                return Ok(());
            }
        };
        self.advance(in_pipe);
        let more = if self.parts.is_empty() {
            SpliceFlags::empty()
        } else {
            SpliceFlags::MORE
        };
        let flags = SpliceFlags::NONBLOCK | more;
        while in_pipe > 0 {
            match self
                .socket
                .try_send_with(|fd| Ok(splice(&pipe.reader, None, fd, None, in_pipe, flags)?))?
            {
                Some(0) => return Err(ErrorKind::WriteZero.into()),
                Some(count) => {
                    in_pipe -= count;
                    metrics::add(Counter::FetchSplicedBytes, count);
                }
                None => self.wait_for_room().await?,
            }
        }
        Ok(())
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(done) = self.parts.pop_front_if(|part| part.bytes().len() <= count) {
            count -= done.bytes().len();
        }
        match self.parts.front_mut() {
            Some(Part::Heap(bytes)) => bytes.advance(count),
            Some(Part::Shared(slice)) => *slice = slice.slice(count..slice.len()),
            None => {}
        }
    }

    async fn wait_for_room(&mut self) -> io::Result<()> {
        let socket = self.socket;
        let writable = || poll_fn(|cx| socket.poll_writable(cx));
        if self
            .parts
            .iter()
            .any(|part| matches!(part, Part::Shared(_)))
        {
            let patience = PIN_MAX.saturating_sub(
                self.blocked_since
                    .get_or_insert_with(Instant::now)
                    .elapsed(),
            );
            if timeout(patience, writable()).await.is_some() {
                return Ok(());
            }
            let rest = self
                .parts
                .iter()
                .map(Part::bytes)
                .collect::<Vec<_>>()
                .concat();
            metrics::add(Counter::FetchCopiedBytes, rest.len());
            self.parts = VecDeque::from([Part::Heap(rest.into())]);
        }
        let stalled = || {
            io::Error::new(
                ErrorKind::TimedOut,
                "the other end stopped reading (connections.max.stall.ms)",
            )
        };
        timeout(self.stall_max, writable())
            .await
            .ok_or_else(stalled)
    }
}
