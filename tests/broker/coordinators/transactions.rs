//! Transactions through kills, compaction, retention and damage.

use std::fs;

use crate::support::transaction::Transactor;
use crate::support::{Batch, Client, Code, LATEST, Setup, Topic, request, wait_until};

pub fn is_aborts_file(name: &str) -> bool {
    name.ends_with(".aborts")
}

/// Many producers abort side by side, which shares their syncs.
pub fn abort_many(connect: impl Fn() -> Client + Sync, topic: &Topic) {
    let abort = || {
        let client = &mut connect();
        let mut producer = Transactor::new(client, true);
        for _ in 0..70 {
            producer.write(client, topic, 0, "aborted").unwrap();
            producer.end(client, false).unwrap();
        }
    };
    std::thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(abort)));
}

#[test]
fn an_open_transaction_survives_a_kill_and_goes_on() {
    let setup = Setup::new(2);
    let broker = setup.start();
    let client = &mut broker.connect();
    let (topic, group) = (client.create_topic(2, &[]), client.new_group());
    let mut producer = Transactor::new(client, true);
    producer.write(client, &topic, 0, "aborted").unwrap();
    producer.end(client, false).unwrap();
    let mut before_the_reply = producer.clone();
    producer.write(client, &topic, 0, "before").unwrap();
    // A marker there would be no record that the coordinator can load.
    let state_log = Topic {
        name: "__transaction_state".into(),
        ..Topic::missing()
    };
    assert_eq!(
        producer.add_at(client, 3, &state_log, 0),
        Err(Code::InvalidTopicException)
    );
    let mut stranger = producer.clone();
    stranger.producer_id.0 += 1000;
    assert_eq!(stranger.write_marker(client, &topic, false, 0), Ok(()));
    assert_eq!(client.end_offset(&topic, 0), 3);
    producer.send_offset(client, &group, &topic, 9).unwrap();
    broker.kill();

    let broker = setup.clone().set("shards", 3).start();
    let client = &mut broker.connect();
    client.await_coordinator(&group);
    assert_eq!(client.committed_offset_at(&topic, 0, LATEST), 2);
    assert_eq!(
        client.stable_offset(&group, &topic),
        Err(Code::UnstableOffsetCommit)
    );
    assert_eq!(before_the_reply.write(client, &topic, 0, "before"), Ok(2));
    for partition in [0, 1] {
        producer.write(client, &topic, partition, "after").unwrap();
    }
    producer.end(client, true).unwrap();
    broker.kill();

    let broker = setup.start();
    let client = &mut broker.connect();
    producer.await_state(client, "CompleteCommit");
    assert_eq!(client.read_settled(&topic, 0), ["before", "after"]);
    assert_eq!(client.read_settled(&topic, 1), ["after"]);
    client.await_coordinator(&group);
    assert_eq!(client.stable_offset(&group, &topic), Ok(9));
}

#[test]
fn aborted_transactions_leave_memory_for_files_that_go_with_their_records() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let client = &mut broker.connect();
    let topics = [0; 2].map(|_| client.create_topic(1, &[]));
    for topic in &topics {
        let mut long = Transactor::new(client, true);
        long.write(client, topic, 0, "kept").unwrap();
        abort_many(|| broker.connect(), topic);
        long.end(client, true).unwrap();
        assert_eq!(client.read_settled(topic, 0), ["kept"]);
        wait_until("a file is written", || {
            setup.files(topic, 0, is_aborts_file).len() == 1
        });
    }
    broker.stop();

    let [sound, damaged] = &topics;
    let file = setup.files(damaged, 0, is_aborts_file).remove(0);
    let mut bytes = fs::read(&file).unwrap();
    bytes[100] ^= 1;
    fs::write(&file, bytes).unwrap();
    let broker = setup.start();
    let client = &mut broker.connect();
    let reply = client.fetch_with(&request::fetch(damaged, [(0, 0)]).with_isolation_level(1));
    assert_eq!(reply[0].error_code, Code::KafkaStorageError.code());
    broker.wait_for_line(file.to_str().unwrap());

    assert_eq!(client.read_settled(sound, 0), ["kept"]);
    client.delete_records(sound, 0, -1).unwrap();
    assert!(setup.files(sound, 0, is_aborts_file).is_empty());
    broker.kill();

    fs::write(setup.partition_dir(damaged, 0).join("accept-loss"), "").unwrap();
    let broker = setup.start();
    assert_eq!(broker.connect().read_settled(damaged, 0), ["kept"]);
}

