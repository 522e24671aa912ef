//! What a leader knows of one follower. No I/O.

use std::rc::Rc;

use super::leader_epochs::Epochs;
use super::protocol::{Extent, Marks, Standing};
use crate::log::LogId;
use crate::replica::context::Outlet;

/// A follower that owes an echo for this many ticks is probed again.
const STALL_TICKS_MAX: u32 = 4;
const UNKNOWN: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::replica) enum Phase {
    ToProbe,
    ToCut {
        epoch: i32,
        end: i64,
    },
    /// For the echo that tells where its log ends.
    Waiting,
    /// Until the next tick, or until it has newer metadata.
    Resting,
    ToReset,
    /// Its log is a prefix of the leader's, and has been sent all below `next`.
    Streaming {
        next: i64,
    },
}

/// The leader's own log, as far as a follower is measured against it.
pub(in crate::replica) struct Yardstick<'a> {
    pub(in crate::replica) epochs: &'a Epochs,
    pub(in crate::replica) leader_epoch: i32,
    pub(in crate::replica) start: i64,
    pub(in crate::replica) end: i64,
    pub(in crate::replica) compacted_everywhere: i64,
}

impl Yardstick<'_> {
    /// What to do with a follower whose log is `extent`. One that is `vouched` for has all committed records.
    fn measure(&self, extent: &Extent, vouched: bool) -> Phase {
        let is_known_prefix = match extent.last_epoch {
            Some(last) => match self.epochs.end_of(last, self.leader_epoch, self.end) {
                Some((epoch, end)) if epoch != last || end < extent.end => {
                    return Phase::ToCut { epoch, end };
                }
                // Retention may have taken the records that would prove it.
                Some(_) => self.epochs.contains(last),
                None => return Phase::ToReset,
            },
            None => extent.end <= self.start,
        };
        // The mark rose while its node held no replica, so it may have missed tombstones that are gone.
        let is_outdated = extent.start < extent.end
            && extent.end.max(extent.compacted_everywhere) < self.compacted_everywhere;
        match (is_known_prefix && !is_outdated) || (vouched && extent.end <= self.end) {
            true => Phase::Streaming { next: extent.end },
            false => Phase::ToReset,
        }
    }
}

pub(in crate::replica) struct Progress {
    pub(in crate::replica) outlet: Rc<Outlet>,
    pub(in crate::replica) phase: Phase,
    pub(in crate::replica) session: u64,
    /// The run of its node that the session is with.
    pub(in crate::replica) run: u64,
    pub(in crate::replica) durable: i64,
    high_watermark: i64,
    pub(in crate::replica) start: i64,
    pub(in crate::replica) compacted: i64,
    compacted_everywhere: i64,
    pub(in crate::replica) told: Option<Marks>,
    /// It is in the outlet's queue, or its records are being read from disk.
    pub(in crate::replica) is_due: bool,
    pub(in crate::replica) is_unhurried: bool,
    is_broken: bool,
    /// Where the leader's log ended `lag_ticks` ago.
    lag_mark: i64,
    lag_ticks: u32,
    stall_ticks: u32,
}

impl Progress {
    pub(in crate::replica) fn new(outlet: Rc<Outlet>) -> Self {
        Self {
            outlet,
            phase: Phase::ToProbe,
            session: 0,
            run: 0,
            durable: UNKNOWN,
            high_watermark: 0,
            start: 0,
            compacted: 0,
            compacted_everywhere: 0,
            told: None,
            is_due: false,
            is_unhurried: false,
            is_broken: false,
            lag_mark: 0,
            lag_ticks: 0,
            stall_ticks: 0,
        }
    }

    pub(in crate::replica) fn node(&self) -> i32 {
        self.outlet.node
    }

    pub(in crate::replica) fn is_streaming(&self) -> bool {
        matches!(self.phase, Phase::Streaming { .. })
    }

    pub(in crate::replica) fn is_responsive(&self) -> bool {
        !self.outlet.is_silent.get() && !self.is_broken
    }

    pub(in crate::replica) fn keeps_up(&self, lag_ticks_max: u32) -> bool {
        self.is_responsive() && self.lag_ticks <= lag_ticks_max
    }

    pub(in crate::replica) fn wake(&mut self, id: LogId) {
        if !std::mem::replace(&mut self.is_due, true) {
            self.outlet.due.push(id);
        }
    }

    pub(in crate::replica) fn wake_unhurried(&mut self, id: LogId) {
        if self.is_streaming() && !self.is_due && !std::mem::replace(&mut self.is_unhurried, true) {
            self.outlet.unhurried.push(id);
        }
    }

    pub(in crate::replica) fn enter(&mut self, phase: Phase, id: LogId) {
        (self.phase, self.stall_ticks) = (phase, 0);
        if !matches!(phase, Phase::Waiting | Phase::Resting) {
            self.wake(id);
        }
    }

