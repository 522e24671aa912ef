//! Giving a replica to another shard, and taking one. Only its state moves, and no record.

use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;

use super::ReplicaManager;
use crate::io::{sleep, spawn, timeout};
use crate::log::LogId;
use crate::metrics::{self, Counter};
use crate::replica::{Replica, ReplicaHandoff};
use crate::shard::barrier::PAUSE_MAX;

const IDLE_RECHECK: Duration = Duration::from_micros(250);

async fn until(condition: impl Fn() -> bool) -> Option<()> {
    let wait = async {
        while !condition() {
            sleep(IDLE_RECHECK).await;
        }
    };
    timeout(PAUSE_MAX, wait).await
}

/// Only its shard's list and the caller have it, so no task is at work on it.
fn is_unshared(replica: &Rc<Replica>) -> bool {
    Rc::strong_count(replica) == 2
}

impl ReplicaManager {
    /// Syncs the replica, if it is here, so that little is left to do while clients wait.
    /// `None` if it could not be released now.
    pub(crate) async fn prepare_handoff(&self, id: LogId) -> Option<()> {
        if let Ok(replica) = self.get(id) {
            timeout(10 * PAUSE_MAX, replica.sync()).await?.ok()?;
            until(|| is_unshared(&replica) && !replica.awaits_controller()).await?;
        }
        Some(())
    }

    /// `None` if it stays here.
    pub(crate) async fn release(&self, id: LogId) -> Option<ReplicaHandoff> {
        let replica = self.get(id).ok()?;
        let is_free = || is_unshared(&replica) && !self.appends.has_waiting_for(id);
        until(is_free).await?;
        timeout(PAUSE_MAX, replica.sync()).await?.ok()?;
        until(|| is_free() && replica.is_idle()).await?;
        // A task of its own, since a manifest must not be abandoned while it is being replaced.
        let ((saved, outcome), saver) = (oneshot::channel(), replica.clone());
        spawn(async move { _ = saved.send(saver.save().await) });
        timeout(PAUSE_MAX, outcome).await?.ok()?.ok()?;
        // Retention or a follower's response may have come between.
        let handoff = is_free().then(|| replica.pack())??;
        self.replicas.borrow_mut().remove(&id);
        self.has_given_away.set(true);
        Some(handoff)
    }

    pub(crate) fn adopt(&self, id: LogId, handoff: ReplicaHandoff) {
        let replica = Replica::unpack(handoff, self.log_manager.clone(), self.context.clone());
        self.replicas.borrow_mut().insert(id, replica);
        metrics::add(Counter::PartitionsMoved, 1);
    }
}
