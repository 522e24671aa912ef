//! A follower's side of replication: obeying its leader, and telling it how the log stands.

use std::cmp::Ordering;
use std::rc::Rc;

use bytes::Bytes;

use super::protocol::{Action, LogOffsets, Watermarks};
use crate::io::{now_ms, spawn};
use crate::log::{BATCH_BYTES_MAX, LogError, Observer};
use crate::metrics::{self, Counter};
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::{FollowerStatus, NO_LEADER, Replica, ReplicateRequest, ReplicateResponse};
use crate::wire::batch::{self, Batch, BatchHeader};

/// Names the connection that an order came on, for the shard to send echoes back by.
pub(crate) type ReceiverId = (u16, u64);

/// Lasts for one leader epoch.
#[derive(Default)]
pub(in crate::replica) struct Follower {
    session: u64,
    receiver_id: Option<ReceiverId>,
    /// Why the session's appends are ignored.
    error: Option<FollowerStatus>,
    owes_response: bool,
    /// The leader's start.
    start: i64,
    is_trimming: bool,
}

impl Follower {
    pub(in crate::replica) fn out_of_queue(self) -> Self {
        Self {
            owes_response: false,
            ..self
        }
    }

    /// True if it must now join the queue.
    pub(in crate::replica) fn owe_response(&mut self) -> bool {
        self.receiver_id.is_some() && !std::mem::replace(&mut self.owes_response, true)
    }
}

/// The next batch of `records`, checked, as it goes after `offset`.
fn next_batch(records: &mut Bytes, offset: i64) -> Option<Batch> {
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
    let is_gap = header.record_count == 0 && header.producer_id < 0;
    let rest = BatchHeader {
        base_offset: offset,
        last_offset_delta: (header.last_offset().checked_sub(offset)?)
            .try_into()
            .ok()?,
        ..header
    };
    let bytes = (is_gap && header.base_offset < offset).then(|| rest.without_records())?;
    let header = BatchHeader::parse(&bytes).ok()?;
    Some(Batch { header, bytes })
}

impl Replica {
    /// Ask the store for room first. An order that is not for this replica's present role gets
    /// its echo at once; the others' come through the shard's queue.
    pub(crate) fn handle_request(
        self: &Rc<Self>,
        request: ReplicateRequest,
        records: Bytes,
        receiver_id: ReceiverId,
    ) -> Option<ReplicateResponse> {
        let state = &self.state;
        match request.leader_epoch.cmp(&state.leader_epoch()) {
            Ordering::Greater => return Some(request.response(FollowerStatus::UnknownLeaderEpoch)),
            Ordering::Equal if state.registration.borrow().leader != NO_LEADER => {}
            _ => return Some(request.response(FollowerStatus::FencedLeaderEpoch)),
        }
        if matches!(request.action, Action::Probe { partition_epoch, .. } if partition_epoch > state.registration.borrow().partition_epoch)
        {
            return Some(request.response(FollowerStatus::UnknownLeaderEpoch));
        }
        let (session, is_in_step) = state.as_follower(|it| (it.session, it.error.is_none()))?;
        if let Action::Append {
            offset, watermarks, ..
        } = request.action
        {
            if request.session > session {
                return Some(request.response(FollowerStatus::OffsetMismatch));
            }
            if request.session == session && is_in_step && !self.is_repairing.get() {
                self.take(offset, records, watermarks);
            }
        } else if request.session > session {
            state.as_follower(|follower| {
                (follower.session, follower.receiver_id) = (request.session, Some(receiver_id));
                follower.error = None;
            });
            // The echo after the mend under way tells the leader whether more is needed.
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
                if is_planted(Bug::CutAtHighWatermark) && end < self.next_offset() =>
            {
                let epoch = self.state.leader_epoch();
                Action::Truncate { epoch, end }
            }
            (action, _) => action,
        };
        if let Action::Probe { start, .. } = action {
            // It gets no appends to learn the start from, and trimming is its way back.
            if self.log_manager.is_full_for(&self.log()) {
                self.keep_to_start(start.min(self.high_watermark()));
            }
            // The epoch that an emptied log remembers may be one that this leader never had.
            (self.state.epochs.borrow_mut()).truncate(self.log().next_offset());
            return self.state.owe_response();
        }
        if !self.may_follow(&action) {
            return self.refuse();
        }
        self.is_repairing.set(true);
        let partition = self.clone();
        spawn(async move {
            let _turn = partition.state.context.repairs.take(1).await;
            let outcome = match action {
                Action::Truncate { epoch, end } => partition.truncate(epoch, end).await,
                Action::Reset { start, producers } => partition.reset(start, &producers).await,
                Action::Probe { .. } | Action::Append { .. } => Ok(()),
            };
            if outcome == Err(LogError::OutOfRange) {
                partition.set_error(FollowerStatus::NeedsReset);
            }
            partition.is_repairing.set(false);
            partition.take_up_role();
            partition.state.owe_response();
            partition.state.changed.notify();
        });
    }

