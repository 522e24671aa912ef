//! The APIs and versions that came after Kafka 4.1. The `kafka-protocol` crate lacks most of them, so
//! these use our own codec, which a run against Kafka checks.

use ringmill::wire::messages::*;
use ringmill::wire::{ErrorCode, Uuid};

use crate::support::{NODE_ID, Target, Topic};

const UNKNOWN: Uuid = Uuid([7; 16]);

fn id_of(topic: &Topic) -> Uuid {
    Uuid(topic.id.into_bytes())
}

pub fn commit(group: &str, topic_ids: &[Uuid], committed_offset: i64) -> OffsetCommitRequest {
    let topic = |&topic_id| OffsetCommitRequestTopic {
        topic_id,
        partitions: vec![OffsetCommitRequestPartition {
            committed_offset,
            ..Default::default()
        }],
        ..Default::default()
    };
    OffsetCommitRequest {
        group_id: group.into(),
        topics: topic_ids.iter().map(topic).collect(),
        ..Default::default()
    }
}

pub fn offsets(group: &str, topic_ids: Option<&[Uuid]>) -> OffsetFetchRequest {
    let topic = |&topic_id| OffsetFetchRequestTopics {
        topic_id,
        partition_indexes: vec![0],
        ..Default::default()
    };
    let topics = topic_ids.map(|ids| ids.iter().map(topic).collect());
    let group = OffsetFetchRequestGroup {
        group_id: group.into(),
        topics,
        ..Default::default()
    };
    OffsetFetchRequest {
        groups: vec![group],
        ..Default::default()
    }
}

#[test]
fn offsets_are_committed_and_fetched_by_topic_id() {
    let (_target, mut client) = Target::start();
    let (topic, group) = (client.create_topic(1, &[]), client.new_group());
    let id = id_of(&topic);
    let reply = client.call_newest(&commit(&group, &[id, UNKNOWN], 5));
    let outcome = |id| {
        reply
            .topics
            .iter()
            .find(|it| it.topic_id == id)
            .unwrap()
            .partitions[0]
            .error_code
    };
    assert_eq!(
        [id, UNKNOWN].map(outcome),
        [ErrorCode::NONE, ErrorCode::UNKNOWN_TOPIC_ID]
    );

    let mut fetch = |ids| {
        let topics = client
            .call_newest(&offsets(&group, ids))
            .groups
            .remove(0)
            .topics
            .into_iter();
        let mut found = Vec::from_iter(topics.map(|it| {
            (
                it.partitions[0].committed_offset,
                it.topic_id,
                it.partitions[0].error_code,
            )
        }));
        found.sort_by_key(|it| it.0);
        found
    };
    let (stored, both) = ((5, id, ErrorCode::NONE), [UNKNOWN, id]);
    assert_eq!(fetch(None), [stored]);
    assert_eq!(
        fetch(Some(&both)),
        [(-1, UNKNOWN, ErrorCode::UNKNOWN_TOPIC_ID), stored]
    );
    assert_eq!(client.offsets(&group).len(), 1);

    let deletion = DeleteGroupsRequest {
        groups_names: vec![group.to_string()],
    };
    assert_eq!(
        client.call_newest(&deletion).results[0].error_code,
        ErrorCode::NONE
    );
}

#[test]
fn a_client_that_meant_another_node_is_told_to_bootstrap_again() {
    let (_target, mut client) = Target::start();
    let own = client
        .call_newest(&DescribeClusterRequest::default())
        .cluster_id;
    for (cluster_id, node_id, expected) in [
        (None, -1, ErrorCode::NONE),
        (Some(&own[..]), NODE_ID, ErrorCode::NONE),
        (Some(&own), NODE_ID + 1, ErrorCode::REBOOTSTRAP_REQUIRED),
        (Some("other"), NODE_ID, ErrorCode::REBOOTSTRAP_REQUIRED),
        (None, NODE_ID, ErrorCode::INVALID_REQUEST),
    ] {
        let request = ApiVersionsRequest {
            client_software_name: "test".into(),
            client_software_version: "1".into(),
            cluster_id: cluster_id.map(Into::into),
            node_id,
        };
        assert_eq!(
            client.call_newest(&request).error_code,
            expected,
            "{request:?}"
        );
    }
}

#[test]
fn features_are_those_of_kafka_4_4_and_no_higher_level_can_be_set() {
    let (_target, mut client) = Target::start();
    let request = ApiVersionsRequest {
        client_software_name: "a".into(),
        client_software_version: "1".into(),
        ..Default::default()
    };
    let features = client.call_newest(&request).finalized_features;
    let level = |name| {
        features
            .iter()
            .find(|it| it.name == name)
            .unwrap()
            .max_version_level
    };
    assert_eq!(
        ["metadata.version", "group.version", "transaction.version"].map(level),
        [33, 1, 2]
    );
    for (max_version_level, expected) in
        [(2, ErrorCode::NONE), (9, ErrorCode::INVALID_UPDATE_VERSION)]
    {
        let update = FeatureUpdateKey {
            feature: "transaction.version".into(),
            max_version_level,
            ..Default::default()
        };
        let request = UpdateFeaturesRequest {
            feature_updates: vec![update],
            ..Default::default()
        };
        assert_eq!(client.call_newest(&request).error_code, expected);
    }
}

#[test]
fn a_replica_stays_in_the_one_directory() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let own = client
        .call_newest(&DescribeLogDirsRequest::default())
        .results
        .remove(0);
    assert!(!own.is_cordoned);
    for (path, partition, expected) in [
        (&own.log_dir[..], 0, ErrorCode::NONE),
        (&own.log_dir, 1, ErrorCode::REPLICA_NOT_AVAILABLE),
        ("/elsewhere", 0, ErrorCode::LOG_DIR_NOT_FOUND),
    ] {
        let topics = vec![AlterReplicaLogDirTopic {
            name: topic.name.clone(),
            partitions: vec![partition],
        }];
        let request = AlterReplicaLogDirsRequest {
            dirs: vec![AlterReplicaLogDir {
                path: path.into(),
                topics,
            }],
        };
        assert_eq!(
            client.call_newest(&request).results[0].partitions[0].error_code,
            expected
        );
    }
}

#[test]
fn what_has_settings_is_listed_by_type() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let mut list = |resource_types: &[i8]| {
        let reply = client.call_newest(&ListConfigResourcesRequest {
            resource_types: resource_types.into(),
        });
        let resources = reply
            .config_resources
            .into_iter()
            .map(|it| (it.resource_type, it.resource_name));
        (reply.error_code, Vec::from_iter(resources))
    };
    assert!(list(&[]).1.contains(&(TOPIC_RESOURCE, topic.name)));
    assert_eq!(
        list(&[BROKER_RESOURCE]),
        (
            ErrorCode::NONE,
            vec![(BROKER_RESOURCE, NODE_ID.to_string())]
        )
    );
    assert_eq!(list(&[1]).0, ErrorCode::UNSUPPORTED_VERSION);
}

#[test]
fn nothing_waits_for_an_upload() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    client.fill(&topic, 0, 1, 100);
    let partitions = vec![ListOffsetsPartition {
        timestamp: -6,
        ..Default::default()
    }];
    let topics = vec![ListOffsetsTopic {
        name: topic.name,
        partitions,
    }];
    let reply = client.call_newest(&ListOffsetsRequest {
        replica_id: -1,
        topics,
        ..Default::default()
    });
    let found = &reply.topics[0].partitions[0];
    assert_eq!((found.error_code, found.offset), (ErrorCode::NONE, -1));
}
