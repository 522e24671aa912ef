//! A TCP connection, with or without TLS. As with a plain socket, a short read or write means that
//! it can do no more for now.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;

use crate::tls::Session;

pub struct Stream {
    pub tcp: TcpStream,
    tls: Option<Box<Session>>,
    is_blocking: bool,
}

impl Stream {
    pub(super) fn new(mut tcp: TcpStream, mut tls: Option<Session>) -> io::Result<Self> {
        (tls.iter_mut()).try_for_each(|session| session.handshake(&mut tcp))?;
        Ok(Self {
            tcp,
            tls: tls.map(Box::new),
            is_blocking: true,
        })
    }

    pub fn stop_blocking(&mut self) -> io::Result<()> {
        self.is_blocking = false;
        self.tcp.set_nonblocking(true)
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.tls else {
            return self.tcp.read(buffer);
        };
        let mut filled = 0;
        while filled < buffer.len() && !(self.is_blocking && filled > 0) {
            let outcome = session.read(&mut self.tcp, buffer.len() - filled, |bytes| {
                buffer[filled..][..bytes.len()].copy_from_slice(bytes);
                filled += bytes.len();
            });
            match outcome {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock && filled > 0 => break,
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(filled)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.tls.is_none() {
            // One `send`, which is cheaper than a `writev`.
            return self.tcp.write(bytes);
        }
        let mut written = 0;
        loop {
            match self.write_vectored(&[IoSlice::new(&bytes[written..])]) {
                Ok(count) => written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock && written > 0 => break,
                Err(error) => return Err(error),
            }
            if written == bytes.len() {
                break;
            }
        }
        Ok(written)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.tls {
            Some(session) => session.write(&mut self.tcp, parts),
            None => self.tcp.write_vectored(parts),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
