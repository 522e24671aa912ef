//! TCP on a shard, with or without TLS: non-blocking system calls, with readiness from the driver.
//!
//! No buffer is lent to the kernel while waiting, so an idle connection costs none.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};

use bytes::BufMut;
use rustix::event::epoll;
use socket2::{Domain, SockRef, Type};

use crate::io::driver::Watch;
use crate::metrics::{self, Counter};
use crate::tls::Session;

const BACKLOG: i32 = 4096;
const LINGER_MAX: std::time::Duration = std::time::Duration::from_secs(2);

/// May block.
pub(in crate::io) fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    let addresses = (host, port).to_socket_addrs()?;
    (addresses.min_by_key(SocketAddr::is_ipv6)).ok_or(ErrorKind::AddrNotAvailable.into())
}

fn listen(address: SocketAddr, shares_port: bool) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shares_port)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub(crate) struct Listener {
    watch: Watch,
    /// The driver watches this in the listener's place. A ring keeps what it watches
    /// open for a while after a kill, and the port would be taken on restart.
    _epoll: OwnedFd,
    listener: TcpListener,
}

impl Listener {
    /// Binds without `SO_REUSEPORT`, so that a second broker on the port fails.
    pub(crate) fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
        listen(resolve(host, port)?, false)
    }

    /// Another socket on the port of one that listens. The kernel spreads new connections over them.
    /// A second broker still fails, since its first socket does not ask to share the port.
    pub(crate) fn bind_beside(first: &TcpListener) -> io::Result<TcpListener> {
        SockRef::from(first).set_reuse_port(true)?;
        listen(first.local_addr()?, true)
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
            watch: Watch::new(epoll.as_raw_fd(), libc::POLLIN)?,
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
    tls: Option<Box<RefCell<Session>>>,
}

/// The raw socket beneath TLS.
struct Wire<'a>(&'a Socket);

