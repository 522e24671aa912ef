//! Request builders and response readers that the client, the gateway and loadgen share. No I/O.
//!
//! Each of those three routes, retries and words its errors in its own way.

mod member;
mod offsets;
mod security;
mod share_offsets;
mod topics;
mod traffic;

use std::collections::BTreeMap;
use std::fmt;

pub use member::*;
pub use offsets::*;
pub(crate) use security::*;
pub(crate) use share_offsets::*;
pub use topics::*;
pub(crate) use traffic::*;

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
pub(crate) fn by_topic<'a, Item, Nested>(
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
