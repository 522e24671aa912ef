//! UnregisterBroker: removes a node from the cluster.

use crate::wire::ErrorCode;

api! {
    UnregisterBroker, key 64, versions 0..=0, flexible 0;
    UnregisterBrokerRequest => UnregisterBrokerResponse
}

messages! {
    struct UnregisterBrokerRequest {
        broker_id: i32 [0..],
    }

    struct UnregisterBrokerResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }
}
