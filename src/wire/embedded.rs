//! The consumer protocol, which members of a classic group carry inside JoinGroup and SyncGroup.

use bytes::Bytes;

use super::Versioned;

pub const PROTOCOL_TYPE: &str = "consumer";
pub(crate) const LATEST_VERSION: i16 = 3;

messages! {
    struct Subscription {
        topics: Vec<String> [0..],
        user_data: Option<Bytes> [0.., null 0..],
        owned_partitions: Vec<NamedPartitions> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3.., null 3..],
    }

    struct Assignment {
        assigned_partitions: Vec<NamedPartitions> [0..],
        user_data: Option<Bytes> [0.., null 0..],
    }

    struct NamedPartitions {
        topic: String [0..],
        partitions: Vec<i32> [0..],
    }
}

impl Versioned for Subscription {}
impl Versioned for Assignment {}

pub(crate) const ELEMENTS_MAX: usize = 1 << 20;

/// A member that has been given nothing may have no bytes at all.
pub(crate) fn assigned(bytes: &Bytes) -> Vec<NamedPartitions> {
    let (_, assignment) = Assignment::parse(bytes, ELEMENTS_MAX).unwrap_or_default();
    assignment.assigned_partitions
}
