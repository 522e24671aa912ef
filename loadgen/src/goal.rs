//! What `sweep`, `compare` and `tune` choose by.

use std::fmt;
use std::time::Duration;

use crate::report::Summary;
use crate::units::{self, micros, number};

/// Each with its quantile.
const PERCENTILES: [(&str, f64); 5] = [
    ("p50", 0.5),
    ("p95", 0.95),
    ("p99", 0.99),
    ("p99.9", 0.999),
    ("p99.99", 0.9999),
];

#[derive(Clone, Copy)]
pub enum Goal {
    Throughput,
    /// The lowest produce latency at a percentile, which may also have to be under a bound.
    Latency(&'static str, Option<Duration>),
}

pub fn parse(text: &str) -> Result<Goal, String> {
    let text = text.trim().to_ascii_lowercase();
    if text == "throughput" {
        return Ok(Goal::Throughput);
    }
    let (name, bound) = text.split_once('<').unzip();
    let known = PERCENTILES
        .iter()
        .find(|it| it.0 == name.unwrap_or(&text).trim());
    let expected =
        "expected throughput, or p50, p95, p99, p99.9 or p99.99 with a bound, as in 'p99<2ms'";
    Ok(Goal::Latency(
        known.ok_or(expected)?.0,
        bound.map(units::duration).transpose()?,
    ))
}

impl Goal {
    pub fn score(self, run: &Summary) -> f64 {
        let latency = &run.produce_latency_us;
        match self {
            Self::Throughput => run.records_per_s,
            Self::Latency("p50", _) => latency.p50 as f64,
            Self::Latency("p95", _) => latency.p95 as f64,
            Self::Latency("p99", _) => latency.p99 as f64,
            Self::Latency("p99.9", _) => latency.p99_9 as f64,
            Self::Latency(..) => latency.p99_99 as f64,
        }
    }

    pub fn higher_is_better(self) -> bool {
        matches!(self, Self::Throughput)
    }

    pub fn is_within_bound(self, score: f64) -> bool {
        !matches!(self, Self::Latency(_, Some(bound)) if score >= bound.as_micros() as f64)
    }

    /// The share of records that decides the score, if it is a small one.
    pub fn tail_share(self) -> Option<f64> {
        let Self::Latency(name, _) = self else {
            return None;
        };
        let (_, quantile) = PERCENTILES[1..].iter().find(|it| it.0 == name)?;
        Some(1.0 - quantile)
    }

    pub fn show(self, score: f64) -> String {
        match self {
            Self::Throughput => format!("{} records/s", number(score.round())),
            Self::Latency(name, _) => format!("{name} {}", micros(score)),
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Throughput => write!(f, "throughput"),
            Self::Latency(name, None) => write!(f, "the lowest {name}"),
            Self::Latency(name, Some(bound)) => {
                write!(f, "{name} under {}", micros(bound.as_micros() as f64))
            }
        }
    }
}
