//! A leader's appends: whether a batch is accepted, and when it is acknowledged.

use std::cell::Cell;
use std::rc::Rc;

use futures_channel::oneshot;

use super::producer::state::{RETRY_WINDOW_MS, SequenceCheck, sequenced_by};
use super::state::Waiting;
use super::{Acks, AppendCallback, ProducerEpoch, Replica};
use crate::metrics::traffic::Traffic;
use crate::wire::batch::{Batch, BatchHeader};
use crate::wire::{ErrorCode, Offset};

/// Where a batch is in the log.
#[derive(Clone, Copy)]
pub(crate) struct Appended {
    pub(crate) base_offset: Offset,
    pub(crate) next_offset: Offset,
    pub(crate) max_timestamp: i64,
    pub(crate) log_start_offset: Offset,
}

impl Replica {
    /// Whether the leader accepts a batch now. Sequence numbers are checked separately.
    fn admit(&self, batch: &Batch, acks: Acks, now_ms: i64) -> Result<(), ErrorCode> {
        let state = &self.state;
        let outcome = state.as_leader(|leader, registration| {
            if leader.may_be_fenced(&state.context) {
                leader.producer_guard.begin(now_ms);
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
            }
            if acks != Acks::Leader && !leader.can_commit(registration) {
                leader.producer_guard.begin(now_ms);
                return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
            }
            if leader.producer_guard.is_on(now_ms)
                && let Some(producer) = state.producers.borrow().may_skip(&batch.header)
                && !(leader.producer_guard).admits(producer, batch.header.base_sequence)
            {
                // Every client retries this error.
                return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
            }
            Ok(())
        });
        outcome.unwrap_or(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER))
    }

    /// Records that a batch was refused before it reached the log, so that no later one overtakes
    /// it.
    pub(crate) fn note_refusal(&self) {
        (self.state).as_leader(|leader, _| leader.producer_guard.begin(crate::io::now_ms()));
    }

    /// Whether a new batch fits its producer's transaction, or the lack of one.
    fn check_transaction(&self, header: &BatchHeader) -> Result<(), ErrorCode> {
        let (Some(id), epoch) = (sequenced_by(header), header.producer_epoch) else {
            return Ok(());
        };
        if !header.is_transactional() {
            let open = self.state.transactions().open_since(id);
            open.map_or(Ok(()), |_| Err(ErrorCode::INVALID_TXN_STATE))
        } else if self.admits(ProducerEpoch { id, epoch }) {
            Ok(())
        } else {
            // A marker or an election came after the verification. The retry is verified again.
            self.note_refusal();
            Err(ErrorCode::NOT_ENOUGH_REPLICAS)
        }
    }

    /// Refuses a new producer at the limit on producers, and then the batches that it sent after
    /// that one.
    fn check_producer_limit(&self, header: &BatchHeader, now_ms: i64) -> Result<(), ErrorCode> {
        let producers = self.state.producers.borrow();
        let Some(id) = sequenced_by(header).filter(|id| !producers.knows(*id)) else {
            return Ok(());
        };
        let has_room = producers.has_room_for(id, now_ms);
        // Room appears as producers expire, so a refusal must be remembered longer than producers
        // of its age.
        let since_ms = (producers.expired_before_ms()).saturating_sub(RETRY_WINDOW_MS);
        let is_admitted = self.state.as_leader(|leader, _| {
            let throttled = &mut leader.producer_guard.throttled;
            throttled.expire(since_ms);
            throttled.admits(id, header, has_room, now_ms)
        });
        match is_admitted {
            Some(true) => Ok(()),
            Some(false) => Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED),
            None => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
    }

    /// Appends a batch, or finds the earlier copy of it. Neither may be
    /// acknowledged before [`Replica::when_committed`] says so.
    pub(crate) fn append(
        &self,
        batch: &Batch,
        acks: Acks,
        now_ms: i64,
    ) -> Result<Appended, ErrorCode> {
        let (log, producers) = (&*self.log.borrow(), &self.state.producers);
        self.admit(batch, acks, now_ms)?;
        self.log_manager.check_writable(log)?;
        let log_start_offset = self.log_start_offset();
        let outcome =
            (producers.borrow()).check(&batch.header, log.log_end_offset() == Offset::ZERO);
        let (base_offset, max_timestamp) = match outcome {
            SequenceCheck::Refuse(code) => {
                let (header, end) = (&batch.header, log.log_end_offset());
                tracing::debug!(dir = ?log.dir(), %code, ?header, end = end.0, "refusing a producer's batch");
                return Err(code);
            }
            SequenceCheck::Duplicate(original) => (original.base_offset, original.max_timestamp),
            // A marker is small, and retention waits for it.
            SequenceCheck::Append
                if self.log_manager.is_full_for(log) && !batch.header.is_control() =>
            {
                self.note_refusal();
                return Err(ErrorCode::KAFKA_STORAGE_ERROR);
            }
            // Only metadata that was rolled back elects a leader in an earlier epoch.
            SequenceCheck::Append
                if self.state.epochs.borrow().at(Offset::MAX) > Some(self.state.leader_epoch()) =>
            {
                tracing::error!(dir = ?log.dir(), "the log has a later leader epoch than the metadata");
                return Err(ErrorCode::KAFKA_STORAGE_ERROR);
            }
            SequenceCheck::Append => {
                self.check_transaction(&batch.header)?;
                self.check_producer_limit(&batch.header, now_ms)?;
                let stored =
                    (self.log_manager).append(log, batch, self.state.leader_epoch(), now_ms)?;
                self.note_work(stored.size);
                self.wake_followers();
                if stored.is_control() {
                    self.save_aborts_if_due();
                } else {
                    let traffic = Traffic {
                        produced_bytes: stored.size as u64,
                        produced_records: stored.record_count as u64,
                        requests: 1,
                        ..Traffic::default()
                    };
                    let (id, context) = (self.state.id, &self.state.context);
                    context.traffic.add(id.topic, id.partition, traffic);
                }
                (stored.base_offset, stored.max_timestamp)
            }
        };
        let next_offset = base_offset + i64::from(batch.header.last_offset_delta) + 1;
        Ok(Appended {
            base_offset,
            next_offset,
            max_timestamp,
            log_start_offset,
        })
    }

    /// Completes `slot` once everything below `offset` satisfies `acks`, or never will.
    pub(crate) fn when_committed(
        &self,
        offset: Offset,
        acks: Acks,
        waiter: Rc<dyn AppendCallback>,
        slot: usize,
    ) {
        if self.leader_epoch_if_leader().is_none() {
            return waiter.complete(slot, Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        }
        self.state.wait(Waiting {
            offset,
            acks,
            waiter,
            slot,
        });
    }

    pub(crate) async fn until_committed(
        &self,
        offset: Offset,
        acks: Acks,
    ) -> Result<(), ErrorCode> {
        let (done, outcome) = oneshot::channel();
        self.when_committed(offset, acks, Rc::new(Cell::new(Some(done))), 0);
        (outcome.await).unwrap_or(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER))
    }
}
