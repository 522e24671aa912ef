//! Appending, choosing a route to the disk, and reporting what is durable.

use std::rc::Rc;

use crate::config::Durability;
use crate::log::state::{Log, Route};
use crate::log::{LogError, LogManager, Policy};
use crate::metrics::{self, Counter};
use crate::wire::batch::{Batch, BatchHeader};
use crate::wire::{LeaderEpoch, Offset};

impl LogManager {
    /// Appends a validated batch and returns its header as stored. The log's
    /// observer hears when it is durable. Ask [`LogManager::make_room`] first.
    pub(crate) fn append(
        self: &Rc<Self>,
        log: &Rc<Log>,
        batch: &Batch,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<BatchHeader, LogError> {
        self.check_writable(log)?;
        let size = batch.bytes.len();
        let needs_roll = {
            let state = log.state.borrow();
            let (active, policy) = (state.segments.active(), state.policy);
            active.size + size as u64 > policy.segment_bytes
                || now_ms - active.first_append_ms > policy.segment_ms
        };
        if needs_roll {
            self.roll(log);
        }

        let mut state = log.state.borrow_mut();
        let header = BatchHeader {
            base_offset: state.segments.next_offset,
            leader_epoch,
            ..batch.header
        };
        let in_place = size >= self.options.in_place_bytes_min;
        self.cache
            .borrow_mut()
            .insert(log, &mut state, &header, &batch.bytes, in_place);
        state.account(&header, now_ms, self.options.index_interval_bytes);
        state.assert_invariants();
        let end = state.segments.end().position;
        let requested = state.write_wanted.max(state.written.position);
        let write_due = requested.segment == end.segment
            && end.byte - requested.byte >= self.options.segment_write_bytes as u64;
        let bypass = state.unrouted_bytes() >= self.journal.bypass_bytes();
        if !bypass {
            self.journal.queue(log, &mut state, size);
        }
        drop(state);

        if bypass {
            self.route_to_segment(log);
        } else if write_due {
            self.catch_up(log, end);
        }
        log.observer.appended(&header, &batch.bytes, now_ms);
        self.note_appended(size);
        metrics::add(Counter::AppendedBytes, size);
        metrics::add(Counter::AppendedRecords, header.record_count as usize);
        Ok(header)
    }

    pub(crate) fn check_writable(&self, log: &Log) -> Result<(), LogError> {
        log.check_online()?;
        if self.has_failed() {
            return Err(LogError::Offline);
        }
        if log.state.borrow().paused {
            Err(LogError::Busy)
        } else {
            Ok(())
        }
    }

    pub(crate) fn set_policy(self: &Rc<Self>, log: &Rc<Log>, policy: Policy) {
        let before = std::mem::replace(&mut log.state.borrow_mut().policy, policy);
        // A synced record is no safer than the unsynced ones before it.
        if (before.durability, policy.durability) == (Durability::Written, Durability::Synced) {
            self.route_to_segment(log);
        }
    }

    /// Rolls the active segment, unless it is empty.
    pub(in crate::log) fn roll(self: &Rc<Self>, log: &Rc<Log>) {
        let mut state = log.state.borrow_mut();
        if state.segments.active().size == 0 {
            return;
        }
        let is_awaited = state.unrouted_bytes() > 0;
        if is_awaited {
            state.route(Route::Segment);
        }
        state.open_segment();
        let end = state.segments.end().position;
        drop(state);
        // Writing into the new segment syncs the old one.
        if is_awaited {
            self.request_write(log, end);
        } else {
            self.catch_up(log, end);
        }
    }

    /// Sends all that has no route yet straight to the segment, with whatever precedes it.
    pub(in crate::log) fn route_to_segment(self: &Rc<Self>, log: &Rc<Log>) {
        let mut state = log.state.borrow_mut();
        state.route(Route::Segment);
        let (end, durability) = (state.routed, state.policy.durability);
        drop(state);
        match durability {
            Durability::Synced => self.request_sync(log, end),
            Durability::Written => self.request_write(log, end),
        }
        self.advance(log);
    }

    /// Reports the longest prefix whose every commit has arrived, by either route.
    pub(in crate::log) fn advance(&self, log: &Rc<Log>) {
        // The observer of a removed log may have gone on to its successor.
        if let Some(offset) = self
            .advance_durable_offset(log)
            .filter(|_| !log.is_removed())
        {
            log.observer.durable(offset);
        }
    }

    /// The new durable offset, if it moved.
    fn advance_durable_offset(&self, log: &Rc<Log>) -> Option<Offset> {
        let state = &mut *log.state.borrow_mut();
        let (durable_before, promised_before) = (state.durable_offset, state.promised_offset);
        while let Some(write) = state.pending_writes.pop_front_if(|write| {
            let in_segment = if write.needs_sync {
                state.synced
            } else {
                state.written
            };
            write.end <= in_segment || write.route == Route::Journalled
        }) {
            state.durable_offset = write.end.offset;
            if write.needs_sync {
                state.promised_offset = state.promised_offset.max(write.end.offset);
            }
        }
        state.promised_offset = state.promised_offset.max(state.synced.offset);
        if state.promised_offset > promised_before {
            self.journal.queue_mark(log, state);
        }
        assert!(state.durable_offset >= durable_before);
        state.assert_invariants();
        (state.durable_offset > durable_before).then_some(state.durable_offset)
    }
}
