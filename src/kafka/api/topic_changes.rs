//! What CreateTopics, CreatePartitions and DeleteTopics have in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::controller::{ApiError, Change, TopicKey};
use crate::io::now;
use crate::kafka::context::Context;
use crate::metadata::Topic;
use crate::wire::ErrorCode;

pub(super) type Outcome = Result<Arc<Topic>, ApiError>;

/// One outcome for each distinct topic, in order. A topic that is listed twice is refused.
pub(super) async fn apply(
    context: &Context<'_>,
    requested: Vec<(TopicKey, Result<Change, ApiError>)>,
    validate_only: bool,
    timeout_ms: i32,
) -> Vec<(TopicKey, Outcome)> {
    // Clients that send no timeout still expect the change to be made.
    let deadline = (timeout_ms > 0).then(|| now() + Duration::from_millis(timeout_ms as u64));
    let mut times_listed = BTreeMap::new();
    requested
        .iter()
        .for_each(|(key, _)| *times_listed.entry(key.clone()).or_insert(0) += 1);
    let (mut changes, mut checks) = (Vec::new(), Vec::new());
    for (key, change) in requested {
        match times_listed.remove(&key) {
            Some(1) => checks.push((key, change.map(|change| changes.push(change)))),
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
    let decided = |(key, outcome): (_, Result<(), _>)| {
        (
            key,
            outcome.and_then(|()| outcomes.next().expect("one for each change")),
        )
    };
    checks.into_iter().map(decided).collect()
}

pub(super) fn name_of(key: TopicKey) -> Option<String> {
    match key {
        TopicKey::Name(name) => Some(name),
        TopicKey::Id(_) => None,
    }
}
