//! The bytes of a journal: its header block, and each write with its entries.

use std::mem::offset_of;

use bytes::BufMut;
use zerocopy::big_endian::{I32, I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::Cursor;
use crate::codec::encoding::{self, Malformed};
use crate::codec::{Codec, codec};
use crate::io::BLOCK;
use crate::log::{LogId, Position};
use crate::wire::{Offset, Uuid};

const FILE_MAGIC: [u8; 4] = *b"RMjn";
const DATA: u8 = 1;
const MARK: u8 = 2;
const MARK_WITH_HIGH_WATERMARK: u8 = 3;
const WRITTEN_POSITION: u8 = 4;
const RING_BYTES: std::ops::Range<u64> = 4 * BLOCK as u64..1 << 48;

pub(in crate::log) const WRITE_HEADER_BYTES: usize = size_of::<RawWriteHeader>();
pub(super) const DATA_HEADER_BYTES: usize = size_of::<RawEntryHeader>() + size_of::<RawData>();
pub(super) const MARK_BYTES: usize = size_of::<RawEntryHeader>() + size_of::<RawMark>();

const _: () = assert!(WRITE_HEADER_BYTES == 32 && size_of::<RawEntryHeader>() == 25);
const _: () = assert!(DATA_HEADER_BYTES == 41 && MARK_BYTES == 41);

/// A [`WriteHeader`] as it is on disk.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawWriteHeader {
    /// Covers the rest of the write, without the padding.
    crc: U32,
    len: U32,
    nonce: U64,
    sequence: U64,
    synced: U64,
}

/// Starts every entry. `kind` says what follows.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawEntryHeader {
    kind: u8,
    topic: [u8; 16],
    partition: I32,
    generation: U32,
}

/// Follows the header of a `WRITTEN_POSITION` entry.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawPosition {
    segment: I64,
    byte: U32,
}

impl From<Position> for RawPosition {
    fn from(position: Position) -> Self {
        let byte = u32::try_from(position.byte).expect("segments are smaller than 4 GiB");
        Self {
            segment: position.segment.0.into(),
            byte: byte.into(),
        }
    }
}

impl From<RawPosition> for Position {
    fn from(raw: RawPosition) -> Self {
        Self {
            segment: Offset(raw.segment.get()),
            byte: raw.byte.get().into(),
        }
    }
}

/// Follows the header of a `DATA` entry, and is followed by `len` bytes of the log.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawData {
    position: RawPosition,
    len: U32,
}

/// Follows the header of a `MARK_WITH_HIGH_WATERMARK` entry. The older `MARK` has only the offset.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawMark {
    promised_offset: I64,
    high_watermark: I64,
}

/// Takes one fixed-size value from the front of `input`.
fn take_raw<T: FromBytes>(input: &mut &[u8]) -> Result<T, Malformed> {
    let (raw, rest) = T::read_from_prefix(input).map_err(|_| encoding::TOO_SHORT)?;
    *input = rest;
    Ok(raw)
}

/// Fits one sector, so a torn rewrite leaves the old header or the new. All but the first two
/// fields tie the journal to the files beside it, and are zero in format 1.
#[derive(Clone, Copy, Default)]
pub(in crate::log) struct FileHeader {
    pub(in crate::log) nonce: u64,
    pub(in crate::log) ring_bytes: u64,
    pub(in crate::log) start_count: u64,
    /// The file has been synced with this length.
    pub(in crate::log) file_bytes: u64,
    /// No checkpoint has a higher sequence number.
    pub(in crate::log) checkpoint_begun: u64,
    /// The replay position of the last checkpoint that is known to be durable.
    pub(in crate::log) replay_from: Cursor,
}

codec! {
    struct Cursor { sequence, distance }
    struct FileHeader { nonce, ring_bytes } trailer {
        1 => start_count,
        2 => file_bytes,
        3 => checkpoint_begun,
        4 => replay_from,
    }
}

impl FileHeader {
    pub(in crate::log) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encoding::seal(&mut bytes, FILE_MAGIC, |out| self.put(out));
        bytes
    }

    pub(in crate::log) fn decode(mut block: &[u8]) -> Result<Self, Malformed> {
        let header = Self::get(&mut encoding::unseal(&mut block, FILE_MAGIC)?)?;
        (RING_BYTES.contains(&header.ring_bytes) && header.ring_bytes.is_multiple_of(BLOCK as u64))
            .then_some(header)
            .ok_or(Malformed("its size is impossible"))
    }
}

pub(crate) struct WriteHeader {
    pub(super) nonce: u64,
    /// With this header, without the padding to a whole block.
    pub(in crate::log) len: usize,
    pub(crate) sequence: u64,
    /// Writes with a lower sequence number were synced before this one began.
    pub(crate) synced: u64,
}

