//! Keeping every shard, and the replicas that it owns, in step with the metadata.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::BrokerServer;
use crate::io::timeout;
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
        let member = self.member();
        loop {
            let next_version = self.shard.view().image.version + 1;
            let image = member.image_from(next_version).await;
            let mut unsynced = self.unsynced.lock().await;
            let view = self.next_view(image);
            let Some(unsynced) = &mut *unsynced else {
                return;
            };
            if let Err(error) = unsynced.list(&self.shard.view(), &view).await {
                return member.fail(error.to_string());
            }
            log_changes(&self.shard.view().image, &view.image);
            let version = view.image.version;
            if self.update_replicas(view.clone()).await {
                member.note_unfinished(next_version..=version);
                self.backlog_grew.notify();
                // Clients usually see a topic only once it has its logs. But a failover must not
                // wait for thousands of them.
                timeout(
                    self.shard.node.limits.directory_wait,
                    member.until_finished(version),
                )
                .await;
            }
            self.adopt_everywhere(view).await;
            member.note_published(version);
        }
    }

    /// True if a shard has queued directories to create or remove.
    async fn update_replicas(&self, view: Arc<View>) -> bool {
        let has_queued = self.on_shards(async move |shard| {
            // Before anything can append to a replica that now follows.
            let settle = || shard.coordinators.update();
            shard.replicas.update(&view, settle).await
        });
        has_queued.await.contains(&true)
    }

    /// Creates and removes the directories that the shards have queued, until the node closes.
    pub(super) async fn work_off_backlog(self: Rc<Self>) {
        let member = self.member();
        loop {
            (self
                .backlog_grew
                .until(|| member.last_unfinished().is_some()))
            .await;
            let _lock = self.backlog_lock.lock().await;
            let Some(version) = member.last_unfinished().filter(|_| !self.is_closing.get()) else {
                return;
            };
            let removed = self.on_shards(async |shard| shard.replicas.remove_queued().await);
            let is_clean = !removed.await.contains(&false);
            let left = self.on_shards(async move |shard| {
                let left = shard.replicas.create_queued(version).await;
                shard.coordinators.update();
                left
            });
            let left = BTreeSet::from_iter(left.await.into_iter().flatten());
            member.note_finished(|it| it <= version && !left.contains(&it), is_clean);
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

    pub(super) async fn adopt_everywhere(&self, view: Arc<View>) {
        self.on_shards(async move |shard| shard.set_view(view))
            .await;
    }
}
