//! What a leader knows of one follower. No I/O.

use std::rc::Rc;

use super::leader_epochs::LeaderEpochCache;
use super::protocol::{FollowerStatus, LogOffsets, Watermarks};
use crate::log::LogId;
use crate::replica::context::PeerQueue;
use crate::wire::{BrokerId, LeaderEpoch, Offset};

/// A follower whose response is overdue for this many ticks is probed again.
const STALL_TICKS_MAX: u32 = 4;
/// A follower outside the ISR that keeps pace for this many ticks is waited for.
const PACE_TICKS_MIN: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::replica) enum Phase {
    ToProbe,
    ToTruncate {
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// Waiting for the response that has the follower's log end offset.
    Waiting,
    /// Until the next tick, or until the follower has newer metadata.
    BackingOff,
    ToReset,
    /// The follower's log is a prefix of the leader's, and everything below `next` has been sent.
    Streaming {
        next: Offset,
    },
}

/// The leader's offsets, which a follower's are compared with.
pub(in crate::replica) struct LeaderOffsets<'a> {
    pub(in crate::replica) epochs: &'a LeaderEpochCache,
    pub(in crate::replica) leader_epoch: LeaderEpoch,
    pub(in crate::replica) start: Offset,
    /// Object storage has the records before this.
    pub(in crate::replica) uploaded_until: Offset,
    pub(in crate::replica) end: Offset,
    pub(in crate::replica) compacted_everywhere: Offset,
}

impl LeaderOffsets<'_> {
    /// Decides whether a follower must truncate, reset or stream. One that `is_electable` has every
    /// committed record.
    fn next_phase(&self, log_offsets: &LogOffsets, is_electable: bool) -> Phase {
        let is_known_prefix = match log_offsets.last_epoch {
            Some(last) => match self.epochs.end_of(last, self.leader_epoch, self.end) {
                Some((epoch, end)) if epoch != last || end < log_offsets.end => {
                    return Phase::ToTruncate { epoch, end };
                }
                // Retention may have deleted the records that would prove it.
                Some(_) => self.epochs.contains(last),
                None => return Phase::ToReset,
            },
            None if log_offsets.end == Offset::ZERO && self.uploaded_until > Offset::ZERO => false,
            None => log_offsets.end <= self.start.max(self.uploaded_until),
        };
        // `compacted_everywhere` rose while that node had no replica, so it may have missed removed
        // tombstones.
        let is_outdated = log_offsets.start < log_offsets.end
            && log_offsets.end.max(log_offsets.compacted_everywhere) < self.compacted_everywhere;
        match (is_known_prefix && !is_outdated) || (is_electable && log_offsets.end <= self.end) {
            true => Phase::Streaming {
                next: log_offsets.end,
            },
            false => Phase::ToReset,
        }
    }
}

pub(in crate::replica) struct Progress {
    pub(in crate::replica) peer_queue: Rc<PeerQueue>,
    pub(in crate::replica) phase: Phase,
    pub(in crate::replica) session: u64,
    /// The follower's broker epoch in this session.
    pub(in crate::replica) broker_epoch: u64,
    /// Unknown until the follower streams.
    pub(in crate::replica) durable: Option<Offset>,
    high_watermark: Offset,
    pub(in crate::replica) start: Offset,
    pub(in crate::replica) compacted: Offset,
    compacted_everywhere: Offset,
    pub(in crate::replica) sent_watermarks: Option<Watermarks>,
    /// The follower is in the peer queue, or its records are being read from disk.
    pub(in crate::replica) is_due: bool,
    pub(in crate::replica) is_deferred: bool,
    is_broken: bool,
    /// Where the leader's log ended `lag_ticks` ago.
    lag_target_offset: Offset,
    lag_ticks: u32,
    stall_ticks: u32,
    /// For how long it has been outside the ISR and less than a tick behind.
    pace_ticks: u32,
}

impl Progress {
    pub(in crate::replica) fn new(peer_queue: Rc<PeerQueue>) -> Self {
        Self {
            peer_queue,
            phase: Phase::ToProbe,
            session: 0,
            broker_epoch: 0,
            durable: None,
            high_watermark: Offset::ZERO,
            start: Offset::ZERO,
            compacted: Offset::ZERO,
            compacted_everywhere: Offset::ZERO,
            sent_watermarks: None,
            is_due: false,
            is_deferred: false,
            is_broken: false,
            lag_target_offset: Offset::ZERO,
            lag_ticks: 0,
            stall_ticks: 0,
            pace_ticks: 0,
        }
    }

    pub(in crate::replica) fn node(&self) -> BrokerId {
        self.peer_queue.node
    }

    pub(in crate::replica) fn is_streaming(&self) -> bool {
        matches!(self.phase, Phase::Streaming { .. })
    }

