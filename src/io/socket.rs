//! TCP on a shard: non-blocking system calls, with readiness from the ring.
//!
//! No buffer is lent to the kernel while waiting, so an idle connection costs none.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};

use rustix::event::epoll;
use socket2::{Domain, SockRef, Type};

use super::ring::Watch;

const BACKLOG: i32 = 4096;
const LINGER_MAX: std::time::Duration = std::time::Duration::from_secs(2);

/// May block.
pub(super) fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    let addresses = (host, port).to_socket_addrs()?;
    (addresses.min_by_key(SocketAddr::is_ipv6)).ok_or(ErrorKind::AddrNotAvailable.into())
}

pub(crate) struct Listener {
    watch: Watch,
    /// The ring watches this in the listener's place. A ring keeps what it watches
    /// open for a while after a kill, and the port would be taken on restart.
    _epoll: OwnedFd,
    listener: TcpListener,
}

impl Listener {
    /// Binds without `SO_REUSEPORT`, so that a second broker on the port fails.
    pub(crate) fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
        let address = resolve(host, port)?;
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    }

    pub(crate) fn new(listener: TcpListener) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(
            &epoll,
            &listener,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )?;
        Ok(Self {
            watch: Watch::new(epoll.as_raw_fd(), libc::POLLIN),
            _epoll: epoll,
            listener,
        })
    }

    /// For the connections accepted from now on. With `None`, the kernel sizes that buffer.
    pub(crate) fn set_buffers(
        &self,
        send: Option<usize>,
        receive: Option<usize>,
    ) -> io::Result<()> {
        let socket = SockRef::from(&self.listener);
        send.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
        receive.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))
    }

    pub(crate) async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            self.watch
                .read_side
                .until(|| self.watch.readable.get())
                .await;
            match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.watch.readable.set(false)
                }
                accepted => return accepted,
            }
        }
    }
}

pub(crate) struct Socket {
    watch: Watch,
    stream: TcpStream,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let events = libc::POLLIN | libc::POLLOUT | libc::POLLRDHUP;
        Ok(Self {
            watch: Watch::new(stream.as_raw_fd(), events),
            stream,
        })
    }

    pub(super) async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        // Else the port that the kernel picks could keep a node on this machine from listening.
        socket.set_reuse_address(true)?;
        if let Err(error) = socket.connect(&address.into())
            && error.raw_os_error() != Some(libc::EINPROGRESS)
        {
            return Err(error);
        }
        let socket = Self::new(socket.into())?;
        loop {
            if let Some(error) = socket.stream.take_error()? {
                return Err(error);
            }
            if socket.stream.peer_addr().is_ok() {
                // TCP lets a socket connect to itself, if it is given the port that it calls.
                return match socket.local_address()? == address {
                    true => Err(ErrorKind::ConnectionRefused.into()),
                    false => Ok(socket),
                };
            }
            socket.watch.writable.set(false);
            poll_fn(|cx| socket.poll_writable(cx)).await;
        }
    }

    pub(super) fn into_stream(self) -> TcpStream {
        self.stream
    }

    pub(crate) fn local_address(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    pub(crate) fn is_readable(&self) -> bool {
        self.watch.readable.get()
    }

    /// How much has arrived and is not yet read.
    pub(crate) fn waiting_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(&self.stream).map_or(0, |count| count as usize)
    }

    pub(crate) fn poll_readable(&self, cx: &Context<'_>) -> Poll<()> {
        if self.is_readable() {
            return Poll::Ready(());
        }
        self.watch.read_side.register(cx.waker());
        Poll::Pending
    }

    pub(crate) async fn readable(&self) {
        poll_fn(|cx| self.poll_readable(cx)).await;
    }

    pub(crate) fn poll_writable(&self, cx: &Context<'_>) -> Poll<()> {
        if self.watch.writable.get() {
            return Poll::Ready(());
        }
        self.watch.write_side.register(cx.waker());
        Poll::Pending
    }

    /// Waits until the peer has closed its side.
    pub(crate) async fn ended(&self) {
        self.watch.read_side.until(|| self.watch.ended.get()).await;
    }

    /// Ends the sending, and for a while discards what arrives. Closing with bytes unread would
    /// reset the connection, which can destroy the last reply.
    pub(crate) async fn close_gently(&self) {
        let discard = async {
            self.stream.shutdown(std::net::Shutdown::Write)?;
            let mut scrap = Vec::with_capacity(16 << 10);
            loop {
                self.readable().await;
                scrap.clear();
                if self.try_read(&mut scrap, 16 << 10)? == Some(0) {
                    return io::Result::Ok(());
                }
                super::yield_now().await;
            }
        };
        super::timeout(LINGER_MAX, discard).await;
    }

    /// Appends at most `limit` bytes, into spare capacity. `None` if nothing has
    /// arrived, zero at the end of the stream.
    pub(crate) fn try_read(&self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Option<usize>> {
        let room = &mut buffer.spare_capacity_mut()[..limit];
        let count = match SockRef::from(&self.stream).recv(room) {
            Ok(count) => Some(count),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => return Err(error),
        };
        // A short read drained the socket; knowing so saves a system call.
        if count.is_none_or(|count| count < limit && !self.watch.ended.get()) {
            self.watch.readable.set(false);
        }
        // SAFETY: the kernel initialised `count` bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + count.unwrap_or(0)) };
        Ok(count)
    }

    /// `None` if the socket is full. With `more`, a partial packet is held for what follows.
    pub(crate) fn try_write(&self, parts: &[IoSlice<'_>], more: bool) -> io::Result<Option<usize>> {
        let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
        self.try_send_with(|fd| match parts {
            [only] => SockRef::from(&fd).send_with_flags(only, flags),
            _ => SockRef::from(&fd).send_vectored_with_flags(parts, flags),
        })
    }

    pub(super) fn try_send_with(
        &self,
        send: impl FnOnce(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> io::Result<Option<usize>> {
        match send(self.stream.as_fd()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.watch.writable.set(false);
                Ok(None)
            }
            sent => sent.map(Some),
        }
    }
}
