//! Hot partitions move between shards, and connections after their data, unnoticed by clients.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;

use crate::support::{
    Broker, Client, KIB, Session, Setup, Stored, Topic, batch, request, wait_until,
};

const IN_FLIGHT: usize = 16;

fn eager() -> Setup {
    Setup::new(2).set("shard.balance.interval.ms", 20)
}

/// Any error, or an offset out of turn, fails it.
fn produce_until(
    mut client: Client,
    topic: &Topic,
    partition: i32,
    is_over: &AtomicBool,
) -> Vec<Bytes> {
    let (mut sent, mut acknowledged) = (Vec::new(), 0);
    while !is_over.load(Relaxed) || acknowledged < sent.len() {
        while !is_over.load(Relaxed) && sent.len() < acknowledged + IN_FLIGHT {
            let batch = batch::sized(sent.len(), 4 * KIB);
            client.send(&request::produce(topic, [(partition, batch.clone())]));
            sent.push(batch);
        }
        if acknowledged < sent.len() {
            assert_eq!(client.receive_offset(), Ok(acknowledged as i64));
            acknowledged += 1;
        }
    }
    sent
}

/// A lost wake-up fails it, since its fetches would outwait the client. Partition 0 is read
/// in a session.
fn consume_until(client: Client, topic: &Topic, partition: i32, is_over: &AtomicBool) {
    let (mut session, mut offset) = (Session::open(client, topic, 1), 0);
    while !is_over.load(Relaxed) {
        let poll = request::long_poll(topic, [(partition, offset)]);
        let fetched = match partition {
            0 => session.call(poll).unwrap(),
            _ => session.client.fetch_with(&poll),
        };
        for stored in fetched.iter().flat_map(|it| Stored::in_reply(it).unwrap()) {
            assert_eq!(stored.base_offset(), offset);
            offset += 1;
        }
    }
}

#[test]
fn hot_partitions_that_share_a_shard_part_without_an_error_and_outlast_a_kill() {
    /// Also when the wait fails.
    struct EndsLoad<'a>(&'a AtomicBool);

    impl Drop for EndsLoad<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (setup, hot) = (eager(), [0, 2, 4, 6]);
    let broker = setup.start();
    let topic = &broker.connect().create_topic(8, &[]);
    let is_over = &AtomicBool::new(false);
    let logs = std::thread::scope(|scope| {
        let producers = hot.map(|partition| {
            let (writer, reader) = (broker.connect(), broker.connect());
            scope.spawn(move || consume_until(reader, topic, partition, is_over));
            scope.spawn(move || produce_until(writer, topic, partition, is_over))
        });
        let end = EndsLoad(is_over);
        wait_until("the other shard has taken records", || {
            (broker.metric("ringmill_appended_records_total").iter()).all(|count| *count > 200)
        });
        drop(end);
        let mut logs = producers.map(|producer| producer.join().unwrap());
        // One more wakes each reader.
        for (partition, log) in hot.into_iter().zip(&mut logs) {
            log.extend(broker.connect().fill(topic, partition, 1, 10));
        }
        logs
    });
    assert!(broker.metric_total("ringmill_partitions_moved_total") > 0);
    let check = |broker: &Broker| {
        for (partition, sent) in hot.iter().zip(&logs) {
            broker.connect().assert_log(topic, *partition, sent);
        }
    };
    check(&broker);
    broker.kill();
    check(&setup.start());
}

#[test]
fn a_connection_joins_its_partition_and_keeps_its_fetch_session() {
    let broker = eager().start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[]);
    assert_eq!(broker.metric("ringmill_connections"), [1, 0]);
    let (mut session, mut offset) = (Session::open(client, &topic, 2), 0);
    let mut write_and_read = |count| {
        for _ in 0..count {
            assert_eq!(
                session.client.produce(&topic, 1, &batch::counted(1)),
                Ok(offset)
            );
            assert!(
                session
                    .counts(request::fetch(&topic, [(1, offset)]))
                    .contains(&(1, 1))
            );
            offset += 1;
        }
    };
    wait_until("it has moved", || {
        write_and_read(50);
        broker.metric("ringmill_connections") == [0, 1]
    });
    assert_eq!(broker.metric("ringmill_fetch_sessions"), [0, 1]);
    assert_eq!(broker.metric("ringmill_connections_moved_total"), [0, 1]);
    // The partition that it did not name again is still in the session.
    broker.connect().fill(&topic, 0, 1, 100);
    assert!(
        session
            .counts(request::fetch(&topic, [(1, offset)]))
            .contains(&(0, 1))
    );
}
