//! Produce: appends one batch to each of some partitions.

use bytes::Bytes;

use super::{LeaderIdAndEpoch, NodeEndpoint};
use crate::wire::{ErrorCode, Records, Uuid};

api! {
    Produce, key 0, versions 3..=13, flexible 9;
    ProduceRequest => ProduceResponse
}

messages! {
    struct ProduceRequest {
        transactional_id: Option<String> [3.., null 3..],
        acks: i16 [0..],
        timeout_ms: i32 [0..],
        topic_data: Vec<TopicProduceData> [0..],
    }

    struct TopicProduceData {
        name: String [0..=12],
        topic_id: Uuid [13..],
        partition_data: Vec<PartitionProduceData> [0..],
    }

    struct PartitionProduceData {
        index: i32 [0..],
        records: Option<Bytes> [0.., null 0..],
    }

    struct ProduceResponse {
        responses: Vec<TopicProduceResponse> [0..],
        throttle_time_ms: i32 [1..],
        node_endpoints: Vec<NodeEndpoint> [10.., tag 0],
    }

    struct TopicProduceResponse {
        name: String [0..=12],
        topic_id: Uuid [13..],
        partition_responses: Vec<PartitionProduceResponse> [0..],
    }

    struct PartitionProduceResponse {
        index: i32 [0..],
        error_code: ErrorCode [0..],
        base_offset: i64 [0..],
        log_append_time_ms: i64 [2..] = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<BatchIndexAndErrorMessage> [8..],
        error_message: Option<String> [8.., null 8..],
        current_leader: LeaderIdAndEpoch [10.., tag 0],
    }

    struct BatchIndexAndErrorMessage {
        batch_index: i32 [8..],
        batch_index_error_message: Option<String> [8.., null 8..],
    }
}

api! {
    Produce, key 0, versions 3..=13, flexible 9;
    ProduceOutline => ProduceResponse
}

messages! {
    /// A `ProduceRequest` that can leave gaps, for a client that builds its batches in place.
    struct ProduceOutline {
        transactional_id: Option<String> [3.., null 3..],
        acks: i16 [0..],
        timeout_ms: i32 [0..],
        topic_data: Vec<TopicOutline> [0..],
    }

    struct TopicOutline {
        name: String [0..=12],
        topic_id: Uuid [13..],
        partition_data: Vec<PartitionOutline> [0..],
    }

    struct PartitionOutline {
        index: i32 [0..],
        records: Records [0..],
    }
}
