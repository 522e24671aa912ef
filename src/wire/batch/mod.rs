//! Record batches in Kafka's v2 format, the same on the wire and on disk.
//!
//! A batch is a 61-byte header and its records, compressed as one. The CRC covers everything
//! from the attributes on, so the base offset and leader epoch can be stamped without it.

mod builder;
mod compression;
mod decompress;
mod error;
mod filter;
mod header;
mod marker;
mod record;
mod validate;
mod visible;

pub use builder::{BatchBuilder, assemble};
pub use compression::Compression;
pub use error::BatchError;
pub use header::{BatchHeader, HEADER_BYTES, crc_matches, set_offset_and_epoch};
pub use marker::Marker;
pub use record::{Header, NewRecord, Record, Unpacked, first_at_or_after, for_each_record};
pub use validate::{Batch, ValidationConfig, faults_after, validate};
pub use visible::read_visible;

/// Kafka allows no smaller segments, so clients count on batches of this size.
pub(crate) const SEGMENT_BYTES_MIN: usize = 1 << 20;
