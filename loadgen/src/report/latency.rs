//! Latency histograms: one for the whole run, and one for each interval of it.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer, V2Serializer};
use serde::{Deserialize, Serialize};

/// Longer latencies are recorded as this.
const MICROS_MAX: u64 = 3600 * 1_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;
/// Intervals last one second, or longer if there would be more than this many.
const INTERVALS_MAX: u32 = 3600;

#[derive(Serialize, Deserialize)]
pub struct Percentiles {
    pub count: u64,
    #[serde(default)]
    pub mean: u64,
    pub p50: u64,
    #[serde(default)]
    pub p95: u64,
    pub p99: u64,
    #[serde(rename = "p99.9")]
    pub p99_9: u64,
    #[serde(rename = "p99.99")]
    pub p99_99: u64,
    pub max: u64,
}

/// Times are counted from the end of the warm-up.
pub struct Latencies {
    total: Histogram<u64>,
    current: Histogram<u64>,
    current_start: Duration,
    interval: Duration,
    /// Each past interval's end and encoding. Compressing one mid-run would delay the load.
    past: Vec<(Duration, Vec<u8>)>,
}

fn decode(mut encoded: &[u8]) -> Histogram<u64> {
    (Deserializer::new().deserialize(&mut encoded)).expect("this process encoded it")
}

impl Latencies {
    pub fn new(duration: Duration) -> Self {
        let empty =
            Histogram::new_with_max(MICROS_MAX, SIGNIFICANT_DIGITS).expect("the bounds are valid");
        Self {
            total: empty.clone(),
            current: empty,
            current_start: Duration::ZERO,
            interval: (duration / INTERVALS_MAX).max(Duration::from_secs(1)),
            past: Vec::new(),
        }
    }

    pub fn record(&mut self, nanos: u64, count: u64) {
        self.current
            .saturating_record_n(nanos.div_ceil(1000), count);
    }

    pub fn absorb(&mut self, other: &Histogram<u64>) {
        for step in other.iter_recorded() {
            (self.current).saturating_record_n(step.value_iterated_to(), step.count_at_value());
        }
    }

    /// `None` if the closed intervals hold nothing.
    pub fn at(&self, quantile: f64) -> Option<u64> {
        (!self.total.is_empty()).then(|| self.total.value_at_quantile(quantile))
    }

    pub fn share_up_to(&self, micros: u64) -> f64 {
        self.total.quantile_below(micros)
    }

    /// Each closed interval's start, end and histogram.
    fn intervals(&self) -> impl Iterator<Item = (Duration, Duration, &[u8])> {
        let starts = [Duration::ZERO]
            .into_iter()
            .chain(self.past.iter().map(|it| it.0));
        starts
            .zip(&self.past)
            .map(|(start, (end, encoded))| (start, *end, &encoded[..]))
    }

    /// Of simultaneous threads, in a measurement of this `duration` that has now ended.
    pub fn sum(parts: impl Iterator<Item = Self>, duration: Duration, now: Duration) -> Self {
        let parts = Vec::from_iter(parts.map(|it| it.finish(now)));
        let mut intervals = Vec::from_iter(parts.iter().flat_map(Self::intervals));
        intervals.sort_by_key(|it| it.0);
        let mut sum = Self::new(duration);
        for (start, _, encoded) in intervals {
            sum.advance(start);
            sum.absorb(&decode(encoded));
        }
        sum.finish(now)
    }

    /// Closes the current interval if its time is up.
    pub fn advance(&mut self, now: Duration) {
        if now.as_nanos() / self.interval.as_nanos()
            > self.current_start.as_nanos() / self.interval.as_nanos()
        {
            self.close_interval(now);
        }
    }

    pub fn finish(mut self, now: Duration) -> Self {
        if !self.current.is_empty() {
            self.close_interval(now);
        }
        self
    }

    fn close_interval(&mut self, now: Duration) {
        let mut encoded = Vec::new();
        V2Serializer::new()
            .serialize(&self.current, &mut encoded)
            .expect("memory takes any write");
        self.past.push((now, encoded));
        self.total
            .add(&self.current)
            .expect("the bounds are the same");
        self.current.reset();
        self.current_start = now;
    }

    pub fn percentiles(&self) -> Percentiles {
        let at = |quantile| self.total.value_at_quantile(quantile);
        Percentiles {
            count: self.total.len(),
            mean: self.total.mean().round() as u64,
            p50: at(0.5),
            p95: at(0.95),
            p99: at(0.99),
            p99_9: at(0.999),
            p99_99: at(0.9999),
            max: self.total.max(),
        }
    }

    /// Writes HdrHistogram's interval log format.
    pub fn write_log(&self, out: &mut impl Write, started: SystemTime) -> io::Result<()> {
        let mut serializer = V2DeflateSerializer::new();
        let mut log = IntervalLogWriterBuilder::new()
            .add_comment("Values are in microseconds; each line's maximum is in milliseconds")
            .with_start_time(started)
            .with_base_time(started)
            .with_max_value_divisor(1000.0)
            .begin_log_with(out, &mut serializer)?;
        for (start, end, encoded) in self.intervals() {
            log.write_histogram(&decode(encoded), start, end - start, None)
                .map_err(io::Error::other)?;
        }
        Ok(())
    }
}
