//! Seeded property tests, with the `kafka-protocol` crate as the oracle.

mod batches;
mod codecs;
mod debug_tree;
mod frames;
mod messages;
mod refusals;

use bytes::Bytes;
use fastrand::Rng;

use super::batch::{BatchBuilder, Compression, ValidationConfig};
use super::{ErrorCode, Records, Uuid};

/// A random value that `version` can carry. `messages!` implements it for every struct.
pub trait Sample {
    fn sample(rng: &mut Rng, version: i16, nullable: bool) -> Self;
}

macro_rules! samples {
    ($rng:ident; $($type:ty => $value:expr,)*) => {$(
        impl Sample for $type {
            fn sample($rng: &mut Rng, _: i16, _: bool) -> Self {
                $value
            }
        }
    )*};
}

samples! { rng;
    bool => rng.bool(),
    i8 => rng.i8(..),
    i16 => rng.i16(..),
    u16 => rng.u16(..),
    i32 => rng.i32(..),
    i64 => rng.i64(..),
    f64 => rng.i32(..).into(),
    ErrorCode => ErrorCode(rng.i16(-2..200)),
    Uuid => Uuid(rng.u128(..).to_be_bytes()),
    String => text(rng),
    Bytes => text(rng).into(),
    Records => Records::Inline(text(rng).into()),
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(rng: &mut Rng, version: i16, _: bool) -> Self {
        (0..rng.usize(..4))
            .map(|_| T::sample(rng, version, false))
            .collect()
    }
}

impl<T: Sample> Sample for Option<T> {
    fn sample(rng: &mut Rng, version: i16, nullable: bool) -> Self {
        (!nullable || rng.u8(..4) > 0).then(|| T::sample(rng, version, false))
    }
}

/// Sometimes long enough to need a two-byte length.
fn text(rng: &mut Rng) -> String {
    let len_max = if rng.u8(..8) == 0 { 300 } else { 8 };
    (0..rng.usize(..len_max))
        .map(|_| rng.alphanumeric())
        .collect()
}

/// Overwrites, inserts or cuts a few bytes at or after `from`.
fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>, from: usize) {
    for _ in 0..rng.usize(1..4) {
        if bytes.len() <= from {
            return;
        }
        let at = rng.usize(from..bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, rng.u8(..)),
            2..5 => bytes[at] = [0, 1, 0x7f, 0x80, 0xff][rng.usize(..5)],
            _ => bytes[at] = rng.u8(..),
        }
    }
}

const NOW_MS: i64 = 1_700_000_000_000;

const RULES: ValidationConfig = ValidationConfig {
    recompress_level: None,
    decompressed_record_bytes_max: i32::MAX,
    batch_bytes_max: 1 << 20,
    decompressed_bytes_max: 8 << 20,
    zstd_allowed: true,
    keys_required: false,
    recompress: None,
    log_append_time: false,
    now_ms: NOW_MS,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: i64::MAX,
};

/// One keyless record for each timestamp, all with the same value.
fn batch_of(compression: Compression, timestamps: &[i64], value: &[u8]) -> Bytes {
    let mut builder = BatchBuilder::new(compression);
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(value), &[]);
    }
    builder.finish()
}
