//! Decompression of untrusted records into a scratch buffer that each thread reuses.
//!
//! The reader gets a large batch in pieces, so the scratch stays small. It also serves as lz4's block
//! buffer, and as zstd's window where that is large, so a size claimed in a header allocates little.

use std::cell::Cell;
use std::hash::Hasher;
use std::io::{Cursor, Read};

use flate2::bufread::GzDecoder;
use lz4_flex::block::DecompressError;
use twox_hash::XxHash32;
use zstd::zstd_safe::{DCtx, find_frame_compressed_size};

use super::compression::{XERIAL_MAGIC, XERIAL_VERSIONS};
use super::{BatchError, Compression};

const SCRATCH_BYTES_MIN: usize = 64 * 1024;
/// A buffer larger than this is freed after use.
const SCRATCH_BYTES_KEPT: usize = 2 * 1024 * 1024;

/// The reader gets a piece once this much has gathered.
const PIECE_BYTES: usize = SCRATCH_BYTES_KEPT / 2;

const ZSTD_SINGLE_SEGMENT: u8 = 0x20;
/// 8 MiB, the window of the levels up to 19.
const ZSTD_WINDOW_DESCRIPTOR_MAX: u8 = (23 - 10) << 3;
/// What cannot be read in pieces may be this part of the limit.
const ZSTD_WHOLE_SHARE: usize = 4;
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

/// How much of a piece a reader has used, or `None` if it wants no more.
pub(super) type Used = Result<Option<usize>, BatchError>;
type Reader<'a> = &'a mut dyn FnMut(&[u8], bool) -> Used;

