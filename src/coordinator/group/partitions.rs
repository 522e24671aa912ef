//! Sets of partitions, and conversions to and from their forms in messages.

use std::collections::BTreeSet;

use crate::metadata::Image;
use crate::wire::Uuid;
use crate::wire::embedded::NamedPartitions;
use crate::wire::messages::ConsumerGroupHeartbeatTopicPartitions as TopicPartitions;

pub(super) type PartitionId = (Uuid, i32);
pub(super) type Partitions = BTreeSet<PartitionId>;

pub(super) fn by_topic(partitions: &Partitions) -> Vec<TopicPartitions> {
    let mut topics: Vec<TopicPartitions> = Vec::new();
    for &(topic_id, partition) in partitions {
        match topics.last_mut() {
            Some(last) if last.topic_id == topic_id => last.partitions.push(partition),
            _ => topics.push(TopicPartitions {
                topic_id,
                partitions: vec![partition],
            }),
        }
    }
    topics
}

pub(super) fn from_topics(topics: &[TopicPartitions]) -> Partitions {
    (topics.iter())
        .flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|&index| (topic.topic_id, index))
        })
        .collect()
}

/// Leaves out topics that no longer exist.
pub(super) fn by_name(partitions: &Partitions, image: &Image) -> Vec<NamedPartitions> {
    let named = |topic: TopicPartitions| {
        Some(NamedPartitions {
            topic: image.topics.get(&topic.topic_id)?.name.clone(),
            partitions: topic.partitions,
        })
    };
    by_topic(partitions).into_iter().filter_map(named).collect()
}

/// Leaves out partitions that do not exist.
pub(super) fn from_names(topics: &[NamedPartitions], image: &Image) -> Partitions {
    let mut partitions = Partitions::new();
    for named in topics {
        if let Some(topic) = image.topic_named(&named.topic) {
            let existing = named
                .partitions
                .iter()
                .filter(|it| topic.has_partition(**it));
            partitions.extend(existing.map(|&index| (topic.id, index)));
        }
    }
    partitions
}
