//! The controller and its Raft quorum, and this node's membership of the cluster.
//!
//! The metadata changes only by applying committed records, at start-up and in service alike. A
//! single node is a quorum of one.

mod active;
mod decision;
mod member;
pub(crate) mod peer;
mod planner;
mod protocol;
mod raft;
pub(crate) mod recover;

pub(crate) use decision::internal_topics::default_partitions as internal_topic_partitions;
pub(crate) use decision::topics::check_topic_name;
pub(crate) use member::{ClusterMember, LocalShards};
pub(crate) use planner::{Usage, plan_goal};
pub(crate) use protocol::{
    ApiError, Change, DiskUse, Goal, LoadReport, Move, NewTopic, PartitionLoad, Quorum,
    ReassignmentRequest, RemoteCommit, SecurityChange, TopicKey, require_v2,
};
pub(crate) use raft::StoredMetadata;

use crate::io::system::random_bytes;
use crate::metadata::{Image, MetadataVersion};
use crate::wire::Uuid;

/// An id that is not zero and whose text does not start with '-', which tools take for a flag.
fn random_id() -> Uuid {
    let mut random: [u8; 16] = random_bytes();
    random[0] &= 0x7f;
    random[8] |= 0x80;
    Uuid(random)
}

pub(crate) fn fuzz_message(message: &[u8]) {
    use crate::codec::Codec;
    let _ = peer::Handshake::decode(message, MetadataVersion::default());
    let _ = protocol::Request::get(&mut &message[..]);
    let _ = Image::get(&mut &message[..]);
}
