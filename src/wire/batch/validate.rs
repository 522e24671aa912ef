//! The checks on a batch from a producer. A batch that passes can be read by any consumer.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::compression::Compressor;
use super::decompress::read_plain;
use super::record::{PartialRecord, RawRecord, for_each_raw_record};
use super::{BatchError, BatchHeader, Compression, crc_matches};
use crate::wire::{Offset, varint};

/// What a record carries when its producer gave it no time.
const NO_TIMESTAMP: i64 = -1;
/// The search for further faults holds each record whole, so it reads only this far.
const FAULT_SEARCH_BYTES_MAX: usize = 8 << 20;

/// What the topic and the request allow.
#[derive(Debug, Clone, Copy)]
pub struct ValidationConfig {
    /// Applies to the batch as sent, and again if it is recompressed.
    pub batch_bytes_max: usize,
    pub decompressed_bytes_max: usize,
    /// True from Produce version 7.
    pub zstd_allowed: bool,
    pub keys_required: bool,
    /// The codec to store in, if the topic names one.
    pub recompress: Option<Compression>,
    pub recompress_level: Option<i32>,
    /// For each record of a compressed batch.
    pub decompressed_record_bytes_max: i32,
    pub log_append_time: bool,
    pub now_ms: i64,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
}

/// A batch that lacks only its base offset and leader epoch.
#[derive(Debug, Clone)]
pub struct Batch {
    pub header: BatchHeader,
    pub bytes: Bytes,
}

impl Batch {
    /// Wraps the output of a [`super::BatchBuilder`].
    pub fn built(bytes: Bytes) -> Self {
        let header = BatchHeader::parse(&bytes).expect("a batch that was just built");
        Self { header, bytes }
    }
}

/// Checks that `bytes` is exactly one valid batch, and returns it untouched unless its timestamps
/// or codec must change.
pub fn validate(bytes: Bytes, config: &ValidationConfig) -> Result<Batch, BatchError> {
    let sent = BatchHeader::parse(&bytes)?;
    let payload = sent.payload(&bytes)?;
    if bytes.len() > sent.size {
        return Err(BatchError::TrailingBytes(bytes.len() - sent.size));
    }
    check_size(sent.size, config)?;
    if !crc_matches(&bytes) {
        return Err(BatchError::Crc);
    }
    let compression = sent.compression()?;
    if compression == Compression::Zstd && !config.zstd_allowed {
        return Err(BatchError::ZstdNotAllowed);
    }
    check_header(&sent)?;

    let mut checker = RecordChecker {
        header: &sent,
        config,
        count: 0,
        max_timestamp: NO_TIMESTAMP,
        partial: None,
        is_compressed: compression != Compression::None,
    };
    let other_codec = config.recompress.filter(|&codec| codec != compression);
    let mut compressor = other_codec.map(|it| Compressor::new(it, config.recompress_level));
    read_plain(
        compression,
        payload,
        config.decompressed_bytes_max,
        |piece, is_last| {
            let used = checker.check(piece, is_last)?;
            if let Some(compressor) = &mut compressor {
                compressor.pending.extend_from_slice(&piece[..used]);
                let size = compressor.compress_if_due();
                if !is_last {
                    check_size(size, config)?;
                }
            }
            Ok(Some(used))
        },
    )?;

    let mut header = sent;
    header.set_log_append_time(config.log_append_time);
    // Some clients leave the maximum unset, and lookups by time depend on it.
    header.max_timestamp = if config.log_append_time {
        config.now_ms
    } else {
        checker.max_timestamp
    };
    let bytes = match compressor {
        Some(compressor) => {
            let recompressed = compressor.finish(&mut header);
            check_size(header.size, config)?;
            recompressed
        }
        None if header == sent => bytes,
        None => {
            let mut copy = bytes.to_vec();
            header.seal(&mut copy);
            copy.into()
        }
    };
    Ok(Batch { header, bytes })
}

fn check_size(size: usize, config: &ValidationConfig) -> Result<(), BatchError> {
    if size > config.batch_bytes_max {
        return Err(BatchError::TooLarge {
            size,
            max: config.batch_bytes_max,
        });
    }
    Ok(())
}

