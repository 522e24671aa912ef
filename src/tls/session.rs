//! One TLS connection over a blocking or non-blocking stream. It buffers at most one incoming
//! record and one outgoing chunk.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};
use x509_cert::der::Decode;

/// How much rustls reads at a time by itself.
const SMALL_READ_BYTES: usize = 4 << 10;
const READ_BYTES_MAX: usize = 256 << 10;
/// rustls would buffer four times as much for an unauthenticated client.
const HANDSHAKE_BYTES_MAX: usize = 16 << 10;
/// The most plaintext that is encrypted and sent at once.
const CHUNK_BYTES: usize = 64 << 10;

thread_local! {
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES_MAX]);
}

pub(crate) struct Session {
    tls: Connection,
    /// Bytes of plaintext already encrypted. They are reported as written once all have been sent.
    unreported: usize,
    decrypted: usize,
    /// About how much of an incomplete record has been read.
    undecrypted: usize,
}

fn with_hint(error: rustls::Error) -> io::Error {
    use rustls::{AlertDescription as Alert, CertificateError, Error, InvalidMessage};
    let hint = match &error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "; the other end does not speak TLS"
        }
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "; no CA that is trusted here has signed it"
        }
        Error::InvalidCertificate(cause)
            if format!("{cause:?}").contains("UnsupportedCertVersion") =>
        {
            "; it is an X.509 version 1 certificate. Reissue it with an extension, which makes it \
             version 3: add `-extfile <(echo subjectAltName=DNS:NAME)` to `openssl x509 -req`"
        }
        Error::AlertReceived(Alert::CertificateRequired) => "; a client certificate is needed",
        Error::AlertReceived(Alert::UnknownCA) => "; the other end does not trust this one's CA",
        _ => "",
    };
    io::Error::new(ErrorKind::InvalidData, format!("TLS: {error}{hint}"))
}

impl Session {
    fn new(tls: Result<impl Into<Connection>, rustls::Error>) -> io::Result<Self> {
        let mut tls: Connection = tls.map_err(with_hint)?.into();
        tls.set_buffer_limit(None);
        Ok(Self {
            tls,
            unreported: 0,
            decrypted: 0,
            undecrypted: 0,
        })
    }

    pub(crate) fn server(config: Arc<ServerConfig>) -> io::Result<Self> {
        Self::new(ServerConnection::new(config))
    }

