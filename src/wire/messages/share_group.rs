//! ShareGroupHeartbeat and ShareGroupDescribe: the members of a share group (KIP-932).

use super::{ConsumerGroupDescribeAssignment, ConsumerGroupHeartbeatAssignment};
use crate::wire::ErrorCode;

api! { ShareGroupHeartbeat, key 76, versions 1..=1, flexible 0;
ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse }
api! { ShareGroupDescribe, key 77, versions 1..=1, flexible 0;
ShareGroupDescribeRequest => ShareGroupDescribeResponse }

messages! {
    struct ShareGroupHeartbeatRequest {
        group_id: String [0..],
        member_id: String [0..],
        member_epoch: i32 [0..],
        rack_id: Option<String> [0.., null 0..],
        subscribed_topic_names: Option<Vec<String>> [0.., null 0..],
    }

    struct ShareGroupHeartbeatResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        member_id: Option<String> [0.., null 0..],
        member_epoch: i32 [0..],
        heartbeat_interval_ms: i32 [0..],
        assignment: Option<ConsumerGroupHeartbeatAssignment> [0.., null 0..],
    }

    struct ShareGroupDescribeRequest {
        group_ids: Vec<String> [0..],
        include_authorized_operations: bool [0..],
    }

    struct ShareGroupDescribeResponse {
        throttle_time_ms: i32 [0..],
        groups: Vec<ShareGroupDescribedGroup> [0..],
    }

    struct ShareGroupDescribedGroup {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        group_id: String [0..],
        group_state: String [0..],
        group_epoch: i32 [0..],
        assignment_epoch: i32 [0..],
        assignor_name: String [0..],
        members: Vec<ShareGroupDescribeMember> [0..],
        authorized_operations: i32 [0..] = i32::MIN,
    }

    struct ShareGroupDescribeMember {
        member_id: String [0..],
        rack_id: Option<String> [0.., null 0..],
        member_epoch: i32 [0..],
        client_id: String [0..],
        client_host: String [0..],
        subscribed_topic_names: Vec<String> [0..],
        assignment: ConsumerGroupDescribeAssignment [0..],
    }
}
