//! What the shards tell about themselves, for metrics and the console.

use std::rc::Rc;

use super::{ReplicaManager, Shard};
use crate::auth::{ACLS_MAX, QUOTAS_MAX, USERS_MAX};
use crate::io::operations_in_flight;
use crate::io::system::thread_cpu_time;
use crate::metrics::{Counter, Gauge, ReplicaSample, Sample};

impl Shard {
    /// Every shard's metrics, in order.
    pub(crate) async fn sample_all(&self) -> Vec<Sample> {
        self.mesh
            .ask_all(async |shard: Rc<Self>| sample(&shard))
            .await
    }

    /// Each with its label in the metrics, how much is used, and its value.
    pub(crate) fn counted_limits(&self) -> Vec<(&'static str, [usize; 2])> {
        let (image, limits) = (&self.view().image, &self.node.limits);
        vec![
            (
                "connections",
                [self.node.connection_count(), self.connections_max().0],
            ),
            (
                "replicas",
                [image.replicas_on(self.node_id()), limits.partitions],
            ),
            (
                "partitions",
                [image.partition_count, image.partitions_max()],
            ),
            ("users", [image.security.users.len(), USERS_MAX]),
            ("acls", [image.security.acls.count(), ACLS_MAX]),
            ("quotas", [image.security.quota_count(), QUOTAS_MAX]),
        ]
    }

    /// On all shards.
    pub(crate) async fn count_damaged(&self) -> usize {
        let count = async |replicas: Rc<ReplicaManager>| replicas.count_damaged();
        self.mesh.ask_all(count).await.into_iter().sum()
    }

    /// In shard order, without those of the internal topics.
    pub(crate) async fn list_replicas(&self) -> Vec<Vec<ReplicaSample>> {
        let list = async |replicas: Rc<ReplicaManager>| replicas.list();
        self.mesh.ask_all(list).await
    }
}

fn sample(shard: &Shard) -> Sample {
    let (mut sample, memory) = (Sample::of_this_shard(thread_cpu_time()), &shard.memory);
    let stalls = shard.node.shards[shard.id.index()].liveness.stalls();
    sample.set_counter(Counter::Stalls, stalls);
    shard.replicas.add_gauges(&mut sample);
    shard.coordinators.add_gauges(&mut sample);
    shard.share_partitions.add_gauges(&mut sample);
    for (gauge, value) in [
        (
            Gauge::RemoteFailing,
            shard.own_remote_trouble().is_some().into(),
        ),
        (Gauge::DiskFull, shard.is_disk_full().into()),
        (Gauge::SplicedHeldBytes, shard.splicer.held_bytes()),
        (Gauge::Connections, shard.connections.count()),
        (Gauge::FetchSessions, shard.fetch_sessions.count()),
        (
            Gauge::RequestMemoryBytes,
            memory.for_requests().map(|it| it.used()).sum(),
        ),
        (
            Gauge::ReplyMemoryBytes,
            memory.replies.used() + memory.large_replies.used() + memory.fetch_sessions.used(),
        ),
        (
            Gauge::RequestsWaiting,
            memory.for_requests().map(|it| it.waiting_count()).sum(),
        ),
        (Gauge::MeshWaiting, shard.mesh.waiting_count()),
        (Gauge::DiskOperations, operations_in_flight()),
    ] {
        sample.add_to_gauge(gauge, value);
    }
    sample
}
