//! Connections between nodes: how they open, and calls over them.

mod admission;
mod greeting;
mod lines;

pub(crate) use greeting::{DialError, Greeting, Purpose, dial};
pub(super) use greeting::{Directory, Rejection};
pub(crate) use lines::Lines;
pub(super) use lines::{Failure, serve_calls};

use crate::log::BATCH_BYTES_MAX;

/// Room for the largest batch, and for the metadata of the largest cluster.
pub(crate) const MESSAGE_BYTES_MAX: usize = BATCH_BYTES_MAX + (28 << 20);
