//! Builds a batch as a producer would send it.

use bytes::Bytes;

use super::{BatchHeader, Compression, HEADER_BYTES, Header, NewRecord};
use crate::wire::ProducerId;

pub struct BatchBuilder {
    header: BatchHeader,
    compression: Compression,
    /// Room for the header, then the plain records.
    bytes: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(compression: Compression) -> Self {
        Self {
            header: BatchHeader::EMPTY,
            compression,
            bytes: vec![0; HEADER_BYTES],
        }
    }

    pub fn producer(mut self, id: ProducerId, epoch: i16, base_sequence: i32) -> Self {
        self.header.producer_id = Some(id);
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    pub fn transactional(self) -> Self {
        self.with_attributes(super::header::TRANSACTIONAL_BIT)
    }

    pub(super) fn with_attributes(mut self, bits: i16) -> Self {
        self.header.attributes |= bits;
        self
    }

    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        let header = &mut self.header;
        if header.record_count == 0 {
            header.base_timestamp = timestamp;
        }
        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.last_offset_delta = header.record_count;
        header.record_count += 1;
        let timestamp_delta = timestamp.wrapping_sub(header.base_timestamp);
        let offset_delta = header.last_offset_delta;
        NewRecord {
            timestamp_delta,
            offset_delta,
            key,
            value,
            headers,
        }
        .write(&mut self.bytes);
    }

    /// The size of the batch so far, before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(mut self) -> Bytes {
        if self.compression != Compression::None {
            return assemble(
                &mut self.header,
                self.compression,
                &self.bytes[HEADER_BYTES..],
            );
        }
        self.header.seal(&mut self.bytes);
        self.bytes.into()
    }
}

/// Makes a batch of `plain` records, and brings `header` up to date with it.
pub fn assemble(header: &mut BatchHeader, compression: Compression, plain: &[u8]) -> Bytes {
    assemble_at_level(header, (compression, None), plain)
}

pub(super) fn assemble_at_level(
    header: &mut BatchHeader,
    (compression, level): (Compression, Option<i32>),
    plain: &[u8],
) -> Bytes {
    let mut bytes = vec![0; HEADER_BYTES];
    compression.compress(level, plain, &mut bytes);
    header.set_compression(compression);
    header.seal(&mut bytes);
    bytes.into()
}
