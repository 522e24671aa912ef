//! A bad batch gets Kafka's error, and nothing of it is stored.

use bytes::Bytes;
use kafka_protocol::records::Compression;

use crate::support::batch::{self, CODECS, at, patched, with_records};
use crate::support::{Batch, Code, Target, request};

/// Each case must be refused with an error that `fits`, and leave the partition as it was.
fn assert_refused(cases: &[(&str, Bytes)], fits: impl Fn(Code) -> bool) {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let mut sent = client.fill(&topic, 0, 1, 50);
    let results = cases
        .iter()
        .map(|(case, batch)| (case, client.produce(&topic, 0, batch)));
    let wrong: Vec<_> = results
        .filter(|(_, result)| !result.is_err_and(&fits))
        .collect();
    assert!(wrong.is_empty(), "{wrong:?}");
    sent.extend(client.fill(&topic, 0, 1, 50));
    client.assert_log(&topic, 0, &sent);
}

#[test]
fn a_wrong_checksum_is_a_corrupt_message() {
    let flipped = |codec, position: fn(usize) -> usize| {
        let mut bytes = Batch::counted(3).codec(codec).encode().to_vec();
        let position = position(bytes.len());
        bytes[position] ^= 1;
        Bytes::from(bytes)
    };
    let cases = [
        ("checksum", flipped(Compression::None, |_| at::CRC)),
        (
            "header",
            flipped(Compression::None, |_| at::MAX_TIMESTAMP + 7),
        ),
        ("value", flipped(Compression::None, |len| len - 2)),
        ("compressed", flipped(Compression::Zstd, |len| len - 2)),
    ];
    assert_refused(&cases, |code| code == Code::CorruptMessage);
}

#[test]
fn a_batch_that_breaks_the_rules_is_an_invalid_record() {
    const CONTROL: i16 = 1 << 5;
    let good = batch::counted(3);
    let claiming = |batch: &Bytes, count: i32| {
        let batch = patched(batch, at::COUNT, &count.to_be_bytes());
        patched(&batch, at::LAST_OFFSET_DELTA, &(count - 1).to_be_bytes())
    };
    let gzip = Batch::counted(3).codec(Compression::Gzip).encode();
    let cases = [
        ("no batch", Bytes::new()),
        ("two batches", [&good[..], &good[..]].concat().into()),
        ("cut short", good.slice(..good.len() - 1)),
        ("old magic", patched(&good, at::MAGIC, &[1])),
        (
            "control batch",
            patched(&good, at::ATTRIBUTES, &CONTROL.to_be_bytes()),
        ),
        (
            "span over count",
            patched(&good, at::LAST_OFFSET_DELTA, &9_i32.to_be_bytes()),
        ),
        (
            "span under count",
            patched(&good, at::LAST_OFFSET_DELTA, &0_i32.to_be_bytes()),
        ),
        (
            "no records",
            claiming(&with_records(&good, Compression::None, &[]), 0),
        ),
        ("negative count", claiming(&good, -1)),
        ("fewer records than claimed", claiming(&good, 4)),
        ("more records than claimed", claiming(&good, 2)),
        ("more compressed records than claimed", claiming(&gzip, 2)),
        (
            "negative sequence",
            Batch::counted(1).producer(7, 0, -5).encode(),
        ),
    ];
    assert_refused(&cases, |code| code == Code::InvalidRecord);
}

/// Kafka's code for these depends on which exception its parser happens to throw.
#[test]
fn records_that_cannot_be_parsed_are_refused() {
    let good = batch::counted(3);
    let mut cases = vec![
        (
            "unknown codec",
            patched(&good, at::ATTRIBUTES, &7_i16.to_be_bytes()),
        ),
        (
            "record longer than its batch",
            patched(&good, at::RECORDS, &[0xfe, 0x7f]),
        ),
        (
            "negative record length",
            patched(&good, at::RECORDS, &[0x03]),
        ),
    ];
    for codec in CODECS {
        let whole = Batch::counted(3).codec(codec).encode();
        let records = &whole[at::RECORDS..];
        cases.push(("noise", with_records(&good, codec, &[0xf5; 200])));
        cases.push((
            "half a stream",
            with_records(&whole, codec, &records[..records.len() / 2]),
        ));
    }
    assert_refused(&cases, |code| {
        matches!(
            code,
            Code::InvalidRecord
                | Code::CorruptMessage
                | Code::UnknownServerError
                | Code::UnsupportedCompressionType
        )
    });
}

#[test]
fn zstd_needs_produce_version_7() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let request = request::produce(
        &topic,
        [(0, Batch::counted(1).codec(Compression::Zstd).encode())],
    );
    let mut code_at =
        |version| client.call_at(version, &request).responses[0].partition_responses[0].error_code;
    assert_eq!(
        [code_at(6), code_at(7)],
        [Code::UnsupportedCompressionType.code(), 0]
    );
}

#[test]
fn every_record_without_a_key_is_named() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[("cleanup.policy", "compact")]);
    let mut batch = Batch::counted(10);
    for (index, record) in batch.records.iter_mut().enumerate() {
        record.key = (index % 4 != 1).then(|| "key".into());
    }
    let mut response = client.call(&request::produce(&topic, [(0, batch.encode())]));
    let reply = response.responses[0].partition_responses.remove(0);
    let named: Vec<_> = reply
        .record_errors
        .iter()
        .map(|it| it.batch_index)
        .collect();
    assert_eq!(
        (reply.error_code, named),
        (Code::InvalidRecord.code(), vec![1, 5, 9])
    );
}
