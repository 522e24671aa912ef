//! Bad input costs its sender a connection or an error, and nobody else anything.

use std::fs;

use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeClusterRequest, FindCoordinatorRequest,
};
use kafka_protocol::protocol::Request;
use kafka_protocol::records::Compression;

use crate::support::request::{self, TOPIC_RESOURCE};
use crate::support::{
    Batch, Client, Code, KIB, LATEST, MIB, Setup, Topic, batch, frame, outcome, wait_until,
};

const CLOSING: &str = "closing connection";

/// A framed request with a null client id.
fn raw_request(api_key: i16, version: i16, rest: &[u8]) -> Vec<u8> {
    frame(
        &[
            &api_key.to_be_bytes()[..],
            &version.to_be_bytes(),
            &[0, 0, 0, 1, 0xff, 0xff],
            rest,
        ]
        .concat(),
    )
}

#[test]
fn a_malformed_frame_closes_its_connection_and_is_logged() {
    const METADATA: i16 = 3;
    let cases = [
        ("negative length", (-1_i32).to_be_bytes().to_vec()),
        ("empty frame", frame(&[])),
        ("over the limit", (MIB as i32 + 1).to_be_bytes().to_vec()),
        ("largest length", i32::MAX.to_be_bytes().to_vec()),
        (
            "TLS hello",
            b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec(),
        ),
        ("half a header", frame(&[0, 3, 0])),
        (
            "client id past the end",
            frame(&[0, 3, 0, 1, 0, 0, 0, 1, 0x7f, 0xff]),
        ),
        ("unknown API", raw_request(9999, 0, &[])),
        ("negative API", raw_request(-1, 0, &[])),
        ("unknown version", raw_request(METADATA, 99, &[0, 0])),
        ("negative version", raw_request(METADATA, -1, &[0; 4])),
        ("no body", raw_request(METADATA, 1, &[])),
        (
            "two billion topics",
            raw_request(METADATA, 1, &i32::MAX.to_be_bytes()),
        ),
        (
            "two billion compact topics",
            raw_request(METADATA, 9, &[0, 0xff, 0xff, 0xff, 0xff, 0x07]),
        ),
        (
            "two billion tags",
            raw_request(METADATA, 9, &[0xff, 0xff, 0xff, 0xff, 0x07]),
        ),
        ("endless varint", raw_request(METADATA, 9, &[0x80; 40])),
        (
            "name past the end",
            raw_request(METADATA, 1, &[0, 0, 0, 1, 0x7f, 0xff, b'a']),
        ),
    ];
    let broker = Setup::new(2).set("socket.request.max.bytes", MIB).start();
    let mut bystander = broker.connect();
    for (closed_before, (case, bytes)) in cases.into_iter().enumerate() {
        let mut client = broker.connect();
        client.write(&bytes).unwrap();
        assert!(client.is_closed(), "{case}");
        wait_until(&format!("`{case}` is logged"), || {
            broker.lines_with(CLOSING).len() > closed_before
        });
        bystander.ping();
    }
    broker.wait_for_line("socket.request.max.bytes");
}

