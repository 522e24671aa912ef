//! A follower's side of replication: appending, truncating or resetting at the leader's request,
//! and reporting its log offsets.

use std::cmp::Ordering;
use std::rc::Rc;

use bytes::Bytes;

use super::protocol::{Action, LogOffsets, Watermarks};
use crate::io::{now_ms, spawn};
use crate::log::{BATCH_BYTES_MAX, LogError, Observer};
use crate::metrics::{self, Counter};
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::{FollowerStatus, Replica, ReplicateRequest, ReplicateResponse};
use crate::wire::batch::{self, Batch, BatchHeader};
use crate::wire::{BrokerId, LeaderEpoch, Offset};

/// Identifies the connection that a request arrived on, so that the shard can respond on it.
pub(crate) type ReceiverId = (u16, u64);

/// A follower's state for one leader epoch.
#[derive(Default)]
pub(in crate::replica) struct Follower {
    session: u64,
    receiver_id: Option<ReceiverId>,
    /// Why the session's appends are ignored.
    error: Option<FollowerStatus>,
    is_response_queued: bool,
    /// The leader's log start offset.
    start: Offset,
    is_trimming: bool,
}

impl Follower {
    pub(in crate::replica) fn dequeued(self) -> Self {
        Self {
            is_response_queued: false,
            ..self
        }
    }

    /// True if the caller must now add the replica to the response queue.
    pub(in crate::replica) fn queue_response(&mut self) -> bool {
        self.receiver_id.is_some() && !std::mem::replace(&mut self.is_response_queued, true)
    }
}

/// Takes the next batch of `records`, if it is valid and continues a log that ends at `offset`.
fn next_batch(records: &mut Bytes, offset: Offset) -> Option<Batch> {
    let header = BatchHeader::parse(records).ok()?;
    let is_whole = header.size <= records.len().min(BATCH_BYTES_MAX);
    let bytes = is_whole.then(|| records.split_to(header.size))?;
    if !batch::crc_matches(&bytes) {
        return None;
    }
    if header.base_offset == offset {
        return Some(Batch { header, bytes });
    }
    // On the leader, compaction has joined the records from here on with some that this log has.
    let is_gap = header.record_count == 0 && header.producer_id.is_none();
    let rest = BatchHeader {
        base_offset: offset,
        last_offset_delta: (header.last_offset().0.checked_sub(offset.0)?)
            .try_into()
            .ok()?,
        ..header
    };
    let bytes = (is_gap && header.base_offset < offset).then(|| rest.without_records())?;
    let header = BatchHeader::parse(&bytes).ok()?;
    Some(Batch { header, bytes })
}

impl Replica {
    /// Wait for room in the log manager first. A request that does not match this replica's role is
    /// answered at once; other responses go through the shard's queue.
    pub(crate) fn handle_request(
        self: &Rc<Self>,
        request: ReplicateRequest,
        records: Bytes,
        receiver_id: ReceiverId,
    ) -> Option<ReplicateResponse> {
        let state = &self.state;
        match request.leader_epoch.cmp(&state.leader_epoch()) {
            Ordering::Greater => return Some(request.response(FollowerStatus::UnknownLeaderEpoch)),
            Ordering::Equal if state.registration.borrow().leader.is_some() => {}
            _ => return Some(request.response(FollowerStatus::FencedLeaderEpoch)),
        }
        if matches!(request.action, Action::Probe { partition_epoch, .. } if partition_epoch > state.registration.borrow().partition_epoch)
        {
            return Some(request.response(FollowerStatus::UnknownLeaderEpoch));
        }
        let (session, accepts_appends) =
            state.as_follower(|it| (it.session, it.error.is_none()))?;
        if let Action::Append {
            offset, watermarks, ..
        } = request.action
        {
            if request.session > session {
                return Some(request.response(FollowerStatus::OffsetMismatch));
            }
            if request.session == session && accepts_appends && !self.is_repairing.get() {
                self.append_as_follower(offset, records, watermarks);
            }
        } else if request.session > session {
            state.as_follower(|follower| {
                (follower.session, follower.receiver_id) = (request.session, Some(receiver_id));
                follower.error = None;
            });
            // The response after the repair in progress tells the leader whether more is needed.
            if !self.is_repairing.get() {
                self.begin_session(request.action);
            }
        }
        None
    }

