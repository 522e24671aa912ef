//! A leader's side of replication: building each follower's next request, and handling its
//! responses.

use super::leader::Leader;
use super::progress::{LeaderOffsets, Phase, Progress};
use super::protocol::{Action, Watermarks};
use crate::log::{LogError, ReadLimits, Records};
use crate::replica::{
    FollowerStatus, PartitionRegistration, Replica, ReplicateRequest, ReplicateResponse,
};
use crate::wire::{BrokerId, Offset};

/// A request, and the batches that go with it.
pub(crate) type OutboundBatch = (ReplicateRequest, Records);

/// How fast a follower that cannot be elected may catch up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pacing {
    Free,
    Throttled,
    /// A reassignment's new replica, which yields to clients.
    Yielding,
}

pub(crate) enum Next {
    Nothing,
    Send(OutboundBatch),
    /// The follower is skipped until [`Replica::read_for`] has run.
    Read(Pacing),
}

impl Replica {
    fn with_follower<T>(
        &self,
        node: BrokerId,
        work: impl FnOnce(&mut Progress, bool) -> T,
    ) -> Option<T> {
        self.state.as_leader(|leader, registration| {
            let is_electable = leader.is_in_isr_or_elr(node, registration);
            Some(work(leader.follower(node)?, is_electable))
        })?
    }

    pub(in crate::replica) fn wake_followers(&self) {
        self.state.as_leader(|leader, _| {
            (leader.followers.iter_mut())
                .filter(|follower| follower.is_streaming())
                .for_each(|follower| follower.wake(self.state.id));
        });
    }

    /// Updates `compacted_everywhere`. True if it rose, and the followers must be told.
    pub(in crate::replica) fn note_compaction(&self) -> bool {
        // No replica of a tiered partition may remove a tombstone that the store is yet to get.
        if self.remote_log().is_some() {
            return false;
        }
        let own = self.log().compacted_until();
        let least = |leader: &mut Leader, _: &PartitionRegistration| {
            let offsets = leader.followers.iter().map(|follower| follower.compacted);
            offsets.fold(own, Offset::min)
        };
        let watermark = &self.state.compacted_everywhere;
        let risen = self
            .state
            .as_leader(least)
            .filter(|it| *it > watermark.get());
        risen.map(|offset| watermark.set(offset)).is_some()
    }

    fn watermarks(&self) -> Watermarks {
        Watermarks {
            high_watermark: self.high_watermark(),
            last_stable: self.last_stable_offset(),
            start: self.local_start_offset(),
            compacted_everywhere: self.state.compacted_everywhere.get(),
        }
    }

