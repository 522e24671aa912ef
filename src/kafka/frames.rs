//! Splits a socket's bytes into request frames, reserving memory before each read.

use std::cell::RefCell;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::Fault;
use crate::io::{Permit, Socket, timeout, yield_now};
use crate::shard::Shard;

const PREFIX_BYTES: usize = 4;
/// One read takes this much, however many requests that is.
const READ_BYTES: usize = 64 << 10;
/// What a request costs besides its bytes, until it is answered.
const REQUEST_OVERHEAD_BYTES: usize = 512;

thread_local! {
    /// Shared by the shard's connections; each keeps only what really arrived.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(PREFIX_BYTES + READ_BYTES));
}

pub(super) struct Frame {
    pub(super) bytes: Bytes,
    pub(super) memory: Permit,
}

pub(super) struct Frames<'a> {
    shard: &'a Shard,
    socket: &'a Socket,
    unread: Bytes,
    /// Covers `unread`. It is a separate budget, so a frame never waits for memory that waits for it.
    intake: Option<Permit>,
}

fn hint_for(prefix: [u8; PREFIX_BYTES]) -> &'static str {
    match &prefix {
        b"GET " | b"POST" | b"PUT " | b"HEAD" => "; this looks like HTTP, which has its own port",
        [0x16, 0x03, ..] => "; this looks like TLS, and the listener is plaintext",
        _ => "",
    }
}

impl<'a> Frames<'a> {
    pub(super) fn new(shard: &'a Shard, socket: &'a Socket) -> Self {
        Self {
            shard,
            socket,
            unread: Bytes::new(),
            intake: None,
        }
    }

    /// `None` when the client has closed the connection or left it idle.
    pub(super) async fn next(&mut self) -> Result<Option<Frame>, Fault> {
        while self.unread.len() < PREFIX_BYTES {
            if !self.read_some().await? {
                return Ok(None);
            }
        }
        let claimed = self.unread.get_i32();
        let requests = &self.shard.memory.requests;
        let limit = self
            .shard
            .settings()
            .request_bytes_max
            .min(requests.capacity());
        let len = usize::try_from(claimed).ok().filter(|len| *len <= limit);
        let len = len.ok_or_else(|| Fault::FrameSize {
            claimed,
            limit,
            hint: hint_for(claimed.to_be_bytes()),
        })?;
        let memory = requests.take(len + REQUEST_OVERHEAD_BYTES).await;
        let bytes = if len <= self.unread.len() {
            self.unread.split_to(len)
        } else {
            self.read_rest(len).await?
        };
        if self.unread.is_empty() {
            (self.unread, self.intake) = (Bytes::new(), None);
        }
        Ok(Some(Frame { bytes, memory }))
    }

    /// False if `limit` passes first.
    async fn wait_for_bytes(&self, limit: Duration) -> bool {
        if self.socket.is_readable() {
            // A client that always has more must not keep the core.
            yield_now().await;
            return true;
        }
        timeout(limit, self.socket.readable()).await.is_some()
    }

    /// False at a proper end of the connection.
    async fn read_some(&mut self) -> Result<bool, Fault> {
        let settings = self.shard.settings();
        let between_requests = self.unread.is_empty();
        self.intake = None;
        let limit = if between_requests {
            settings.connection_idle_max
        } else {
            settings.connection_stall_max
        };
        if !self.wait_for_bytes(limit).await {
            return if between_requests {
                Ok(false)
            } else {
                Err(Fault::Stalled)
            };
        }
        let mut intake = self.shard.memory.intake.take(READ_BYTES).await;
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.clear();
            scratch.extend_from_slice(&self.unread);
            match self.socket.try_read(scratch, READ_BYTES)? {
                Some(0) if between_requests => return Ok(false),
                Some(0) => return Err(Fault::CutShort),
                _ => self.unread = Bytes::copy_from_slice(scratch),
            }
            intake.resize(scratch.len());
            self.intake = Some(intake);
            Ok(true)
        })
    }

    /// Reads a frame straight into memory of its own, and with it the next frame's length.
    async fn read_rest(&mut self, len: usize) -> Result<Bytes, Fault> {
        let mut frame = Vec::with_capacity(len + PREFIX_BYTES);
        frame.extend_from_slice(&std::mem::take(&mut self.unread));
        self.intake = None;
        while frame.len() < len {
            if !self
                .wait_for_bytes(self.shard.settings().connection_stall_max)
                .await
            {
                return Err(Fault::Stalled);
            }
            let wanted = len + PREFIX_BYTES - frame.len();
            if self.socket.try_read(&mut frame, wanted)? == Some(0) {
                return Err(Fault::CutShort);
            }
        }
        self.unread = Bytes::copy_from_slice(&frame[len..]);
        frame.truncate(len);
        Ok(frame.into())
    }
}
