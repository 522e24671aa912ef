//! Finding offsets: the ends of the log, by time, and by leader epoch.

use super::{Isolation, Replica};
use crate::io::{Slice, timeout};
use crate::log::{ReadLimits, STORED_DECOMPRESSED_BYTES_MAX};
use crate::wire::batch::BatchHeader;
use crate::wire::{ErrorCode, LeaderEpoch, Offset, batch};

const MARKERS_SKIPPED_MAX: usize = 16;
/// A scrape of the metrics must not wait for an object store that is slow.
const REMOTE_AGE_TIME_MAX: std::time::Duration = std::time::Duration::from_millis(250);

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

    /// Where the log ended when this leader was elected.
    pub(crate) fn epoch_start(&self) -> Option<Offset> {
        self.state.read_leader(|leader, _| leader.epoch_start)
    }

    pub(crate) fn latest(&self, isolation: Isolation) -> OffsetAndTimestamp {
        OffsetAndTimestamp {
            offset: self.readable_end(isolation),
            timestamp: None,
            leader_epoch: self.state.leader_epoch(),
        }
    }

    pub(crate) fn earliest_local(&self) -> OffsetAndTimestamp {
        self.located(self.log_start_offset().max(self.local_start_offset()), None)
    }

    /// The last offset in object storage, and the first that is not.
    pub(crate) fn around_remote_end(&self) -> Option<[OffsetAndTimestamp; 2]> {
        let remote = self
            .remote_log()
            .filter(|it| self.log_start_offset() < it.end)?;
        let last = self.located(remote.end - 1, None);
        Some([
            OffsetAndTimestamp {
                leader_epoch: remote.last_epoch.unwrap_or(last.leader_epoch),
                ..last
            },
            self.located(remote.end, None),
        ])
    }

    /// The first batch with a record from `offset` on and a timestamp of at least `timestamp`.
    async fn find_by_time(
        &self,
        timestamp: i64,
        mut offset: Offset,
    ) -> Result<Option<(BatchHeader, Slice)>, ErrorCode> {
        let (storage, id) = (self.remote_storage(), self.state.id);
        loop {
            offset = offset.max(self.log_start_offset());
            let Some(remote) = self.remote_for(offset)? else {
                let found = self
                    .log_manager
                    .find_by_time(&self.log(), timestamp, offset)
                    .await?;
                // Otherwise local retention has deleted some of what was to be searched.
                if offset >= self.local_start_offset() {
                    return Ok(found);
                }
                continue;
            };
            let Some(start) = storage.find_by_time(id, &remote, offset, timestamp).await? else {
                offset = remote.end;
                continue;
            };
            let limits = ReadLimits {
                end_offset: remote.end,
                bytes_max: usize::MAX,
                at_least_one: true,
            };
            let (records, mut position) = (storage.read(id, &remote, start, limits).await?.0, 0);
            for header in records.headers() {
                if header.max_timestamp >= timestamp {
                    return Ok(Some((
                        header,
                        records.slices[0].slice(position..position + header.size),
                    )));
                }
                position += header.size;
            }
            offset = records.next_offset.max(start + 1);
        }
    }

    async fn max_timestamp(&self) -> Result<i64, ErrorCode> {
        let local = self.log().max_timestamp();
        let Some(remote) = self.remote_log() else {
            return Ok(local);
        };
        Ok(local.max(
            self.remote_storage()
                .index(self.state.id, &remote)
                .await?
                .0
                .max_timestamp(),
        ))
    }

    /// The first committed record with a timestamp of at least `timestamp`.
    pub(crate) async fn by_time(
        &self,
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<Option<OffsetAndTimestamp>, ErrorCode> {
        let mut offset = self.log_start_offset();
        while let Some((header, bytes)) = self.find_by_time(timestamp, offset).await? {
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
        let max_timestamp = self.max_timestamp().await?;
        let mut best = self.by_time(max_timestamp.max(0), isolation).await?;
        if best.is_none() {
            // That record is deleted or not yet committed, so bisect for the largest that is neither.
            let (mut low, mut high) = (0, max_timestamp);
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
            let read = self.read(offset, 1, true, Isolation::Uncommitted);
            let records = match self.remote_for(offset)? {
                Some(_) => timeout(REMOTE_AGE_TIME_MAX, read)
                    .await
                    .ok_or(ErrorCode::REQUEST_TIMED_OUT)??,
                None => read.await?,
            };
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
