//! Ends each window of traffic, and reports the node's load to the controller's balancer.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use super::BrokerServer;
use crate::controller::{DiskUse, LoadReport, PartitionLoad};
use crate::io::{now, sleep};
use crate::metrics::traffic::ByPartition;

const WINDOW: Duration = Duration::from_secs(2);
/// In one report. The others count as empty and idle.
const PARTITIONS_MAX: usize = 10_000;
/// A partition's traffic ranks like the bytes that it makes in this time.
const RANKED_SECONDS: u64 = 3600;

impl BrokerServer {
    pub(super) async fn report_load(self: Rc<Self>) {
        let (mut unreported, mut since) = (ByPartition::default(), now());
        loop {
            let (ended, view) = (self.shard.start_traffic_window().await, self.shard.view());
            let (interval, is_alone) = (view.rebalance.interval, view.image.brokers.len() <= 1);
            drop(view);
            if is_alone {
                (unreported, since) = (ByPartition::default(), now());
            } else {
                ended
                    .into_iter()
                    .for_each(|(key, it)| *unreported.entry(key).or_default() += it);
                if now() - since >= interval {
                    let elapsed = now() - std::mem::replace(&mut since, now());
                    self.member().report_load(
                        self.load_report(std::mem::take(&mut unreported), elapsed)
                            .await,
                    );
                }
            }
            sleep(WINDOW.min(interval)).await;
        }
    }

    async fn load_report(&self, traffic: ByPartition, elapsed: Duration) -> LoadReport {
        let rate = |bytes: u64| (bytes as f64 / elapsed.as_secs_f64()) as u64;
        let led = self
            .shard
            .replica_sizes()
            .await
            .filter(|(_, bytes, leads)| *leads && *bytes > 0);
        let mut partitions = Vec::from_iter(led.map(|(id, bytes, _)| {
            let traffic = traffic
                .get(&(id.topic, id.partition))
                .copied()
                .unwrap_or_default();
            (
                id,
                PartitionLoad {
                    bytes,
                    produce_rate: rate(traffic.produced_bytes),
                    fetch_rate: rate(traffic.fetched_bytes),
                },
            )
        }));
        if partitions.len() > PARTITIONS_MAX {
            partitions.select_nth_unstable_by_key(PARTITIONS_MAX, |(_, it)| {
                Reverse(it.bytes + (it.produce_rate + it.fetch_rate) * RANKED_SECONDS)
            });
            partitions.truncate(PARTITIONS_MAX);
        }
        let space = self.shard.disk_space().await.ok();
        LoadReport {
            disk: space.map(|it| DiskUse {
                // Writes stop where the reserve begins.
                used_bytes: it
                    .total_bytes
                    .saturating_sub(it.usable_bytes.min(self.shard.spare_bytes())),
                total_bytes: it.total_bytes,
            }),
            partitions: partitions.into_iter().collect(),
        }
    }
}
