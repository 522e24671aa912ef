//! Each kind of bad batch gets Kafka's error code.

use super::{NOW_MS, RULES, batch_of};
use crate::wire::batch::*;
use crate::wire::{ErrorCode, Offset, ProducerId};

const INVALID: Rejection = (ErrorCode::INVALID_RECORD, None);
const CORRUPT: Rejection = (ErrorCode::CORRUPT_MESSAGE, None);
const TOO_LARGE: Rejection = (ErrorCode::MESSAGE_TOO_LARGE, None);
const UNSUPPORTED: Rejection = (ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, None);
const ACCEPTED: Rejection = (ErrorCode::NONE, None);

/// The error code and the record it blames.
type Rejection = (ErrorCode, Option<i32>);

fn rejection(bytes: &[u8], rules: ValidationConfig) -> Rejection {
    match validate(bytes.to_vec().into(), &rules) {
        Ok(_) => ACCEPTED,
        Err(error) => (error.code(), error.record_index()),
    }
}

/// Two records of eight bytes each.
fn valid_batch() -> Vec<u8> {
    batch_of(Compression::None, &[NOW_MS, NOW_MS + 10], b"v").to_vec()
}

fn with_byte(at: usize, byte: u8) -> Vec<u8> {
    let mut bytes = valid_batch();
    bytes[at] = byte;
    bytes
}

fn resealed(mut bytes: Vec<u8>, edit: impl FnOnce(&mut BatchHeader)) -> Rejection {
    let mut header = BatchHeader::parse(&bytes).unwrap();
    edit(&mut header);
    header.seal(&mut bytes);
    rejection(&bytes, RULES)
}

#[test]
fn framing() {
    let valid_batch = valid_batch();
    for len in 0..valid_batch.len() {
        assert_eq!(rejection(&valid_batch[..len], RULES), INVALID);
    }
    assert_eq!(rejection(&valid_batch.repeat(2), RULES), INVALID);
    assert_eq!(rejection(&with_byte(16, 1), RULES), INVALID);
    assert_eq!(rejection(&with_byte(16, 9), RULES), CORRUPT);
    assert_eq!(rejection(&with_byte(11, 48), RULES), CORRUPT);
    assert_eq!(rejection(&with_byte(8, 0x80), RULES), CORRUPT);
    assert_eq!(
        rejection(&with_byte(HEADER_BYTES + 6, b'w'), RULES),
        CORRUPT
    );
}

#[test]
fn headers() {
    let edited = |edit: fn(&mut BatchHeader)| resealed(valid_batch(), edit);
    assert_eq!(edited(|_| {}), ACCEPTED);
    assert_eq!(edited(|h| h.base_offset = Offset(1)), INVALID);
    assert_eq!(edited(|h| h.attributes = 0x20), INVALID);
    assert_eq!(edited(|h| h.attributes = 0x10), INVALID);
    assert_eq!(edited(|h| h.attributes = 5), UNSUPPORTED);
    assert_eq!(edited(|h| h.last_offset_delta = i32::MAX), INVALID);
    assert_eq!(
        edited(|h| (h.record_count, h.last_offset_delta) = (0, -1)),
        INVALID
    );
    assert_eq!(
        edited(|h| (h.record_count, h.last_offset_delta) = (1, 0)),
        INVALID
    );
    assert_eq!(
        edited(|h| (h.record_count, h.last_offset_delta) = (3, 2)),
        INVALID
    );
    assert_eq!(
        edited(|h| (h.producer_id, h.producer_epoch) = (Some(ProducerId(1)), 0)),
        INVALID
    );
    assert_eq!(
        edited(|h| (h.producer_id, h.base_sequence) = (Some(ProducerId(1)), 0)),
        INVALID
    );
}

#[test]
fn records() {
    // The second record's length, offset delta, key length, value length and header count.
    for (at, byte) in [(0, 12), (3, 4), (4, 3), (5, 4), (7, 2), (7, 1)] {
        let bytes = with_byte(HEADER_BYTES + 8 + at, byte);
        assert_eq!(
            resealed(bytes, |_| {}),
            (ErrorCode::INVALID_RECORD, Some(1)),
            "byte {at}"
        );
    }
}

#[test]
fn topic_rules() {
    let (valid_batch, size) = (valid_batch(), valid_batch().len());
    assert_eq!(
        rejection(
            &valid_batch,
            ValidationConfig {
                batch_bytes_max: size,
                ..RULES
            }
        ),
        ACCEPTED
    );
    assert_eq!(
        rejection(
            &valid_batch,
            ValidationConfig {
                batch_bytes_max: size - 1,
                ..RULES
            }
        ),
        TOO_LARGE
    );
    let keyed = ValidationConfig {
        keys_required: true,
        ..RULES
    };
    assert_eq!(
        rejection(&valid_batch, keyed),
        (ErrorCode::INVALID_RECORD, Some(0))
    );

    let window = |now_ms| ValidationConfig {
        now_ms,
        timestamp_before_max_ms: 5,
        timestamp_after_max_ms: 5,
        ..RULES
    };
    assert_eq!(rejection(&valid_batch, window(NOW_MS + 5)), ACCEPTED);
    assert_eq!(
        rejection(&valid_batch, window(NOW_MS + 6)),
        (ErrorCode::INVALID_TIMESTAMP, Some(0))
    );
    assert_eq!(
        rejection(&valid_batch, window(NOW_MS + 4)),
        (ErrorCode::INVALID_TIMESTAMP, Some(1))
    );
    assert_eq!(
        rejection(&batch_of(Compression::None, &[-1], b"v"), window(NOW_MS)),
        ACCEPTED
    );

    let zstd = batch_of(Compression::Zstd, &[NOW_MS], &[0; 5000]);
    assert_eq!(
        rejection(
            &zstd,
            ValidationConfig {
                zstd_allowed: false,
                ..RULES
            }
        ),
        UNSUPPORTED
    );
    let expanding = ValidationConfig {
        batch_bytes_max: 1000,
        recompress: Some(Compression::None),
        ..RULES
    };
    assert_eq!(rejection(&zstd, expanding), TOO_LARGE);
}
