//! The bytes of a journal: its header block, and each write with its entries.

use bytes::{Buf, BufMut};

use super::Cursor;
use crate::codec::encoding::{self, Malformed};
use crate::codec::{Codec, codec};
use crate::io::BLOCK;
use crate::log::manifest::{get_id, put_id};
use crate::log::{LogId, Position};

const FILE_MAGIC: [u8; 4] = *b"RMjn";
const DATA: u8 = 1;
const MARK: u8 = 2;
const MARK_WITH_HIGH_WATERMARK: u8 = 3;
const RING_BYTES: std::ops::Range<u64> = 4 * BLOCK as u64..1 << 48;
const ID_BYTES: usize = 24;

pub(in crate::log) const WRITE_HEADER_BYTES: usize = 32;
pub(super) const DATA_HEADER_BYTES: usize = 1 + ID_BYTES + 16;
pub(super) const MARK_BYTES: usize = 1 + ID_BYTES + 16;

/// Fits one sector, so a torn rewrite leaves the old header or the new. All but the first two
/// fields tie the journal to the files beside it, and are zero in format 1.
#[derive(Clone, Copy, Default)]
pub(in crate::log) struct FileHeader {
    pub(in crate::log) nonce: u64,
    pub(in crate::log) ring_bytes: u64,
    pub(in crate::log) run: u64,
    /// The file has been synced with this length.
    pub(in crate::log) file_bytes: u64,
    /// No checkpoint has a higher sequence number.
    pub(in crate::log) checkpoint_begun: u64,
    /// That of the last checkpoint which is known to be durable.
    pub(in crate::log) replay_from: Cursor,
}

codec! {
    struct Cursor { sequence, distance }
    struct FileHeader { nonce, ring_bytes } trailer {
        1 => run,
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

pub(in crate::log) struct WriteHeader {
    pub(super) nonce: u64,
    /// With this header, without the padding to a whole block.
    pub(in crate::log) len: usize,
    pub(super) sequence: u64,
    /// Writes with a lower sequence number were synced before this one began.
    pub(super) synced: u64,
}

impl WriteHeader {
    /// Fills in the start of a write whose entries are in place.
    pub(in crate::log) fn finish(&self, write: &mut [u8]) {
        let mut out = &mut write[4..];
        out.put_u32(self.len as u32);
        out.put_u64(self.nonce);
        out.put_u64(self.sequence);
        out.put_u64(self.synced);
        let checksum = crc32c::crc32c(&write[4..self.len]);
        write[..4].copy_from_slice(&checksum.to_be_bytes());
        write[self.len..].fill(0);
    }

    pub(in crate::log) fn peek(block: &[u8]) -> Option<Self> {
        let mut input = block.get(4..WRITE_HEADER_BYTES)?;
        let (len, nonce) = (input.get_u32() as usize, input.get_u64());
        Some(Self {
            nonce,
            len,
            sequence: input.get_u64(),
            synced: input.get_u64(),
        })
    }

    /// The entries, if all of the write is there and intact.
    pub(super) fn entries<'a>(&self, write: &'a [u8]) -> Option<&'a [u8]> {
        let entries = write.get(WRITE_HEADER_BYTES..self.len)?;
        (write[..4] == crc32c::crc32c(&write[4..self.len]).to_be_bytes()).then_some(entries)
    }
}

/// The entry's bytes follow.
pub(super) fn put_data_header(
    out: &mut &mut [u8],
    id: LogId,
    generation: u32,
    position: Position,
    len: usize,
) {
    out.put_u8(DATA);
    put_id(out, id, generation);
    out.put_i64(position.segment);
    out.put_u32(u32::try_from(position.byte).expect("segments are smaller than 4 GiB"));
    out.put_u32(len as u32);
}

pub(super) fn put_mark(out: &mut &mut [u8], id: LogId, generation: u32, mark: Mark) {
    out.put_u8(MARK_WITH_HIGH_WATERMARK);
    put_id(out, id, generation);
    out.put_i64(mark.promised_offset);
    out.put_i64(mark.high_watermark);
}

#[derive(Clone, Copy, Default)]
pub(in crate::log) struct Mark {
    /// The log's records below this offset are synced, here or in its segments.
    pub(in crate::log) promised_offset: i64,
    pub(in crate::log) high_watermark: i64,
}

pub(in crate::log) struct Entry<'a> {
    pub(in crate::log) id: LogId,
    pub(in crate::log) generation: u32,
    pub(in crate::log) content: Content<'a>,
}

pub(in crate::log) enum Content<'a> {
    /// Bytes that belong at a position of the log.
    Data(Position, &'a [u8]),
    Mark(Mark),
}

impl<'a> Entry<'a> {
    pub(in crate::log) fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let kind = input.try_get_u8()?;
        let (id, generation) = get_id(input)?;
        let content = match kind {
            DATA => {
                let position = Position {
                    segment: input.try_get_i64()?,
                    byte: input.try_get_u32()?.into(),
                };
                Content::Data(position, encoding::get_sized(input)?)
            }
            MARK | MARK_WITH_HIGH_WATERMARK => Content::Mark(Mark {
                promised_offset: input.try_get_i64()?,
                high_watermark: if kind == MARK {
                    0
                } else {
                    input.try_get_i64()?
                },
            }),
            _ => return Err(Malformed("an entry is of an unknown kind")),
        };
        Ok(Self {
            id,
            generation,
            content,
        })
    }
}
