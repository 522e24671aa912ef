//! Finding a batch on disk by offset or by time: the index, then a scan.

use std::rc::Rc;

use crate::io::Slice;
use crate::log::manifest::NO_TIMESTAMP;
use crate::log::segment::index::{self, IndexEntry, Indexer};
use crate::log::segment::scan::{BatchRange, Scanner};
use crate::log::{Log, LogError, LogManager, OffsetPosition, ReadFailure, layout};
use crate::metrics::{self, Counter};
use crate::wire::Offset;
use crate::wire::batch::BatchHeader;

/// The first batch that reaches `offset` and has a timestamp of at least `timestamp`.
#[derive(Clone, Copy)]
pub(in crate::log) struct Target {
    pub(in crate::log) offset: Offset,
    pub(in crate::log) timestamp: i64,
}

impl Target {
    pub(in crate::log) fn offset(offset: Offset) -> Self {
        Self {
            offset,
            timestamp: i64::MIN,
        }
    }

    fn matches(&self, header: &BatchHeader) -> bool {
        header.next_offset() > self.offset && header.max_timestamp >= self.timestamp
    }

    /// Whether no batch before `entry` can match.
    fn lies_after(&self, entry: &IndexEntry) -> bool {
        entry.point.offset <= self.offset || entry.max_timestamp_before < self.timestamp
    }
}

pub(in crate::log) struct Found {
    /// Starts with the batch sought.
    pub(in crate::log) range: BatchRange,
    pub(in crate::log) max_timestamp_before: i64,
}

impl LogManager {
    pub(in crate::log) async fn scanner(
        &self,
        log: &Log,
        next: OffsetPosition,
    ) -> Result<Scanner, ReadFailure> {
        let segment = next.position.segment;
        let limit = {
            let state = log.state.borrow();
            state.readable_bytes(&state.segments.all[state.segments.locate(segment)])
        };
        let file = self.segment_file(log, segment, false).await?;
        Ok(Scanner {
            file,
            path: layout::segment(&log.dir, segment),
            observer: log.observer.clone(),
            next,
            limit,
        })
    }

    pub(in crate::log) async fn read_range(
        &self,
        scanner: &mut Scanner,
    ) -> Result<Option<BatchRange>, ReadFailure> {
        let range = scanner
            .next_range(&self.cold.arena, self.cold.read_bytes.get())
            .await?;
        metrics::add(
            Counter::FetchColdReadBytes,
            range.as_ref().map_or(0, |range| range.bytes.len()),
        );
        Ok(range)
    }

    /// Searches the written part of one segment.
    pub(in crate::log) async fn seek(
        &self,
        log: &Log,
        segment: Offset,
        target: Target,
    ) -> Result<Option<Found>, ReadFailure> {
        let serial = log.state.borrow().serial;
        let saved = index::load(&*self.host, &log.dir, segment).await?;
        let first = IndexEntry {
            point: OffsetPosition::start_of(segment),
            max_timestamp_before: NO_TIMESTAMP,
        };
        let nearest = {
            let state = log.state.borrow();
            let usable = |entry: &&IndexEntry| {
                entry.point.position.segment == segment
                    && entry.point < state.written
                    && target.lies_after(entry)
            };
            saved
                .entries
                .iter()
                .chain(&state.unsaved_index)
                .filter(usable)
                .fold(first, |a, b| a.max(*b))
        };
        let mut scanner = self.scanner(log, nearest.point).await?;
        let mut max_timestamp_before = nearest.max_timestamp_before;
        // Twice the interval, so that a scan adds entries only where some are missing.
        let interval = 2 * self.options.index_interval_bytes;
        let mut indexer = Indexer::after(nearest.point.position.byte);
        let (mut new_entries, mut found) = (Vec::new(), None);
        while found.is_none()
            && let Some(range) = self.read_range(&mut scanner).await?
        {
            for (start, header, span) in range.batches() {
                new_entries.extend(indexer.visit(start, max_timestamp_before, interval));
                if target.matches(&header) {
                    let bytes = range.bytes.slice(span.start..range.bytes.len());
                    found = Some(Found {
                        range: BatchRange {
                            start,
                            end: range.end,
                            bytes,
                        },
                        max_timestamp_before,
                    });
                    break;
                }
                max_timestamp_before = max_timestamp_before.max(header.max_timestamp);
            }
        }
        if let Some(_permit) = log
            .maintenance
            .try_take(1)
            .filter(|_| !new_entries.is_empty())
        {
            let still_there = {
                let state = log.state.borrow();
                new_entries.retain(|entry| entry.point < state.synced);
                state.serial == serial && state.segments.all[0].base_offset <= segment
            };
            if still_there && log.check_online().is_ok() {
                if saved.has_partial_entry {
                    self.host.remove(layout::index(&log.dir, segment)).await?;
                }
                // The index is only a shortcut; a read need not fail with it.
                let _ = index::append(&*self.host, &log.dir, &new_entries).await;
            }
        }
        Ok(found)
    }

