//! Taking up the role that the metadata gives a replica, and keeping time in it.

use std::time::Instant;

use super::replication::follower::Follower;
use super::replication::leader::Leader;
use super::state::Role;
use super::{Acks, Leadership, NO_LEADER, Partition, Report};
use crate::io::now_ms;
use crate::metrics::{self, Counter};
use crate::wire::ErrorCode;

impl Partition {
    pub(crate) fn assign(&self, leadership: &Leadership) {
        let ledger = &self.ledger;
        if ledger.leadership.borrow().revision == leadership.revision {
            return;
        }
        let before = ledger.leadership.replace(leadership.clone());
        if (before.leader, before.leader_epoch) != (leadership.leader, leadership.leader_epoch) {
            self.resign();
        }
        self.take_up_role();
    }

    /// Neither leads nor follows, until the next role is taken up.
    pub(crate) fn resign(&self) {
        *self.ledger.role.borrow_mut() = Role::Follower(Follower::default());
        self.ledger.abandon_all(ErrorCode::NOT_LEADER_OR_FOLLOWER);
    }

    /// A replica that is elected while it mends its log leads only once that is done.
    pub(super) fn take_up_role(&self) {
        let (ledger, around) = (&self.ledger, &self.ledger.around);
        let is_elected = ledger.leadership.borrow().leader == around.node;
        if is_elected && !self.is_mending.get() && ledger.as_follower(|_| ()).is_some() {
            let mut leader = Leader::new(self.log().next_offset());
            ledger.epochs.borrow_mut().truncate(leader.epoch_start);
            if around.is_clustered() {
                leader.wariness.begin(now_ms());
            }
            *ledger.role.borrow_mut() = Role::Leader(leader);
            metrics::add(Counter::LeaderElections, 1);
        }
        ledger.as_leader(|leader, leadership| leader.update(ledger.id, leadership, around));
        ledger.commit();
        self.review();
        self.abandon_hopeless();
        // A follower may no longer be in sync, and then serves no consumer.
        ledger.fire_watchers();
        if self.report().is_some() {
            around.want_report(ledger.id);
        }
    }

    pub(super) fn review(&self) {
        let (ledger, around) = (&self.ledger, &self.ledger.around);
        let review = |leader: &mut Leader, leadership: &Leadership| {
            leader.review(leadership, (ledger.id, ledger.high_watermark.get()), around)
        };
        if ledger.as_leader(review) == Some(true) {
            around.want_report(ledger.id);
        }
    }

    pub(super) fn abandon_hopeless(&self) {
        let ledger = &self.ledger;
        let judge = |leader: &mut Leader, leadership: &Leadership| {
            let is_doubtful = leader.is_doubtful(&ledger.around);
            (is_doubtful, leader.can_commit(leadership))
        };
        match ledger.as_leader(judge) {
            Some((true, _)) => ledger.abandon_all(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Some((_, false)) => ledger.abandon(|acks| {
                (acks != Acks::Leader).then_some(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND)
            }),
            _ => {}
        }
    }

    /// Time is counted in ticks, so that a leader that was frozen does not blame its followers.
    pub(crate) fn tick(&self, now: Instant) {
        if self.is_replicated() {
            self.store.mark_high_watermark(&self.log());
        }
        let ledger = &self.ledger;
        let tick = |leader: &mut Leader, leadership: &Leadership| {
            leader.tick(ledger.id, ledger.durable.get(), self.next_offset());
            if leader.should_yield(leadership, &ledger.around) {
                ledger.around.want_report(ledger.id);
            }
        };
        if ledger.as_leader(tick).is_some() {
            self.reconsider();
            let is_late = |acks| matches!(acks, Acks::All(deadline) if deadline <= now);
            ledger.abandon(|acks| is_late(acks).then_some(ErrorCode::REQUEST_TIMED_OUT));
        }
    }

    /// After a change in which nodes are active or can be heard.
    pub(crate) fn reconsider(&self) {
        self.review();
        self.abandon_hopeless();
        self.ledger.changed.notify();
        if self.ledger.around.is_cut_off.get() {
            self.ledger.fire_watchers();
        }
    }

    pub(crate) fn is_replicated(&self) -> bool {
        self.ledger.leadership.borrow().replicas.len() > 1
    }

    /// The epoch in which it leads, if it does.
    pub(crate) fn leads_in(&self) -> Option<i32> {
        let epoch = |leader: &mut Leader, leadership: &Leadership| {
            (!leader.is_doubtful(&self.ledger.around)).then_some(leadership.leader_epoch)
        };
        self.ledger.as_leader(epoch)?
    }

    /// If it leads: how many replicas are missing from the in-sync set, and whether too many are.
    pub(crate) fn shortfall(&self) -> Option<(usize, bool)> {
        self.ledger.as_leader(|leader, leadership| {
            let missing = leadership.replicas.len() - leadership.in_sync.len();
            (missing, !leader.can_commit(leadership))
        })
    }

    pub(crate) fn report(&self) -> Option<Report> {
        let (node, leadership) = (self.ledger.around.node, self.ledger.leadership.borrow());
        let should_yield =
            |it: &mut Leader, _: &_| it.should_yield(&leadership, &self.ledger.around);
        let is_news = !leadership.offline.contains(&node);
        let may_say_more = self.ledger.around.knows_unclean_epochs.get();
        (self.ledger.is_shortened).update(|it| it && may_say_more && leadership.is_complete(node));
        let leader_epoch = leadership.leader_epoch;
        // A sole replica stays the leader, so that its clients hear of the storage error.
        if !self.is_replicated() || self.is_mending.get() {
            None
        } else if self.is_damaged() {
            (is_news || leadership.is_complete(node)).then_some(Report::Damaged)
        } else if self.store.has_failed() || self.ledger.as_leader(should_yield) == Some(true) {
            is_news.then_some(Report::Failed)
        } else if self.ledger.is_shortened.get() {
            Some(Report::Shortened)
        } else if leadership.leader == NO_LEADER {
            let extent = self.extent();
            Some(Report::Candidate {
                leader_epoch,
                extent,
            })
        // Only once: if the election that follows goes against it, so would the next.
        } else if self.ledger.refused_in.get() == Some((leader_epoch, leader_epoch)) {
            Some(Report::LeaderIsShort { leader_epoch })
        } else {
            let members = self.ledger.as_leader(|it, _| it.proposal.clone())??;
            let revision = leadership.revision;
            Some(Report::InSync { revision, members })
        }
    }
}