    pub(crate) fn client(config: Arc<ClientConfig>, host: &str) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Self::new(ClientConnection::new(config, name))
    }

    /// After `WouldBlock`, call it again once the stream can do what [`Session::wants_write`] says.
    pub(crate) fn handshake(&mut self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        loop {
            self.flush(stream)?;
            if !self.tls.is_handshaking() {
                return Ok(());
            }
            let count = self.tls.read_tls(stream)?;
            if count == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            // The alert tells the other end why.
            self.decrypt(count)
                .inspect_err(|_| drop(self.flush(stream)))?;
            let is_server = matches!(self.tls, Connection::Server(_));
            if !self.tls.is_handshaking() {
                self.undecrypted = self.undecrypted.min(count);
            } else if is_server && self.undecrypted > HANDSHAKE_BYTES_MAX {
                let cause = "TLS: the client's side of the handshake is over 16 KiB";
                return Err(io::Error::new(ErrorKind::InvalidData, cause));
            }
        }
    }

    pub(crate) fn wants_write(&self) -> bool {
        self.tls.wants_write()
    }

    /// Whether [`Session::read`] would return without reading the stream.
    pub(crate) fn is_readable(&self) -> bool {
        !self.tls.wants_read()
    }

    /// About how much has been taken from the stream and not yet delivered.
    pub(crate) fn held_bytes(&self) -> usize {
        self.decrypted + self.undecrypted
    }

    /// The subject of the peer's certificate.
    pub(crate) fn subject(&self) -> Option<x509_cert::name::Name> {
        let leaf = self.tls.peer_certificates()?.first()?;
        let parsed = x509_cert::Certificate::from_der(leaf).ok()?;
        Some(parsed.tbs_certificate.subject)
    }

    pub(crate) fn has_certificate(&self) -> bool {
        self.tls.peer_certificates().is_some()
    }

    /// A channel binding: a value that only the two ends of this session share.
    pub(crate) fn fingerprint(&self) -> io::Result<[u8; 32]> {
        let label = b"EXPORTER-Channel-Binding";
        (self.tls.export_keying_material([0; 32], label, None)).map_err(with_hint)
    }

    fn decrypt(&mut self, count: usize) -> io::Result<()> {
        let state = self.tls.process_new_packets().map_err(with_hint)?;
        let growth = state.plaintext_bytes_to_read() - self.decrypted;
        self.decrypted += growth;
        self.undecrypted = match growth {
            0 => self.undecrypted + count,
            _ => (self.undecrypted + count).saturating_sub(growth).min(count),
        };
        Ok(())
    }

    fn deliver(&mut self, limit: usize, sink: &mut impl FnMut(&[u8])) -> io::Result<usize> {
        let total = self.decrypted.min(limit);
        let (mut reader, mut left) = (self.tls.reader(), total);
        while left > 0 {
            let chunk = reader.fill_buf()?;
            let count = chunk.len().min(left);
            sink(&chunk[..count]);
            reader.consume(count);
            left -= count;
        }
        self.decrypted -= total;
        Ok(total)
    }

    /// Gives `sink` at most `limit` bytes, and returns their count, which is zero at the end.
    pub(crate) fn read(
        &mut self,
        stream: &mut impl Read,
        limit: usize,
        mut sink: impl FnMut(&[u8]),
    ) -> io::Result<usize> {
        let mut total = self.deliver(limit, &mut sink)?;
        if total > 0 || self.is_readable() {
            return Ok(total);
        }
        let count = if limit <= SMALL_READ_BYTES {
            let count = self.tls.read_tls(stream)?;
            self.decrypt(count)?;
            total = self.deliver(limit, &mut sink)?;
            count
        } else {
            CIPHERTEXT.with_borrow_mut(|buffer| {
                // No more than `limit`, so that at most one record is left over.
                let count = stream.read(&mut buffer[..limit.min(READ_BYTES_MAX)])?;
                let mut rest = &buffer[..count];
                while !rest.is_empty()
                    && let taken @ 1.. = self.tls.read_tls(&mut rest)?
                {
                    self.decrypt(taken)?;
                    total += self.deliver(limit - total, &mut sink)?;
                }
                io::Result::Ok(count)
            })?
        };
        match total == 0 && count > 0 && !self.is_readable() {
            // Only part of a record has arrived. Return, so that one client cannot monopolise the
            // thread.
            true => Err(ErrorKind::Interrupted.into()),
            false => Ok(total),
        }
    }

    /// The first byte that has been decrypted and not read.
    pub(crate) fn peek(&mut self) -> Option<u8> {
        self.tls.reader().fill_buf().ok()?.first().copied()
    }

    /// After a transient error, the next call must begin with the same bytes.
    pub(crate) fn write(
        &mut self,
        stream: &mut impl Write,
        parts: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        if self.unreported == 0 {
            let mut room = CHUNK_BYTES;
            let fitting = parts.iter().map_while(|part| {
                let count = (room > 0).then_some(part.len().min(room))?;
                room -= count;
                Some(IoSlice::new(&part[..count]))
            });
            let chunk = smallvec::SmallVec::<[_; 16]>::from_iter(fitting);
            self.unreported = self.tls.writer().write_vectored(&chunk)?;
        }
        self.flush(stream)?;
        Ok(std::mem::take(&mut self.unreported))
    }

    fn flush(&mut self, stream: &mut impl Write) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(stream)?;
        }
        Ok(())
    }

    /// Sends `close_notify`, if the stream has room.
    pub(crate) fn close(&mut self, stream: &mut impl Write) {
        self.tls.send_close_notify();
        let _ = self.flush(stream);
    }
}
