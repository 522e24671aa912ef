//! ShareFetch and ShareAcknowledge: a member of a share group acquires and settles records (KIP-932).

use super::{LeaderIdAndEpoch, NodeEndpoint};
use crate::wire::{ErrorCode, Records, Uuid};

api! { ShareFetch, key 78, versions 1..=2, flexible 0;
ShareFetchRequest => ShareFetchResponse }
api! { ShareAcknowledge, key 79, versions 1..=2, flexible 0;
ShareAcknowledgeRequest => ShareAcknowledgeResponse }

messages! {
    struct ShareFetchRequest {
        group_id: Option<String> [0.., null 0..],
        member_id: Option<String> [0.., null 0..],
        share_session_epoch: i32 [0..],
        max_wait_ms: i32 [0..],
        min_bytes: i32 [0..],
        max_bytes: i32 [0..] = i32::MAX,
        max_records: i32 [0..],
        batch_size: i32 [0..],
        share_acquire_mode: i8 [2..],
        is_renew_ack: bool [2..],
        topics: Vec<ShareTopic> [0..],
        forgotten_topics_data: Vec<ShareForgottenTopic> [0..],
    }

    struct ShareTopic {
        topic_id: Uuid [0..],
        partitions: Vec<ShareTopicPartition> [0..],
    }

    struct ShareTopicPartition {
        partition_index: i32 [0..],
        acknowledgement_batches: Vec<AcknowledgementBatch> [0..],
    }

    struct AcknowledgementBatch {
        first_offset: i64 [0..],
        last_offset: i64 [0..],
        acknowledge_types: Vec<i8> [0..],
    }

    struct ShareForgottenTopic {
        topic_id: Uuid [0..],
        partitions: Vec<i32> [0..],
    }

    struct ShareFetchResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        acquisition_lock_timeout_ms: i32 [0..],
        responses: Vec<ShareFetchableTopicResponse> [0..],
        node_endpoints: Vec<NodeEndpoint> [0..],
    }

    struct ShareFetchableTopicResponse {
        topic_id: Uuid [0..],
        partitions: Vec<ShareFetchPartitionData> [0..],
    }

    struct ShareFetchPartitionData {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        acknowledge_error_code: ErrorCode [0..],
        acknowledge_error_message: Option<String> [0.., null 0..],
        current_leader: LeaderIdAndEpoch [0..],
        records: Records [0..],
        acquired_records: Vec<AcquiredRecords> [0..],
    }

    struct AcquiredRecords {
        first_offset: i64 [0..],
        last_offset: i64 [0..],
        delivery_count: i16 [0..],
    }

    struct ShareAcknowledgeRequest {
        group_id: Option<String> [0.., null 0..],
        member_id: Option<String> [0.., null 0..],
        share_session_epoch: i32 [0..],
        is_renew_ack: bool [2..],
        topics: Vec<ShareTopic> [0..],
    }

    struct ShareAcknowledgeResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        acquisition_lock_timeout_ms: i32 [2..],
        responses: Vec<ShareAcknowledgeTopicResponse> [0..],
        node_endpoints: Vec<NodeEndpoint> [0..],
    }

    struct ShareAcknowledgeTopicResponse {
        topic_id: Uuid [0..],
        partitions: Vec<ShareAcknowledgePartitionData> [0..],
    }

    struct ShareAcknowledgePartitionData {
        partition_index: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        current_leader: LeaderIdAndEpoch [0..],
    }
}
