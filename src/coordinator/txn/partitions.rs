//! A set of partitions, by topic name.

use std::collections::{BTreeMap, BTreeSet};

use crate::codec::codec;
use crate::wire::messages::TransactionTopic;

const TOPIC_BYTES: usize = 256;
/// Memory counted per partition: in the set, in a decision and in a record.
const PARTITION_BYTES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Partitions(BTreeMap<String, BTreeSet<i32>>);

codec! {
    struct Partitions { 0 }
}

impl Partitions {
    pub(crate) fn len(&self) -> usize {
        self.0.values().map(BTreeSet::len).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn size_in_memory(&self) -> usize {
        let names = self.0.keys().map(|name| TOPIC_BYTES + 3 * name.len());
        names.sum::<usize>() + self.len() * PARTITION_BYTES
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, i32)> {
        (self.0.iter()).flat_map(|(name, indexes)| indexes.iter().map(|index| (&name[..], *index)))
    }

    pub(super) fn contains(&self, name: &str, index: i32) -> bool {
        self.0.get(name).is_some_and(|it| it.contains(&index))
    }

    pub(crate) fn remove(&mut self, name: &str, index: i32) {
        if let Some(indexes) = self.0.get_mut(name)
            && indexes.remove(&index)
            && indexes.is_empty()
        {
            self.0.remove(name);
        }
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&str, i32) -> bool) {
        self.0.retain(|name, indexes| {
            indexes.retain(|index| keep(name, *index));
            !indexes.is_empty()
        });
    }

    pub(super) fn by_topic(&self) -> Vec<TransactionTopic> {
        let topic = |(name, indexes): (&String, &BTreeSet<i32>)| TransactionTopic {
            topic: name.clone(),
            partitions: indexes.iter().copied().collect(),
        };
        self.0.iter().map(topic).collect()
    }
}

impl<'a> Extend<(&'a str, i32)> for Partitions {
    fn extend<I: IntoIterator<Item = (&'a str, i32)>>(&mut self, partitions: I) {
        for (name, index) in partitions {
            match self.0.get_mut(name) {
                Some(indexes) => _ = indexes.insert(index),
                None => _ = self.0.insert(name.to_owned(), [index].into()),
            }
        }
    }
}

impl<'a> FromIterator<(&'a str, i32)> for Partitions {
    fn from_iter<I: IntoIterator<Item = (&'a str, i32)>>(partitions: I) -> Self {
        let mut set = Self::default();
        set.extend(partitions);
        set
    }
}
