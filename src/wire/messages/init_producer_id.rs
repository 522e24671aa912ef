//! InitProducerId: gives an idempotent or transactional producer its id and epoch.

use crate::wire::ErrorCode;

api! {
    InitProducerId, key 22, versions 0..=5, flexible 2;
    InitProducerIdRequest => InitProducerIdResponse
}

messages! {
    struct InitProducerIdRequest {
        transactional_id: Option<String> [0.., null 0..],
        transaction_timeout_ms: i32 [0..],
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    struct InitProducerIdResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        producer_id: i64 [0..] = -1,
        producer_epoch: i16 [0..],
    }
}
