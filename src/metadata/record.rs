//! Metadata records: their effect on the image, and their encoding.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;

use super::{
    Broker, BrokerState, Image, MetadataVersion, PARTITIONS_PER_YIELD, Topic, topic_name_fault,
};
use crate::auth::SecurityRecord;
use crate::codec::encoding::Malformed;
use crate::codec::{Codec, codec};
use crate::config::{HostPort, Overrides, Resource};
use crate::log::LogId;
use crate::log::remote::RemoteMetadata;
use crate::replica::PartitionRegistration;
use crate::wire::{BrokerId, ProducerId, Uuid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    BrokerSet(Broker),
    /// Creates a topic, or replaces the one with its id.
    TopicSet(Arc<Topic>),
    TopicDeleted {
        id: Uuid,
        version: u64,
    },
    /// No directory of the deleted topic is left.
    TopicPurged(Uuid),
    ProducerIdsTaken {
        until: ProducerId,
    },
    /// Replaces the topic defaults of one broker, or with `None` of the cluster.
    DefaultsSet {
        broker: Option<BrokerId>,
        defaults: Overrides,
    },
    PartitionSet(LogId, PartitionRegistration),
    BrokerRemoved {
        node: BrokerId,
        directory_id: u32,
    },
    SecurityChanged(SecurityRecord),
    MetadataVersionSet(MetadataVersion),
    /// Replaces the settings of a group or a subscription.
    ConfigsSet(Resource, Overrides),
    RemoteStorageSet(Arc<RemoteMetadata>),
}

/// One decision. It takes effect only on the version that it was made for, so a controller that
/// has been replaced can do no harm.
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub(crate) based_on: u64,
    pub(crate) records: Arc<Vec<Record>>,
}

impl Batch {
    /// True if it took effect. It awaits `pause` between the steps of a large batch.
    pub(crate) async fn apply_in_steps(
        &self,
        image: &mut Arc<Image>,
        pause: impl AsyncFn(),
    ) -> bool {
        let is_current = self.based_on == image.version;
        if is_current {
            let image = Arc::make_mut(image);
            for (count, record) in (1..).zip(&*self.records) {
                image.apply(record);
                if count % PARTITIONS_PER_YIELD == 0 {
                    pause().await;
                }
            }
            image.version += 1;
        }
        is_current
    }

    pub(crate) fn apply_to(&self, image: &mut Arc<Image>) {
        self.apply_in_steps(image, async || {}).now_or_never();
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records on {}", self.records.len(), self.based_on)
    }
}

codec! {
    struct HostPort { host, port }
    enum BrokerState { 1 => Fenced, 2 => Active, 3 => Leaving }
    struct Broker {
        id, address, peer_address, rack, shards, partitions_max, directory_id, incarnation_id, broker_epoch, state, since,
        votes, has_served, listeners,
    } tags { 1 => registration_id, 2 => is_full, 3 => is_cordoned }
    enum Record {
        1 => BrokerSet(broker),
        2 => TopicSet(topic),
        3 => TopicDeleted { id, version },
        4 => TopicPurged(id),
        5 => ProducerIdsTaken { until },
        6 => DefaultsSet { broker, defaults },
        7 => PartitionSet(id, registration),
        8 => BrokerRemoved { node, directory_id },
        9 => SecurityChanged(record),
        10 => MetadataVersionSet(version),
        11 => ConfigsSet(resource, overrides),
        12 => RemoteStorageSet(metadata),
    }
    enum Resource { 1 => Group(name), 2 => ClientMetrics(name) }
    struct Batch { based_on, records }
}

impl Codec for Topic {
    fn put(&self, out: &mut Vec<u8>) {
        self.id.put(out);
        self.name.put(out);
        self.overrides.put(out);
        self.partitions.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let topic = Self {
            id: Codec::get(input)?,
            name: Codec::get(input)?,
            overrides: Codec::get(input)?,
            partitions: Codec::get(input)?,
        };
        if topic.partitions.is_empty() || topic_name_fault(&topic.name).is_some() {
            return Err(Malformed("a topic has no partitions or an invalid name"));
        }
        Ok(topic)
    }
}

