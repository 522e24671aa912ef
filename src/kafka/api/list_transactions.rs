//! ListTransactions v0-2. v1 filters by age, and v2 by a pattern.

use crate::coordinator::txn::Filter;
use crate::kafka::context::Context;
use crate::wire::messages::{ListTransactionsRequest, ListTransactionsResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ListTransactionsRequest,
    _: i16,
) -> ListTransactionsResponse {
    let mut response = ListTransactionsResponse::default();
    let list = async {
        let filter = Filter::new(request)?;
        response.unknown_state_filters = filter.unknown_states();
        context.shard.list_transactions(filter).await
    };
    match list.await {
        Ok(listed) => response.transaction_states = listed,
        Err(code) => response.error_code = code,
    }
    response
}
