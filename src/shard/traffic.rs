//! Collecting the shards' counts of traffic, and the sizes of their replicas.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, PoisonError};

use super::{ReplicaManager, Shard};
use crate::io::{now, now_ms, yield_now};
use crate::log::LogId;
use crate::metadata::INTERNAL_TOPICS;
use crate::metrics::history::Point;
use crate::metrics::traffic::{ByPartition, NodeTraffic, ShardTraffic, Traffic};
use crate::metrics::{TopicMetrics, produce_latencies};
use crate::wire::BrokerId;

/// Topics beyond this many, in the order of their names, have no metrics of their own.
const TOPICS_MAX: usize = 10_000;

impl Shard {
    pub(crate) fn traffic(&self) -> &ShardTraffic {
        &self.replicas.context().traffic
    }

    pub(crate) fn node_traffic(&self) -> MutexGuard<'_, NodeTraffic> {
        self.node
            .traffic
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Brings [`Self::node_traffic`] up to date.
    pub(crate) async fn collect_traffic(&self) {
        for counts in self
            .mesh
            .ask_all(async |shard: Rc<Self>| shard.traffic().take())
            .await
        {
            self.node_traffic().add(counts);
            yield_now().await;
        }
    }

    /// Returns the traffic of the window that has ended.
    pub(crate) async fn start_traffic_window(&self) -> ByPartition {
        self.collect_traffic().await;
        let latencies = self
            .mesh
            .ask_all(async |_: Rc<Self>| produce_latencies())
            .await;
        let latencies = std::array::from_fn(|bucket| latencies.iter().map(|it| it[bucket]).sum());
        let (view, mut traffic) = (self.view(), self.node_traffic());
        // Not in each window, since a node may have very many idle topics.
        if traffic.topics.len() > view.image.topics.len() * 2 {
            traffic.topics.retain(|id, _| view.with_id(*id).is_ok());
        }
        let ended = traffic.start_window(now()).partitions.clone();
        self.node
            .has_traffic
            .store(ended.values().any(|it| it.rank().0 > 0), Relaxed);
        let internal = INTERNAL_TOPICS.map(|name| view.image.topic_ids.get(name));
        let of_users = ended
            .iter()
            .filter(|((topic, _), _)| !internal.contains(&Some(topic)));
        let Traffic {
            produced_records,
            produced_bytes,
            fetched_bytes,
            ..
        } = of_users.fold(Traffic::default(), |sum, it| sum + *it.1);
        let active_nodes = view
            .image
            .brokers
            .values()
            .filter(|it| it.is_active())
            .map(|it| it.id)
            .collect();
        traffic.history.add(
            Point {
                to_ms: now_ms(),
                produced_records,
                produced_bytes,
                fetched_bytes,
                active_nodes,
                ..Point::default()
            },
            latencies,
        );
        ended
    }

    /// Each replica on this node with its bytes, and whether it leads.
    pub(crate) async fn replica_sizes(&self) -> impl Iterator<Item = (LogId, u64, bool)> {
        let sizes = async |replicas: Rc<ReplicaManager>| replicas.sizes().await;
        self.mesh.ask_all(sizes).await.into_iter().flatten()
    }

    /// For the topics that have a replica on this node, or have had traffic here.
    pub(crate) async fn topic_metrics(&self) -> Vec<TopicMetrics> {
        self.collect_traffic().await;
        let mut sizes = BTreeMap::new();
        for (id, bytes, _) in self.replica_sizes().await {
            *sizes.entry(id.topic).or_default() += bytes;
        }
        let (view, traffic) = (self.view(), self.node_traffic());
        let known = view
            .image
            .topic_ids
            .iter()
            .filter(|(_, id)| sizes.contains_key(*id) || traffic.topics.contains_key(*id));
        let metrics = known.take(TOPICS_MAX).map(|(name, id)| TopicMetrics {
            name: name.clone(),
            traffic: traffic.topics.get(id).copied().unwrap_or_default(),
            log_bytes: sizes.get(id).copied().unwrap_or(0),
        });
        metrics.collect()
    }

    /// By node, the records of the partitions led here that it has yet to store.
    pub(crate) async fn follower_lags(&self) -> BTreeMap<BrokerId, i64> {
        let mut total = BTreeMap::new();
        let lags = async |replicas: Rc<ReplicaManager>| replicas.follower_lags();
        for (node, lag) in self.mesh.ask_all(lags).await.into_iter().flatten() {
            *total.entry(node).or_default() += lag;
        }
        total
    }
}