#[test]
fn requests_before_a_malformed_one_are_still_answered() {
    let broker = Setup::new(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let good = client.encode(&request::produce(&topic, [(0, batch::counted(1))]), 9);
    client
        .write(&[frame(&good), raw_request(9999, 0, &[])].concat())
        .unwrap();
    assert_eq!(client.receive_offset(), Ok(0));
    assert!(client.is_closed());
}

#[test]
fn frames_announced_and_never_sent_do_not_starve_other_clients() {
    let broker = Setup::new(1).set("connections.max.stall.ms", 200).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    // Together they claim more than the broker has.
    let mut idlers: Vec<_> = (0..24).map(|_| broker.connect()).collect();
    for idler in &mut idlers {
        idler
            .write(&[&(4 * MIB as i32).to_be_bytes()[..], &[0, 0, 0, 9]].concat())
            .unwrap();
    }
    let sent = client.fill(&topic, 0, 4, 500 * KIB);
    client.assert_log(&topic, 0, &sent);
    assert!(idlers.iter_mut().all(Client::is_closed));
}

fn at_every_version<R: Request>(client: &mut Client, request: R) -> Vec<Vec<u8>> {
    (R::VERSIONS.min..=R::VERSIONS.max)
        .map(|version| client.encode(&request, version))
        .collect()
}

/// Requests of every API, none of which does much when one field changes.
fn valid_requests(mut encoder: Client, topic: &Topic) -> Vec<Vec<u8>> {
    let client = &mut encoder;
    let batches = [
        (0, batch::counted(2)),
        (1, Batch::counted(2).codec(Compression::Gzip).encode()),
    ];
    let create = request::create_topic("new", 1, &[("retention.ms", "1000")]);
    [
        at_every_version(client, request::api_versions()),
        at_every_version(client, request::metadata_creating(&[&topic.name])),
        at_every_version(client, request::produce(topic, batches)),
        at_every_version(client, request::fetch(topic, [(0, 0), (1, 1)])),
        at_every_version(client, request::list_offsets(topic, 0, LATEST)),
        at_every_version(client, request::epoch_end(topic, 0, 0)),
        at_every_version(client, create.with_validate_only(true)),
        at_every_version(
            client,
            request::create_partitions(topic, 3).with_validate_only(true),
        ),
        at_every_version(client, request::delete_records(topic, 0, 0)),
        at_every_version(
            client,
            request::describe_configs(TOPIC_RESOURCE, &topic.name),
        ),
        at_every_version(client, request::init_producer_id()),
        at_every_version(client, DescribeClusterRequest::default()),
        at_every_version(client, FindCoordinatorRequest::default()),
        (1..=6)
            .map(|version| client.encode(&request::delete_topic("absent", version), version))
            .collect(),
    ]
    .concat()
}

fn mutate(rng: &mut fastrand::Rng, payload: &mut Vec<u8>) {
    let position = rng.usize(..payload.len());
    match rng.u8(..6) {
        0 => payload[position] ^= 1 << rng.u8(..8),
        1 => payload[position] = rng.u8(..),
        2 => payload.truncate(position),
        3 => payload.insert(position, rng.u8(..)),
        4 => drop(payload.remove(position)),
        _ => {
            let extreme = rng
                .choice([i64::MAX, i64::MIN, -1, 0])
                .unwrap()
                .to_be_bytes();
            let width = rng.choice([2, 4, 8]).unwrap();
            for (byte, new) in payload[position..].iter_mut().zip(&extreme[..width]) {
                *byte = *new;
            }
        }
    }
}

#[test]
fn mutated_requests_harm_nothing() {
    let setup = Setup::new(2);
    let broker = setup.start();
    let mut client = broker.connect();
    let bystander = client.create_topic(1, &[]);
    let sent = client.fill(&bystander, 0, 5, 100);
    let topic = client.create_named("aim", 2, &[]).unwrap();
    let valid = valid_requests(broker.connect(), &topic);

    let mut rng = fastrand::Rng::with_seed(3);
    for original in valid.iter().cycle().take(4000) {
        let mut payload = original.clone();
        mutate(&mut rng, &mut payload);
        let mut sender = broker.connect();
        sender.write(&frame(&payload)).unwrap();
        // A reply, a closed connection and silence (acks=0, a long poll) can all be right.
        sender.stays_silent();
        assert!(
            client.try_send(&request::api_versions()).is_ok(),
            "after {payload:02x?}"
        );
        let pong = client.try_receive::<ApiVersionsRequest>();
        assert!(pong.is_ok(), "after {payload:02x?}");
    }
    client.assert_log(&bystander, 0, &sent);
    for partition in 0..2 {
        let log = client.read_log(&topic, partition);
        assert!(!log.is_empty(), "no mutated request got as far as the log");
        assert!(log.iter().all(|batch| batch.records().len() == 2));
    }
    broker.stop();
    setup.start().connect().assert_log(&bystander, 0, &sent);
}

/// A well-formed zstd frame of 32 KiB that holds one well-formed record of 1 GiB.
fn zstd_bomb() -> Vec<u8> {
    const FRAME_HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x38];
    // Length 2^30 + 10, no attributes or deltas, a null key, a value of 2^30 bytes.
    const RECORD_START: [u8; 14] = [
        0x94, 0x80, 0x80, 0x80, 0x08, 0, 0, 0, 1, 0x80, 0x80, 0x80, 0x80, 0x08,
    ];
    const RAW: usize = 0;
    const REPEATED: usize = 2;
    const LAST: usize = 1;
    let block = |kind: usize, len: usize, content: &[u8]| {
        [&(len << 3 | kind).to_le_bytes()[..3], content].concat()
    };
    [
        FRAME_HEADER.to_vec(),
        block(RAW, RECORD_START.len(), &RECORD_START),
        block(REPEATED, 128 * KIB, &[0]).repeat(8 * KIB),
        block(RAW | LAST, 1, &[0]),
    ]
    .concat()
}

