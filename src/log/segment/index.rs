//! A segment's sparse index by offset and by time.
//!
//! Each entry stands alone, with its own checksum, so any subset in any order
//! is a valid index. Lost entries only lengthen a scan, which finds them again.

use std::io;
use std::mem::offset_of;
use std::path::Path;

use zerocopy::big_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::io::{Host, Put};
use crate::log::{OffsetPosition, Position, layout};
use crate::wire::Offset;

const VERSION: u32 = 1;
const ENTRY_BYTES: usize = size_of::<RawEntry>();

// The size divides a sector, so that a torn append damages only whole entries.
const _: () = assert!(ENTRY_BYTES == 32);

/// An entry as it is in the index file.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawEntry {
    offset: I64,
    byte: U64,
    max_timestamp_before: I64,
    version: U32,
    /// Covers the fields above.
    crc: U32,
}

impl RawEntry {
    fn expected_crc(&self) -> u32 {
        crc32c::crc32c(&self.as_bytes()[..offset_of!(Self, crc)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::log) struct IndexEntry {
    pub(in crate::log) point: OffsetPosition,
    /// The largest timestamp in the segment before `point`.
    pub(in crate::log) max_timestamp_before: i64,
}

/// Picks the batches that get an entry.
pub(in crate::log) struct Indexer {
    last_byte: u64,
}

impl Indexer {
    pub(in crate::log) fn after(byte: u64) -> Self {
        Self { last_byte: byte }
    }

    pub(in crate::log) fn visit(
        &mut self,
        point: OffsetPosition,
        max_timestamp_before: i64,
        interval: u64,
    ) -> Option<IndexEntry> {
        (point.position.byte >= self.last_byte + interval).then(|| {
            self.last_byte = point.position.byte;
            IndexEntry {
                point,
                max_timestamp_before,
            }
        })
    }
}

impl IndexEntry {
    fn encode(&self, out: &mut Vec<u8>) {
        let mut raw = RawEntry {
            offset: self.point.offset.0.into(),
            byte: self.point.position.byte.into(),
            max_timestamp_before: self.max_timestamp_before.into(),
            version: VERSION.into(),
            crc: U32::ZERO,
        };
        raw.crc.set(raw.expected_crc());
        out.extend_from_slice(raw.as_bytes());
    }

    fn decode(segment: Offset, entry: &[u8; ENTRY_BYTES]) -> Option<Self> {
        let raw: &RawEntry = zerocopy::transmute_ref!(entry);
        let is_valid = raw.version.get() == VERSION && raw.crc.get() == raw.expected_crc();
        is_valid.then_some(Self {
            point: OffsetPosition {
                position: Position {
                    segment,
                    byte: raw.byte.get(),
                },
                offset: Offset(raw.offset.get()),
            },
            max_timestamp_before: raw.max_timestamp_before.get(),
        })
    }
}

/// Adds entries, in order, to their segments' index files.
pub(in crate::log) async fn append(
    host: &dyn Host,
    dir: &Path,
    entries: &[IndexEntry],
) -> io::Result<()> {
    for entries in entries.chunk_by(|a, b| a.point.position.segment == b.point.position.segment) {
        let mut bytes = Vec::with_capacity(entries.len() * ENTRY_BYTES);
        entries.iter().for_each(|entry| entry.encode(&mut bytes));
        host.put(
            layout::index(dir, entries[0].point.position.segment),
            Put::Append,
            bytes,
        )
        .await?;
    }
    Ok(())
}

/// False if any entry of this index file is damaged.
pub(in crate::log) fn is_intact(file: &[u8]) -> bool {
    let (entries, rest) = file.as_chunks();
    rest.is_empty()
        && entries
            .iter()
            .all(|it| IndexEntry::decode(Offset::ZERO, it).is_some())
}

pub(in crate::log) struct Loaded {
    pub(in crate::log) entries: Vec<IndexEntry>,
    /// The file ends inside an entry, so it must be removed before any more are appended.
    pub(in crate::log) has_partial_entry: bool,
}

pub(in crate::log) async fn load(
    host: &dyn Host,
    dir: &Path,
    segment: Offset,
) -> io::Result<Loaded> {
    let bytes = host
        .get(layout::index(dir, segment))
        .await?
        .unwrap_or_default();
    let (entries, rest) = bytes.as_chunks();
    let entries = entries
        .iter()
        .filter_map(|entry| IndexEntry::decode(segment, entry))
        .collect();
    Ok(Loaded {
        entries,
        has_partial_entry: !rest.is_empty(),
    })
}
