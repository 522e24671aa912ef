//! A blocking Kafka client, for the command line and loadgen. It works against any Kafka broker.
//!
//! Every connection is made by a [`Dialer`]. An operation of [`Client`] finds the node that
//! it needs, and retries what may pass by itself for as long as [`Options::timeout`].

mod connection;
pub(crate) mod consumer;
mod error;
mod groups;
mod leaders;
mod login;
mod nodes;
mod offsets;
pub(crate) mod placement;
pub(crate) mod producer;
mod routing;
mod rules;
mod security;
mod stream;
mod topics;
mod transactions;

use std::collections::BTreeMap;
use std::fmt;

pub use connection::{Connection, Dialer, FRAME_PREFIX_BYTES, Versions, decode_reply, reply_len};
pub use error::{Error, Result};
pub(crate) use groups::partitions_of;
pub(crate) use offsets::{Isolation, Position};
pub(crate) use routing::{Client, Options};
pub use security::{Security, SecurityFlags};
pub use stream::Stream;
pub(crate) use topics::Topic;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Partition {
    pub(crate) topic: String,
    pub(crate) index: i32,
}

impl Partition {
    pub(crate) fn new(topic: &str, index: i32) -> Self {
        let topic = topic.to_owned();
        Self { topic, index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

pub(crate) type Offsets = BTreeMap<Partition, i64>;

/// Nests items under their topics, as requests do.
fn by_topic<'a, Item, Nested>(
    items: impl IntoIterator<Item = (&'a Partition, Item)>,
    nest: impl Fn(String, Vec<Item>) -> Nested,
) -> Vec<Nested> {
    let mut topics = BTreeMap::<&str, Vec<Item>>::new();
    for (partition, item) in items {
        topics.entry(&partition.topic).or_default().push(item);
    }
    let nested = topics.into_iter();
    Vec::from_iter(nested.map(|(name, items)| nest(name.to_owned(), items)))
}

/// The answer to a request about one thing.
fn only<T>(answers: Vec<T>) -> Result<T> {
    let answer = answers.into_iter().next();
    answer.ok_or_else(|| Error::BadReply("it leaves out what was asked for".into()))
}
