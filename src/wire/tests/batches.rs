//! Valid batches in every codec, against the oracle.

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::records as oracle;

use super::{NOW_MS, RULES, Sample, batch_of, mutate};
use crate::wire::batch::*;
use crate::wire::{LeaderEpoch, Offset, ProducerId};

const ORACLE_CODECS: [oracle::Compression; 5] = {
    use oracle::Compression::*;
    [None, Gzip, Snappy, Lz4, Zstd]
};

fn sample_records(rng: &mut Rng) -> Vec<oracle::Record> {
    let bytes = |rng: &mut Rng| Option::<Bytes>::sample(rng, 0, true);
    let (producer_id, producer_epoch, base_sequence) =
        (rng.i64(0..), rng.i16(0..), rng.i32(0..1 << 30));
    let count_max = [4, 100, 3000][rng.usize(..3)];
    (0..rng.i32(1..count_max))
        .map(|index| oracle::Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id,
            producer_epoch,
            timestamp_type: oracle::TimestampType::Creation,
            offset: index.into(),
            sequence: base_sequence + index,
            timestamp: NOW_MS + rng.i64(-100_000..100_000),
            key: bytes(rng),
            value: bytes(rng),
            headers: (0..rng.u8(..3))
                .map(|_| (String::sample(rng, 0, false).into(), bytes(rng)))
                .collect(),
        })
        .collect()
}

fn headers_of(record: &oracle::Record) -> Vec<Header<'_>> {
    record
        .headers
        .iter()
        .map(|(key, value)| (key.as_bytes(), value.as_deref()))
        .collect()
}

fn build(records: &[oracle::Record], compression: Compression) -> Bytes {
    let first = &records[0];
    let mut builder = BatchBuilder::new(compression).producer(
        ProducerId(first.producer_id),
        first.producer_epoch,
        first.sequence,
    );
    for record in records {
        builder.push(
            record.timestamp,
            record.key.as_deref(),
            record.value.as_deref(),
            &headers_of(record),
        );
    }
    builder.finish()
}

/// Each case is a seed, some records and a codec.
fn cases() -> impl Iterator<Item = (u64, Vec<oracle::Record>, Compression)> {
    (0..60).map(|seed| {
        (
            seed,
            sample_records(&mut Rng::with_seed(seed)),
            Compression::ALL[seed as usize % 5],
        )
    })
}

fn oracle_decode(mut batch: Bytes) -> oracle::RecordSet {
    oracle::RecordBatchDecoder::decode(&mut batch).unwrap()
}

