//! Talking to brokers: blocking calls to set a run up, non-blocking connections for its load.

mod admin;
mod cluster;
mod connection;
mod routes;
mod scouts;
mod services;

pub use admin::Versions;
pub use cluster::Cluster;
pub use connection::Connection;
pub use routes::{Leader, Leadership, Routes};
pub use scouts::{Scouts, Sighting};

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::Bytes;
use ringmill::wire::{self, Request};

use crate::error::{Error, Result};

pub const CLIENT_ID: &str = "loadgen";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const FRAME_PREFIX_BYTES: usize = 4;
const REPLY_BYTES_MAX: usize = 128 << 20;
const REPLY_ELEMENTS_MAX: usize = 4 << 20;

/// Decodes a reply, which must be the one awaited.
pub fn decode_reply<R: Request>(frame: Bytes, version: i16, awaited: i32) -> Result<R::Response> {
    match wire::decode_response::<R>(frame, version, REPLY_ELEMENTS_MAX) {
        Ok((id, reply)) if id == awaited => Ok(reply),
        Ok((id, _)) => Err(Error::BadReply(format!(
            "it answers request {id}, not {awaited}"
        ))),
        Err(error) => Err(Error::BadReply(format!("{} v{version}: {error}", R::NAME))),
    }
}

fn reply_len(prefix: [u8; FRAME_PREFIX_BYTES]) -> Result<usize> {
    match u32::from_be_bytes(prefix) as usize {
        len @ ..=REPLY_BYTES_MAX => Ok(len),
        len => Err(Error::BadReply(format!(
            "it claims {len} bytes; is this a plaintext Kafka port?"
        ))),
    }
}

pub fn connect(address: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT);
        if outcome.is_ok() {
            break;
        }
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub fn unreachable(address: &str, source: io::Error) -> Error {
    let source = match source.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it does not answer"),
        io::ErrorKind::UnexpectedEof => io::Error::other("it closed the connection"),
        _ => source,
    };
    Error::Unreachable {
        address: address.to_owned(),
        source,
    }
}
