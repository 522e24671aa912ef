//! Log offsets, a group's committed offsets, and the lag between them.

use super::{Offsets, Partition, by_topic};
use crate::wire::ErrorCode;
use crate::wire::described::Group;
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

/// Asks for all of a group's offsets, in the layout of versions up to 7.
pub(crate) fn offset_fetch(group: &str, require_stable: bool) -> OffsetFetchRequest {
    OffsetFetchRequest {
        group_id: group.to_owned(),
        topics: None,
        require_stable,
        ..Default::default()
    }
}

/// Leaves out the partitions that have no committed offset.
pub(crate) fn committed_offsets(response: &OffsetFetchResponse) -> Offsets {
    let offsets = response.topics.iter().flat_map(|topic| {
        let committed = (topic.partitions.iter()).filter(|it| it.committed_offset >= 0);
        committed.map(|it| {
            (
                Partition::new(&topic.name, it.partition_index),
                it.committed_offset,
            )
        })
    });
    offsets.collect()
}

/// One topic of an OffsetCommit request, from pairs of a partition index and an offset.
pub fn commit_topic(
    name: String,
    offsets: impl IntoIterator<Item = (i32, i64)>,
) -> OffsetCommitRequestTopic {
    let partition = |(partition_index, committed_offset)| OffsetCommitRequestPartition {
        partition_index,
        committed_offset,
        ..Default::default()
    };
    let partitions = offsets.into_iter().map(partition).collect();
    OffsetCommitRequestTopic {
        name,
        partitions,
        ..Default::default()
    }
}

/// Records before the log start offset are not counted, since nobody can read them.
pub(crate) fn lag(committed: i64, log_start: i64, high_watermark: i64) -> i64 {
    high_watermark
        .saturating_sub(committed.max(log_start))
        .max(0)
}

/// Where a group will read next. In a partition that it owns and has never committed, that is 0.
pub(crate) fn positions(group: &Group, committed: &Offsets) -> Offsets {
    // A share group starts wherever its first fetch finds it should.
    let owned = group
        .members
        .iter()
        .filter(|_| !group.is_share())
        .flat_map(|it| &it.partitions);
    let owned = owned.flat_map(|(topic, indexes)| {
        indexes
            .iter()
            .map(|index| (Partition::new(topic, *index), 0))
    });
    owned.chain(committed.clone()).collect()
}

pub(crate) fn list_record_ages(positions: &[(Partition, i64)]) -> ListRecordAgesRequest {
    let position = |(partition, offset): &(Partition, i64)| RecordPosition {
        topic: partition.topic.clone(),
        partition_index: partition.index,
        offset: *offset,
    };
    ListRecordAgesRequest {
        positions: positions.iter().map(position).collect(),
    }
}

/// Leaves out the ages that are unknown.
pub(crate) fn listed_ages(
    positions: Vec<(Partition, i64)>,
    response: ListRecordAgesResponse,
) -> impl Iterator<Item = ((Partition, i64), i64)> {
    let ages = positions.into_iter().zip(response.ages);
    ages.filter(|(_, it)| it.age_ms >= 0)
        .map(|(position, it)| (position, it.age_ms))
}

pub(crate) fn lag_ms(lag: Option<i64>, age_ms: Option<&i64>) -> Option<i64> {
    if lag? == 0 { Some(0) } else { age_ms.copied() }
}

pub(crate) fn commit_times(progress: &DescribeGroupProgressResponse) -> Offsets {
    let commits = progress.commits.iter();
    commits
        .map(|it| (Partition::new(&it.topic, it.partition_index), it.commit_ms))
        .collect()
}