    pub(in crate::replica) fn is_responsive(&self) -> bool {
        !self.peer_queue.is_silent.get() && !self.is_broken
    }

    pub(in crate::replica) fn keeps_up(&self, lag_ticks_max: u32) -> bool {
        self.is_responsive() && self.lag_ticks <= lag_ticks_max
    }

    /// Under steady writes a follower is always a round trip behind, so it reaches the high
    /// watermark only if that waits for it, as in Kafka.
    pub(in crate::replica) fn is_joining(&self) -> bool {
        self.pace_ticks >= PACE_TICKS_MIN
    }

    pub(in crate::replica) fn wake(&mut self, id: LogId) {
        if !std::mem::replace(&mut self.is_due, true) {
            self.peer_queue.due.push(id);
        }
    }

    pub(in crate::replica) fn wake_deferred(&mut self, id: LogId) {
        if self.is_streaming() && !self.is_due && !std::mem::replace(&mut self.is_deferred, true) {
            self.peer_queue.deferred.push(id);
        }
    }

    pub(in crate::replica) fn enter(&mut self, phase: Phase, id: LogId) {
        (self.phase, self.stall_ticks, self.pace_ticks) = (phase, 0, 0);
        match phase {
            Phase::Waiting => {}
            Phase::BackingOff => _ = self.peer_queue.backing_off.borrow_mut().insert(id),
            _ => self.wake(id),
        }
    }

    /// Handles a response of the current session.
    pub(in crate::replica) fn handle_response(
        &mut self,
        id: LogId,
        (broker_epoch, status): (u64, FollowerStatus),
        log: &LeaderOffsets,
        is_electable: bool,
    ) {
        let phase = match (status, self.phase) {
            (FollowerStatus::Following(log_offsets), Phase::Waiting) => {
                (self.broker_epoch, self.sent_watermarks, self.is_broken) =
                    (broker_epoch, None, false);
                (self.durable, self.start, self.compacted) = (None, Offset::ZERO, Offset::ZERO);
                self.enter(log.next_phase(&log_offsets, is_electable), id);
                return self.advance(&log_offsets);
            }
            (FollowerStatus::Following(log_offsets), _) => return self.advance(&log_offsets),
            (FollowerStatus::UnknownLeaderEpoch | FollowerStatus::FencedLeaderEpoch, _) => {
                Phase::BackingOff
            }
            (FollowerStatus::OffsetMismatch, _) => Phase::ToProbe,
            (FollowerStatus::NeedsReset, _) => Phase::ToReset,
            (FollowerStatus::Failed, _) => Phase::BackingOff,
        };
        if matches!(status, FollowerStatus::NeedsReset | FollowerStatus::Failed) {
            (self.is_broken, self.durable) = (true, None);
        }
        self.enter(phase, id);
    }

    fn advance(&mut self, log_offsets: &LogOffsets) {
        let Phase::Streaming { next } = self.phase else {
            return;
        };
        self.durable = self.durable.max(Some(log_offsets.durable.min(next)));
        self.high_watermark = log_offsets.high_watermark;
        self.compacted_everywhere = log_offsets.compacted_everywhere;
        self.start = self.start.max(log_offsets.start);
        self.compacted = self.compacted.max(log_offsets.compacted);
        self.stall_ticks = 0;
        if self.durable >= Some(self.lag_target_offset) {
            self.lag_ticks = 0;
        }
    }

    /// Watermarks sent without records get no response, so only a probe shows that they arrived.
    fn lacks(&self, watermarks: Watermarks, next: Offset) -> bool {
        let committed = watermarks.high_watermark.min(next);
        self.high_watermark < committed
            || self.start < watermarks.start.min(committed)
            || self.compacted_everywhere < watermarks.compacted_everywhere
    }

    fn awaits_response(&self) -> bool {
        match self.phase {
            Phase::Waiting => true,
            Phase::Streaming { next } => {
                self.durable < Some(next)
                    || self
                        .sent_watermarks
                        .is_some_and(|watermarks| self.lacks(watermarks, next))
            }
            Phase::BackingOff | Phase::ToProbe | Phase::ToTruncate { .. } | Phase::ToReset => false,
        }
    }

    pub(in crate::replica) fn is_idle_at(&self, log_end: Offset) -> bool {
        self.phase == Phase::Streaming { next: log_end }
            && !self.awaits_response()
            && self.lag_ticks == 0
    }

    /// Its node is fenced, and is down or still starting. The shard notices when that changes.
    pub(in crate::replica) fn is_absent(&self) -> bool {
        let queue = &self.peer_queue;
        let is_fenced = queue.active_broker_epoch.get().is_none();
        is_fenced && (queue.is_silent.get() || self.phase == Phase::BackingOff)
    }