#[test]
fn the_oracles_batches_pass_untouched_and_read_back() {
    for (seed, records, codec) in cases() {
        let options = oracle::RecordEncodeOptions {
            version: 2,
            compression: ORACLE_CODECS[codec as usize],
        };
        let mut sent = bytes::BytesMut::new();
        oracle::RecordBatchEncoder::encode(&mut sent, &records, &options).unwrap();
        let sent = sent.freeze();
        let Batch { header, bytes } = validate(sent.clone(), &RULES).unwrap();
        assert_eq!(bytes.as_ptr_range(), sent.as_ptr_range(), "seed {seed}");
        assert_eq!(header.compression(), Ok(codec));
        let first = &records[0];
        assert_eq!(
            (
                ProducerId::to_wire(header.producer_id),
                header.producer_epoch,
                header.base_sequence,
                header.next_offset().0
            ),
            (
                first.producer_id,
                first.producer_epoch,
                first.sequence,
                records.len() as i64
            )
        );

        let unpacked = Unpacked::new(&bytes, usize::MAX).unwrap();
        assert_eq!(unpacked.records().count(), records.len(), "seed {seed}");
        for (read, sent) in unpacked.records().map(Result::unwrap).zip(&records) {
            assert_eq!(
                (
                    read.offset,
                    read.timestamp,
                    read.key,
                    read.value,
                    read.headers().collect()
                ),
                (
                    Offset(sent.offset),
                    sent.timestamp,
                    sent.key.as_deref(),
                    sent.value.as_deref(),
                    headers_of(sent)
                ),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn the_oracle_reads_built_and_recompressed_batches() {
    for (seed, records, codec) in cases() {
        let built = build(&records, codec);
        assert_eq!(oracle_decode(built.clone()).records, records, "seed {seed}");
        let target = seed as usize / 5 % 5;
        let rules = ValidationConfig {
            recompress: Some(Compression::ALL[target]),
            ..RULES
        };
        let stored = validate(built, &rules).unwrap();
        assert_eq!(BatchHeader::parse(&stored.bytes), Ok(stored.header));
        let read = oracle_decode(stored.bytes);
        assert_eq!(
            (read.compression, read.records),
            (ORACLE_CODECS[target], records),
            "seed {seed}"
        );
    }
}

#[test]
fn a_mutated_batch_is_refused_or_readable() {
    for (seed, records, codec) in cases() {
        let rng = &mut Rng::with_seed(seed);
        let built = build(&records[..records.len().min(5)], codec);
        for _ in 0..300 {
            let mut bytes = built.to_vec();
            let from = [0, HEADER_BYTES][rng.usize(..2)];
            mutate(rng, &mut bytes, from);
            let _ = first_at_or_after(&bytes, i64::MAX, Offset::ZERO, 1 << 20);
            // With a fresh CRC the damage reaches the decompressors and the record walk.
            if let Ok(mut header) = BatchHeader::parse(&bytes) {
                header.seal(&mut bytes);
            }
            if let Ok(batch) = validate(bytes.into(), &RULES) {
                let unpacked = Unpacked::new(&batch.bytes, usize::MAX).unwrap();
                let offsets = unpacked.records().map(|record| record.unwrap().offset);
                assert!(
                    offsets.map(|it| it.0).eq(0..batch.header.next_offset().0),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn a_wrong_max_timestamp_or_timestamp_type_is_rewritten() {
    for codec in Compression::ALL {
        let valid = batch_of(codec, &[5, 9, 7], b"v");
        let mut sent = valid.to_vec();
        let mut header = BatchHeader::parse(&sent).unwrap();
        header.max_timestamp = -1;
        header.attributes |= 0x08;
        header.seal(&mut sent);
        assert_eq!(validate(sent.into(), &RULES).unwrap().bytes, valid);

        let rules = ValidationConfig {
            log_append_time: true,
            timestamp_before_max_ms: 0,
            ..RULES
        };
        let stored = validate(valid, &rules).unwrap();
        assert!(crc_matches(&stored.bytes) && stored.header.has_log_append_time());
        assert_eq!(
            first_at_or_after(&stored.bytes, 10, Offset::ZERO, 1000),
            Ok(Some((Offset(0), NOW_MS)))
        );
    }
}

#[test]
fn a_stamped_batch_is_searched_by_time_and_offset() {
    for codec in Compression::ALL {
        let mut batch = batch_of(codec, &[20, 10, 40, 30], b"v").to_vec();
        set_offset_and_epoch(&mut batch[..16], Offset(100), LeaderEpoch(3));
        assert!(crc_matches(&batch));
        assert_eq!(
            oracle_decode(batch.clone().into()).records[0].partition_leader_epoch,
            3
        );
        let find = |timestamp, offset| first_at_or_after(&batch, timestamp, offset, 1000).unwrap();
        assert_eq!(find(10, Offset::ZERO), Some((Offset(100), 20)));
        assert_eq!(find(10, Offset(101)), Some((Offset(101), 10)));
        assert_eq!(find(30, Offset::ZERO), Some((Offset(102), 40)));
        assert_eq!(find(41, Offset::ZERO), None);
    }
}

#[test]
fn a_record_is_as_long_as_it_says() {
    for shift in 0..64 {
        let value = vec![0; shift * 5];
        let record = NewRecord {
            timestamp_delta: 1 << shift,
            value: Some(&value),
            ..Default::default()
        };
        let mut out = Vec::new();
        record.write(&mut out);
        assert_eq!(out.len(), record.size());
    }
}
