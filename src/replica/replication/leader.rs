//! A leader's rules for one leader epoch: the high watermark, and shrinking and expanding the ISR.
//! No I/O.

use super::progress::{Phase, Progress};
use crate::log::LogId;
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::producer::guard::UnknownProducerGuard;
use crate::replica::txn::verifier::TxnVerifier;
use crate::replica::{PartitionRegistration, ReplicaContext};
use crate::wire::{BrokerId, Offset};

pub(in crate::replica) struct Leader {
    /// The log end offset at the time of the election.
    pub(in crate::replica) epoch_start: Offset,
    pub(in crate::replica) followers: Vec<Progress>,
    /// The ISR requested in a pending AlterPartition. Only a new partition epoch clears it, since a
    /// request that timed out may still be applied (KAFKA-8836).
    pub(in crate::replica) proposal: Option<Vec<(BrokerId, u64)>>,
    pub(in crate::replica) is_fenced: bool,
    pub(in crate::replica) producer_guard: UnknownProducerGuard,
    pub(in crate::replica) verifier: TxnVerifier,
    /// The leader's last durable offset, and for how many ticks it has been stuck below the log
    /// end.
    disk_stall: (Offset, u32),
    pub(in crate::replica) sessions: u64,
}

impl Leader {
    pub(in crate::replica) fn new(epoch_start: Offset) -> Self {
        Self {
            epoch_start,
            followers: Vec::new(),
            proposal: None,
            is_fenced: false,
            producer_guard: UnknownProducerGuard::default(),
            verifier: TxnVerifier::default(),
            disk_stall: (Offset::ZERO, 0),
            sessions: 0,
        }
    }

    /// Applies a new partition epoch.
    pub(in crate::replica) fn update(
        &mut self,
        id: LogId,
        registration: &PartitionRegistration,
        context: &ReplicaContext,
    ) {
        self.proposal = None;
        (self.followers).retain(|follower| registration.replicas.contains(&follower.node()));
        // These followers' offsets may be from a log that this partition epoch, or an earlier one,
        // removes.
        let outsiders =
            (self.followers.iter_mut()).filter(|it| !registration.is_in_isr_or_elr(it.node()));
        outsiders.for_each(|follower| follower.enter(Phase::ToProbe, id));
        for &node in &registration.replicas {
            if node != context.node && self.follower(node).is_none() {
                let mut follower = Progress::new(context.peer_queue(node));
                follower.wake(id);
                self.followers.push(follower);
            }
        }
    }

    pub(in crate::replica) fn tick(
        &mut self,
        (id, isr): (LogId, &[BrokerId]),
        durable: Offset,
        log_end: Offset,
    ) {
        (self.followers.iter_mut())
            .for_each(|follower| follower.tick(id, log_end, isr.contains(&follower.node())));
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

    /// Whether ticks would change nothing.
    pub(in crate::replica) fn is_idle(
        &self,
        registration: &PartitionRegistration,
        log_end: Offset,
    ) -> bool {
        let is_idle = |it: &Progress| {
            it.is_idle_at(log_end) || (it.is_absent() && !registration.isr.contains(&it.node()))
        };
        self.proposal.is_none() && self.followers.iter().all(is_idle)
    }

    /// Whether the leader's disk has hung for as long as a follower may lag, and another replica
    /// could lead.
    pub(in crate::replica) fn should_resign(
        &self,
        registration: &PartitionRegistration,
        context: &ReplicaContext,
    ) -> bool {
        self.disk_stall.1 > context.lag_ticks_max && registration.isr.len() > 1
    }

    pub(in crate::replica) fn follower(&mut self, node: BrokerId) -> Option<&mut Progress> {
        (self.followers.iter_mut()).find(|follower| follower.node() == node)
    }

    fn is_proposed(&self, node: BrokerId) -> bool {
        (self.proposal.iter().flatten()).any(|(member, _)| *member == node)
    }

    /// Whether the controller may elect `node`, now or once it grants the proposal.
    pub(in crate::replica) fn is_in_isr_or_elr(
        &self,
        node: BrokerId,
        registration: &PartitionRegistration,
    ) -> bool {
        registration.is_in_isr_or_elr(node) || self.is_proposed(node)
    }

    pub(in crate::replica) fn isr<'a>(
        &'a self,
        registration: &'a PartitionRegistration,
    ) -> impl Iterator<Item = &'a Progress> {
        self.followers.iter().filter(|follower| {
            registration.isr.contains(&follower.node()) || self.is_proposed(follower.node())
        })
    }

    /// The followers that the high watermark waits for.
    pub(in crate::replica) fn awaited<'a>(
        &'a self,
        registration: &'a PartitionRegistration,
    ) -> impl Iterator<Item = &'a Progress> {
        self.isr(registration)
            .chain(self.followers.iter().filter(|it| it.is_joining()))
    }

    /// How far the high watermark may go, given what is `durable` in the leader's own log.
    pub(in crate::replica) fn committed(
        &self,
        registration: &PartitionRegistration,
        durable: Offset,
    ) -> Option<Offset> {
        #[cfg(test)]
        if is_planted(Bug::AcknowledgeBeforeReplication) {
            return Some(durable);
        }
        let offsets = self.awaited(registration).map(|follower| follower.durable);
        // An offset that is unknown counts as the lowest.
        (offsets.fold(Some(durable), Option::min)).filter(|_| registration.has_min_isr())
    }

    /// Also counts which followers respond, since the ISR cannot shrink without a controller
    /// quorum.
    pub(in crate::replica) fn can_commit(&self, registration: &PartitionRegistration) -> bool {
        let responsive = self.isr(registration).filter(|it| it.is_responsive());
        registration.has_min_isr() && 1 + responsive.count() >= registration.min_isr.into()
    }

    /// Whether another broker is, or may be, the leader by now.
    pub(in crate::replica) fn may_be_fenced(&self, context: &ReplicaContext) -> bool {
        let is_alone = || {
            self.followers
                .iter()
                .all(|it| it.peer_queue.is_silent.get())
        };
        self.is_fenced || (context.is_isolated.get() && !self.followers.is_empty() && is_alone())
    }

    /// Proposes to shrink the ISR by lagging followers, and to expand it by those that have caught
    /// up. True if it made a proposal.
    pub(in crate::replica) fn propose_isr(
        &mut self,
        registration: &PartitionRegistration,
        (id, high_watermark): (LogId, Offset),
        context: &ReplicaContext,
    ) -> bool {
        let is_member = |follower: &Progress| registration.isr.contains(&follower.node());
        let has_caught_up = |follower: &Progress| {
            follower.is_streaming()
                && follower.durable >= Some(high_watermark.max(self.epoch_start))
                && follower.peer_queue.active_broker_epoch.get() == Some(follower.broker_epoch)
        };
        let belongs = |follower: &&Progress| {
            follower.keeps_up(context.lag_ticks_max)
                && (is_member(follower) || has_caught_up(follower))
        };
        if self.proposal.is_some()
            || (self.followers.iter()).all(|it| belongs(&it) == is_member(it))
        {
            return false;
        }
        let members = self.followers.iter().filter(belongs);
        self.proposal = Some(members.map(|it| (it.node(), it.broker_epoch)).collect());
        // The high watermark now waits for the new members, so none may stay in a catch-up queue.
        for follower in self
            .followers
            .iter()
            .filter(|it| it.is_due && !is_member(it))
        {
            follower.peer_queue.due.push(id);
        }
        true
    }
}
