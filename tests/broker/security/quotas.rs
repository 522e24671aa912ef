use std::time::{Duration, Instant};

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};

use super::*;
use crate::support::{KIB, Topic, batch, request};

const RATE: usize = 100 * KIB;

impl Client {
    pub fn set_quota(
        &mut self,
        (kind, name): (&str, Option<&str>),
        key: &str,
        rate: f64,
    ) -> Result<(), Code> {
        let entity = EntityData::default()
            .with_entity_type(text(kind))
            .with_entity_name(name.map(text));
        let op = OpData::default()
            .with_key(text(key))
            .with_value(rate)
            .with_remove(rate == 0.0);
        let entry = EntryData::default()
            .with_entity(vec![entity])
            .with_ops(vec![op]);
        let reply = self.call(&AlterClientQuotasRequest::default().with_entries(vec![entry]));
        outcome(reply.entries[0].error_code, ())
    }

    fn throttle_after(&mut self, topic: &Topic, bytes: usize) -> Duration {
        let reply = self.call(&request::produce(topic, [(0, batch::sized(0, bytes))]));
        assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
        Duration::from_millis(reply.throttle_time_ms as u64)
    }
}

#[test]
fn a_producer_is_told_to_pause_and_is_not_read_meanwhile() {
    let broker = guarded_broker();
    let (mut admin, mut ann) = (broker.connect_as("admin"), broker.connect_as("ann"));
    let topic = admin.create_named("t", 1, &[]).unwrap();
    admin.allow_only(&[(WRITE, TOPIC, "t")]);
    admin
        .set_quota(("user", Some("ann")), "producer_byte_rate", RATE as f64)
        .unwrap();

    let began = Instant::now();
    let told = ann.throttle_after(&topic, RATE * 3 / 2);
    assert!((500..520).contains(&told.as_millis()), "{told:?}");
    assert_eq!(admin.throttle_after(&topic, 5 * RATE), Duration::ZERO);
    ann.ping();
    assert!(began.elapsed() >= told);

    // Her connections share the quota, whatever their shards.
    let mut others = [(); 2].map(|()| broker.connect_as("ann"));
    let told = others
        .each_mut()
        .map(|it| it.throttle_after(&topic, 9 * RATE));
    assert!(told[1] > Duration::from_secs(10), "{told:?}");
    admin
        .set_quota(("user", Some("ann")), "producer_byte_rate", 0.0)
        .unwrap();
    assert_eq!(ann.throttle_after(&topic, 5 * RATE), Duration::ZERO);
}

#[test]
fn a_consumer_gets_its_rate_by_every_door() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let sent = client.fill(&topic, 0, 20, RATE / 10);
    client
        .set_quota(("client-id", None), "consumer_byte_rate", RATE as f64)
        .unwrap();
    // One second's worth may come at once.
    let at_least = Duration::from_millis(900);

    let began = Instant::now();
    client.assert_log(&topic, 0, &sent);
    client.ping();
    assert!(began.elapsed() >= at_least);
    let began = Instant::now();
    broker
        .http_json(&format!("GET /topics/{}/consume?limit=20", topic.name), "")
        .unwrap();
    assert!(began.elapsed() >= at_least);
    assert!(broker.metric_total("ringmill_throttled_requests_total") >= 2);
}

#[test]
fn quotas_that_would_not_work_are_refused() {
    let broker = Setup::new(1).start();
    for (kind, key, rate) in [
        ("user", "connection_creation_rate", 50.0),
        ("ip", "producer_byte_rate", 50.0),
        ("user", "producer_byte_rate", -1.0),
        ("user", "producer_byte_rate", 0.5),
        ("user", "producer_byte_rate", f64::NAN),
        ("user", "producer_byte_rate", f64::INFINITY),
    ] {
        assert_eq!(
            broker.connect().set_quota((kind, None), key, rate),
            Err(Code::InvalidRequest)
        );
    }
}

#[test]
fn a_quota_of_any_type_can_be_removed_though_it_was_never_set() {
    let broker = Setup::new(1).start();
    for (kind, key) in [
        ("user", "request_percentage"),
        ("user", "controller_mutation_rate"),
        ("ip", "connection_creation_rate"),
    ] {
        broker.connect().set_quota((kind, None), key, 0.0).unwrap();
    }
}

#[test]
fn a_client_that_takes_too_much_of_a_shards_time_is_throttled() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    client
        .set_quota(("client-id", None), "request_percentage", 0.001)
        .unwrap();
    let mut throttles = (0..100).map(|_| {
        client
            .call(&request::metadata_creating(&[]))
            .throttle_time_ms
    });
    assert!(throttles.find(|it| *it > 0).is_some_and(|it| it <= 1000));
}

#[test]
fn partitions_beyond_the_mutation_rate_are_refused_or_for_old_clients_delay_the_next_request() {
    let broker = Setup::new(1).start();
    broker
        .connect()
        .set_quota(("client-id", None), "controller_mutation_rate", 0.1)
        .unwrap();
    let create = |version, name, partitions| {
        let reply = broker
            .connect()
            .call_at(version, &request::create_topic(name, partitions, &[]));
        (
            outcome(reply.topics[0].error_code, ()),
            reply.throttle_time_ms > 0,
        )
    };
    assert_eq!(
        create(7, "not valid", 50),
        (Err(Code::InvalidTopicException), false)
    );
    assert_eq!(create(7, "burst", 50), (Ok(()), true));
    assert_eq!(
        create(7, "refused", 1),
        (Err(Code::ThrottlingQuotaExceeded), true)
    );
    assert_eq!(create(5, "old", 1), (Ok(()), true));
}

#[test]
fn an_address_that_connects_too_often_is_refused() {
    let broker = Setup::new(1).start();
    let mut admin = broker.connect();
    admin
        .set_quota(("ip", Some("127.0.0.1")), "connection_creation_rate", 1.0)
        .unwrap();
    let _flood = Vec::from_iter((0..40).map(|_| broker.connect()));
    broker.wait_for_line("connection_creation_rate");
    admin
        .set_quota(("ip", Some("127.0.0.1")), "connection_creation_rate", 0.0)
        .unwrap();
    broker.connect().ping();
}
