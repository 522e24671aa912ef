//! The framings that clients use, and the limit on decompressed size.

use std::io::Write;

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::{RULES, batch_of};
use crate::wire::batch::*;

/// Several blocks in every codec.
const VALUE_BYTES: usize = 200_000;

/// Validates one record that `compress` has packed.
fn check(codec: Compression, compress: impl Fn(&[u8]) -> Vec<u8>) -> Result<(), BatchError> {
    let plain = batch_of(Compression::None, &[1], &[7; VALUE_BYTES]);
    let mut bytes = [&plain[..HEADER_BYTES], &compress(&plain[HEADER_BYTES..])].concat();
    let mut header = BatchHeader::parse(&plain).unwrap();
    header.attributes = codec as i16;
    header.seal(&mut bytes);
    let stored = validate(
        Bytes::from(bytes),
        &ValidationConfig {
            recompress: Some(Compression::None),
            ..RULES
        },
    )?;
    assert_eq!(stored.bytes, plain);
    Ok(())
}

fn lz4(frame: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn raw_snappy_is_read() {
    let raw = |plain: &[u8]| snap::raw::Encoder::new().compress_vec(plain).unwrap();
    assert_eq!(check(Compression::Snappy, raw), Ok(()));
}

#[test]
fn lz4_options_are_read_and_checksums_checked() {
    let framed = |plain: &[u8]| {
        let frame = FrameInfo::new()
            .block_size(BlockSize::Max4MB)
            .content_size(Some(plain.len() as u64));
        lz4(frame.block_checksums(true).content_checksum(true), plain)
    };
    assert_eq!(check(Compression::Lz4, framed), Ok(()));
    let refused = Err(BatchError::Decompression(Compression::Lz4));
    // The header's, the block's and the content's checksum.
    for at in [14, -9, -1_isize] {
        let damaged = |plain: &[u8]| {
            let mut frame = framed(plain);
            let at = at.rem_euclid(frame.len() as isize) as usize;
            frame[at] ^= 1;
            frame
        };
        assert_eq!(check(Compression::Lz4, damaged), refused);
    }
    let linked = |plain: &[u8]| lz4(FrameInfo::new().block_mode(BlockMode::Linked), plain);
    assert_eq!(check(Compression::Lz4, linked), refused);
}

#[test]
fn a_zstd_stream_may_claim_a_window_above_the_limit() {
    let streamed = |plain: &[u8]| {
        let mut frame = zstd::stream::encode_all(plain, 1).unwrap();
        frame[5] = (27 - 10) << 3; // The window descriptor: 128 MiB.
        frame
    };
    assert_eq!(check(Compression::Zstd, streamed), Ok(()));
}

#[test]
fn a_cut_or_padded_stream_is_refused() {
    for codec in &Compression::ALL[1..] {
        let valid = batch_of(*codec, &[1], &[7; VALUE_BYTES]).split_off(HEADER_BYTES);
        let refused = Err(BatchError::Decompression(*codec));
        assert_eq!(
            check(*codec, |_| valid[..valid.len() - 1].to_vec()),
            refused
        );
        assert_eq!(check(*codec, |_| [&valid[..], &[0]].concat()), refused);
        assert_eq!(check(*codec, |_| valid.to_vec()), Ok(()));
    }
}

#[test]
fn the_decompressed_limit_is_exact() {
    for value_bytes in [10, VALUE_BYTES, 3 << 20] {
        let value = vec![7; value_bytes];
        let size = NewRecord {
            value: Some(&value),
            ..Default::default()
        }
        .size();
        for codec in &Compression::ALL[1..] {
            let batch = batch_of(*codec, &[1], &value);
            let within = |decompressed_bytes_max| {
                validate(
                    batch.clone(),
                    &ValidationConfig {
                        decompressed_bytes_max,
                        ..RULES
                    },
                )
                .map(drop)
            };
            assert_eq!(within(size), Ok(()), "{codec}");
            assert_eq!(
                within(size - 1),
                Err(BatchError::DecompressedTooLarge(size - 1)),
                "{codec}"
            );
        }
    }
}

#[test]
fn a_batch_of_many_pieces_is_checked_searched_and_filtered_like_a_plain_one() {
    const LIMIT: usize = 64 << 20;
    let mut rng = fastrand::Rng::with_seed(1);
    let value = Vec::from_iter((0..3 << 20).map(|index: usize| (index / 1000) as u8));
    for codec in Compression::ALL[1..].repeat(3) {
        let mut builder = BatchBuilder::new(Compression::None);
        for timestamp in 0..100 {
            let part = &value[..rng.usize(..value.len()) >> rng.u8(0..20)];
            builder.push(
                timestamp,
                Some(b"key"),
                Some(part),
                &[(b"header", Some(&part[..part.len() / 2]))],
            );
        }
        let plain = builder.finish();
        let to = |codec, batch: &Bytes| {
            let rules = ValidationConfig {
                batch_bytes_max: LIMIT,
                decompressed_bytes_max: LIMIT,
                keys_required: true,
                recompress: Some(codec),
                ..RULES
            };
            validate(batch.clone(), &rules).map(|it| it.bytes)
        };
        let packed = to(codec, &plain).unwrap();
        assert!(plain.len() > 4 << 20 && to(Compression::None, &packed).unwrap() == plain);
        if codec == Compression::Zstd {
            let size = zstd::zstd_safe::get_frame_content_size(&packed[HEADER_BYTES..]).ok();
            assert_eq!(size, Some(Some((plain.len() - HEADER_BYTES) as u64)));
        }
        let found = first_at_or_after(&packed, 99, crate::wire::Offset::ZERO, LIMIT);
        assert_eq!(found, Ok(Some((crate::wire::Offset(99), 99))));

        let odd = |batch: &Bytes| {
            let header = BatchHeader::parse(batch).unwrap();
            let filtered = header
                .filtered(batch, LIMIT, |it| it.timestamp % 2 == 1, None)
                .unwrap();
            let unpacked = Unpacked::new(&filtered, LIMIT).unwrap();
            Vec::from_iter(
                unpacked
                    .records()
                    .map(|it| it.map(|it| (it.offset, it.size()))),
            )
        };
        assert_eq!((odd(&packed).len(), odd(&packed)), (50, odd(&plain)));

        let mut header = BatchHeader::parse(&plain).unwrap();
        let cut_short = assemble(&mut header, codec, &plain[HEADER_BYTES..plain.len() - 1]);
        assert_eq!(
            to(codec, &cut_short),
            Err(BatchError::MalformedRecord { index: 99 })
        );
    }
}
