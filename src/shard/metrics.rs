//! What the shards tell about themselves, for metrics and the console.

use std::rc::Rc;

use super::Shard;
use crate::coordinator::{group, txn};
use crate::io::operations_in_flight;
use crate::metrics::{Counter, Gauge, ReplicaSample, Sample};

/// How many of a shard's replicas are listed.
const REPLICAS_LISTED_MAX: usize = 256;

impl Shard {
    /// Every shard's figures, in order.
    pub(crate) async fn sample_all(self: &Rc<Self>) -> Vec<Sample> {
        self.on_all(async |shard| shard.sample()).await
    }

    /// On all shards.
    pub(crate) async fn count_damaged(self: &Rc<Self>) -> usize {
        let count = async |shard: Rc<Self>| {
            (shard.partitions.borrow().values())
                .filter(|it| it.is_damaged())
                .count()
        };
        self.on_all(count).await.into_iter().sum()
    }

    fn sample(&self) -> Sample {
        let mut sample = Sample::of_this_shard();
        sample.set_counter(
            Counter::Stalls,
            self.node.shards[self.id.index()].liveness.stalls(),
        );
        let (mut offline, mut led, mut under_replicated, mut under_min_isr) = (0, 0, 0, 0);
        let partitions = self.partitions.borrow();
        for partition in partitions.values() {
            offline += usize::from(!partition.is_writable());
            if let Some((missing, is_refusing)) = partition.shortfall() {
                led += 1;
                under_replicated += usize::from(missing > 0);
                under_min_isr += usize::from(is_refusing);
            }
        }
        let sizes = partitions.values().filter_map(|it| it.size_bytes().ok());
        for (gauge, value) in [
            (Gauge::Partitions, partitions.len()),
            (Gauge::PartitionsOffline, offline),
            (Gauge::PartitionsLed, led),
            (Gauge::PartitionsUnderReplicated, under_replicated),
            (Gauge::PartitionsUnderMinIsr, under_min_isr),
            (Gauge::LogBytes, sizes.sum::<u64>() as usize),
            (Gauge::DiskFull, self.is_disk_full().into()),
            (Gauge::SplicedHeldBytes, self.splicer.held_bytes()),
            (Gauge::Connections, self.connections.count()),
            (Gauge::FetchSessions, self.fetch_sessions.count()),
            (
                Gauge::Groups,
                self.groups.sum(group::GroupCoordinator::group_count),
            ),
            (Gauge::GroupMemoryBytes, self.groups.memory.used()),
            (
                Gauge::TransactionalIds,
                self.transactions.sum(txn::TxnCoordinator::id_count),
            ),
            (
                Gauge::TransactionsOpen,
                self.transactions.sum(txn::TxnCoordinator::open_count),
            ),
            (Gauge::TailCacheBytes, self.log_manager.tail_cache_bytes()),
            (Gauge::RequestMemoryBytes, self.memory.requests.used()),
            (Gauge::ReplyMemoryBytes, self.memory.replies.used()),
            (Gauge::RequestsWaiting, self.memory.requests.waiting_count()),
            (Gauge::AppendsWaiting, self.waiting_appends.count()),
            (Gauge::MeshWaiting, self.mesh.waiting_count()),
            (Gauge::DiskOperations, operations_in_flight()),
        ] {
            sample.set_gauge(gauge, value);
        }
        sample
    }

    /// In shard order, without those of the internal topics.
    pub(crate) async fn list_replicas(self: &Rc<Self>) -> Vec<Vec<ReplicaSample>> {
        self.on_all(async |shard| {
            let (view, partitions) = (shard.view(), shard.partitions.borrow());
            let listed = partitions.iter().filter_map(|(id, partition)| {
                let topic = &view.with_id(id.topic).ok()?.topic;
                (!topic.is_internal()).then(|| ReplicaSample {
                    topic: topic.name.clone(),
                    partition: id.partition,
                    leads: partition.leads_in().is_some(),
                    end_offset: partition.next_offset(),
                })
            });
            listed.take(REPLICAS_LISTED_MAX).collect()
        })
        .await
    }
}
