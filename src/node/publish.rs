//! Keeping every shard, and the replicas that it owns, in step with the metadata.

use std::rc::Rc;
use std::sync::Arc;

use super::BrokerServer;
use crate::metadata::Image;
use crate::shard::View;

fn log_changes(before: &Image, after: &Image) {
    for broker in after.brokers.values().filter(|_| after.brokers.len() > 1) {
        if before.state_of(broker.id) != broker.state {
            tracing::info!(node = broker.id.0, state = ?broker.state, "a node changed state");
        }
    }
}

impl BrokerServer {
    pub(super) fn next_view(&self, image: Arc<Image>) -> Arc<View> {
        Arc::new((self.shard.view()).next(
            image,
            self.shard.settings(),
            self.shard.node.shards.len(),
        ))
    }

    /// Runs until the node closes. It skips versions when it falls behind.
    pub(super) async fn follow_metadata(self: Rc<Self>) {
        let (member, mut is_clean) = (self.member(), true);
        loop {
            let version = self.shard.view().image.version;
            let image = member.image_from(version + 1).await;
            let mut unsynced = self.unsynced.lock().await;
            let view = self.next_view(image);
            let Some(unsynced) = &mut *unsynced else {
                return;
            };
            if let Err(error) = unsynced.list(&view).await {
                return member.fail(error.to_string());
            }
            log_changes(&self.shard.view().image, &view.image);
            // Until every shard has removed them, deleted topics stay listed for the next start.
            is_clean &= self.publish(view.clone()).await;
            member.note_published(view.image.version, is_clean);
        }
    }

    pub(super) async fn follow_controller(self: Rc<Self>) {
        loop {
            let id = self.member().controller_id();
            if let Some(node) = id.filter(|_| self.shard.view().image.brokers.len() > 1) {
                tracing::info!(node = node.0, "following a controller");
            }
            self.on_shards(async move |shard| shard.metadata.set_controller_id(id))
                .await;
            self.member().until_controller_is_not(id).await;
        }
    }

    /// Brings every shard to `view`. No shard routes by it until all have its partitions.
    /// False if the directory of a partition that is gone is still there.
    async fn publish(self: &Rc<Self>, view: Arc<View>) -> bool {
        let (first, second) = (view.clone(), view.clone());
        let removed = self.on_shards(async move |shard| {
            shard.replicas.update(&first);
            // Before anything can append to a replica that now follows.
            shard.coordinators.update();
            shard.replicas.remove_obsolete(&first).await
        });
        let is_clean = !removed.await.contains(&false);
        self.on_shards(async move |shard| {
            let opening = shard.replicas.missing(&second);
            if !opening.logs.is_empty() {
                let logs = shard.replicas.log_manager().create(&opening.logs).await;
                shard.replicas.add(opening, logs);
            }
        })
        .await;
        self.adopt_everywhere(view).await;
        is_clean
    }

    pub(super) async fn adopt_everywhere(&self, view: Arc<View>) {
        self.on_shards(async move |shard| shard.set_view(view))
            .await;
    }
}
