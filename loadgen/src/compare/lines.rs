//! The lines of the report's charts.

use std::time::Duration;

use super::chart::Line;
use super::statistics::Spread;
use super::{Comparison, Series};
use crate::error::Result;
use crate::goal::Goal;
use crate::report::{IntervalLog, Latencies, Sample};

/// In each power of ten.
const HISTOGRAM_BUCKETS: f64 = 10.0;

/// From one of the runs' interval logs.
#[derive(Default)]
pub(super) struct LatencyLines {
    pub percentiles: Vec<Line>,
    pub histograms: Vec<Line>,
    pub p99s: Vec<Line>,
    pub rates: Vec<Line>,
}

/// The x coordinate of a percentile is its number of nines.
fn percentile_curve(latencies: &Latencies) -> Vec<(f64, f64)> {
    let point = |nines: f64| Some((nines, latencies.at(1.0 - 10f64.powf(-nines))? as f64));
    (1..=80)
        .filter_map(|step| point(f64::from(step) / 20.0))
        .collect()
}

/// The same mean as in the table, so that the two rank the profiles alike. Pooling the records
/// would let one bad run decide the tail.
fn mean_curve(curves: &[Vec<(f64, f64)>]) -> Vec<(f64, f64)> {
    let longest = curves.iter().max_by_key(|it| it.len());
    let mean_at = |(step, &(nines, _)): (usize, &(f64, f64))| {
        Some((
            nines,
            Spread::of(curves.iter().filter_map(|it| Some(it.get(step)?.1)))?.mean,
        ))
    };
    longest
        .into_iter()
        .flatten()
        .enumerate()
        .filter_map(mean_at)
        .collect()
}

/// The percentage of records in each bucket, as steps.
fn histogram(latencies: &Latencies) -> Vec<(f64, f64)> {
    let (Some(least), Some(most)) = (latencies.at(0.0001), latencies.at(0.9999)) else {
        return Vec::new();
    };
    let bucket_of = |micros: u64| ((micros.max(1) as f64).log10() * HISTOGRAM_BUCKETS) as i32;
    let start_of = |bucket: i32| 10f64.powf(f64::from(bucket) / HISTOGRAM_BUCKETS);
    let step = |bucket| {
        let (from, to) = (start_of(bucket), start_of(bucket + 1));
        let percent =
            100.0 * (latencies.share_up_to(to as u64) - latencies.share_up_to(from as u64));
        [(from, percent), (to, percent)]
    };
    (bucket_of(least)..=bucket_of(most))
        .flat_map(step)
        .collect()
}

pub(super) fn of_log(comparison: &Comparison, log_name: &str) -> Result<LatencyLines> {
    let mut lines = LatencyLines::default();
    for (series, Series { runs, .. }) in comparison.series.iter().enumerate() {
        let line = |is_faint, points| Line {
            series,
            is_faint,
            points,
        };
        let (mut all, mut curves) = (Latencies::new(Duration::ZERO), Vec::new());
        for (repeat, (dir, summary)) in runs.iter().map(|it| &**it).enumerate() {
            let log = IntervalLog::read(&dir.join(log_name))?;
            let duration = summary.duration_s();
            let (mut own, mut p99s, mut rates) =
                (Latencies::new(Duration::ZERO), Vec::new(), Vec::new());
            for interval in &log.intervals {
                let histogram = log.histogram(interval)?;
                own.absorb(&histogram);
                all.absorb(&histogram);
                let length = interval.length.as_secs_f64();
                let middle = interval.start.as_secs_f64() + length / 2.0;
                // Intervals after the load ends hold only its last responses.
                if length > 0.0 && duration.is_none_or(|duration| middle < duration) {
                    rates.push((middle, histogram.len() as f64 / length));
                    p99s.extend(
                        (!histogram.is_empty())
                            .then(|| (middle, histogram.value_at_quantile(0.99) as f64)),
                    );
                }
            }
            curves.push(percentile_curve(&own.finish(Duration::ZERO)));
            lines.p99s.push(line(repeat > 0, p99s));
            lines.rates.push(line(repeat > 0, rates));
        }
        let mean = line(false, mean_curve(&curves));
        (lines.percentiles).extend(curves.into_iter().map(|it| line(true, it)).chain([mean]));
        (lines.histograms).push(line(false, histogram(&all.finish(Duration::ZERO))));
    }
    Ok(lines)
}

/// `point` is given each sample and the one before it. Runs whose consumers did nothing are left out.
pub(super) fn of_timeline(
    comparison: &Comparison,
    point: fn(&Sample, &Sample) -> (f64, f64),
) -> Vec<Line> {
    let mut lines = Vec::new();
    for (series, runs) in comparison.series.iter().enumerate() {
        for (repeat, run) in runs.summaries().enumerate() {
            let samples = &run.timeline.0;
            if samples.iter().any(|it| it.consumed > 0) {
                let pairs = samples
                    .iter()
                    .skip(1)
                    .zip(samples)
                    .filter(|(it, before)| it.second > before.second);
                let points = pairs.map(|(it, before)| point(it, before)).collect();
                lines.push(Line {
                    series,
                    is_faint: repeat > 0,
                    points,
                });
            }
        }
    }
    lines
}

/// For each profile, a percentile against the throughput that it reached.
pub(super) fn against_throughput(comparison: &Comparison, percentile: Goal) -> Vec<Line> {
    let line = |(series, of): (usize, &Series)| {
        let points = comparison.points.iter().filter(|it| it.label == of.label);
        let points = points.map(|it| (it.score(Goal::Throughput).mean, it.score(percentile).mean));
        Line {
            series,
            is_faint: false,
            points: points.collect(),
        }
    };
    comparison.series.iter().enumerate().map(line).collect()
}
