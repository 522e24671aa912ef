//! Splits a socket's bytes into request frames, reserving memory before each read.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use super::{Fault, buffers, oversized};
use crate::io::{Permit, Socket, Timer, coarse_now, race, sleep, timeout, yield_now};
use crate::shard::{Memory, Shard};

const PREFIX_BYTES: usize = 4;
/// One read takes this much, however many requests that is.
const READ_BYTES: usize = 64 << 10;
/// Above what clients send by default.
const MEDIUM_BYTES_MAX: usize = 2 << 20;
/// While frames queue behind others that are still arriving, each one's start must take little.
/// And what is read of a large frame before its length is known has to be copied.
const SHORT_READ_BYTES: usize = 512;
/// Room for the longest name and a long password.
const STRANGER_BYTES_MAX: usize = 4 << 10;
/// In its place, where a login may hold a token that lists the user's groups.
const TOKEN_BYTES_MAX: usize = 16 << 10;
const FIRST_RECHECK: Duration = Duration::from_millis(1);
/// With TLS, a frame can seem to have arrived while its last bytes are missing.
const ARRIVED_TIMEOUT: Duration = Duration::from_millis(500);
/// What a request costs besides its bytes, until it is answered.
const REQUEST_OVERHEAD_BYTES: usize = 512;

pub(super) struct Frame {
    pub(super) bytes: Bytes,
    pub(super) memory: Permit,
    /// When its length was read.
    pub(super) began: Instant,
    /// A Produce request over the size limit, whose records have been left out.
    pub(super) is_oversized: bool,
}

impl Frame {
    /// For a request whose fields may be kept for long, which must not keep a receive buffer.
    pub(super) fn copy_out(&mut self) {
        if self.bytes.len() <= READ_BYTES {
            self.bytes = Bytes::copy_from_slice(&self.bytes);
        }
    }
}

/// What a connection begins with.
pub(super) enum Opening {
    Nothing,
    Frame,
    Text,
}

pub(super) struct Frames<'a> {
    shard: &'a Shard,
    socket: &'a Socket,
    unread: Bytes,
    /// Covers `unread` after a full read.
    receive: Option<Permit>,
    last_was_large: bool,
    timer: Timer,
    /// One that has yet to log in may send only small frames, which use no budget until they are whole.
    pub(super) is_unauthenticated: bool,
}

fn hint_for(prefix: [u8; PREFIX_BYTES], is_unauthenticated: bool) -> &'static str {
    match &prefix {
        [0x16, 0x03, ..] => "; this looks like TLS, and the listener is plaintext",
        _ if is_unauthenticated => " before logging in",
        _ => " (socket.request.max.bytes, within --memory)",
    }
}

impl<'a> Frames<'a> {
    pub(super) fn new(shard: &'a Shard, socket: &'a Socket, unread: Bytes) -> Self {
        let mut receive = shard.memory.receive.try_take(0);
        receive.iter_mut().for_each(|it| it.grow(unread.len()));
        Self {
            shard,
            socket,
            unread,
            receive,
            last_was_large: false,
            timer: Timer::default(),
            is_unauthenticated: false,
        }
    }

    pub(super) fn into_unread(self) -> Bytes {
        self.unread
    }

    fn bytes_max(&self) -> usize {
        let in_memory = self.shard.memory.large_requests.capacity();
        self.shard.settings().request_bytes_max.min(in_memory)
    }

    /// One byte decides, since someone at a keyboard may send no more than a line end.
    pub(super) async fn opening(&mut self) -> Result<Opening, Fault> {
        const BOM_START: u8 = 0xef;
        while self.unread.is_empty() {
            if !self.read_some().await? {
                return Ok(Opening::Nothing);
            }
        }
        let first = self.unread[0];
        let is_text = first.is_ascii_graphic() || first.is_ascii_whitespace() || first == BOM_START;
        if is_text && usize::from(first) << 24 > self.bytes_max() {
            return Ok(Opening::Text);
        }
        Ok(Opening::Frame)
    }

    /// `None` when the client has closed the connection or left it idle.
    pub(super) async fn next(&mut self) -> Result<Option<Frame>, Fault> {
        while self.unread.len() < PREFIX_BYTES {
            if !self.read_some().await? {
                return Ok(None);
            }
        }
        let (claimed, began) = (self.unread.get_i32(), coarse_now());
        let (settings, budgets) = (self.shard.settings(), &self.shard.memory);
        let limit = if self.is_unauthenticated && self.shard.node.authenticator.takes_tokens() {
            TOKEN_BYTES_MAX
        } else if self.is_unauthenticated {
            STRANGER_BYTES_MAX
        } else {
            self.bytes_max()
        };
        let Some(len) = usize::try_from(claimed).ok().filter(|len| *len <= limit) else {
            return Box::pin(self.skip_oversized(claimed, limit))
                .await
                .map(Some);
        };
        self.last_was_large = len > READ_BYTES / 4;
        let cost = len + REQUEST_OVERHEAD_BYTES;
        let (memory, bytes) = if len <= self.unread.len() {
            (budgets.requests.take(cost).await, self.unread.split_to(len))
        } else if self.is_unauthenticated {
            let bytes = self.read_rest(len, Duration::MAX).await?;
            (budgets.requests.take(cost).await, bytes)
        } else {
            let mut permit = self.permit_to_arrive(len).await;
            let wait_max = permit.as_ref().map_or(ARRIVED_TIMEOUT, |_| Duration::MAX);
            let memory = match permit.take_if(|_| len > READ_BYTES) {
                Some(large) => large,
                None => budgets.requests.take(cost).await,
            };
            let wait_max = wait_max.min(settings.connection_stall_max);
            (memory, self.read_rest(len, wait_max).await?)
        };
        if self.unread.is_empty() {
            (self.unread, self.receive) = (Bytes::new(), None);
        }
        Ok(Some(Frame {
            bytes,
            memory,
            began,
            is_oversized: false,
        }))
    }

