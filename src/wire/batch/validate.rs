//! The checks on a batch from a producer. A batch that passes can be read by any consumer.

use bytes::Bytes;

use super::builder::assemble;
use super::decompress::with_plain;
use super::record::RawRecord;
use super::{BatchError, BatchHeader, Compression, crc_matches};
use crate::wire::Offset;

/// What a record carries when its producer gave it no time.
const NO_TIMESTAMP: i64 = -1;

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
    check_size(&sent, config)?;
    if !crc_matches(&bytes) {
        return Err(BatchError::Crc);
    }
    let compression = sent.compression()?;
    if compression == Compression::Zstd && !config.zstd_allowed {
        return Err(BatchError::ZstdNotAllowed);
    }
    check_header(&sent)?;

    let mut header = sent;
    header.set_log_append_time(config.log_append_time);
    let recompressed = with_plain(
        compression,
        payload,
        config.decompressed_bytes_max,
        |plain| {
            // Some clients leave the maximum unset, and lookups by time depend on it.
            let max_timestamp = check_records(&sent, plain, config)?;
            header.max_timestamp = if config.log_append_time {
                config.now_ms
            } else {
                max_timestamp
            };
            let other_codec = config.recompress.filter(|&codec| codec != compression);
            Ok(other_codec.map(|codec| assemble(&mut header, codec, plain)))
        },
    )?;

    let bytes = match recompressed {
        Some(recompressed) => {
            check_size(&header, config)?;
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

fn check_size(header: &BatchHeader, config: &ValidationConfig) -> Result<(), BatchError> {
    if header.size > config.batch_bytes_max {
        return Err(BatchError::TooLarge {
            size: header.size,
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

/// Returns the largest timestamp.
fn check_records(
    header: &BatchHeader,
    mut plain: &[u8],
    config: &ValidationConfig,
) -> Result<i64, BatchError> {
    let mut max_timestamp = NO_TIMESTAMP;
    for index in 0..header.record_count {
        if plain.is_empty() {
            return Err(BatchError::RecordCount(header.record_count));
        }
        let record = RawRecord::take(&mut plain).ok_or(BatchError::MalformedRecord { index })?;
        if record.offset_delta != index {
            return Err(BatchError::OffsetDelta {
                index,
                delta: record.offset_delta,
            });
        }
        let timestamp = check_record(header, index, &record, config)?;
        max_timestamp = max_timestamp.max(timestamp);
    }
    if !plain.is_empty() {
        return Err(BatchError::RecordCount(header.record_count));
    }
    Ok(max_timestamp)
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
    let find = || {
        let header = BatchHeader::parse(bytes)?;
        let (codec, payload) = (header.compression()?, header.payload(bytes)?);
        with_plain(
            codec,
            payload,
            config.decompressed_bytes_max,
            |mut plain| {
                let records = (0..header.record_count)
                    .zip(std::iter::from_fn(|| RawRecord::take(&mut plain)));
                let later = records.filter(|(index, _)| *index > first);
                let faults = later.filter_map(|(index, record)| {
                    check_record(&header, index, &record, config).err()
                });
                Ok(faults.take(faults_max).collect())
            },
        )
    };
    find().unwrap_or_default()
}
