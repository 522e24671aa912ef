//! Opening, updating and removing replicas as the metadata assigns them.
//!
//! Roles change at once. Directories take time to create and remove, so that work is queued.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::{PARTITIONS_AT_ONCE, ReplicaManager};
use crate::io::{StoreAddress, yield_now};
use crate::log::{Assigned, Log, LogId, Policy, layout};
use crate::metadata::{Image, MetadataVersion, PARTITIONS_PER_YIELD};
use crate::replica::{self, PartitionRegistration, Replica, ReplicaState};
use crate::shard::{TopicView, View};

/// A topic that is created meanwhile waits for this many directories at most.
const CREATED_AT_ONCE: usize = if cfg!(test) { 2 } else { 128 };

/// Logs that a shard is about to open, with their observers.
#[derive(Default)]
pub(crate) struct Opening {
    pub(crate) logs: Vec<Assigned>,
    states: Vec<Rc<ReplicaState>>,
}

/// The directories that do not match the metadata yet. Each has the version that changed it.
#[derive(Default)]
pub(super) struct Backlog {
    /// The newest that the replicas have, which the shard may not route by yet.
    view: Arc<View>,
    to_create: BTreeMap<LogId, u64>,
    creation_order: BTreeSet<(u64, LogId)>,
    /// Those of `to_create` that a request has asked for.
    missed: BTreeSet<LogId>,
    to_remove: Vec<(u64, Rc<Replica>)>,
    /// The first and last version since the last checkpoint that moved a replica to another node.
    moved_away_in: Option<(u64, u64)>,
}

impl Backlog {
    /// For a replica that is not there. True if it is about to be.
    pub(super) fn note_miss(&mut self, id: LogId) -> bool {
        let is_queued = self.to_create.contains_key(&id);
        if is_queued {
            self.missed.insert(id);
        }
        is_queued
    }

    fn dequeue(&mut self, id: LogId) {
        if let Some(queued_in) = self.to_create.remove(&id) {
            self.creation_order.remove(&(queued_in, id));
        }
        self.missed.remove(&id);
    }

    fn note_moved_away(&mut self, version: u64) {
        self.moved_away_in.get_or_insert((version, version)).1 = version;
    }

    fn versions(&self) -> BTreeSet<u64> {
        let first_from = |from| {
            let id = LogId {
                topic: crate::wire::Uuid::ZERO,
                partition: 0,
            };
            self.creation_order
                .range((from, id)..)
                .next()
                .map(|it| it.0)
        };
        std::iter::successors(first_from(0), |version| first_from(version + 1))
            .chain(self.to_remove.iter().map(|it| it.0))
            .chain(self.moved_away_in.into_iter().flat_map(|(a, b)| [a, b]))
            .collect()
    }
}

fn policy(topic: &TopicView, id: LogId) -> Policy {
    replica::policy(&topic.config, id, topic.topic.is_internal())
}

