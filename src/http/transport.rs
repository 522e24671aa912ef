//! Adapts a shard's socket to hyper's I/O traits.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::rt::{Read, ReadBufCursor, Write};

use crate::io::Socket;

pub(super) struct Transport<'a> {
    socket: &'a Socket,
    /// Set whenever bytes arrive.
    has_read: &'a Cell<bool>,
    buffer: Vec<u8>,
}

impl<'a> Transport<'a> {
    pub(super) fn new(socket: &'a Socket, has_read: &'a Cell<bool>) -> Self {
        Self {
            socket,
            has_read,
            buffer: Vec::with_capacity(4096),
        }
    }
}

impl Read for Transport<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut out: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            socket,
            has_read,
            buffer,
        } = self.get_mut();
        buffer.clear();
        let limit = out.remaining().min(buffer.capacity());
        loop {
            ready!(socket.poll_readable(cx));
            if socket.try_read(buffer, limit)?.is_some() {
                has_read.set(!buffer.is_empty());
                out.put_slice(buffer);
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl Write for Transport<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.socket.poll_writable(cx));
            if let Some(count) = self.socket.try_write(parts, false)? {
                return Poll::Ready(Ok(count));
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The socket closes when the connection is dropped.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
