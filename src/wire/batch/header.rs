//! The fixed part of a batch.

use bytes::{Buf, BufMut};

use super::{BatchError, Compression};

pub const HEADER_BYTES: usize = 61;

/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
const MAGIC: i8 = 2;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;

const COMPRESSION_BITS: i16 = 0x07;
const LOG_APPEND_TIME_BIT: i16 = 0x08;
pub(super) const TRANSACTIONAL_BIT: i16 = 0x10;
pub(super) const CONTROL_BIT: i16 = 0x20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: i64,
    /// The whole batch in bytes, with its 12-byte prefix.
    pub size: usize,
    pub leader_epoch: i32,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// An uncompressed batch of no records, from no producer.
    pub const EMPTY: Self = Self {
        base_offset: 0,
        size: HEADER_BYTES,
        leader_epoch: -1,
        crc: 0,
        attributes: 0,
        last_offset_delta: 0,
        base_timestamp: -1,
        max_timestamp: -1,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };

    /// Reads the first 61 bytes. The rest of the batch need not be there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats keep the magic byte in the same place, but have shorter headers.
        match bytes.get(MAGIC_AT).map(|&magic| magic as i8) {
            Some(MAGIC) | None => {}
            Some(magic) => return Err(BatchError::Magic(magic)),
        }
        let mut fields = bytes.get(..HEADER_BYTES).ok_or(BatchError::Truncated {
            present: bytes.len(),
            needed: HEADER_BYTES,
        })?;
        let base_offset = fields.get_i64();
        let length = fields.get_i32();
        if length < (HEADER_BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::Length(length));
        }
        let leader_epoch = fields.get_i32();
        fields.advance(size_of_val(&MAGIC));
        let header = Self {
            base_offset,
            size: length as usize + PREFIX_BYTES,
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_i16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: fields.get_i64(),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            record_count: fields.get_i32(),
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
        let mut fields = &mut whole_batch[..HEADER_BYTES];
        fields.put_i64(self.base_offset);
        fields.put_i32((self.size - PREFIX_BYTES) as i32);
        fields.put_i32(self.leader_epoch);
        fields.put_i8(MAGIC);
        fields.put_u32(0);
        fields.put_i16(self.attributes);
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp);
        fields.put_i64(self.max_timestamp);
        fields.put_i64(self.producer_id);
        fields.put_i16(self.producer_epoch);
        fields.put_i32(self.base_sequence);
        fields.put_i32(self.record_count);
        self.crc = crc32c::crc32c(&whole_batch[ATTRIBUTES_AT..]);
        whole_batch[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&self.crc.to_be_bytes());
    }

    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.base_offset
            .saturating_add(self.last_offset_delta.into())
    }

    #[inline]
    pub fn next_offset(&self) -> i64 {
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

pub fn crc_matches(whole_batch: &[u8]) -> bool {
    whole_batch.len() >= HEADER_BYTES
        && whole_batch[CRC_AT..ATTRIBUTES_AT]
            == crc32c::crc32c(&whole_batch[ATTRIBUTES_AT..]).to_be_bytes()
}

/// Fills in what the broker assigns. `batch_start` is at least the first 16 bytes of a batch.
#[inline]
pub fn stamp(batch_start: &mut [u8], base_offset: i64, leader_epoch: i32) {
    batch_start[..8].copy_from_slice(&base_offset.to_be_bytes());
    batch_start[PREFIX_BYTES..MAGIC_AT].copy_from_slice(&leader_epoch.to_be_bytes());
}
