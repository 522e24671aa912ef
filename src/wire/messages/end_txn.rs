//! EndTxn: commits or aborts a transaction. From v5 it also raises the producer's epoch (KIP-890).

use crate::wire::ErrorCode;

api! {
    EndTxn, key 26, versions 0..=5, flexible 3;
    EndTxnRequest => EndTxnResponse
}

messages! {
    struct EndTxnRequest {
        transactional_id: String [0..],
        producer_id: i64 [0..],
        producer_epoch: i16 [0..],
        committed: bool [0..],
    }

    struct EndTxnResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}
