//! DescribeShareGroupOffsets v0-1. v1 adds the lag (KIP-1226).

use std::collections::BTreeMap;

use super::group_calls::ask_each;
use crate::kafka::context::Context;
use crate::log::LogId;
use crate::wire::LeaderEpoch;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeShareGroupOffsetsRequest,
    _: i16,
) -> DescribeShareGroupOffsetsResponse {
    let outcomes = ask_each(
        context,
        request.groups,
        |it| &it.group_id,
        |coordinator, _, it| Ok((coordinator.share_offsets(&it.group_id), it.topics)),
    )
    .await;
    let mut response = DescribeShareGroupOffsetsResponse::default();
    for (group_id, outcome) in outcomes {
        let mut group = ShareOffsetsGroup {
            group_id,
            error_code: outcome.as_ref().err().copied().unwrap_or_default(),
            ..Default::default()
        };
        let (offsets, asked) = outcome.unwrap_or_default();
        let (bounds, image) = (
            context
                .shard
                .bounds_in_cluster(offsets.keys().copied())
                .await,
            context.shard.view().image.clone(),
        );
        let asked = asked.unwrap_or_else(|| {
            let mut all = BTreeMap::<_, Vec<_>>::new();
            for (topic, id) in offsets
                .keys()
                .filter_map(|id| Some((image.topics.get(&id.topic)?, id)))
            {
                all.entry(topic.name.clone())
                    .or_default()
                    .push(id.partition);
            }
            all.into_iter()
                .map(|(topic_name, partitions)| ShareOffsetsRequestTopic {
                    topic_name,
                    partitions,
                })
                .collect()
        });
        for ShareOffsetsRequestTopic {
            topic_name,
            partitions,
        } in asked
        {
            let topic_id = image
                .topic_named(&topic_name)
                .map(|it| it.id)
                .unwrap_or_default();
            let describe = |partition_index| {
                let id = LogId {
                    topic: topic_id,
                    partition: partition_index,
                };
                let (start_offset, position, epoch) =
                    offsets.get(&id).copied().unwrap_or((-1, 0, None));
                let lag = bounds
                    .get(&id)
                    .map_or(-1, |(start, end)| (end.0 - position.max(start.0)).max(0));
                ShareOffsetsPartition {
                    partition_index,
                    start_offset,
                    lag,
                    leader_epoch: epoch.unwrap_or(LeaderEpoch(0)).0,
                    ..Default::default()
                }
            };
            group.topics.push(ShareOffsetsTopic {
                partitions: partitions.into_iter().map(describe).collect(),
                topic_name,
                topic_id,
            });
        }
        response.groups.push(group);
    }
    response
}
