//! A blocking Kafka client, for the command line and loadgen. It works against any Kafka broker.
//!
//! Every connection is made by a [`Dialer`]. Each operation of [`Client`] finds the node that it
//! needs, and retries transient errors until [`Options::timeout`].

mod acls;
mod connection;
pub(crate) mod consumer;
mod error;
mod groups;
mod leaders;
mod login;
mod nodes;
mod offsets;
pub(crate) mod producer;
pub(crate) mod properties;
mod quotas;
mod reassignments;
mod routing;
mod security;
mod share_groups;
mod stream;
mod topics;
mod transactions;

pub use connection::{Connection, Dialer, FRAME_PREFIX_BYTES, Versions, decode_reply, reply_len};
pub use consumer::{Delivery, Polled, ShareConsumer};
pub use error::{Error, Result};
pub(crate) use groups::partitions_of;
pub(crate) use offsets::{Isolation, Position};
pub(crate) use quotas::{Entity, QuotaEdits, Quotas};
pub(crate) use reassignments::Moving;
pub(crate) use routing::{Client, Options};
pub(crate) use security::variable;
pub use security::{Security, SecurityFlags};
pub use stream::Stream;
pub(crate) use topics::{ConfigEdits, Topic};

use crate::admin::by_topic;
pub(crate) use crate::admin::{Offsets, Partition};

/// The single result of a request about one item.
fn only<T>(answers: Vec<T>) -> Result<T> {
    let answer = answers.into_iter().next();
    answer.ok_or_else(|| Error::BadReply("it leaves out what was asked for".into()))
}
