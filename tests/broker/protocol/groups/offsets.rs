//! Committing, fetching and deleting offsets.

use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;

use super::Scene;
use crate::support::group::{OFFSETS_VERSION, commit};
use crate::support::request::topic_name;
use crate::support::{Code, Topic, batch, outcome, wait_until};

impl Scene {
    /// The offset, leader epoch and metadata of partitions 0 and 1.
    fn fetch_at(&mut self, version: i16) -> Vec<(i64, i32, String)> {
        macro_rules! found {
            ($topics:expr) => {
                ($topics[0].partitions.iter())
                    .inspect(|it| assert_eq!(it.error_code, 0))
                    .map(|it| {
                        let metadata = it.metadata.as_deref().unwrap().to_owned();
                        (it.committed_offset, it.committed_leader_epoch, metadata)
                    })
                    .collect()
            };
        }
        let (name, request) = (topic_name(&self.topic.name), OffsetFetchRequest::default());
        if version < 8 {
            let topic = OffsetFetchRequestTopic::default().with_name(name);
            let request = (request.with_group_id(self.group.clone()))
                .with_topics(Some(vec![topic.with_partition_indexes(vec![0, 1])]));
            return found!(self.client.call_at(version, &request).topics);
        }
        let topic = OffsetFetchRequestTopics::default().with_name(name);
        let group = (OffsetFetchRequestGroup::default().with_group_id(self.group.clone()))
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0, 1])]));
        found!(
            self.client
                .call_at(version, &request.with_groups(vec![group]))
                .groups[0]
                .topics
        )
    }

    fn delete_offset(&mut self, topic: &Topic) -> Result<(), Code> {
        let topic = (OffsetDeleteRequestTopic::default().with_name(topic_name(&topic.name)))
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request = OffsetDeleteRequest::default().with_group_id(self.group.clone());
        let response = self.client.call(&request.with_topics(vec![topic]));
        outcome(response.error_code, ())?;
        outcome(response.topics[0].partitions[0].error_code, ())
    }
}

#[test]
fn every_version_reads_what_every_version_commits() {
    let mut scene = Scene::new(2);
    for written in 2..=OFFSETS_VERSION {
        let epoch = if written >= 6 { 3 } else { -1 };
        let mut request = commit(&scene.group, &scene.topic, 0, written.into());
        let partition = &mut request.topics[0].partitions[0];
        (
            partition.committed_leader_epoch,
            partition.committed_metadata,
        ) = (epoch, Some("näte".into()));
        assert_eq!(
            scene.client.call_at(written, &request).topics[0].partitions[0].error_code,
            0
        );
        for read in 1..=OFFSETS_VERSION {
            let committed = (
                written.into(),
                if read >= 5 { epoch } else { -1 },
                "näte".into(),
            );
            assert_eq!(scene.fetch_at(read), [committed, (-1, -1, String::new())]);
        }
    }
}

#[test]
fn a_bad_commit_stores_nothing() {
    let mut scene = Scene::new(1);
    let good = commit(&scene.group, &scene.topic, 0, 1);
    let of_a_member = good.clone().with_generation_id_or_member_epoch(1);
    assert_eq!(
        scene.client.commit(&of_a_member),
        Err(Code::GroupIdNotFound)
    );
    let mut wordy = good;
    wordy.topics[0].partitions[0].committed_metadata = Some("x".repeat(4097).into());
    assert_eq!(
        scene.client.commit(&wordy),
        Err(Code::OffsetMetadataTooLarge)
    );
    for (topic, partition) in [(&scene.topic, 1), (&Topic::missing(), 0)] {
        let request = commit(&scene.group, topic, partition, 1);
        assert_eq!(
            scene.client.commit(&request),
            Err(Code::UnknownTopicOrPartition)
        );
    }
    assert!(scene.client.offsets(&scene.group).is_empty());
}

#[test]
fn only_offsets_that_no_member_needs_can_be_deleted() {
    let mut scene = Scene::new(1);
    let (wanted, other) = (scene.topic.clone(), scene.client.create_topic(1, &[]));
    assert_eq!(scene.delete_offset(&other), Err(Code::GroupIdNotFound));
    let mut member = scene.classic().found("all");
    member.commit(&wanted, 1).unwrap();
    member.commit(&other, 2).unwrap();
    assert_eq!(
        scene.delete_offset(&wanted),
        Err(Code::GroupSubscribedToTopic)
    );
    assert_eq!(
        scene.delete_offset(&Topic::missing()),
        Err(Code::UnknownTopicOrPartition)
    );
    assert_eq!(scene.delete_offset(&other), Ok(()));
    assert_eq!(
        scene.client.offsets(&scene.group),
        [((wanted.name, 0), 1)].into()
    );
}

#[test]
fn offsets_go_with_their_topic_and_with_their_group() {
    let mut scene = Scene::new(1);
    let other = scene.client.create_topic(1, &[]);
    for topic in [&scene.topic, &other] {
        scene
            .client
            .commit(&commit(&scene.group, topic, 0, 1))
            .unwrap();
    }
    scene.client.delete_topic(&other).unwrap();
    wait_until("one offset is left", || {
        scene.client.offsets(&scene.group).len() == 1
    });
    assert_eq!(scene.client.delete_group(&scene.group), Ok(()));
    assert!(scene.client.offsets(&scene.group).is_empty());
}

/// Lag monitors read the topic, so the bytes must be Kafka's.
#[test]
fn a_commit_is_a_record_in_the_internal_topic() {
    let mut scene = Scene::new(4);
    scene
        .client
        .commit(&commit(&scene.group, &scene.topic, 3, 77))
        .unwrap();
    let described = scene.client.describe("__consumer_offsets").unwrap();
    assert!(described.is_internal);
    let internal = Topic {
        name: "__consumer_offsets".to_owned(),
        id: described.topic_id,
    };
    assert_eq!(
        scene.client.produce(&internal, 0, &batch::counted(1)),
        Err(Code::InvalidTopicException)
    );

    let hash =
        (scene.group.bytes()).fold(0i32, |sum, it| sum.wrapping_mul(31).wrapping_add(it.into()));
    let partition = hash.unsigned_abs() as usize % described.partitions.len();
    let string = |text: &str| [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat();
    let key = [
        vec![0, 1],
        string(&scene.group),
        string(&scene.topic.name),
        vec![0, 0, 0, 3],
    ]
    .concat();
    let batches = scene.client.read_log(&internal, partition as i32);
    let mut records = batches.iter().flat_map(|it| it.records());
    let record = records.find(|it| it.key.as_deref() == Some(&key)).unwrap();
    // After the version: the offset, and a leader epoch of -1.
    assert_eq!(
        record.value.unwrap()[2..14],
        [&77i64.to_be_bytes()[..], &[0xff; 4]].concat()
    );
}
