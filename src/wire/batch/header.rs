//! The record batch header, in Kafka's v2 format.

use std::mem::offset_of;

use zerocopy::big_endian::{I16, I32, I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{BatchError, Compression};
use crate::wire::{LeaderEpoch, Offset, ProducerId};

/// The start of a header. It holds the two fields that the broker assigns, outside the CRC.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawPrefix {
    base_offset: I64,
    /// Counts the bytes after this field.
    length: I32,
    leader_epoch: I32,
}

/// A header as it is on the wire and on disk.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawHeader {
    prefix: RawPrefix,
    magic: i8,
    /// Covers the rest of the batch, from `attributes` on.
    crc: U32,
    attributes: I16,
    last_offset_delta: I32,
    base_timestamp: I64,
    max_timestamp: I64,
    producer_id: I64,
    producer_epoch: I16,
    base_sequence: I32,
    record_count: I32,
}

pub const HEADER_BYTES: usize = size_of::<RawHeader>();
/// The base offset and the length, which the length does not count.
const LOG_OVERHEAD: usize = offset_of!(RawPrefix, leader_epoch);
const MAGIC: i8 = 2;

const _: () = assert!(HEADER_BYTES == 61 && size_of::<RawPrefix>() == 16 && LOG_OVERHEAD == 12);

const COMPRESSION_BITS: i16 = 0x07;
const LOG_APPEND_TIME_BIT: i16 = 0x08;
pub(super) const TRANSACTIONAL_BIT: i16 = 0x10;
pub(super) const CONTROL_BIT: i16 = 0x20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The whole batch in bytes, with its 12-byte prefix.
    pub size: usize,
    /// Has no meaning until a leader has appended the batch.
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: Option<ProducerId>,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// An uncompressed batch of no records, from no producer.
    pub const EMPTY: Self = Self {
        base_offset: Offset::ZERO,
        size: HEADER_BYTES,
        leader_epoch: LeaderEpoch(-1),
        crc: 0,
        attributes: 0,
        last_offset_delta: 0,
        base_timestamp: -1,
        max_timestamp: -1,
        producer_id: None,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };

    /// Reads the first 61 bytes. The rest of the batch need not be there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats keep the magic byte in the same place, but have shorter headers.
        match bytes
            .get(offset_of!(RawHeader, magic))
            .map(|&magic| magic as i8)
        {
            Some(MAGIC) | None => {}
            Some(magic) => return Err(BatchError::Magic(magic)),
        }
        let (raw, _) = RawHeader::ref_from_prefix(bytes).map_err(|_| BatchError::Truncated {
            present: bytes.len(),
            needed: HEADER_BYTES,
        })?;
        let length = raw.prefix.length.get();
        if length < (HEADER_BYTES - LOG_OVERHEAD) as i32 {
            return Err(BatchError::Length(length));
        }
        let header = Self {
            base_offset: Offset(raw.prefix.base_offset.get()),
            size: length as usize + LOG_OVERHEAD,
            leader_epoch: LeaderEpoch(raw.prefix.leader_epoch.get()),
            crc: raw.crc.get(),
            attributes: raw.attributes.get(),
            last_offset_delta: raw.last_offset_delta.get(),
            base_timestamp: raw.base_timestamp.get(),
            max_timestamp: raw.max_timestamp.get(),
            producer_id: ProducerId::from_wire(raw.producer_id.get()),
            producer_epoch: raw.producer_epoch.get(),
            base_sequence: raw.base_sequence.get(),
            record_count: raw.record_count.get(),
        };
        if header.last_offset_delta < 0 {
            return Err(header.offset_span_error());
        }
        Ok(header)
    }

    /// Takes the size and CRC from `whole_batch`, whose records are in place, and writes this
    /// header over its first 61 bytes.
    pub fn seal(&mut self, whole_batch: &mut [u8]) {
        self.size = whole_batch.len();
        let mut raw = RawHeader {
            prefix: RawPrefix {
                base_offset: self.base_offset.0.into(),
                length: ((self.size - LOG_OVERHEAD) as i32).into(),
                leader_epoch: self.leader_epoch.0.into(),
            },
            magic: MAGIC,
            crc: U32::ZERO,
            attributes: self.attributes.into(),
            last_offset_delta: self.last_offset_delta.into(),
            base_timestamp: self.base_timestamp.into(),
            max_timestamp: self.max_timestamp.into(),
            producer_id: ProducerId::to_wire(self.producer_id).into(),
            producer_epoch: self.producer_epoch.into(),
            base_sequence: self.base_sequence.into(),
            record_count: self.record_count.into(),
        };
        whole_batch[..HEADER_BYTES].copy_from_slice(raw.as_bytes());
        self.crc = crc_of(whole_batch);
        raw.crc.set(self.crc);
        whole_batch[..HEADER_BYTES].copy_from_slice(raw.as_bytes());
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.base_offset
            .saturating_add(self.last_offset_delta.into())
    }

    #[inline]
    pub fn next_offset(&self) -> Offset {
        self.last_offset().saturating_add(1)
    }

    #[inline]
    pub fn compression(&self) -> Result<Compression, BatchError> {
        let id = self.attributes & COMPRESSION_BITS;
        Compression::ALL
            .get(id as usize)
            .copied()
            .ok_or(BatchError::UnknownCompression(id))
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL_BIT != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL_BIT != 0
    }

    /// Whether `max_timestamp` stands for every record's timestamp.
    pub fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME_BIT != 0
    }

    pub(super) fn set_compression(&mut self, compression: Compression) {
        self.attributes = self.attributes & !COMPRESSION_BITS | compression as i16;
    }

    pub(super) fn set_log_append_time(&mut self, on: bool) {
        self.attributes &= !LOG_APPEND_TIME_BIT;
        if on {
            self.attributes |= LOG_APPEND_TIME_BIT;
        }
    }

    /// The record bytes of the batch that starts `bytes`, as stored.
    pub(super) fn payload<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], BatchError> {
        bytes
            .get(HEADER_BYTES..self.size)
            .ok_or(BatchError::Truncated {
                present: bytes.len(),
                needed: self.size,
            })
    }

    pub(super) fn offset_span_error(&self) -> BatchError {
        BatchError::OffsetSpan {
            count: self.record_count,
            last_offset_delta: self.last_offset_delta,
        }
    }
}

/// `whole_batch` is at least a header long.
fn crc_of(whole_batch: &[u8]) -> u32 {
    crc32c::crc32c(&whole_batch[offset_of!(RawHeader, attributes)..])
}

pub fn crc_matches(whole_batch: &[u8]) -> bool {
    RawHeader::ref_from_prefix(whole_batch)
        .is_ok_and(|(raw, _)| raw.crc.get() == crc_of(whole_batch))
}

/// Fills in what the broker assigns. `batch_start` is at least the first 16 bytes of a batch.
#[inline]
pub fn set_offset_and_epoch(
    batch_start: &mut [u8],
    base_offset: Offset,
    leader_epoch: LeaderEpoch,
) {
    let (prefix, _) =
        RawPrefix::mut_from_prefix(batch_start).expect("callers pass 16 bytes or more");
    prefix.base_offset.set(base_offset.0);
    prefix.leader_epoch.set(leader_epoch.0);
}
