//! A leader's side of replication: the next order for a follower, and what its echoes mean.

use super::leader::Leader;
use super::progress::{LeaderOffsets, Phase, Progress};
use super::protocol::{Action, Watermarks};
use crate::log::{LogError, ReadLimits, Records};
use crate::replica::{
    FollowerStatus, PartitionRegistration, Replica, ReplicateRequest, ReplicateResponse,
};

/// An order, and the batches that go with it.
pub(crate) type OutboundBatch = (ReplicateRequest, Records);

pub(crate) enum Next {
    Nothing,
    Send(OutboundBatch),
    /// The follower is passed over until [`Replica::read_for`] has run.
    Read {
        is_throttled: bool,
    },
}

impl Replica {
    fn with_follower<T>(
        &self,
        node: i32,
        work: impl FnOnce(&mut Progress, bool) -> T,
    ) -> Option<T> {
        self.state.as_leader(|leader, registration| {
            let vouched = leader.is_in_isr_or_elr(node, registration);
            Some(work(leader.follower(node)?, vouched))
        })?
    }

    pub(in crate::replica) fn wake_followers(&self) {
        self.state.as_leader(|leader, _| {
            (leader.followers.iter_mut())
                .filter(|follower| follower.is_streaming())
                .for_each(|follower| follower.wake(self.state.id));
        });
    }

    /// Brings the leader's marks up to date. True if the followers must hear of it.
    pub(in crate::replica) fn note_compaction(&self) -> bool {
        let own = self.log().compacted_until();
        let least = |leader: &mut Leader, _: &PartitionRegistration| {
            let offsets = leader.followers.iter().map(|follower| follower.compacted);
            offsets.fold(own, i64::min)
        };
        let mark = &self.state.compacted_everywhere;
        let risen = self.state.as_leader(least).filter(|it| *it > mark.get());
        risen.map(|offset| mark.set(offset)).is_some()
    }

    fn watermarks(&self) -> Watermarks {
        Watermarks {
            high_watermark: self.high_watermark(),
            last_stable: self.last_stable_offset(),
            start: self.start_offset(),
            compacted_everywhere: self.state.compacted_everywhere.get(),
        }
    }

    fn send_next(&self, node: i32, action: Action, records: Records) -> Option<OutboundBatch> {
        let id = self.state.id;
        self.state.as_leader(|leader, registration| {
            leader.sessions += 1;
            let fresh_session = leader.sessions;
            let follower = leader.follower(node)?;
            if let Action::Append {
                offset, watermarks, ..
            } = action
            {
                let next = offset.max(records.next_offset);
                (follower.phase, follower.told) = (Phase::Streaming { next }, Some(watermarks));
                if next < self.log().next_offset() {
                    follower.wake(id);
                }
            } else {
                follower.session = fresh_session;
                follower.enter(Phase::Waiting, id);
            }
            let request = ReplicateRequest {
                id,
                leader_epoch: registration.leader_epoch,
                session: follower.session,
                action,
            };
            Some((request, records))
        })?
    }

    fn send_records(&self, node: i32, offset: i64, records: Records) -> Option<OutboundBatch> {
        let (bytes, watermarks) = (records.bytes as u32, self.watermarks());
        let action = Action::Append {
            offset,
            bytes,
            watermarks,
        };
        self.send_next(node, action, records)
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
            follower.wake(self.state.id);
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
        let batch = match phase {
            Phase::Waiting | Phase::Resting => None,
            Phase::ToProbe => {
                let partition_epoch = if vouched {
                    0
                } else {
                    self.state.registration.borrow().partition_epoch
                };
                let start = log.start_offset();
                self.send_next(
                    node,
                    Action::Probe {
                        partition_epoch,
                        start,
                    },
                    Records::default(),
                )
            }
            Phase::ToCut { epoch, end } => {
                self.send_next(node, Action::Truncate { epoch, end }, Records::default())
            }
            Phase::Streaming { next } if next == log.next_offset() => (told
                != Some(self.watermarks()))
            .then(|| self.send_records(node, next, Records::default()))
            .flatten(),
            Phase::Streaming { next } if !is_throttled && let Ok(Some(records)) = tail(next) => {
                self.send_records(node, next, records)
            }
            Phase::Streaming { .. } | Phase::ToReset => {
                self.with_follower(node, |follower, _| follower.is_due = true);
                return Next::Read { is_throttled };
            }
        };
        batch.map_or(Next::Nothing, Next::Send)
    }

    /// Reads on from where the follower is. The caller sends the result before any later order.
    pub(crate) async fn read_for(&self, node: i32, bytes_max: usize) -> Option<OutboundBatch> {
        let (id, log) = (self.state.id, self.log());
        let state = || {
            let epoch = self.state.leader_epoch();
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
        let read = self.log_manager.read(&log, from, limits).await;

        let is_current =
            matches!(before.2, Phase::Streaming { .. } | Phase::ToReset) && state() == Some(before);
        let vouched = self.with_follower(node, |follower, vouched| {
            follower.is_due = false;
            vouched
        })?;
        // The log's start may lie inside a batch, which a follower needs whole.
        match read.map(|records| (records.base_offset().unwrap_or(from), records)) {
            Ok((first, records)) if is_current && first <= next => {
                return self.send_records(node, next, records);
            }
            Ok((start, _)) if is_current && !vouched => {
                let mut producers = Vec::new();
                self.state.producers.borrow().encode(&mut producers);
                return self.send_next(
                    node,
                    Action::Reset { start, producers },
                    Records::default(),
                );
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
                follower.enter(Phase::ToProbe, self.state.id);
            }
        });
    }

    /// `run` is that of the node that the echo comes from.
    pub(crate) fn handle_response(&self, node: i32, run: u64, response: &ReplicateResponse) {
        let (state, log) = (&self.state, self.log());
        if response.leader_epoch != state.leader_epoch() {
            return;
        }
        if matches!(response.status, FollowerStatus::FencedLeaderEpoch) {
            state.as_leader(|leader, _| leader.is_deposed = true);
            self.abandon_hopeless();
        }
        let has_compacted = self.with_follower(node, |follower, vouched| {
            let compacted = follower.compacted;
            if follower.session == response.session {
                let leader_offsets = LeaderOffsets {
                    epochs: &state.epochs.borrow(),
                    leader_epoch: response.leader_epoch,
                    start: log.start_offset(),
                    end: log.next_offset(),
                    compacted_everywhere: state.compacted_everywhere.get(),
                };
                follower.handle_response(
                    state.id,
                    (run, response.status),
                    &leader_offsets,
                    vouched,
                );
            }
            follower.compacted > compacted
        });
        if has_compacted == Some(true) && self.note_compaction() {
            self.wake_followers();
        }
        state.commit();
        self.review();
        state.changed.notify();
    }
}
