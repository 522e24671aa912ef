//! The metadata at one moment. Shards share it, and never change it. The next version shares all
//! that did not change.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use super::MetadataVersion;
use crate::auth::SecurityMetadata;
use crate::config::{GroupConfig, HostPort, Layers, Overrides, Resource, Settings, TopicConfig};
use crate::log::LogId;
use crate::log::remote::RemoteMetadata;
use crate::replica::PartitionRegistration;
use crate::wire::{BrokerId, ProducerId, Uuid};

/// A replica takes as much memory as the metadata of this many partitions.
const PARTITIONS_PER_REPLICA: usize = 8;
/// A snapshot of the metadata must fit in one message.
const PARTITIONS_MAX: usize = 1_000_000;

/// A node id and its directory id. A node that loses its disk is a new member of the quorum, so it
/// can never vote under its old member id.
pub(crate) type MemberId = u64;

pub(crate) fn member_id(node: BrokerId, directory_id: u32) -> MemberId {
    (node.0 as u64) << 32 | u64::from(directory_id)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum BrokerState {
    /// Starting, unresponsive or stopped. A fenced broker is in no ISR.
    #[default]
    Fenced,
    Active,
    /// In controlled shutdown: handing its partitions over.
    Leaving,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Broker {
    pub(crate) id: BrokerId,
    /// For clients.
    pub(crate) address: HostPort,
    /// For the clients of each listener that has a name.
    pub(crate) listeners: BTreeMap<String, HostPort>,
    /// For other nodes.
    pub(crate) peer_address: Option<HostPort>,
    pub(crate) rack: Option<String>,
    pub(crate) shards: u16,
    /// How many replicas it may hold.
    pub(crate) partitions_max: u32,
    /// Chosen at random when the data directory was created.
    pub(crate) directory_id: u32,
    /// Chosen at random when the process started.
    pub(crate) incarnation_id: u64,
    /// The image version in which this incarnation registered.
    pub(crate) broker_epoch: u64,
    pub(crate) state: BrokerState,
    /// The version in which `state` was set.
    pub(crate) since: u64,
    /// Whether the broker should be a voter, if an operator has chosen.
    pub(crate) votes: Option<bool>,
    /// Whether the broker has ever been active. Until then nothing depends on it.
    pub(crate) has_served: bool,
    /// The random id that the directory stored for this registration before requesting it.
    pub(crate) registration_id: Option<u64>,
    /// The broker's disk has no room for more records.
    pub(crate) is_full: bool,
    /// The broker has been drained, and takes no new replicas.
    pub(crate) is_cordoned: bool,
}

impl Broker {
    pub(crate) fn member(&self) -> MemberId {
        member_id(self.id, self.directory_id)
    }

    /// The address of `listener`. `None` means the first listener.
    pub(crate) fn address_on(&self, listener: Option<&str>) -> Option<&HostPort> {
        listener.map_or(Some(&self.address), |name| self.listeners.get(name))
    }

    /// The address for clients. A wildcard host is replaced by the host that other nodes use.
    pub(crate) fn reachable_at(&self, own: &HostPort) -> HostPort {
        let instead = self.peer_address.as_ref().filter(|_| own.is_wildcard());
        HostPort {
            host: instead.unwrap_or(own).host.clone(),
            port: own.port,
        }
    }

    /// Whether it has another directory than `old`, or seems to be on another machine.
    pub(crate) fn has_moved_from(&self, old: &Self) -> bool {
        let has_new_address = match (&old.peer_address, &self.peer_address) {
            (Some(old), Some(new)) => old != new,
            _ if old.address.is_wildcard() || old.address.is_loopback() => false,
            _ => old.address.host != self.address.host,
        };
        has_new_address || old.directory_id != self.directory_id
    }

    pub(crate) fn is_active(&self) -> bool {
        self.state == BrokerState::Active
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.is_active() && !self.is_full
    }

    pub(crate) fn takes_replicas(&self) -> bool {
        self.is_writable() && !self.is_cordoned
    }

    /// Whether a directory with these ids has seen this registration or a later one. If not, the
    /// node has run on another directory since, or the directory is an old copy.
    pub(crate) fn matches_directory(
        &self,
        broker_epoch: Option<u64>,
        registration_id: Option<u64>,
    ) -> bool {
        broker_epoch >= Some(self.broker_epoch)
            || (registration_id.is_some() && registration_id == self.registration_id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    pub(crate) overrides: Overrides,
    /// Never empty.
    pub(crate) partitions: Vec<PartitionRegistration>,
}

impl Topic {
    /// Whether its records are uploaded as they are committed.
    pub(crate) fn is_in_restore_points(&self, config: &TopicConfig) -> bool {
        let is_catching_up = || {
            self.partitions
                .iter()
                .flat_map(|it| &it.remote)
                .any(|it| it.is_catching_up)
        };
        config.uploads() && config.copy_lag().is_none() && !self.is_internal() && !is_catching_up()
    }

    pub(crate) fn has_partition(&self, index: i32) -> bool {
        self.partition(index).is_some()
    }

    pub(crate) fn partition(&self, index: i32) -> Option<&PartitionRegistration> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub(crate) fn replication_factor(&self) -> usize {
        self.partitions[0].target().len()
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = (LogId, &PartitionRegistration)> {
        let topic = self.id;
        ((0..).map(move |partition| LogId { topic, partition })).zip(&self.partitions)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Image {
    /// Counts the batches applied.
    pub(crate) version: u64,
    pub(crate) metadata_version: MetadataVersion,
    pub(crate) brokers: BTreeMap<BrokerId, Broker>,
    /// The directory id of each removed node, with which it may not register again.
    pub(crate) removed: BTreeMap<BrokerId, u32>,
    pub(crate) topics: OrdMap<Uuid, Arc<Topic>>,
    pub(crate) topic_ids: OrdMap<String, Uuid>,
    /// Deleted topics whose directories may still exist, each with the version that deleted it.
    pub(crate) deleted: OrdMap<Uuid, u64>,
    /// Topic defaults altered at run time: for one broker, or under `None` for all.
    pub(crate) defaults: BTreeMap<Option<BrokerId>, Overrides>,
    /// Holds no empty settings.
    pub(crate) configs: OrdMap<Resource, Overrides>,
    pub(crate) security: Arc<SecurityMetadata>,
    pub(crate) partition_count: usize,
    /// Without nodes that have none.
    pub(crate) replica_counts: BTreeMap<BrokerId, usize>,
    pub(crate) next_producer_id: ProducerId,
    pub(crate) remote: Arc<RemoteMetadata>,
}

impl Image {
    pub(crate) fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub(crate) fn partition(&self, id: LogId) -> Option<&PartitionRegistration> {
        self.topics.get(&id.topic)?.partition(id.partition)
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = (LogId, &PartitionRegistration)> {
        self.topics.values().flat_map(|topic| topic.partitions())
    }

    pub(crate) fn remote_bytes(&self) -> u64 {
        self.partitions()
            .filter_map(|(_, it)| Some(it.remote.as_ref()?.bytes))
            .sum()
    }

    pub(crate) fn replicas_on(&self, node: BrokerId) -> usize {
        self.replica_counts.get(&node).copied().unwrap_or(0)
    }

    /// The cluster's limit. Every node keeps every partition's metadata.
    pub(crate) fn partitions_max(&self) -> usize {
        let smallest = self.brokers.values().map(|it| it.partitions_max).min();
        (smallest.unwrap_or(0) as usize * PARTITIONS_PER_REPLICA).min(PARTITIONS_MAX)
    }

    /// The topics that are new, different or gone, in time that depends only on how many those are.
    pub(crate) fn topics_changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = Uuid> {
        earlier.topics.diff(&self.topics).map(|it| match it {
            DiffItem::Add(id, _) | DiffItem::Update { new: (id, _), .. } => *id,
            DiffItem::Remove(id, _) => *id,
        })
    }

    pub(crate) fn state_of(&self, node: BrokerId) -> BrokerState {
        (self.brokers.get(&node)).map_or(BrokerState::Fenced, |broker| broker.state)
    }

    pub(crate) fn defaults_of(&self, broker: Option<BrokerId>) -> &Overrides {
        self.defaults
            .get(&broker)
            .unwrap_or(const { &Overrides::new() })
    }

    pub(crate) fn group_config(&self, settings: &Settings, group: &str) -> GroupConfig {
        let stored = (!self.configs.is_empty())
            .then(|| self.configs.get(&Resource::Group(group.to_owned())));
        GroupConfig::of(settings, stored.flatten())
    }

    /// The subscriptions to client metrics.
    pub(crate) fn subscriptions(&self) -> impl Iterator<Item = (&Resource, &Overrides)> {
        self.configs.range(Resource::ClientMetrics(String::new())..)
    }

    /// What topics inherit on the broker that has `settings`.
    pub(crate) fn layers<'a>(&'a self, settings: &'a Settings) -> Layers<'a> {
        self.layers_on(settings.node_id, settings)
    }

    /// What topics inherit on `node`, assuming that it was started with `settings`.
    pub(crate) fn layers_on<'a>(&'a self, node: BrokerId, settings: &'a Settings) -> Layers<'a> {
        Layers {
            settings,
            cluster: self.defaults_of(None),
            broker: self.defaults_of(Some(node)),
        }
    }
}
