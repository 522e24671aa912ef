//! Reading: what a consumer may see at each isolation level, and which records it must skip.

use std::ops::Range;
use std::rc::Rc;

use super::txn::index::overlapping;
use super::{Replica, ReplicaState};
use crate::io::spawn;
use crate::log::{AbortedSet, AbortedTxn, Log, LogError, LogManager, ReadLimits, Records};
use crate::wire::{ErrorCode, Offset};

/// Bounds the work of one read. A gap takes several only if it spans segments or the byte limit.
const GAPS_SKIPPED_MAX: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// Everything below the high watermark.
    #[default]
    Uncommitted,
    /// Only what lies before the first open transaction.
    Committed,
}

impl Isolation {
    pub(crate) fn of_level(level: i8) -> Self {
        match level {
            1 => Self::Committed,
            _ => Self::Uncommitted,
        }
    }
}

/// Batches, and the aborted transactions that have records among them.
#[derive(Default)]
pub(crate) struct ReadResult {
    pub(crate) records: Records,
    pub(crate) aborted: Vec<AbortedTxn>,
}

impl ReadResult {
    /// A client skips a producer's records until it meets the marker, which compaction may have
    /// removed along with the records. So a transaction with none here is not listed.
    ///
    /// Kafka's logs have few empty batches, and kafka-go panics on two in a row.
    fn new(mut records: Records, overlapping: &AbortedSet) -> Self {
        records.drop_empty_batches();
        let mut aborted = Vec::new();
        if !overlapping.is_empty() {
            aborted.extend(records.headers().filter_map(|it| overlapping.owner_of(&it)));
            aborted.sort_unstable_by_key(|it| it.first_offset);
            aborted.dedup();
        }
        Self { records, aborted }
    }

    /// An empty result that tells the caller to read again.
    pub(crate) fn postponed() -> Self {
        let mut nothing = Self::default();
        nothing.records.has_more = true;
        nothing
    }
}

impl Replica {
    fn limits(&self, bytes_max: usize, at_least_one: bool, isolation: Isolation) -> ReadLimits {
        ReadLimits {
            end_offset: self.readable_end(isolation),
            bytes_max,
            at_least_one,
        }
    }

    /// Batches from the store come with their aborted transactions.
    async fn read_once(
        &self,
        offset: Offset,
        limits: ReadLimits,
    ) -> Result<(Records, Option<AbortedSet>), ErrorCode> {
        loop {
            if let Some(remote) = self.remote_for(offset)? {
                let (records, aborted) = self
                    .remote_storage()
                    .read(self.state.id, &remote, offset, limits)
                    .await?;
                return Ok((records, Some(aborted)));
            }
            match self.log_manager.read(&self.log(), offset, limits).await {
                // Local retention has deleted it meanwhile.
                Err(LogError::OutOfRange) if self.remote_for(offset)?.is_some() => {}
                read => return Ok((read?, None)),
            }
        }
    }

    /// A read that finds only a compaction gap goes on past it, because KafkaJS would ask for the
    /// same gap for ever.
    async fn read_past_gaps(
        &self,
        offset: Offset,
        bytes_max: usize,
        at_least_one: bool,
        isolation: Isolation,
    ) -> Result<(Records, Option<AbortedSet>), ErrorCode> {
        let read_from =
            |offset| self.read_once(offset, self.limits(bytes_max, at_least_one, isolation));
        let mut read = read_from(offset).await?;
        for _ in 0..GAPS_SKIPPED_MAX {
            match read.0.end_of_gap() {
                Some(end) if end < self.readable_end(isolation) => {
                    // The next read may wait for the memory that this one holds.
                    drop(read);
                    read = read_from(end).await?;
                }
                _ => break,
            }
        }
        Ok(read)
    }

    /// Committed batches.
    pub(crate) async fn read(
        &self,
        offset: Offset,
        bytes_max: usize,
        at_least_one: bool,
        isolation: Isolation,
    ) -> Result<Records, ErrorCode> {
        Ok(self
            .read_past_gaps(offset, bytes_max, at_least_one, isolation)
            .await?
            .0)
    }

    pub(crate) fn bytes_from_at_most(&self, offset: Offset, enough: usize) -> usize {
        self.log().bytes_from_at_most(offset, enough)
    }

