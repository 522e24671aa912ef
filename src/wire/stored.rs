//! The records of the internal topics, in Kafka's layout, which lag monitors and its tools read.

use bytes::Bytes;

use super::messages::{
    ConsumerGroupHeartbeatTopicPartitions, JoinGroupRequestProtocol, TransactionTopic,
};
use super::{Uuid, Versioned};

messages! {
    /// Its version is the kind of the record.
    struct GroupKey {
        group: String [0..],
        topic: String [0..=1],
        topic_id: Uuid [1000],
        partition: i32 [0..=1 | 1000],
        member_id: String [5 | 7 | 8 | 10],
    }

    struct OffsetValue {
        offset: i64 [0..],
        leader_epoch: i32 [3..] = -1,
        metadata: String [0..],
        commit_ms: i64 [0..],
        expire_ms: i64 [1] = -1,
    }

    struct ClassicGroupValue {
        protocol_type: String [0..],
        generation: i32 [0..],
        protocol: Option<String> [0.., null 0..],
        leader: Option<String> [0.., null 0..],
        since_ms: i64 [2..] = -1,
        members: Vec<ClassicMemberValue> [0..],
    }

    struct ClassicMemberValue {
        member_id: String [0..],
        instance_id: Option<String> [3.., null 3..],
        client_id: String [0..],
        client_host: String [0..],
        rebalance_timeout_ms: i32 [1..] = -1,
        session_timeout_ms: i32 [0..],
        subscription: Bytes [0..],
        assignment: Bytes [0..],
    }

    struct EpochValue {
        epoch: i32 [0..],
        topics_hash: i64 [0.., tag 0],
    }

    struct MemberValue {
        instance_id: Option<String> [0.., null 0..],
        rack_id: Option<String> [0.., null 0..],
        client_id: String [0..],
        client_host: String [0..],
        topic_names: Vec<String> [0..],
        topic_regex: Option<String> [0.., null 0..],
        rebalance_timeout_ms: i32 [0..] = -1,
        assignor: Option<String> [0.., null 0..],
        classic: Option<ClassicMemberMetadata> [0.., null 0.., tag 0],
        /// Not Kafka's: the user whose ACLs limit what `topic_regex` matches.
        restricted_user: Option<String> [0.., null 0.., tag 100],
    }

    /// The extra metadata of a consumer group member that speaks the classic protocol.
    struct ClassicMemberMetadata {
        session_timeout_ms: i32 [0..],
        protocols: Vec<JoinGroupRequestProtocol> [0..],
    }

    struct ShareMemberValue {
        rack_id: Option<String> [0.., null 0..],
        client_id: String [0..],
        client_host: String [0..],
        topic_names: Vec<String> [0..],
    }

    struct TargetEpochValue {
        epoch: i32 [0..],
    }

    struct TargetValue {
        partitions: Vec<ConsumerGroupHeartbeatTopicPartitions> [0..],
    }

    struct CurrentValue {
        epoch: i32 [0..],
        previous_epoch: i32 [0..],
        state: i8 [0..],
        assigned: Vec<ConsumerGroupHeartbeatTopicPartitions> [0..],
        revoking: Vec<ConsumerGroupHeartbeatTopicPartitions> [0..],
    }

    struct TransactionKey {
        id: String [0..],
    }

    /// Kafka has no tags from 100 on, and skips them.
    struct TransactionValue {
        producer_id: i64 [0..],
        producer_epoch: i16 [0..],
        timeout_ms: i32 [0..],
        status: i8 [0..],
        partitions: Option<Vec<TransactionTopic>> [0.., null 0..],
        updated_ms: i64 [0..],
        started_ms: i64 [0..],
        previous_producer_id: i64 [1.., tag 0] = -1,
        client_version: i16 [1.., tag 2],
        previous_epoch: i16 [1.., tag 100] = -1,
        metadata_version: i64 [1.., tag 101],
    }
}

nullable!(ClassicMemberMetadata);

macro_rules! versioned {
    ($($name:ident, flexible $first:expr;)*) => {
        $(impl Versioned for $name {
            const FIRST_FLEXIBLE: i16 = $first;
        })*
    };
}

versioned! {
    GroupKey, flexible i16::MAX;
    OffsetValue, flexible 4;
    ClassicGroupValue, flexible 4;
    EpochValue, flexible 0;
    MemberValue, flexible 0;
    ShareMemberValue, flexible 0;
    TargetEpochValue, flexible 0;
    TargetValue, flexible 0;
    CurrentValue, flexible 0;
    TransactionKey, flexible i16::MAX;
    TransactionValue, flexible 1;
}