/// Passes the plain form of `payload` to `read` in pieces, each with whether it is the last. What
/// `read` leaves of one piece starts the next.
#[inline]
pub(super) fn read_plain(
    compression: Compression,
    payload: &[u8],
    bytes_max: usize,
    mut read: impl FnMut(&[u8], bool) -> Used,
) -> Result<(), BatchError> {
    let decompress = match compression {
        Compression::None => return read(payload, true).map(drop),
        Compression::Gzip => Decompressor::gzip,
        Compression::Snappy => Decompressor::snappy,
        Compression::Lz4 => Decompressor::lz4,
        Compression::Zstd => Decompressor::zstd,
    };
    let mut state = DECOMPRESSOR.take().unwrap_or_default();
    (state.scratch.filled, state.scratch.passed_on) = (0, 0);
    state.scratch.bytes_max = bytes_max;
    let result = match decompress(&mut state, payload, &mut read) {
        Ok(()) => read(state.scratch.plain(), true).map(drop),
        Err(Failure::Stopped(outcome)) => outcome,
        Err(Failure::NoRoom) => Err(BatchError::DecompressedTooLarge(state.scratch.bytes_max)),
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
    /// By the reader.
    Stopped(Result<(), BatchError>),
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
    /// What came before the start of `buffer`.
    passed_on: usize,
    bytes_max: usize,
}

impl Scratch {
    fn plain(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    fn pass_on_if_full(&mut self, read: Reader<'_>) -> Result<(), Failure> {
        if self.filled >= PIECE_BYTES {
            let used = match read(self.plain(), false) {
                Ok(Some(used)) => used,
                outcome => return Err(Failure::Stopped(outcome.map(drop))),
            };
            if used > 0 {
                self.buffer.copy_within(used..self.filled, 0);
            }
            (self.filled, self.passed_on) = (self.filled - used, self.passed_on + used);
        }
        Ok(())
    }

    fn append_stream(&mut self, decoder: &mut impl Read, read: Reader<'_>) -> Result<(), Failure> {
        loop {
            let step = self.append(|room| match room {
                [] => Err(Failure::NoRoom),
                _ => decoder.read(room).map_err(|_| Failure::Invalid),
            });
            match step {
                Ok(0) => return Ok(()),
                Ok(_) => self.pass_on_if_full(read)?,
                // Output that fills the limit exactly is allowed.
                Err(Failure::NoRoom) if matches!(decoder.read(&mut [0]), Ok(0)) => return Ok(()),
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Lets `write` fill the free space, and calls it again with more while it reports `NoRoom`.
    fn append(
        &mut self,
        mut write: impl FnMut(&mut [u8]) -> Result<usize, Failure>,
    ) -> Result<usize, Failure> {
        let end_max = self.bytes_max - self.passed_on;
        loop {
            let end = self.buffer.len().min(end_max);
            match write(&mut self.buffer[self.filled..end]) {
                Ok(written) => {
                    self.filled += written;
                    return Ok(written);
                }
                Err(Failure::NoRoom) if end < end_max => {
                    let grown = (end * 2).max(SCRATCH_BYTES_MIN).min(end_max);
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
    fn gzip(&mut self, payload: &[u8], read: Reader<'_>) -> Result<(), Failure> {
        let decoder = self
            .gzip
            .get_or_insert_with(|| GzDecoder::new(Cursor::default()));
        let mut input = std::mem::take(decoder.get_mut().get_mut());
        input.clear();
        input.extend_from_slice(payload);
        decoder.reset(Cursor::new(input));
        let result = self.scratch.append_stream(decoder, read);
        release_if_large(decoder.get_mut().get_mut());
        result?;
        require(decoder.get_ref().position() == payload.len() as u64)
    }

    /// librdkafka sends one raw block, the Java client a xerial stream of them.
    fn snappy(&mut self, payload: &[u8], read: Reader<'_>) -> Result<(), Failure> {
        let Some(mut input) = payload.strip_prefix(XERIAL_MAGIC) else {
            return self.scratch.append_snappy_block(payload);
        };
        take(&mut input, XERIAL_VERSIONS.len())?;
        while !input.is_empty() {
            let len = u32::from_be_bytes(take_array(&mut input)?);
            self.scratch
                .append_snappy_block(take(&mut input, len as usize)?)?;
            self.scratch.pass_on_if_full(read)?;
        }
        Ok(())
    }

    /// Walks the frame here because `lz4_flex`'s reader clears a whole block, up to 4 MiB, for
    /// each batch, and accepts linked blocks and a missing end mark, which consumers do not.
    fn lz4(&mut self, payload: &[u8], read: Reader<'_>) -> Result<(), Failure> {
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

        let mut content_hash = XxHash32::with_seed(0);
        while let word @ 1.. = u32::from_le_bytes(take_array(&mut input)?) {
            let block = take(&mut input, (word & !LZ4_STORED_BLOCK) as usize)?;
            if flags & LZ4_BLOCK_CHECKSUMS != 0 {
                require(take_array(&mut input)? == checksum(block).to_le_bytes())?;
            }
            let written = self
                .scratch
                .append_lz4_block(block, word & LZ4_STORED_BLOCK != 0)?;
            require(written.max(block.len()) <= block_bytes_max)?;
            if flags & LZ4_CONTENT_CHECKSUM != 0 {
                content_hash.write(&self.scratch.plain()[self.scratch.filled - written..]);
            }
            self.scratch.pass_on_if_full(read)?;
        }

        let len = self.scratch.passed_on + self.scratch.filled;
        if flags & LZ4_CONTENT_CHECKSUM != 0 {
            require(take_array(&mut input)? == content_hash.finish_32().to_le_bytes())?;
        }
        require(input.is_empty() && content_size.is_none_or(|size| size == len as u64))
    }

    fn zstd(&mut self, payload: &[u8], read: Reader<'_>) -> Result<(), Failure> {
        let bytes_max = self.scratch.bytes_max;
        // In one step, zstd needs no window of its own.
        match self.zstd_in_one_step(payload, bytes_max.min(SCRATCH_BYTES_KEPT)) {
            Err(Failure::NoRoom) if bytes_max > SCRATCH_BYTES_KEPT => {}
            outcome => return outcome,
        }
        let has_small_window = matches!(payload, [_, _, _, _, flags, 0..=ZSTD_WINDOW_DESCRIPTOR_MAX, ..] if flags & ZSTD_SINGLE_SEGMENT == 0);
        if !has_small_window || find_frame_compressed_size(payload) != Ok(payload.len()) {
            return self.zstd_in_one_step(
                payload,
                (bytes_max / ZSTD_WHOLE_SHARE).max(SCRATCH_BYTES_KEPT),
            );
        }
        self.scratch.bytes_max = bytes_max;
        let mut decoder = zstd::Decoder::with_buffer(payload).map_err(|_| Failure::Invalid)?;
        self.scratch.append_stream(&mut decoder, read)
    }

    fn zstd_in_one_step(&mut self, payload: &[u8], bytes_max: usize) -> Result<(), Failure> {
        self.scratch.bytes_max = bytes_max;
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
