//! The metrics that are compared, and whether a difference is more than noise.

use crate::report::{Percentiles, Summary};

/// Medians closer than this factor are a tie, however steady the runs.
const DIFFERENCE_MIN: f64 = 1.03;

pub struct Metric {
    pub name: &'static str,
    pub higher_is_better: bool,
    pub of: fn(&Summary) -> Option<f64>,
}

const fn more(name: &'static str, of: fn(&Summary) -> Option<f64>) -> Metric {
    Metric {
        name,
        higher_is_better: true,
        of,
    }
}

const fn less(name: &'static str, of: fn(&Summary) -> Option<f64>) -> Metric {
    Metric {
        higher_is_better: false,
        ..more(name, of)
    }
}

macro_rules! latency {
    ($name:literal, $kind:ident.$percentile:ident) => {
        less($name, |run| {
            (run.$kind.count > 0).then_some(run.$kind.$percentile as f64)
        })
    };
}

fn commits(run: &Summary) -> Option<&Percentiles> {
    run.commit_latency_us.as_ref().filter(|it| it.count > 0)
}

pub const METRICS: [Metric; 17] = [
    more("Records/s", |run| Some(run.records_per_s)),
    more("MB/s", |run| Some(run.mb_per_s)),
    more("Transactions/s", |run| run.transactions_per_s),
    more("Backlog read, MB/s", |run| run.backlog_mb_per_s),
    latency!("Produce p50, µs", produce_latency_us.p50),
    latency!("Produce p99, µs", produce_latency_us.p99),
    latency!("Produce p99.9, µs", produce_latency_us.p99_9),
    latency!("Produce p99.99, µs", produce_latency_us.p99_99),
    latency!("End-to-end p50, µs", end_to_end_latency_us.p50),
    latency!("End-to-end p99, µs", end_to_end_latency_us.p99),
    latency!("End-to-end p99.9, µs", end_to_end_latency_us.p99_9),
    less("Commit p50, µs", |run| {
        commits(run).map(|it| it.p50 as f64)
    }),
    less("Commit p99, µs", |run| {
        commits(run).map(|it| it.p99 as f64)
    }),
    less("Broker CPU, % of a core", |run| {
        Some(run.broker.as_ref()?.cpu_cores * 100.0)
    }),
    less("Broker CPU-s per GB", |run| {
        Some(run.broker.as_ref()?.cpu_cores * 1e3 / run.mb_per_s)
    }),
    less("Broker CPU-s per million records", |run| {
        Some(run.broker.as_ref()?.cpu_cores * 1e6 / run.records_per_s)
    }),
    less("Broker resident, MB", |run| {
        Some(run.broker.as_ref()?.resident_mb)
    }),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Better,
    Worse,
    /// The ranges overlap, or the medians are within [`DIFFERENCE_MIN`].
    Tie,
    /// One side has a single run, so the noise is not known.
    Unknown,
}

/// One metric over the repeats of a run.
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub runs: usize,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().filter(|it| it.is_finite()).collect();
        values.sort_by(f64::total_cmp);
        let (min, max, runs) = (*values.first()?, *values.last()?, values.len());
        Some(Self {
            median: values[(runs - 1) / 2].midpoint(values[runs / 2]),
            min,
            max,
            runs,
        })
    }

    pub fn compared_to(&self, base: &Self, higher_is_better: bool) -> Change {
        let is_above = |a: &Self, b: &Self| a.min > b.max && a.median > b.median * DIFFERENCE_MIN;
        match (is_above(self, base), is_above(base, self)) {
            (false, false) => Change::Tie,
            _ if self.runs.min(base.runs) < 2 => Change::Unknown,
            (is_more, _) if is_more == higher_is_better => Change::Better,
            _ => Change::Worse,
        }
    }

    /// The comparison with `base`, as in `1.20×, better`.
    pub fn describe_change(&self, base: &Self, higher_is_better: bool) -> String {
        let ratio = match self.median / base.median {
            ratio if ratio.is_finite() => format!("{ratio:.2}×, "),
            _ => String::new(),
        };
        ratio
            + match self.compared_to(base, higher_is_better) {
                Change::Better => "better",
                Change::Worse => "worse",
                Change::Tie => "within noise",
                Change::Unknown => "noise unknown",
            }
    }
}

/// Formats with at least three digits, and commas between thousands.
pub fn number(value: f64) -> String {
    match value.abs() {
        _ if value.fract() == 0.0 && value.abs() < 100.0 => format!("{value:.0}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let mut text = format!("{value:.0}");
            let sign = usize::from(value < 0.0);
            for at in (sign + 1..text.len().saturating_sub(2)).rev().step_by(3) {
                text.insert(at, ',');
            }
            text
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_difference_beyond_the_spread_counts() {
        let base = Spread::of([100.0, 102.0, 101.0]).unwrap();
        for (runs, expected) in [
            (&[110.0, 120.0][..], Change::Better),
            (&[80.0, 90.0], Change::Worse),
            (&[101.0, 150.0, 160.0], Change::Tie),
            (&[102.5, 103.0], Change::Tie),
            (&[150.0], Change::Unknown),
        ] {
            let spread = Spread::of(runs.iter().copied()).unwrap();
            assert_eq!(spread.compared_to(&base, true), expected, "{runs:?}");
        }
    }

    #[test]
    fn numbers_are_easy_to_read() {
        let shown = [0.0, 0.456, 12.34, 999.6, 1234567.0].map(number);
        assert_eq!(shown, ["0", "0.46", "12.3", "1,000", "1,234,567"]);
    }
}