    fn begin_session(self: &Rc<Self>, action: Action) {
        #[cfg(test)]
        let action = match (action, self.high_watermark()) {
            (Action::Probe { .. }, end)
                if is_planted(Bug::TruncateToHighWatermark) && end < self.log_end_offset() =>
            {
                let epoch = self.state.leader_epoch();
                Action::Truncate { epoch, end }
            }
            (action, _) => action,
        };
        if let Action::Probe { start, .. } = action {
            // A full replica gets no appends to learn the log start from, and only trimming frees
            // space.
            if self.log_manager.is_full_for(&self.log()) {
                self.follow_log_start(start.min(self.high_watermark()));
            }
            // The epoch that an emptied log remembers may be one that this leader never had.
            (self.state.epochs.borrow_mut()).truncate(self.log().log_end_offset());
            return self.state.queue_response();
        }
        if !self.may_follow(&action) {
            return self.refuse_truncation();
        }
        self.is_repairing.set(true);
        let replica = self.clone();
        spawn(async move {
            let _permit = replica.state.context.repairs.take(1).await;
            let outcome = match action {
                Action::Truncate { epoch, end } => replica.truncate_to_leader(epoch, end).await,
                Action::Reset { start, producers } => replica.reset(start, &producers).await,
                Action::Probe { .. } | Action::Append { .. } => Ok(()),
            };
            if outcome == Err(LogError::OutOfRange) {
                replica.set_error(FollowerStatus::NeedsReset);
            }
            replica.is_repairing.set(false);
            replica.apply_role();
            replica.state.queue_response();
            replica.state.changed.notify();
        });
    }

    fn set_error(&self, status: FollowerStatus) {
        (self.state).as_follower(|follower| follower.error = Some(status));
        self.state.queue_response();
    }

    /// The offset at which this log diverges from a leader's whose `epoch` ends at `leaders_end`.
    fn divergence_offset(&self, epoch: LeaderEpoch, leaders_end: Offset) -> Offset {
        let own =
            (self.state.epochs.borrow()).end_of(epoch, LeaderEpoch::MAX, self.log_end_offset());
        own.map_or(leaders_end, |(_, own_end)| own_end.min(leaders_end))
    }

    /// The leader epoch of the last record that is known to be committed, if it still has one.
    fn committed_epoch(&self) -> Option<LeaderEpoch> {
        let last = Some(self.high_watermark() - 1).filter(|it| *it >= self.local_start_offset())?;
        self.state.epochs.borrow().at(last)
    }

    fn predates_unclean_election(&self, committed_epoch: LeaderEpoch) -> bool {
        committed_epoch < self.state.registration.borrow().unclean_epoch
    }

    /// Committed records may be truncated only after an unclean election.
    fn may_follow(&self, action: &Action) -> bool {
        #[cfg(test)]
        if is_planted(Bug::TruncateCommitted) {
            return true;
        }
        let is_protected = |epoch: &LeaderEpoch| {
            self.state.context.knows_unclean_epochs.get()
                && !self.is_damaged()
                && !self.predates_unclean_election(*epoch)
        };
        (self.committed_epoch().filter(is_protected)).is_none_or(|committed| match *action {
            Action::Truncate { epoch, end } => {
                self.divergence_offset(epoch, end) >= self.high_watermark()
            }
            _ => committed <= self.state.leader_epoch(),
        })
    }

    fn refuse_truncation(&self) {
        let (state, epoch) = (&self.state, self.state.leader_epoch());
        let (first, last) = state.truncation_refused_in.get().unzip();
        if last != Some(epoch) {
            state
                .truncation_refused_in
                .set(Some((first.unwrap_or(epoch), epoch)));
            state.context.queue_alter_partition(state.id);
            metrics::add(Counter::ReplicaTruncationsRefused, 1);
            tracing::error!(
                dir = ?self.log().dir(),
                high_watermark = self.high_watermark().0,
                leader = BrokerId::to_wire(state.registration.borrow().leader),
                "the leader lacks committed records that this replica has, so the replica refuses \
                 to truncate and stops following. If this persists, back up the partition's directory. Then, \
                 to discard those records, create a file `accept-loss` in it and restart the node"
            );
        }
        self.set_error(FollowerStatus::Failed);
    }

    async fn truncate_to_leader(
        &self,
        epoch: LeaderEpoch,
        leaders_end: Offset,
    ) -> Result<(), LogError> {
        let (log, offset) = (self.log(), self.divergence_offset(epoch, leaders_end));
        if offset < self.high_watermark() && self.committed_epoch().is_some() {
            let (dir, offsets) = (log.dir(), offset..self.high_watermark());
            tracing::error!(
                ?dir,
                ?offsets,
                "giving up committed records after an unclean election"
            );
        }
        if offset < (log.compacted_until()).max(self.state.transactions().stable_until()) {
            // After an unclean election, the truncated records may have replaced records that stay,
            // or ended their transactions. Only a reset is safe then.
            return Err(LogError::OutOfRange);
        }
        self.log_manager.truncate(&log, offset).await?;
        metrics::add(Counter::ReplicaTruncations, 1);
        Ok(())
    }

