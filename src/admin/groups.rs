//! A group's committed offsets.

use super::{Offsets, Partition};
use crate::wire::messages::*;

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
    OffsetCommitRequestTopic { name, partitions }
}
