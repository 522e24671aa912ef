//! ListPartitionReassignments: the moves that are under way.

use crate::wire::ErrorCode;

api! {
    ListPartitionReassignments, key 46, versions 0..=0, flexible 0;
    ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse
}

messages! {
    struct ListPartitionReassignmentsRequest {
        timeout_ms: i32 [0..] = 60_000,
        topics: Option<Vec<ListPartitionReassignmentsTopics>> [0.., null 0..],
    }

    struct ListPartitionReassignmentsTopics {
        name: String [0..],
        partition_indexes: Vec<i32> [0..],
    }

    struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        topics: Vec<OngoingTopicReassignment> [0..],
    }

    struct OngoingTopicReassignment {
        name: String [0..],
        partitions: Vec<OngoingPartitionReassignment> [0..],
    }

    struct OngoingPartitionReassignment {
        partition_index: i32 [0..],
        replicas: Vec<i32> [0..],
        adding_replicas: Vec<i32> [0..],
        removing_replicas: Vec<i32> [0..],
    }
}
