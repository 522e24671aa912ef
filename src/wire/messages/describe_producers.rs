//! DescribeProducers: the idempotent producers that a partition remembers.

use crate::wire::ErrorCode;

api! {
    DescribeProducers, key 61, versions 0..=0, flexible 0;
    DescribeProducersRequest => DescribeProducersResponse
}

messages! {
    struct DescribeProducersRequest {
        topics: Vec<DescribeProducersTopicRequest> [0..],
    }

    struct DescribeProducersTopicRequest {
        name: String [0..],
        partition_indexes: Vec<i32> [0..],
    }

    struct DescribeProducersResponse {
        throttle_time_ms: i32 [0..],
        topics: Vec<DescribeProducersTopicResponse> [0..],
    }

    struct DescribeProducersTopicResponse {
        name: String [0..],
        partitions: Vec<DescribeProducersPartitionResponse> [0..],
    }

    struct DescribeProducersPartitionResponse {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        active_producers: Vec<ProducerState> [0..],
    }

    struct ProducerState {
        producer_id: i64 [0..],
        producer_epoch: i32 [0..],
        last_sequence: i32 [0..] = -1,
        last_timestamp: i64 [0..] = -1,
        coordinator_epoch: i32 [0..],
        current_txn_start_offset: i64 [0..] = -1,
    }
}
