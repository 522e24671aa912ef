//! Builds the metadata of a new single-node cluster from the contents of one data directory. No
//! I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::decision::internal_topics::{FIXED_SETTINGS, PARTITIONS_MIN};
use super::raft::sole_voter_file;
use super::random_id;
use crate::config::Overrides;
use crate::controller::check_topic_name;
use crate::io::system::random_bytes;
use crate::log::LogId;
use crate::metadata::INTERNAL_TOPICS;
use crate::metadata::record::Record;
use crate::metadata::{Broker, Image, MetadataVersion, Topic};
use crate::replica::PartitionRegistration;
use crate::wire::{BrokerId, LeaderEpoch, ProducerId, Uuid};

/// The old cluster may have kept running without this directory, and its clients may come here.
const LEADER_EPOCHS_SKIPPED: i32 = 1000;
pub(super) const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;
/// A higher id was made up by a client, and would leave no room for new ones.
const PRODUCER_ID_ISSUED_MAX: i64 = 1 << 62;
/// An open transaction waits for the image version that had its topics.
const VERSIONS_SKIPPED: u64 = 1 << 32;
/// A directory with a higher number is not a partition.
const PARTITIONS_MAX: i32 = 100_000;

/// A partition's directory.
pub(crate) struct FoundLog {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// `None` if the log's manifest is lost.
    pub(crate) topic_id: Option<Uuid>,
    pub(crate) was_compacted: bool,
}

/// The highest numbers in the logs' batches.
#[derive(Default)]
pub(crate) struct Highest {
    leader_epochs: BTreeMap<LogId, LeaderEpoch>,
    producer_id: ProducerId,
}

impl Highest {
    pub(crate) fn note_leader_epoch(&mut self, id: LogId, epoch: LeaderEpoch) {
        let highest = self.leader_epochs.entry(id).or_default();
        *highest = epoch.max(*highest);
    }

    pub(crate) fn note_producer_id(&mut self, id: ProducerId) {
        if id.0 <= PRODUCER_ID_ISSUED_MAX {
            self.producer_id = self.producer_id.max(id);
        }
    }
}

/// Adds to an image that is old, or empty, the topics and partitions that have directories. No
/// topic deletes a record afterwards, since the retention that it last had is unknown.
pub(crate) fn rebuild(image: &mut Image, logs: &[FoundLog]) {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    let is_valid =
        |it: &&FoundLog| check_topic_name(&it.topic).is_ok() && it.partition < PARTITIONS_MAX;
    (logs.iter().filter(is_valid)).for_each(|log| by_name.entry(&log.topic).or_default().push(log));
    for (name, logs) in by_name {
        let known = image.topic_named(name).cloned();
        let id = logs.iter().find_map(|log| log.topic_id);
        let id = (id.or(known.as_ref().map(|it| it.id))).unwrap_or_else(random_id);
        // A copy of a partition's directory under another name is not a topic.
        if image.topics.get(&id).is_some_and(|it| it.name != *name) {
            continue;
        }
        if let Some(earlier) = known.as_ref().filter(|it| it.id != id) {
            let (id, version) = (earlier.id, image.version);
            image.apply(&Record::TopicDeleted { id, version });
        }
        let mut topic = known.filter(|it| it.id == id).map_or_else(
            || Topic {
                id,
                name: name.clone(),
                overrides: settings_for(name, &logs),
                partitions: Vec::new(),
            },
            Arc::unwrap_or_clone,
        );
        let mut count = logs
            .iter()
            .map(|log| log.partition as usize + 1)
            .fold(0, usize::max);
        // Groups and transactions are located by the partition count, which is uncertain if there
        // are gaps.
        if topic.partitions.is_empty() && INTERNAL_TOPICS.contains(&&name[..]) && logs.len() < count
        {
            count = count.max(PARTITIONS_MIN);
        }
        (topic.partitions).resize(
            count.max(topic.partitions.len()),
            PartitionRegistration::default(),
        );
        image.deleted.remove(&id);
        image.apply(&Record::TopicSet(Arc::new(topic)));
    }
    for (_, topic) in image.topics.iter_mut().filter(|(_, it)| !it.is_internal()) {
        for name in ["retention.ms", "retention.bytes"] {
            (Arc::make_mut(topic).overrides).insert(name.into(), "-1".into());
        }
    }
}

fn settings_for(name: &str, logs: &[&FoundLog]) -> Overrides {
    let settings = match (
        INTERNAL_TOPICS.contains(&name),
        logs.iter().any(|it| it.was_compacted),
    ) {
        (true, _) => &FIXED_SETTINGS[..],
        (false, true) => &[("cleanup.policy", "compact")],
        // The default might be to compact.
        (false, false) => &[("cleanup.policy", "delete")],
    };
    (settings
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string())))
    .collect()
}

/// Returns the new cluster's id and its file `metadata`, in which `node` has the one replica of
/// every partition, and is registered in `broker_epoch`.
pub(crate) fn bootstrap_cluster(
    mut image: Image,
    (node, broker_epoch): (BrokerId, u64),
    highest: &Highest,
    writes: u64,
) -> (Uuid, Vec<u8>) {
    let directory_id = u32::from_ne_bytes(random_bytes());
    let broker = Broker {
        id: node,
        directory_id,
        broker_epoch,
        has_served: true,
        ..Broker::default()
    };
    image.version = image
        .version
        .max(broker_epoch)
        .saturating_add(VERSIONS_SKIPPED);
    image.metadata_version = MetadataVersion::LATEST;
    // The old cluster may still run, and each would delete the objects that only the other needs.
    image.remote = Arc::new(
        image
            .remote
            .inherited(image.remote.last_point_ms.unwrap_or(0)),
    );
    image.next_producer_id =
        (image.next_producer_id.max(highest.producer_id)).after(PRODUCER_IDS_SKIPPED);
    (image.brokers, image.removed) = ([(node, broker)].into(), BTreeMap::new());
    image
        .defaults
        .retain(|broker, _| broker.is_none_or(|it| it == node));
    for topic in image.topics.iter_mut().map(|(_, it)| Arc::make_mut(it)) {
        for (partition, registration) in (0..).zip(&mut topic.partitions) {
            let id = LogId {
                topic: topic.id,
                partition,
            };
            let last = highest
                .leader_epochs
                .get(&id)
                .copied()
                .unwrap_or(LeaderEpoch(0));
            let leader_epoch = (registration.leader_epoch.max(last)).after(LEADER_EPOCHS_SKIPPED);
            *registration = PartitionRegistration {
                leader: None,
                leader_epoch,
                elr: vec![node],
                unclean_epoch: leader_epoch,
                remote: registration
                    .remote
                    .as_ref()
                    .map(|it| Arc::new(it.inherited())),
                ..PartitionRegistration::new(vec![node], Vec::new())
            };
        }
    }
    let cluster = random_id();
    (
        cluster,
        sole_voter_file(cluster, (node, directory_id), image, writes),
    )
}
