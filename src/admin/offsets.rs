//! ListOffsets, and consumer lag.

use super::{Partition, by_topic};
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(crate) fn list_offsets(
    partitions: &[&Partition],
    timestamp: i64,
    isolation_level: i8,
) -> ListOffsetsRequest {
    let query = |partition: &Partition| ListOffsetsPartition {
        partition_index: partition.index,
        timestamp,
        ..Default::default()
    };
    ListOffsetsRequest {
        replica_id: -1,
        isolation_level,
        topics: by_topic(
            partitions.iter().map(|&it| (it, query(it))),
            |name, partitions| ListOffsetsTopic { name, partitions },
        ),
        ..Default::default()
    }
}

pub(crate) fn listed_offsets(
    response: &ListOffsetsResponse,
) -> impl Iterator<Item = (Partition, ErrorCode, i64)> {
    response.topics.iter().flat_map(|topic| {
        let partition = |index| Partition::new(&topic.name, index);
        (topic.partitions.iter())
            .map(move |it| (partition(it.partition_index), it.error_code, it.offset))
    })
}

/// Records before the log start offset are not counted, since nobody can read them.
pub(crate) fn lag(committed: i64, log_start: i64, high_watermark: i64) -> i64 {
    high_watermark
        .saturating_sub(committed.max(log_start))
        .max(0)
}
