//! Framing, version negotiation and the order of replies.

use kafka_protocol::messages::{ApiVersionsRequest, ListOffsetsRequest, MetadataRequest};
use kafka_protocol::protocol::Request;

use crate::support::{Code, KIB, LATEST, Stored, Target, batch, frame, outcome, request};

/// Where a request's version lies, after the API key.
const VERSION: std::ops::Range<usize> = 2..4;

#[test]
fn api_versions_from_the_future_gets_our_range_in_the_oldest_layout() {
    let (_target, mut client) = Target::start();
    let mut payload = client.encode(&ApiVersionsRequest::default(), 0);
    payload[VERSION].copy_from_slice(&999_i16.to_be_bytes());
    payload.extend(b"\0a body nobody knows yet");
    client.write(&frame(&payload)).unwrap();

    let response = client.receive::<ApiVersionsRequest>();
    assert_eq!(
        outcome(response.error_code, ()),
        Err(Code::UnsupportedVersion)
    );
    let own = response
        .api_keys
        .iter()
        .find(|api| api.api_key == ApiVersionsRequest::KEY)
        .unwrap();
    assert_eq!(own.min_version, 0);
    assert!((4..999).contains(&own.max_version));
    client.ping();
}

#[test]
fn produce_before_version_3_is_listed_but_closes_the_connection() {
    let (target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for version in 0..3_i16 {
        let mut old = target.connect();
        let mut payload = old.encode(&request::produce(&topic, [(0, batch::counted(1))]), 3);
        payload[VERSION].copy_from_slice(&version.to_be_bytes());
        old.write(&frame(&payload)).unwrap();
        assert!(old.is_closed(), "version {version}");
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

/// librdkafka sends three such bytes after a request for all topics.
#[test]
fn bytes_after_a_request_body_are_ignored() {
    let (_target, mut client) = Target::start();
    let mut payload = client.encode(&MetadataRequest::default().with_topics(None), 12);
    payload.extend([0, 0, 0]);
    client.write(&frame(&payload)).unwrap();
    assert_eq!(client.receive::<MetadataRequest>().brokers.len(), 1);
    client.ping();
}

#[test]
fn requests_may_be_split_and_joined_anywhere() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let sent: Vec<_> = (0..12).map(|seed| batch::sized(seed, 100)).collect();
    for (batches, piece_len) in sent.chunks(3).zip([1, 3, 250, 10_000]) {
        let mut stream = Vec::new();
        for batch in batches {
            stream.extend(frame(
                &client.encode(&request::produce(&topic, [(0, batch.clone())]), 9),
            ));
        }
        for piece in stream.chunks(piece_len) {
            client.write(piece).unwrap();
        }
        for _ in batches {
            client.receive_offset().unwrap();
        }
    }
    client.assert_log(&topic, 0, &sent);
}

/// Large and small appends take different routes to the disk, and finish on different shards.
#[test]
fn pipelined_appends_are_stored_and_answered_in_request_order() {
    const PARTITIONS: usize = 2 * Target::SHARDS;
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(PARTITIONS as i32, &[]);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut logs = vec![Vec::new(); PARTITIONS];
    let mut offsets = Vec::new();
    for seed in 0..400 {
        let partition = rng.usize(..PARTITIONS);
        let batch = batch::sized(seed, if rng.u8(..10) == 0 { 300 * KIB } else { 40 });
        client.send(&request::produce(
            &topic,
            [(partition as i32, batch.clone())],
        ));
        offsets.push(logs[partition].len() as i64);
        logs[partition].push(batch);
    }
    for offset in offsets {
        assert_eq!(client.receive_offset(), Ok(offset));
    }
    for (partition, sent) in (0..).zip(&logs) {
        client.assert_log(&topic, partition, sent);
    }
}

#[test]
fn a_pipelined_read_sees_the_appends_before_it_and_none_after() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(Target::SHARDS as i32, &[]);
    let steps = || (0..5).flat_map(|offset| (0..Target::SHARDS as i32).map(move |p| (p, offset)));
    for (partition, offset) in steps() {
        client.send(&request::produce(&topic, [(partition, batch::counted(1))]));
        client.send(&request::list_offsets(&topic, partition, LATEST));
        client.send(&request::fetch(&topic, [(partition, offset)]));
    }
    for (_, offset) in steps() {
        assert_eq!(client.receive_offset(), Ok(offset));
        let listed = client.receive::<ListOffsetsRequest>();
        assert_eq!(listed.topics[0].partitions[0].offset, offset + 1);
        assert_eq!(
            Stored::in_reply(&client.receive_fetched()[0])
                .unwrap()
                .len(),
            1
        );
    }
}
