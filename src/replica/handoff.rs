//! A replica on its way to another shard. It keeps its role and its leader epoch.

use std::rc::Rc;

use super::producer::guard::UnknownProducerGuard;
use super::replication::follower::Follower;
use super::replication::leader::Leader;
use super::state::Role;
use super::txn::verifier::TxnVerifier;
use super::{PartitionRegistration, Replica, ReplicaContext, ReplicaState};
use crate::log::{LogError, LogHandoff, LogManager};
use crate::wire::Offset;

pub(crate) struct ReplicaHandoff {
    log: LogHandoff,
    registration: PartitionRegistration,
    role: PackedRole,
    work: u64,
}

enum PackedRole {
    /// The leader probes its followers again, over its new shard's connections.
    Leader {
        epoch_start: Offset,
        sessions: u64,
        producer_guard: UnknownProducerGuard,
        verifier: TxnVerifier,
    },
    Follower(Follower),
}

impl Replica {
    /// Syncs all that has been appended into the segments.
    pub(crate) async fn sync(&self) -> Result<(), LogError> {
        self.log_manager.sync(&self.log()).await
    }

    pub(crate) async fn save(&self) -> Result<(), LogError> {
        self.log_manager.save(&self.log()).await
    }

    /// Whether this is a leader that waits for the controller: it has a pending ISR change, or is
    /// fenced.
    pub(crate) fn awaits_controller(&self) -> bool {
        self.state
            .as_leader(|it, _| it.proposal.is_some() || it.is_fenced)
            == Some(true)
    }

    /// Whether the replica has no waiters and no operation in progress.
    pub(crate) fn is_idle(&self) -> bool {
        let state = &self.state;
        !self.awaits_controller()
            && !self.is_repairing.get()
            && !state.is_saving_aborts.get()
            && !state.has_waiters()
    }

    /// Releases the replica from this shard. `None` unless it is at rest, and unchanged since
    /// [`Replica::save`].
    pub(crate) fn pack(&self) -> Option<ReplicaHandoff> {
        let log = self
            .is_idle()
            .then(|| self.log_manager.release(&self.log()))??;
        let role = match self.state.role.replace(Role::Follower(Follower::default())) {
            Role::Follower(follower) => PackedRole::Follower(follower.dequeued()),
            Role::Leader(leader) => PackedRole::Leader {
                epoch_start: leader.epoch_start,
                sessions: leader.sessions,
                producer_guard: leader.producer_guard,
                verifier: leader.verifier,
            },
        };
        Some(ReplicaHandoff {
            log,
            registration: self.state.registration.borrow().clone(),
            role,
            work: self.work.get(),
        })
    }

    pub(crate) fn unpack(
        handoff: ReplicaHandoff,
        log_manager: Rc<LogManager>,
        context: Rc<ReplicaContext>,
    ) -> Rc<Self> {
        let state = ReplicaState::new(handoff.log.id(), context, handoff.registration);
        let log = log_manager.adopt(handoff.log, state.clone());
        state.role.replace(match handoff.role {
            PackedRole::Follower(follower) => Role::Follower(follower),
            PackedRole::Leader {
                epoch_start,
                sessions,
                producer_guard,
                verifier,
            } => {
                let mut leader = Leader::new(epoch_start);
                (leader.sessions, leader.producer_guard, leader.verifier) =
                    (sessions, producer_guard, verifier);
                Role::Leader(leader)
            }
        });
        let replica = Self::open(log_manager, log, state.clone());
        replica.work.set(handoff.work);
        state.queue_response();
        // A pending AlterPartition was queued on the old shard, so queue it again here.
        if replica.pending_alter_partition().is_some() {
            state.context.queue_alter_partition(state.id);
        }
        replica
    }
}
