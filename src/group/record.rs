//! Changes to a group, and their form as records of `__consumer_offsets`.

use std::rc::Rc;

use bytes::Bytes;

use super::consumer::{Current, Progress};
use super::offsets::Committed;
use super::partitions::{Partitions, by_topic, from_topics};
use crate::coordinator::Unreadable;
use crate::partition::ProducerEpoch;
use crate::wire::batch::{BatchBuilder, Compression, Marker, Record};
use crate::wire::stored::*;
use crate::wire::{DecodeError, Output, Uuid, Versioned};

const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const EPOCH: i16 = 3;
const MEMBER: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const CURRENT: i16 = 8;

/// Tells an offset from one in an earlier topic of the same name. As a header, it leaves
/// the value in the version that every lag monitor reads.
const TOPIC_ID_HEADER: &[u8] = b"topic.id";

/// One record. `None` is a tombstone; a `String` is a member's id.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Entry {
    Offset {
        topic: String,
        partition: i32,
        committed: Option<Committed>,
    },
    Classic(Option<ClassicGroupValue>),
    Epoch(Option<EpochValue>),
    Member(String, Option<Box<MemberValue>>),
    TargetEpoch(Option<i32>),
    Target(String, Option<Partitions>),
    Current(String, Option<Current>),
}

#[derive(Debug)]
pub(super) enum Change {
    /// What one operation did to one group.
    Entries {
        group: Rc<str>,
        at_ms: i64,
        /// Whose transaction they belong to.
        producer: Option<ProducerEpoch>,
        entries: Vec<Entry>,
    },
    /// With its time.
    Marker(Marker, i64),
}

impl Entry {
    fn write_key(&self, key: &mut GroupKey, out: &mut Output) {
        let (kind, member_id) = match self {
            Self::Offset {
                topic, partition, ..
            } => {
                key.topic.clone_from(topic);
                key.partition = *partition;
                (OFFSET, "")
            }
            Self::Classic(_) => (CLASSIC, ""),
            Self::Epoch(_) => (EPOCH, ""),
            Self::Member(id, _) => (MEMBER, &id[..]),
            Self::TargetEpoch(_) => (TARGET_EPOCH, ""),
            Self::Target(id, _) => (TARGET, &id[..]),
            Self::Current(id, _) => (CURRENT, &id[..]),
        };
        member_id.clone_into(&mut key.member_id);
        key.write_to(kind, out);
    }

    /// `None` for a tombstone.
    fn write_value(&self, out: &mut Output) -> Option<()> {
        match self {
            Self::Offset { committed, .. } => {
                let value = &committed.as_ref()?.value;
                // Only version 1 has room for a retention time of the client's choosing.
                value.write_to(if value.expire_ms < 0 { 3 } else { 1 }, out);
            }
            Self::Classic(value) => value.as_ref()?.write_to(3, out),
            Self::Epoch(value) => value.as_ref()?.write_to(0, out),
            Self::Member(_, value) => value.as_ref()?.write_to(0, out),
            Self::TargetEpoch(epoch) => TargetEpochValue { epoch: (*epoch)? }.write_to(0, out),
            Self::Target(_, target) => {
                let partitions = by_topic(target.as_ref()?);
                TargetValue { partitions }.write_to(0, out);
            }
            Self::Current(_, current) => {
                let current = current.as_ref()?;
                let value = CurrentValue {
                    epoch: current.epoch,
                    previous_epoch: current.previous_epoch,
                    state: current.progress as i8,
                    assigned: by_topic(&current.assigned),
                    revoking: by_topic(&current.revoking),
                };
                value.write_to(0, out);
            }
        }
        Some(())
    }

    /// The group's id, and the entry.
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
                committed: value(record)?.map(|value| Committed {
                    topic_id: topic_id(record).unwrap_or_default(),
                    value,
                }),
            },
            CLASSIC => Self::Classic(value(record)?),
            EPOCH => Self::Epoch(value(record)?),
            MEMBER => Self::Member(key.member_id, value(record)?.map(Box::new)),
            TARGET_EPOCH => Self::TargetEpoch(value::<TargetEpochValue>(record)?.map(|v| v.epoch)),
            TARGET => Self::Target(
                key.member_id,
                value::<TargetValue>(record)?.map(|target| from_topics(&target.partitions)),
            ),
            CURRENT => Self::Current(key.member_id, value(record)?.map(current_from)),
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

fn current_from(value: CurrentValue) -> Current {
    Current {
        epoch: value.epoch,
        previous_epoch: value.previous_epoch,
        progress: match value.state {
            0 => Progress::Stable,
            1 => Progress::Revoking,
            _ => Progress::Awaiting,
        },
        assigned: from_topics(&value.assigned),
        revoking: from_topics(&value.revoking),
    }
}

/// A batch is closed after the change that takes it past this.
const BATCH_BYTES: usize = 256 << 10;

/// Packs changes into batches, one at a time, so that only one is in memory.
pub(super) struct Batches {
    changes: std::iter::Peekable<std::vec::IntoIter<Change>>,
    open: Option<(GroupKey, i64, std::vec::IntoIter<Entry>)>,
    /// That of the last change opened. A batch has one.
    producer: Option<ProducerEpoch>,
    /// A crash keeps a batch whole or not at all, so a change is split only beyond this.
    split_bytes: usize,
}

impl Batches {
    pub(super) fn new(changes: Vec<Change>, split_bytes: usize) -> Self {
        Self {
            changes: changes.into_iter().peekable(),
            open: None,
            producer: None,
            split_bytes,
        }
    }
}

impl Iterator for Batches {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let mut batch = BatchBuilder::new(Compression::None);
        let (mut bytes, mut key_out, mut value_out) = (0, Output::default(), Output::default());
        while bytes < self.split_bytes {
            let Some((key, at_ms, entries)) = &mut self.open else {
                let fits = |next: &Change| match next {
                    Change::Entries { producer, .. } if *producer == self.producer => {
                        bytes < BATCH_BYTES
                    }
                    _ => bytes == 0,
                };
                match self.changes.next_if(fits) {
                    None => break,
                    Some(Change::Marker(marker, at_ms)) => return Some(marker.to_batch(at_ms)),
                    Some(Change::Entries {
                        group,
                        at_ms,
                        producer,
                        entries,
                    }) => {
                        let key = GroupKey {
                            group: group.to_string(),
                            ..GroupKey::default()
                        };
                        (self.open, self.producer) =
                            (Some((key, at_ms, entries.into_iter())), producer);
                    }
                }
                continue;
            };
            let Some(entry) = entries.next() else {
                self.open = None;
                continue;
            };
            key_out.clear();
            value_out.clear();
            entry.write_key(key, &mut key_out);
            let value = entry.write_value(&mut value_out);
            let header = match &entry {
                Entry::Offset {
                    committed: Some(committed),
                    ..
                } => Some((TOPIC_ID_HEADER, Some(&committed.topic_id.0[..]))),
                _ => None,
            };
            let value = value.map(|()| &value_out.bytes[..]);
            batch.push(*at_ms, Some(&key_out.bytes), value, header.as_slice());
            bytes += key_out.bytes.len() + value_out.bytes.len();
        }
        if let Some(ProducerEpoch { id, epoch }) = self.producer {
            batch = batch.producer(id, epoch, -1).transactional();
        }
        (bytes > 0).then(|| batch.finish())
    }
}
