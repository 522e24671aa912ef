//! DescribeTransactions v0.

use std::collections::BTreeSet;

use crate::coordinator::txn::TxnError;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeTransactionsRequest,
    _: i16,
) -> DescribeTransactionsResponse {
    let mut response = DescribeTransactionsResponse::default();
    // Repeats would let a small request ask for a huge reply.
    for transactional_id in BTreeSet::from_iter(request.transactional_ids) {
        let found = (context.shard).ask_transactions(&transactional_id, 0, |it, _, id| {
            (it.describe(id)).ok_or(TxnError::Refused(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND))
        });
        let described = found
            .await
            .unwrap_or_else(|error_code| DescribedTransaction {
                error_code,
                transactional_id,
                ..Default::default()
            });
        response.transaction_states.push(described);
    }
    response
}
