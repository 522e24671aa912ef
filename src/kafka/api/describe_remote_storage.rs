//! DescribeRemoteStorage v0, which Kafka does not have: what is in object storage, and whether this
//! node can reach it.

use crate::kafka::context::Context;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeRemoteStorageRequest,
    _: i16,
) -> DescribeRemoteStorageResponse {
    let (trouble, view) = (context.shard.remote_trouble().await, context.shard.view());
    let remotes = || {
        view.image
            .partitions()
            .filter_map(|(_, it)| it.remote.as_deref())
    };
    let origin_bytes = remotes().map(|it| it.origin_bytes as i64).sum();
    let partitions = request
        .topic
        .iter()
        .flat_map(|name| view.image.topic_named(name))
        .flat_map(|it| it.partitions());
    let describe = |(id, it): (crate::log::LogId, &crate::replica::PartitionRegistration)| {
        it.remote.as_ref().map(|it| RemotePartition {
            partition_index: id.partition,
            end_offset: it.end.0,
            size_bytes: it.bytes as i64,
        })
    };
    let origins = &view.image.remote.origins;
    DescribeRemoteStorageResponse {
        url: context.shard.settings().remote_url.clone(),
        trouble,
        size_bytes: view.image.remote_bytes() as i64,
        last_point_age_ms: context.shard.restore_point_age_ms().unwrap_or(-1),
        origin_bytes,
        origin_url: origins
            .last()
            .filter(|_| origin_bytes > 0)
            .map(|it| it.address.url.clone()),
        origin_kept_until_ms: origins.last().map_or(-1, |it| it.kept_until_ms),
        uncovered_topics: context.shard.uncovered_topics(),
        partitions: partitions.filter_map(describe).collect(),
        ..Default::default()
    }
}
