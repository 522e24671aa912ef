//! DescribeProducers v0 (KIP-664).

use std::collections::{BTreeMap, BTreeSet};

use crate::controller::check_topic_name;
use crate::kafka::context::Context;
use crate::replica::Replica;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeProducersRequest,
    _: i16,
) -> DescribeProducersResponse {
    // Repeats would let a small request ask for a huge reply.
    let mut asked = BTreeMap::<_, BTreeSet<_>>::new();
    for topic in request.topics {
        asked
            .entry(topic.name)
            .or_default()
            .extend(topic.partition_indexes);
    }
    let view = context.shard.view();
    let mut items = Vec::new();
    for (name, partitions) in &asked {
        let topic = check_topic_name(name)
            .map_err(|refusal| refusal.code)
            .and_then(|()| view.named(name));
        items.extend(
            partitions
                .iter()
                .map(|index| Ok((topic?.route(*index)?, ()))),
        );
    }
    let describe = async |partition: &Replica, ()| partition.describe_producers();
    let mut results = context.shard.on_replicas(items, describe).await.into_iter();

    let topics = asked.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().zip(&mut results);
        let partitions =
            partitions.map(
                |(partition_index, result)| DescribeProducersPartitionResponse {
                    partition_index,
                    error_code: result.as_ref().err().copied().unwrap_or_default(),
                    error_message: None,
                    active_producers: result.unwrap_or_default(),
                },
            );
        DescribeProducersTopicResponse {
            name,
            partitions: partitions.collect(),
        }
    });
    DescribeProducersResponse {
        topics: topics.collect(),
        ..Default::default()
    }
}
