//! AlterShareGroupOffsets v0.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::log::LogId;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Offset};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AlterShareGroupOffsetsRequest,
    _: i16,
) -> AlterShareGroupOffsetsResponse {
    let (AlterShareGroupOffsetsRequest { group_id, topics }, image) =
        (request, context.shard.view().image.clone());
    let id_of = |name: &str| image.topic_named(name).map(|it| it.id).unwrap_or_default();
    let offsets = topics.iter().flat_map(|topic| {
        let id = id_of(&topic.topic_name);
        topic
            .partitions
            .iter()
            .map(move |it| match it.start_offset {
                ..0 => Err(ErrorCode::INVALID_REQUEST),
                start => Ok((
                    LogId {
                        topic: id,
                        partition: it.partition_index,
                    },
                    Offset(start),
                )),
            })
    });
    let (route, offsets) = (context.shard.group_route(&group_id), offsets.collect());
    let (error_code, error_message) = match ask(context, route, move |it, env| {
        Ok(it.alter_share_offsets(env, &group_id, offsets))
    })
    .await
    {
        Ok(Ok(outcomes)) => {
            let mut codes = outcomes.into_iter().map(|it| it.err().unwrap_or_default());
            let responses = topics.into_iter().map(|topic| AlteredShareOffsetsTopic {
                partitions: topic
                    .partitions
                    .iter()
                    .zip(&mut codes)
                    .map(|(it, error_code)| AlteredShareOffsetsPartition {
                        partition_index: it.partition_index,
                        error_code,
                        error_message: None,
                    })
                    .collect(),
                topic_id: id_of(&topic.topic_name),
                topic_name: topic.topic_name,
            });
            return AlterShareGroupOffsetsResponse {
                responses: responses.collect(),
                ..Default::default()
            };
        }
        Ok(Err(refusal)) => (refusal.code, Some(refusal.message)),
        Err(code) => (code, None),
    };
    AlterShareGroupOffsetsResponse {
        error_code,
        error_message,
        ..Default::default()
    }
}