    fn send_next(&self, node: BrokerId, action: Action, records: Records) -> Option<OutboundBatch> {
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
                (follower.phase, follower.sent_watermarks) =
                    (Phase::Streaming { next }, Some(watermarks));
                if next < self.log().log_end_offset() {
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

    fn send_records(
        &self,
        node: BrokerId,
        offset: Offset,
        records: Records,
    ) -> Option<OutboundBatch> {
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
            end_offset: self.log().log_end_offset(),
            bytes_max,
            at_least_one: true,
        }
    }

    /// Makes a replica from a peer's deferred queue due at once.
    pub(crate) fn flush_deferred(&self, node: BrokerId) {
        self.with_follower(node, |follower, _| {
            follower.is_deferred = false;
            follower.wake(self.state.id);
        });
    }

    /// The next request of a replica from a peer's due queue. Records that are paced go
    /// by way of [`Next::Read`].
    pub(crate) fn next_for(
        &self,
        node: BrokerId,
        bytes_max: usize,
        pacing: impl FnOnce() -> Pacing,
    ) -> Next {
        let state = self.with_follower(node, |follower, is_electable| {
            follower.is_due = false;
            (
                follower.phase,
                follower.sent_watermarks,
                is_electable,
                follower.is_joining(),
            )
        });
        let Some((phase, sent_watermarks, is_electable, is_joining)) = state else {
            return Next::Nothing;
        };
        let (log, pacing) = (
            self.log(),
            if is_electable || is_joining {
                Pacing::Free
            } else {
                pacing()
            },
        );
        let tail = |next| log.read_tail(next, self.unlimited(bytes_max));
        let batch = match phase {
            Phase::Waiting | Phase::BackingOff => None,
            Phase::ToProbe => {
                let partition_epoch = if is_electable {
                    0
                } else {
                    self.state.registration.borrow().partition_epoch
                };
                let start = log.log_start_offset();
                self.send_next(
                    node,
                    Action::Probe {
                        partition_epoch,
                        start,
                    },
                    Records::default(),
                )
            }
            Phase::ToTruncate { epoch, end } => {
                self.send_next(node, Action::Truncate { epoch, end }, Records::default())
            }
            Phase::Streaming { next } if next == log.log_end_offset() => (sent_watermarks
                != Some(self.watermarks()))
            .then(|| self.send_records(node, next, Records::default()))
            .flatten(),
            Phase::Streaming { next }
                if pacing != Pacing::Throttled
                    && let Ok(Some(records)) = tail(next)
                    && (pacing == Pacing::Free || !records.has_more) =>
            {
                self.send_records(node, next, records)
            }
            Phase::Streaming { .. } | Phase::ToReset => {
                self.with_follower(node, |follower, _| follower.is_due = true);
                return Next::Read(pacing);
            }
        };
        batch.map_or(Next::Nothing, Next::Send)
    }

    /// Reads from the follower's position. The caller must send the result before any later
    /// request.
    pub(crate) async fn read_for(&self, node: BrokerId, bytes_max: usize) -> Option<OutboundBatch> {
        let (id, log) = (self.state.id, self.log());
        let state = || {
            let epoch = self.state.leader_epoch();
            self.with_follower(node, |follower, _| {
                (epoch, follower.session, follower.phase)
            })
        };
        let before = state()?;
        let next = match before.2 {
            Phase::Streaming { next } => Some(next),
            _ => None,
        };
        // A follower that is reset need not copy what the store has (KIP-1023).
        let start = log.log_start_offset();
        let from = next
            .filter(|it| *it >= start)
            .unwrap_or(start.max(self.uploaded_until()));
        let limits = self.unlimited(if Some(from) == next { bytes_max } else { 1 });
        let read = self.log_manager.read(&log, from, limits).await;

        let is_current =
            matches!(before.2, Phase::Streaming { .. } | Phase::ToReset) && state() == Some(before);
        let is_electable = self.with_follower(node, |follower, is_electable| {
            follower.is_due = false;
            is_electable
        })?;
        // The log's start may lie inside a batch, which a follower needs whole.
        match read.map(|records| (records.base_offset().unwrap_or(from), records)) {
            Ok((first, records))
                if is_current
                    && let Some(next) = next
                    && first <= next =>
            {
                return self.send_records(node, next, records);
            }
            Ok((start, _)) if is_current && !is_electable => {
                let mut producers = Vec::new();
                self.state
                    .producers
                    .borrow()
                    .encode_for_peer(&mut producers);
                return self.send_next(
                    node,
                    Action::Reset { start, producers },
                    Records::default(),
                );
            }
            Ok(_) | Err(LogError::Offline | LogError::Removed | LogError::Busy) if is_current => {
                self.with_follower(node, |follower, _| follower.enter(Phase::BackingOff, id))
            }
            _ => self.with_follower(node, |follower, _| follower.wake(id)),
        };
        None
    }

    /// Also returns if `node` stops being a follower.
    pub(crate) async fn until_follower_has(&self, node: BrokerId, offset: Offset) {
        let lacks = || {
            self.state.read_leader(|leader, _| {
                leader
                    .followers
                    .iter()
                    .any(|it| it.node() == node && it.durable < Some(offset))
            })
        };
        self.state.changed.until(|| lacks() != Some(true)).await;
    }

    /// Probes `node` again: in any phase with `all`, and otherwise only if it is backing off.
    pub(crate) fn probe_again(&self, node: BrokerId, all: bool) {
        self.with_follower(node, |follower, _| {
            if all {
                (follower.is_due, follower.is_deferred) = (false, false);
            }
            if all || follower.phase == Phase::BackingOff {
                follower.enter(Phase::ToProbe, self.state.id);
            }
        });
    }

    /// `broker_epoch` is that of the responding node.
    pub(crate) fn handle_response(
        &self,
        node: BrokerId,
        broker_epoch: u64,
        response: &ReplicateResponse,
    ) {
        let (state, log) = (&self.state, self.log());
        if response.leader_epoch != state.leader_epoch() {
            return;
        }
        if matches!(response.status, FollowerStatus::FencedLeaderEpoch) {
            state.as_leader(|leader, _| leader.is_fenced = true);
            self.fail_uncommittable_appends();
        }
        let uploaded_until = self.uploaded_until();
        let has_compacted = self.with_follower(node, |follower, is_electable| {
            let compacted = follower.compacted;
            if follower.session == response.session {
                let leader_offsets = LeaderOffsets {
                    epochs: &state.epochs.borrow(),
                    leader_epoch: response.leader_epoch,
                    start: log.log_start_offset(),
                    uploaded_until,
                    end: log.log_end_offset(),
                    compacted_everywhere: state.compacted_everywhere.get(),
                };
                follower.handle_response(
                    state.id,
                    (broker_epoch, response.status),
                    &leader_offsets,
                    is_electable,
                );
            }
            follower.compacted > compacted
        });
        if has_compacted == Some(true) && self.note_compaction() {
            self.wake_followers();
        }
        state.maybe_advance_high_watermark();
        self.maybe_shrink_or_expand_isr();
        state.changed.notify();
    }
}