/// Encoded as its version, and the records that rebuild it from an empty image.
impl Codec for Image {
    fn put(&self, out: &mut Vec<u8>) {
        let deleted =
            (self.deleted.iter()).map(|(&id, &version)| Record::TopicDeleted { id, version });
        let defaults = (self.defaults.clone().into_iter())
            .map(|(broker, defaults)| Record::DefaultsSet { broker, defaults });
        let removed = (self.removed.iter())
            .map(|(&node, &directory_id)| Record::BrokerRemoved { node, directory_id });
        let until = self.next_producer_id;
        let raised = Some(self.metadata_version).filter(|it| *it > MetadataVersion::default());
        let records = (self.brokers.values().cloned().map(Record::BrokerSet))
            .chain(self.topics.values().cloned().map(Record::TopicSet))
            .chain(removed)
            .chain(deleted)
            .chain(defaults)
            .chain(
                self.configs
                    .clone()
                    .into_iter()
                    .map(|(of, it)| Record::ConfigsSet(of, it)),
            )
            .chain(self.security.records().map(Record::SecurityChanged))
            .chain(raised.map(Record::MetadataVersionSet))
            .chain(
                Some(self.remote.clone())
                    .filter(|it| **it != RemoteMetadata::default())
                    .map(Record::RemoteStorageSet),
            )
            .chain([Record::ProducerIdsTaken { until }]);
        (self.version, Vec::from_iter(records)).put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let (version, records) = <(u64, Vec<Record>)>::get(input)?;
        let mut image = Self {
            version,
            ..Self::default()
        };
        records.iter().for_each(|record| image.apply(record));
        Ok(image)
    }
}

fn count(counts: &mut BTreeMap<BrokerId, usize>, of: &PartitionRegistration, change: isize) {
    for node in &of.replicas {
        let count = counts.entry(*node).or_default();
        *count = count.saturating_add_signed(change);
        if *count == 0 {
            counts.remove(node);
        }
    }
}

impl Image {
    pub(crate) fn apply(&mut self, record: &Record) {
        match record {
            Record::BrokerSet(broker) => {
                self.removed.remove(&broker.id);
                self.brokers.insert(broker.id, broker.clone());
            }
            Record::BrokerRemoved { node, directory_id } => {
                self.brokers.remove(node);
                self.defaults.remove(&Some(*node));
                self.removed.insert(*node, *directory_id);
            }
            Record::TopicSet(topic) => {
                self.remove_topic(topic.id);
                self.partition_count += topic.partitions.len();
                (topic.partitions.iter()).for_each(|it| count(&mut self.replica_counts, it, 1));
                self.topic_ids.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, topic.clone());
            }
            Record::PartitionSet(id, registration) => {
                let topic = self.topics.get_mut(&id.topic).map(Arc::make_mut);
                if let Some(old) = topic.and_then(|it| it.partitions.get_mut(id.partition as usize))
                {
                    count(&mut self.replica_counts, old, -1);
                    count(&mut self.replica_counts, registration, 1);
                    old.clone_from(registration);
                }
            }
            Record::TopicDeleted { id, version } => {
                self.remove_topic(*id);
                self.deleted.insert(*id, *version);
            }
            Record::SecurityChanged(it) => Arc::make_mut(&mut self.security).apply(it.clone()),
            Record::MetadataVersionSet(version) => self.metadata_version = *version,
            Record::ConfigsSet(resource, it) if it.is_empty() => {
                drop(self.configs.remove(resource))
            }
            Record::ConfigsSet(resource, it) => {
                drop(self.configs.insert(resource.clone(), it.clone()))
            }
            Record::RemoteStorageSet(it) => self.remote = it.clone(),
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
            (topic.partitions.iter()).for_each(|it| count(&mut self.replica_counts, it, -1));
            self.topic_ids.remove(&topic.name);
        }
    }
}
