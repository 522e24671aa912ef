//! DeleteTopics v1-6. v6 allows naming a topic by id.

use super::{error_of, topic_changes};
use crate::controller::{ApiError, Change, TopicKey};
use crate::kafka::context::Context;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Uuid};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DeleteTopicsRequest,
    version: i16,
) -> DeleteTopicsResponse {
    let by_name = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState {
            name: Some(name),
            topic_id: Uuid::ZERO,
        });
    let requested = request.topics.into_iter().chain(by_name).map(|topic| {
        let is_clear = topic.name.is_some() == (topic.topic_id == Uuid::ZERO);
        let key = topic
            .name
            .map_or(TopicKey::Id(topic.topic_id), TopicKey::Name);
        let change = is_clear.then(|| Change::Delete(key.clone()));
        (
            key,
            change.ok_or_else(|| {
                ApiError::new(
                    ErrorCode::INVALID_REQUEST,
                    "Give either a topic's name or its id.",
                )
            }),
        )
    });
    let (outcomes, throttle_time_ms) = topic_changes::apply(
        context,
        requested.collect(),
        false,
        request.timeout_ms,
        version >= 5,
    )
    .await;
    let responses = outcomes.into_iter().map(|(key, outcome)| {
        let (error_code, error_message) = error_of(&outcome);
        let (name, topic_id) = match (outcome, key) {
            (Ok(topic), _) => (Some(topic.name.clone()), topic.id),
            (_, TopicKey::Name(name)) => (Some(name), Uuid::ZERO),
            (_, TopicKey::Id(id)) => (None, id),
        };
        DeletableTopicResult {
            name,
            topic_id,
            error_code,
            error_message,
        }
    });
    DeleteTopicsResponse {
        responses: responses.collect(),
        throttle_time_ms,
    }
}
