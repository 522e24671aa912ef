//! DescribeQuorum: the members of the metadata quorum. The schema's inner names are all in use
//! by other APIs, so these start with `Quorum`.

use crate::wire::{ErrorCode, Uuid};

/// What Kafka's clients call the metadata log. It has one partition.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

api! {
    DescribeQuorum, key 55, versions 0..=2, flexible 0;
    DescribeQuorumRequest => DescribeQuorumResponse
}

messages! {
    struct DescribeQuorumRequest {
        topics: Vec<QuorumTopicRequest> [0..],
    }

    struct QuorumTopicRequest {
        topic_name: String [0..],
        partitions: Vec<QuorumPartitionRequest> [0..],
    }

    struct QuorumPartitionRequest {
        partition_index: i32 [0..],
    }

    struct DescribeQuorumResponse {
        error_code: ErrorCode [0..],
        error_message: Option<String> [2.., null 2..],
        topics: Vec<QuorumTopic> [0..],
        nodes: Vec<QuorumNode> [2..],
    }

    struct QuorumTopic {
        topic_name: String [0..],
        partitions: Vec<QuorumPartition> [0..],
    }

    struct QuorumPartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [2.., null 2..],
        leader_id: i32 [0..],
        leader_epoch: i32 [0..],
        high_watermark: i64 [0..],
        current_voters: Vec<QuorumReplica> [0..],
        observers: Vec<QuorumReplica> [0..],
    }

    struct QuorumReplica {
        replica_id: i32 [0..],
        replica_directory_id: Uuid [2..],
        log_end_offset: i64 [0..],
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    struct QuorumNode {
        node_id: i32 [2..],
        listeners: Vec<QuorumListener> [2..],
    }

    struct QuorumListener {
        name: String [0..],
        host: String [0..],
        port: u16 [0..],
    }
}
