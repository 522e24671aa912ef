//! Broker settings take effect, and topic settings that we lack are refused.

use crate::support::request::{self, BROKER_RESOURCE, TOPIC_RESOURCE};
use crate::support::{Client, Code, KIB, MIB, NODE_ID, Setup, Stored, batch, outcome, wait_until};

#[test]
fn broker_settings_are_the_defaults_of_topics() {
    let broker = Setup::new(2)
        .set("num.partitions", 3)
        .set("max.message.bytes", 2000)
        .start();
    let mut client = broker.connect();
    assert_eq!(
        client
            .settings(BROKER_RESOURCE, &NODE_ID.to_string())
            .unwrap()["num.partitions"],
        "3"
    );
    client.call(&request::metadata_creating(&["automatic"]));
    wait_until("the topic is created", || {
        client.describe("automatic").is_ok()
    });
    assert_eq!(client.describe("automatic").unwrap().partitions.len(), 3);

    let inheriting = client.create_topic(-1, &[]);
    let overriding = client.create_topic(1, &[("max.message.bytes", "9000")]);
    let settings = client.settings(TOPIC_RESOURCE, &inheriting.name).unwrap();
    assert_eq!(
        (&*settings["max.message.bytes"], &*settings["durability"]),
        ("2000", "synced")
    );
    assert_eq!(
        client.produce(&inheriting, 2, &batch::sized(0, 3000)),
        Err(Code::MessageTooLarge)
    );
    assert_eq!(
        client.produce(&overriding, 0, &batch::sized(0, 3000)),
        Ok(0)
    );
}

#[test]
fn automatic_creation_and_deletion_can_be_turned_off() {
    let setup = Setup::new(1)
        .set("auto.create.topics.enable", false)
        .set("delete.topic.enable", false);
    let broker = setup.start();
    let mut client = broker.connect();
    let described = client
        .call(&request::metadata_creating(&["automatic"]))
        .topics
        .remove(0);
    assert_eq!(
        outcome(described.error_code, ()),
        Err(Code::UnknownTopicOrPartition)
    );
    let topic = client.create_topic(1, &[]);
    assert_eq!(
        client.delete_topic(&topic),
        Err(Code::TopicDeletionDisabled)
    );
    assert!(client.describe(&topic.name).is_ok());
    assert!(client.describe("automatic").is_err());
}

#[test]
fn topic_settings_that_would_not_work_are_refused_by_name() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    for setting in [
        ("cleanup.policy", "compress"),
        ("min.cleanable.dirty.ratio", "1.5"),
        ("durability", "never"),
        ("segment.bytes", "1023"),
    ] {
        let refused = client
            .call(&request::create_topic("t", 1, &[setting]))
            .topics
            .remove(0);
        assert_eq!(
            outcome(refused.error_code, ()),
            Err(Code::InvalidConfig),
            "{setting:?}"
        );
        assert!(
            refused.error_message.unwrap().contains(setting.0),
            "{setting:?}"
        );
    }
}

#[test]
fn fetch_max_bytes_caps_what_a_client_asks_for() {
    let broker = Setup::new(1).set("fetch.max.bytes", 100 * KIB).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    client.fill(&topic, 0, 10, 30 * KIB);
    let replies = client.fetch_with(&request::fetch_limited(&topic, [(0, 0)], MIB, MIB));
    assert_eq!(Stored::in_reply(&replies[0]).unwrap().len(), 3);
}

#[test]
fn connections_over_the_limit_are_not_served_until_one_leaves() {
    let broker = Setup::new(2).set("max.connections", 4).start();
    let served = |client: &mut Client| {
        client.try_send(&request::api_versions()).is_ok()
            && !client.stays_silent()
            && !client.is_closed()
    };
    let mut clients: Vec<_> = (0..4).map(|_| broker.connect()).collect();
    for client in &mut clients {
        client.ping();
    }
    assert!(!served(&mut broker.connect()));
    clients.pop();
    wait_until("there is room again", || served(&mut broker.connect()));
}

#[test]
fn an_idle_connection_is_closed_but_one_that_waits_for_records_is_not() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let topic = broker.connect().create_topic(1, &[]);
    broker.stop();

    let broker = setup.set("connections.max.idle.ms", 1000).start();
    let mut waiting = broker.connect();
    waiting.send(&request::long_poll(&topic, [(0, 0)]));
    assert!(broker.connect().is_closed());
    assert!(waiting.stays_silent());
}

#[test]
fn a_consumer_that_stops_reading_is_dropped_after_the_stall_time() {
    let broker = Setup::new(1).set("connections.max.stall.ms", 1000).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    client.fill(&topic, 0, 1, 900 * KIB);
    for _ in 0..100 {
        client.send(&request::fetch(&topic, [(0, 0)]));
    }
    broker.wait_for_line("closing connection");
    wait_until("it is gone", || {
        broker.metric_total("ringmill_connections") == 0
    });
}
