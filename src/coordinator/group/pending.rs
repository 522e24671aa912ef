//! A group's pending transactional offset commits.
//!
//! Of two commits for a partition, the later record wins whichever transaction ends first, since
//! that is the one that compaction keeps.

use std::collections::BTreeMap;

use super::record::CommittedOffset;
use crate::wire::ProducerId;
use crate::wire::batch::Marker;

const KEY_BYTES: usize = 256;

type Key = (String, i32);

#[derive(Debug, Default, PartialEq)]
pub(super) struct PendingOffsets {
    /// Each commit with its producer id, in record order. No list is empty.
    by_partition: BTreeMap<Key, Vec<(ProducerId, CommittedOffset)>>,
    size_in_memory: usize,
}

fn size_in_memory((topic, _): &Key, list: &[(ProducerId, CommittedOffset)]) -> usize {
    let each =
        |(_, it): &(ProducerId, CommittedOffset)| KEY_BYTES + topic.len() + it.size_in_memory();
    list.iter().map(each).sum()
}

impl PendingOffsets {
    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub(super) fn size_in_memory(&self) -> usize {
        self.size_in_memory
    }

    pub(super) fn has(&self, topic: &str, partition: i32) -> bool {
        !self.is_empty()
            && self
                .by_partition
                .contains_key(&(topic.to_owned(), partition))
    }

    pub(super) fn latest(&self) -> impl Iterator<Item = (&Key, &CommittedOffset)> {
        (self.by_partition.iter()).filter_map(|(key, list)| Some((key, &list.last()?.1)))
    }

    fn edit(&mut self, key: Key, work: impl FnOnce(&mut Vec<(ProducerId, CommittedOffset)>)) {
        let mut list = self.by_partition.remove(&key).unwrap_or_default();
        self.size_in_memory -= size_in_memory(&key, &list);
        work(&mut list);
        self.size_in_memory += size_in_memory(&key, &list);
        if !list.is_empty() {
            self.by_partition.insert(key, list);
        }
    }

    pub(super) fn add(
        &mut self,
        topic: &str,
        partition: i32,
        producer: ProducerId,
        committed: CommittedOffset,
    ) {
        self.edit((topic.to_owned(), partition), |list| {
            list.retain(|(other, _)| *other != producer);
            list.push((producer, committed));
        });
    }

    /// Drops a partition's pending commits, because a later record has taken effect.
    pub(super) fn supersede(&mut self, topic: &str, partition: i32) {
        if !self.is_empty() {
            self.edit((topic.to_owned(), partition), Vec::clear);
        }
    }

    /// Returns the offsets that take effect.
    pub(super) fn resolve(&mut self, marker: &Marker) -> Vec<(String, i32, CommittedOffset)> {
        let place =
            |list: &[(ProducerId, _)]| list.iter().position(|(it, _)| *it == marker.producer_id);
        let own =
            (self.by_partition.iter()).filter_map(|(key, list)| Some((key.clone(), place(list)?)));
        let mut effective = Vec::new();
        for ((topic, partition), at) in Vec::from_iter(own) {
            self.edit((topic.clone(), partition), |list| {
                let (_, committed) = list.remove(at);
                if marker.commits {
                    list.drain(..at);
                    effective.push((topic, partition, committed));
                }
            });
        }
        effective
    }
}
