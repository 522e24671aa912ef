//! No kind of client can take the memory that the others need.

use std::thread;

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::records::Compression;

use crate::support::{Batch, Code, KIB, MIB, Setup, Stored, batch, request, wait_until};

const NEVER_MS: i32 = 3_600_000;

#[test]
fn stalled_requests_leave_room_for_whole_ones() {
    let broker = Setup::new(1)
        .set("connections.max.stall.ms", NEVER_MS)
        .start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let mut stalled = Vec::new();
    for (claimed, sent) in [(4 * MIB, 60 * KIB), (60 * KIB, 10 * KIB)] {
        for _ in 0..150 {
            let mut staller = broker.connect();
            let start = [&(claimed as i32).to_be_bytes()[..], &vec![0; sent]].concat();
            staller.write(&start).unwrap();
            stalled.push(staller);
        }
    }
    let sent = client.fill(&topic, 0, 20, 10 * KIB);
    client.assert_log(&topic, 0, &sent);
    assert!(stalled[0].stays_silent());
}

#[test]
fn a_request_that_trickles_in_is_dropped() {
    let broker = Setup::new(1).set("connections.max.stall.ms", 500).start();
    let mut trickler = broker.connect();
    trickler.write(&(MIB as i32).to_be_bytes()).unwrap();
    let kept_for = (0..300).take_while(|_| trickler.write(&[0]).is_ok() && trickler.stays_silent());
    assert!(kept_for.count() < 300);
    broker.wait_for_line("connections.max.stall.ms");
}

#[test]
fn long_polls_leave_room_for_producers() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    let (quiet, busy) = (client.create_topic(1, &[]), client.create_topic(1, &[]));
    let poll = request::long_poll(&quiet, vec![(0, 0); 5000]).with_max_wait_ms(NEVER_MS);
    let mut pollers: Vec<_> = (0..24).map(|_| broker.connect()).collect();
    pollers.iter_mut().for_each(|poller| poller.send(&poll));
    let sent = client.fill(&busy, 0, 8, 900 * KIB);
    client.assert_log(&busy, 0, &sent);
}

#[test]
fn batches_that_grow_when_recompressed_are_all_stored() {
    const PRODUCERS: usize = 8;
    const PARTITIONS: i32 = 24;
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    let topic = client.create_topic(PARTITIONS, &[("compression.type", "uncompressed")]);
    let small = Batch::of([vec![7; 900 * KIB].into()])
        .codec(Compression::Zstd)
        .encode();
    let produce = request::produce(&topic, (0..PARTITIONS).map(|index| (index, small.clone())));
    let mut producers = [(); PRODUCERS].map(|()| broker.connect());
    producers
        .iter_mut()
        .for_each(|producer| producer.send(&produce));
    for producer in &mut producers {
        let replies = producer.receive::<ProduceRequest>().responses.remove(0);
        assert!(
            replies
                .partition_responses
                .iter()
                .all(|reply| reply.error_code == 0)
        );
    }
    for partition in 0..PARTITIONS {
        assert_eq!(client.end_offset(&topic, partition), PRODUCERS as i64);
    }
}

