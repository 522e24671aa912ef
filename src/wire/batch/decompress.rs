//! Decompression of untrusted records into a scratch buffer that each thread reuses.
//!
//! The scratch never grows past the caller's limit. It also serves as zstd's window and lz4's
//! block buffer, so a size claimed in a frame header allocates nothing.

use std::cell::Cell;
use std::io::{Cursor, Read};

use flate2::bufread::GzDecoder;
use lz4_flex::block::DecompressError;
use twox_hash::XxHash32;
use zstd::zstd_safe::DCtx;

use super::compression::{XERIAL_MAGIC, XERIAL_VERSIONS};
use super::{BatchError, Compression};

const SCRATCH_BYTES_MIN: usize = 64 * 1024;
/// A buffer larger than this is freed after use.
const SCRATCH_BYTES_KEPT: usize = 2 * 1024 * 1024;

/// `ZSTD_error_dstSize_tooSmall`, as zstd's functions return it.
const ZSTD_NO_ROOM: usize = 70_usize.wrapping_neg();

const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
/// Version 1 with independent blocks and no dictionary: all that the Java client reads.
const LZ4_REQUIRED_FLAGS: u8 = 0x60;
const LZ4_BLOCK_CHECKSUMS: u8 = 0x10;
const LZ4_CONTENT_SIZE: u8 = 0x08;
const LZ4_CONTENT_CHECKSUM: u8 = 0x04;
const LZ4_STORED_BLOCK: u32 = 1 << 31;

thread_local! {
    static DECOMPRESSOR: Cell<Option<Box<Decompressor>>> = const { Cell::new(None) };
}

/// Calls `read` with the plain form of `payload`, which is `payload` itself if uncompressed.
#[inline]
pub(super) fn with_plain<T>(
    compression: Compression,
    payload: &[u8],
    bytes_max: usize,
    read: impl FnOnce(&[u8]) -> Result<T, BatchError>,
) -> Result<T, BatchError> {
    let decompress = match compression {
        Compression::None => return read(payload),
        Compression::Gzip => Decompressor::gzip,
        Compression::Snappy => Decompressor::snappy,
        Compression::Lz4 => Decompressor::lz4,
        Compression::Zstd => Decompressor::zstd,
    };
    let mut state = DECOMPRESSOR.take().unwrap_or_default();
    state.scratch.filled = 0;
    state.scratch.bytes_max = bytes_max;
    let result = match decompress(&mut state, payload) {
        Ok(()) => read(state.scratch.plain()),
        Err(Failure::NoRoom) => Err(BatchError::DecompressedTooLarge(bytes_max)),
        Err(Failure::Invalid) => Err(BatchError::Decompression(compression)),
    };
    release_if_large(&mut state.scratch.buffer);
    DECOMPRESSOR.set(Some(state));
    result
}

fn release_if_large(buffer: &mut Vec<u8>) {
    if buffer.capacity() > SCRATCH_BYTES_KEPT {
        *buffer = Vec::new();
    }
}

enum Failure {
    NoRoom,
    Invalid,
}

