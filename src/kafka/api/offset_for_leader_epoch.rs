//! OffsetForLeaderEpoch v2-4.

use crate::kafka::context::Context;
use crate::replica::Replica;
use crate::wire::messages::*;
use crate::wire::{LeaderEpoch, Offset};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: OffsetForLeaderEpochRequest,
    _: i16,
) -> OffsetForLeaderEpochResponse {
    let view = &context.shard.view();
    let items = (request.topics.iter()).flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(move |asked| Ok((view.route(&topic.topic, asked.partition)?, asked.clone())))
    });
    let work = async |partition: &Replica, asked: OffsetForLeaderPartition| {
        partition.check_leader(LeaderEpoch::from_wire(asked.current_leader_epoch))?;
        Ok(LeaderEpoch::from_wire(asked.leader_epoch).and_then(|it| partition.end_of_epoch(it)))
    };
    let mut results = context
        .shard
        .on_replicas(items.collect(), work)
        .await
        .into_iter();

    let answer = |topic: OffsetForLeaderTopic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut results)
            .map(|(asked, result)| {
                let (leader_epoch, end_offset) = result.ok().flatten().unzip();
                EpochEndOffset {
                    error_code: result.err().unwrap_or_default(),
                    partition: asked.partition,
                    leader_epoch: LeaderEpoch::to_wire(leader_epoch),
                    end_offset: Offset::to_wire(end_offset),
                }
            });
        OffsetForLeaderTopicResult {
            partitions: partitions.collect(),
            topic: topic.topic,
        }
    };
    OffsetForLeaderEpochResponse {
        topics: request.topics.into_iter().map(answer).collect(),
        ..Default::default()
    }
}
