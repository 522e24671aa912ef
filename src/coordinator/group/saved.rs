//! Committed offsets as a restore point has them.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::GroupCoordinator;
use super::batches::{Batches, Change};
use super::record::{CommittedOffset, GroupRecord};
use crate::codec::codec;
use crate::log::LogId;
use crate::metadata::Image;
use crate::wire::Offset;
use crate::wire::stored::OffsetValue;

const BATCH_BYTES_MAX: usize = 512 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SavedOffset {
    pub(crate) id: LogId,
    pub(crate) offset: Offset,
    pub(crate) metadata: String,
}

codec! { struct SavedOffset { id, offset, metadata } }

impl GroupCoordinator {
    /// Without those of transactions that have not ended.
    pub(crate) fn saved_offsets(&self) -> BTreeMap<String, Vec<SavedOffset>> {
        let saved = |(partition, it): (i32, &CommittedOffset)| SavedOffset {
            id: LogId {
                topic: it.topic_id,
                partition,
            },
            offset: Offset(it.value.offset),
            metadata: it.value.metadata.clone(),
        };
        self.groups
            .iter()
            .map(|(name, it)| {
                (
                    name.to_string(),
                    it.offsets.committed().map(saved).collect(),
                )
            })
            .collect()
    }
}

/// The batches of `__consumer_offsets` that commit `offsets`, whose topics are all in `image`.
/// They count as committed at `now_ms`, so that they do not expire at once.
pub(crate) fn batches_for(
    image: &Image,
    groups: Vec<(String, Vec<SavedOffset>)>,
    now_ms: i64,
) -> impl Iterator<Item = Bytes> {
    let record = |SavedOffset {
                      id,
                      offset,
                      metadata,
                  }| GroupRecord::Offset {
        topic: image.topics[&id.topic].name.clone(),
        partition: id.partition,
        committed: Some(CommittedOffset {
            topic_id: id.topic,
            value: OffsetValue {
                offset: offset.0,
                metadata,
                commit_ms: now_ms,
                ..OffsetValue::default()
            },
        }),
    };
    let change = |(group, offsets): (String, Vec<_>)| Change::Entries {
        group: group.into(),
        at_ms: now_ms,
        producer: None,
        entries: offsets.into_iter().map(record).collect(),
    };
    Batches::new(groups.into_iter().map(change).collect(), BATCH_BYTES_MAX)
}