fn require(condition: bool) -> Result<(), Failure> {
    if condition {
        Ok(())
    } else {
        Err(Failure::Invalid)
    }
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Failure> {
    input.split_off(..len).ok_or(Failure::Invalid)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Failure> {
    take(input, N)?.try_into().map_err(|_| Failure::Invalid)
}

#[derive(Default)]
struct Scratch {
    buffer: Vec<u8>,
    filled: usize,
    bytes_max: usize,
}

impl Scratch {
    fn plain(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// Lets `write` fill the free space, and calls it again with more while it reports `NoRoom`.
    fn append(
        &mut self,
        mut write: impl FnMut(&mut [u8]) -> Result<usize, Failure>,
    ) -> Result<usize, Failure> {
        loop {
            let end = self.buffer.len().min(self.bytes_max);
            match write(&mut self.buffer[self.filled..end]) {
                Ok(written) => {
                    self.filled += written;
                    return Ok(written);
                }
                Err(Failure::NoRoom) if end < self.bytes_max => {
                    let grown = (end * 2).max(SCRATCH_BYTES_MIN).min(self.bytes_max);
                    self.buffer.reserve_exact(grown - end);
                    self.buffer.resize(grown, 0);
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    fn append_snappy_block(&mut self, block: &[u8]) -> Result<(), Failure> {
        let len = snap::raw::decompress_len(block).map_err(|_| Failure::Invalid)?;
        // Snappy's best is 64 bytes from 3, so a larger claim is false and gets no memory.
        require(len / 22 <= block.len())?;
        self.append(|room| {
            let room = room.get_mut(..len).ok_or(Failure::NoRoom)?;
            snap::raw::Decoder::new()
                .decompress(block, room)
                .map_err(|_| Failure::Invalid)
        })?;
        Ok(())
    }

    fn append_lz4_block(&mut self, block: &[u8], stored: bool) -> Result<usize, Failure> {
        self.append(|room| {
            if stored {
                room.get_mut(..block.len())
                    .ok_or(Failure::NoRoom)?
                    .copy_from_slice(block);
                return Ok(block.len());
            }
            lz4_flex::block::decompress_into(block, room).map_err(|error| match error {
                DecompressError::OutputTooSmall { .. } => Failure::NoRoom,
                _ => Failure::Invalid,
            })
        })
    }
}

#[derive(Default)]
struct Decompressor {
    scratch: Scratch,
    /// Owns a copy of its input, as a decoder that borrows could not be kept.
    gzip: Option<GzDecoder<Cursor<Vec<u8>>>>,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    fn gzip(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let decoder = self
            .gzip
            .get_or_insert_with(|| GzDecoder::new(Cursor::default()));
        let mut input = std::mem::take(decoder.get_mut().get_mut());
        input.clear();
        input.extend_from_slice(payload);
        decoder.reset(Cursor::new(input));
        let result = loop {
            let step = self.scratch.append(|room| {
                if !room.is_empty() {
                    return decoder.read(room).map_err(|_| Failure::Invalid);
                }
                Err(Failure::NoRoom)
            });
            match step {
                Ok(0) => break Ok(()),
                Ok(_) => {}
                // Output that fills the limit exactly is allowed.
                Err(Failure::NoRoom) if matches!(decoder.read(&mut [0]), Ok(0)) => break Ok(()),
                Err(failure) => break Err(failure),
            }
        };
        release_if_large(decoder.get_mut().get_mut());
        result?;
        require(decoder.get_ref().position() == payload.len() as u64)
    }

    /// librdkafka sends one raw block, the Java client a xerial stream of them.
    fn snappy(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let Some(mut input) = payload.strip_prefix(XERIAL_MAGIC) else {
            return self.scratch.append_snappy_block(payload);
        };
        take(&mut input, XERIAL_VERSIONS.len())?;
        while !input.is_empty() {
            let len = u32::from_be_bytes(take_array(&mut input)?);
            self.scratch
                .append_snappy_block(take(&mut input, len as usize)?)?;
        }
        Ok(())
    }

    /// Walks the frame here because `lz4_flex`'s reader clears a whole block, up to 4 MiB, for
    /// each batch, and accepts linked blocks and a missing end mark, which consumers do not.
    fn lz4(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let checksum = |bytes: &[u8]| XxHash32::oneshot(0, bytes);
        let mut input = payload;
        require(take_array(&mut input)? == LZ4_MAGIC)?;
        let descriptor = input;
        let [flags, block_size_code] = take_array(&mut input)?;
        let optional = LZ4_BLOCK_CHECKSUMS | LZ4_CONTENT_SIZE | LZ4_CONTENT_CHECKSUM;
        require(flags & !optional == LZ4_REQUIRED_FLAGS)?;
        require(matches!(block_size_code, 0x40 | 0x50 | 0x60 | 0x70))?;
        let block_bytes_max = 1_usize << (8 + 2 * (block_size_code >> 4));
        let content_size = match flags & LZ4_CONTENT_SIZE {
            0 => None,
            _ => Some(u64::from_le_bytes(take_array(&mut input)?)),
        };
        let descriptor = &descriptor[..descriptor.len() - input.len()];
        require(take_array(&mut input)? == [(checksum(descriptor) >> 8) as u8])?;

        while let word @ 1.. = u32::from_le_bytes(take_array(&mut input)?) {
            let block = take(&mut input, (word & !LZ4_STORED_BLOCK) as usize)?;
            if flags & LZ4_BLOCK_CHECKSUMS != 0 {
                require(take_array(&mut input)? == checksum(block).to_le_bytes())?;
            }
            let written = self
                .scratch
                .append_lz4_block(block, word & LZ4_STORED_BLOCK != 0)?;
            require(written.max(block.len()) <= block_bytes_max)?;
        }

        let plain = self.scratch.plain();
        if flags & LZ4_CONTENT_CHECKSUM != 0 {
            require(take_array(&mut input)? == checksum(plain).to_le_bytes())?;
        }
        require(input.is_empty() && content_size.is_none_or(|size| size == plain.len() as u64))
    }

    fn zstd(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let context = self.zstd.get_or_insert_with(DCtx::create);
        self.scratch.append(|room| {
            context
                .decompress(room, payload)
                .map_err(|code| match code {
                    ZSTD_NO_ROOM => Failure::NoRoom,
                    _ => Failure::Invalid,
                })
        })?;
        Ok(())
    }
}
