//! What this shard's replicas show in the metrics, and to the balancer.

use std::collections::BTreeMap;

use super::ReplicaManager;
use crate::io::yield_now;
use crate::log::LogId;
use crate::metadata::PARTITIONS_PER_YIELD;
use crate::metrics::{Gauge, ReplicaSample, Sample};
use crate::shard::balance::{CANDIDATES_MAX, Load, MEMORY_ROUNDS};
use crate::wire::BrokerId;

/// How many of a shard's replicas are listed.
const REPLICAS_LISTED_MAX: usize = 256;

impl ReplicaManager {
    pub(in crate::shard) fn add_gauges(&self, sample: &mut Sample) {
        let (mut offline, mut led, mut under_replicated, mut under_min_isr) = (0, 0, 0, 0);
        let replicas = self.replicas.borrow();
        for replica in replicas.values() {
            offline += usize::from(!replica.is_writable());
            if let Some((missing, is_refusing)) = replica.under_replication() {
                led += 1;
                under_replicated += usize::from(missing > 0);
                under_min_isr += usize::from(is_refusing);
            }
        }
        let sizes = replicas.values().filter_map(|it| it.size_bytes().ok());
        for (gauge, value) in [
            (Gauge::Partitions, replicas.len()),
            (Gauge::PartitionsOffline, offline),
            (Gauge::PartitionsLed, led),
            (Gauge::PartitionsUnderReplicated, under_replicated),
            (Gauge::PartitionsUnderMinIsr, under_min_isr),
            (Gauge::LogBytes, sizes.sum::<u64>() as usize),
            (
                Gauge::RemoteLagBytes,
                replicas
                    .values()
                    .filter_map(|it| it.bytes_to_upload())
                    .sum::<u64>() as usize,
            ),
            (Gauge::TailCacheBytes, self.log_manager.tail_cache_bytes()),
            (Gauge::AppendsWaiting, self.appends.waiting_count()),
        ] {
            sample.add_to_gauge(gauge, value);
        }
    }

    /// Each replica with its bytes, and whether it leads.
    pub(in crate::shard) async fn sizes(&self) -> Vec<(LogId, u64, bool)> {
        let (ids, mut sizes) = (
            Vec::from_iter(self.replicas.borrow().keys().copied()),
            Vec::new(),
        );
        for ids in ids.chunks(PARTITIONS_PER_YIELD) {
            sizes.extend(ids.iter().filter_map(|id| {
                let replica = self.replicas.borrow().get(id)?.clone();
                Some((
                    *id,
                    replica.size_bytes().ok()?,
                    replica.leader_epoch_if_leader().is_some(),
                ))
            }));
            yield_now().await;
        }
        sizes
    }

    pub(in crate::shard) fn follower_lags(&self) -> BTreeMap<BrokerId, i64> {
        let mut lags = BTreeMap::new();
        for replica in self.replicas.borrow().values() {
            replica.for_each_follower_lag(|node, lag| *lags.entry(node).or_default() += lag);
        }
        lags
    }

    pub(in crate::shard) fn count_damaged(&self) -> usize {
        (self.replicas.borrow().values())
            .filter(|it| it.is_damaged())
            .count()
    }

    /// Without those of the internal topics.
    pub(in crate::shard) fn list(&self) -> Vec<ReplicaSample> {
        let (view, replicas) = (self.metadata.view(), self.replicas.borrow());
        let listed = replicas.iter().filter_map(|(id, replica)| {
            let topic = &view.with_id(id.topic).ok()?.topic;
            (!topic.is_internal()).then(|| ReplicaSample {
                topic: topic.name.clone(),
                partition: id.partition,
                leads: replica.leader_epoch_if_leader().is_some(),
                end_offset: replica.log_end_offset().0,
            })
        });
        listed.take(REPLICAS_LISTED_MAX).collect()
    }

    /// Also lets the replicas' past work fade.
    pub(in crate::shard) fn measure_load(&self) -> Load {
        let (view, mut load) = (self.metadata.view(), Load::default());
        for (id, replica) in self.replicas.borrow().iter() {
            let work = replica.work.get();
            if work > 0 {
                replica.work.set(work - work.div_ceil(MEMORY_ROUNDS));
                load.total += work;
                // A coordinator lives beside its partition, and cannot move.
                if view
                    .with_id(id.topic)
                    .is_ok_and(|it| !it.topic.is_internal())
                {
                    load.movable.push((work, *id));
                }
            }
        }
        if load.movable.len() > CANDIDATES_MAX {
            load.movable
                .select_nth_unstable_by(CANDIDATES_MAX, |a, b| b.cmp(a));
            load.movable.truncate(CANDIDATES_MAX);
        }
        load
    }
}
