//! A leader's side of replication: the next order for a follower, and what its echoes mean.

use super::leader::Leader;
use super::progress::{Phase, Progress, Yardstick};
use super::protocol::{Action, Marks};
use crate::log::{Extract, LogError, ReadLimits};
use crate::replica::{Echo, Leadership, Order, Partition, Standing};

/// An order, and the batches that go with it.
pub(crate) type Shipment = (Order, Extract);

pub(crate) enum Next {
    Nothing,
    Send(Shipment),
    /// The follower is passed over until [`Partition::read_for`] has run.
    Read {
        is_throttled: bool,
    },
}

impl Partition {
    fn with_follower<T>(
        &self,
        node: i32,
        work: impl FnOnce(&mut Progress, bool) -> T,
    ) -> Option<T> {
        self.ledger.as_leader(|leader, leadership| {
            let vouched = leader.vouches_for(node, leadership);
            Some(work(leader.follower(node)?, vouched))
        })?
    }

    pub(in crate::replica) fn wake_followers(&self) {
        self.ledger.as_leader(|leader, _| {
            (leader.followers.iter_mut())
                .filter(|follower| follower.is_streaming())
                .for_each(|follower| follower.wake(self.ledger.id));
        });
    }

    /// Brings the leader's marks up to date. True if the followers must hear of it.
    pub(in crate::replica) fn note_compaction(&self) -> bool {
        let own = self.log().compacted_until();
        let least = |leader: &mut Leader, _: &Leadership| {
            let offsets = leader.followers.iter().map(|follower| follower.compacted);
            offsets.fold(own, i64::min)
        };
        let mark = &self.ledger.compacted_everywhere;
        let risen = self.ledger.as_leader(least).filter(|it| *it > mark.get());
        risen.map(|offset| mark.set(offset)).is_some()
    }

    fn marks(&self) -> Marks {
        Marks {
            high_watermark: self.high_watermark(),
            last_stable: self.last_stable_offset(),
            start: self.start_offset(),
            compacted_everywhere: self.ledger.compacted_everywhere.get(),
        }
    }

    fn ship(&self, node: i32, action: Action, records: Extract) -> Option<Shipment> {
        let id = self.ledger.id;
        self.ledger.as_leader(|leader, leadership| {
            leader.sessions += 1;
            let fresh_session = leader.sessions;
            let follower = leader.follower(node)?;
            if let Action::Append { offset, marks, .. } = action {
                let next = offset.max(records.next_offset);
                (follower.phase, follower.told) = (Phase::Streaming { next }, Some(marks));
                if next < self.log().next_offset() {
                    follower.wake(id);
                }
            } else {
                follower.session = fresh_session;
                follower.enter(Phase::Waiting, id);
            }
            let order = Order {
                id,
                leader_epoch: leadership.leader_epoch,
                session: follower.session,
                action,
            };
            Some((order, records))
        })?
    }

    fn ship_records(&self, node: i32, offset: i64, records: Extract) -> Option<Shipment> {
        let (bytes, marks) = (records.bytes as u32, self.marks());
        let action = Action::Append {
            offset,
            bytes,
            marks,
        };
        self.ship(node, action, records)
    }

    fn unlimited(&self, bytes_max: usize) -> ReadLimits {
        ReadLimits {
            end_offset: self.log().next_offset(),
            bytes_max,
            at_least_one: true,
        }
    }

    /// For a partition taken from an outlet's queue of the unhurried.
    pub(crate) fn hurry(&self, node: i32) {
        self.with_follower(node, |follower, _| {
            follower.is_unhurried = false;
            follower.wake(self.ledger.id);
        });
    }