    pub(in crate::replica) async fn reset(
        &self,
        start: Offset,
        mut producers: &[u8],
    ) -> Result<(), LogError> {
        let (state, old) = (&self.state, self.log());
        let dir = old.dir();
        tracing::info!(
            ?dir,
            start = start.0,
            "resetting this replica to an empty log"
        );
        let may_be_last_copy = old.log_end_offset() > start
            && (self.committed_epoch()).is_some_and(|it| self.predates_unclean_election(it));
        let observed = || {
            state.truncated(Offset::ZERO);
            // If the producer state cannot be decoded, the producers count as expired.
            let _ = state.producers.borrow_mut().decode(&mut producers);
            state.truncated(start);
            state.durable.set(start);
            state.high_watermark.set(start);
            state.snapshot()
        };
        self.log.replace(
            self.log_manager
                .truncate_fully_and_start_at(&old, (start, may_be_last_copy), observed)
                .await?,
        );
        metrics::add(Counter::ReplicaResets, 1);
        Ok(())
    }

    fn append_as_follower(
        self: &Rc<Self>,
        offset: Offset,
        mut records: Bytes,
        watermarks: Watermarks,
    ) {
        let (state, log, now_ms) = (&self.state, self.log(), now_ms());
        match offset.cmp(&log.log_end_offset()) {
            Ordering::Less => return,
            Ordering::Greater => return self.set_error(FollowerStatus::OffsetMismatch),
            Ordering::Equal if self.log_manager.is_full_for(&log) => {
                return self.set_error(FollowerStatus::Failed);
            }
            Ordering::Equal => {}
        }
        self.note_work(records.len());
        while !records.is_empty() {
            let batch = next_batch(&mut records, log.log_end_offset());
            let Some(batch) = batch.filter(|batch| state.expects_epoch(&batch.header)) else {
                tracing::warn!(dir = ?log.dir(), "the leader's batches are corrupt or do not continue this replica's log");
                return self.set_error(FollowerStatus::NeedsReset);
            };
            if (self
                .log_manager
                .append(&log, &batch, batch.header.leader_epoch, now_ms))
            .is_err()
            {
                return self.set_error(FollowerStatus::OffsetMismatch);
            }
        }
        // Compaction may remove a marker after a new replica has copied its transaction's records.
        let stable = watermarks.start..watermarks.last_stable;
        if watermarks.high_watermark <= log.log_end_offset()
            && state.transactions().any_open_from(stable)
        {
            tracing::warn!(dir = ?log.dir(), "this replica has missed the end of a transaction");
            return self.set_error(FollowerStatus::NeedsReset);
        }
        state.truncation_refused_in.set(None);
        self.save_aborts_if_due();
        let committed = watermarks.high_watermark.min(log.log_end_offset());
        if committed > state.high_watermark.get() {
            state.high_watermark.set(committed);
            state.fire_watchers();
        }
        assert!(state.high_watermark.get().max(state.durable.get()) <= log.log_end_offset());
        (state.compacted_everywhere).update(|known| known.max(watermarks.compacted_everywhere));
        self.follow_log_start(watermarks.start.min(committed));
    }

    fn follow_log_start(self: &Rc<Self>, start: Offset) {
        let must_trim = |follower: &mut Follower| {
            follower.start = start;
            start > self.local_start_offset() && !std::mem::replace(&mut follower.is_trimming, true)
        };
        if self.state.as_follower(must_trim) == Some(true) {
            spawn(self.clone().trim_to_leader_start());
        }
    }

    async fn trim_to_leader_start(self: Rc<Self>) {
        let _permit = self.state.context.repairs.take(1).await;
        let wanted = |follower: &mut Follower| {
            follower.is_trimming = false;
            follower.start.min(self.high_watermark())
        };
        if let Some(start) = self.state.as_follower(wanted) {
            // A log that cannot be trimmed has already logged the reason.
            let _ = self.trim(start).await;
        }
    }

    pub(in crate::replica) fn log_offsets(&self) -> LogOffsets {
        let log = self.log();
        let end = log.log_end_offset();
        LogOffsets {
            last_epoch: self.state.epochs.borrow().at(end - 1),
            start: log.log_start_offset(),
            end,
            durable: self.state.durable.get(),
            high_watermark: self.high_watermark(),
            compacted: log.compacted_until(),
            compacted_everywhere: self.state.compacted_everywhere.get(),
        }
    }

    /// The response of a replica that was taken from the shard's response queue.
    pub(crate) fn response(&self) -> Option<(ReceiverId, ReplicateResponse)> {
        let (session, receiver_id, error) = self.state.as_follower(|follower| {
            follower.is_response_queued = false;
            (follower.session, follower.receiver_id, follower.error)
        })?;
        let status = if self.is_repairing.get() {
            return None;
        } else if self.log_manager.has_failed() || self.log_manager.is_full_for(&self.log()) {
            FollowerStatus::Failed
        } else if self.is_damaged() {
            FollowerStatus::NeedsReset
        } else {
            error.unwrap_or_else(|| FollowerStatus::Following(self.log_offsets()))
        };
        let response = ReplicateResponse {
            id: self.state.id,
            leader_epoch: self.state.leader_epoch(),
            session,
            status,
        };
        Some((receiver_id?, response))
    }
}
