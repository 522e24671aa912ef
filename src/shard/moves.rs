//! Moving a partition to another shard, led by the first. Only its state moves, and no record.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Shard, ShardId};
use crate::io::{sleep, spawn, timeout};
use crate::log::LogId;
use crate::metrics::{self, Counter};
use crate::replica::{Replica, ReplicaHandoff};

/// For each step that clients wait through. A partition that is not ready by then stays.
const PAUSE_MAX: Duration = Duration::from_millis(100);
const REST_RECHECK: Duration = Duration::from_micros(250);

impl Shard {
    /// False if it stays where it is.
    pub(crate) async fn move_partition(self: &Rc<Self>, id: LogId, to: ShardId) -> bool {
        // A rehearsal, which holds nobody back, finds most obstacles and leaves little to sync.
        if !self.all_agree(async move |it| it.rehearse(id).await).await {
            return false;
        }
        let metadata_turn = self.unsynced.lock().await;
        let view = self.view();
        let is_movable = view
            .with_id(id.topic)
            .is_ok_and(|it| !it.topic.is_internal());
        let from = view.route_of(id).ok().map(|route| route.shard);
        let Some(from) = from.filter(|from| *from != to && is_movable && metadata_turn.is_some())
        else {
            return false;
        };
        let mut handoff = None;
        if self
            .all_agree(async move |it| it.stop_sending(id, from).await)
            .await
        {
            handoff = self
                .ask(from, 0, async move |owner| owner.send_off(id).await)
                .await;
        }
        let has_moved = handoff.is_some();
        tracing::debug!(
            ?id,
            from = from.0,
            to = to.0,
            has_moved,
            "moving a partition"
        );
        if let Some(handoff) = handoff {
            self.ask(to, 0, async move |owner| owner.take_in(id, handoff))
                .await;
            self.adopt_everywhere(Arc::new(view.with_move(id, to)))
                .await;
        }
        self.on_all(async |shard| shard.barrier.hold_back(None))
            .await;
        has_moved
    }

    async fn all_agree(
        self: &Rc<Self>,
        step: impl AsyncFnOnce(Rc<Self>) -> Option<()> + Clone + Send + 'static,
    ) -> bool {
        !self.on_all(step).await.contains(&None)
    }

    async fn rehearse(&self, id: LogId) -> Option<()> {
        if self.log_manager.has_failed() || self.is_disk_full() {
            return None;
        }
        timeout(PAUSE_MAX, self.barrier.earlier_ended()).await?;
        if let Ok(partition) = self.partition(id) {
            timeout(10 * PAUSE_MAX, partition.sync()).await?.ok()?;
            self.when(|| is_unshared(&partition) && !partition.is_in_doubt())
                .await?;
        }
        Some(())
    }

    async fn when(&self, condition: impl Fn() -> bool) -> Option<()> {
        let wait = async {
            while !condition() {
                sleep(REST_RECHECK).await;
            }
        };
        timeout(PAUSE_MAX, wait).await
    }

    /// Returns once `owner` has taken all that this shard sent for the partition.
    async fn stop_sending(self: &Rc<Self>, id: LogId, owner: ShardId) -> Option<()> {
        self.barrier.hold_back(Some(id));
        timeout(PAUSE_MAX, self.barrier.earlier_ended()).await?;
        self.ask(owner, 0, async |_| ()).await;
        (!self.log_manager.has_failed()).then_some(())
    }

    async fn send_off(&self, id: LogId) -> Option<ReplicaHandoff> {
        let partition = self.partition(id).ok()?;
        let is_free = || is_unshared(&partition) && !self.waiting_appends.has_any_for(id);
        self.when(is_free).await?;
        timeout(PAUSE_MAX, partition.sync()).await?.ok()?;
        self.when(|| is_free() && partition.is_at_rest()).await?;
        // A task of its own, since a manifest must not be abandoned while it is being replaced.
        let ((saved, outcome), saver) = (self.reply_channel(), partition.clone());
        spawn(async move { saved.send(saver.save().await) });
        timeout(PAUSE_MAX, outcome).await??.ok()?;
        // Retention or an echo may have come between.
        let handoff = is_free().then(|| partition.pack())??;
        self.partitions.borrow_mut().remove(&id);
        self.has_given_away.set(true);
        Some(handoff)
    }

    fn take_in(&self, id: LogId, handoff: ReplicaHandoff) {
        let partition = Replica::unpack(handoff, self.log_manager.clone(), self.context.clone());
        self.partitions.borrow_mut().insert(id, partition);
        metrics::add(Counter::PartitionsMoved, 1);
    }
}

/// Only its shard's list and the caller have it, so no task is at work on it.
fn is_unshared(partition: &Rc<Replica>) -> bool {
    Rc::strong_count(partition) == 2
}
