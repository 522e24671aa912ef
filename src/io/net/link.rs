//! Connections between nodes. They carry whole messages.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::LocalBoxFuture;

use crate::io::{Io, Listener, Part, Sender, Socket, Splicer, yield_now};

const LENGTH_BYTES: usize = 4;
/// Small messages are read many at a time, into a buffer of this size.
const READ_BYTES: usize = 16 << 10;
const STALL_MAX: Duration = Duration::from_secs(30);

/// A link on its way to another shard.
pub(crate) type Detached = Box<dyn FnOnce() -> io::Result<Box<dyn Link>> + Send>;

/// One send and one receive may be under way at once. A link is unusable after either is abandoned.
pub(crate) trait Link {
    fn send(&self, message: Vec<Part>) -> LocalBoxFuture<'_, io::Result<()>>;
    fn receive(&self, bytes_max: usize) -> LocalBoxFuture<'_, io::Result<Bytes>>;
    /// Only while the other end waits for an answer, since what was read ahead is lost.
    fn detach(self: Box<Self>) -> Detached;
}

pub(crate) trait Acceptor {
    /// The inner future gives the link once the peer is authenticated. It has no time limit of its
    /// own.
    fn accept_link(&self) -> LocalBoxFuture<'_, io::Result<Io<Box<dyn Link>>>>;
}

/// Secures a new connection between nodes, and checks who is at its other end.
pub(crate) trait PeerAuthenticator: Send + Sync {
    /// In how many ways this node can call. Each needs a connection of its own.
    fn attempts(&self) -> usize;

    fn call<'a>(
        &'a self,
        socket: &'a mut Socket,
        host: &'a str,
        attempt: usize,
    ) -> LocalBoxFuture<'a, io::Result<()>>;
    fn answer<'a>(&'a self, socket: &'a mut Socket) -> LocalBoxFuture<'a, io::Result<()>>;
}

/// Explains an error during the handshake.
pub(crate) fn explain_handshake_error(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::InvalidData
            if !error.to_string().starts_with("TLS") =>
        {
            io::Error::other("it hung up; do both nodes have the same secret and TLS settings?")
        }
        _ => error,
    }
}

pub(crate) struct PeerListener(
    pub(crate) Listener,
    pub(crate) Option<Arc<dyn PeerAuthenticator>>,
);

impl Acceptor for PeerListener {
    fn accept_link(&self) -> LocalBoxFuture<'_, io::Result<Io<Box<dyn Link>>>> {
        Box::pin(async {
            let (mut socket, authenticator) =
                (Socket::new(self.0.accept().await?.0)?, self.1.clone());
            Ok(Box::pin(async move {
                if let Some(authenticator) = authenticator {
                    authenticator.answer(&mut socket).await?;
                }
                Ok(TcpLink::over(socket))
            }) as Io<_>)
        })
    }
}

/// Each message follows its length, a big-endian `u32`.
pub(in crate::io) struct TcpLink {
    socket: Socket,
    /// Never splices: nothing tells when the other end has read a pipelined message.
    splicer: Splicer,
    read_ahead: RefCell<Bytes>,
}

impl TcpLink {
    pub(in crate::io) fn over(socket: Socket) -> Box<dyn Link> {
        Box::new(Self {
            socket,
            splicer: Splicer::new(usize::MAX, 0),
            read_ahead: RefCell::default(),
        })
    }

    async fn take(&self, count: usize) -> io::Result<Bytes> {
        let mut bytes = self.read_ahead.take();
        if bytes.len() < count {
            let wanted = count.max(READ_BYTES);
            let mut buffer = Vec::with_capacity(wanted);
            buffer.extend_from_slice(&bytes);
            while buffer.len() < count {
                self.socket.readable().await;
                let room = wanted - buffer.len();
                if self.socket.try_read(&mut buffer, room)? == Some(0) {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
            bytes = buffer.into();
            if count > READ_BYTES {
                // A fast sender must not keep the shard from its disk and its other sockets.
                yield_now().await;
            }
        }
        let taken = bytes.split_to(count);
        self.read_ahead.replace(bytes);
        Ok(taken)
    }
}

impl Link for TcpLink {
    fn send(&self, mut message: Vec<Part>) -> LocalBoxFuture<'_, io::Result<()>> {
        let length: usize = message.iter().map(|part| part.bytes().len()).sum();
        let length = Bytes::copy_from_slice(&(length as u32).to_be_bytes());
        message.insert(0, Part::Heap(length));
        Box::pin(async move {
            (Sender::new(&self.socket, &self.splicer, STALL_MAX).send_parts(message)).await
        })
    }

    fn receive(&self, bytes_max: usize) -> LocalBoxFuture<'_, io::Result<Bytes>> {
        Box::pin(async move {
            let length = self.take(LENGTH_BYTES).await?.get_u32() as usize;
            if length > bytes_max {
                let fault = format!("a message claims {length} bytes; the limit is {bytes_max}");
                return Err(io::Error::new(ErrorKind::InvalidData, fault));
            }
            self.take(length).await
        })
    }

    fn detach(self: Box<Self>) -> Detached {
        let adopt = self.socket.detach();
        Box::new(move || adopt().map(Self::over))
    }
}
