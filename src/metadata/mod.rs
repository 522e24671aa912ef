//! The cluster's metadata: an immutable [`Image`], and the records that change it.

mod image;
pub(crate) mod record;
mod topic_names;
mod version;

pub(crate) use image::{Broker, BrokerState, Image, MemberId, Topic, member_id};
pub(crate) use topic_names::{
    INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, topic_name_fault,
};
pub(crate) use version::MetadataVersion;

/// Work on many partitions lets other tasks run after this many.
pub(crate) const PARTITIONS_PER_YIELD: usize = if cfg!(test) { 2 } else { 1024 };
