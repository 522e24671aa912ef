//! The text that `/metrics` serves.

use std::collections::BTreeMap;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::clients::{Instance, Points};
use super::stages::{BUCKETS, Histogram, STAGE_NAMES};
use super::{Counter, Gauge, Sample};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Metrics of the node as a whole.
pub(crate) struct NodeMetrics {
    pub(crate) resident_bytes: Option<u64>,
    pub(crate) memory_budget_bytes: u64,
    /// Each pool's name, the bytes borrowed from it, and its limit.
    pub(crate) memory_pools: Vec<(&'static str, [usize; 2])>,
    /// Each counted limit's name, how much of it is used, and its value.
    pub(crate) limits: Vec<(&'static str, [usize; 2])>,
    /// The size of the data directory's filesystem, and what is free of it.
    pub(crate) disk_bytes: Option<(u64, u64)>,
    pub(crate) nodes: u64,
    pub(crate) nodes_active: u64,
    pub(crate) partitions_leaderless: u64,
    /// Consumer lag, by group and topic.
    pub(crate) lags: BTreeMap<(String, String), i64>,
    pub(crate) clients: Vec<(Instance, Points)>,
}

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Family<M>(MetricType, Vec<(Labels, M)>);

impl<M: EncodeMetric> EncodeMetric for Family<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        (self.1.iter())
            .try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        self.0
    }
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let bound = |bucket| match bucket + 1 {
            BUCKETS => f64::INFINITY,
            _ => f64::from(1 << bucket) / 1e6,
        };
        let buckets: Vec<_> = (0..BUCKETS).map(bound).zip(self.counts).collect();
        let (sum, count) = (self.sum_nanos as f64 / 1e9, self.counts.iter().sum());
        encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

fn by_shard<M>(kind: MetricType, samples: &[Sample], metric: impl Fn(&Sample) -> M) -> Family<M> {
    let labelled =
        |(shard, sample): (usize, _)| (vec![("shard", shard.to_string())], metric(sample));
    Family(kind, samples.iter().enumerate().map(labelled).collect())
}

fn register_shards(registry: &mut Registry, samples: &[Sample]) {
    for (index, (name, help)) in Counter::ALL.iter().enumerate() {
        let family = by_shard(MetricType::Counter, samples, |it| {
            ConstCounter::new(it.counters[index])
        });
        registry.register(*name, *help, family);
    }
    for (index, (name, help)) in Gauge::ALL.iter().enumerate() {
        let family = by_shard(MetricType::Gauge, samples, |it| {
            ConstGauge::new(it.gauges[index] as i64)
        });
        registry.register(*name, *help, family);
    }
    let cpu = by_shard(MetricType::Counter, samples, |it| {
        ConstCounter::new(it.cpu_time.as_secs_f64())
    });
    registry.register(
        "cpu_seconds",
        "CPU time of the shard's thread; its rate is the load",
        cpu,
    );

    let (mut stages, mut requests) = (Vec::new(), BTreeMap::new());
    for (shard, sample) in samples.iter().enumerate() {
        for (name, histogram) in STAGE_NAMES.iter().zip(sample.stages) {
            stages.push((
                vec![("shard", shard.to_string()), ("stage", name.to_string())],
                histogram,
            ));
        }
        for (api, histogram) in &sample.requests {
            requests
                .entry(*api)
                .or_insert(Histogram::EMPTY)
                .add(histogram);
        }
    }
    registry.register(
        "produce_stage_seconds",
        "Time that Produce requests spend in each stage: socket, mesh, disk, replication and reply",
        Family(MetricType::Histogram, stages),
    );
    let requests = requests
        .into_iter()
        .map(|(api, it)| (vec![("api", api.to_owned())], it));
    registry.register(
        "request_seconds",
        "Time from a request's first bytes until its reply is ready, with any wait that it asked for",
        Family(MetricType::Histogram, requests.collect()),
    );
}

fn register_node(registry: &mut Registry, node: NodeMetrics) {
    let (disk_total, disk_free) = node.disk_bytes.unzip();
    for (name, help, value) in [
        (
            "resident_bytes",
            "Resident memory of the process",
            node.resident_bytes,
        ),
        (
            "memory_budget_bytes",
            "What --memory allows",
            Some(node.memory_budget_bytes),
        ),
        (
            "disk_total_bytes",
            "Size of the data directory's filesystem",
            disk_total,
        ),
        (
            "disk_free_bytes",
            "What the broker could still write there",
            disk_free,
        ),
        ("nodes", "Nodes registered in the cluster", Some(node.nodes)),
        (
            "nodes_active",
            "Nodes of the cluster that serve",
            Some(node.nodes_active),
        ),
        (
            "partitions_leaderless",
            "Partitions of the cluster that have no leader",
            Some(node.partitions_leaderless),
        ),
    ] {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
    }
    let pool_gauges = [
        (
            "memory_pool_used_bytes",
            "What the shards have borrowed from each memory pool",
        ),
        (
            "memory_pool_limit_bytes",
            "The limit of each memory pool, which follows from --memory",
        ),
    ];
    let limit_gauges = [
        ("limit_used", "How much of each counted limit is in use"),
        ("limit_max", "The value of each counted limit"),
    ];
    for (label, pair, values) in [
        ("pool", pool_gauges, node.memory_pools),
        ("limit", limit_gauges, node.limits),
    ] {
        for (index, (name, help)) in pair.into_iter().enumerate() {
            let gauge = |(of, counts): &(&str, [usize; 2])| {
                (
                    vec![(label, (*of).to_owned())],
                    ConstGauge::new(counts[index] as i64),
                )
            };
            registry.register(
                name,
                help,
                Family(MetricType::Gauge, values.iter().map(gauge).collect()),
            );
        }
    }
    let pushed = node.clients.into_iter().flat_map(|(instance, points)| {
        points.into_iter().map(move |((name, attributes), value)| {
            let Instance {
                user,
                client_id,
                id,
            } = instance.clone();
            let labels = vec![
                ("name", name),
                ("attributes", attributes),
                ("user", user),
                ("client_id", client_id),
                ("client_instance_id", id),
            ];
            (labels, ConstGauge::new(value))
        })
    });
    registry.register(
        "client_metric",
        "The latest values that clients have pushed to this node, if subscribed to",
        Family(MetricType::Gauge, pushed.collect()),
    );
    let lags = node.lags.into_iter().map(|((group, topic), lag)| {
        (
            vec![("group", group), ("topic", topic)],
            ConstGauge::new(lag),
        )
    });
    registry.register(
        "group_lag",
        "Records after the group's commits that are still in the log; its coordinator reports it",
        Family(MetricType::Gauge, lags.collect()),
    );
}

/// `samples` are in shard order.
pub(crate) fn render(samples: &[Sample], node: NodeMetrics) -> String {
    let mut registry = Registry::with_prefix("ringmill");
    register_shards(&mut registry, samples);
    register_node(&mut registry, node);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a String accepts every write");
    text
}
