//! A blocking connection that makes one call at a time, in the newest version both sides speak.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use ringmill::wire::messages::{ApiVersion, ApiVersionsRequest};
use ringmill::wire::{self, Output, Request};

use super::{CLIENT_ID, CONNECT_TIMEOUT, FRAME_PREFIX_BYTES};
use crate::error::{Error, Result};

/// Making or removing thousands of partitions takes a while.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// What a broker speaks.
#[derive(Clone, Default)]
pub struct Versions(Arc<[ApiVersion]>);

impl Versions {
    /// The newest common version of `R` that is at most `ceiling`.
    pub fn newest<R: Request>(&self, ceiling: i16) -> Result<i16> {
        let theirs = self.0.iter().find(|api| api.api_key == R::KEY);
        let common = theirs.and_then(|api| {
            (api.min_version..=api.max_version.min(ceiling))
                .rfind(|version| R::VERSIONS.contains(version))
        });
        common.ok_or(Error::NoCommonVersion(R::NAME))
    }
}

pub struct Admin {
    address: String,
    stream: TcpStream,
    correlation_id: i32,
    pub versions: Versions,
}

impl Admin {
    pub fn connect(address: &str) -> Result<Self> {
        let stream = super::connect(address).map_err(|error| super::unreachable(address, error))?;
        let mut admin = Self {
            address: address.to_owned(),
            stream,
            correlation_id: 0,
            versions: Versions::default(),
        };
        // Every broker answers version 0, and at once.
        let reply = admin.call_at(0, &ApiVersionsRequest::default(), CONNECT_TIMEOUT)?;
        Error::check(reply.error_code, &None, || "list its API versions".into())?;
        admin.versions = Versions(reply.api_keys.into());
        Ok(admin)
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_at(self.versions.newest::<R>(i16::MAX)?, request, CALL_TIMEOUT)
    }

    fn call_at<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response> {
        self.correlation_id += 1;
        let mut out = Output::default();
        wire::encode_request(&mut out, self.correlation_id, version, CLIENT_ID, request);
        let failed = |error| super::unreachable(&self.address, error);
        let prefix = send(&self.stream, &out.bytes, timeout).map_err(failed)?;
        let mut frame = vec![0; super::reply_len(prefix)?];
        self.stream.read_exact(&mut frame).map_err(failed)?;
        super::decode_reply::<R>(frame.into(), version, self.correlation_id)
    }
}

/// Sends a request and waits for the start of its reply.
fn send(
    mut stream: &TcpStream,
    request: &[u8],
    timeout: Duration,
) -> io::Result<[u8; FRAME_PREFIX_BYTES]> {
    stream.set_write_timeout(Some(timeout))?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(request)?;
    let mut prefix = [0; FRAME_PREFIX_BYTES];
    stream.read_exact(&mut prefix)?;
    Ok(prefix)
}
