//! What CreateTopics, CreatePartitions and DeleteTopics have in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::auth::quota::{MILLION, QuotaType};
use crate::controller::{ApiError, Change, TopicKey};
use crate::io::now;
use crate::kafka::context::Context;
use crate::metadata::Topic;
use crate::wire::ErrorCode;

pub(super) type Outcome = Result<Arc<Topic>, ApiError>;

/// The partitions that a change would create or delete.
fn mutations(context: &Context<'_>, change: &Change) -> u64 {
    let image = &context.shard.view().image;
    let count = |topic: Option<&Arc<Topic>>| topic.map_or(0, |it| it.partitions.len() as i64);
    let partitions = match change {
        Change::Create(new) => (new.assignment.as_ref().map(|it| it.len() as i64)).unwrap_or(
            new.partitions
                .unwrap_or(context.shard.settings().num_partitions)
                .into(),
        ),
        Change::Grow {
            name, partitions, ..
        } => i64::from(*partitions) - count(image.topic_named(name)),
        Change::Delete(TopicKey::Name(name)) => count(image.topic_named(name)),
        Change::Delete(TopicKey::Id(id)) => count(image.topics.get(id)),
        Change::Configure { .. } => 0,
    };
    partitions.clamp(0, image.partitions_max() as i64) as u64
}

/// One outcome for each distinct topic, in order, and the throttle time. A topic that is listed
/// twice is refused. So is one over the quota, if the client `knows_throttling` (KIP-599).
pub(super) async fn apply(
    context: &Context<'_>,
    requested: Vec<(TopicKey, Result<Change, ApiError>)>,
    validate_only: bool,
    timeout_ms: i32,
    knows_throttling: bool,
) -> (Vec<(TopicKey, Outcome)>, i32) {
    let meter = context
        .meter(QuotaType::ControllerMutation)
        .filter(|_| !validate_only);
    // Clients that send no timeout still expect the change to be made.
    let deadline = (timeout_ms > 0).then(|| now() + Duration::from_millis(timeout_ms as u64));
    let mut times_listed = BTreeMap::new();
    requested
        .iter()
        .for_each(|(key, _)| *times_listed.entry(key.clone()).or_insert(0) += 1);
    let (mut changes, mut checks) = (Vec::new(), Vec::new());
    let mut admit = |change| {
        let cost = mutations(context, &change) * MILLION;
        if let Some(meter) = &meter {
            if knows_throttling && !meter.charge(0, now()).is_zero() {
                let message = "The client is over its controller_mutation_rate.";
                return Err(ApiError::new(ErrorCode::THROTTLING_QUOTA_EXCEEDED, message));
            }
            meter.charge(cost, now());
        }
        changes.push(change);
        Ok(cost)
    };
    for (key, change) in requested {
        match times_listed.remove(&key) {
            Some(1) => checks.push((key, change.and_then(&mut admit))),
            Some(_) => checks.push((
                key,
                Err(ApiError::new(
                    ErrorCode::INVALID_REQUEST,
                    "The request lists this topic twice.",
                )),
            )),
            None => {}
        }
    }
    let mut outcomes = context
        .shard
        .change_topics_by(changes, validate_only, deadline)
        .await
        .into_iter();
    let decided = |(key, cost): (_, Result<u64, _>)| {
        let outcome = cost.and_then(|cost| {
            let outcome = outcomes.next().expect("one for each change");
            // After a timeout the change may yet be made.
            if let (Err(refusal), Some(meter)) = (&outcome, &meter)
                && refusal.code != ErrorCode::REQUEST_TIMED_OUT
            {
                meter.refund(cost);
            }
            outcome
        });
        (key, outcome)
    };
    let outcomes = checks.into_iter().map(decided).collect();
    (
        outcomes,
        meter.map_or(0, |it| context.mute(it.charge(0, now()))),
    )
}

pub(super) fn name_of(key: TopicKey) -> Option<String> {
    match key {
        TopicKey::Name(name) => Some(name),
        TopicKey::Id(_) => None,
    }
}