    /// Takes an echo of the current session.
    pub(in crate::replica) fn hear(
        &mut self,
        id: LogId,
        (run, standing): (u64, Standing),
        log: &Yardstick,
        vouched: bool,
    ) {
        let phase = match (standing, self.phase) {
            (Standing::Holds(extent), Phase::Waiting) => {
                (self.run, self.told, self.is_broken) = (run, None, false);
                (self.durable, self.start, self.compacted) = (UNKNOWN, 0, 0);
                self.enter(log.measure(&extent, vouched), id);
                return self.advance(&extent);
            }
            (Standing::Holds(extent), _) => return self.advance(&extent),
            (Standing::Behind | Standing::Ahead, _) => Phase::Resting,
            (Standing::OutOfStep, _) => Phase::ToProbe,
            (Standing::Unfit, _) => Phase::ToReset,
            (Standing::Failed, _) => Phase::Resting,
        };
        if matches!(standing, Standing::Unfit | Standing::Failed) {
            (self.is_broken, self.durable) = (true, UNKNOWN);
        }
        self.enter(phase, id);
    }

    fn advance(&mut self, extent: &Extent) {
        let Phase::Streaming { next } = self.phase else {
            return;
        };
        self.durable = self.durable.max(extent.durable.min(next));
        self.high_watermark = extent.high_watermark;
        self.compacted_everywhere = extent.compacted_everywhere;
        self.start = self.start.max(extent.start);
        self.compacted = self.compacted.max(extent.compacted);
        self.stall_ticks = 0;
        if self.durable >= self.lag_mark {
            self.lag_ticks = 0;
        }
    }

    /// Marks that travel alone get no echo, so only a probe shows that they arrived.
    fn lacks(&self, marks: Marks, next: i64) -> bool {
        let committed = marks.high_watermark.min(next);
        self.high_watermark < committed
            || self.start < marks.start.min(committed)
            || self.compacted_everywhere < marks.compacted_everywhere
    }

    pub(in crate::replica) fn tick(&mut self, id: LogId, log_end: i64) {
        if self.is_streaming() && self.durable >= self.lag_mark {
            (self.lag_mark, self.lag_ticks) = (log_end, 0);
        } else {
            self.lag_ticks = self.lag_ticks.saturating_add(1);
        }
        let is_owed = match self.phase {
            Phase::Resting => return self.enter(Phase::ToProbe, id),
            Phase::Waiting => true,
            Phase::Streaming { next } => {
                self.durable < next || self.told.is_some_and(|marks| self.lacks(marks, next))
            }
            Phase::ToProbe | Phase::ToCut { .. } | Phase::ToReset => false,
        };
        self.stall_ticks = if is_owed { self.stall_ticks + 1 } else { 0 };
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
    fn an_idle_follower_is_probed_until_it_has_every_mark() {
        let id = LogId {
            topic: Uuid::default(),
            partition: 0,
        };
        let streaming = Phase::Streaming { next: 9 };
        for (high_watermark, start, compacted_everywhere, expected) in [
            (8, 2, 5, Phase::ToProbe),
            (9, 1, 5, Phase::ToProbe),
            (9, 2, 4, Phase::ToProbe),
            (9, 2, 5, streaming),
        ] {
            let mut follower = Progress::new(Rc::default());
            follower.phase = streaming;
            follower.told = Some(Marks {
                high_watermark: 9,
                last_stable: 9,
                start: 2,
                compacted_everywhere: 5,
            });
            follower.advance(&Extent {
                last_epoch: Some(1),
                start,
                end: 9,
                durable: 9,
                high_watermark,
                compacted: 5,
                compacted_everywhere,
            });
            (0..=STALL_TICKS_MAX).for_each(|_| follower.tick(id, 9));
            assert_eq!(follower.phase, expected);
        }
    }

    #[test]
    fn a_follower_is_cut_until_its_last_epoch_ends_within_the_leaders() {
        let mut epochs = Epochs::default();
        for (epoch, offset) in [(1, 0), (3, 10), (5, 30)] {
            epochs.note(epoch, offset);
        }
        epochs.forget_before(15);
        let log = Yardstick {
            epochs: &epochs,
            leader_epoch: 6,
            start: 15,
            end: 50,
            compacted_everywhere: 18,
        };
        let (cut, stream) = (
            |epoch, end| Phase::ToCut { epoch, end },
            |next| Phase::Streaming { next },
        );
        for (last_epoch, end, vouched, expected) in [
            (Some(5), 50, false, stream(50)),
            (Some(5), 51, true, cut(5, 50)),
            (Some(4), 25, true, cut(3, 30)),
            (Some(3), 35, true, cut(3, 30)),
            (Some(3), 20, false, stream(20)),
            (Some(3), 17, false, Phase::ToReset),
            (Some(1), 20, false, cut(1, 15)),
            (Some(1), 15, true, stream(15)),
            (Some(1), 15, false, Phase::ToReset),
            (None, 0, false, stream(0)),
            (None, 20, false, Phase::ToReset),
            (None, 20, true, stream(20)),
            (Some(7), 20, true, Phase::ToReset),
        ] {
            let extent = Extent {
                last_epoch,
                start: 0,
                end,
                durable: end,
                high_watermark: 0,
                compacted: 0,
                compacted_everywhere: 0,
            };
            assert_eq!(log.measure(&extent, vouched), expected, "{extent:?}");
        }
    }
}
