//! DeleteShareGroupOffsets v0.

use super::group_calls::ask;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DeleteShareGroupOffsetsRequest,
    _: i16,
) -> DeleteShareGroupOffsetsResponse {
    let (DeleteShareGroupOffsetsRequest { group_id, topics }, image) =
        (request, context.shard.view().image.clone());
    let ids = Vec::from_iter(topics.iter().map(|it| {
        image
            .topic_named(&it.topic_name)
            .map(|it| it.id)
            .unwrap_or_default()
    }));
    let (route, chosen) = (context.shard.group_route(&group_id), ids.clone());
    let (error_code, error_message) =
        match ask(context, route, move |it, env| {
            Ok(it.delete_share_offsets(env, &group_id, &chosen))
        })
        .await
        {
            Ok(Ok(outcomes)) => {
                let responses = topics.into_iter().zip(ids).zip(outcomes).map(
                    |((it, topic_id), had_offsets)| DeletedShareOffsetsTopic {
                        topic_name: it.topic_name,
                        topic_id,
                        error_code: if had_offsets {
                            ErrorCode::NONE
                        } else {
                            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                        },
                        error_message: (!had_offsets)
                            .then(|| "The group has no offsets in this topic.".to_owned()),
                    },
                );
                return DeleteShareGroupOffsetsResponse {
                    responses: responses.collect(),
                    ..Default::default()
                };
            }
            Ok(Err(refusal)) => (refusal.code, Some(refusal.message)),
            Err(code) => (code, None),
        };
    DeleteShareGroupOffsetsResponse {
        error_code,
        error_message,
        ..Default::default()
    }
}
