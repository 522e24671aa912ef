//! Calls between nodes. One connection to each node carries many calls at once.
//!
//! A message is a `u64` correlation id followed by the body. A reply's body is an `Option`, which
//! is `None` if the node cannot serve the request. Handshakes and admission are up to the caller.

mod connection;
mod lanes;
mod pool;
mod server;

use std::io;

use bytes::{Buf, Bytes};

pub(crate) use lanes::Lanes;
pub(crate) use pool::RpcPool;
pub(crate) use server::serve_calls;

use crate::codec::Codec;
use crate::io::{Link, Part};
use crate::log::BATCH_BYTES_MAX;

/// Room for the largest batch, and for the metadata of the largest cluster.
pub(crate) const MESSAGE_BYTES_MAX: usize = BATCH_BYTES_MAX + (28 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RpcError {
    /// No member of this cluster runs at the address.
    Absent,
    /// The request never left this node.
    Unsent,
    /// The request may have been carried out.
    Unanswered,
}

fn frame(correlation_id: u64, body: Bytes) -> Vec<Part> {
    vec![
        Part::Heap(correlation_id.encoded().into()),
        Part::Heap(body),
    ]
}

async fn receive_frame(link: &dyn Link) -> io::Result<(u64, Bytes)> {
    let mut body = link.receive(MESSAGE_BYTES_MAX).await?;
    Ok((body.try_get_u64()?, body))
}
