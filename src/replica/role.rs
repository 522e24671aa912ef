//! Becoming leader or follower as the metadata says, the leader's timers, and AlterPartition
//! requests.

use std::time::Instant;

use super::replication::follower::Follower;
use super::replication::leader::Leader;
use super::state::Role;
use super::{Acks, AlterPartition, PartitionRegistration, Replica};
use crate::io::now_ms;
use crate::metrics::{self, Counter};
use crate::wire::{ErrorCode, LeaderEpoch};

impl Replica {
    pub(crate) fn apply_registration(&self, registration: &PartitionRegistration) {
        let state = &self.state;
        if state.registration.borrow().partition_epoch == registration.partition_epoch {
            let start = self.log_start_offset();
            state
                .registration
                .borrow_mut()
                .remote
                .clone_from(&registration.remote);
            if self.log_start_offset() != start {
                state.fire_watchers();
            }
            return;
        }
        let before = state.registration.replace(registration.clone());
        if (before.leader, before.leader_epoch) != (registration.leader, registration.leader_epoch)
        {
            self.resign();
        }
        self.apply_role();
    }

    /// For a replica that is about to be removed. It never leads again.
    pub(crate) fn retire(&self, has_moved_away: bool) {
        self.state.registration.borrow_mut().leader = None;
        if !has_moved_away {
            (self.state).fail_all_waiters(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        }
        self.resign();
    }

    /// Stops leading or following, until the next role is applied.
    fn resign(&self) {
        *self.state.role.borrow_mut() = Role::Follower(Follower::default());
        self.state
            .fail_all_waiters(ErrorCode::NOT_LEADER_OR_FOLLOWER);
    }

    /// Becomes leader if elected. A replica that is repairing its log does so only once the repair
    /// ends.
    pub(super) fn apply_role(&self) {
        let (state, context) = (&self.state, &self.state.context);
        let is_elected = state.registration.borrow().leader == Some(context.node);
        if is_elected && !self.is_repairing.get() && state.as_follower(|_| ()).is_some() {
            if let Some(end) = self.overtaken_by_remote() {
                return self.restart_at_remote_end(end);
            }
            let mut leader = Leader::new(self.log().log_end_offset());
            state.epochs.borrow_mut().truncate(leader.epoch_start);
            if context.is_clustered() {
                leader.producer_guard.begin(now_ms());
            }
            *state.role.borrow_mut() = Role::Leader(leader);
            metrics::add(Counter::LeaderElections, 1);
        }
        state.as_leader(|leader, registration| leader.update(state.id, registration, context));
        state.maybe_advance_high_watermark();
        self.maybe_shrink_or_expand_isr();
        self.fail_uncommittable_appends();
        // A follower may have left the ISR, and must then stop serving consumers.
        state.fire_watchers();
        if self.pending_alter_partition().is_some() {
            context.queue_alter_partition(state.id);
        }
    }

    /// Kafka's maybeShrinkIsr and maybeExpandIsr: queues an AlterPartition if the ISR should
    /// change. The controller makes the change.
    pub(super) fn maybe_shrink_or_expand_isr(&self) {
        let (state, context) = (&self.state, &self.state.context);
        let propose = |leader: &mut Leader, registration: &PartitionRegistration| {
            leader.propose_isr(
                registration,
                (state.id, state.high_watermark.get()),
                context,
            )
        };
        if state.as_leader(propose) == Some(true) {
            context.queue_alter_partition(state.id);
        }
    }

    pub(super) fn fail_uncommittable_appends(&self) {
        let state = &self.state;
        let status = |leader: &mut Leader, registration: &PartitionRegistration| {
            let may_be_fenced = leader.may_be_fenced(&state.context);
            (may_be_fenced, leader.can_commit(registration))
        };
        match state.as_leader(status) {
            Some((true, _)) => state.fail_all_waiters(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Some((_, false)) => state.fail_waiters(|acks| {
                (acks != Acks::Leader).then_some(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND)
            }),
            _ => {}
        }
    }

    /// Time is counted in ticks, so that a leader that was frozen does not blame its followers.
    pub(crate) fn tick(&self, now: Instant) {
        let is_marking = self.is_replicated() && self.log_manager.mark_high_watermark(&self.log());
        let state = &self.state;
        let tick = |leader: &mut Leader, registration: &PartitionRegistration| {
            leader.tick(
                (state.id, &registration.isr),
                state.durable.get(),
                self.log_end_offset(),
            );
            if leader.should_resign(registration, &state.context) {
                state.context.queue_alter_partition(state.id);
            }
        };
        // So that the work here does not ask for another.
        state.wants_tick.set(true);
        if state.as_leader(tick).is_some() {
            // A follower that was joining may have fallen behind.
            state.maybe_advance_high_watermark();
            self.on_liveness_change();
            let is_late = |acks| matches!(acks, Acks::All(deadline) if deadline <= now);
            state.fail_waiters(|acks| is_late(acks).then_some(ErrorCode::REQUEST_TIMED_OUT));
        }
        state.wants_tick.set(false);
        let is_busy = |leader: &Leader, registration: &PartitionRegistration| {
            let end = self.log_end_offset();
            state.durable.get() < end || state.has_waiters() || !leader.is_idle(registration, end)
        };
        if is_marking || state.read_leader(is_busy) == Some(true) {
            state.request_tick();
        }
    }

    /// Checks the ISR and the waiting appends again, after a change in which brokers are active or
    /// reachable.
    pub(crate) fn on_liveness_change(&self) {
        self.maybe_shrink_or_expand_isr();
        self.fail_uncommittable_appends();
        self.state.changed.notify();
        if self.state.context.is_isolated.get() {
            self.state.fire_watchers();
        }
    }

    pub(crate) fn is_being_reassigned(&self) -> bool {
        self.state.registration.borrow().reassignment.is_some()
    }

    pub(crate) fn is_replicated(&self) -> bool {
        self.state.registration.borrow().replicas.len() > 1
    }

    /// The leader epoch, if this replica is the leader.
    pub(crate) fn leader_epoch_if_leader(&self) -> Option<LeaderEpoch> {
        let epoch = |leader: &Leader, registration: &PartitionRegistration| {
            (!leader.may_be_fenced(&self.state.context)).then_some(registration.leader_epoch)
        };
        self.state.read_leader(epoch)?
    }

    /// For a leader: how many replicas are missing from the ISR, and whether it is under the
    /// minimum.
    pub(crate) fn under_replication(&self) -> Option<(usize, bool)> {
        self.state.read_leader(|leader, registration| {
            let missing = registration
                .replicas
                .iter()
                .filter(|it| registration.is_out_of_sync(**it))
                .count();
            (missing, !leader.can_commit(registration))
        })
    }

    pub(crate) fn pending_alter_partition(&self) -> Option<AlterPartition> {
        let (node, registration) = (self.state.context.node, self.state.registration.borrow());
        let should_resign =
            |it: &Leader, _: &_| it.should_resign(&registration, &self.state.context);
        let is_listed_online = !registration.offline.contains(&node);
        let has_metadata_v2 = self.state.context.knows_unclean_epochs.get();
        (self.state.is_shortened)
            .update(|it| it && has_metadata_v2 && registration.is_complete(node));
        let leader_epoch = registration.leader_epoch;
        // A sole replica stays the leader, so that its clients hear of the storage error.
        if !self.is_replicated() || self.is_repairing.get() {
            None
        } else if self.is_damaged() {
            (is_listed_online || registration.is_complete(node)).then_some(AlterPartition::Damaged)
        } else if self.log_manager.has_failed()
            || self.state.read_leader(should_resign) == Some(true)
        {
            is_listed_online.then_some(AlterPartition::Failed)
        } else if self.state.is_shortened.get() {
            Some(AlterPartition::LossAccepted)
        } else if registration.leader.is_none() {
            let log_offsets = self.log_offsets();
            Some(AlterPartition::Candidate {
                leader_epoch,
                log_offsets,
            })
        // Only once: if the resulting election goes against this replica, so would the next.
        } else if self.state.truncation_refused_in.get() == Some((leader_epoch, leader_epoch)) {
            Some(AlterPartition::LeaderLacksCommitted { leader_epoch })
        } else {
            let members = self.state.read_leader(|it, _| it.proposal.clone())??;
            let partition_epoch = registration.partition_epoch;
            Some(AlterPartition::Isr {
                partition_epoch,
                members,
            })
        }
    }
}
