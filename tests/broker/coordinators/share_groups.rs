//! What share groups do beyond Kafka's, and across restarts. `tests/clients` compares the rest with Kafka.

use kafka_protocol::records::Record;
use ringmill::wire::batch::{BatchBuilder, Compression};
use ringmill::wire::messages::*;
use ringmill::wire::{ErrorCode, Uuid};

use crate::support::batch::now_ms;
use crate::support::{Broker, Client, Setup, Topic, wait_until};

const GROUP: &str = "workers";
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;

struct Member {
    client: Client,
    topic_id: Uuid,
    epoch: i32,
}

fn setup() -> Setup {
    Setup::new(2).set("group.share.min.record.lock.duration.ms", 1000)
}

fn create_group(client: &mut Client, topic: &Topic, settings: &[(&str, &str)]) {
    let settings = settings
        .iter()
        .chain(&[("share.auto.offset.reset", "earliest")]);
    let configs = settings.map(|(name, value)| AlterableConfig {
        name: name.to_string(),
        value: Some(value.to_string()),
    });
    let resource = AlterConfigsResource {
        resource_type: 32,
        resource_name: GROUP.into(),
        configs: configs.collect(),
    };
    let request = AlterConfigsRequest {
        resources: vec![resource],
        validate_only: false,
    };
    wait_until("the group has its settings", || {
        client.call_newest(&request).responses[0].error_code == ErrorCode::NONE
    });
    let find = FindCoordinatorRequest {
        coordinator_keys: vec![GROUP.into()],
        ..Default::default()
    };
    let join = ShareGroupHeartbeatRequest {
        group_id: GROUP.into(),
        member_id: "m".into(),
        subscribed_topic_names: Some(vec![topic.name.clone()]),
        ..Default::default()
    };
    wait_until("the group exists", || {
        client.call_newest(&find);
        client.call_newest(&join).error_code == ErrorCode::NONE
    });
    client.call_newest(&ShareGroupHeartbeatRequest {
        member_epoch: -1,
        ..join
    });
}

/// Each record has a key, and perhaps the text of a delay.
fn write(client: &mut Client, topic: &Topic, partition: i32, records: &[(&str, Option<&str>)]) {
    let mut batch = BatchBuilder::new(Compression::Lz4);
    for (key, due) in records {
        let header = due.map(|it| (&b"ringmill-deliver-at"[..], Some(it.as_bytes())));
        batch.push(
            now_ms(),
            Some(key.as_bytes()),
            Some(b"work"),
            header.as_slice(),
        );
    }
    client.produce(topic, partition, &batch.finish()).unwrap();
}

impl Member {
    fn new(broker: &Broker, topic: &Topic) -> Self {
        Self {
            client: broker.connect(),
            topic_id: Uuid(topic.id.into_bytes()),
            epoch: 0,
        }
    }

    fn topics(
        &self,
        partition_index: i32,
        acknowledgement_batches: Vec<AcknowledgementBatch>,
    ) -> Vec<ShareTopic> {
        vec![ShareTopic {
            topic_id: self.topic_id,
            partitions: vec![ShareTopicPartition {
                partition_index,
                acknowledgement_batches,
            }],
        }]
    }

    /// Offsets, each with its delivery count.
    fn fetch_from(&mut self, partition: i32, max_wait_ms: i32) -> Vec<(i64, i16)> {
        let reply = self.client.call_newest(&ShareFetchRequest {
            group_id: Some(GROUP.into()),
            member_id: Some("m".into()),
            share_session_epoch: self.epoch,
            topics: self.topics(partition, Vec::new()),
            max_wait_ms,
            min_bytes: 1,
            max_records: 500,
            ..Default::default()
        });
        assert_eq!(reply.error_code, ErrorCode::NONE);
        self.epoch += 1;
        let acquired = reply
            .responses
            .iter()
            .flat_map(|it| &it.partitions)
            .flat_map(|it| &it.acquired_records);
        acquired
            .flat_map(|it| {
                (it.first_offset..=it.last_offset).map(|offset| (offset, it.delivery_count))
            })
            .collect()
    }