    pub(crate) fn last_stable_offset(&self) -> Offset {
        let first_unstable = self.state.transactions().first_unstable_offset();
        let bound =
            first_unstable.map_or(Offset::MAX, |first| first.max(self.local_start_offset()));
        bound.min(self.high_watermark())
    }

    pub(crate) fn readable_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark(),
            Isolation::Committed => self.last_stable_offset(),
        }
    }

    /// From memory; `None` if the disk is needed.
    pub(crate) fn read_tail(
        &self,
        offset: Offset,
        bytes_max: usize,
        isolation: Isolation,
    ) -> Result<Option<ReadResult>, ErrorCode> {
        let limits = self.limits(bytes_max, false, isolation);
        // A follower's tail may hold gaps, which only `read` goes on past.
        let Some(records) = self
            .log()
            .read_tail(offset, limits)?
            .filter(|it| !it.has_empty_batch)
        else {
            return Ok(None);
        };
        let (aborted, files) = match isolation {
            Isolation::Committed if records.bytes > 0 => {
                (self.state.transactions()).aborted_in(&(offset..records.next_offset))
            }
            _ => Default::default(),
        };
        Ok((files.is_empty()).then(|| ReadResult::new(records, &aborted.into())))
    }

    pub(crate) async fn read_isolated(
        &self,
        offset: Offset,
        bytes_max: usize,
        at_least_one: bool,
        isolation: Isolation,
    ) -> Result<ReadResult, ErrorCode> {
        let (log, floor) = (self.log(), self.state.transactions().floor());
        let (records, remote_aborted) = self
            .read_past_gaps(offset, bytes_max, at_least_one, isolation)
            .await?;
        if isolation == Isolation::Uncommitted || records.bytes == 0 {
            return Ok(ReadResult::new(records, &AbortedSet::default()));
        }
        if let Some(aborted) = remote_aborted {
            return Ok(ReadResult::new(records, &aborted));
        }
        let offset = offset.max(records.base_offset().unwrap_or(offset));
        let aborted = self.find_aborted(offset..records.next_offset).await;
        if log.check_online() == Err(LogError::Removed) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        // Aborted records that were read a moment before they were removed are no longer listed.
        if self.state.transactions().floor() > floor.max(offset) {
            return Ok(ReadResult::postponed());
        }
        Ok(ReadResult::new(records, &aborted?))
    }

    pub(super) async fn find_aborted(
        &self,
        offsets: Range<Offset>,
    ) -> Result<AbortedSet, LogError> {
        let (mut found, files) = self.state.transactions().aborted_in(&offsets);
        let log = self.log();
        for name in files {
            let is_needed = || name >= self.state.transactions().floor();
            let list = self.log_manager.load_aborts(&log, name, is_needed).await?;
            found.extend(overlapping(&list, &offsets));
        }
        Ok(found.into())
    }

    /// Call this after appending a marker.
    pub(super) fn save_aborts_if_due(&self) {
        let is_due = self.state.transactions().to_file().is_some();
        if is_due && !self.state.is_saving_aborts.replace(true) {
            spawn(save_aborts(
                self.log_manager.clone(),
                self.log(),
                self.state.clone(),
            ));
        }
    }

    /// Drops the aborted transactions whose records are deleted or compacted away.
    pub(super) async fn forget_aborted(&self) {
        let log = self.log();
        let floor = log.log_start_offset().max(log.compacted_until());
        if self.state.transactions().forget_before(floor) {
            // Files that cannot be removed now are removed along with the next ones.
            let _ = self.log_manager.remove_aborts(&log, floor).await;
        }
    }
}

async fn save_aborts(log_manager: Rc<LogManager>, log: Rc<Log>, state: Rc<ReplicaState>) {
    let due = || state.transactions().to_file().map(<[_]>::to_vec);
    while let Some(list) = due() {
        let saved = log_manager.save_aborts(&log, list[list.len() - 1].marker_offset, &list);
        if saved.await.and(log.check_online()).is_err() {
            break;
        }
        state.transactions().note_written_to_file(&list);
    }
    state.is_saving_aborts.set(false);
}
