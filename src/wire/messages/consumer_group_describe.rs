//! ConsumerGroupDescribe: the state and members of consumer groups (KIP-848).

use crate::wire::{ErrorCode, Uuid};

api! {
    ConsumerGroupDescribe, key 69, versions 0..=1, flexible 0;
    ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse
}

messages! {
    struct ConsumerGroupDescribeRequest {
        group_ids: Vec<String> [0..],
        include_authorized_operations: bool [0..],
    }

    struct ConsumerGroupDescribeResponse {
        throttle_time_ms: i32 [0..],
        groups: Vec<ConsumerGroupDescribedGroup> [0..],
    }

    struct ConsumerGroupDescribedGroup {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        group_id: String [0..],
        group_state: String [0..],
        group_epoch: i32 [0..],
        assignment_epoch: i32 [0..],
        assignor_name: String [0..],
        members: Vec<ConsumerGroupDescribeMember> [0..],
        authorized_operations: i32 [0..] = i32::MIN,
    }

    struct ConsumerGroupDescribeMember {
        member_id: String [0..],
        instance_id: Option<String> [0.., null 0..],
        rack_id: Option<String> [0.., null 0..],
        member_epoch: i32 [0..],
        client_id: String [0..],
        client_host: String [0..],
        subscribed_topic_names: Vec<String> [0..],
        subscribed_topic_regex: Option<String> [0.., null 0..],
        assignment: ConsumerGroupDescribeAssignment [0..],
        target_assignment: ConsumerGroupDescribeAssignment [0..],
        member_type: i8 [1..] = -1,
    }

    struct ConsumerGroupDescribeTopicPartitions {
        topic_id: Uuid [0..],
        topic_name: String [0..],
        partitions: Vec<i32> [0..],
    }

    struct ConsumerGroupDescribeAssignment {
        topic_partitions: Vec<ConsumerGroupDescribeTopicPartitions> [0..],
    }
}
