//! Holds one partition's batch of a Produce request against its topic's rules.

use crate::log::BATCH_BYTES_MAX;
use crate::shard::{Route, TopicView};
use crate::wire::ErrorCode;
use crate::wire::batch::{self, Batch, BatchError, ValidationConfig};
use crate::wire::messages::*;

pub(super) const ACKS_ALL: i16 = -1;

pub(super) enum Rejection {
    Code(ErrorCode),
    /// The first fault, and those of later records.
    Batch(BatchError, Vec<BatchError>),
    Explained(ErrorCode, &'static str),
}

impl Rejection {
    pub(super) fn describe_in(self, reply: &mut PartitionProduceResponse) {
        (reply.error_code, reply.error_message) = match self {
            Self::Code(code) => (code, None),
            Self::Explained(code, message) => (code, Some(message.to_owned())),
            Self::Batch(error, later) => {
                let culprit = |fault: BatchError| {
                    Some(BatchIndexAndErrorMessage {
                        batch_index: fault.record_index()?,
                        batch_index_error_message: Some(fault.to_string()),
                    })
                };
                reply.record_errors = [error]
                    .into_iter()
                    .chain(later)
                    .filter_map(culprit)
                    .collect();
                (error.code(), Some(error.to_string()))
            }
        };
    }
}

pub(super) struct Checker {
    pub(super) acks: i16,
    pub(super) version: i16,
    pub(super) is_oversized: bool,
    pub(super) now_ms: i64,
    pub(super) decompressed_bytes_max: usize,
}

impl Checker {
    pub(super) fn check(
        &self,
        topic: Result<&TopicView, ErrorCode>,
        data: PartitionProduceData,
    ) -> Result<(Route, Batch), Rejection> {
        if !(ACKS_ALL..=1).contains(&self.acks) {
            return Err(Rejection::Code(ErrorCode::INVALID_REQUIRED_ACKS));
        }
        let topic = topic.map_err(Rejection::Code)?;
        let route = topic.route(data.index).map_err(Rejection::Code)?;
        if topic.topic.is_internal() {
            return Err(Rejection::Explained(
                ErrorCode::INVALID_TOPIC_EXCEPTION,
                "Only the broker writes to an internal topic.",
            ));
        }
        if self.is_oversized {
            return Err(Rejection::Explained(
                ErrorCode::MESSAGE_TOO_LARGE,
                "The request is larger than socket.request.max.bytes, or than 11% of --memory.",
            ));
        }
        let config = &topic.config;
        let validation = ValidationConfig {
            batch_bytes_max: config.max_message_bytes.min(BATCH_BYTES_MAX),
            decompressed_bytes_max: self.decompressed_bytes_max,
            zstd_allowed: self.version >= 7,
            keys_required: config.cleanup_policy.compact,
            recompress: config.compression,
            recompress_level: config.compression_level(),
            decompressed_record_bytes_max: config.max_decompressed_record_bytes,
            log_append_time: config.log_append_time,
            now_ms: self.now_ms,
            timestamp_before_max_ms: config.timestamp_before_max_ms,
            timestamp_after_max_ms: config.timestamp_after_max_ms,
        };
        let sent = data.records.unwrap_or_default();
        let batch = batch::validate(sent.clone(), &validation).map_err(|error| {
            let later = error
                .record_index()
                .map(|first| batch::faults_after(first, &sent, &validation));
            Rejection::Batch(error, later.unwrap_or_default())
        })?;
        if batch.bytes.len() as u64 > config.segment_bytes.max(batch::SEGMENT_BYTES_MIN as u64) {
            return Err(Rejection::Explained(
                ErrorCode::RECORD_LIST_TOO_LARGE,
                "The batch is larger than segment.bytes.",
            ));
        }
        Ok((route, batch))
    }
}
