//! Cluster metadata: an [`Image`] that Raft replicates, the controller that changes it, and this
//! node's [`Member`]ship.
//!
//! The image changes only by applying committed records, at start-up and in service alike. A
//! single node is a quorum of one.

mod admin;
mod control;
mod founding;
mod heartbeat;
mod image;
mod internal;
mod member;
pub(crate) mod peer;
mod protocol;
mod raft;
mod record;
pub(crate) mod recover;
mod rejoin;
mod search;
mod timing;
mod version;

pub(crate) use control::check_topic_name;
pub(crate) use heartbeat::Local;
pub(crate) use image::{Broker, BrokerState, Image, Topic};
pub(crate) use internal::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
pub(crate) use member::Member;
pub(crate) use protocol::{Change, NewTopic, Quorum, Reassignment, Refusal, RuleChange, TopicKey};
pub(crate) use raft::StoredMetadata;
pub(crate) use timing::Timing;
pub(crate) use version::MetadataVersion;

use crate::io::system::random_bytes;
use crate::wire::Uuid;

/// An id that is not zero and whose text does not start with '-', which tools take for a flag.
fn random_id() -> Uuid {
    let mut random: [u8; 16] = random_bytes();
    random[0] &= 0x7f;
    random[8] |= 0x80;
    Uuid(random)
}

pub(crate) fn fuzz_message(message: &[u8]) {
    use crate::log::codec::Codec;
    let _ = peer::Greeting::decode(message, MetadataVersion::default());
    let _ = protocol::Request::get(&mut &message[..]);
    let _ = Image::get(&mut &message[..]);
}
