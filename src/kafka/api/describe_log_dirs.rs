//! DescribeLogDirs v1-5. v4 adds the size of the file system, and v5 whether the node is drained.
//!
//! As in Kafka, a partition that is unknown or offline is left out. Unlike there, a disk that
//! counts as full has no usable bytes, whatever its reserve holds.

use std::collections::BTreeSet;

use crate::kafka::context::Context;
use crate::replica::Replica;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeLogDirsRequest,
    _: i16,
) -> DescribeLogDirsResponse {
    let (shard, view) = (context.shard, context.shard.view());
    let mut asked = BTreeSet::new();
    match &request.topics {
        Some(topics) => topics.iter().for_each(|topic| {
            asked.extend(topic.partitions.iter().map(|index| (&topic.topic, *index)));
        }),
        None => view.image.topics.values().for_each(|topic| {
            asked.extend((0..topic.partitions.len() as i32).map(|index| (&topic.name, index)));
        }),
    }
    let items = asked
        .iter()
        .map(|(name, index)| Ok((view.route(name, *index)?, ())));
    let size = async |partition: &Replica, ()| partition.size_bytes();
    let sizes = shard.on_replicas(items.collect(), size).await;

    let mut topics: Vec<DescribeLogDirsTopic> = Vec::new();
    for ((name, partition_index), size) in asked.into_iter().zip(sizes) {
        let Ok(size) = size else { continue };
        let partition = DescribeLogDirsPartition {
            partition_index,
            partition_size: size as i64,
            ..Default::default()
        };
        match topics.last_mut() {
            Some(topic) if topic.name == *name => topic.partitions.push(partition),
            _ => topics.push(DescribeLogDirsTopic {
                name: name.clone(),
                partitions: vec![partition],
            }),
        }
    }
    let dir = &shard.settings().data_dir;
    let mut result = DescribeLogDirsResult {
        log_dir: std::path::absolute(dir)
            .as_ref()
            .unwrap_or(dir)
            .display()
            .to_string(),
        topics,
        is_cordoned: view
            .image
            .brokers
            .get(&shard.settings().node_id)
            .is_some_and(|it| it.is_cordoned),
        ..Default::default()
    };
    // On failure the sizes stay at -1, which means unknown.
    if let Ok(space) = shard.disk_space().await {
        let signed = |bytes: u64| bytes.try_into().unwrap_or(i64::MAX);
        result.total_bytes = signed(space.total_bytes);
        result.usable_bytes = signed(space.usable_bytes);
    }
    if shard.is_disk_full() {
        result.usable_bytes = 0;
    }
    DescribeLogDirsResponse {
        results: vec![result],
        ..Default::default()
    }
}
