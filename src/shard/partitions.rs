//! The partitions that a shard owns: keeping them in step with the metadata,
//! and reaching them from other shards.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::mesh::ByShard;
use super::{Route, Shard, TopicView, View};
use crate::log::{Assigned, Log, LogId, layout};
use crate::partition::{self, Ledger, Partition};
use crate::wire::ErrorCode;

/// How many of one request's partitions a shard works on side by side.
const PARTITIONS_AT_ONCE: usize = 16;

/// Logs that a shard is about to open, with what it takes to lead them.
#[derive(Default)]
pub(super) struct Opening {
    pub(super) logs: Vec<Assigned>,
    ledgers: Vec<Rc<Ledger>>,
}

fn leader_epoch(topic: &TopicView, id: LogId) -> i32 {
    topic.topic.partitions[id.partition as usize].leader_epoch
}

impl Shard {
    pub(super) fn partition(&self, id: LogId) -> Result<Rc<Partition>, ErrorCode> {
        self.partitions
            .borrow()
            .get(&id)
            .cloned()
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// Updates the partitions that `view` changes, and lists those that it adds.
    pub(super) fn compare(&self, view: &View) -> Opening {
        let mut opening = Opening::default();
        for topic in view.changed_since(&self.view()) {
            for id in topic.owned_by(self.id) {
                let policy = partition::policy(&topic.config, id);
                if let Ok(partition) = self.partition(id) {
                    partition.update(policy, leader_epoch(topic, id));
                    continue;
                }
                let ledger = Ledger::new(self.producer_quota.clone(), leader_epoch(topic, id));
                let dir_name = layout::partition_dir_name(&topic.topic.name, id.partition);
                opening.logs.push(Assigned {
                    id,
                    dir_name,
                    policy,
                    observer: ledger.clone(),
                });
                opening.ledgers.push(ledger);
            }
        }
        opening
    }

    pub(super) fn lead(&self, opening: Opening, logs: Vec<Rc<Log>>) {
        let mut partitions = self.partitions.borrow_mut();
        for ((assigned, ledger), log) in opening.logs.iter().zip(opening.ledgers).zip(logs) {
            partitions.insert(
                assigned.id,
                Rc::new(Partition::lead(self.store.clone(), log, ledger)),
            );
        }
    }

    /// Brings every shard to `view`. No shard routes by it until all have its partitions.
    pub(super) async fn publish(self: &Rc<Self>, view: Arc<View>) {
        if !view.image.deleted.is_empty() {
            let view = view.clone();
            let removed = self
                .on_all(async move |shard| shard.remove_deleted(&view).await)
                .await;
            self.removal_failed
                .update(|failed| failed || removed.contains(&false));
        }
        let with_new = view.clone();
        self.on_all(async move |shard| {
            let opening = shard.compare(&with_new);
            if !opening.logs.is_empty() {
                let logs = shard.store.create(&opening.logs).await;
                shard.lead(opening, logs);
            }
        })
        .await;
        self.adopt_everywhere(view).await;
    }

    pub(super) async fn adopt_everywhere(self: &Rc<Self>, view: Arc<View>) {
        self.on_all(async move |shard| {
            *shard.view.borrow_mut() = Rc::new(view);
            shard.update_groups();
        })
        .await;
    }

    /// False if a directory is still there.
    async fn remove_deleted(&self, view: &View) -> bool {
        let is_deleted = |id: &LogId, _: &mut _| view.image.deleted.contains(&id.topic);
        let deleted: Vec<_> = self
            .partitions
            .borrow_mut()
            .extract_if(is_deleted)
            .collect();
        let remove = async |(_, partition): (_, Rc<Partition>)| {
            partition
                .remove()
                .await
                .inspect_err(|error| tracing::error!(%error, "cannot remove a deleted partition"))
                .is_ok()
        };
        let removals = stream::iter(deleted)
            .map(remove)
            .buffer_unordered(PARTITIONS_AT_ONCE);
        removals
            .fold(true, async |all, removed| all && removed)
            .await
    }

    /// Runs `work` for each item on the shard that owns its partition. The results are in the items' order.
    pub(crate) async fn on_partitions<I: Send + 'static, T: Send + 'static>(
        self: &Rc<Self>,
        items: Vec<Result<(Route, I), ErrorCode>>,
        work: impl AsyncFn(&Partition, I) -> Result<T, ErrorCode> + Clone + Send + 'static,
    ) -> Vec<Result<T, ErrorCode>> {
        let mut results = Vec::with_capacity(items.len());
        let routed = items.into_iter().enumerate().filter_map(|(slot, item)| {
            results.push(Err(item.as_ref().err().copied().unwrap_or_default()));
            item.ok()
                .map(|(route, item)| (route.shard, (slot, route.id, item)))
        });
        let calls = routed
            .collect::<ByShard<_>>()
            .0
            .into_iter()
            .map(|(to, items)| {
                let work = work.clone();
                self.ask(to, size_of_val(&items[..]), async move |shard| {
                    let one = async |(slot, id, item)| match shard.partition(id) {
                        Ok(partition) => (slot, work(&partition, item).await),
                        Err(code) => (slot, Err(code)),
                    };
                    stream::iter(items)
                        .map(one)
                        .buffer_unordered(PARTITIONS_AT_ONCE)
                        .collect::<Vec<_>>()
                        .await
                })
            });
        for (slot, result) in join_all(calls).await.into_iter().flatten() {
            results[slot] = result;
        }
        results
    }
}
