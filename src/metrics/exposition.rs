//! The text that `/metrics` serves.

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::{MetricType, counter, gauge};
use prometheus_client::registry::Registry;

use super::stages::{BUCKETS, STAGE_NAMES, Stages};
use super::{Counter, Gauge, Sample};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type ByShard<M> = Family<[(&'static str, usize); 1], M>;

/// Each shard's histograms.
#[derive(Debug)]
struct StageFamily(Vec<Stages>);

impl EncodeMetric for StageFamily {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let bound = |bucket| match bucket + 1 {
            BUCKETS => f64::INFINITY,
            _ => f64::from(1 << bucket) / 1e6,
        };
        for (shard, stages) in self.0.iter().enumerate() {
            for (name, histogram) in STAGE_NAMES.iter().zip(stages) {
                let labels = [("shard", shard.to_string()), ("stage", name.to_string())];
                let buckets: Vec<_> = (0..BUCKETS).map(bound).zip(histogram.counts).collect();
                let (sum, count) = (
                    histogram.sum_nanos as f64 / 1e9,
                    histogram.counts.iter().sum(),
                );
                (encoder.encode_family(&labels)?)
                    .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
            }
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

/// `samples` are in shard order.
pub(crate) fn render(samples: &[Sample]) -> String {
    let mut registry = Registry::with_prefix("ringmill");
    for (index, (name, help)) in Counter::ALL.iter().enumerate() {
        let family = ByShard::<counter::Counter>::default();
        for (shard, sample) in samples.iter().enumerate() {
            family
                .get_or_create(&[("shard", shard)])
                .inc_by(sample.counters[index]);
        }
        registry.register(*name, *help, family);
    }
    for (index, (name, help)) in Gauge::ALL.iter().enumerate() {
        let family = ByShard::<gauge::Gauge>::default();
        for (shard, sample) in samples.iter().enumerate() {
            family
                .get_or_create(&[("shard", shard)])
                .set(sample.gauges[index] as i64);
        }
        registry.register(*name, *help, family);
    }
    registry.register(
        "produce_stage_seconds",
        "Time that Produce requests spend in each stage: socket, mesh, disk and reply",
        StageFamily(samples.iter().map(|sample| sample.stages).collect()),
    );
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a String accepts every write");
    text
}