    pub(in crate::replica) fn tick(&mut self, id: LogId, log_end: Offset, is_in_isr: bool) {
        if self.is_streaming() && self.durable >= Some(self.lag_target_offset) {
            (self.lag_target_offset, self.lag_ticks) = (log_end, 0);
        } else {
            self.lag_ticks = self.lag_ticks.saturating_add(1);
        }
        let is_active = self.peer_queue.active_broker_epoch.get() == Some(self.broker_epoch);
        let keeps_pace = !is_in_isr && is_active && self.keeps_up(0);
        self.pace_ticks = if keeps_pace {
            self.pace_ticks.saturating_add(1)
        } else {
            0
        };
        if self.pace_ticks == PACE_TICKS_MIN && self.is_due {
            // It may be in a catch-up queue, and clients now wait for it.
            self.peer_queue.due.push(id);
        }
        if self.phase == Phase::BackingOff && (is_in_isr || !self.is_absent()) {
            return self.enter(Phase::ToProbe, id);
        }
        self.stall_ticks = if self.awaits_response() {
            self.stall_ticks + 1
        } else {
            0
        };
        if self.stall_ticks > STALL_TICKS_MAX {
            self.enter(Phase::ToProbe, id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Uuid;

    #[test]
    fn an_idle_follower_is_probed_until_it_has_every_watermark() {
        let id = LogId {
            topic: Uuid::default(),
            partition: 0,
        };
        let streaming = Phase::Streaming { next: Offset(9) };
        for (high_watermark, start, compacted_everywhere, expected) in [
            (8, 2, 5, Phase::ToProbe),
            (9, 1, 5, Phase::ToProbe),
            (9, 2, 4, Phase::ToProbe),
            (9, 2, 5, streaming),
        ] {
            let mut follower = Progress::new(Rc::default());
            follower.phase = streaming;
            follower.sent_watermarks = Some(Watermarks {
                high_watermark: Offset(9),
                last_stable: Offset(9),
                start: Offset(2),
                compacted_everywhere: Offset(5),
            });
            follower.advance(&LogOffsets {
                last_epoch: Some(LeaderEpoch(1)),
                start: Offset(start),
                end: Offset(9),
                durable: Offset(9),
                high_watermark: Offset(high_watermark),
                compacted: Offset(5),
                compacted_everywhere: Offset(compacted_everywhere),
            });
            (0..=STALL_TICKS_MAX).for_each(|_| follower.tick(id, Offset(9), true));
            assert_eq!(follower.phase, expected);
        }
    }

    #[test]
    fn a_follower_truncates_until_its_last_epoch_ends_within_the_leaders() {
        let mut epochs = LeaderEpochCache::default();
        for (epoch, offset) in [(1, 0), (3, 10), (5, 30)] {
            epochs.note(LeaderEpoch(epoch), Offset(offset));
        }
        epochs.forget_before(Offset(15));
        let log = LeaderOffsets {
            uploaded_until: Offset::ZERO,
            epochs: &epochs,
            leader_epoch: LeaderEpoch(6),
            start: Offset(15),
            end: Offset(50),
            compacted_everywhere: Offset(18),
        };
        let (truncate, stream) = (
            |epoch, end| Phase::ToTruncate { epoch, end },
            |next| Phase::Streaming { next },
        );
        for (last_epoch, end, is_electable, expected) in [
            (Some(5), 50, false, stream(Offset(50))),
            (Some(5), 51, true, truncate(LeaderEpoch(5), Offset(50))),
            (Some(4), 25, true, truncate(LeaderEpoch(3), Offset(30))),
            (Some(3), 35, true, truncate(LeaderEpoch(3), Offset(30))),
            (Some(3), 20, false, stream(Offset(20))),
            (Some(3), 17, false, Phase::ToReset),
            (Some(1), 20, false, truncate(LeaderEpoch(1), Offset(15))),
            (Some(1), 15, true, stream(Offset(15))),
            (Some(1), 15, false, Phase::ToReset),
            (None, 0, false, stream(Offset::ZERO)),
            (None, 20, false, Phase::ToReset),
            (None, 20, true, stream(Offset(20))),
            (Some(7), 20, true, Phase::ToReset),
        ] {
            let log_offsets = LogOffsets {
                last_epoch: last_epoch.map(LeaderEpoch),
                start: Offset::ZERO,
                end: Offset(end),
                durable: Offset(end),
                high_watermark: Offset::ZERO,
                compacted: Offset::ZERO,
                compacted_everywhere: Offset::ZERO,
            };
            assert_eq!(
                log.next_phase(&log_offsets, is_electable),
                expected,
                "{log_offsets:?}"
            );
        }
    }
}
