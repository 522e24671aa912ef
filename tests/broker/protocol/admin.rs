//! Creating, growing, trimming, describing and deleting topics, and how each is refused.

use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;

use crate::support::request::{self, BROKER_RESOURCE, TOPIC_RESOURCE};
use crate::support::{Client, Code, NODE_ID, Target, Topic, batch, outcome, unique_name};

/// Returns the partition count. A refusal must say why.
fn create(client: &mut Client, request: &CreateTopicsRequest) -> Result<i32, Code> {
    let created = client.call(request).topics.remove(0);
    let explained = created
        .error_message
        .is_some_and(|message| !message.is_empty());
    assert_eq!(explained, created.error_code != 0);
    outcome(created.error_code, created.num_partitions)
}

#[test]
fn impossible_topics_are_refused_and_not_created() {
    let (_target, mut client) = Target::start();
    let name = unique_name();
    for (partitions, replicas, code) in [
        (0, 1, Code::InvalidPartitions),
        (-2, 1, Code::InvalidPartitions),
        (1, 0, Code::InvalidReplicationFactor),
        (1, 2, Code::InvalidReplicationFactor),
    ] {
        let mut request = request::create_topic(&name, partitions, &[]);
        request.topics[0].replication_factor = replicas;
        assert_eq!(
            create(&mut client, &request),
            Err(code),
            "{partitions} x {replicas}"
        );
    }
    for setting in [
        ("no.such.setting", "1"),
        ("retention.ms", "soon"),
        ("retention.ms", "-2"),
        ("segment.bytes", "10"),
        ("compression.type", "brotli"),
        ("message.timestamp.type", "Never"),
        ("min.insync.replicas", "0"),
    ] {
        let request = request::create_topic(&name, 1, &[setting]);
        assert_eq!(
            create(&mut client, &request),
            Err(Code::InvalidConfig),
            "{setting:?}"
        );
    }
    assert!(create(&mut client, &request::create_topic(&name, i32::MAX, &[])).is_err());
    assert_eq!(client.describe(&name), Err(Code::UnknownTopicOrPartition));
}

#[test]
fn a_name_is_taken_once() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let again = request::create_topic(&topic.name, 2, &[]);
    assert_eq!(create(&mut client, &again), Err(Code::TopicAlreadyExists));

    let mut twice = request::create_topic(&unique_name(), 1, &[]);
    twice.topics.push(twice.topics[0].clone());
    assert_eq!(create(&mut client, &twice), Err(Code::InvalidRequest));
}

#[test]
fn minus_one_asks_for_the_defaults() {
    let (_target, mut client) = Target::start();
    let mut request = request::create_topic(&unique_name(), -1, &[]);
    request.topics[0].replication_factor = -1;
    assert_eq!(create(&mut client, &request), Ok(1));
}

#[test]
fn replicas_may_be_assigned_by_hand_to_brokers_that_exist() {
    let (_target, mut client) = Target::start();
    for (broker, expected) in [(NODE_ID, Ok(2)), (77, Err(Code::InvalidReplicaAssignment))] {
        let assignment = CreatableReplicaAssignment::default().with_broker_ids(vec![broker.into()]);
        let mut request = request::create_topic(&unique_name(), -1, &[]);
        request.topics[0].replication_factor = -1;
        request.topics[0].assignments =
            vec![assignment.clone(), assignment.with_partition_index(1)];
        assert_eq!(create(&mut client, &request), expected);
    }
}

#[test]
fn validate_only_changes_nothing() {
    let (_target, mut client) = Target::start();
    let (name, topic) = (unique_name(), client.create_topic(1, &[]));
    let request = request::create_topic(&name, 3, &[]).with_validate_only(true);
    assert_eq!(create(&mut client, &request), Ok(3));
    let request = request::create_partitions(&topic, 5).with_validate_only(true);
    assert_eq!(client.call(&request).results[0].error_code, 0);

    // Changes apply in order, so once a later one shows, these would have too.
    client.create_topic(1, &[]);
    assert_eq!(client.describe(&name), Err(Code::UnknownTopicOrPartition));
    assert_eq!(client.describe(&topic.name).unwrap().partitions.len(), 1);
}

#[test]
fn partitions_can_only_be_added() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(2, &[]);
    let sent = client.fill(&topic, 1, 3, 50);
    let mut grow = |topic, count| {
        outcome(
            client
                .call(&request::create_partitions(topic, count))
                .results[0]
                .error_code,
            (),
        )
    };
    let missing = Topic::missing();
    assert_eq!(grow(&topic, 1), Err(Code::InvalidPartitions));
    assert_eq!(grow(&topic, 2), Err(Code::InvalidPartitions));
    assert_eq!(grow(&missing, 3), Err(Code::UnknownTopicOrPartition));
    assert_eq!(grow(&topic, 9), Ok(()));
    client.assert_log(&topic, 1, &sent);
}

