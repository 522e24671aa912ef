//! AlterReplicaLogDirs v1-2. A node has one directory, so nothing ever has to move.

use std::path::Path;

use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

/// `outcome` is given a directory, a topic and a partition.
pub(in crate::kafka) fn answer(
    request: &AlterReplicaLogDirsRequest,
    outcome: impl Fn(&str, &str, i32) -> ErrorCode,
) -> AlterReplicaLogDirsResponse {
    let topics = (request.dirs.iter())
        .flat_map(|dir| dir.topics.iter().map(move |topic| (&dir.path, topic)));
    let results = topics.map(|(dir, topic)| AlterReplicaLogDirTopicResult {
        topic_name: topic.name.clone(),
        partitions: (topic.partitions.iter())
            .map(|&partition_index| AlterReplicaLogDirPartitionResult {
                partition_index,
                error_code: outcome(dir, &topic.name, partition_index),
            })
            .collect(),
    });
    AlterReplicaLogDirsResponse {
        results: results.collect(),
        ..Default::default()
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AlterReplicaLogDirsRequest,
    _: i16,
) -> AlterReplicaLogDirsResponse {
    let (view, own) = (
        context.shard.view(),
        std::path::absolute(&context.shard.settings().data_dir).ok(),
    );
    answer(&request, |dir, topic, partition| {
        match view.route(topic, partition) {
            _ if own.as_deref() != Some(Path::new(dir)) => ErrorCode::LOG_DIR_NOT_FOUND,
            Ok(_) => ErrorCode::NONE,
            Err(_) => ErrorCode::REPLICA_NOT_AVAILABLE,
        }
    })
}
