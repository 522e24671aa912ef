//! Describing, altering and deleting a share group's start offsets (KIP-932).

use crate::wire::{ErrorCode, Uuid};

api! { DescribeShareGroupOffsets, key 90, versions 0..=1, flexible 0;
DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse }
api! { AlterShareGroupOffsets, key 91, versions 0..=0, flexible 0;
AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse }
api! { DeleteShareGroupOffsets, key 92, versions 0..=0, flexible 0;
DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse }

messages! {
    struct DescribeShareGroupOffsetsRequest {
        groups: Vec<ShareOffsetsRequestGroup> [0..],
    }

    struct ShareOffsetsRequestGroup {
        group_id: String [0..],
        topics: Option<Vec<ShareOffsetsRequestTopic>> [0.., null 0..],
    }

    struct ShareOffsetsRequestTopic {
        topic_name: String [0..],
        partitions: Vec<i32> [0..],
    }

    struct DescribeShareGroupOffsetsResponse {
        throttle_time_ms: i32 [0..],
        groups: Vec<ShareOffsetsGroup> [0..],
    }

    struct ShareOffsetsGroup {
        group_id: String [0..],
        topics: Vec<ShareOffsetsTopic> [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }

    struct ShareOffsetsTopic {
        topic_name: String [0..],
        topic_id: Uuid [0..],
        partitions: Vec<ShareOffsetsPartition> [0..],
    }

    struct ShareOffsetsPartition {
        partition_index: i32 [0..],
        start_offset: i64 [0..],
        leader_epoch: i32 [0..],
        lag: i64 [1..] = -1,
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }

    struct AlterShareGroupOffsetsRequest {
        group_id: String [0..],
        topics: Vec<AlterShareOffsetsTopic> [0..],
    }

    struct AlterShareOffsetsTopic {
        topic_name: String [0..],
        partitions: Vec<AlterShareOffsetsPartition> [0..],
    }

    struct AlterShareOffsetsPartition {
        partition_index: i32 [0..],
        start_offset: i64 [0..],
    }

    struct AlterShareGroupOffsetsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        responses: Vec<AlteredShareOffsetsTopic> [0..],
    }

    struct AlteredShareOffsetsTopic {
        topic_name: String [0..],
        topic_id: Uuid [0..],
        partitions: Vec<AlteredShareOffsetsPartition> [0..],
    }

    struct AlteredShareOffsetsPartition {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }

    struct DeleteShareGroupOffsetsRequest {
        group_id: String [0..],
        topics: Vec<DeleteShareOffsetsTopic> [0..],
    }

    struct DeleteShareOffsetsTopic {
        topic_name: String [0..],
    }

    struct DeleteShareGroupOffsetsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        responses: Vec<DeletedShareOffsetsTopic> [0..],
    }

    struct DeletedShareOffsetsTopic {
        topic_name: String [0..],
        topic_id: Uuid [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }
}
