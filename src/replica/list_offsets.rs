//! Finding offsets: the ends of the log, by time, and by leader epoch.

use super::{Isolation, Replica};
use crate::log::STORED_DECOMPRESSED_BYTES_MAX;
use crate::wire::batch::BatchHeader;
use crate::wire::{ErrorCode, LeaderEpoch, Offset, batch};

const MARKERS_SKIPPED_MAX: usize = 16;

/// An offset, with the timestamp and leader epoch of its record where they are known.
#[derive(Clone, Copy)]
pub(crate) struct OffsetAndTimestamp {
    pub(crate) offset: Offset,
    pub(crate) timestamp: Option<i64>,
    pub(crate) leader_epoch: LeaderEpoch,
}

impl Replica {
    fn located(&self, offset: Offset, timestamp: Option<i64>) -> OffsetAndTimestamp {
        let written_in = self
            .state
            .epochs
            .borrow()
            .at(offset)
            .filter(|_| offset < self.log().log_end_offset());
        OffsetAndTimestamp {
            offset,
            timestamp,
            leader_epoch: written_in.unwrap_or(self.state.leader_epoch()),
        }
    }

    pub(crate) fn earliest(&self) -> OffsetAndTimestamp {
        self.located(self.log_start_offset(), None)
    }

    /// A new leader's high watermark may be below one that clients have seen (KIP-207).
    pub(crate) fn check_high_watermark_is_known(&self) -> Result<(), ErrorCode> {
        match self.state.as_leader(|leader, _| leader.epoch_start) {
            Some(start) if self.high_watermark() < start => Err(ErrorCode::OFFSET_NOT_AVAILABLE),
            _ => Ok(()),
        }
    }

    pub(crate) fn latest(&self, isolation: Isolation) -> OffsetAndTimestamp {
        OffsetAndTimestamp {
            offset: self.readable_end(isolation),
            timestamp: None,
            leader_epoch: self.state.leader_epoch(),
        }
    }

    /// The first committed record with a timestamp of at least `timestamp`.
    pub(crate) async fn by_time(
        &self,
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<Option<OffsetAndTimestamp>, ErrorCode> {
        let mut offset = self.log_start_offset();
        while let Some((header, bytes)) = self
            .log_manager
            .find_by_time(&self.log(), timestamp, offset)
            .await?
        {
            if header.next_offset() > self.readable_end(isolation) {
                break;
            }
            // The record that gave the batch its timestamp may lie before the log's start.
            let found = batch::first_at_or_after(
                &bytes,
                timestamp,
                self.log_start_offset(),
                STORED_DECOMPRESSED_BYTES_MAX,
            );
            if let Some((offset, timestamp)) = found.map_err(|error| error.code())? {
                return Ok(Some(self.located(offset, Some(timestamp))));
            }
            offset = header.next_offset();
        }
        Ok(None)
    }

    /// The first record with the largest timestamp (KIP-734).
    pub(crate) async fn newest_by_time(
        &self,
        isolation: Isolation,
    ) -> Result<Option<OffsetAndTimestamp>, ErrorCode> {
        let mut best = self
            .by_time(self.log().max_timestamp().max(0), isolation)
            .await?;
        if best.is_none() {
            // That record is deleted or not yet committed, so bisect for the largest that is neither.
            let (mut low, mut high) = (0, self.log().max_timestamp());
            while low < high {
                let middle = low + (high - low) / 2;
                match self.by_time(middle, isolation).await? {
                    Some(found) => {
                        (low, best) = (
                            found.timestamp.unwrap_or(middle).saturating_add(1),
                            Some(found),
                        )
                    }
                    None => high = middle,
                }
            }
        }
        Ok(best)
    }

    /// The age of the first record from `offset` on, by its batch. 0 if there is no such record.
    pub(crate) async fn age_at(
        &self,
        mut offset: Offset,
        now_ms: i64,
    ) -> Result<Option<i64>, ErrorCode> {
        for _ in 0..MARKERS_SKIPPED_MAX {
            offset = offset.max(self.log_start_offset());
            if offset >= self.high_watermark() {
                return Ok(Some(0));
            }
            let records = self.read(offset, 1, true, Isolation::Uncommitted).await?;
            let bytes = records.slices.iter().flat_map(|it| it.iter().copied());
            let Ok(header) = BatchHeader::parse(&Vec::from_iter(bytes.take(batch::HEADER_BYTES)))
            else {
                return Ok(Some(0));
            };
            if !header.is_control() && header.record_count > 0 {
                return Ok(
                    (header.max_timestamp >= 0).then(|| (now_ms - header.max_timestamp).max(0))
                );
            }
            offset = header.next_offset();
        }
        Ok(None)
    }

    /// The largest known epoch not above `epoch`, and the offset at which it ends.
    pub(crate) fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.state.epochs.borrow().end_of(
            epoch,
            self.state.leader_epoch(),
            self.log().log_end_offset(),
        )
    }
}