#[test]
fn a_recreated_topic_is_empty_and_has_a_new_id() {
    let (_target, mut client) = Target::start();
    let old = client.create_topic(Target::SHARDS as i32, &[("retention.ms", "123456789")]);
    client.fill(&old, 0, 5, 50);
    client.delete_topic(&old).unwrap();
    assert_eq!(
        client.delete_topic(&old),
        Err(Code::UnknownTopicOrPartition)
    );

    let new = client.create_named(&old.name, 1, &[]).unwrap();
    assert_ne!(new.id, old.id);
    assert_ne!(
        client.settings(TOPIC_RESOURCE, &new.name).unwrap()["retention.ms"],
        "123456789"
    );
    assert_eq!(client.fetch(&old, 0, 0), Err(Code::UnknownTopicId));
    assert_eq!(
        client.produce(&old, 0, &batch::counted(1)),
        Err(Code::UnknownTopicId)
    );
    let sent = client.fill(&new, 0, 1, 70);
    client.assert_log(&new, 0, &sent);
}

#[test]
fn a_topic_is_deleted_by_id() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let mut request = request::delete_topic(&topic.name, 6);
    request.topics[0].name = None;
    request.topics[0].topic_id = topic.id;
    for expected in [Ok(topic.id), Err(Code::UnknownTopicId)] {
        let deleted = client.call(&request).responses.remove(0);
        assert_eq!(outcome(deleted.error_code, deleted.topic_id), expected);
    }
    client.expect_soon("the topic is gone", |client| {
        client.describe(&topic.name).is_err()
    });
}

#[test]
fn delete_records_moves_the_log_start_forward_only() {
    const HIGH_WATERMARK: i64 = -1;
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for _ in 0..2 {
        client.produce(&topic, 0, &batch::counted(5)).unwrap();
    }
    assert_eq!(
        client.delete_records(&topic, 0, 11),
        Err(Code::OffsetOutOfRange)
    );
    assert_eq!(
        client.delete_records(&topic, 0, -5),
        Err(Code::OffsetOutOfRange)
    );
    assert_eq!(
        client.delete_records(&topic, 1, 0),
        Err(Code::UnknownTopicOrPartition)
    );

    assert_eq!(client.delete_records(&topic, 0, 7), Ok(7));
    assert_eq!(client.delete_records(&topic, 0, 2), Ok(7));
    assert_eq!(client.fetch(&topic, 0, 6), Err(Code::OffsetOutOfRange));
    assert_eq!(client.fetch(&topic, 0, 7).unwrap()[0].base_offset(), 5);
    assert_eq!(client.offset_at(&topic, 0, 0).unwrap().0, 7);

    assert_eq!(client.delete_records(&topic, 0, HIGH_WATERMARK), Ok(10));
    assert_eq!(client.fetch(&topic, 0, 10), Ok(vec![]));
    assert_eq!(client.produce(&topic, 0, &batch::counted(1)), Ok(10));
}

#[test]
fn describe_configs_lists_kafkas_defaults() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let settings = client.settings(TOPIC_RESOURCE, &topic.name).unwrap();
    for (key, value) in [
        ("cleanup.policy", "delete"),
        ("compression.type", "producer"),
        ("max.message.bytes", "1048588"),
        ("message.timestamp.type", "CreateTime"),
        ("min.insync.replicas", "1"),
        ("retention.bytes", "-1"),
        ("retention.ms", "604800000"),
        ("segment.bytes", "1073741824"),
        ("segment.ms", "604800000"),
    ] {
        assert_eq!(settings.get(key).map(String::as_str), Some(value), "{key}");
    }
    let settings = client
        .settings(BROKER_RESOURCE, &NODE_ID.to_string())
        .unwrap();
    assert_eq!(settings["num.partitions"], "1");
    assert_eq!(settings["auto.create.topics.enable"], "true");
    assert_eq!(
        client.settings(TOPIC_RESOURCE, &unique_name()),
        Err(Code::UnknownTopicOrPartition)
    );
    assert_eq!(
        client.settings(BROKER_RESOURCE, "77"),
        Err(Code::InvalidRequest)
    );
}

#[test]
fn describe_configs_gives_only_the_keys_asked_for() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[("retention.ms", "-1")]);
    let mut request = request::describe_configs(TOPIC_RESOURCE, &topic.name);
    request.resources[0].configuration_keys = Some(vec!["retention.ms".into(), "no.such".into()]);
    let configs = client.call(&request).results.remove(0).configs;
    let pairs: Vec<_> = configs
        .iter()
        .map(|config| (&*config.name, config.value.as_deref()))
        .collect();
    assert_eq!(pairs, [("retention.ms", Some("-1"))]);
}
