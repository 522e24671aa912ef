//! A group's committed offsets.

use std::collections::BTreeMap;

use super::context::OperationContext;
use super::pending::PendingOffsets;
use super::progress::ConsumeRate;
use super::record::{CommittedOffset, GroupRecord};
use crate::wire::batch::Marker;
use crate::wire::messages::*;
use crate::wire::stored::OffsetValue;
use crate::wire::{ErrorCode, ProducerId};

const TOPIC_BYTES: usize = 1024;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Offsets {
    topics: BTreeMap<String, BTreeMap<i32, CommittedOffset>>,
    size_in_memory: usize,
    pending: PendingOffsets,
    pub(super) rate: ConsumeRate,
}

impl Offsets {
    pub(super) fn committed(&self) -> impl Iterator<Item = (i32, &CommittedOffset)> {
        self.topics
            .values()
            .flatten()
            .map(|(partition, it)| (*partition, it))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pending.is_empty()
    }

    pub(super) fn size_in_memory(&self) -> usize {
        self.size_in_memory + self.pending.size_in_memory()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        (self.topics.iter()).flat_map(|(topic, it)| {
            it.iter()
                .map(|(index, it)| (&topic[..], *index, it.value.offset))
        })
    }

    pub(super) fn commit_times(&self) -> Vec<CommitTime> {
        let all = self.topics.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(|(index, it)| CommitTime {
                topic: topic.clone(),
                partition_index: *index,
                commit_ms: it.value.commit_ms,
            })
        });
        all.collect()
    }

    pub(super) fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.topics.get(topic)?.get(&partition)
    }

    /// `producer` is the producer id, if the commit is in a transaction.
    pub(super) fn apply(
        &mut self,
        topic: &str,
        partition: i32,
        committed: Option<CommittedOffset>,
        producer: Option<ProducerId>,
    ) {
        match (producer, committed) {
            (Some(producer), Some(committed)) => {
                self.pending.add(topic, partition, producer, committed)
            }
            (_, committed) => {
                self.pending.supersede(topic, partition);
                self.store(topic, partition, committed);
            }
        }
    }

    pub(super) fn resolve(&mut self, marker: &Marker) {
        for (topic, partition, committed) in self.pending.resolve(marker) {
            self.store(&topic, partition, Some(committed));
        }
    }

    fn store(&mut self, topic: &str, partition: i32, committed: Option<CommittedOffset>) {
        if !self.topics.contains_key(topic) {
            self.topics.insert(topic.to_owned(), BTreeMap::new());
            self.size_in_memory += TOPIC_BYTES + topic.len();
        }
        let partitions = self.topics.get_mut(topic).expect("just added");
        self.size_in_memory += committed
            .as_ref()
            .map_or(0, CommittedOffset::size_in_memory);
        if let Some(new) = &committed {
            let advance = partitions
                .get(&partition)
                .map_or(0, |old| new.value.offset.saturating_sub(old.value.offset));
            self.rate.note_commit(new.value.commit_ms, advance);
        }
        let old = match committed {
            Some(committed) => partitions.insert(partition, committed),
            None => partitions.remove(&partition),
        };
        self.size_in_memory -= old.as_ref().map_or(0, CommittedOffset::size_in_memory);
        if partitions.is_empty() {
            self.topics.remove(topic);
            self.size_in_memory -= TOPIC_BYTES + topic.len();
        }
    }

    fn set(
        &mut self,
        context: &mut OperationContext,
        topic: &str,
        partition: i32,
        committed: Option<CommittedOffset>,
    ) {
        self.apply(
            topic,
            partition,
            committed.clone(),
            context.producer.map(|it| it.id),
        );
        context.entries.push(GroupRecord::Offset {
            topic: topic.to_owned(),
            partition,
            committed,
        });
    }

    /// Returns each partition's error code, in the request's order.
    pub(super) fn commit(
        &mut self,
        context: &mut OperationContext,
        request: &OffsetCommitRequest,
    ) -> Vec<ErrorCode> {
        let env = context.env;
        // Transactional offsets are briefly held twice, which must not block an existing group's
        // commits.
        let (size_max, pending_max) = (
            self.size_in_memory() + context.room.offsets,
            self.size_in_memory() + context.room.growth,
        );
        let expire_ms = match request.retention_time_ms {
            ..0 => -1,
            retention => env.now_ms.saturating_add(retention),
        };
        let mut outcomes = Vec::new();
        for OffsetCommitRequestTopic {
            name, partitions, ..
        } in &request.topics
        {
            let topic = env.image.topic_named(name);
            outcomes.extend(partitions.iter().map(|asked| {
                let index = asked.partition_index;
                let Some(topic) = topic.filter(|it| it.has_partition(index)) else {
                    return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
                };
                let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
                if metadata.len() > env.settings.offset_metadata_bytes_max {
                    return ErrorCode::OFFSET_METADATA_TOO_LARGE;
                }
                let committed = CommittedOffset {
                    topic_id: topic.id,
                    value: OffsetValue {
                        offset: asked.committed_offset,
                        leader_epoch: asked.committed_leader_epoch,
                        metadata: metadata.to_owned(),
                        commit_ms: env.now_ms,
                        expire_ms,
                    },
                };
                let freed = self
                    .get(name, index)
                    .map_or(0, CommittedOffset::size_in_memory);
                let limit = match committed.size_in_memory() > freed {
                    true => Some(size_max),
                    false => context.producer.map(|_| pending_max),
                };
                if limit
                    .is_some_and(|limit| self.size_in_memory() + committed.size_in_memory() > limit)
                {
                    return ErrorCode::INVALID_COMMIT_OFFSET_SIZE;
                }
                self.set(context, name, index, Some(committed));
                ErrorCode::NONE
            }));
        }
        if outcomes.contains(&ErrorCode::INVALID_COMMIT_OFFSET_SIZE) {
            tracing::warn!(
                group = context.group_id,
                "refusing new offsets: the memory for groups is used up (--memory)"
            );
        }
        outcomes
    }

    /// OffsetFetch. `None` asks for all committed offsets. With `only_stable`, a partition with a
    /// pending transactional commit gets UNSTABLE_OFFSET_COMMIT.
    pub(super) fn fetch(
        &self,
        asked: Option<Vec<OffsetFetchRequestTopics>>,
        only_stable: bool,
    ) -> Vec<OffsetFetchResponseTopics> {
        let asked = asked.unwrap_or_else(|| {
            let all = |(name, partitions): (&String, &BTreeMap<i32, _>)| OffsetFetchRequestTopics {
                name: name.clone(),
                partition_indexes: partitions.keys().copied().collect(),
                ..Default::default()
            };
            self.topics.iter().map(all).collect()
        });
        // Repeats of long metadata would let a small request ask for a huge reply.
        let mut metadata_left = self.size_in_memory;
        let mut fetch_one = |topic: &str, partition_index| {
            if only_stable && self.pending.has(topic, partition_index) {
                return Some(refused(partition_index, ErrorCode::UNSTABLE_OFFSET_COMMIT));
            }
            let value = self.get(topic, partition_index).map(|found| &found.value);
            let metadata = value.map_or("", |value| &value.metadata);
            let left = metadata_left.checked_sub(metadata.len())?;
            metadata_left = left;
            Some(OffsetFetchResponsePartitions {
                partition_index,
                committed_offset: value.map_or(-1, |value| value.offset),
                committed_leader_epoch: value.map_or(-1, |value| value.leader_epoch),
                metadata: Some(metadata.to_owned()),
                error_code: ErrorCode::NONE,
            })
        };
        let fetch_topic = |topic: OffsetFetchRequestTopics| OffsetFetchResponseTopics {
            partitions: (topic.partition_indexes.iter())
                .map(|&index| {
                    fetch_one(&topic.name, index)
                        .unwrap_or_else(|| refused(index, ErrorCode::INVALID_REQUEST))
                })
                .collect(),
            name: topic.name,
            ..Default::default()
        };
        asked.into_iter().map(fetch_topic).collect()
    }

    pub(super) fn delete(&mut self, context: &mut OperationContext, topic: &str, partition: i32) {
        if self.get(topic, partition).is_some() || self.pending.has(topic, partition) {
            self.set(context, topic, partition, None);
        }
    }

    pub(super) fn delete_if(
        &mut self,
        context: &mut OperationContext,
        should_delete: impl Fn(&str, &CommittedOffset) -> bool,
    ) {
        // A tombstone also cancels pending transactional commits, so the latest value decides.
        let mut found = Vec::new();
        for (topic, partitions) in &self.topics {
            let chosen = (partitions.iter()).filter(|(index, it)| {
                should_delete(topic, it) && !self.pending.has(topic, **index)
            });
            found.extend(chosen.map(|(&partition, _)| (topic.clone(), partition)));
        }
        let pending = self
            .pending
            .latest()
            .filter(|((topic, _), it)| should_delete(topic, it));
        found.extend(pending.map(|(key, _)| key.clone()));
        for (topic, partition) in found {
            self.set(context, &topic, partition, None);
        }
    }
}

fn refused(partition_index: i32, error_code: ErrorCode) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: -1,
        metadata: Some(String::new()),
        error_code,
        ..Default::default()
    }
}
