//! A decision that is not yet committed: its records, and the image that results from them. No I/O.
//!
//! Every change that affects a partition also reconciles it, so the leader and ISR are valid in
//! every image.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::election::Election;
use super::sessions::Sessions;
use crate::config::{Settings, TopicConfig};
use crate::controller::ApiError;
use crate::log::LogId;
use crate::metadata::record::Record;
use crate::metadata::{Image, MetadataVersion, Topic};
use crate::replica::PartitionRegistration;
use crate::wire::{BrokerId, ErrorCode, Uuid};

pub(in crate::controller) struct MetadataDelta<'a> {
    /// Shared with the shards until the first record.
    pub(in crate::controller) image: Arc<Image>,
    pub(in crate::controller) records: Vec<Record>,
    pub(in crate::controller) settings: &'a Settings,
    pub(in crate::controller) sessions: &'a Sessions,
    /// Each topic's `min.insync.replicas` and `unclean.leader.election.enable`, by preferred leader.
    election_configs: BTreeMap<(Uuid, BrokerId), (Option<usize>, bool)>,
    /// To make to every partition before the decision is committed. That takes long in a large
    /// cluster, so the caller does it one topic at a time.
    pub(in crate::controller) edits_to_all: Vec<Edit>,
}

pub(in crate::controller) type Edit = Box<dyn Fn(LogId, &mut PartitionRegistration)>;

impl<'a> MetadataDelta<'a> {
    pub(in crate::controller) fn new(
        image: Arc<Image>,
        settings: &'a Settings,
        sessions: &'a Sessions,
    ) -> Self {
        Self {
            image,
            records: Vec::new(),
            settings,
            sessions,
            election_configs: BTreeMap::new(),
            edits_to_all: Vec::new(),
        }
    }

    /// The image version that the records will produce.
    pub(in crate::controller) fn version(&self) -> u64 {
        self.image.version + 1
    }

    /// Whether every node can read the tagged fields of brokers and partitions.
    pub(super) fn has_tagged_fields(&self) -> bool {
        self.image.metadata_version >= MetadataVersion::V2
    }

    pub(in crate::controller) fn record(&mut self, record: Record) {
        if matches!(record, Record::DefaultsSet { .. }) {
            self.election_configs.clear();
        }
        Arc::make_mut(&mut self.image).apply(&record);
        self.records.push(record);
    }

    pub(super) fn are_distinct_brokers(&self, nodes: &[BrokerId]) -> bool {
        let known = nodes
            .iter()
            .filter(|node| self.image.brokers.contains_key(node));
        BTreeSet::from_iter(known).len() == nodes.len()
    }

    pub(super) fn check_not_cordoned(&self, nodes: &[BrokerId]) -> Result<(), ApiError> {
        let cordoned = nodes
            .iter()
            .find(|it| self.image.brokers.get(it).is_some_and(|it| it.is_cordoned));
        cordoned.map_or(Ok(()), |node| {
let message = format!("Node {node} is drained. It takes replicas after `ringmill cluster uncordon {node}`.");
Err(ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message))
})
    }

    fn reconcile(
        &mut self,
        topic: &Topic,
        id: LogId,
        registration: &mut PartitionRegistration,
        unclean: bool,
    ) {
        let preferred = registration.replicas[0];
        let election_configs = || {
            let layers = self.image.layers_on(preferred, self.settings);
            let config: TopicConfig = layers.in_force(&topic.overrides).unwrap_or_default();
            (config.min_insync_replicas, config.unclean_leader_election)
        };
        let (min_isr, allows_unclean) = *self
            .election_configs
            .entry((id.topic, preferred))
            .or_insert_with(election_configs);
        let leader_epoch = registration.leader_epoch;
        let election = Election {
            brokers: &self.image.brokers,
            min_isr,
            allows_unclean: allows_unclean || unclean,
            has_tagged_fields: self.has_tagged_fields(),
            log_offsets_on: &|node| self.sessions.log_offsets_of(id, leader_epoch, node),
        };
        if election.reconcile(registration) {
            tracing::warn!(
                topic = topic.name,
                partition = id.partition,
                leader = BrokerId::to_wire(registration.leader),
                "electing a leader that may lack acknowledged records"
            );
        }
    }

    /// Changes and reconciles one partition. `unclean` allows an unclean leader election, whatever
    /// the topic's config.
    pub(super) fn edit_with(
        &mut self,
        id: LogId,
        unclean: bool,
        edit: impl FnOnce(&mut PartitionRegistration),
    ) {
        let Some(topic) = self.image.topics.get(&id.topic).cloned() else {
            return;
        };
        let Some(before) = topic.partition(id.partition) else {
            return;
        };
        let mut after = before.clone();
        edit(&mut after);
        self.reconcile(&topic, id, &mut after, unclean);
        if after != *before {
            after.partition_epoch = before.partition_epoch.wrapping_add(1);
            // While the topic is shared, each record would copy all of it.
            drop(topic);
            self.record(Record::PartitionSet(id, after));
        }
    }

    pub(super) fn edit(&mut self, id: LogId, edit: impl FnOnce(&mut PartitionRegistration)) {
        self.edit_with(id, false, edit);
    }

    pub(super) fn edit_all(&mut self, edit: impl Fn(LogId, &mut PartitionRegistration) + 'static) {
        self.edits_to_all.push(Box::new(edit));
    }

    /// Returns how many partitions it has.
    pub(in crate::controller) fn edit_topic(&mut self, topic: Uuid, edits: &[Edit]) -> usize {
        let count = self.image.topics[&topic].partitions.len();
        for id in (0..count as i32).map(|partition| LogId { topic, partition }) {
            (edits.iter()).for_each(|edit| self.edit(id, |registration| edit(id, registration)));
        }
        count
    }

    /// For a request that only validates.
    pub(in crate::controller) fn discard_if(&mut self, is_discarded: bool) {
        if is_discarded {
            self.records.clear();
            self.edits_to_all.clear();
        }
    }

    pub(in crate::controller) fn reconcile_all(&mut self) {
        self.edit_all(|_, _| {});
    }

    pub(super) fn set_topic(&mut self, unreconciled: &Topic) -> Arc<Topic> {
        self.election_configs
            .retain(|(topic, _), _| *topic != unreconciled.id);
        let mut topic = unreconciled.clone();
        for ((id, before), after) in unreconciled.partitions().zip(&mut topic.partitions) {
            self.reconcile(unreconciled, id, after, false);
            after.partition_epoch = before
                .partition_epoch
                .wrapping_add(u32::from(after != before));
        }
        let topic = Arc::new(topic);
        self.record(Record::TopicSet(topic.clone()));
        topic
    }
}
