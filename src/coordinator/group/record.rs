//! Changes to a group, and their form as records of `__consumer_offsets`.

use bytes::Bytes;

use super::assignment::{CurrentAssignment, MemberState};
use super::partitions::{Partitions, by_topic, from_topics};
use super::share::StoredShare;
use crate::codec::Codec;
use crate::coordinator::Unreadable;
use crate::log::LogId;
use crate::wire::batch::Record;
use crate::wire::stored::*;
use crate::wire::{DecodeError, Output, Uuid, Versioned};

const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const EPOCH: i16 = 3;
const MEMBER: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const CURRENT: i16 = 8;
const SHARE_MEMBER: i16 = 10;
const SHARE_EPOCH: i16 = 11;
/// Not Kafka's, whose tools skip it. Its value is a version of 0 and a [`StoredShare`].
const SHARE_STATE: i16 = 1000;

/// Distinguishes an offset from one in a deleted topic of the same name. It is a header so that the
/// value stays in the version that every lag monitor reads.
pub(super) const TOPIC_ID_HEADER: &[u8] = b"topic.id";

/// Memory counted for a committed offset, besides its metadata.
const OFFSET_BYTES: usize = 160;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct CommittedOffset {
    pub(super) topic_id: Uuid,
    pub(super) value: OffsetValue,
}

impl CommittedOffset {
    pub(super) fn size_in_memory(&self) -> usize {
        OFFSET_BYTES + self.value.metadata.len()
    }
}

/// One record. `None` is a tombstone; a `String` is a member's id.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum GroupRecord {
    Offset {
        topic: String,
        partition: i32,
        committed: Option<CommittedOffset>,
    },
    ClassicGroup(Option<ClassicGroupValue>),
    Epoch(Option<EpochValue>),
    Member(String, Option<Box<MemberValue>>),
    TargetEpoch(Option<i32>),
    TargetAssignment(String, Option<Partitions>),
    CurrentAssignment(String, Option<CurrentAssignment>),
    ShareEpoch(Option<EpochValue>),
    ShareMember(String, Option<Box<ShareMemberValue>>),
    ShareState(LogId, Option<Box<StoredShare>>),
}

impl GroupRecord {
    pub(super) fn write_key(&self, key: &mut GroupKey, out: &mut Output) {
        let (kind, member_id) = match self {
            Self::Offset {
                topic, partition, ..
            } => {
                key.topic.clone_from(topic);
                key.partition = *partition;
                (OFFSET, "")
            }
            Self::ClassicGroup(_) => (CLASSIC, ""),
            Self::Epoch(_) => (EPOCH, ""),
            Self::Member(id, _) => (MEMBER, &id[..]),
            Self::TargetEpoch(_) => (TARGET_EPOCH, ""),
            Self::TargetAssignment(id, _) => (TARGET, &id[..]),
            Self::CurrentAssignment(id, _) => (CURRENT, &id[..]),
            Self::ShareEpoch(_) => (SHARE_EPOCH, ""),
            Self::ShareMember(id, _) => (SHARE_MEMBER, &id[..]),
            Self::ShareState(id, _) => {
                (key.topic_id, key.partition) = (id.topic, id.partition);
                (SHARE_STATE, "")
            }
        };
        member_id.clone_into(&mut key.member_id);
        key.write_to(kind, out);
    }

