//! The text that `/metrics` serves.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::{counter, gauge};
use prometheus_client::registry::Registry;

use super::{Counter, Gauge, Sample};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type ByShard<M> = Family<[(&'static str, usize); 1], M>;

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
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a String accepts every write");
    text
}
