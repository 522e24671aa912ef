//! A replica on its way to another shard. It keeps its role and its leader epoch.

use std::rc::Rc;

use super::producer::guard::Wariness;
use super::replication::follower::Follower;
use super::replication::leader::Leader;
use super::state::Role;
use super::txn::verifier::Gate;
use super::{Leadership, Ledger, Partition, Surroundings};
use crate::log::{LogError, Released, Store};

pub(crate) struct Parcel {
    log: Released,
    leadership: Leadership,
    role: PackedRole,
    work: u64,
}

enum PackedRole {
    /// It probes its followers anew, on its new shard's connections.
    Leader {
        epoch_start: i64,
        sessions: u64,
        wariness: Wariness,
        gate: Gate,
    },
    Follower(Follower),
}

impl Partition {
    /// Syncs all that has been appended into the segments.
    pub(crate) async fn sync(&self) -> Result<(), LogError> {
        self.store.sync(&self.log()).await
    }

    pub(crate) async fn save(&self) -> Result<(), LogError> {
        self.store.save(&self.log()).await
    }

    /// Whether it is a leader that waits for the controller's word.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.ledger
            .as_leader(|it, _| it.proposal.is_some() || it.is_deposed)
            == Some(true)
    }

    /// Whether nobody waits for it, and it waits for nobody.
    pub(crate) fn is_at_rest(&self) -> bool {
        let ledger = &self.ledger;
        !self.is_in_doubt()
            && !self.is_mending.get()
            && !ledger.is_filing.get()
            && !ledger.has_waiters()
    }

    /// `None` unless it is at rest, and as it was at [`Partition::save`]. Else this is its end here.
    pub(crate) fn pack(&self) -> Option<Parcel> {
        let log = self
            .is_at_rest()
            .then(|| self.store.release(&self.log()))??;
        let role = match self
            .ledger
            .role
            .replace(Role::Follower(Follower::default()))
        {
            Role::Follower(follower) => PackedRole::Follower(follower.out_of_queue()),
            Role::Leader(leader) => PackedRole::Leader {
                epoch_start: leader.epoch_start,
                sessions: leader.sessions,
                wariness: leader.wariness,
                gate: leader.gate,
            },
        };
        Some(Parcel {
            log,
            leadership: self.ledger.leadership.borrow().clone(),
            role,
            work: self.work.get(),
        })
    }

    pub(crate) fn unpack(parcel: Parcel, store: Rc<Store>, around: Rc<Surroundings>) -> Rc<Self> {
        let ledger = Ledger::new(parcel.log.id(), around, parcel.leadership);
        let log = store.adopt(parcel.log, ledger.clone());
        ledger.role.replace(match parcel.role {
            PackedRole::Follower(follower) => Role::Follower(follower),
            PackedRole::Leader {
                epoch_start,
                sessions,
                wariness,
                gate,
            } => {
                let mut leader = Leader::new(epoch_start);
                (leader.sessions, leader.wariness, leader.gate) = (sessions, wariness, gate);
                Role::Leader(leader)
            }
        });
        let partition = Self::open(store, log, ledger.clone());
        partition.work.set(parcel.work);
        ledger.owe_echo();
        // Its report, if it has one, was listed on the other shard.
        if partition.report().is_some() {
            ledger.around.want_report(ledger.id);
        }
        partition
    }
}
