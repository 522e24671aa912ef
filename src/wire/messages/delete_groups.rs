//! DeleteGroups: removes empty groups and their offsets.

use crate::wire::ErrorCode;

api! {
    DeleteGroups, key 42, versions 0..=3, flexible 2;
    DeleteGroupsRequest => DeleteGroupsResponse
}

messages! {
    struct DeleteGroupsRequest {
        groups_names: Vec<String> [0..],
    }

    struct DeleteGroupsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<DeletableGroupResult> [0..],
    }

    struct DeletableGroupResult {
        group_id: String [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [3.., null 3..],
    }
}
