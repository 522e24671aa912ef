//! Keeping every shard, and the partitions that it owns, in step with the metadata.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::replicas::PARTITIONS_AT_ONCE;
use super::{Shard, View};
use crate::log::{Assigned, Log, LogId, layout};
use crate::metadata::Image;
use crate::replica::{self, Replica, ReplicaState};

/// Logs that a shard is about to open, with their observers.
#[derive(Default)]
pub(super) struct Opening {
    pub(super) logs: Vec<Assigned>,
    states: Vec<Rc<ReplicaState>>,
}

fn log_changes(before: &Image, after: &Image) {
    for broker in after.brokers.values().filter(|_| after.brokers.len() > 1) {
        if before.state_of(broker.id) != broker.state {
            tracing::info!(node = broker.id, state = ?broker.state, "a node changed state");
        }
    }
}

impl Shard {
    pub(super) fn next_view(&self, image: Arc<Image>) -> Arc<View> {
        Arc::new((self.view()).next(image, self.settings(), self.node.shards.len()))
    }

    /// Runs on the first shard until the node closes. It skips versions when it falls behind.
    pub(super) async fn follow_metadata(self: Rc<Self>) {
        let (member, mut is_clean) = (self.member(), true);
        loop {
            let version = self.view().image.version;
            let image = member.image_from(version + 1).await;
            let mut unsynced = self.unsynced.lock().await;
            let view = self.next_view(image);
            let Some(unsynced) = &mut *unsynced else {
                return;
            };
            if let Err(error) = view.list_unsynced(unsynced).await {
                return member.fail(error.to_string());
            }
            log_changes(&self.view().image, &view.image);
            // Until every shard has removed them, deleted topics stay listed for the next start.
            is_clean &= self.publish(view.clone()).await;
            member.note_adopted(view.image.version, is_clean);
        }
    }

    pub(super) async fn follow_controller(self: Rc<Self>) {
        loop {
            let id = self.member().controller_id();
            if let Some(node) = id.filter(|_| self.view().image.brokers.len() > 1) {
                tracing::info!(node, "following a controller");
            }
            self.on_all(async move |shard| shard.controller_id.set(id))
                .await;
            self.member().until_controller_is_not(id).await;
        }
    }

    /// Brings every shard to `view`. No shard routes by it until all have its partitions.
    /// False if the directory of a partition that is gone is still there.
    async fn publish(self: &Rc<Self>, view: Arc<View>) -> bool {
        let (first, second) = (view.clone(), view.clone());
        let removed = self.on_all(async move |shard| {
            shard.update_partitions(&first);
            shard.remove_obsolete(&first).await
        });
        let is_clean = !removed.await.contains(&false);
        self.on_all(async move |shard| {
            let opening = shard.missing(&second);
            if !opening.logs.is_empty() {
                let logs = shard.log_manager.create(&opening.logs).await;
                shard.take_over(opening, logs);
            }
        })
        .await;
        self.adopt_everywhere(view).await;
        is_clean
    }

    fn update_partitions(self: &Rc<Self>, view: &View) {
        self.note_brokers(&view.image);
        for topic in view.changed_since(&self.view()) {
            for (id, registration) in topic.owned_by(self.id) {
                if let Ok(partition) = self.partition(id) {
                    partition.set_policy(replica::policy(
                        &topic.config,
                        id,
                        topic.topic.is_internal(),
                    ));
                    partition.assign(registration);
                }
            }
        }
        // Before anything can append to a partition that now follows.
        self.update_slices();
    }

    /// The partitions that `view` adds to this shard.
    pub(super) fn missing(&self, view: &View) -> Opening {
        let mut opening = Opening::default();
        for topic in view.changed_since(&self.view()) {
            let owned = topic.owned_by(self.id);
            for (id, registration) in owned.filter(|(id, _)| self.partition(*id).is_err()) {
                let state = ReplicaState::new(id, self.context.clone(), registration.clone());
                opening.logs.push(Assigned {
                    id,
                    dir_name: layout::partition_dir_name(&topic.topic.name, id.partition),
                    policy: replica::policy(&topic.config, id, topic.topic.is_internal()),
                    observer: state.clone(),
                });
                opening.states.push(state);
            }
        }
        opening
    }

    pub(super) fn take_over(&self, opening: Opening, logs: Vec<Rc<Log>>) {
        let mut partitions = self.partitions.borrow_mut();
        for ((assigned, state), log) in opening.logs.iter().zip(opening.states).zip(logs) {
            partitions.insert(
                assigned.id,
                Replica::open(self.log_manager.clone(), log, state),
            );
        }
    }

    pub(super) async fn adopt_everywhere(self: &Rc<Self>, view: Arc<View>) {
        self.on_all(async move |shard| {
            let before = shard.view.replace(Rc::new(view));
            shard.view_changed.notify();
            shard.update_replication();
            shard.forget_deleted_topics(&before.image);
            shard.update_slices();
        })
        .await;
    }

    /// False if a directory is still there.
    async fn remove_obsolete(&self, view: &View) -> bool {
        let is_obsolete = |id: &LogId, _: &mut _| {
            view.image.deleted.contains_key(&id.topic) || view.has_moved_away(*id)
        };
        let obsolete: Vec<_> = (self.partitions.borrow_mut().extract_if(is_obsolete)).collect();
        let moved = obsolete.iter().filter(|(id, _)| view.has_moved_away(*id));
        let any_moved = moved.map(|(_, partition)| partition.resign()).count() > 0;
        let remove = async |(_, partition): (_, Rc<Replica>)| {
            partition
                .remove()
                .await
                .inspect_err(|error| tracing::error!(%error, "cannot remove a partition"))
                .is_ok()
        };
        let removals = stream::iter(obsolete)
            .map(remove)
            .buffer_unordered(PARTITIONS_AT_ONCE);
        let all_removed = removals.fold(true, async |all, it| all && it).await;
        // Should one come back, neither journal nor checkpoint may speak of its old log.
        let any_moved = any_moved || (self.has_given_away.get() && view.gives_up_any(&self.view()));
        all_removed && (!any_moved || self.log_manager.checkpoint().await.is_ok())
    }
}
