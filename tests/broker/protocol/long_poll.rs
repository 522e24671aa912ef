//! Fetches that wait, and what ends the wait.

use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest};

use crate::support::{Client, Code, Stored, Target, Topic, batch, request};

const PARTITIONS: i32 = Target::SHARDS as i32;

/// A connection on which `request` is waiting.
fn parked(target: &Target, request: &FetchRequest) -> Client {
    let mut consumer = target.connect();
    consumer.send(request);
    assert!(consumer.stays_silent(), "the fetch did not wait");
    consumer
}

fn poll_all(topic: &Topic) -> FetchRequest {
    request::long_poll(topic, (0..PARTITIONS).map(|partition| (partition, 0)))
}

fn batches_received(consumer: &mut Client) -> Vec<usize> {
    let replies = consumer.receive_fetched();
    replies
        .iter()
        .map(|reply| Stored::in_reply(reply).unwrap().len())
        .collect()
}

#[test]
fn an_append_wakes_its_waiters_on_every_shard() {
    let (target, mut producer) = Target::start();
    let topic = producer.create_topic(2, &[]);
    let request = request::long_poll(&topic, [(0, 0)]);
    let mut consumers: Vec<_> = (0..Target::SHARDS)
        .map(|_| parked(&target, &request))
        .collect();

    producer.fill(&topic, 1, 1, 50);
    assert!(consumers[0].stays_silent(), "woken by another partition");
    producer.fill(&topic, 0, 1, 50);
    for consumer in &mut consumers {
        assert_eq!(batches_received(consumer), [1]);
    }
}

/// No pause here, so that appends also land while the fetch is still being parked.
#[test]
fn an_append_to_any_partition_wakes_a_fetch_for_many() {
    let (target, mut producer) = Target::start();
    let topic = producer.create_topic(PARTITIONS, &[]);
    let mut consumer = target.connect();
    let mut ends = [0; Target::SHARDS];
    for written in (0..Target::SHARDS).cycle().take(200) {
        consumer.send(&request::long_poll(&topic, (0..).zip(ends)));
        producer
            .produce(&topic, written as i32, &batch::counted(1))
            .unwrap();
        let expected: Vec<_> = (0..Target::SHARDS)
            .map(|index| usize::from(index == written))
            .collect();
        assert_eq!(batches_received(&mut consumer), expected);
        ends[written] += 1;
    }
}

#[test]
fn min_bytes_is_summed_over_partitions() {
    let (target, mut producer) = Target::start();
    let topic = producer.create_topic(PARTITIONS, &[]);
    let mut consumer = parked(&target, &poll_all(&topic).with_min_bytes(3500));
    for partition in 0..PARTITIONS {
        assert!(
            consumer.stays_silent(),
            "answered with {partition} of 4 batches"
        );
        producer.fill(&topic, partition, 1, 1000);
    }
    assert_eq!(batches_received(&mut consumer), [1, 1, 1, 1]);
}

#[test]
fn a_wait_that_runs_out_returns_what_there_is() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(PARTITIONS, &[]);
    client.fill(&topic, 2, 1, 50);
    let began = Instant::now();
    client.send(&poll_all(&topic).with_min_bytes(5000).with_max_wait_ms(300));
    assert_eq!(batches_received(&mut client), [0, 0, 1, 0]);
    assert!(began.elapsed() >= Duration::from_millis(250));
}

#[test]
fn a_fetch_for_no_bytes_does_not_wait() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(PARTITIONS, &[]);
    client.send(&poll_all(&topic).with_min_bytes(0));
    assert_eq!(batches_received(&mut client), [0; 4]);
}

#[test]
fn an_error_on_one_partition_ends_the_wait_for_all() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(PARTITIONS, &[]);
    let replies = client.fetch_with(&request::long_poll(&topic, [(0, 0), (1, 0), (2, 99)]));
    let results: Vec<_> = replies.iter().map(Stored::in_reply).collect();
    assert_eq!(
        results,
        [Ok(vec![]), Ok(vec![]), Err(Code::OffsetOutOfRange)]
    );
}

#[test]
fn deleting_the_topic_ends_the_wait() {
    let (target, mut admin) = Target::start();
    let topic = admin.create_topic(PARTITIONS, &[]);
    let poll = |partition| parked(&target, &request::long_poll(&topic, [(partition % 2, 0)]));
    let consumers: Vec<_> = (0..PARTITIONS).map(poll).collect();
    admin.delete_topic(&topic).unwrap();
    for mut consumer in consumers {
        let code = Stored::in_reply(&consumer.receive_fetched()[0]).unwrap_err();
        let gone = [
            Code::UnknownTopicId,
            Code::UnknownTopicOrPartition,
            Code::NotLeaderOrFollower,
        ];
        assert!(gone.contains(&code), "{code:?}");
    }
}

#[test]
fn a_request_behind_a_waiting_fetch_is_answered_after_it() {
    let (target, mut producer) = Target::start();
    let topic = producer.create_topic(1, &[]);
    let mut consumer = parked(&target, &request::long_poll(&topic, [(0, 0)]));
    consumer.send(&request::api_versions());
    assert!(consumer.stays_silent());
    producer.fill(&topic, 0, 1, 50);
    assert_eq!(batches_received(&mut consumer), [1]);
    assert_eq!(consumer.receive::<ApiVersionsRequest>().error_code, 0);
}
