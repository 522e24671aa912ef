//! The text that `/metrics` serves.

use std::collections::BTreeMap;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::clients::{Instance, Points};
use super::stages::{BUCKETS, Histogram, STAGE_NAMES};
use super::traffic::Traffic;
use super::{Counter, Gauge, Sample};
use crate::wire::{BrokerId, ErrorCode};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) struct TopicMetrics {
    pub(crate) name: String,
    pub(crate) traffic: Traffic,
    pub(crate) log_bytes: u64,
}

pub(crate) struct GroupLag {
    pub(crate) records: i64,
    /// The age of the oldest record that has not been consumed, if known.
    pub(crate) ms: Option<i64>,
}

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
    pub(crate) lags: BTreeMap<(String, String), GroupLag>,
    pub(crate) partitions_moving: u64,
    pub(crate) remote_bytes: u64,
    pub(crate) restore_point_age_seconds: Option<u64>,
    pub(crate) is_controller: bool,
    pub(crate) topics: Vec<TopicMetrics>,
    pub(crate) follower_lags: BTreeMap<BrokerId, i64>,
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

fn register_errors(registry: &mut Registry, samples: &[Sample]) {
    let mut errors = BTreeMap::<_, u64>::new();
    for (key, count) in samples.iter().flat_map(|it| &it.errors) {
        *errors.entry(*key).or_default() += count;
    }
    let errors = errors.into_iter().map(|((api, code), count)| {
        (
            vec![
                ("api", api.to_owned()),
                ("error", ErrorCode(code).to_string()),
            ],
            ConstCounter::new(count),
        )
    });
    registry.register(
        "request_errors",
        "Errors in replies, one for each partition or other item that has one",
        Family(MetricType::Counter, errors.collect()),
    );
}

fn register_topics(registry: &mut Registry, topics: &[TopicMetrics]) {
    let label = |topic: &TopicMetrics| vec![("topic", topic.name.clone())];
    let mut counter = |name, help, value: fn(&Traffic) -> u64| {
        let counters = topics
            .iter()
            .map(|it| (label(it), ConstCounter::new(value(&it.traffic))));
        registry.register(name, help, Family(MetricType::Counter, counters.collect()));
    };
    counter(
        "topic_produced_records",
        "Records that producers appended, counted on the leader",
        |it| it.produced_records,
    );
    counter(
        "topic_produced_bytes",
        "Bytes that producers appended, counted on the leader",
        |it| it.produced_bytes,
    );
    counter(
        "topic_fetched_bytes",
        "Record bytes in Fetch replies",
        |it| it.fetched_bytes,
    );
    counter(
        "topic_errors",
        "Errors in Produce and Fetch replies",
        |it| it.errors,
    );
    let sizes = topics
        .iter()
        .map(|it| (label(it), ConstGauge::new(it.log_bytes as i64)));
    registry.register(
        "topic_log_bytes",
        "Bytes in the topic's replicas on this node",
        Family(MetricType::Gauge, sizes.collect()),
    );
}

fn register_lags(registry: &mut Registry, node: &NodeMetrics) {
    let labels = |(group, topic): &(String, String)| {
        vec![("group", group.clone()), ("topic", topic.clone())]
    };
    let records = node
        .lags
        .iter()
        .map(|(key, lag)| (labels(key), ConstGauge::new(lag.records)));
    registry.register(
        "group_lag",
        "Records after the group's commits that are still in the log; its coordinator reports it",
        Family(MetricType::Gauge, records.collect()),
    );
    let times = node
        .lags
        .iter()
        .filter_map(|(key, lag)| Some((labels(key), ConstGauge::new(lag.ms? as f64 / 1e3))));
    registry.register(
        "group_lag_seconds",
        "Age of the oldest record that the group has yet to commit",
        Family(MetricType::Gauge, times.collect()),
    );
    let followers = node
        .follower_lags
        .iter()
        .map(|(id, lag)| (vec![("follower", id.to_string())], ConstGauge::new(*lag)));
    registry.register(
        "follower_lag_records",
        "Records of the partitions led here that another node has yet to store",
        Family(MetricType::Gauge, followers.collect()),
    );
}

fn register_node(registry: &mut Registry, node: NodeMetrics) {
    let build = (
        vec![("version", env!("CARGO_PKG_VERSION").to_owned())],
        ConstGauge::new(1),
    );
    registry.register(
        "build_info",
        "The version of this node, in the label",
        Family(MetricType::Gauge, vec![build]),
    );
    let age = node
        .restore_point_age_seconds
        .map(|it| (Vec::new(), ConstGauge::new(it as i64)));
    registry.register(
        "restore_point_age_seconds",
        "How much a restore from object storage would lose",
        Family(MetricType::Gauge, Vec::from_iter(age)),
    );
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
        (
            "partitions_moving",
            "Partitions of the cluster that are being reassigned",
            Some(node.partitions_moving),
        ),
        (
            "remote_bytes",
            "Bytes of the cluster's records in object storage",
            Some(node.remote_bytes),
        ),
        (
            "controller_active",
            "1 on the node that is the controller",
            Some(node.is_controller.into()),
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
}

/// `samples` are in shard order. Returns the content type and the text.
pub(crate) fn render(
    samples: &[Sample],
    node: NodeMetrics,
    as_open_metrics: bool,
) -> (&'static str, String) {
    let mut registry = Registry::with_prefix("ringmill");
    register_shards(&mut registry, samples);
    register_errors(&mut registry, samples);
    register_topics(&mut registry, &node.topics);
    register_lags(&mut registry, &node);
    register_node(&mut registry, node);
    let mut out = String::new();
    let (content_type, written) = match as_open_metrics {
        true => (OPEN_METRICS, text::encode(&mut out, &registry)),
        false => (
            PROMETHEUS_TEXT,
            prometheus_text::encode(&mut out, &registry),
        ),
    };
    written.expect("a String accepts every write");
    (content_type, out)
}
