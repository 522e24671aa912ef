//! CreateTopics v2-7. From v5 the reply describes the new topic.

use super::error_of;
use super::topic_changes::{self, name_of};
use crate::controller::{ApiError, Change, NewTopic, TopicKey};
use crate::kafka::context::Context;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode};

fn change(mut topic: CreatableTopic) -> Result<Change, ApiError> {
    let partitions = Some(topic.num_partitions).filter(|count| *count != -1);
    let replication_factor = Some(topic.replication_factor).filter(|count| *count != -1);
    let mut assignment = None;
    if !topic.assignments.is_empty() {
        if partitions.is_some() || replication_factor.is_some() {
            let message =
                "With an assignment, the partition count and the replication factor must be -1.";
            return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
        }
        topic
            .assignments
            .sort_by_key(|assigned| assigned.partition_index);
        if !(0..)
            .zip(&topic.assignments)
            .all(|(index, assigned)| assigned.partition_index == index)
        {
            return Err(ApiError::new(
                ErrorCode::INVALID_REPLICA_ASSIGNMENT,
                "Partitions must be numbered from 0, without gaps.",
            ));
        }
        assignment = Some(
            topic
                .assignments
                .into_iter()
                .map(|assigned| BrokerId::list_from_wire(&assigned.broker_ids))
                .collect(),
        );
    }
    let overrides =
        topic
            .configs
            .into_iter()
            .map(|CreatableTopicConfig { name, value }| match value {
                Some(value) => Ok((name, value)),
                None => Err(ApiError::new(
                    ErrorCode::INVALID_CONFIG,
                    format!("The setting {name:?} has no value."),
                )),
            });
    let overrides = overrides.collect::<Result<_, _>>()?;
    Ok(Change::Create(NewTopic {
        name: topic.name,
        partitions,
        replication_factor,
        assignment,
        overrides,
    }))
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: CreateTopicsRequest,
    version: i16,
) -> CreateTopicsResponse {
    let requested = request
        .topics
        .into_iter()
        .map(|topic| (TopicKey::Name(topic.name.clone()), change(topic)))
        .collect();
    let (outcomes, throttle_time_ms) = topic_changes::apply(
        context,
        requested,
        request.validate_only,
        request.timeout_ms,
        version >= 6,
    )
    .await;
    let view = context.shard.view();
    let layers = view.image.layers(context.shard.settings());
    let topics = outcomes.into_iter().map(|(key, outcome)| {
        let (error_code, error_message) = error_of(&outcome);
        let result = CreatableTopicResult {
            name: name_of(key).unwrap_or_default(),
            error_code,
            error_message,
            ..Default::default()
        };
        let Ok(topic) = outcome else { return result };
        let described = layers.describe_topic(&topic.overrides, topic.replication_factor());
        let configs = described.into_iter().map(|setting| CreatableTopicConfigs {
            name: setting.name.to_owned(),
            value: setting.value,
            config_source: setting.source.code(),
            ..Default::default()
        });
        CreatableTopicResult {
            topic_id: topic.id,
            num_partitions: topic.partitions.len() as i32,
            replication_factor: topic.replication_factor() as i16,
            configs: Some(configs.collect()),
            ..result
        }
    });
    CreateTopicsResponse {
        topics: topics.collect(),
        throttle_time_ms,
    }
}
