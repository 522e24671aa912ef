//! A leader's rules for one epoch: what is committed, and who is in sync. No I/O.

use super::progress::{Phase, Progress};
use crate::log::LogId;
use crate::replica::producer::guard::Wariness;
use crate::replica::txn::verifier::Gate;
use crate::replica::{Leadership, Surroundings};
#[cfg(test)]
use crate::simulation::{Bug, is_planted};

pub(in crate::replica) struct Leader {
    /// Where its log ended when it was elected.
    pub(in crate::replica) epoch_start: i64,
    pub(in crate::replica) followers: Vec<Progress>,
    /// The in-sync set that it has asked for. No answer but a new revision settles that, since a
    /// request that timed out may yet be granted (KAFKA-8836).
    pub(in crate::replica) proposal: Option<Vec<(i32, u64)>>,
    pub(in crate::replica) is_deposed: bool,
    pub(in crate::replica) wariness: Wariness,
    pub(in crate::replica) gate: Gate,
    /// Where its own disk last stood, and for how many ticks it has owed more.
    disk_stall: (i64, u32),
    pub(in crate::replica) sessions: u64,
}

impl Leader {
    pub(in crate::replica) fn new(epoch_start: i64) -> Self {
        Self {
            epoch_start,
            followers: Vec::new(),
            proposal: None,
            is_deposed: false,
            wariness: Wariness::default(),
            gate: Gate::default(),
            disk_stall: (0, 0),
            sessions: 0,
        }
    }

    /// Follows a new revision.
    pub(in crate::replica) fn update(
        &mut self,
        id: LogId,
        leadership: &Leadership,
        around: &Surroundings,
    ) {
        self.proposal = None;
        (self.followers).retain(|follower| leadership.replicas.contains(&follower.node()));
        // What they have said may be of a log that this revision, or one before it, ends.
        let outsiders = (self.followers.iter_mut()).filter(|it| !leadership.vouches_for(it.node()));
        outsiders.for_each(|follower| follower.enter(Phase::ToProbe, id));
        for &node in &leadership.replicas {
            if node != around.node && self.follower(node).is_none() {
                let mut follower = Progress::new(around.outlet(node));
                follower.wake(id);
                self.followers.push(follower);
            }
        }
    }

    pub(in crate::replica) fn tick(&mut self, id: LogId, durable: i64, log_end: i64) {
        (self.followers.iter_mut()).for_each(|follower| follower.tick(id, log_end));
        let (before, ticks) = self.disk_stall;
        let is_stalled = durable == before && durable < log_end;
        self.disk_stall = (
            durable,
            if is_stalled {
                ticks.saturating_add(1)
            } else {
                0
            },
        );
    }

    /// Its disk has hung for as long as a follower may lag, and another replica could lead.
    pub(in crate::replica) fn should_yield(
        &self,
        leadership: &Leadership,
        around: &Surroundings,
    ) -> bool {
        self.disk_stall.1 > around.lag_ticks_max && leadership.in_sync.len() > 1
    }

    pub(in crate::replica) fn follower(&mut self, node: i32) -> Option<&mut Progress> {
        (self.followers.iter_mut()).find(|follower| follower.node() == node)
    }

    fn is_proposed(&self, node: i32) -> bool {
        (self.proposal.iter().flatten()).any(|(member, _)| *member == node)
    }

    /// Whether the controller may elect `node`, now or once it grants the proposal.
    pub(in crate::replica) fn vouches_for(&self, node: i32, leadership: &Leadership) -> bool {
        leadership.vouches_for(node) || self.is_proposed(node)
    }

    pub(in crate::replica) fn in_sync<'a>(
        &'a self,
        leadership: &'a Leadership,
    ) -> impl Iterator<Item = &'a Progress> {
        self.followers.iter().filter(|follower| {
            leadership.in_sync.contains(&follower.node()) || self.is_proposed(follower.node())
        })
    }

    /// How far the high watermark may go, given what is `durable` in the leader's own log.
    pub(in crate::replica) fn committed(
        &self,
        leadership: &Leadership,
        durable: i64,
    ) -> Option<i64> {
        #[cfg(test)]
        if is_planted(Bug::AcknowledgeBeforeReplication) {
            return Some(durable);
        }
        let offsets = self.in_sync(leadership).map(|follower| follower.durable);
        (leadership.has_enough_in_sync()).then(|| offsets.fold(durable, i64::min))
    }

    /// Judges by what it hears as well, since without a quorum the in-sync set cannot shrink.
    pub(in crate::replica) fn can_commit(&self, leadership: &Leadership) -> bool {
        let responsive = self.in_sync(leadership).filter(|it| it.is_responsive());
        leadership.has_enough_in_sync() && 1 + responsive.count() >= leadership.in_sync_min.into()
    }

    /// Whether another node leads by now, or may.
    pub(in crate::replica) fn is_doubtful(&self, around: &Surroundings) -> bool {
        let is_alone = || self.followers.iter().all(|it| it.outlet.is_silent.get());
        self.is_deposed || (around.is_cut_off.get() && !self.followers.is_empty() && is_alone())
    }

    /// Makes a proposal if the in-sync set should change. True if it did.
    pub(in crate::replica) fn review(
        &mut self,
        leadership: &Leadership,
        (id, high_watermark): (LogId, i64),
        around: &Surroundings,
    ) -> bool {
        let is_member = |follower: &Progress| leadership.in_sync.contains(&follower.node());
        let has_caught_up = |follower: &Progress| {
            follower.is_streaming()
                && follower.durable >= high_watermark.max(self.epoch_start)
                && follower.outlet.active_run.get() == Some(follower.run)
        };
        let belongs = |follower: &&Progress| {
            follower.keeps_up(around.lag_ticks_max)
                && (is_member(follower) || has_caught_up(follower))
        };
        if self.proposal.is_some()
            || (self.followers.iter()).all(|it| belongs(&it) == is_member(it))
        {
            return false;
        }
        let members = self.followers.iter().filter(belongs);
        self.proposal = Some(members.map(|it| (it.node(), it.run)).collect());
        // The high watermark now waits for them, so none may sit in a queue for catching up.
        for follower in self
            .followers
            .iter()
            .filter(|it| it.is_due && !is_member(it))
        {
            follower.outlet.due.push(id);
        }
        true
    }
}
