//! Talking to brokers: blocking calls to set a run up, non-blocking connections for its load.

mod admin;
mod cluster;
mod connection;
mod routes;
mod scouts;
mod services;

pub use cluster::Cluster;
pub use connection::Connection;
pub use ringmill::client::{Versions, decode_reply};
pub use routes::{Leader, Leadership, Routes};
pub use scouts::{Scouts, Sighting};

use std::io;
use std::time::Duration;

use ringmill::client::{self, Dialer};

use crate::error::Error;

pub const CLIENT_ID: &str = "loadgen";
pub const DIALER: Dialer = Dialer {
    client_id: CLIENT_ID,
    wait: Duration::from_secs(3),
};

pub fn unreachable(address: &str, source: io::Error) -> Error {
    client::Error::unreachable(address, &source).into()
}