#[test]
fn a_crowd_woken_by_one_large_batch_is_served() {
    let broker = Setup::new(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let mut crowd: Vec<_> = (0..64).map(|_| broker.connect()).collect();
    for consumer in &mut crowd {
        consumer.send(&request::long_poll(&topic, [(0, 0)]));
    }
    let sent = batch::sized(0, 900 * KIB);
    assert_eq!(client.produce(&topic, 0, &sent), Ok(0));
    thread::scope(|scope| {
        for consumer in &mut crowd {
            scope.spawn(|| {
                let batches = Stored::in_reply(&consumer.receive_fetched()[0]).unwrap();
                assert!(batches[0].is(&sent));
            });
        }
    });
}

#[test]
fn slow_readers_of_large_records_hold_up_no_other_reader() {
    let setup = Setup::new(1).set("memory", "256MiB");
    let broker = setup.set("connections.max.stall.ms", NEVER_MS).start();
    let mut client = broker.connect();
    let large = client.create_topic(1, &[("max.message.bytes", "30000000")]);
    let sent_large = client.fill(&large, 0, 1, 20 * MIB);
    let mut slow = Vec::from_iter((0..6).map(|_| broker.connect()));
    slow.iter_mut()
        .for_each(|it| it.send(&request::fetch(&large, [(0, 0)])));
    wait_until("they hold all that they may", || {
        broker.metric_total("ringmill_reply_memory_bytes") >= 20 * MIB
    });
    let small = client.create_topic(1, &[]);
    let sent = client.fill(&small, 0, 20, 10 * KIB);
    client.assert_log(&small, 0, &sent);

    thread::scope(|scope| {
        for reader in &mut slow {
            scope.spawn(|| {
                let batches = Stored::in_reply(&reader.receive_fetched()[0]).unwrap();
                assert!(batches[0].is(&sent_large[0]));
            });
        }
    });
}

#[test]
fn many_lagging_readers_share_a_small_cache_without_reading_much_twice() {
    const READERS: usize = 40;
    const BATCHES_EACH: usize = 200;
    let setup = Setup::new(1);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let sixteen = vec![(0, batch::sized(0, 10 * KIB)); 16];
    for _ in 0..READERS * BATCHES_EACH / 16 {
        client.call(&request::produce(&topic, sixteen.clone()));
    }
    broker.stop();

    let broker = setup.start();
    let mut client = broker.connect();
    let mut offsets = Vec::from_iter((0..READERS).map(|it| (it * BATCHES_EACH) as i64));
    for _ in 0..BATCHES_EACH / 7 {
        for offset in &mut offsets {
            let fetch = request::fetch(&topic, [(0, *offset)]).with_max_bytes(64 * KIB as i32);
            let batches = Stored::in_reply(&client.fetch_with(&fetch)[0]).unwrap();
            *offset = batches.last().unwrap().next_offset();
        }
    }
    let read = broker.metric_total("ringmill_fetch_cold_read_bytes_total");
    let delivered = broker.metric_total("ringmill_fetch_bytes_total");
    assert!(
        (delivered..3 * delivered).contains(&read),
        "{read} for {delivered}"
    );
}

#[test]
fn readers_that_overdraw_the_memory_for_replies_leave_the_shard_running() {
    let broker = Setup::new(1)
        .set("connections.max.stall.ms", NEVER_MS)
        .start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let sent = client.fill(&topic, 0, 30, 21 * KIB);
    let mut stalled = Vec::from_iter((0..60).map(|_| broker.connect()));
    // So that it reads all requests at once.
    broker.freeze();
    for reader in &mut stalled {
        (0..200).for_each(|_| reader.send(&request::fetch(&topic, [(0, 0)])));
    }
    broker.thaw();
    wait_until("replies have nine hundredths of the memory", || {
        broker.metric_total("ringmill_reply_memory_bytes") > 64 * MIB / 100 * 9
    });
    client.ping();
    drop(stalled);
    client.assert_log(&topic, 0, &sent);
}

#[test]
fn stalled_requests_of_the_largest_size_hold_up_none_of_the_usual_size() {
    let broker = Setup::new(2)
        .set("connections.max.stall.ms", NEVER_MS)
        .start();
    let mut stalled = [(); 4].map(|()| broker.connect());
    (stalled.iter_mut()).for_each(|it| it.write(&14_000_000_i32.to_be_bytes()).unwrap());
    wait_until("all but one wait", || {
        broker.metric_total("ringmill_requests_waiting") == 3
    });
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let sent = client.fill(&topic, 0, 4, 900 * KIB);
    client.assert_log(&topic, 0, &sent);
}

#[test]
fn a_produce_request_over_the_size_limit_gets_an_error_and_the_connection_goes_on() {
    let broker = Setup::new(2).set("socket.request.max.bytes", MIB).start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[]);
    let batch = Batch::of([vec![7; 600_000].into()]).encode();
    let large = request::produce(&topic, [0, 1].map(|it| (it, batch.clone())));
    for version in [8, 13] {
        let replies = client.call_at(version, &large).responses.remove(0);
        assert_eq!(replies.partition_responses.len(), 2);
        for reply in replies.partition_responses {
            assert_eq!(reply.error_code, Code::MessageTooLarge.code());
            assert!(
                reply
                    .error_message
                    .unwrap()
                    .contains("socket.request.max.bytes")
            );
        }
    }
    assert_eq!(client.produce(&topic, 0, &batch), Ok(0));
}
