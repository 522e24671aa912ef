//! ListOffsets v1-11. v7 adds the largest timestamp; v8, v9 and v11 add tiered storage.

use std::collections::BTreeMap;

use crate::kafka::context::Context;
use crate::replica::{Isolation, OffsetAndTimestamp, Replica};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, LeaderEpoch};

const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

async fn look_up(
    partition: &Replica,
    timestamp: i64,
    isolation: Isolation,
    version: i16,
) -> Result<Option<OffsetAndTimestamp>, ErrorCode> {
    if !matches!(
        timestamp,
        EARLIEST | EARLIEST_LOCAL | LATEST_TIERED | EARLIEST_PENDING_UPLOAD
    ) {
        let known = partition.check_high_watermark_is_known();
        // Older clients do not know the error that KIP-207 adds.
        known.map_err(|code| {
            if version >= 5 {
                code
            } else {
                ErrorCode::LEADER_NOT_AVAILABLE
            }
        })?;
    }
    match (timestamp, version) {
        (0.., _) => partition.by_time(timestamp, isolation).await,
        (LATEST, _) => Ok(Some(partition.latest(isolation))),
        (EARLIEST, _) => Ok(Some(partition.earliest())),
        (EARLIEST_LOCAL, 8..) => Ok(Some(partition.earliest_local())),
        (MAX_TIMESTAMP, 7..) => partition.newest_by_time(isolation).await,
        (LATEST_TIERED, 9..) => Ok(partition.around_remote_end().map(|it| it[0])),
        (EARLIEST_PENDING_UPLOAD, 11..) => Ok(partition.around_remote_end().map(|it| it[1])),
        _ => Err(ErrorCode::UNSUPPORTED_VERSION),
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let view = context.shard.view();
    let asked = || {
        request.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|partition| (&topic.name, partition))
        })
    };
    let mut times_asked = BTreeMap::new();
    asked().for_each(|(name, partition)| {
        *times_asked
            .entry((name, partition.partition_index))
            .or_insert(0) += 1
    });
    let items =
        asked().map(
            |(name, partition)| match times_asked[&(name, partition.partition_index)] {
                1 => Ok((
                    view.route(name, partition.partition_index)?,
                    partition.clone(),
                )),
                _ => Err(ErrorCode::INVALID_REQUEST),
            },
        );
    let isolation = Isolation::of_level(request.isolation_level);
    let work = async move |partition: &Replica, asked: ListOffsetsPartition| {
        partition.check_leader(LeaderEpoch::from_wire(asked.current_leader_epoch))?;
        look_up(partition, asked.timestamp, isolation, version).await
    };
    let mut results = context
        .shard
        .on_replicas(items.collect(), work)
        .await
        .into_iter();

    let answer = |topic: ListOffsetsTopic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut results)
            .map(|(asked, result)| {
                let mut reply = ListOffsetsPartitionResponse {
                    partition_index: asked.partition_index,
                    ..Default::default()
                };
                match result {
                    Ok(Some(found)) => {
                        (reply.offset, reply.timestamp, reply.leader_epoch) = (
                            found.offset.0,
                            found.timestamp.unwrap_or(-1),
                            found.leader_epoch.0,
                        )
                    }
                    Ok(None) => {}
                    Err(code) => reply.error_code = code,
                }
                reply
            });
        ListOffsetsTopicResponse {
            partitions: partitions.collect(),
            name: topic.name,
        }
    };
    ListOffsetsResponse {
        topics: request.topics.into_iter().map(answer).collect(),
        ..Default::default()
    }
}
