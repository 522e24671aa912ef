//! AddRaftVoter: gives a node a vote in the metadata quorum.

use super::QuorumListener;
use crate::wire::{ErrorCode, Uuid};

api! {
    AddRaftVoter, key 80, versions 0..=1, flexible 0;
    AddRaftVoterRequest => AddRaftVoterResponse
}

messages! {
    struct AddRaftVoterRequest {
        cluster_id: Option<String> [0.., null 0..],
        timeout_ms: i32 [0..],
        voter_id: i32 [0..],
        voter_directory_id: Uuid [0..],
        listeners: Vec<QuorumListener> [0..],
        ack_when_committed: bool [1..] = true,
    }

    struct AddRaftVoterResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }
}
