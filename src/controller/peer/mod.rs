//! Connections between nodes: how they open, and calls over them.

mod admission;
mod bootstrap;
mod handshake;
mod peers;
mod rejoin;

pub(crate) use handshake::{DialError, Handshake, Purpose, dial};
pub(super) use handshake::{Directory, Rejection};
pub(crate) use peers::Peers;
pub(super) use peers::{Failure, serve_calls};

use crate::log::BATCH_BYTES_MAX;

/// Room for the largest batch, and for the metadata of the largest cluster.
pub(crate) const MESSAGE_BYTES_MAX: usize = BATCH_BYTES_MAX + (28 << 20);