fn check_header(header: &BatchHeader) -> Result<(), BatchError> {
    let (epoch, sequence) = (header.producer_epoch, header.base_sequence);
    let has_producer = header.producer_id.is_some();
    if header.base_offset != Offset::ZERO {
        Err(BatchError::BaseOffset(header.base_offset.0))
    } else if i64::from(header.record_count) != i64::from(header.last_offset_delta) + 1 {
        Err(header.offset_span_error())
    } else if header.is_control() {
        Err(BatchError::Control)
    } else if has_producer && (epoch < 0 || sequence < 0) {
        Err(BatchError::ProducerState { epoch, sequence })
    } else if header.is_transactional() && !has_producer {
        Err(BatchError::TransactionWithoutProducer)
    } else {
        Ok(())
    }
}

struct RecordChecker<'a> {
    header: &'a BatchHeader,
    config: &'a ValidationConfig,
    /// The records begun so far.
    count: i32,
    max_timestamp: i64,
    /// The last of them, if it goes on in the next piece.
    partial: Option<PartialRecord>,
    is_compressed: bool,
}

impl RecordChecker<'_> {
    /// Returns how much of the piece it has used.
    #[inline]
    fn check(&mut self, piece: &[u8], is_last: bool) -> Result<usize, BatchError> {
        let (mut rest, expected) = (piece, self.header.record_count);
        loop {
            if let Some(partial) = &mut self.partial {
                match partial.advance(&mut rest) {
                    Some(true) => self.partial = None,
                    Some(false) if !is_last => break,
                    _ => {
                        return Err(BatchError::MalformedRecord {
                            index: self.count - 1,
                        });
                    }
                }
            }
            let (index, mut after) = (self.count, rest);
            match (index >= expected, rest.is_empty()) {
                (false, false) => {}
                (is_complete, true) if is_complete || !is_last => break,
                _ => return Err(BatchError::RecordCount(expected)),
            }
            let max = self.config.decompressed_record_bytes_max;
            if self.is_compressed && varint::take_i32(&mut { rest }).is_some_and(|size| size > max)
            {
                return Err(BatchError::RecordTooLarge { index, max });
            }
            let record = match RawRecord::take(&mut after) {
                Some(record) => {
                    rest = after;
                    record
                }
                None if !is_last && rest.len() < PartialRecord::START_BYTES_MAX => break,
                None => {
                    let started = PartialRecord::start(&mut rest).filter(|_| !is_last);
                    let (partial, record) = started.ok_or(BatchError::MalformedRecord { index })?;
                    self.partial = Some(partial);
                    record
                }
            };
            if record.offset_delta != index {
                return Err(BatchError::OffsetDelta {
                    index,
                    delta: record.offset_delta,
                });
            }
            let timestamp = check_record(self.header, index, &record, self.config)?;
            (self.count, self.max_timestamp) = (index + 1, self.max_timestamp.max(timestamp));
        }
        Ok(piece.len() - rest.len())
    }
}

/// What the topic demands of a well-formed record. Returns its timestamp.
#[inline]
fn check_record(
    header: &BatchHeader,
    index: i32,
    record: &RawRecord<'_>,
    config: &ValidationConfig,
) -> Result<i64, BatchError> {
    if config.keys_required && record.key.is_none() {
        return Err(BatchError::MissingKey { index });
    }
    let earliest = config.now_ms.saturating_sub(config.timestamp_before_max_ms);
    let latest = config.now_ms.saturating_add(config.timestamp_after_max_ms);
    let timestamp = header.base_timestamp.wrapping_add(record.timestamp_delta);
    let allowed = (earliest..=latest).contains(&timestamp) || timestamp == NO_TIMESTAMP;
    if !allowed && !config.log_append_time {
        return Err(BatchError::Timestamp {
            index,
            timestamp,
            earliest,
            latest,
        });
    }
    Ok(timestamp)
}

/// For a batch that [`validate`] refused for one record: the later ones that it would refuse too.
/// Clients then fail just those, and may send the rest again.
pub fn faults_after(first: i32, bytes: &[u8], config: &ValidationConfig) -> Vec<BatchError> {
    // Keeps the reply within a few times the size of the request.
    let faults_max = (bytes.len() / 32).min(1000);
    let mut faults = Vec::new();
    let mut find = || {
        let header = BatchHeader::parse(bytes)?;
        for_each_raw_record(
            &header,
            bytes,
            config.decompressed_bytes_max.min(FAULT_SEARCH_BYTES_MAX),
            |index, record| {
                if faults.len() == faults_max {
                    return ControlFlow::Break(());
                }
                faults.extend(
                    check_record(&header, index, &record, config)
                        .err()
                        .filter(|_| index > first),
                );
                ControlFlow::Continue(())
            },
        )
    };
    // A record that cannot be read ends the list.
    let _ = find();
    faults
}
