//! What an archive holds: some of all that is stored, the last of it only in the journals.

use bytes::Bytes;
use kafka_protocol::messages::{DescribeClientQuotasRequest, GroupId, TransactionalId};

use crate::coordinators::transactions::{abort_many, is_aborts_file};
use crate::support::configs::{CLUSTER, SET, source};
use crate::support::group::{ClassicMember, Consumer, commit};
use crate::support::transaction::Transactor;
use crate::support::{Batch, Broker, Client, Code, KIB, Setup, Topic, request, wait_until};

const FIRST_TIMESTAMP: i64 = 1_700_000_000_000;
const START: i32 = 3;
/// The batches of `plain` before a clean stop, and before the kill that follows.
const ENDS: [i32; 2] = [40, 44];

/// Long enough to get index entries, and plain enough to keep the archive small.
fn batch(producer_id: i64, offset: i32) -> Bytes {
    let value = format!("{offset:04}").repeat(4 * KIB);
    (Batch::of([value.into()]).timestamps([FIRST_TIMESTAMP + i64::from(offset)]))
        .producer(producer_id, 0, offset)
        .encode()
}

fn triple(producer_id: i64, sequence: i32) -> Bytes {
    (Batch::counted(3).timestamps([FIRST_TIMESTAMP; 3]))
        .producer(producer_id, 0, sequence)
        .encode()
}

fn group(client: &mut Client, name: &'static str) -> GroupId {
    let group = GroupId(name.into());
    client.await_coordinator(&group);
    group
}

fn transactor(name: &'static str) -> Transactor {
    let mut transactor = Transactor::unknown(true);
    transactor.id = TransactionalId(name.into());
    transactor
}

pub fn write(setup: &Setup) {
    let broker = setup.start().with_user("ann");
    broker.administer("acl add ann write --topic plain");
    let client = &mut broker.connect_as("admin");
    (client.set_quota(("user", Some("ann")), "producer_byte_rate", 5e6)).unwrap();
    client.edit(CLUSTER, &[(SET, "log.retention.ms", "-1")]);
    let gone = client.create_named("gone", 1, &[]).unwrap();
    client.delete_topic(&gone).unwrap();
    let plain = (client.create_named("plain", 2, &[("segment.bytes", "300000")])).unwrap();
    let producer_id = client.new_producer_id();
    for offset in 0..ENDS[0] {
        (client.produce(&plain, 0, &batch(producer_id, offset))).unwrap();
    }
    (client.produce(&plain, 1, &triple(producer_id, 0))).unwrap();
    client.delete_records(&plain, 0, START.into()).unwrap();
    write_transactions(setup, &broker, &plain);
    broker.stop();

    let broker = setup.start();
    let client = &mut broker.connect_as("admin");
    let [classic, modern] = ["classic", "modern"].map(|name| group(client, name));
    let mut member = ClassicMember::new(broker.connect_as("admin"), &classic, &plain);
    member.join.session_timeout_ms = 600_000;
    member.found("all").commit(&plain, 7).unwrap();
    client.commit(&commit(&modern, &plain, 1, 2)).unwrap();
    Consumer::new(&modern, &plain).settle(client, 2);
    for offset in ENDS[0]..ENDS[1] {
        (client.produce(&plain, 0, &batch(producer_id, offset))).unwrap();
    }
    broker.kill();
}

fn write_transactions(setup: &Setup, broker: &Broker, plain: &Topic) {
    let client = &mut broker.connect_as("admin");
    let compact = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
    ];
    let compacted = client.create_named("compacted", 1, &compact).unwrap();
    let mixed = client.create_named("mixed", 1, &[]).unwrap();
    let (mut ended, mut open) = (transactor("ended"), transactor("open"));
    ended.init(client).unwrap();
    for value in ["a=1", "b=1", "a=2"] {
        ended.write(client, &compacted, 0, value).unwrap();
    }
    ended.write(client, &mixed, 0, "committed").unwrap();
    let reader = group(client, "exactly-once");
    ended.send_offset(client, &reader, plain, 9).unwrap();
    ended.end(client, true).unwrap();
    abort_many(|| broker.connect_as("admin"), &mixed);
    wait_until("aborts are filed and records compacted", || {
        !setup.files(&mixed, 0, is_aborts_file).is_empty()
            && client.read_settled(&compacted, 0).len() == 2
    });
    open.timeout_ms = 10_000;
    open.init(client).unwrap();
    open.write(client, &mixed, 0, "timed out").unwrap();
}

pub fn check(broker: &Broker) {
    let client = &mut broker.connect_as("admin");
    client.expect_setting(CLUSTER, "log.retention.ms", "-1", source::CLUSTER);
    assert_eq!(client.describe("gone"), Err(Code::UnknownTopicOrPartition));
    let quotas = client.call(&DescribeClientQuotasRequest::default()).entries;
    assert_eq!(quotas.unwrap()[0].values[0].value, 5e6);

    let plain = client.topic("plain");
    client.expect_setting(plain.resource(), "segment.bytes", "300000", source::TOPIC);
    let log = client.read_log(&plain, 0);
    let producer_id = log[0].records()[0].producer_id;
    let sent = Vec::from_iter((START..ENDS[1]).map(|offset| batch(producer_id, offset)));
    client.assert_log(&plain, 0, &sent);
    client.assert_log(&plain, 1, &[triple(producer_id, 0)]);
    let at = FIRST_TIMESTAMP + 30;
    assert_eq!(client.offset_at(&plain, 0, at), Ok((30, at)));
    let first_epoch = log[0].leader_epoch();
    let first_end = client.epoch_end(&plain, first_epoch);
    assert_eq!(first_end, Ok((first_epoch, ENDS[0].into())));
    assert!(client.new_producer_id() > producer_id);

    // Two retries, from each side of the stop, and a new batch.
    let ann = &mut broker.connect_as("ann");
    for offset in [ENDS[0] - 1, ENDS[1] - 1, ENDS[1]] {
        let stored = ann.produce(&plain, 0, &batch(producer_id, offset));
        assert_eq!(stored, Ok(offset.into()));
    }
    for offset in [0, 3] {
        let stored = ann.produce(&plain, 1, &triple(producer_id, offset));
        assert_eq!(stored, Ok(offset.into()));
    }
    let refusal = ann.call(&request::metadata(&["mixed"])).topics[0].error_code;
    assert_eq!(refusal, Code::TopicAuthorizationFailed.code());

    let [compacted, mixed] = ["compacted", "mixed"].map(|name| client.topic(name));
    transactor("ended").await_state(client, "CompleteCommit");
    transactor("open").await_state(client, "CompleteAbort");
    assert_eq!(client.read_settled(&compacted, 0), ["b=1", "a=2"]);
    assert_eq!(client.read_settled(&mixed, 0), ["committed"]);

    for (name, kind, state, partition, offset) in [
        ("classic", "classic", "Stable", 0, 7),
        ("modern", "consumer", "Stable", 1, 2),
        ("exactly-once", "classic", "Empty", 0, 9),
    ] {
        let group = group(client, name);
        client.await_state(&group, kind, state);
        let expected = [((plain.name.clone(), partition), offset)];
        assert_eq!(client.offsets(&group), expected.into());
    }
}
