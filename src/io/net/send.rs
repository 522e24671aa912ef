//! Sends replies without copying record bytes: large ranges are spliced, and
//! everything else goes out in vectored writes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use rustix::pipe::{IoSliceRaw, SpliceFlags, splice, vmsplice};
use smallvec::SmallVec;

use super::splicer::{Pipe, SplicedChunk, Splicer};
use crate::io::{BLOCK, Permit, Slice, Socket, timeout, yield_now};
use crate::metrics::{self, Counter};

const IOVECS_MAX: usize = 1024;
/// A fast reader must not keep the shard from its producers. One vectored write may exceed this.
const BYTES_PER_YIELD: usize = 256 << 10;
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

/// The sending side of one connection.
pub(crate) struct Sender<'a> {
    socket: &'a Socket,
    splicer: &'a Splicer,
    stall_max: Duration,
    parts: VecDeque<Part>,
    blocked_since: Option<Instant>,
    sent_since_yield: usize,
    /// What the socket may still hold, and when that was last added to.
    lent: Option<(Vec<Rc<SplicedChunk>>, Instant)>,
}

impl Drop for Sender<'_> {
    /// A socket that is closed in the usual way keeps its pages for a peer that may never read.
    fn drop(&mut self) {
        let is_stale = |(_, since): &(_, Instant)| since.elapsed() >= self.stall_max;
        if self.lent.as_ref().is_some_and(is_stale) && !self.socket.is_all_delivered() {
            self.socket.reset_on_close();
        }
    }
}

impl<'a> Sender<'a> {
    pub(crate) fn new(socket: &'a Socket, splicer: &'a Splicer, stall_max: Duration) -> Self {
        Self {
            socket,
            splicer,
            stall_max,
            parts: VecDeque::new(),
            blocked_since: None,
            sent_since_yield: 0,
            lent: None,
        }
    }

    pub(crate) async fn send_bytes(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.end_loans();
        while !bytes.is_empty() {
            match self.socket.try_write(&[IoSlice::new(bytes)], false)? {
                Some(count) => bytes = &bytes[count..],
                None => self.wait_for_room().await?,
            }
        }
        Ok(())
    }

    /// Whether the socket may still hold spliced pages, which only this counts.
    pub(crate) fn has_loans(&self) -> bool {
        self.lent.is_some()
    }

    fn end_loans(&mut self) {
        self.lent.take_if(|_| self.socket.is_all_delivered());
    }

    /// `None` if the parts are to be copied.
    fn prepare_splice(&mut self) -> Option<(Pipe, Permit)> {
        let spliceable = || self.parts.iter().filter_map(Part::spliceable);
        let bytes: usize = spliceable().map(|slice| slice.len()).sum();
        if bytes < self.splicer.bytes_min
            || self.splicer.refused.get()
            || self.socket.is_encrypted()
        {
            return None;
        }
        let loans = spliceable().map(|slice| self.splicer.lend(slice));
        let mut loans: Vec<_> = loans.collect::<Option<_>>()?;
        let pipe = self.splicer.take_pipe()?;
        loans.extend(self.lent.take().into_iter().flat_map(|(older, _)| older));
        loans.sort_unstable_by_key(Rc::as_ptr);
        loans.dedup_by(|a, b| Rc::ptr_eq(a, b));
        self.lent = Some((loans, Instant::now()));
        Some(pipe)
    }

    pub(crate) async fn send_parts(&mut self, parts: Vec<Part>) -> io::Result<()> {
        self.end_loans();
        self.blocked_since = None;
        self.sent_since_yield = 0;
        self.parts = parts.into();
        let pipe = self.prepare_splice();
        while !self.parts.is_empty() {
            match &pipe {
                Some((pipe, _)) if self.starts_large_range(0) => self.splice_some(pipe).await?,
                _ => self.write_some(pipe.is_some()).await?,
            }
        }
        self.parts = VecDeque::new();
        // Only an empty pipe is reused: on an error it is dropped with what it holds.
        if let Some((pipe, _)) = pipe {
            self.splicer.return_pipe(pipe);
        }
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

    async fn yield_if_due(&mut self) {
        if self.sent_since_yield >= BYTES_PER_YIELD {
            self.sent_since_yield = 0;
            yield_now().await;
        }
    }

    async fn write_some(&mut self, stop_at_large_range: bool) -> io::Result<()> {
        self.yield_if_due().await;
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
            Some(count) => {
                self.sent_since_yield += count;
                self.advance(count);
            }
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
        metrics::add(Counter::SystemCalls, 1);
        let mut in_pipe = match lent {
            Ok(count) => count,
            Err(error) => {
                tracing::warn!(%error, "vmsplice is refused, so fetches use vectored writes");
                self.splicer.refused.set(true);
                return Ok(());
            }
        };
        self.advance(in_pipe);
        while in_pipe > 0 {
            self.yield_if_due().await;
            let len = in_pipe.min(BYTES_PER_YIELD);
            let mut flags = SpliceFlags::NONBLOCK;
            flags.set(SpliceFlags::MORE, len < in_pipe || !self.parts.is_empty());
            match self
                .socket
                .try_send_with(|fd| Ok(splice(&pipe.reader, None, fd, None, len, flags)?))?
            {
                Some(0) => return Err(ErrorKind::WriteZero.into()),
                Some(count) => {
                    in_pipe -= count;
                    self.sent_since_yield += count;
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
            let pin_time_left = PIN_MAX.saturating_sub(
                self.blocked_since
                    .get_or_insert_with(Instant::now)
                    .elapsed(),
            );
            if timeout(pin_time_left, writable()).await.is_some() {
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