impl WriteHeader {
    /// Fills in the start of a write whose entries are in place.
    pub(in crate::log) fn finish(&self, write: &mut [u8]) {
        let mut raw = RawWriteHeader {
            crc: U32::ZERO,
            len: (self.len as u32).into(),
            nonce: self.nonce.into(),
            sequence: self.sequence.into(),
            synced: self.synced.into(),
        };
        write[..WRITE_HEADER_BYTES].copy_from_slice(raw.as_bytes());
        raw.crc.set(self.crc_of(write));
        write[..WRITE_HEADER_BYTES].copy_from_slice(raw.as_bytes());
        write[self.len..].fill(0);
    }

    pub(crate) fn peek(block: &[u8]) -> Option<Self> {
        let (raw, _) = RawWriteHeader::read_from_prefix(block).ok()?;
        Some(Self {
            nonce: raw.nonce.get(),
            len: raw.len.get() as usize,
            sequence: raw.sequence.get(),
            synced: raw.synced.get(),
        })
    }

    /// The entries, if all of the write is there and intact.
    pub(crate) fn entries<'a>(&self, write: &'a [u8]) -> Option<&'a [u8]> {
        let (raw, entries) = RawWriteHeader::read_from_prefix(write.get(..self.len)?).ok()?;
        (raw.crc.get() == self.crc_of(write)).then_some(entries)
    }

    /// `self.len` must cover the header and lie within `write`.
    fn crc_of(&self, write: &[u8]) -> u32 {
        crc32c::crc32c(&write[offset_of!(RawWriteHeader, len)..self.len])
    }
}

fn put_entry_header(out: &mut impl BufMut, kind: u8, id: LogId, generation: u32) {
    let raw = RawEntryHeader {
        kind,
        topic: id.topic.0,
        partition: id.partition.into(),
        generation: generation.into(),
    };
    out.put_slice(raw.as_bytes());
}

/// The caller appends the `len` bytes of data.
pub(super) fn put_data_header(
    out: &mut impl BufMut,
    id: LogId,
    generation: u32,
    position: Position,
    len: usize,
) {
    let raw = RawData {
        position: position.into(),
        len: (len as u32).into(),
    };
    put_entry_header(out, DATA, id, generation);
    out.put_slice(raw.as_bytes());
}

/// Adds an entry for the end of each data entry in `entries`.
pub(super) fn put_written_positions(out: &mut Vec<u8>, mut entries: &[u8]) {
    while let Ok(entry) = Entry::decode(&mut entries) {
        if let Content::Data(mut position, bytes) = entry.content {
            position.byte += bytes.len() as u64;
            put_entry_header(out, WRITTEN_POSITION, entry.id, entry.generation);
            out.put_slice(RawPosition::from(position).as_bytes());
        }
    }
}

pub(super) fn put_mark(out: &mut impl BufMut, id: LogId, generation: u32, mark: LogWatermarks) {
    let raw = RawMark {
        promised_offset: mark.promised_offset.0.into(),
        high_watermark: mark.high_watermark.0.into(),
    };
    put_entry_header(out, MARK_WITH_HIGH_WATERMARK, id, generation);
    out.put_slice(raw.as_bytes());
}

#[derive(Clone, Copy, Default)]
pub(in crate::log) struct LogWatermarks {
    /// The log's records below this offset are synced, here or in its segments.
    pub(in crate::log) promised_offset: Offset,
    pub(in crate::log) high_watermark: Offset,
}

pub(in crate::log) struct Entry<'a> {
    pub(in crate::log) id: LogId,
    pub(in crate::log) generation: u32,
    pub(in crate::log) content: Content<'a>,
}

pub(in crate::log) enum Content<'a> {
    /// Bytes that belong at a position of the log.
    Data(Position, &'a [u8]),
    LogWatermarks(LogWatermarks),
    /// Where the log's bytes end in a write that completed since the one before this began.
    WrittenPosition(Position),
}

impl<'a> Entry<'a> {
    pub(in crate::log) fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let header: RawEntryHeader = take_raw(input)?;
        let content = match header.kind {
            DATA => {
                let raw: RawData = take_raw(input)?;
                let bytes = encoding::take(input, raw.len.get() as usize)?;
                Content::Data(raw.position.into(), bytes)
            }
            WRITTEN_POSITION => Content::WrittenPosition(take_raw::<RawPosition>(input)?.into()),
            MARK => Content::LogWatermarks(LogWatermarks {
                promised_offset: Offset(take_raw::<I64>(input)?.get()),
                high_watermark: Offset::ZERO,
            }),
            MARK_WITH_HIGH_WATERMARK => {
                let raw: RawMark = take_raw(input)?;
                Content::LogWatermarks(LogWatermarks {
                    promised_offset: Offset(raw.promised_offset.get()),
                    high_watermark: Offset(raw.high_watermark.get()),
                })
            }
            _ => return Err(Malformed("an entry is of an unknown kind")),
        };
        Ok(Self {
            id: LogId {
                topic: Uuid(header.topic),
                partition: header.partition.get(),
            },
            generation: header.generation.get(),
            content,
        })
    }
}
