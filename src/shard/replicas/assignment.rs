//! Opening, updating and removing replicas as the metadata assigns them.

use std::rc::Rc;

use futures_util::{StreamExt, stream};

use super::{PARTITIONS_AT_ONCE, ReplicaManager};
use crate::log::{Assigned, Log, LogId, layout};
use crate::metadata::{Image, MetadataVersion};
use crate::replica::{self, Replica, ReplicaState};
use crate::shard::View;

/// Logs that a shard is about to open, with their observers.
#[derive(Default)]
pub(crate) struct Opening {
    pub(crate) logs: Vec<Assigned>,
    states: Vec<Rc<ReplicaState>>,
}

impl ReplicaManager {
    /// Lets the leaders know which nodes may join an ISR.
    pub(crate) fn note_brokers(&self, image: &Image) {
        (self.context.knows_unclean_epochs).set(image.metadata_version >= MetadataVersion::V2);
        let mut has_changed = false;
        for broker in image.brokers.values() {
            let broker_epoch = broker.is_active().then_some(broker.broker_epoch);
            has_changed |= self
                .context
                .peer_queue(broker.id)
                .active_broker_epoch
                .replace(broker_epoch)
                != broker_epoch;
        }
        if has_changed {
            self.for_each(Replica::on_liveness_change);
        }
    }

    /// Gives the replicas that stay their new settings and roles.
    pub(crate) fn update(&self, view: &View) {
        self.note_brokers(&view.image);
        for topic in view.changed_since(&self.metadata.view()) {
            for (id, registration) in topic.owned_by(self.shard) {
                if let Ok(replica) = self.get(id) {
                    replica.set_policy(replica::policy(
                        &topic.config,
                        id,
                        topic.topic.is_internal(),
                    ));
                    replica.apply_registration(registration);
                }
            }
        }
    }

    /// The partitions that `view` adds to this shard.
    pub(crate) fn missing(&self, view: &View) -> Opening {
        let mut opening = Opening::default();
        for topic in view.changed_since(&self.metadata.view()) {
            let owned = topic.owned_by(self.shard);
            for (id, registration) in owned.filter(|(id, _)| self.get(*id).is_err()) {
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

    pub(crate) fn add(&self, opening: Opening, logs: Vec<Rc<Log>>) {
        let mut replicas = self.replicas.borrow_mut();
        for ((assigned, state), log) in opening.logs.iter().zip(opening.states).zip(logs) {
            replicas.insert(
                assigned.id,
                Replica::open(self.log_manager.clone(), log, state),
            );
        }
    }

    /// False if a directory is still there.
    pub(crate) async fn remove_obsolete(&self, view: &View) -> bool {
        let is_obsolete = |id: &LogId, _: &mut _| {
            view.image.deleted.contains_key(&id.topic) || view.has_moved_away(*id)
        };
        let obsolete: Vec<_> = (self.replicas.borrow_mut().extract_if(is_obsolete)).collect();
        let moved = obsolete.iter().filter(|(id, _)| view.has_moved_away(*id));
        let any_moved = moved.map(|(_, replica)| replica.resign()).count() > 0;
        let remove = async |(_, replica): (_, Rc<Replica>)| {
            replica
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
        let any_moved =
            any_moved || (self.has_given_away.get() && view.gives_up_any(&self.metadata.view()));
        all_removed && (!any_moved || self.log_manager.checkpoint().await.is_ok())
    }
}
