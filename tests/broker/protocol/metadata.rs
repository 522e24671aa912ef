//! Which topics Metadata reports, and which it creates.

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;

use crate::support::{Code, Target, Topic, batch, outcome, request, unique_name, wait_until};

#[test]
fn null_means_all_topics_and_empty_means_none_except_in_version_0() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let cases = [
        (0, Some(vec![]), true),
        (1, Some(vec![]), false),
        (1, None, true),
        (12, Some(vec![]), false),
        (12, None, true),
    ];
    for (version, topics, means_all) in cases {
        let listed = client
            .call_at(version, &MetadataRequest::default().with_topics(topics))
            .topics;
        let found = listed
            .iter()
            .any(|listed| listed.name.as_ref().unwrap().as_str() == topic.name);
        assert_eq!(
            (found, listed.is_empty()),
            (means_all, !means_all),
            "version {version}"
        );
    }
}

#[test]
fn topics_are_found_by_id() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let mut name_of = |topic: &Topic| {
        let by_id = MetadataRequestTopic::default()
            .with_name(None)
            .with_topic_id(topic.id);
        let found = client
            .call(&request::metadata(&[]).with_topics(Some(vec![by_id])))
            .topics
            .remove(0);
        assert_eq!(found.topic_id, topic.id);
        outcome(found.error_code, found.name.map(|name| name.to_string()))
    };
    assert_eq!(name_of(&topic), Ok(Some(topic.name.clone())));
    assert_eq!(name_of(&Topic::missing()), Err(Code::UnknownTopicId));
}

#[test]
fn a_missing_topic_is_created_only_when_the_client_allows_it() {
    let (_target, mut client) = Target::start();
    let (refused, allowed) = (unique_name(), unique_name());
    assert_eq!(
        client.describe(&refused),
        Err(Code::UnknownTopicOrPartition)
    );

    client.call(&request::metadata_creating(&[&allowed]));
    wait_until("the topic is created", || client.describe(&allowed).is_ok());
    let described = client.describe(&allowed).unwrap();
    assert_eq!(described.partitions.len(), 1);
    let topic = Topic {
        name: allowed,
        id: described.topic_id,
    };
    client.expect_soon("it takes records", |client| {
        client.produce(&topic, 0, &batch::counted(1)) == Ok(0)
    });
    assert_eq!(
        client.describe(&refused),
        Err(Code::UnknownTopicOrPartition)
    );
}

#[test]
fn clients_racing_to_create_a_topic_get_the_same_one() {
    let (target, mut client) = Target::start();
    let name = unique_name();
    let mut racers: Vec<_> = (0..2 * Target::SHARDS).map(|_| target.connect()).collect();
    for racer in &mut racers {
        racer.send(&request::metadata_creating(&[&name]));
    }
    let answers: Vec<_> = racers
        .iter_mut()
        .map(|racer| racer.receive::<MetadataRequest>().topics.remove(0))
        .collect();
    wait_until("the topic is created", || client.describe(&name).is_ok());
    let id = client.describe(&name).unwrap().topic_id;
    for answer in answers {
        match outcome(answer.error_code, answer.topic_id) {
            Ok(given) => assert_eq!(given, id),
            Err(code) => assert!(code.is_retriable(), "{code:?}"),
        }
    }
}

#[test]
fn a_bad_name_fails_alone() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let response = client.call(&request::metadata_creating(&["no spaces", &topic.name]));
    let result = |name: &str| {
        let mut topics = response.topics.iter();
        let found = topics
            .find(|topic| topic.name.as_ref().unwrap().as_str() == name)
            .unwrap();
        outcome(found.error_code, found.partitions.len())
    };
    assert_eq!(result("no spaces"), Err(Code::InvalidTopicException));
    assert_eq!(result(&topic.name), Ok(1));
}
