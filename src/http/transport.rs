//! A shard's socket, as hyper wants it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::rt::{Read, ReadBufCursor, Write};

use crate::io::Socket;

pub(super) struct Transport {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Transport {
    pub(super) fn new(socket: Socket) -> Self {
        Self {
            socket,
            buffer: Vec::with_capacity(4096),
        }
    }
}

impl Read for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut out: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, buffer } = self.get_mut();
        buffer.clear();
        let limit = out.remaining().min(buffer.capacity());
        loop {
            ready!(socket.poll_readable(cx));
            if socket.try_read(buffer, limit)?.is_some() {
                out.put_slice(buffer);
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl Write for Transport {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.socket.poll_writable(cx));
            if let Some(count) = self.socket.try_write(&[IoSlice::new(bytes)], false)? {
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