    /// `None` for a tombstone.
    pub(super) fn write_value(&self, out: &mut Output) -> Option<()> {
        match self {
            Self::Offset { committed, .. } => {
                let value = &committed.as_ref()?.value;
                // Only version 1 has room for a retention time of the client's choosing.
                value.write_to(if value.expire_ms < 0 { 3 } else { 1 }, out);
            }
            Self::ClassicGroup(value) => value.as_ref()?.write_to(3, out),
            Self::ShareMember(_, value) => value.as_ref()?.write_to(0, out),
            Self::ShareState(_, stored) => {
                0i16.put(&mut out.bytes);
                stored.as_ref()?.put(&mut out.bytes);
            }
            Self::Epoch(value) | Self::ShareEpoch(value) => value.as_ref()?.write_to(0, out),
            Self::Member(_, value) => value.as_ref()?.write_to(0, out),
            Self::TargetEpoch(epoch) => TargetEpochValue { epoch: (*epoch)? }.write_to(0, out),
            Self::TargetAssignment(_, target) => {
                let partitions = by_topic(target.as_ref()?);
                TargetValue { partitions }.write_to(0, out);
            }
            Self::CurrentAssignment(_, current) => {
                let current = current.as_ref()?;
                let value = CurrentValue {
                    epoch: current.epoch,
                    previous_epoch: current.previous_epoch,
                    state: current.state as i8,
                    assigned: by_topic(&current.assigned),
                    revoking: by_topic(&current.revoking),
                };
                value.write_to(0, out);
            }
        }
        Some(())
    }

    /// The group's id, and the decoded record.
    pub(super) fn read(record: &Record<'_>) -> Result<(String, Self), Unreadable> {
        fn value<V: Versioned>(record: &Record<'_>) -> Result<Option<V>, DecodeError> {
            let parse = |bytes| Ok(V::parse(&Bytes::copy_from_slice(bytes), usize::MAX)?.1);
            record.value.map(parse).transpose()
        }

        let key = Bytes::copy_from_slice(record.key.unwrap_or_default());
        let (kind, key) = GroupKey::parse(&key, 0)?;
        let entry = match kind {
            OFFSET => Self::Offset {
                topic: key.topic,
                partition: key.partition,
                committed: value(record)?.map(|value| CommittedOffset {
                    topic_id: topic_id(record).unwrap_or_default(),
                    value,
                }),
            },
            CLASSIC => Self::ClassicGroup(value(record)?),
            EPOCH => Self::Epoch(value(record)?),
            MEMBER => Self::Member(key.member_id, value(record)?.map(Box::new)),
            TARGET_EPOCH => Self::TargetEpoch(value::<TargetEpochValue>(record)?.map(|v| v.epoch)),
            TARGET => Self::TargetAssignment(
                key.member_id,
                value::<TargetValue>(record)?.map(|target| from_topics(&target.partitions)),
            ),
            CURRENT => Self::CurrentAssignment(key.member_id, value(record)?.map(current_from)),
            SHARE_EPOCH => Self::ShareEpoch(value(record)?),
            SHARE_MEMBER => Self::ShareMember(key.member_id, value(record)?.map(Box::new)),
            SHARE_STATE => {
                let stored = record
                    .value
                    .map(|mut bytes| <(i16, StoredShare)>::get(&mut bytes))
                    .transpose()?;
                Self::ShareState(
                    LogId {
                        topic: key.topic_id,
                        partition: key.partition,
                    },
                    stored.map(|it| Box::new(it.1)),
                )
            }
            kind => return Err(Unreadable::Kind(kind)),
        };
        Ok((key.group, entry))
    }
}

fn topic_id(record: &Record<'_>) -> Option<Uuid> {
    let (_, id) = record
        .headers()
        .find(|(name, _)| *name == TOPIC_ID_HEADER)?;
    id?.try_into().ok().map(Uuid)
}

fn current_from(value: CurrentValue) -> CurrentAssignment {
    CurrentAssignment {
        epoch: value.epoch,
        previous_epoch: value.previous_epoch,
        state: match value.state {
            0 => MemberState::Stable,
            1 => MemberState::UnrevokedPartitions,
            _ => MemberState::UnreleasedPartitions,
        },
        assigned: from_topics(&value.assigned),
        revoking: from_topics(&value.revoking),
    }
}

pub(crate) fn fuzz_record(record: &Record<'_>) {
    let _ = GroupRecord::read(record);
}