    /// For a partition taken from an outlet's queue. Records for a follower that `is_throttled`
    /// always go by way of [`Next::Read`].
    pub(crate) fn next_for(
        &self,
        node: i32,
        bytes_max: usize,
        is_throttled: impl FnOnce() -> bool,
    ) -> Next {
        let state = self.with_follower(node, |follower, vouched| {
            follower.is_due = false;
            (follower.phase, follower.told, vouched)
        });
        let Some((phase, told, vouched)) = state else {
            return Next::Nothing;
        };
        let (log, is_throttled) = (self.log(), !vouched && is_throttled());
        let tail = |next| log.read_tail(next, self.unlimited(bytes_max));
        let shipment = match phase {
            Phase::Waiting | Phase::Resting => None,
            Phase::ToProbe => {
                let revision = if vouched {
                    0
                } else {
                    self.ledger.leadership.borrow().revision
                };
                let start = log.start_offset();
                self.ship(node, Action::Probe { revision, start }, Extract::default())
            }
            Phase::ToCut { epoch, end } => {
                self.ship(node, Action::Cut { epoch, end }, Extract::default())
            }
            Phase::Streaming { next } if next == log.next_offset() => (told != Some(self.marks()))
                .then(|| self.ship_records(node, next, Extract::default()))
                .flatten(),
            Phase::Streaming { next } if !is_throttled && let Ok(Some(records)) = tail(next) => {
                self.ship_records(node, next, records)
            }
            Phase::Streaming { .. } | Phase::ToReset => {
                self.with_follower(node, |follower, _| follower.is_due = true);
                return Next::Read { is_throttled };
            }
        };
        shipment.map_or(Next::Nothing, Next::Send)
    }

    /// Reads on from where the follower is. The caller sends the result before any later order.
    pub(crate) async fn read_for(&self, node: i32, bytes_max: usize) -> Option<Shipment> {
        let (id, log) = (self.ledger.id, self.log());
        let state = || {
            let epoch = self.ledger.leader_epoch();
            self.with_follower(node, |follower, _| {
                (epoch, follower.session, follower.phase)
            })
        };
        let before = state()?;
        let next = match before.2 {
            Phase::Streaming { next } => next,
            _ => -1,
        };
        let from = next.max(log.start_offset());
        let limits = self.unlimited(if from == next { bytes_max } else { 1 });
        let read = self.store.read(&log, from, limits).await;

        let is_current =
            matches!(before.2, Phase::Streaming { .. } | Phase::ToReset) && state() == Some(before);
        let vouched = self.with_follower(node, |follower, vouched| {
            follower.is_due = false;
            vouched
        })?;
        // The log's start may lie inside a batch, which a follower needs whole.
        match read.map(|records| (records.base_offset().unwrap_or(from), records)) {
            Ok((first, records)) if is_current && first <= next => {
                return self.ship_records(node, next, records);
            }
            Ok((start, _)) if is_current && !vouched => {
                let mut producers = Vec::new();
                self.ledger.producers.borrow().encode(&mut producers);
                return self.ship(node, Action::Reset { start, producers }, Extract::default());
            }
            Ok(_) | Err(LogError::Offline | LogError::Removed | LogError::Busy) if is_current => {
                self.with_follower(node, |follower, _| follower.enter(Phase::Resting, id))
            }
            _ => self.with_follower(node, |follower, _| follower.wake(id)),
        };
        None
    }

    /// Probes `node` anew: with `all` whatever it was doing, else only if it was resting.
    pub(crate) fn probe_again(&self, node: i32, all: bool) {
        self.with_follower(node, |follower, _| {
            if all {
                (follower.is_due, follower.is_unhurried) = (false, false);
            }
            if all || follower.phase == Phase::Resting {
                follower.enter(Phase::ToProbe, self.ledger.id);
            }
        });
    }

    /// `run` is that of the node that the echo comes from.
    pub(crate) fn hear(&self, node: i32, run: u64, echo: &Echo) {
        let (ledger, log) = (&self.ledger, self.log());
        if echo.leader_epoch != ledger.leader_epoch() {
            return;
        }
        if matches!(echo.standing, Standing::Ahead) {
            ledger.as_leader(|leader, _| leader.is_deposed = true);
            self.abandon_hopeless();
        }
        let has_compacted = self.with_follower(node, |follower, vouched| {
            let compacted = follower.compacted;
            if follower.session == echo.session {
                let yardstick = Yardstick {
                    epochs: &ledger.epochs.borrow(),
                    leader_epoch: echo.leader_epoch,
                    start: log.start_offset(),
                    end: log.next_offset(),
                    compacted_everywhere: ledger.compacted_everywhere.get(),
                };
                follower.hear(ledger.id, (run, echo.standing), &yardstick, vouched);
            }
            follower.compacted > compacted
        });
        if has_compacted == Some(true) && self.note_compaction() {
            self.wake_followers();
        }
        ledger.commit();
        self.review();
        ledger.changed.notify();
    }
}
