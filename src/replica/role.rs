//! Taking up the role that the metadata gives a replica, and keeping time in it.

use std::time::Instant;

use super::replication::follower::Follower;
use super::replication::leader::Leader;
use super::state::Role;
use super::{Acks, AlterPartition, NO_LEADER, PartitionRegistration, Replica};
use crate::io::now_ms;
use crate::metrics::{self, Counter};
use crate::wire::ErrorCode;

impl Replica {
    pub(crate) fn assign(&self, registration: &PartitionRegistration) {
        let state = &self.state;
        if state.registration.borrow().partition_epoch == registration.partition_epoch {
            return;
        }
        let before = state.registration.replace(registration.clone());
        if (before.leader, before.leader_epoch) != (registration.leader, registration.leader_epoch)
        {
            self.resign();
        }
        self.take_up_role();
    }

    /// Neither leads nor follows, until the next role is taken up.
    pub(crate) fn resign(&self) {
        *self.state.role.borrow_mut() = Role::Follower(Follower::default());
        self.state.abandon_all(ErrorCode::NOT_LEADER_OR_FOLLOWER);
    }

    /// A replica that is elected while it mends its log leads only once that is done.
    pub(super) fn take_up_role(&self) {
        let (state, context) = (&self.state, &self.state.context);
        let is_elected = state.registration.borrow().leader == context.node;
        if is_elected && !self.is_repairing.get() && state.as_follower(|_| ()).is_some() {
            let mut leader = Leader::new(self.log().next_offset());
            state.epochs.borrow_mut().truncate(leader.epoch_start);
            if context.is_clustered() {
                leader.producer_guard.begin(now_ms());
            }
            *state.role.borrow_mut() = Role::Leader(leader);
            metrics::add(Counter::LeaderElections, 1);
        }
        state.as_leader(|leader, registration| leader.update(state.id, registration, context));
        state.commit();
        self.review();
        self.abandon_hopeless();
        // A follower may no longer be in sync, and then serves no consumer.
        state.fire_watchers();
        if self.report().is_some() {
            context.want_report(state.id);
        }
    }

    pub(super) fn review(&self) {
        let (state, context) = (&self.state, &self.state.context);
        let review = |leader: &mut Leader, registration: &PartitionRegistration| {
            leader.review(
                registration,
                (state.id, state.high_watermark.get()),
                context,
            )
        };
        if state.as_leader(review) == Some(true) {
            context.want_report(state.id);
        }
    }

    pub(super) fn abandon_hopeless(&self) {
        let state = &self.state;
        let judge = |leader: &mut Leader, registration: &PartitionRegistration| {
            let is_doubtful = leader.is_doubtful(&state.context);
            (is_doubtful, leader.can_commit(registration))
        };
        match state.as_leader(judge) {
            Some((true, _)) => state.abandon_all(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Some((_, false)) => state.abandon(|acks| {
                (acks != Acks::Leader).then_some(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND)
            }),
            _ => {}
        }
    }

    /// Time is counted in ticks, so that a leader that was frozen does not blame its followers.
    pub(crate) fn tick(&self, now: Instant) {
        if self.is_replicated() {
            self.log_manager.mark_high_watermark(&self.log());
        }
        let state = &self.state;
        let tick = |leader: &mut Leader, registration: &PartitionRegistration| {
            leader.tick(state.id, state.durable.get(), self.next_offset());
            if leader.should_yield(registration, &state.context) {
                state.context.want_report(state.id);
            }
        };
        if state.as_leader(tick).is_some() {
            self.reconsider();
            let is_late = |acks| matches!(acks, Acks::All(deadline) if deadline <= now);
            state.abandon(|acks| is_late(acks).then_some(ErrorCode::REQUEST_TIMED_OUT));
        }
    }

    /// After a change in which nodes are active or can be heard.
    pub(crate) fn reconsider(&self) {
        self.review();
        self.abandon_hopeless();
        self.state.changed.notify();
        if self.state.context.is_isolated.get() {
            self.state.fire_watchers();
        }
    }

    pub(crate) fn is_replicated(&self) -> bool {
        self.state.registration.borrow().replicas.len() > 1
    }

    /// The epoch in which it leads, if it does.
    pub(crate) fn leads_in(&self) -> Option<i32> {
        let epoch = |leader: &mut Leader, registration: &PartitionRegistration| {
            (!leader.is_doubtful(&self.state.context)).then_some(registration.leader_epoch)
        };
        self.state.as_leader(epoch)?
    }

    /// If it leads: how many replicas are missing from the in-sync set, and whether too many are.
    pub(crate) fn shortfall(&self) -> Option<(usize, bool)> {
        self.state.as_leader(|leader, registration| {
            let missing = registration.replicas.len() - registration.isr.len();
            (missing, !leader.can_commit(registration))
        })
    }

    pub(crate) fn report(&self) -> Option<AlterPartition> {
        let (node, registration) = (self.state.context.node, self.state.registration.borrow());
        let should_yield =
            |it: &mut Leader, _: &_| it.should_yield(&registration, &self.state.context);
        let is_news = !registration.offline.contains(&node);
        let may_say_more = self.state.context.knows_unclean_epochs.get();
        (self.state.is_shortened).update(|it| it && may_say_more && registration.is_complete(node));
        let leader_epoch = registration.leader_epoch;
        // A sole replica stays the leader, so that its clients hear of the storage error.
        if !self.is_replicated() || self.is_repairing.get() {
            None
        } else if self.is_damaged() {
            (is_news || registration.is_complete(node)).then_some(AlterPartition::Damaged)
        } else if self.log_manager.has_failed() || self.state.as_leader(should_yield) == Some(true)
        {
            is_news.then_some(AlterPartition::Failed)
        } else if self.state.is_shortened.get() {
            Some(AlterPartition::Shortened)
        } else if registration.leader == NO_LEADER {
            let log_offsets = self.log_offsets();
            Some(AlterPartition::Candidate {
                leader_epoch,
                log_offsets,
            })
        // Only once: if the election that follows goes against it, so would the next.
        } else if self.state.refused_in.get() == Some((leader_epoch, leader_epoch)) {
            Some(AlterPartition::LeaderIsShort { leader_epoch })
        } else {
            let members = self.state.as_leader(|it, _| it.proposal.clone())??;
            let partition_epoch = registration.partition_epoch;
            Some(AlterPartition::Isr {
                partition_epoch,
                members,
            })
        }
    }
}
