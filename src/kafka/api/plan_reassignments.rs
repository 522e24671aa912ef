//! PlanReassignments v0, which Kafka does not have: the controller plans moves, and starts them.

use super::{error_of, invalid_request};
use crate::controller::Goal;
use crate::kafka::context::Context;

use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: PlanReassignmentsRequest,
    _: i16,
) -> PlanReassignmentsResponse {
    let plan = async {
        let goal = Goal::of(&request).ok_or_else(|| invalid_request("There is no such goal."))?;
        let throttle = u64::try_from(request.throttle)
            .map_err(|_| invalid_request("The throttle is negative."))?;
        let validate_only = request.validate_only;
        let moves = context.shard.with_member(0, async move |it| {
            it.plan(goal, throttle, validate_only).await
        });
        moves.await
    };
    let outcome = plan.await;
    let (error_code, error_message) = error_of(&outcome);
    let moves = outcome.into_iter().flatten().map(PlannedMove::from);
    PlanReassignmentsResponse {
        error_code,
        error_message,
        moves: moves.collect(),
    }
}
