//! AlterConfigs and IncrementalAlterConfigs.

use crate::support::configs::{self, APPEND, CLUSTER, DELETE, SET, SUBTRACT, source};
use crate::support::request::{BROKER_RESOURCE, TOPIC_RESOURCE};
use crate::support::{Code, Target, Topic, batch, outcome};

const THIS_BROKER: (i8, &str) = (BROKER_RESOURCE, "1");

#[test]
fn an_edit_takes_effect_on_every_partition_and_leaves_other_settings() {
    const PARTITIONS: i32 = Target::SHARDS as i32;
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(PARTITIONS, &[("retention.ms", "123456789")]);
    let large = batch::sized(0, 3000);
    for (operation, expected) in [(SET, Err(Code::MessageTooLarge)), (DELETE, Ok(()))] {
        client.edit(
            topic.resource(),
            &[(operation, "max.message.bytes", "2000")],
        );
        client.expect_soon("the limit has changed", |client| {
            (0..PARTITIONS).all(|index| client.produce(&topic, index, &large).map(drop) == expected)
        });
    }
    client.expect_setting(
        topic.resource(),
        "max.message.bytes",
        "1048588",
        source::DEFAULT,
    );
    client.expect_setting(topic.resource(), "retention.ms", "123456789", source::TOPIC);
}

#[test]
fn alter_configs_unsets_what_it_leaves_out() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[("retention.ms", "123456789")]);
    let response = client.call(&configs::replace(
        topic.resource(),
        &[("segment.ms", "5000")],
    ));
    assert_eq!(response.responses[0].error_code, 0);
    client.expect_setting(topic.resource(), "segment.ms", "5000", source::TOPIC);
    client.expect_setting(
        topic.resource(),
        "retention.ms",
        "604800000",
        source::DEFAULT,
    );
}

#[test]
fn a_list_is_appended_to_and_subtracted_from() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for (operation, items, expected) in [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "compact,delete", "delete,compact"),
        (SUBTRACT, "delete,absent", "compact"),
        (APPEND, "delete", "compact,delete"),
    ] {
        client.edit(topic.resource(), &[(operation, "cleanup.policy", items)]);
        client.expect_setting(topic.resource(), "cleanup.policy", expected, source::TOPIC);
    }
}

#[test]
fn validate_only_judges_and_changes_nothing() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for (resource, key) in [
        (topic.resource(), "retention.bytes"),
        (THIS_BROKER, "log.retention.bytes"),
    ] {
        for (value, is_valid) in [("5", true), ("five", false)] {
            let request = configs::edit(resource, &[(SET, key, value)]).with_validate_only(true);
            assert_eq!(client.try_edit(&request).is_ok(), is_valid);
            let request = configs::replace(resource, &[(key, value)]).with_validate_only(true);
            assert_eq!(client.call(&request).responses[0].error_code == 0, is_valid);
        }
    }
    // Changes show in order, so this one proves that none came before it.
    client.edit(topic.resource(), &[(SET, "segment.ms", "5000")]);
    client.expect_setting(topic.resource(), "segment.ms", "5000", source::TOPIC);
    client.expect_setting(topic.resource(), "retention.bytes", "-1", source::DEFAULT);
}

#[test]
fn an_invalid_setting_is_refused_by_name_and_takes_its_companions_with_it() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[("max.compaction.lag.ms", "100")]);
    for bad in [
        (SET, "retention.ms", "soon"),
        (SET, "retention.ms", "-2"),
        (SET, "retention.mss", "1"),
        (SET, "log.retention.ms", "1"),
        (SET, "min.compaction.lag.ms", "101"),
        (APPEND, "cleanup.policy", "compress"),
        (APPEND, "retention.ms", "1"),
        (SUBTRACT, "retention.ms", "1"),
    ] {
        let request = configs::edit(topic.resource(), &[(SET, "segment.ms", "5000"), bad]);
        let (code, message) = client.try_edit(&request).unwrap_err();
        assert_eq!(code, Code::InvalidConfig, "{bad:?}");
        assert!(message.contains(bad.1), "{bad:?}: {message}");
    }
    client.expect_setting(topic.resource(), "segment.ms", "604800000", source::DEFAULT);
}

#[test]
fn malformed_requests_are_refused() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let good = (SET, "segment.ms", "5000");
    let mut null_value = configs::edit(topic.resource(), &[good]);
    null_value.resources[0].configs[0].value = None;
    let mut resource_twice = configs::edit(topic.resource(), &[good]);
    resource_twice.resources.extend_from_within(..);
    for request in [
        null_value,
        resource_twice,
        configs::edit(topic.resource(), &[good, good]),
        configs::edit((BROKER_RESOURCE, "77"), &[(SET, "log.roll.ms", "5000")]),
        configs::edit((BROKER_RESOURCE, "one"), &[(SET, "log.roll.ms", "5000")]),
        configs::edit((99, "x"), &[good]),
    ] {
        let refusal = client.try_edit(&request).map_err(|(code, _)| code);
        assert_eq!(refusal, Err(Code::InvalidRequest), "{request:?}");
    }
}

