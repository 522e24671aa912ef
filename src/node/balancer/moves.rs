//! Moving a partition to another shard, in step on all shards.

use std::rc::Rc;
use std::sync::Arc;

use crate::io::timeout;
use crate::log::LogId;
use crate::node::BrokerServer;
use crate::shard::barrier::PAUSE_MAX;
use crate::shard::{ReplicaManager, Shard, ShardId};

impl BrokerServer {
    /// False if it stays where it is.
    pub(crate) async fn move_partition(&self, id: LogId, to: ShardId) -> bool {
        if !self.all_agree(async move |it| prepare(&it, id).await).await {
            return false;
        }
        let metadata_lock = self.unsynced.lock().await;
        let (view, mesh) = (self.shard.view(), &self.shard.mesh);
        let is_movable = (view.with_id(id.topic)).is_ok_and(|it| !it.topic.is_internal());
        let from = view.route_of(id).ok().map(|route| route.shard);
        let Some(from) = from.filter(|from| *from != to && is_movable && metadata_lock.is_some())
        else {
            return false;
        };
        let mut handoff = None;
        if (self.all_agree(async move |it| stop_sending(&it, id, from).await)).await {
            let release = async move |owner: Rc<ReplicaManager>| owner.release(id).await;
            handoff = mesh.ask(from, 0, release).await;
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
            let adopt = async move |owner: Rc<ReplicaManager>| owner.adopt(id, handoff);
            mesh.ask(to, 0, adopt).await;
            (self.adopt_everywhere(Arc::new(view.with_move(id, to)))).await;
        }
        (self.on_shards(async |shard| shard.barrier.hold_back(None))).await;
        has_moved
    }

    async fn all_agree(
        &self,
        step: impl AsyncFnOnce(Rc<Shard>) -> Option<()> + Clone + Send + 'static,
    ) -> bool {
        !self.on_shards(step).await.contains(&None)
    }
}

/// Holds nobody back, finds most obstacles, and leaves little to sync.
async fn prepare(shard: &Shard, id: LogId) -> Option<()> {
    if shard.replicas.log_manager().has_failed() || shard.is_disk_full() {
        return None;
    }
    timeout(PAUSE_MAX, shard.barrier.earlier_ended()).await?;
    shard.replicas.prepare_handoff(id).await
}

/// Returns once `owner` has taken all that this shard sent for the partition.
async fn stop_sending(shard: &Shard, id: LogId, owner: ShardId) -> Option<()> {
    shard.barrier.hold_back(Some(id));
    timeout(PAUSE_MAX, shard.barrier.earlier_ended()).await?;
    shard
        .mesh
        .ask(owner, 0, async |_: Rc<ReplicaManager>| ())
        .await;
    (!shard.replicas.log_manager().has_failed()).then_some(())
}
