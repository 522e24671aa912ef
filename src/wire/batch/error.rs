//! Why a batch is refused, and the code Kafka answers with.

use super::Compression;
use crate::wire::ErrorCode;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the record batch is cut short: {present} of {needed} bytes are there")]
    Truncated { present: usize, needed: usize },
    #[error("{0} bytes follow the record batch; a partition takes exactly one batch a request")]
    TrailingBytes(usize),
    #[error("the record batch has format version {0}; only version 2 is supported")]
    Magic(i8),
    #[error("the record batch claims a length of {0} bytes, less than its header")]
    Length(i32),
    #[error("the record batch does not match its CRC")]
    Crc,
    #[error("the record batch is {size} bytes, over the limit of {max}")]
    TooLarge { size: usize, max: usize },
    #[error("the record batch decompresses to more than the limit of {0} bytes")]
    DecompressedTooLarge(usize),
    #[error("the record batch names the unknown compression type {0}")]
    UnknownCompression(i16),
    #[error("zstd batches need Produce version 7 or later")]
    ZstdNotAllowed,
    #[error("the records are not valid {0} data")]
    Decompression(Compression),
    #[error("the record batch has base offset {0}; a producer must send 0")]
    BaseOffset(i64),
    #[error(
        "the record batch claims {count} records but a last offset delta of {last_offset_delta}"
    )]
    OffsetSpan { count: i32, last_offset_delta: i32 },
    #[error("the record batch does not hold the {0} records it claims")]
    RecordCount(i32),
    #[error("clients may not write control batches")]
    Control,
    #[error("the record batch has a producer id, but epoch {epoch} and sequence {sequence}")]
    ProducerState { epoch: i16, sequence: i32 },
    #[error("the record batch is transactional but has no producer id")]
    TransactionWithoutProducer,
    #[error("record {index} is malformed: its fields do not fill its length")]
    MalformedRecord { index: i32 },
    #[error("record {index} has offset delta {delta}")]
    OffsetDelta { index: i32, delta: i32 },
    #[error("record {index} is over max.decompressed.message.bytes, which is {max}")]
    RecordTooLarge { index: i32, max: i32 },
    #[error("record {index} has no key, which a compacted topic requires")]
    MissingKey { index: i32 },
    #[error("record {index} has timestamp {timestamp}, outside the allowed {earliest} to {latest}")]
    Timestamp {
        index: i32,
        timestamp: i64,
        earliest: i64,
        latest: i64,
    },
}

impl BatchError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Magic(0 | 1) => ErrorCode::INVALID_RECORD,
            Self::Magic(_) | Self::Length(_) | Self::Crc => ErrorCode::CORRUPT_MESSAGE,
            Self::TooLarge { .. } | Self::DecompressedTooLarge(_) => ErrorCode::MESSAGE_TOO_LARGE,
            Self::UnknownCompression(_) | Self::ZstdNotAllowed => {
                ErrorCode::UNSUPPORTED_COMPRESSION_TYPE
            }
            Self::Timestamp { .. } => ErrorCode::INVALID_TIMESTAMP,
            _ => ErrorCode::INVALID_RECORD,
        }
    }

    /// The record at fault, when it is one record.
    pub fn record_index(&self) -> Option<i32> {
        match *self {
            Self::MalformedRecord { index }
            | Self::OffsetDelta { index, .. }
            | Self::MissingKey { index }
            | Self::RecordTooLarge { index, .. }
            | Self::Timestamp { index, .. } => Some(index),
            _ => None,
        }
    }
}
