//! Which nodes belong to the cluster: handshakes, admission, bootstrap and rejoining.

mod admission;
mod bootstrap;
mod handshake;
mod peers;
mod rejoin;

pub(crate) use handshake::{DialError, Handshake, Purpose, dial};
use handshake::{Directory, Rejection};
pub(crate) use peers::Peers;

pub(crate) use crate::rpc::MESSAGE_BYTES_MAX;