    /// The first batch with a record at or after `offset` and a timestamp of at least `timestamp`.
    pub(crate) async fn find_by_time(
        self: &Rc<Self>,
        log: &Rc<Log>,
        timestamp: i64,
        mut offset: Offset,
    ) -> Result<Option<(BatchHeader, Slice)>, LogError> {
        loop {
            log.check_online()?;
            let (serial, segment, end) = {
                let state = log.state.borrow();
                let segments = &state.segments;
                offset = offset.max(segments.start_offset);
                let mut later = segments.all.range(segments.locate(offset)..);
                let Some(segment) = later.find(|segment| segment.max_timestamp >= timestamp) else {
                    return Ok(None);
                };
                let end = later.next().map_or(segments.end(), |next| {
                    OffsetPosition::start_of(next.base_offset)
                });
                if offset >= end.offset || segment.size == 0 {
                    return Ok(None);
                }
                (state.serial, segment.base_offset, end)
            };
            // Writing the tail out first leaves one place to search.
            self.flush(log, end.position, false).await?;
            let _permit = self.cold.read_permit(true).await;
            let outcome = self.seek(log, segment, Target { offset, timestamp }).await;
            match self.check_read(log, serial, segment, outcome) {
                Ok(Some(Found { range, .. })) => {
                    return Ok(range
                        .batches()
                        .next()
                        .map(|(_, header, span)| (header, range.bytes.slice(span))));
                }
                Ok(None) | Err(LogError::OutOfRange) => offset = end.offset,
                Err(LogError::Busy) => log.swap_ended().await?,
                Err(error) => return Err(error),
            }
        }
    }

    /// Checks the result of reading `segment`, since the log may have changed during the read.
    /// Takes the log offline if it is damaged.
    pub(in crate::log) fn check_read<T>(
        &self,
        log: &Log,
        serial: u64,
        segment: Offset,
        outcome: Result<T, ReadFailure>,
    ) -> Result<T, LogError> {
        log.check_online()?;
        let state = log.state.borrow();
        if state.serial != serial || state.is_swapping || (state.paused && outcome.is_err()) {
            return Err(LogError::Busy);
        }
        if segment < state.segments.all[0].base_offset {
            return Err(LogError::OutOfRange);
        }
        drop(state);
        outcome.map_err(|failure| {
            take_offline(log, &failure);
            LogError::Offline
        })
    }
}

pub(in crate::log) fn take_offline(log: &Log, failure: &ReadFailure) {
    let remedy = match failure {
        // Bytes that could not be read may be intact, and truncating the log would lose them.
        ReadFailure::Io(error) if error.kind() != std::io::ErrorKind::NotFound => {
            "fix what keeps them from being read".to_owned()
        }
        _ => format!(
            "restore them, or create {:?} to truncate the log at the damage",
            log.dir.join(layout::ACCEPT_LOSS_FILE)
        ),
    };
    tracing::error!(
        "partition offline: {failure}. Its files are kept. If another replica can lead, this one is replicated again. \
         Otherwise {remedy}; then restart"
    );
    log.stop(LogError::Offline);
}
