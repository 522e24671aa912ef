//! ElectLeaders: gives partitions their preferred leaders, or any leader at all.

use crate::wire::ErrorCode;

api! {
    ElectLeaders, key 43, versions 0..=2, flexible 2;
    ElectLeadersRequest => ElectLeadersResponse
}

messages! {
    struct ElectLeadersRequest {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<ElectionTopic>> [0.., null 0..],
        timeout_ms: i32 [0..] = 60_000,
    }

    /// The schema's `TopicPartitions`.
    struct ElectionTopic {
        topic: String [0..],
        partitions: Vec<i32> [0..],
    }

    struct ElectLeadersResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult> [0..],
    }

    struct ReplicaElectionResult {
        topic: String [0..],
        partition_result: Vec<PartitionResult> [0..],
    }

    struct PartitionResult {
        partition_id: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }
}