#[test]
fn each_resource_has_its_own_outcome() {
    let (_target, mut client) = Target::start();
    let (topic, missing) = (client.create_topic(1, &[]), Topic::missing());
    let edits = [(SET, "segment.ms", "5000")];
    let mut request = configs::edit(missing.resource(), &edits);
    request
        .resources
        .extend(configs::edit(topic.resource(), &edits).resources);
    let results = client.call(&request).responses;
    let outcomes: Vec<_> = (results.iter())
        .map(|result| {
            (
                result.resource_type,
                &*result.resource_name,
                outcome(result.error_code, ()),
            )
        })
        .collect();
    assert_eq!(
        outcomes,
        [
            (
                TOPIC_RESOURCE,
                &*missing.name,
                Err(Code::UnknownTopicOrPartition)
            ),
            (TOPIC_RESOURCE, &*topic.name, Ok(()))
        ]
    );
    client.expect_setting(topic.resource(), "segment.ms", "5000", source::TOPIC);
}

#[test]
fn a_broker_setting_that_is_fixed_or_invalid_is_refused_by_name() {
    let (_target, mut client) = Target::start();
    // Kafka keeps INVALID_CONFIG for the settings of topics.
    let expected = if crate::support::is_outside() {
        Code::InvalidRequest
    } else {
        Code::InvalidConfig
    };
    for resource in [THIS_BROKER, CLUSTER] {
        for (key, value) in [
            ("auto.create.topics.enable", "false"),
            ("log.retention.hours", "1"),
            ("log.retention.ms", "soon"),
        ] {
            let (code, message) = client
                .try_edit(&configs::edit(resource, &[(SET, key, value)]))
                .unwrap_err();
            assert_eq!(code, expected, "{key}: {message}");
            assert!(message.contains(key), "{message}");
        }
    }
    let mut is_read_only = |key| client.setting(THIS_BROKER, key).unwrap().read_only;
    assert!(is_read_only("auto.create.topics.enable") && !is_read_only("log.retention.ms"));
}

/// The key is one that no other test reads, since they may share the broker.
#[test]
fn the_strongest_level_decides_and_the_others_are_its_synonyms() {
    const KEY: &str = "delete.retention.ms";
    const BROKER_KEY: &str = "log.cleaner.delete.retention.ms";
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let levels = [
        (CLUSTER, BROKER_KEY, "3000", source::CLUSTER),
        (THIS_BROKER, BROKER_KEY, "2000", source::BROKER),
        (topic.resource(), KEY, "1000", source::TOPIC),
    ];
    let mut expected = vec![(BROKER_KEY, "86400000", source::DEFAULT)];
    for (resource, key, value, source) in levels {
        client.edit(resource, &[(SET, key, value)]);
        client.expect_setting(topic.resource(), KEY, value, source);
        client.expect_setting(resource, key, value, source);
        expected.insert(0, (key, value, source));
        let synonyms = client.setting(topic.resource(), KEY).unwrap().synonyms;
        let synonyms = (synonyms.iter())
            .map(|level| (&*level.name, level.value.as_deref().unwrap(), level.source));
        assert_eq!(Vec::from_iter(synonyms), expected);
    }
    client.expect_setting(CLUSTER, BROKER_KEY, "3000", source::CLUSTER);
    assert_eq!(client.setting(CLUSTER, "log.retention.ms"), None);
    for ((resource, key, ..), (_, value, source)) in levels.into_iter().rev().zip(&expected[1..]) {
        client.edit(resource, &[(DELETE, key, "")]);
        client.expect_setting(topic.resource(), KEY, value, *source);
    }
    assert_eq!(client.setting(CLUSTER, BROKER_KEY), None);
}

#[test]
fn settings_that_applications_and_kafka_streams_give_are_taken() {
    let (_target, mut client) = Target::start();
    let settings = [
        ("cleanup.policy", "compact,delete"),
        ("file.delete.delay.ms", "10000"),
        ("flush.messages", "1"),
        ("flush.ms", "1000"),
        ("message.timestamp.type", "CreateTime"),
        ("min.insync.replicas", "1"),
        ("preallocate", "false"),
        ("remote.storage.enable", "false"),
        ("retention.ms", "-1"),
        ("segment.bytes", "52428800"),
        ("segment.index.bytes", "52428800"),
        ("segment.jitter.ms", "1000"),
        ("unclean.leader.election.enable", "false"),
    ];
    let topic = client.create_topic(1, &settings);
    for (key, value) in settings {
        client.expect_setting(topic.resource(), key, value, source::TOPIC);
    }
}