impl Read for Wire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self
            .0
            .note_read((&self.0.stream).read(buffer), buffer.len())?;
        count.ok_or(ErrorKind::WouldBlock.into())
    }
}

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0
            .try_send(parts, false)?
            .ok_or(ErrorKind::WouldBlock.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let events = libc::POLLIN | libc::POLLOUT | libc::POLLRDHUP;
        Ok(Self {
            watch: Watch::new(stream.as_raw_fd(), events)?,
            stream,
            tls: None,
        })
    }

    pub(in crate::io) async fn connect(address: SocketAddr) -> io::Result<Self> {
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

    /// Returns a function that rebuilds the socket on another shard.
    pub(crate) fn detach(self) -> impl FnOnce() -> io::Result<Self> + Send {
        drop(self.watch);
        let (stream, tls) = (self.stream, self.tls);

        move || {
            Ok(Self {
                tls,
                ..Self::new(stream)?
            })
        }
    }

    /// Everything after the handshake is encrypted. It has no time limit of its own.
    pub(crate) async fn start_tls(&mut self, mut session: Session) -> io::Result<()> {
        while unless_blocked(session.handshake(&mut Wire(self)))?.is_none() {
            match session.wants_write() {
                true => poll_fn(|cx| self.poll_writable(cx)).await,
                false => self.readable().await,
            }
        }
        self.tls = Some(Box::new(session.into()));
        Ok(())
    }

    pub(crate) fn with_tls<T>(&self, look: impl FnOnce(&Session) -> T) -> Option<T> {
        self.tls.as_ref().map(|session| look(&session.borrow()))
    }

    pub(in crate::io) fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub(crate) fn local_address(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    pub(crate) fn is_readable(&self) -> bool {
        self.watch.readable.get() || self.with_tls(Session::is_readable) == Some(true)
    }

    /// How much has arrived and is not yet read. With TLS it may be a little less.
    pub(crate) fn waiting_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(&self.stream).map_or(0, |count| count as usize)
            + self.with_tls(Session::held_bytes).unwrap_or(0)
    }

    /// Whether the other machine has acknowledged all that was sent.
    pub(crate) fn is_all_delivered(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: this request writes one `int` to the address given.
        let status =
            unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
        status != 0 || queued == 0
    }

    /// Tells the other end at once, though the socket is closed only later.
    pub(crate) fn hang_up(&self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }

    /// Makes closing reset the connection and drop unsent data.
    pub(in crate::io) fn reset_on_close(&self) {
        let _ = SockRef::from(&self.stream).set_linger(Some(std::time::Duration::ZERO));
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
            self.tls
                .iter()
                .for_each(|it| it.borrow_mut().close(&mut Wire(self)));
            self.stream.shutdown(std::net::Shutdown::Write)?;
            let mut scrap = Vec::with_capacity(16 << 10);
            loop {
                self.readable().await;
                scrap.clear();
                if self.try_read(&mut scrap, 16 << 10)? == Some(0) {
                    return io::Result::Ok(());
                }
                crate::io::yield_now().await;
            }
        };
        crate::io::timeout(LINGER_MAX, discard).await;
    }

    /// Appends at most `limit` bytes, into spare capacity. `None` if nothing has
    /// arrived, zero at the end of the stream.
    pub(crate) fn try_read(
        &self,
        buffer: &mut impl BufMut,
        limit: usize,
    ) -> io::Result<Option<usize>> {
        if let Some(session) = &self.tls {
            let sink = |bytes: &[u8]| buffer.put_slice(bytes);
            return unless_blocked(session.borrow_mut().read(&mut Wire(self), limit, sink));
        }
        // SAFETY: `recv` writes only initialised bytes.
        let room = unsafe { buffer.chunk_mut()[..limit].as_uninit_slice_mut() };
        let count = self.note_read(SockRef::from(&self.stream).recv(room), limit)?;
        // SAFETY: the kernel initialised `count` bytes of the spare capacity.
        unsafe { buffer.advance_mut(count.unwrap_or(0)) };
        Ok(count)
    }

    fn note_read(&self, outcome: io::Result<usize>, limit: usize) -> io::Result<Option<usize>> {
        metrics::add(Counter::SystemCalls, 1);
        let count = unless_blocked(outcome)?;
        // A short read drained the socket; knowing so saves a system call.
        if count.is_none_or(|count| count < limit && !self.watch.ended.get()) {
            self.watch.readable.set(false);
        }
        Ok(count)
    }

    /// The next byte, which stays unread.
    pub(crate) async fn peek(&self) -> io::Result<u8> {
        let mut byte = [0];
        loop {
            self.readable().await;
            let count = match &self.tls {
                None => self.note_read(self.stream.peek(&mut byte), 1)?,
                Some(session) => {
                    let session = &mut *session.borrow_mut();
                    let count = unless_blocked(session.read(&mut Wire(self), 0, |_| {}))?;
                    if let Some(byte) = session.peek() {
                        return Ok(byte);
                    }
                    count
                }
            };
            match count {
                Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Some(_) => return Ok(byte[0]),
                None => {}
            }
        }
    }

    /// Reads no more than `count` bytes.
    pub(crate) async fn read_exactly(&self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count);
        while let missing @ 1.. = count - bytes.len() {
            self.readable().await;
            if self.try_read(&mut bytes, missing)? == Some(0) {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(bytes)
    }

    /// It has no time limit of its own.
    pub(crate) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            poll_fn(|cx| self.poll_writable(cx)).await;
            bytes = &bytes[self.try_write(&[IoSlice::new(bytes)], false)?.unwrap_or(0)..];
        }
        Ok(())
    }

    /// `None` if the socket is full, and then the next call must begin with the same bytes. With
    /// `more`, a partial packet is held for what follows.
    pub(crate) fn try_write(&self, parts: &[IoSlice<'_>], more: bool) -> io::Result<Option<usize>> {
        match &self.tls {
            Some(session) => unless_blocked(session.borrow_mut().write(&mut Wire(self), parts)),
            None => self.try_send(parts, more),
        }
    }

    fn try_send(&self, parts: &[IoSlice<'_>], more: bool) -> io::Result<Option<usize>> {
        let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
        self.try_send_with(|fd| match parts {
            [only] => SockRef::from(&fd).send_with_flags(only, flags),
            _ => SockRef::from(&fd).send_vectored_with_flags(parts, flags),
        })
    }

    pub(in crate::io) fn try_send_with(
        &self,
        send: impl FnOnce(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> io::Result<Option<usize>> {
        metrics::add(Counter::SystemCalls, 1);
        match send(self.stream.as_fd()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.watch.writable.set(false);
                Ok(None)
            }
            sent => sent.map(Some),
        }
    }
}
