//! RemoveRaftVoter v0 (KIP-853). The node goes on as a broker, and is not made a voter again unasked.

use super::{error_of, voter_change};
use crate::kafka::context::Context;
use crate::wire::BrokerId;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: RemoveRaftVoterRequest,
    _: i16,
) -> RemoveRaftVoterResponse {
    let voter = (BrokerId(request.voter_id), request.voter_directory_id);
    let outcome = voter_change::apply(context, request.cluster_id, voter, false).await;
    let (error_code, error_message) = error_of(&outcome);
    RemoveRaftVoterResponse {
        error_code,
        error_message,
        ..Default::default()
    }
}
