//! What an append stores and how it is acknowledged.

use bytes::Bytes;
use kafka_protocol::records::{Compression, TimestampType};

use crate::support::batch::{self, CODECS, at};
use crate::support::request::{self, BY_NAME};
use crate::support::{Batch, Code, HOUR_MS, KIB, Target, Topic, outcome, wait_until};

/// Keys, values and headers that are null, empty and present.
fn varied() -> Batch {
    let mut batch = Batch::counted(4);
    let records = &mut batch.records;
    records[0].key = Some("key".into());
    records[1].value = None;
    (records[2].key, records[2].value) = (Some(Bytes::new()), Some(Bytes::new()));
    records[3].value = Some(batch::noise(0, 100 * KIB));
    records[3]
        .headers
        .extend([("trace".into(), Some("abc".into())), ("null".into(), None)]);
    batch
}

#[test]
fn a_batch_is_stored_as_sent_in_every_codec() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let mut sent = CODECS.map(|codec| varied().codec(codec).encode()).to_vec();
    // Java frames snappy, as above; librdkafka sends it raw.
    let raw_snappy = snap::raw::Encoder::new()
        .compress_vec(&sent[0][at::RECORDS..])
        .unwrap();
    sent.push(batch::with_records(
        &sent[0],
        Compression::Snappy,
        &raw_snappy,
    ));
    for (batch, offset) in sent.iter().zip((0..).step_by(4)) {
        assert_eq!(client.produce(&topic, 0, batch), Ok(offset));
    }
    client.assert_log(&topic, 0, &sent);
}

#[test]
fn a_topic_that_names_a_codec_stores_only_that_codec() {
    let (_target, mut client) = Target::start();
    for (name, wanted) in ["uncompressed", "gzip", "snappy", "lz4", "zstd"]
        .into_iter()
        .zip(CODECS)
    {
        let topic = client.create_topic(1, &[("compression.type", name)]);
        for codec in CODECS {
            let batch = varied().codec(codec);
            let offset = client.produce(&topic, 0, &batch.encode()).unwrap();
            let stored = client.fetch(&topic, 0, offset).unwrap().remove(0);
            assert_eq!((stored.codec(), stored.next_offset()), (wanted, offset + 4));
            for (got, sent) in stored.records().iter().zip(&batch.records) {
                assert_eq!(
                    (&got.key, &got.headers, got.timestamp),
                    (&sent.key, &sent.headers, sent.timestamp)
                );
                assert!(got.value == sent.value, "{codec:?} stored as {name}");
            }
        }
    }
}

#[test]
fn acks_0_gets_no_reply_and_keeps_its_place_in_line() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let sent: Vec<_> = (0..30).map(|seed| batch::sized(seed, 50)).collect();
    for (batch, acks) in sent.iter().zip([0, 1, -1].into_iter().cycle()) {
        let request = request::produce(&topic, [(0, batch.clone())]).with_acks(acks);
        match acks {
            0 => client.send_expecting_no_reply(&request),
            _ => client.send(&request),
        }
    }
    for offset in (0..30).filter(|offset| offset % 3 != 0) {
        assert_eq!(client.receive_offset(), Ok(offset));
    }
    client.assert_log(&topic, 0, &sent);
}

#[test]
fn acks_0_is_stored_though_the_producer_hangs_up_at_once() {
    let (target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let mut hasty = target.connect();
    for _ in 0..50 {
        hasty.send_expecting_no_reply(
            &request::produce(&topic, [(0, batch::counted(2))]).with_acks(0),
        );
    }
    drop(hasty);
    wait_until("all is stored", || client.end_offset(&topic, 0) == 100);
}

#[test]
fn an_error_under_acks_0_closes_the_connection() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    client
        .send_expecting_no_reply(&request::produce(&topic, [(9, batch::counted(1))]).with_acks(0));
    assert!(client.is_closed());
}

#[test]
fn unknown_acks_are_refused() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for acks in [2, -2] {
        client.send(&request::produce(&topic, [(0, batch::counted(1))]).with_acks(acks));
        assert_eq!(client.receive_offset(), Err(Code::InvalidRequiredAcks));
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn each_partition_of_a_request_has_its_own_outcome() {
    let (_target, mut client) = Target::start();
    let (topic, missing) = (client.create_topic(4, &[]), Topic::missing());
    let good = batch::counted(2);
    let bad = batch::patched(&good, at::COUNT, &3_i32.to_be_bytes());
    let batches = [(3, &good), (1, &bad), (4, &good), (-1, &good), (0, &good)];
    let mut request =
        request::produce(&topic, batches.map(|(index, batch)| (index, batch.clone())));
    request
        .topic_data
        .extend(request::produce(&missing, [(0, good.clone())]).topic_data);

    let response = client.call_at(BY_NAME, &request);
    let result = |topic: &Topic, index| {
        let answered = response
            .responses
            .iter()
            .find(|t| t.name.as_str() == topic.name)
            .unwrap();
        let partition = answered
            .partition_responses
            .iter()
            .find(|p| p.index == index)
            .unwrap();
        outcome(partition.error_code, partition.base_offset)
    };
    assert_eq!([result(&topic, 0), result(&topic, 3)], [Ok(0); 2]);
    assert_eq!(result(&topic, 1), Err(Code::InvalidRecord));
    let unknown = [result(&topic, 4), result(&topic, -1), result(&missing, 0)];
    assert_eq!(unknown, [Err(Code::UnknownTopicOrPartition); 3]);
    assert_eq!(
        [0, 1, 2, 3].map(|index| client.end_offset(&topic, index)),
        [2, 0, 0, 2]
    );
}

#[test]
fn the_size_limit_applies_to_the_batch_as_sent() {
    let (_target, mut client) = Target::start();
    let fits = batch::sized(0, 2000);
    let topic = client.create_topic(1, &[("max.message.bytes", &fits.len().to_string())]);
    assert_eq!(
        client.produce(&topic, 0, &batch::sized(0, 2001)),
        Err(Code::MessageTooLarge)
    );
    assert_eq!(client.produce(&topic, 0, &fits), Ok(0));
    let shrunk = Batch::of([vec![0; 100 * KIB].into()])
        .codec(Compression::Gzip)
        .encode();
    assert_eq!(client.produce(&topic, 0, &shrunk), Ok(1));
}

#[test]
fn a_batch_larger_than_a_segment_is_refused() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(
        1,
        &[
            ("segment.bytes", "1048576"),
            ("max.message.bytes", "4000000"),
        ],
    );
    assert_eq!(
        client.produce(&topic, 0, &batch::sized(0, 1100 * KIB)),
        Err(Code::RecordListTooLarge)
    );
}