#[test]
fn decompression_bombs_are_refused() {
    let claims_4_gib = vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0];
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    for stored_as in ["producer", "lz4"] {
        let topic = client.create_topic(1, &[("compression.type", stored_as)]);
        for (codec, bomb) in [
            (Compression::Zstd, &zstd_bomb()),
            (Compression::Snappy, &claims_4_gib),
        ] {
            let result = client.produce(
                &topic,
                0,
                &batch::with_records(&batch::counted(1), codec, bomb),
            );
            let refusals = [
                Code::MessageTooLarge,
                Code::InvalidRecord,
                Code::CorruptMessage,
            ];
            assert!(
                result.is_err_and(|code| refusals.contains(&code)),
                "{codec:?}: {result:?}"
            );
        }
        assert_eq!(client.produce(&topic, 0, &batch::counted(1)), Ok(0));
    }
}

#[test]
fn a_topic_name_cannot_leave_the_data_directory() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let mut client = broker.connect();
    let absolute = setup.parent_dir().join("escaped").display().to_string();
    let too_long = "a".repeat(250);
    for name in [
        "",
        ".",
        "..",
        "../escaped",
        &absolute,
        "a/b",
        "a\\b",
        "a\0b",
        "a\nforged line",
        "é",
        &too_long,
    ] {
        assert_eq!(
            client.create_named(name, 1, &[]).err(),
            Some(Code::InvalidTopicException),
            "{name:?}"
        );
        let described = client
            .call(&request::metadata_creating(&[name]))
            .topics
            .remove(0);
        assert_eq!(
            outcome(described.error_code, ()),
            Err(Code::InvalidTopicException),
            "{name:?}"
        );
        assert!(
            client
                .delete_topic(&Topic {
                    name: name.into(),
                    ..Topic::missing()
                })
                .is_err()
        );
    }
    assert!(
        client
            .call(&request::metadata(&[]).with_topics(None))
            .topics
            .is_empty()
    );
    assert!(
        !broker
            .stop()
            .lines()
            .any(|line| line.starts_with("forged line"))
    );
    assert_eq!(fs::read_dir(setup.parent_dir()).unwrap().count(), 1);
}

#[test]
fn odd_but_legal_names_keep_to_their_own_files() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let mut client = broker.connect();
    let longest = "a".repeat(249);
    let names = [
        "journal", "format", "...", "-", "a", "a-0", "A", "a.log", &longest,
    ];
    let mut topics = Vec::new();
    for (name, size) in names.into_iter().zip(100..) {
        let topic = client.create_named(name, 1, &[]).unwrap();
        topics.push((client.fill(&topic, 0, 2, size), topic));
    }
    broker.stop();

    let broker = setup.start();
    let mut client = broker.connect();
    for (sent, topic) in topics {
        client.assert_log(&topic, 0, &sent);
        client.delete_topic(&topic).unwrap();
        wait_until("its files are gone", || {
            !setup.partition_dir(&topic, 0).exists()
        });
    }
}
