//! A non-blocking connection. One write sends all that is queued, and one read takes many replies.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use bytes::{Bytes, BytesMut};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use ringmill::client::{FRAME_PREFIX_BYTES, Stream, reply_len};
use ringmill::wire::{self, Output, Request};

use super::{CLIENT_ID, dialer};
use crate::error::Result;

/// The input buffer starts at this size, and grows to the largest reply.
const INPUT_BYTES_MIN: usize = 16 * 1024;

pub struct Connection {
    address: String,
    stream: Stream,
    /// Readiness is edge-triggered, so it is remembered until a short read or write.
    readable: bool,
    writable: bool,
    closing: bool,
    output: Vec<u8>,
    written: usize,
    input: BytesMut,
    filled: usize,
}

impl Connection {
    /// Blocks until connected.
    pub fn open(address: &str, registry: &Registry, token: Token) -> Result<Self> {
        let mut stream = dialer().ready_stream(address)?;
        let (fd, interest) = (
            stream.tcp.as_raw_fd(),
            Interest::READABLE | Interest::WRITABLE,
        );
        (stream.stop_blocking())
            .and_then(|()| registry.register(&mut SourceFd(&fd), token, interest))
            .map_err(|error| super::unreachable(address, error))?;
        Ok(Self {
            address: address.to_owned(),
            stream,
            readable: false,
            writable: true,
            closing: false,
            output: Vec::new(),
            written: 0,
            input: BytesMut::zeroed(INPUT_BYTES_MIN),
            filled: 0,
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn on_event(&mut self, event: &Event) {
        self.closing |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.closing;
        self.writable |= event.is_writable();
    }

    /// Whether there is more to read, which no further event will announce.
    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// The buffer to append requests to. Append only while `is_flushed`, which keeps it bounded.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub fn queue<R: Request>(&mut self, correlation_id: i32, version: i16, request: &R) {
        let mut out = Output {
            bytes: std::mem::take(&mut self.output),
            gaps: Vec::new(),
        };
        wire::encode_request(&mut out, correlation_id, version, CLIENT_ID, request);
        self.output = out.bytes;
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.writable || self.is_flushed() {
            return Ok(());
        }
        let outcome = self.stream.write(&self.output[self.written..]);
        self.written += self.unless_blocked(outcome)?;
        self.writable = self.written == self.output.len();
        if self.writable {
            self.output.clear();
            self.written = 0;
        }
        Ok(())
    }

    /// Reads once, and passes on each whole reply. `on_reply` should not keep the bytes.
    pub fn receive(&mut self, mut on_reply: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
        if !self.readable {
            return Ok(());
        }
        let outcome = match self.stream.read(&mut self.input[self.filled..]) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            outcome => outcome,
        };
        let count = self.unless_blocked(outcome)?;
        self.filled += count;
        self.readable = self.filled == self.input.len() || (self.closing && count > 0);

        // Frozen while replies borrow from it, then taken back without a copy.
        let input = std::mem::take(&mut self.input).freeze();
        let mut start = 0;
        let mut needed = FRAME_PREFIX_BYTES;
        while let Some(&prefix) = input[start..self.filled].first_chunk() {
            needed = FRAME_PREFIX_BYTES + reply_len(prefix)?;
            if start + needed > self.filled {
                break;
            }
            on_reply(input.slice(start + FRAME_PREFIX_BYTES..start + needed))?;
            start += needed;
        }
        self.input = input.into();
        if start > 0 {
            self.input.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        if needed > self.input.len() {
            self.input.resize(needed, 0);
        }
        Ok(())
    }

    fn unless_blocked(&self, outcome: io::Result<usize>) -> Result<usize> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            outcome => outcome.map_err(|error| super::unreachable(&self.address, error)),
        }
    }
}
