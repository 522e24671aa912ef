//! ListTransactions: the transactional ids that one broker coordinates (KIP-664).

use crate::wire::ErrorCode;

api! {
    ListTransactions, key 66, versions 0..=2, flexible 0;
    ListTransactionsRequest => ListTransactionsResponse
}

messages! {
    struct ListTransactionsRequest {
        state_filters: Vec<String> [0..],
        producer_id_filters: Vec<i64> [0..],
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<String> [2.., null 2..],
    }

    struct ListTransactionsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        unknown_state_filters: Vec<String> [0..],
        transaction_states: Vec<ListedTransaction> [0..],
    }

    struct ListedTransaction {
        transactional_id: String [0..],
        producer_id: i64 [0..],
        transaction_state: String [0..],
    }
}
