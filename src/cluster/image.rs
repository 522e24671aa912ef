//! The metadata at one moment. Shards share it, and never change it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Record;
use crate::config::{Layers, Overrides, Settings};
use crate::wire::Uuid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Broker {
    pub(crate) id: i32,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leadership {
    pub(crate) leader: i32,
    pub(crate) leader_epoch: i32,
    pub(crate) replicas: Vec<i32>,
    pub(crate) in_sync: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    pub(crate) overrides: Overrides,
    /// Never empty.
    pub(crate) partitions: Vec<Leadership>,
}

impl Topic {
    pub(crate) fn has_partition(&self, index: i32) -> bool {
        (0..self.partitions.len() as i32).contains(&index)
    }

    pub(crate) fn replication_factor(&self) -> usize {
        self.partitions[0].replicas.len()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Image {
    pub(crate) brokers: BTreeMap<i32, Broker>,
    pub(crate) topics: BTreeMap<Uuid, Arc<Topic>>,
    pub(crate) topic_ids: BTreeMap<String, Uuid>,
    /// Deleted topics whose directories may still exist.
    pub(crate) deleted: BTreeSet<Uuid>,
    /// Topic defaults altered at run time: for one broker, or under `None` for all.
    pub(crate) defaults: BTreeMap<Option<i32>, Overrides>,
    pub(crate) partition_count: usize,
    pub(crate) next_producer_id: i64,
}

impl Image {
    pub(crate) fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub(super) fn defaults_of(&self, broker: Option<i32>) -> &Overrides {
        self.defaults
            .get(&broker)
            .unwrap_or(const { &Overrides::new() })
    }

    /// What topics inherit on the broker that has `settings`.
    pub(crate) fn layers<'a>(&'a self, settings: &'a Settings) -> Layers<'a> {
        Layers {
            settings,
            cluster: self.defaults_of(None),
            broker: self.defaults_of(Some(settings.node_id)),
        }
    }

    pub(super) fn apply(&mut self, record: &Record) {
        match record {
            Record::BrokerStarted(broker) => {
                // It may have lost an unsynced tail, so it never leads in its old epoch.
                for topic in self.topics.values_mut() {
                    let led = Arc::make_mut(topic)
                        .partitions
                        .iter_mut()
                        .filter(|partition| partition.leader == broker.id);
                    led.for_each(|partition| partition.leader_epoch += 1);
                }
                self.brokers.insert(broker.id, broker.clone());
            }
            Record::TopicSet(topic) => {
                self.remove_topic(topic.id);
                self.partition_count += topic.partitions.len();
                self.topic_ids.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, topic.clone());
            }
            Record::TopicDeleted(id) => {
                self.remove_topic(*id);
                self.deleted.insert(*id);
            }
            Record::TopicPurged(id) => drop(self.deleted.remove(id)),
            Record::ProducerIdsTaken { until } => self.next_producer_id = *until,
            Record::DefaultsSet { broker, defaults } => {
                self.defaults.insert(*broker, defaults.clone());
            }
        }
    }

    fn remove_topic(&mut self, id: Uuid) {
        if let Some(topic) = self.topics.remove(&id) {
            self.partition_count -= topic.partitions.len();
            self.topic_ids.remove(&topic.name);
        }
    }

    /// Records that turn an empty image into this one.
    pub(super) fn snapshot(&self) -> Vec<Record> {
        (self.brokers.values().cloned().map(Record::BrokerStarted))
            .chain(self.topics.values().cloned().map(Record::TopicSet))
            .chain(self.deleted.iter().copied().map(Record::TopicDeleted))
            .chain(
                self.defaults
                    .iter()
                    .map(|(broker, defaults)| Record::DefaultsSet {
                        broker: *broker,
                        defaults: defaults.clone(),
                    }),
            )
            .chain([Record::ProducerIdsTaken {
                until: self.next_producer_id,
            }])
            .collect()
    }
}
