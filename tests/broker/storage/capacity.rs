//! Loads larger than the broker's memory.

use std::thread;

use crate::support::{Client, KIB, MIB, Setup, Stored, Topic, batch, request};

const BATCH_BYTES: usize = 500 * KIB;
/// Four times the memory of one shard.
const BATCHES: usize = 512;

/// Streams `count` batches over `partitions` without keeping them.
fn stream(client: &mut Client, topic: &Topic, partitions: usize, count: usize) {
    const IN_FLIGHT: usize = 8;
    for index in 0..count + IN_FLIGHT {
        if index < count {
            let batch = batch::sized(index, BATCH_BYTES);
            client.send(&request::produce(
                topic,
                [((index % partitions) as i32, batch)],
            ));
        }
        if let Some(answered) = index.checked_sub(IN_FLIGHT) {
            assert_eq!(client.receive_offset(), Ok((answered / partitions) as i64));
        }
    }
}

/// Follows one partition of what `stream` writes, waiting for it where need be.
fn follow(client: &mut Client, topic: &Topic, partition: usize, partitions: usize, count: usize) {
    let mut offset = 0;
    while offset < count / partitions {
        let request = request::long_poll(topic, [(partition as i32, offset as i64)]);
        for stored in Stored::in_reply(&client.fetch_with(&request)[0]).unwrap() {
            let record = stored.records().remove(0);
            assert_eq!(record.offset, offset as i64);
            let expected = batch::noise(offset * partitions + partition, BATCH_BYTES);
            assert!(
                record.value == Some(expected),
                "offset {offset} of {partition}"
            );
            offset += 1;
        }
    }
}

#[test]
fn much_more_than_fits_in_memory_is_read_back_live_and_later() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[("segment.bytes", "50000000")]);
    thread::scope(|scope| {
        scope.spawn(|| follow(&mut broker.connect(), &topic, 0, 2, BATCHES));
        stream(&mut client, &topic, 2, BATCHES);
    });
    follow(&mut client, &topic, 1, 2, BATCHES);
    assert!(broker.metric_total("ringmill_fetch_cold_read_bytes_total") > 64 * MIB);
}

#[test]
fn batches_of_several_mebibytes_go_in_and_come_out_whole() {
    let setup = Setup::new(2);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[("max.message.bytes", "8000000")]);
    let logs = [0, 1].map(|partition| {
        let sizes = [100, 5 * MIB, 100, 3 * MIB + 1];
        let sent = sizes
            .map(|size| client.fill(&topic, partition, 1, size))
            .concat();
        client.assert_log(&topic, partition, &sent);
        sent
    });
    broker.kill();
    let broker = setup.start();
    for (partition, sent) in (0..).zip(&logs) {
        broker.connect().assert_log(&topic, partition, sent);
    }
}

#[test]
fn a_fetch_for_more_than_the_brokers_memory_gets_a_part() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    let topic = client.create_topic(16, &[]);
    stream(&mut client, &topic, 16, 160);
    let everything = i32::MAX as usize;
    let request = request::fetch_limited(
        &topic,
        (0..16).map(|partition| (partition, 0)),
        everything,
        everything,
    );
    let mut consumers = [(); 4].map(|()| broker.connect());
    thread::scope(|scope| {
        for consumer in &mut consumers {
            scope.spawn(|| {
                let replies = consumer.fetch_with(&request);
                let batches: usize = replies
                    .iter()
                    .map(|reply| Stored::in_reply(reply).unwrap().len())
                    .sum();
                assert!((1..160).contains(&batches), "{batches} batches");
            });
        }
    });
}

/// Their unread replies hold on to memory while the log moves on, and must still be right.
#[test]
fn consumers_that_stop_reading_do_not_stop_producers() {
    const FETCHES: usize = 24;
    let broker = Setup::new(2)
        .set("connections.max.stall.ms", 600_000)
        .start();
    let mut producer = broker.connect();
    let (watched, busy) = (producer.create_topic(2, &[]), producer.create_topic(2, &[]));
    let mut stalled = Vec::new();
    for round in 0..12 {
        let (partition, offset) = (round % 2, i64::from(round / 2 * 4));
        let sent = producer.fill(&watched, partition, 4, 250 * KIB);
        let mut consumer = broker.connect();
        for _ in 0..FETCHES {
            consumer.send(&request::fetch(&watched, [(partition, offset)]));
        }
        stalled.push((consumer, sent));
    }

    stream(&mut producer, &busy, 2, 384);
    follow(&mut producer, &busy, 0, 2, 16);
    thread::scope(|scope| {
        for (consumer, sent) in &mut stalled {
            scope.spawn(|| {
                for _ in 0..FETCHES {
                    let batches = Stored::in_reply(&consumer.receive_fetched()[0]).unwrap();
                    assert!(!batches.is_empty());
                    assert!(
                        batches
                            .iter()
                            .zip(&*sent)
                            .all(|(stored, sent)| stored.is(sent))
                    );
                }
            });
        }
    });
}

#[test]
fn a_thousand_partitions_take_records_and_survive_a_kill() {
    const PARTITIONS: i32 = 1000;
    let setup = Setup::new(2);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(PARTITIONS, &[]);
    let sent: Vec<_> = (0..PARTITIONS)
        .map(|index| (index, batch::sized(index as usize, KIB)))
        .collect();
    let replies = client
        .call(&request::produce(&topic, sent.clone()))
        .responses
        .remove(0);
    assert!(
        replies
            .partition_responses
            .iter()
            .all(|reply| reply.error_code == 0)
    );
    broker.kill();

    let broker = setup.start();
    let mut client = broker.connect();
    for (partition, batch) in sent {
        client.assert_log(&topic, partition, &[batch]);
    }
}