    fn next(&mut self) -> Vec<(i64, i16)> {
        let mut found = Vec::new();
        wait_until("records come", || {
            found = self.fetch_from(0, 500);
            !found.is_empty()
        });
        found
    }

    fn say(&mut self, offset: i64, verdict: i8) -> ErrorCode {
        let batch = AcknowledgementBatch {
            first_offset: offset,
            last_offset: offset,
            acknowledge_types: vec![verdict],
        };
        let reply = self.client.call_newest(&ShareAcknowledgeRequest {
            group_id: Some(GROUP.into()),
            member_id: Some("m".into()),
            share_session_epoch: self.epoch,
            topics: self.topics(0, vec![batch]),
            is_renew_ack: false,
        });
        self.epoch += 1;
        reply
            .responses
            .first()
            .map_or(reply.error_code, |it| it.partitions[0].error_code)
    }
}

fn start(setup: &Setup, settings: &[(&str, &str)]) -> (Broker, Client, Topic, Member) {
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    create_group(&mut client, &topic, settings);
    let member = Member::new(&broker, &topic);
    (broker, client, topic, member)
}

#[test]
fn a_key_waits_for_its_earlier_record_through_a_backoff_and_a_crash() {
    let setup = setup();
    let (broker, mut client, topic, mut member) = start(
        &setup,
        &[("share.ordering", "key"), ("share.retry.backoff.ms", "300")],
    );
    write(
        &mut client,
        &topic,
        0,
        &[("a", None), ("a", None), ("b", None), ("b", None)],
    );
    assert_eq!(member.next(), [(0, 1), (2, 1)]);
    let released_at = now_ms();
    assert_eq!(member.say(0, RELEASE), ErrorCode::NONE);
    assert_eq!(member.next(), [(0, 2)]);
    assert!(now_ms() >= released_at + 300);
    assert_eq!(member.say(2, ACCEPT), ErrorCode::NONE);
    broker.kill();

    let broker = setup.start();
    let (mut member, mut found) = (Member::new(&broker, &topic), Vec::new());
    while found.len() < 2 {
        found.extend(member.next());
    }
    found.sort_unstable();
    assert_eq!(found, [(0, 3), (3, 1)]);
    assert_eq!(member.say(0, REJECT), ErrorCode::NONE);
    assert_eq!(member.next(), [(1, 1)]);
}

#[test]
fn a_delay_outlasts_a_crash_and_holds_up_no_other_record() {
    let setup = setup();
    let (broker, mut client, topic, mut member) = start(&setup, &[]);
    let (soon, never) = (now_ms() + 3000, i64::MAX.to_string());
    write(
        &mut client,
        &topic,
        0,
        &[("a", Some(&never)), ("a", Some("tomorrow")), ("a", None)],
    );
    assert_eq!(member.next(), [(1, 1), (2, 1)]);
    assert_eq!(
        broker.metric_total("ringmill_share_invalid_delays_total"),
        1
    );
    assert_eq!(
        [1, 2].map(|it| member.say(it, ACCEPT)),
        [ErrorCode::NONE; 2]
    );
    write(
        &mut client,
        &topic,
        0,
        &[("a", Some(&format!(" {soon}\r\n")))],
    );
    broker.kill();

    let broker = setup.start();
    assert_eq!(Member::new(&broker, &topic).next(), [(3, 1)]);
    assert!(now_ms() >= soon);
    let shown = broker.http_json("GET /groups/workers", "").unwrap();
    assert_eq!(
        [
            &shown["lag"],
            &shown["offsets"][0]["delayed"],
            &shown["offsets"][0]["committed_offset"]
        ],
        [2, 1, 0]
    );
}