#[test]
fn compaction_keeps_what_is_committed_or_open_and_removes_the_rest_with_its_markers() {
    let broker = Setup::new(1).set("log.cleaner.backoff.ms", 1).start();
    let client = &mut broker.connect();
    let settings = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
        ("delete.retention.ms", "0"),
    ];
    let topic = client.create_topic(1, &settings);
    let mut producer = Transactor::new(client, true);
    for (value, commits) in [("a=1", true), ("a=2", true), ("a=3", false), ("b=1", true)] {
        producer.write(client, &topic, 0, value).unwrap();
        producer.end(client, commits).unwrap();
    }
    let offsets = |client: &mut Client, topic| {
        let (mut found, mut next) = (Vec::new(), 0);
        while next < client.end_offset(topic, 0) {
            for batch in client.fetch(topic, 0, next).unwrap() {
                found.extend(batch.records().iter().map(|it| it.offset));
                next = batch.next_offset();
            }
        }
        found
    };
    let witness = client.create_topic(1, &settings);
    wait_until("it is compacted", || {
        offsets(client, &topic) == [2, 3, 6, 7]
    });
    producer.write(client, &topic, 0, "b=2").unwrap();
    let mut other = Transactor::new(client, true);
    other.write(client, &witness, 0, "aborted").unwrap();
    other.end(client, false).unwrap();
    wait_until("the cleaner has run", || {
        offsets(client, &witness).is_empty()
    });
    assert_eq!(offsets(client, &topic), [2, 3, 6, 7, 8]);
    assert_eq!(client.read_committed(&topic, 0, 0), ["a=2", "b=1"]);
    producer.end(client, false).unwrap();
    wait_until("it is removed", || offsets(client, &topic) == [2, 3, 6, 7]);
    assert_eq!(client.read_settled(&topic, 0), ["a=2", "b=1"]);
}

#[test]
fn retention_waits_for_an_open_transaction() {
    let setup = Setup::new(1).set("log.retention.check.interval.ms", 1);
    let broker = setup.start();
    let client = &mut broker.connect();
    let topic = client.create_topic(1, &[("retention.bytes", "0"), ("segment.bytes", "1024")]);
    let mut producer = Transactor::new(client, true);
    client
        .produce(&topic, 0, &Batch::of([vec![0; 1000].into()]).encode())
        .unwrap();
    producer.write(client, &topic, 0, "open").unwrap();
    client.fill(&topic, 0, 5, 1000);
    let witness = client.create_topic(1, &[("retention.bytes", "0")]);
    for end in 1..3 {
        client.fill(&witness, 0, 1, 10);
        wait_until("retention has run", || {
            client.start_offset(&witness, 0) == end
        });
    }
    assert_eq!(client.start_offset(&topic, 0), 1);
    producer.end(client, true).unwrap();
    wait_until("all is deleted", || client.start_offset(&topic, 0) == 8);
}

#[test]
fn a_deleted_topic_holds_no_transaction_up_and_an_idle_id_expires() {
    let setup = Setup::new(2)
        .set("transactional.id.expiration.ms", 2000)
        .set(
            "transaction.remove.expired.transaction.cleanup.interval.ms",
            10,
        );
    let broker = setup.start();
    let client = &mut broker.connect();
    let [kept, deleted] = [0; 2].map(|_| client.create_topic(1, &[]));
    let mut producer = Transactor::new(client, true);
    producer.write(client, &kept, 0, "x").unwrap();
    producer.write(client, &deleted, 0, "x").unwrap();
    client.delete_topic(&deleted).unwrap();
    assert_eq!(
        producer.write_marker(client, &kept, true, 0),
        Err(Code::InvalidRequest)
    );
    producer.end(client, true).unwrap();
    assert_eq!(client.read_settled(&kept, 0), ["x"]);
    wait_until("it expires", || producer.describe(client).is_err());
    assert_eq!(
        producer.write(client, &kept, 0, "y"),
        Err(Code::InvalidProducerIdMapping)
    );
}