impl ReplicaManager {
    /// Lets the leaders know which nodes may join an ISR, and where their objects are.
    pub(crate) fn note_brokers(&self, image: &Image) {
        (self.context.knows_unclean_epochs).set(image.metadata_version >= MetadataVersion::V2);
        let settings = &self.node.settings;
        let store = settings.remote_url.clone().map(|url| StoreAddress {
            url,
            endpoint: settings.remote_endpoint.clone(),
        });
        self.log_manager
            .remote
            .configure(store, image.remote.clone());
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

    pub(in crate::shard) fn set_view(&self, view: Arc<View>) {
        self.backlog.borrow_mut().view = view;
    }

    /// Gives the replicas that stay their new settings and roles, and queues those that come or go.
    /// True if there are any. `settle` is called before other tasks can see a change.
    pub(crate) async fn update(&self, view: &Arc<View>, settle: impl Fn()) -> bool {
        let (earlier, version) = (self.metadata.view(), view.image.version);
        let (mut has_queued, mut visited) = (false, 0);
        self.set_view(view.clone());
        self.note_brokers(&view.image);
        for (before, after) in view.changes_since(&earlier) {
            if visited >= PARTITIONS_PER_YIELD {
                visited = 0;
                settle();
                yield_now().await;
            }
            visited += after.or(before).map_or(0, |it| it.topic.partitions.len());
            for (shard, (id, _)) in before.iter().flat_map(|it| it.placed()) {
                let has_moved_away = view.has_moved_away(id);
                // Should it come back, neither journal nor checkpoint may speak of its old log.
                if has_moved_away && (shard == self.shard || self.has_given_away.get()) {
                    let backlog = &mut *self.backlog.borrow_mut();
                    backlog.note_moved_away(version);
                    backlog.dequeue(id);
                    has_queued = true;
                }
                if (has_moved_away || view.image.deleted.contains_key(&id.topic))
                    && let Some(replica) = { self.replicas.borrow_mut().remove(&id) }
                {
                    replica.retire(has_moved_away);
                    self.backlog.borrow_mut().to_remove.push((version, replica));
                    has_queued = true;
                }
            }
            let Some(topic) = after else { continue };
            for (id, registration) in topic.owned_by(self.shard) {
                if let Ok(replica) = self.get(id) {
                    replica.set_policy(policy(topic, id));
                    replica.apply_registration(registration);
                } else if before.is_none_or(|it| it.route(id.partition).is_err()) {
                    let backlog = &mut *self.backlog.borrow_mut();
                    if let Some(queued_in) = backlog.to_create.insert(id, version) {
                        backlog.creation_order.remove(&(queued_in, id));
                    }
                    backlog.creation_order.insert((version, id));
                    has_queued = true;
                }
            }
        }
        settle();
        has_queued
    }

    fn prepare(
        &self,
        opening: &mut Opening,
        topic: &TopicView,
        (id, registration): (LogId, &PartitionRegistration),
    ) {
        let state = ReplicaState::new(id, self.context.clone(), registration.clone());
        opening.logs.push(Assigned {
            id,
            dir_name: layout::partition_dir_name(&topic.topic.name, id.partition),
            policy: policy(topic, id),
            observer: state.clone(),
        });
        opening.states.push(state);
    }

    /// For recovery: every partition that `view` gives this shard.
    pub(crate) fn assigned(&self, view: &View) -> Opening {
        let mut opening = Opening::default();
        for topic in view.topics() {
            (topic.owned_by(self.shard)).for_each(|it| self.prepare(&mut opening, topic, it));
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

    /// Creates some of the logs that were queued up to `version`, newest first. Every shard must
    /// have removed what it had queued by then, since a directory's name may be used again.
    /// Returns the versions that still have work queued.
    pub(crate) async fn create_queued(&self, version: u64) -> BTreeSet<u64> {
        let (view, batch) = {
            let backlog = self.backlog.borrow();
            let due = (backlog.creation_order.iter().rev()).filter(|it| it.0 <= version);
            let batch = Vec::from_iter(due.take(CREATED_AT_ONCE).copied());
            (backlog.view.clone(), batch)
        };
        let mut opening = Opening::default();
        for (_, id) in &batch {
            if let Some((topic, registration)) = view.owned(*id, self.shard) {
                self.prepare(&mut opening, topic, (*id, registration));
            }
        }
        let logs = match opening.logs.is_empty() {
            true => Vec::new(),
            false => self.log_manager.create(&opening.logs).await,
        };
        self.take_up(opening, logs);
        let backlog = &mut *self.backlog.borrow_mut();
        for (queued_in, id) in batch {
            if backlog.to_create.get(&id) == Some(&queued_in) {
                backlog.dequeue(id);
            }
        }
        backlog.versions()
    }

    /// The metadata may have changed while the logs were being created.
    fn take_up(&self, opening: Opening, logs: Vec<Rc<Log>>) {
        let view = self.backlog.borrow().view.clone();
        for ((assigned, state), log) in opening.logs.iter().zip(opening.states).zip(logs) {
            let (id, owned) = (assigned.id, view.owned(assigned.id, self.shard));
            owned.inspect(|(_, registration)| state.set_first_registration(registration));
            let replica = Replica::open(self.log_manager.clone(), log, state);
            let backlog = &mut *self.backlog.borrow_mut();
            if let Some((topic, _)) = owned {
                replica.set_policy(policy(topic, id));
                if backlog.missed.contains(&id) {
                    replica.note_refusal();
                }
                self.replicas.borrow_mut().insert(id, replica);
                backlog.dequeue(id);
            } else {
                let has_moved = view.with_id(id.topic).is_ok();
                replica.retire(has_moved);
                // The version that queued it is not finished until its directory is gone.
                let queued_in = backlog.to_create.get(&id).copied();
                backlog.to_remove.push((queued_in.unwrap_or(0), replica));
                if has_moved {
                    backlog.note_moved_away(view.image.version);
                }
            }
        }
    }

    /// False if a directory is still there.
    pub(crate) async fn remove_queued(&self) -> bool {
        let (obsolete, any_moved) = {
            let backlog = &mut *self.backlog.borrow_mut();
            let obsolete = std::mem::take(&mut backlog.to_remove);
            (obsolete, backlog.moved_away_in.take().is_some())
        };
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
        all_removed && (!any_moved || self.log_manager.checkpoint().await.is_ok())
    }
}
