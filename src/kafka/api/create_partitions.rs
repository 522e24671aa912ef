//! CreatePartitions v0-3.

use super::error_of;
use super::topic_changes::{self, name_of};
use crate::controller::{Change, TopicKey};
use crate::kafka::context::Context;
use crate::wire::BrokerId;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: CreatePartitionsRequest,
    version: i16,
) -> CreatePartitionsResponse {
    let requested = request.topics.into_iter().map(
        |CreatePartitionsTopic {
             name,
             count,
             assignments,
         }| {
            let assignment = assignments.map(|list| {
                list.into_iter()
                    .map(|assigned| BrokerId::list_from_wire(&assigned.broker_ids))
                    .collect()
            });
            (
                TopicKey::Name(name.clone()),
                Ok(Change::Grow {
                    name,
                    partitions: count,
                    assignment,
                }),
            )
        },
    );
    let (outcomes, throttle_time_ms) = topic_changes::apply(
        context,
        requested.collect(),
        request.validate_only,
        request.timeout_ms,
        version >= 3,
    )
    .await;
    let results = outcomes.into_iter().map(|(key, outcome)| {
        let (error_code, error_message) = error_of(&outcome);
        CreatePartitionsTopicResult {
            name: name_of(key).unwrap_or_default(),
            error_code,
            error_message,
        }
    });
    CreatePartitionsResponse {
        results: results.collect(),
        throttle_time_ms,
    }
}
