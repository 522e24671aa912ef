//! One blocking connection, using the newest API versions that both sides support. Requests may be
//! pipelined. After an error the connection cannot be used again.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Error, Result, Security, Stream};
use crate::tls::Session;
use crate::wire::messages::{ApiVersion, ApiVersionsRequest};
use crate::wire::{self, Output, Request};

pub const FRAME_PREFIX_BYTES: usize = 4;
const REPLY_BYTES_MAX: usize = 128 << 20;
const REPLY_ELEMENTS_MAX: usize = 4 << 20;

pub fn reply_len(prefix: [u8; FRAME_PREFIX_BYTES]) -> Result<usize> {
    match u32::from_be_bytes(prefix) as usize {
        len @ ..=REPLY_BYTES_MAX => Ok(len),
        len => Err(Error::BadReply(format!(
            "it claims {len} bytes; is this a Kafka port, and does it need --tls?"
        ))),
    }
}

/// Decodes a response, which must have the `awaited` correlation id.
pub fn decode_reply<R: Request>(frame: Bytes, version: i16, awaited: i32) -> Result<R::Response> {
    match wire::decode_response::<R>(frame, version, REPLY_ELEMENTS_MAX) {
        Ok((id, reply)) if id == awaited => Ok(reply),
        Ok((id, _)) => Err(Error::BadReply(format!(
            "it answers request {id}, not {awaited}"
        ))),
        Err(error) => Err(Error::BadReply(format!("{} v{version}: {error}", R::NAME))),
    }
}

/// The API versions that a broker supports.
#[derive(Clone, Default)]
pub struct Versions(Arc<[ApiVersion]>);

impl Versions {
    /// The newest common version of `R` that is at most `version_max`.
    pub fn newest<R: Request>(&self, version_max: i16) -> Result<i16> {
        let supported = self.0.iter().find(|api| api.api_key == R::KEY);
        let common = supported.and_then(|api| {
            (api.min_version..=api.max_version.min(version_max))
                .rfind(|version| R::VERSIONS.contains(version))
        });
        common.ok_or(Error::Unsupported(R::NAME))
    }
}

/// The settings for opening connections.
#[derive(Clone)]
pub struct Dialer {
    pub client_id: &'static str,
    /// The timeout of each step in setting a connection up.
    pub wait: Duration,
    pub security: Security,
}

impl Dialer {
    pub fn stream(&self, address: &str) -> io::Result<Stream> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for candidate in address.to_socket_addrs()? {
            outcome = TcpStream::connect_timeout(&candidate, self.wait);
            if outcome.is_ok() {
                break;
            }
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.wait))?;
        stream.set_write_timeout(Some(self.wait))?;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let tls = (self.security.tls.clone())
            .map(|it| Session::client(it, host.trim_matches(['[', ']'])));
        Stream::new(stream, tls.transpose()?)
    }

    pub fn connect(&self, address: &str) -> Result<Connection> {
        let stream = self.stream(address);
        let mut connection = Connection {
            address: address.to_owned(),
            client_id: self.client_id,
            stream: stream.map_err(|cause| Error::unreachable(address, &cause))?,
            correlation_id: 0,
            versions: Versions::default(),
            has_credentials: self.security.credentials.is_some(),
        };
        // Every broker answers version 0, and at once.
        let pending_reply = connection.send(&ApiVersionsRequest::default(), 0, &[], self.wait)?;
        let reply = connection.receive::<ApiVersionsRequest>(pending_reply, self.wait)?;
        Error::check(reply.error_code, None, || "list the API versions".into())?;
        connection.versions = Versions(reply.api_keys.into());
        if let Some(credentials) = &self.security.credentials {
            connection.log_in(credentials, self.wait)?;
        }
        Ok(connection)
    }

    /// A connected and authenticated stream, for code that does its own framing.
    pub fn ready_stream(&self, address: &str) -> Result<Stream> {
        match self.security.credentials {
            Some(_) => Ok(self.connect(address)?.stream),
            None => (self.stream(address)).map_err(|cause| Error::unreachable(address, &cause)),
        }
    }
}

/// A request in flight.
#[derive(Clone, Copy)]
pub(super) struct PendingReply {
    correlation_id: i32,
    version: i16,
}

pub struct Connection {
    address: String,
    client_id: &'static str,
    stream: Stream,
    has_credentials: bool,
    correlation_id: i32,
    pub versions: Versions,
}

impl Connection {
    pub fn call<R: Request>(
        &mut self,
        request: &R,
        version_max: i16,
        wait: Duration,
    ) -> Result<R::Response> {
        let pending_reply =
            self.send(request, self.versions.newest::<R>(version_max)?, &[], wait)?;
        self.receive::<R>(pending_reply, wait)
    }

    /// `detached` are the bytes of the request's `Records::Detached`, in order.
    pub(super) fn send<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        detached: &[Bytes],
        wait: Duration,
    ) -> Result<PendingReply> {
        let correlation_id = self.correlation_id.wrapping_add(1);
        self.correlation_id = correlation_id;
        let mut out = Output::default();
        wire::encode_request(&mut out, correlation_id, version, self.client_id, request);
        let (mut parts, mut from) = (Vec::new(), 0);
        for (gap, bytes) in out.gaps.iter().zip(detached) {
            parts.extend([&out.bytes[from..gap.at], bytes].map(IoSlice::new));
            from = gap.at;
        }
        parts.push(IoSlice::new(&out.bytes[from..]));
        (self.write(&mut parts, wait)).map_err(|cause| self.lost(&cause))?;
        Ok(PendingReply {
            correlation_id,
            version,
        })
    }

    fn write(&mut self, mut parts: &mut [IoSlice<'_>], wait: Duration) -> io::Result<()> {
        self.stream.tcp.set_write_timeout(Some(wait))?;
        while !parts.is_empty() {
            match self.stream.write_vectored(parts) {
                Ok(count) => IoSlice::advance_slices(&mut parts, count),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Replies come in the order of their requests.
    pub(super) fn receive<R: Request>(
        &mut self,
        pending_reply: PendingReply,
        wait: Duration,
    ) -> Result<R::Response> {
        let mut prefix = [0; FRAME_PREFIX_BYTES];
        (self.stream.tcp.set_read_timeout(Some(wait)))
            .and_then(|()| self.stream.read_exact(&mut prefix))
            .map_err(|cause| self.lost(&cause))?;
        let mut frame = vec![0; reply_len(prefix)?];
        (self.stream.read_exact(&mut frame)).map_err(|cause| self.lost(&cause))?;
        decode_reply::<R>(
            frame.into(),
            pending_reply.version,
            pending_reply.correlation_id,
        )
    }

    pub(super) fn lost(&self, cause: &io::Error) -> Error {
        // A broker just closes the connection of a client that should have authenticated.
        if cause.kind() == ErrorKind::UnexpectedEof
            && self.correlation_id == 2
            && !self.has_credentials
        {
            let cause = io::Error::other("it closed the connection; does it need --user?");
            return Error::unreachable(&self.address, &cause);
        }
        Error::unreachable(&self.address, cause)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.tcp.as_fd()
    }
}
