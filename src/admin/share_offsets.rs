//! A share group's start offsets, and its lag.

use super::{Offsets, Partition, by_topic};
use crate::wire::ErrorCode;
use crate::wire::messages::*;

/// Records after a start offset may be settled, so the lag does not follow from it.
#[derive(Default)]
pub(crate) struct ShareOffsets {
    pub(crate) starts: Offsets,
    /// Without the partitions whose leaders have not answered.
    pub(crate) lags: Offsets,
}

impl ShareOffsets {
    pub(crate) fn of(group: &ShareOffsetsGroup) -> Self {
        let known = |number: fn(&ShareOffsetsPartition) -> i64| {
            let all = group.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(move |it| {
                    (
                        Partition::new(&topic.topic_name, it.partition_index),
                        number(it),
                    )
                })
            });
            all.filter(|it| it.1 >= 0).collect()
        };
        Self {
            starts: known(|it| it.start_offset),
            lags: known(|it| it.lag),
        }
    }
}

pub(crate) fn describe_share_offsets<'a>(
    groups: impl IntoIterator<Item = &'a str>,
) -> DescribeShareGroupOffsetsRequest {
    let whole = |id: &str| ShareOffsetsRequestGroup {
        group_id: id.to_owned(),
        topics: None,
    };
    DescribeShareGroupOffsetsRequest {
        groups: groups.into_iter().map(whole).collect(),
    }
}

pub(crate) fn alter_share_offsets(group: &str, offsets: &Offsets) -> AlterShareGroupOffsetsRequest {
    let partitions = offsets.iter().map(|(it, &start_offset)| {
        (
            it,
            AlterShareOffsetsPartition {
                partition_index: it.index,
                start_offset,
            },
        )
    });
    AlterShareGroupOffsetsRequest {
        group_id: group.to_owned(),
        topics: by_topic(partitions, |topic_name, partitions| {
            AlterShareOffsetsTopic {
                topic_name,
                partitions,
            }
        }),
    }
}

pub(crate) fn share_alteration_error(response: &AlterShareGroupOffsetsResponse) -> ErrorCode {
    let mut codes = response
        .responses
        .iter()
        .flat_map(|it| &it.partitions)
        .map(|it| it.error_code);
    codes
        .find(|it| *it != ErrorCode::NONE)
        .unwrap_or(response.error_code)
}

pub(crate) fn share_progress(
    progress: Option<&DescribeGroupProgressResponse>,
) -> std::collections::BTreeMap<Partition, &SharePartitionProgress> {
    let all = progress.into_iter().flat_map(|it| &it.share_partitions);
    all.map(|it| (Partition::new(&it.topic, it.partition_index), it))
        .collect()
}
