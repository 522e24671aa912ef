//! DescribeTransactions: what the coordinator knows of transactional ids (KIP-664).

use crate::wire::ErrorCode;

api! {
    DescribeTransactions, key 65, versions 0..=0, flexible 0;
    DescribeTransactionsRequest => DescribeTransactionsResponse
}

messages! {
    struct DescribeTransactionsRequest {
        transactional_ids: Vec<String> [0..],
    }

    struct DescribeTransactionsResponse {
        throttle_time_ms: i32 [0..],
        transaction_states: Vec<DescribedTransaction> [0..],
    }

    /// The schema's `TransactionState`, a name that ListTransactions also uses.
    struct DescribedTransaction {
        error_code: ErrorCode [0..],
        transactional_id: String [0..],
        transaction_state: String [0..],
        transaction_timeout_ms: i32 [0..],
        transaction_start_time_ms: i64 [0..],
        producer_id: i64 [0..],
        producer_epoch: i16 [0..],
        topics: Vec<TransactionTopic> [0..],
    }

    struct TransactionTopic {
        topic: String [0..],
        partitions: Vec<i32> [0..],
    }
}
