//! The codecs, and compression in the forms that every client reads.

use std::fmt;
use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::builder::assemble_at_level;
use super::{BatchHeader, HEADER_BYTES};

/// The Java client frames snappy blocks behind this magic and two version numbers.
pub(super) const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
pub(super) const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;
const PENDING_BYTES_MAX: usize = 1 << 20;
const IN_MEMORY: &str = "compressing into memory cannot fail";

/// The discriminant is the id in a batch's attributes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Appends `plain` to `out`, compressed.
    pub(super) fn compress(self, level: Option<i32>, plain: &[u8], out: &mut Vec<u8>) {
        let mut compress = || {
            let mut encoder = Encoder::new((self, level), std::mem::take(out), Some(plain.len()))?;
            encoder.write(plain)?;
            encoder.finish()
        };
        *out = compress().expect(IN_MEMORY);
    }
}

enum Encoder {
    None(Vec<u8>),
    Gzip(GzEncoder<Vec<u8>>),
    Snappy(Vec<u8>),
    Lz4(FrameEncoder<Vec<u8>>),
    Lz4High(lz4::Encoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    /// Knowing `plain_len`, zstd takes only as much memory as that needs.
    fn new(
        (codec, level): (Compression, Option<i32>),
        mut out: Vec<u8>,
        plain_len: Option<usize>,
    ) -> io::Result<Self> {
        Ok(match codec {
            Compression::None => Self::None(out),
            Compression::Gzip => Self::Gzip(GzEncoder::new(
                out,
                level.map_or_else(Default::default, |it| flate2::Compression::new(it as u32)),
            )),
            Compression::Snappy => {
                out.extend_from_slice(XERIAL_MAGIC);
                out.extend_from_slice(&XERIAL_VERSIONS);
                Self::Snappy(out)
            }
            Compression::Lz4 if let Some(level) = level => Self::Lz4High(
                lz4::EncoderBuilder::new()
                    .level(level as u32)
                    .block_mode(lz4::BlockMode::Independent)
                    .block_size(lz4::BlockSize::Max64KB)
                    .checksum(lz4::ContentChecksum::NoChecksum)
                    .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
                    .build(out)?,
            ),
            Compression::Lz4 => {
                let frame = FrameInfo::new()
                    .block_mode(BlockMode::Independent)
                    .block_size(BlockSize::Max64KB);
                Self::Lz4(FrameEncoder::with_frame_info(frame, out))
            }
            Compression::Zstd => {
                let mut encoder =
                    zstd::Encoder::new(out, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))?;
                // Higher levels would take a window that cannot be read as a stream.
                if level > Some(19) {
                    encoder.window_log(23)?;
                }
                encoder.set_pledged_src_size(plain_len.map(|len| len as u64))?;
                Self::Zstd(encoder)
            }
        })
    }

    fn write(&mut self, plain: &[u8]) -> io::Result<()> {
        match self {
            Self::None(out) => out.write_all(plain),
            Self::Gzip(encoder) => encoder.write_all(plain),
            Self::Snappy(out) => {
                let mut encoder = snap::raw::Encoder::new();
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    out.extend_from_slice(&(block.len() as u32).to_be_bytes());
                    out.extend_from_slice(&block);
                }
                Ok(())
            }
            Self::Lz4(encoder) => encoder.write_all(plain),
            Self::Lz4High(encoder) => encoder.write_all(plain),
            Self::Zstd(encoder) => encoder.write_all(plain),
        }
    }

    fn output(&self) -> &[u8] {
        match self {
            Self::None(out) | Self::Snappy(out) => out,
            Self::Gzip(encoder) => encoder.get_ref(),
            Self::Lz4(encoder) => encoder.get_ref(),
            Self::Lz4High(encoder) => encoder.writer(),
            Self::Zstd(encoder) => encoder.get_ref(),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::None(out) | Self::Snappy(out) => Ok(out),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Lz4(encoder) => Ok(encoder.finish()?),
            Self::Lz4High(encoder) => {
                let (out, outcome) = encoder.finish();
                outcome.map(|()| out)
            }
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

/// Makes a batch of records that come in pieces, without holding them all uncompressed.
pub(super) struct Compressor {
    codec: Compression,
    level: Option<i32>,
    /// Plain records that wait to be compressed.
    pub(super) pending: Vec<u8>,
    encoder: Option<Box<Encoder>>,
    /// What the encoder has been given.
    plain_len: usize,
}

impl Compressor {
    pub(super) fn new(codec: Compression, level: Option<i32>) -> Self {
        Self {
            codec,
            level,
            pending: Vec::new(),
            encoder: None,
            plain_len: 0,
        }
    }

    /// Call it after adding to `pending`. Returns the size that the batch has at least.
    pub(super) fn compress_if_due(&mut self) -> usize {
        if self.pending.len() >= PENDING_BYTES_MAX {
            let start = || {
                Encoder::new((self.codec, self.level), vec![0; HEADER_BYTES], None)
                    .expect(IN_MEMORY)
            };
            let encoder = self.encoder.get_or_insert_with(|| Box::new(start()));
            encoder.write(&self.pending).expect(IN_MEMORY);
            self.plain_len += self.pending.len();
            self.pending.clear();
        }
        self.encoder.as_ref().map_or(0, |it| it.output().len())
    }

    /// Brings `header` up to date with the batch.
    pub(super) fn finish(self, header: &mut BatchHeader) -> Bytes {
        let Some(mut encoder) = self.encoder else {
            return assemble_at_level(header, (self.codec, self.level), &self.pending);
        };
        let mut bytes =
            (encoder.write(&self.pending).and_then(|()| encoder.finish())).expect(IN_MEMORY);
        if self.codec == Compression::Zstd {
            add_zstd_content_size(&mut bytes, self.plain_len + self.pending.len());
        }
        header.set_compression(self.codec);
        header.seal(&mut bytes);
        bytes.into()
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// A frame of unknown length has no content size (RFC 8878, 3.1.1.1), and kafka-python reads only
/// 1 MiB of such a frame.
fn add_zstd_content_size(batch: &mut Vec<u8>, plain_len: usize) {
    const FOUR_BYTE_CONTENT_SIZE: u8 = 0x80;
    let (descriptor, after_window) = (HEADER_BYTES + 4, HEADER_BYTES + 6);
    batch[descriptor] |= FOUR_BYTE_CONTENT_SIZE;
    batch.splice(after_window..after_window, (plain_len as u32).to_le_bytes());
}
