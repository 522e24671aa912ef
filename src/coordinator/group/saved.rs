//! Committed offsets and share partitions as a restore point has them.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::GroupCoordinator;
use super::batches::{Batches, Change};
use super::record::{CommittedOffset, GroupRecord};
use super::share::StoredShare;
use crate::codec::codec;
use crate::coordinator::share::SavedState;
use crate::log::LogId;
use crate::metadata::Image;
use crate::wire::Offset;
use crate::wire::stored::{EpochValue, OffsetValue};

const BATCH_BYTES_MAX: usize = 512 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SavedOffset {
    pub(crate) id: LogId,
    pub(crate) offset: Offset,
    pub(crate) metadata: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SavedGroup {
    pub(crate) offsets: Vec<SavedOffset>,
    /// Only a share group has these, and it has no offsets.
    pub(crate) share_states: Vec<(LogId, SavedState)>,
}

codec! {
    struct SavedOffset { id, offset, metadata }
    struct SavedGroup { offsets, share_states }
}

impl GroupCoordinator {
    /// Without those of transactions that have not ended.
    pub(crate) fn saved_offsets(&self) -> BTreeMap<String, SavedGroup> {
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
                    SavedGroup {
                        offsets: it.offsets.committed().map(saved).collect(),
                        share_states: it
                            .share_states
                            .started()
                            .map(|(id, it)| (id, it.clone()))
                            .collect(),
                    },
                )
            })
            .collect()
    }
}

/// The batches of `__consumer_offsets` that commit `offsets`, whose topics are all in `image`.
/// They count as committed at `now_ms`, so that they do not expire at once.
pub(crate) fn batches_for(
    image: &Image,
    groups: Vec<(String, SavedGroup)>,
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
    let share_record = |(id, state): (LogId, SavedState)| {
        GroupRecord::ShareState(
            id,
            Some(Box::new(StoredShare::restored(
                state,
                image.topics[&id.topic].partitions.len(),
            ))),
        )
    };
    let share_epoch = GroupRecord::ShareEpoch(Some(EpochValue {
        epoch: 1,
        topics_hash: 0,
    }));
    let change = |(
        group,
        SavedGroup {
            offsets,
            share_states,
        },
    ): (String, SavedGroup)| Change::Entries {
        group: group.into(),
        at_ms: now_ms,
        producer: None,
        entries: share_states
            .first()
            .map(|_| share_epoch.clone())
            .into_iter()
            .chain(share_states.into_iter().map(share_record))
            .chain(offsets.into_iter().map(record))
            .collect(),
    };
    Batches::new(groups.into_iter().map(change).collect(), BATCH_BYTES_MAX)
}
