//! What AddRaftVoter and RemoveRaftVoter have in common.

use crate::controller::ApiError;
use crate::kafka::context::Context;
use crate::wire::{BrokerId, ErrorCode, Uuid};

pub(super) async fn apply(
    context: &Context<'_>,
    cluster_id: Option<String>,
    (node, directory): (BrokerId, Uuid),
    votes: bool,
) -> Result<(), ApiError> {
    let shard = context.shard;
    if cluster_id.is_some_and(|id| id != shard.cluster_id()) {
        let message = format!("This is cluster {}.", shard.cluster_id());
        return Err(ApiError::new(ErrorCode::INCONSISTENT_CLUSTER_ID, message));
    }
    let quorum = shard
        .with_member(0, async |it| it.describe_quorum().await)
        .await?;
    let mut members = quorum.members.iter();
    let member =
        members.find(|it| it.node == node && [Uuid::ZERO, it.directory].contains(&directory));
    let (code, fault) = match (member.map(|member| member.votes), votes) {
        (Some(true), true) => (ErrorCode::DUPLICATE_VOTER, "is a voter already"),
        (None, true) => (
            ErrorCode::INVALID_REQUEST,
            "has not joined with that directory",
        ),
        (None | Some(false), false) => (
            ErrorCode::VOTER_NOT_FOUND,
            "is no voter with that directory",
        ),
        _ => return (shard.with_member(0, async move |it| it.set_voting(node, votes).await)).await,
    };
    Err(ApiError::new(code, format!("Node {node} {fault}.")))
}