    fn set_error(&self, status: FollowerStatus) {
        (self.state).as_follower(|follower| follower.error = Some(status));
        self.state.owe_response();
    }

    /// Up to where this log agrees with a leader's whose records of `epoch` end at `leaders_end`.
    fn agrees_until(&self, epoch: i32, leaders_end: i64) -> i64 {
        let own = (self.state.epochs.borrow()).end_of(epoch, i32::MAX, self.next_offset());
        own.map_or(leaders_end, |(_, own_end)| own_end.min(leaders_end))
    }

    /// The leader epoch of the last record that is known to be committed, if it still has one.
    fn committed_epoch(&self) -> Option<i32> {
        let last = Some(self.high_watermark() - 1).filter(|it| *it >= self.start_offset())?;
        self.state.epochs.borrow().at(last)
    }

    fn may_have_been_given_up(&self, committed_epoch: i32) -> bool {
        committed_epoch < self.state.registration.borrow().unclean_epoch
    }

    /// Only an unclean election gives up committed records.
    fn may_follow(&self, action: &Action) -> bool {
        #[cfg(test)]
        if is_planted(Bug::CutCommitted) {
            return true;
        }
        let is_protected = |epoch: &i32| {
            self.state.context.knows_unclean_epochs.get()
                && !self.is_damaged()
                && !self.may_have_been_given_up(*epoch)
        };
        (self.committed_epoch().filter(is_protected)).is_none_or(|committed| match *action {
            Action::Truncate { epoch, end } => {
                self.agrees_until(epoch, end) >= self.high_watermark()
            }
            _ => committed <= self.state.leader_epoch(),
        })
    }

    fn refuse(&self) {
        let (state, epoch) = (&self.state, self.state.leader_epoch());
        let (first, last) = state.refused_in.get().unzip();
        if last != Some(epoch) {
            state.refused_in.set(Some((first.unwrap_or(epoch), epoch)));
            state.context.want_report(state.id);
            metrics::add(Counter::ReplicaTruncationsRefused, 1);
            tracing::error!(
                dir = ?self.log().dir(),
                high_watermark = self.high_watermark(),
                leader = state.registration.borrow().leader,
                "the leader lacks committed records that this replica has, so it keeps them and does \
                 not follow. If that lasts, copy them, and then create `accept-loss` there and restart"
            );
        }
        self.set_error(FollowerStatus::Failed);
    }

    async fn truncate(&self, epoch: i32, leaders_end: i64) -> Result<(), LogError> {
        let (log, offset) = (self.log(), self.agrees_until(epoch, leaders_end));
        if offset < self.high_watermark() && self.committed_epoch().is_some() {
            let (dir, offsets) = (log.dir(), offset..self.high_watermark());
            tracing::error!(
                ?dir,
                ?offsets,
                "giving up committed records after an unclean election"
            );
        }
        if offset < (log.compacted_until()).max(self.state.transactions().settled_until()) {
            // After an unclean election: the records to cut may have replaced or ended some that stay.
            return Err(LogError::OutOfRange);
        }
        self.log_manager.truncate(&log, offset).await?;
        metrics::add(Counter::ReplicaTruncations, 1);
        Ok(())
    }

