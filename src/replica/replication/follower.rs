//! A follower's side of replication: obeying its leader, and telling it how the log stands.

use std::cmp::Ordering;
use std::rc::Rc;

use bytes::Bytes;

use super::protocol::{Action, Extent, Marks};
use crate::io::{now_ms, spawn};
use crate::log::{BATCH_BYTES_MAX, LogError, Observer};
use crate::metrics::{self, Counter};
use crate::replica::{Echo, NO_LEADER, Order, Partition, Standing};
#[cfg(test)]
use crate::simulation::{Bug, is_planted};
use crate::wire::batch::{self, Batch, BatchHeader};

/// Names the connection that an order came on, for the shard to send echoes back by.
pub(crate) type Channel = (u16, u64);

/// Lasts for one leader epoch.
#[derive(Default)]
pub(in crate::replica) struct Follower {
    session: u64,
    channel: Option<Channel>,
    /// Why the session's appends are ignored.
    trouble: Option<Standing>,
    owes_echo: bool,
    /// The leader's start.
    start: i64,
    is_trimming: bool,
}

impl Follower {
    pub(in crate::replica) fn out_of_queue(self) -> Self {
        Self {
            owes_echo: false,
            ..self
        }
    }

    /// True if it must now join the queue.
    pub(in crate::replica) fn owe_echo(&mut self) -> bool {
        self.channel.is_some() && !std::mem::replace(&mut self.owes_echo, true)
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

impl Partition {
    /// Ask the store for room first. An order that is not for this replica's present role gets
    /// its echo at once; the others' come through the shard's queue.
    pub(crate) fn obey(
        self: &Rc<Self>,
        order: Order,
        records: Bytes,
        channel: Channel,
    ) -> Option<Echo> {
        let ledger = &self.ledger;
        match order.leader_epoch.cmp(&ledger.leader_epoch()) {
            Ordering::Greater => return Some(order.echo(Standing::Behind)),
            Ordering::Equal if ledger.leadership.borrow().leader != NO_LEADER => {}
            _ => return Some(order.echo(Standing::Ahead)),
        }
        if matches!(order.action, Action::Probe { revision, .. } if revision > ledger.leadership.borrow().revision)
        {
            return Some(order.echo(Standing::Behind));
        }
        let (session, is_in_step) = ledger.as_follower(|it| (it.session, it.trouble.is_none()))?;
        if let Action::Append { offset, marks, .. } = order.action {
            if order.session > session {
                return Some(order.echo(Standing::OutOfStep));
            }
            if order.session == session && is_in_step && !self.is_mending.get() {
                self.take(offset, records, marks);
            }
        } else if order.session > session {
            ledger.as_follower(|follower| {
                (follower.session, follower.channel) = (order.session, Some(channel));
                follower.trouble = None;
            });
            // The echo after the mend under way tells the leader whether more is needed.
            if !self.is_mending.get() {
                self.begin_session(order.action);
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
                let epoch = self.ledger.leader_epoch();
                Action::Cut { epoch, end }
            }
            (action, _) => action,
        };
        if let Action::Probe { start, .. } = action {
            // It gets no appends to learn the start from, and trimming is its way back.
            if self.store.is_full_for(&self.log()) {
                self.keep_to_start(start.min(self.high_watermark()));
            }
            // The epoch that an emptied log remembers may be one that this leader never had.
            (self.ledger.epochs.borrow_mut()).truncate(self.log().next_offset());
            return self.ledger.owe_echo();
        }
        if !self.may_obey(&action) {
            return self.refuse();
        }
        self.is_mending.set(true);
        let partition = self.clone();
        spawn(async move {
            let _turn = partition.ledger.around.mends.take(1).await;
            let outcome = match action {
                Action::Cut { epoch, end } => partition.cut(epoch, end).await,
                Action::Reset { start, producers } => partition.reset(start, &producers).await,
                Action::Probe { .. } | Action::Append { .. } => Ok(()),
            };
            if outcome == Err(LogError::OutOfRange) {
                partition.note_trouble(Standing::Unfit);
            }
            partition.is_mending.set(false);
            partition.take_up_role();
            partition.ledger.owe_echo();
            partition.ledger.changed.notify();
        });
    }

    fn note_trouble(&self, standing: Standing) {
        (self.ledger).as_follower(|follower| follower.trouble = Some(standing));
        self.ledger.owe_echo();
    }

    /// Up to where this log agrees with a leader's whose records of `epoch` end at `leaders_end`.
    fn agrees_until(&self, epoch: i32, leaders_end: i64) -> i64 {
        let own = (self.ledger.epochs.borrow()).end_of(epoch, i32::MAX, self.next_offset());
        own.map_or(leaders_end, |(_, own_end)| own_end.min(leaders_end))
    }

    /// The leader epoch of the last record that is known to be committed, if it still has one.
    fn committed_epoch(&self) -> Option<i32> {
        let last = Some(self.high_watermark() - 1).filter(|it| *it >= self.start_offset())?;
        self.ledger.epochs.borrow().at(last)
    }

    fn may_have_been_given_up(&self, committed_epoch: i32) -> bool {
        committed_epoch < self.ledger.leadership.borrow().unclean_epoch
    }

    /// Only an unclean election gives up committed records.
    fn may_obey(&self, action: &Action) -> bool {
        #[cfg(test)]
        if is_planted(Bug::CutCommitted) {
            return true;
        }
        let is_protected = |epoch: &i32| {
            self.ledger.around.knows_unclean_epochs.get()
                && !self.is_damaged()
                && !self.may_have_been_given_up(*epoch)
        };
        (self.committed_epoch().filter(is_protected)).is_none_or(|committed| match *action {
            Action::Cut { epoch, end } => self.agrees_until(epoch, end) >= self.high_watermark(),
            _ => committed <= self.ledger.leader_epoch(),
        })
    }

    fn refuse(&self) {
        let (ledger, epoch) = (&self.ledger, self.ledger.leader_epoch());
        let (first, last) = ledger.refused_in.get().unzip();
        if last != Some(epoch) {
            ledger.refused_in.set(Some((first.unwrap_or(epoch), epoch)));
            ledger.around.want_report(ledger.id);
            metrics::add(Counter::ReplicaTruncationsRefused, 1);
            tracing::error!(
                dir = ?self.log().dir(),
                high_watermark = self.high_watermark(),
                leader = ledger.leadership.borrow().leader,
                "the leader lacks committed records that this replica has, so it keeps them and does \
                 not follow. If that lasts, copy them, and then create `accept-loss` there and restart"
            );
        }
        self.note_trouble(Standing::Failed);
    }

    async fn cut(&self, epoch: i32, leaders_end: i64) -> Result<(), LogError> {
        let (log, offset) = (self.log(), self.agrees_until(epoch, leaders_end));
        if offset < self.high_watermark() && self.committed_epoch().is_some() {
            let (dir, offsets) = (log.dir(), offset..self.high_watermark());
            tracing::error!(
                ?dir,
                ?offsets,
                "giving up committed records after an unclean election"
            );
        }
        if offset < (log.compacted_until()).max(self.ledger.transactions().settled_until()) {
            // After an unclean election: the records to cut may have replaced or ended some that stay.
            return Err(LogError::OutOfRange);
        }
        self.store.truncate(&log, offset).await?;
        metrics::add(Counter::ReplicaTruncations, 1);
        Ok(())
    }

    async fn reset(&self, start: i64, mut producers: &[u8]) -> Result<(), LogError> {
        let (ledger, old) = (&self.ledger, self.log());
        let dir = old.dir();
        tracing::info!(?dir, start, "copying the partition anew from its leader");
        let may_be_last_copy = old.next_offset() > start
            && (self.committed_epoch()).is_some_and(|it| self.may_have_been_given_up(it));
        let observed = || {
            ledger.truncated(0);
            // If they cannot be read, the producers are as unknown as expired ones.
            let _ = ledger.producers.borrow_mut().decode(&mut producers);
            ledger.truncated(start);
            ledger.durable.set(start);
            ledger.high_watermark.set(start);
            ledger.snapshot()
        };
        self.log.replace(
            self.store
                .renew(&old, (start, may_be_last_copy), observed)
                .await?,
        );
        metrics::add(Counter::ReplicaResets, 1);
        Ok(())
    }

    fn take(self: &Rc<Self>, offset: i64, mut records: Bytes, marks: Marks) {
        let (ledger, log, now_ms) = (&self.ledger, self.log(), now_ms());
        match offset.cmp(&log.next_offset()) {
            Ordering::Less => return,
            Ordering::Greater => return self.note_trouble(Standing::OutOfStep),
            Ordering::Equal if self.store.is_full_for(&log) => {
                return self.note_trouble(Standing::Failed);
            }
            Ordering::Equal => {}
        }
        self.note_work(records.len());
        while !records.is_empty() {
            let batch = next_batch(&mut records, log.next_offset());
            let Some(batch) = batch.filter(|batch| ledger.expects_epoch(&batch.header)) else {
                tracing::warn!(dir = ?log.dir(), "the leader's batches do not fit this replica");
                return self.note_trouble(Standing::Unfit);
            };
            if (self
                .store
                .append(&log, &batch, batch.header.leader_epoch, now_ms))
            .is_err()
            {
                return self.note_trouble(Standing::OutOfStep);
            }
        }
        // Compaction may remove a marker after a new replica has copied its transaction's records.
        let stable = marks.start..marks.last_stable;
        if marks.high_watermark <= log.next_offset() && ledger.transactions().any_open_from(stable)
        {
            tracing::warn!(dir = ?log.dir(), "this replica has missed the end of a transaction");
            return self.note_trouble(Standing::Unfit);
        }
        ledger.refused_in.set(None);
        self.file_aborted_if_due();
        let committed = marks.high_watermark.min(log.next_offset());
        if committed > ledger.high_watermark.get() {
            ledger.high_watermark.set(committed);
            ledger.fire_watchers();
        }
        assert!(ledger.high_watermark.get().max(ledger.durable.get()) <= log.next_offset());
        (ledger.compacted_everywhere).update(|known| known.max(marks.compacted_everywhere));
        self.keep_to_start(marks.start.min(committed));
    }

    fn keep_to_start(self: &Rc<Self>, start: i64) {
        let must_trim = |follower: &mut Follower| {
            follower.start = start;
            start > self.start_offset() && !std::mem::replace(&mut follower.is_trimming, true)
        };
        if self.ledger.as_follower(must_trim) == Some(true) {
            spawn(self.clone().follow_start());
        }
    }

    async fn follow_start(self: Rc<Self>) {
        let _turn = self.ledger.around.mends.take(1).await;
        let wanted = |follower: &mut Follower| {
            follower.is_trimming = false;
            follower.start.min(self.high_watermark())
        };
        if let Some(start) = self.ledger.as_follower(wanted) {
            // A log that cannot be trimmed has already said why.
            let _ = self.trim(start).await;
        }
    }

    pub(in crate::replica) fn extent(&self) -> Extent {
        let log = self.log();
        let end = log.next_offset();
        Extent {
            last_epoch: self.ledger.epochs.borrow().at(end - 1),
            start: log.start_offset(),
            end,
            durable: self.ledger.durable.get(),
            high_watermark: self.high_watermark(),
            compacted: log.compacted_until(),
            compacted_everywhere: self.ledger.compacted_everywhere.get(),
        }
    }

    /// For a partition taken from the shard's queue of echoes.
    pub(crate) fn echo(&self) -> Option<(Channel, Echo)> {
        let (session, channel, trouble) = self.ledger.as_follower(|follower| {
            follower.owes_echo = false;
            (follower.session, follower.channel, follower.trouble)
        })?;
        let standing = if self.is_mending.get() {
            return None;
        } else if self.store.has_failed() || self.store.is_full_for(&self.log()) {
            Standing::Failed
        } else if self.is_damaged() {
            Standing::Unfit
        } else {
            trouble.unwrap_or_else(|| Standing::Holds(self.extent()))
        };
        let echo = Echo {
            id: self.ledger.id,
            leader_epoch: self.ledger.leader_epoch(),
            session,
            standing,
        };
        Some((channel?, echo))
    }
}
