//! A group's offsets in transactions that have not ended.
//!
//! Of two commits for a partition, the later record wins whichever transaction ends first, since
//! that is the one that compaction keeps.

use std::collections::BTreeMap;

use super::record::Committed;
use crate::wire::batch::Marker;

const KEY_BYTES: usize = 256;

type Key = (String, i32);

#[derive(Debug, Default, PartialEq)]
pub(super) struct Pending {
    /// Each with its producer, in the order of their records; never empty.
    by_partition: BTreeMap<Key, Vec<(i64, Committed)>>,
    weight: usize,
}

fn weight((topic, _): &Key, list: &[(i64, Committed)]) -> usize {
    let each = |(_, it): &(i64, Committed)| KEY_BYTES + topic.len() + it.weight();
    list.iter().map(each).sum()
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn has(&self, topic: &str, partition: i32) -> bool {
        !self.is_empty()
            && self
                .by_partition
                .contains_key(&(topic.to_owned(), partition))
    }

    pub(super) fn latest(&self) -> impl Iterator<Item = (&Key, &Committed)> {
        (self.by_partition.iter()).filter_map(|(key, list)| Some((key, &list.last()?.1)))
    }

    fn edit(&mut self, key: Key, work: impl FnOnce(&mut Vec<(i64, Committed)>)) {
        let mut list = self.by_partition.remove(&key).unwrap_or_default();
        self.weight -= weight(&key, &list);
        work(&mut list);
        self.weight += weight(&key, &list);
        if !list.is_empty() {
            self.by_partition.insert(key, list);
        }
    }

    pub(super) fn add(&mut self, topic: &str, partition: i32, producer: i64, committed: Committed) {
        self.edit((topic.to_owned(), partition), |list| {
            list.retain(|(other, _)| *other != producer);
            list.push((producer, committed));
        });
    }

    /// A later record has taken effect.
    pub(super) fn supersede(&mut self, topic: &str, partition: i32) {
        if !self.is_empty() {
            self.edit((topic.to_owned(), partition), Vec::clear);
        }
    }

    /// Returns the offsets that take effect.
    pub(super) fn resolve(&mut self, marker: &Marker) -> Vec<(String, i32, Committed)> {
        let place = |list: &[(i64, _)]| list.iter().position(|(it, _)| *it == marker.producer_id);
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