    async fn reset(&self, start: i64, mut producers: &[u8]) -> Result<(), LogError> {
        let (state, old) = (&self.state, self.log());
        let dir = old.dir();
        tracing::info!(?dir, start, "copying the partition anew from its leader");
        let may_be_last_copy = old.next_offset() > start
            && (self.committed_epoch()).is_some_and(|it| self.may_have_been_given_up(it));
        let observed = || {
            state.truncated(0);
            // If they cannot be read, the producers are as unknown as expired ones.
            let _ = state.producers.borrow_mut().decode(&mut producers);
            state.truncated(start);
            state.durable.set(start);
            state.high_watermark.set(start);
            state.snapshot()
        };
        self.log.replace(
            self.log_manager
                .renew(&old, (start, may_be_last_copy), observed)
                .await?,
        );
        metrics::add(Counter::ReplicaResets, 1);
        Ok(())
    }

    fn take(self: &Rc<Self>, offset: i64, mut records: Bytes, watermarks: Watermarks) {
        let (state, log, now_ms) = (&self.state, self.log(), now_ms());
        match offset.cmp(&log.next_offset()) {
            Ordering::Less => return,
            Ordering::Greater => return self.set_error(FollowerStatus::OffsetMismatch),
            Ordering::Equal if self.log_manager.is_full_for(&log) => {
                return self.set_error(FollowerStatus::Failed);
            }
            Ordering::Equal => {}
        }
        self.note_work(records.len());
        while !records.is_empty() {
            let batch = next_batch(&mut records, log.next_offset());
            let Some(batch) = batch.filter(|batch| state.expects_epoch(&batch.header)) else {
                tracing::warn!(dir = ?log.dir(), "the leader's batches do not fit this replica");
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
        if watermarks.high_watermark <= log.next_offset()
            && state.transactions().any_open_from(stable)
        {
            tracing::warn!(dir = ?log.dir(), "this replica has missed the end of a transaction");
            return self.set_error(FollowerStatus::NeedsReset);
        }
        state.refused_in.set(None);
        self.file_aborted_if_due();
        let committed = watermarks.high_watermark.min(log.next_offset());
        if committed > state.high_watermark.get() {
            state.high_watermark.set(committed);
            state.fire_watchers();
        }
        assert!(state.high_watermark.get().max(state.durable.get()) <= log.next_offset());
        (state.compacted_everywhere).update(|known| known.max(watermarks.compacted_everywhere));
        self.keep_to_start(watermarks.start.min(committed));
    }

    fn keep_to_start(self: &Rc<Self>, start: i64) {
        let must_trim = |follower: &mut Follower| {
            follower.start = start;
            start > self.start_offset() && !std::mem::replace(&mut follower.is_trimming, true)
        };
        if self.state.as_follower(must_trim) == Some(true) {
            spawn(self.clone().follow_start());
        }
    }

    async fn follow_start(self: Rc<Self>) {
        let _turn = self.state.context.repairs.take(1).await;
        let wanted = |follower: &mut Follower| {
            follower.is_trimming = false;
            follower.start.min(self.high_watermark())
        };
        if let Some(start) = self.state.as_follower(wanted) {
            // A log that cannot be trimmed has already said why.
            let _ = self.trim(start).await;
        }
    }

    pub(in crate::replica) fn log_offsets(&self) -> LogOffsets {
        let log = self.log();
        let end = log.next_offset();
        LogOffsets {
            last_epoch: self.state.epochs.borrow().at(end - 1),
            start: log.start_offset(),
            end,
            durable: self.state.durable.get(),
            high_watermark: self.high_watermark(),
            compacted: log.compacted_until(),
            compacted_everywhere: self.state.compacted_everywhere.get(),
        }
    }

    /// For a partition taken from the shard's queue of echoes.
    pub(crate) fn response(&self) -> Option<(ReceiverId, ReplicateResponse)> {
        let (session, receiver_id, error) = self.state.as_follower(|follower| {
            follower.owes_response = false;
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