#[test]
fn a_lock_ends_with_its_time_or_its_connection() {
    let (broker, mut client, topic, mut slow) =
        start(&setup(), &[("share.record.lock.duration.ms", "1000")]);
    write(&mut client, &topic, 0, &[("a", None)]);
    assert_eq!(slow.next(), [(0, 1)]);
    let mut other = Member::new(&broker, &topic);
    assert_eq!(other.next(), [(0, 2)]);
    assert_eq!(slow.say(0, ACCEPT), ErrorCode::INVALID_RECORD_STATE);
    assert_eq!(slow.say(0, 9), ErrorCode::INVALID_REQUEST);
    create_group(&mut client, &topic, &[]);
    write(&mut client, &topic, 0, &[("a", None)]);
    wait_until("it holds the second record", || {
        other.next().contains(&(1, 1))
    });
    drop(other);
    let began = now_ms();
    wait_until("that is released", || slow.next().contains(&(1, 2)));
    assert!(now_ms() < began + 29_000, "its lock merely expired");

    slow.epoch += 1;
    assert_eq!(slow.say(1, ACCEPT), ErrorCode::INVALID_SHARE_SESSION_EPOCH);
    assert_eq!(
        Member {
            epoch: 1,
            ..Member::new(&broker, &topic)
        }
        .say(1, ACCEPT),
        ErrorCode::SHARE_SESSION_NOT_FOUND
    );
}

#[test]
fn retention_overtakes_a_group() {
    let (_broker, mut client, topic, mut member) = start(&setup(), &[]);
    write(&mut client, &topic, 0, &[("a", None); 3]);
    assert_eq!(member.next().len(), 3);
    write(&mut client, &topic, 0, &[("a", None); 3]);
    assert_eq!(member.say(1, RELEASE), ErrorCode::NONE);
    client.delete_records(&topic, 0, 5).unwrap();
    assert_eq!(member.next(), [(5, 1)]);
    assert_eq!(member.say(0, ACCEPT), ErrorCode::NONE);
}

#[test]
fn a_rejected_record_waits_for_its_dead_letter_topic() {
    let (broker, mut client, topic, mut member) = start(
        &setup(),
        &[("errors.deadletterqueue.topic.name", "dlq.late")],
    );
    write(&mut client, &topic, 0, &[("a", None)]);
    assert_eq!(
        (member.next(), member.say(0, REJECT)),
        (vec![(0, 1)], ErrorCode::NONE)
    );
    broker.wait_for_line("records wait for the dead-letter topic: it does not exist");
    let lag = || broker.http_json("GET /groups/workers", "").unwrap()["lag"].clone();
    assert_eq!(lag(), 1);
    assert_eq!(
        broker.metric_total("ringmill_share_dead_letters_waiting"),
        1
    );
    let letters = client
        .create_named(
            "dlq.late",
            1,
            &[("errors.deadletterqueue.group.enable", "true")],
        )
        .unwrap();
    wait_until("it is settled", || lag() == 0);
    let found: Vec<Record> = client.read_log(&letters, 0)[0].records();
    assert_eq!(
        (found.len(), &found[0].value, found[0].headers.len()),
        (1, &None, 6)
    );
}

#[test]
fn a_partition_that_is_added_later_is_read_from_its_start() {
    let (_broker, mut client, topic, mut member) = start(&setup(), &[]);
    write(&mut client, &topic, 0, &[("a", None)]);
    member.next();
    let reset = AlterConfigsResource {
        resource_type: 32,
        resource_name: GROUP.into(),
        configs: Vec::new(),
    };
    client.call_newest(&AlterConfigsRequest {
        resources: vec![reset],
        validate_only: false,
    });
    let grow = CreatePartitionsTopic {
        name: topic.name.clone(),
        count: 2,
        assignments: None,
    };
    client.call_newest(&CreatePartitionsRequest {
        topics: vec![grow],
        timeout_ms: 30_000,
        ..Default::default()
    });
    write(&mut client, &topic, 1, &[("a", None)]);
    wait_until("its record comes", || member.fetch_from(1, 500) == [(0, 1)]);
}