/// Sarama may leave it unset, and time lookups depend on it.
#[test]
fn the_largest_timestamp_is_recomputed_from_the_records() {
    let (_target, mut client) = Target::start();
    let now = batch::now_ms();
    for codec in CODECS {
        let topic = client.create_topic(1, &[]);
        let batch = Batch::counted(3)
            .timestamps([now - 9, now, now - 5])
            .codec(codec)
            .encode();
        let unset = batch::patched(&batch, at::MAX_TIMESTAMP, &(-1_i64).to_be_bytes());
        client.produce(&topic, 0, &unset).unwrap();
        let stored = client.read_log(&topic, 0).remove(0);
        assert_eq!(
            (stored.max_timestamp(), stored.records().len()),
            (now, 3),
            "{codec:?}"
        );
        assert_eq!(
            client.offset_at(&topic, 0, now - 1),
            Ok((1, now)),
            "{codec:?}"
        );
    }
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let (_target, mut client) = Target::start();
    for codec in CODECS {
        let topic = client.create_topic(1, &[("message.timestamp.type", "LogAppendTime")]);
        let batch = Batch::counted(2)
            .timestamps([1000, 2000])
            .codec(codec)
            .encode();
        let before = batch::now_ms();
        let response = client.call(&request::produce(&topic, [(0, batch)]));
        let stamp = response.responses[0].partition_responses[0].log_append_time_ms;
        assert!(
            (before..=batch::now_ms()).contains(&stamp),
            "{stamp} from {before}"
        );

        let stored = client.read_log(&topic, 0).remove(0);
        assert_eq!(stored.max_timestamp(), stamp);
        assert_eq!(stored.records()[0].timestamp_type, TimestampType::LogAppend);
        assert_eq!(
            client.offset_at(&topic, 0, 1500),
            Ok((0, stamp)),
            "{codec:?}"
        );
    }
}

#[test]
fn timestamps_too_far_from_now_are_refused() {
    let (_target, mut client) = Target::start();
    let limit = (2 * HOUR_MS).to_string();
    let settings = [
        ("message.timestamp.before.max.ms", &*limit),
        ("message.timestamp.after.max.ms", &*limit),
    ];
    let topic = client.create_topic(1, &settings);
    let now = batch::now_ms();
    let refused = Err(Code::InvalidTimestamp);
    for (hours, expected) in [(-3, refused), (3, refused), (-1, Ok(0)), (1, Ok(2))] {
        let batch = Batch::counted(2)
            .timestamps([now, now + hours * HOUR_MS])
            .codec(Compression::Lz4);
        assert_eq!(
            client.produce(&topic, 0, &batch.encode()),
            expected,
            "{hours} hours"
        );
    }
}

#[test]
fn acks_all_needs_no_more_replicas_than_the_topic_has() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[("min.insync.replicas", "2")]);
    assert_eq!(client.produce(&topic, 0, &batch::counted(1)), Ok(0));
}

#[test]
fn the_topics_compression_level_decides_the_stored_size() {
    let (_target, mut client) = Target::start();
    let mut rng = fastrand::Rng::with_seed(1);
    let words = String::from_iter((0..50_000).map(|_| format!("{:x} ", rng.u16(..500) * 97)));
    let mut batch = Batch::counted(1);
    batch.records[0].value = Some(words.into());
    for (codec, levels) in [
        ("gzip", ["1", "9"]),
        ("lz4", ["9", "12"]),
        ("zstd", ["-5", "22"]),
    ] {
        let [fast, small] = levels.map(|level| {
            let key = format!("compression.{codec}.level");
            let topic = client.create_topic(1, &[("compression.type", codec), (&key, level)]);
            client.produce(&topic, 0, &batch.encode()).unwrap();
            assert_eq!(
                client.read_log(&topic, 0)[0].records()[0].value,
                batch.records[0].value
            );
            client.fetch_with(&request::fetch(&topic, [(0, 0)]))[0]
                .records
                .as_ref()
                .unwrap()
                .len()
        });
        assert!(small < fast, "{codec}: {small} and {fast} bytes");
    }
}

#[test]
fn a_compressed_record_over_the_topics_limit_is_refused() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[("max.decompressed.message.bytes", "1000")]);
    for (codec, bytes, expected) in [
        (1, 900, Ok(0)),
        (1, 1100, Err(Code::InvalidRecord)),
        (0, 1100, Ok(1)),
    ] {
        let mut batch = Batch::counted(1).codec(batch::CODECS[codec]);
        batch.records[0].value = Some(vec![0; bytes].into());
        assert_eq!(client.produce(&topic, 0, &batch.encode()), expected);
    }
}
