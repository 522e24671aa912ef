//! AddRaftVoter v0-1 (KIP-853). The reply always waits for the commit.
//! The node must have joined already, so its listeners are known and those sent are ignored.

use super::{error_of, voter_change};
use crate::kafka::context::Context;
use crate::wire::BrokerId;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AddRaftVoterRequest,
    _: i16,
) -> AddRaftVoterResponse {
    let voter = (BrokerId(request.voter_id), request.voter_directory_id);
    let outcome = voter_change::apply(context, request.cluster_id, voter, true).await;
    let (error_code, error_message) = error_of(&outcome);
    AddRaftVoterResponse {
        error_code,
        error_message,
        ..Default::default()
    }
}
