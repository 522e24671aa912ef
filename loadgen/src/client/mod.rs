//! Broker connections: blocking calls to set a run up, and non-blocking connections for its load.

mod admin;
mod cluster;
mod connection;
mod pollers;
mod routes;
mod services;

pub use cluster::Cluster;
pub use connection::Connection;
pub use pollers::{BrokerView, MetadataPollers};
pub use ringmill::client::{Versions, decode_reply};
pub use routes::{Leader, LeaderCache, Routes};

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use ringmill::client::{self, Dialer, Security, SecurityFlags};

use crate::error::Error;

pub const CLIENT_ID: &str = "loadgen";
/// The same for every connection of the process.
static SECURITY: OnceLock<Security> = OnceLock::new();

pub fn secure_with(flags: &SecurityFlags) -> crate::error::Result<()> {
    let security = flags
        .load()
        .map_err(|error| Error::Settings(error.to_string()))?;
    SECURITY.get_or_init(|| security);
    Ok(())
}

pub fn dialer() -> Dialer {
    Dialer {
        client_id: CLIENT_ID,
        wait: Duration::from_secs(3),
        security: SECURITY.get().cloned().unwrap_or_default(),
    }
}

pub fn unreachable(address: &str, source: io::Error) -> Error {
    client::Error::unreachable(address, &source).into()
}