    /// Only a Produce request can be answered. Any other ends the connection.
    async fn skip_oversized(&mut self, claimed: i32, limit: usize) -> Result<Frame, Fault> {
        let (began, shard) = (coarse_now(), self.shard);
        let hint = hint_for(claimed.to_be_bytes(), self.is_unauthenticated);
        let is_produce = async {
            while self.unread.len() < PREFIX_BYTES && matches!(self.read_some().await, Ok(true)) {}
            !self.is_unauthenticated && oversized::is_produce(&self.unread)
        };
        if claimed < 0 || timeout(ARRIVED_TIMEOUT, is_produce).await != Some(true) {
            return Err(Fault::FrameSize {
                claimed,
                limit,
                hint,
            });
        }
        // It may stall like any large request, and must hold up no smaller one.
        let budget = &shard.memory.large_requests;
        let mut memory = budget.take(oversized::KEPT_BYTES_MAX).await;
        self.last_was_large = false;
        let source = async |wanted: usize| {
            while self.unread.is_empty() {
                self.read_some()
                    .await?
                    .then_some(())
                    .ok_or(Fault::CutShort)?;
            }
            Ok(self.unread.split_to(wanted.min(self.unread.len())))
        };
        let stripped = oversized::without_records(claimed as usize, source);
        let bytes = timeout(shard.settings().connection_stall_max, stripped).await;
        let bytes = bytes.ok_or(Fault::Stalled)??;
        memory.resize(bytes.len() + REQUEST_OVERHEAD_BYTES);
        Ok(Frame {
            bytes,
            memory,
            began,
            is_oversized: true,
        })
    }

    /// Stalled frames must not be promised all memory. One that the socket holds whole cannot stall.
    async fn permit_to_arrive(&self, len: usize) -> Option<Permit> {
        let Memory {
            medium_requests,
            large_requests,
            arriving,
            ..
        } = &self.shard.memory;
        let cost = len + REQUEST_OVERHEAD_BYTES;
        let budget = match len {
            _ if len > MEDIUM_BYTES_MAX => large_requests,
            _ if len > READ_BYTES => medium_requests,
            _ => arriving,
        };
        let arrived = async {
            let mut pause = FIRST_RECHECK;
            while cost > arriving.capacity()
                || self.unread.len() + self.socket.waiting_bytes() < len
            {
                sleep(pause).await;
                pause *= 2;
            }
            None
        };
        race(async { Some(budget.take(cost).await) }, arrived).await
    }

    /// False at a proper end of the connection.
    async fn read_some(&mut self) -> Result<bool, Fault> {
        let settings = self.shard.settings();
        let between_requests = self.unread.is_empty();
        self.receive = None;
        let limit = if between_requests {
            settings.connection_idle_max
        } else {
            settings.connection_stall_max
        };
        if (self.timer.timeout(limit, wait_for_bytes(self.socket)).await).is_none() {
            return if between_requests {
                Ok(false)
            } else {
                Err(Fault::Stalled)
            };
        }
        let budgets = &self.shard.memory;
        let is_congested =
            budgets.for_requests().any(|it| it.has_waiters()) || budgets.arriving.has_waiters();
        // A short read needs no permit, so connections that are blocked cannot hold up the others.
        let is_short = is_congested || self.is_unauthenticated || self.last_was_large;
        let mut receive = (!is_short)
            .then(|| budgets.receive.try_take(READ_BYTES))
            .flatten();
        let wanted = receive.as_ref().map_or(SHORT_READ_BYTES, |_| READ_BYTES);
        let unread = std::mem::take(&mut self.unread);
        let count;
        (self.unread, count) = buffers::fill(unread.len() + wanted, |buffer| {
            buffer.extend_from_slice(&unread);
            self.socket.try_read(buffer, wanted)
        });
        match count? {
            Some(0) if between_requests => return Ok(false),
            Some(0) => return Err(Fault::CutShort),
            _ => (receive.iter_mut()).for_each(|it| it.resize(self.unread.len())),
        }
        if self.unread.is_empty() {
            // Even an empty view keeps its buffer.
            self.unread = Bytes::new();
        }
        self.receive = receive;
        Ok(true)
    }

    /// Reads a frame straight into memory of its own, and with it the next frame's length.
    async fn read_rest(&mut self, len: usize, wait_max: Duration) -> Result<Bytes, Fault> {
        let mut frame = buffers::take(len + PREFIX_BYTES);
        frame.extend_from_slice(&std::mem::take(&mut self.unread));
        self.receive = None;
        let read = async {
            while frame.len() < len {
                wait_for_bytes(self.socket).await;
                let wanted = len + PREFIX_BYTES - frame.len();
                if self.socket.try_read(&mut frame, wanted)? == Some(0) {
                    return Err(Fault::CutShort);
                }
            }
            Ok(())
        };
        (self.timer.timeout(wait_max, read).await).ok_or(Fault::Stalled)??;
        (self.unread, ()) = buffers::fill(PREFIX_BYTES, |it| it.extend_from_slice(&frame[len..]));
        frame.truncate(len);
        Ok(frame.freeze())
    }
}

async fn wait_for_bytes(socket: &Socket) {
    if socket.is_readable() {
        // A client that always has more must not keep the core.
        yield_now().await;
    } else {
        socket.readable().await;
    }
}
