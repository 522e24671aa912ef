//! What the fuzz targets in `tests/fuzz` run. Each takes any bytes, and must not panic.
//!
//! A fuzzer cannot guess a checksum, so its input is given the right ones first.

use std::ops::ControlFlow;

use bytes::Bytes;

use crate::auth::scram::{Credential, Hash, Opening};
use crate::codec::Codec;
use crate::wire::batch::{self, BatchHeader, Compression, Marker, Unpacked, ValidationConfig};

const DECOMPRESSED_BYTES_MAX: usize = 1 << 20;

/// Requests of every API and version, and the SASL messages that bare frames carry.
pub fn frames(input: &[u8]) {
    crate::kafka::decode_any(Bytes::copy_from_slice(input));
    let (first, last) = input.split_at(input.len() / 2);
    if let Ok(opening) = Opening::parse(first) {
        let credential = Credential::of_salted(Hash::Sha256, b"salted", Vec::new(), 1);
        let _ = opening
            .challenge(Hash::Sha256, credential, "n")
            .0
            .judge(last);
    }
    let _ = crate::auth::sasl::parse_plain(input);
    let _ = crate::auth::sasl::parse_bearer(input);
    let _ = crate::auth::subject::canonical(&String::from_utf8_lossy(input));
    let _ = crate::metrics::clients::decode(input);
}

/// Gives each batch in `input` the magic number, a length that fits and its checksum.
fn sealed_batches(mut input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while input.len() >= batch::HEADER_BYTES {
        let claimed = usize::from(u16::from_be_bytes([input[10], input[11]]));
        let (bytes, rest) = input.split_at(claimed.clamp(batch::HEADER_BYTES, input.len()));
        let mut bytes = bytes.to_vec();
        let length = bytes.len() as u32 - 12;
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[16] = 2;
        let checksum = crc32c::crc32c(&bytes[21..]);
        bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
        out.extend(bytes);
        input = rest;
    }
    out
}

/// A producer's batch. What is accepted must read back whole.
pub fn batches(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let rules = ValidationConfig {
        batch_bytes_max: 1 << 20,
        decompressed_bytes_max: DECOMPRESSED_BYTES_MAX,
        zstd_allowed: true,
        keys_required: choice & 8 != 0,
        recompress: Compression::ALL.get(usize::from(choice & 7)).copied(),
        recompress_level: None,
        decompressed_record_bytes_max: if choice & 32 == 0 { i32::MAX } else { 100 },
        log_append_time: choice & 16 != 0,
        now_ms: 1 << 40,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
    };
    let sent = Bytes::from(sealed_batches(input));
    let _ = batch::validate(Bytes::copy_from_slice(input), &rules);
    match batch::validate(sent.clone(), &rules) {
        Ok(stored) => {
            assert!(batch::crc_matches(&stored.bytes));
            let unpacked =
                Unpacked::new(&stored.bytes, DECOMPRESSED_BYTES_MAX).expect("it unpacks");
            let records: Result<Vec<_>, _> = unpacked.records().collect();
            assert_eq!(
                records.map(|it| it.len() as i32).ok(),
                Some(stored.header.record_count)
            );
        }
        Err(error) => drop(
            error
                .record_index()
                .map(|at| batch::faults_after(at, &sent, &rules)),
        ),
    }
}

pub fn text_lines(input: &[u8]) {
    crate::text::fuzz(input);
}

/// A segment as recovery, compaction, consumers and a coordinator read it, and its side files.
pub fn segments(input: &[u8]) {
    let segment = sealed_batches(input);
    let read = |header: &BatchHeader, bytes: &[u8]| {
        let _ = Marker::read(header, bytes);
        let Ok(unpacked) = Unpacked::new(bytes, DECOMPRESSED_BYTES_MAX) else {
            return;
        };
        let _ = unpacked.header.filtered(
            bytes,
            DECOMPRESSED_BYTES_MAX,
            |record| record.key.is_some(),
            Some(1 << 40),
        );
        unpacked
            .records()
            .map_while(Result::ok)
            .for_each(|it| crate::coordinator::group::fuzz_record(&it));
    };
    crate::log::fuzz::segment(&segment, read);
    crate::log::fuzz::segment(input, read);
    let (wanted, deliver) = (&mut (0..i64::MAX), |_: &batch::Record<'_>| {
        ControlFlow::Continue(())
    });
    let _ = batch::read_visible(
        &segment,
        Vec::new(),
        wanted,
        DECOMPRESSED_BYTES_MAX,
        deliver,
    );
    crate::log::fuzz::side_files(input);
}

/// The files that operators write, and the values of their settings.
pub fn settings(input: &[u8]) {
    let text = &String::from_utf8_lossy(input);
    crate::config::fuzz(text);
    crate::client::properties::fuzz(text);
    crate::cli::apply::fuzz(text);
}

pub fn journal(input: &[u8]) {
    crate::log::fuzz::journal(input);
}

/// Checkpoints and manifests, and the producers and transactions that they hold.
pub fn checkpoints(input: &[u8]) {
    crate::log::fuzz::checkpoint(input);
    let _ = crate::replica::read_snapshot(input);
}

/// All that nodes send each other, which includes the metadata's records and what is in object storage.
pub fn peer_messages(input: &[u8]) {
    match input.split_first() {
        Some((0, message)) => crate::controller::fuzz_message(message),
        Some((1, message)) => crate::shard::fuzz_message(message),
        Some((2, object)) => {
            crate::log::remote::fuzz_object(object);
            crate::node::remote::fuzz_point(object);
        }
        Some((_, mut message)) => drop(crate::auth::Principal::get(&mut message)),
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGETS: [fn(&[u8]); 8] = [
        settings,
        frames,
        batches,
        text_lines,
        segments,
        journal,
        checkpoints,
        peer_messages,
    ];

    #[test]
    fn no_target_panics_on_noise() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let byte = |rng: &mut fastrand::Rng| [0, 0, 0, 0, 1, 0xff, rng.u8(..)][rng.usize(..7)];
            let input = Vec::from_iter((0..rng.usize(..300)).map(|_| byte(&mut rng)));
            TARGETS.iter().for_each(|target| target(&input));
        }
    }

    #[test]
    fn no_target_panics_on_what_the_fuzzer_once_found() {
        let findings = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/findings");
        for file in std::fs::read_dir(findings).unwrap() {
            let input = std::fs::read(file.unwrap().path()).unwrap();
            TARGETS.iter().for_each(|target| target(&input));
        }
    }
}
