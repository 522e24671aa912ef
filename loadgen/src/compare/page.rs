//! The report: one page, with no script and no other file.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{self, Axis, Line, colour};
use super::metrics::number;
use super::{Change, Comparison, Row, Series, Spread};
use crate::error::Result;
use crate::report::{END_TO_END_LOG, IntervalLog, Latencies, PRODUCE_LOG, Summary};

/// These differ between any two runs.
const INCIDENTAL_SETTINGS: [&str; 3] = ["data.dir", "listen", "http"];
/// The x coordinate of a percentile is its number of nines.
const NINES: [(f64, &str); 6] = [
    (0.0, "0"),
    (std::f64::consts::LOG10_2, "p50"),
    (1.0, "p90"),
    (2.0, "p99"),
    (3.0, "p99.9"),
    (4.0, "p99.99"),
];
const STAGE_COLOURS: [&str; 5] = ["#8da0cb", "#e78ac3", "#a6a6a6", "#a6d854", "#e5c494"];

#[derive(Default)]
struct Lines {
    percentiles: Vec<Line>,
    p99s: Vec<Line>,
    rates: Vec<Line>,
}

fn curve(latencies: &Latencies) -> Vec<(f64, f64)> {
    let point = |nines: f64| Some((nines, latencies.at(1.0 - 10f64.powf(-nines))? as f64));
    (1..=80)
        .filter_map(|step| point(f64::from(step) / 20.0))
        .collect()
}

fn lines(comparison: &Comparison, log_name: &str) -> Result<Lines> {
    let mut lines = Lines::default();
    for (series, Series { runs, .. }) in comparison.series.iter().enumerate() {
        let line = |is_faint, points| Line {
            series,
            is_faint,
            points,
        };
        let mut all = Latencies::new(Duration::ZERO);
        for (repeat, (dir, summary)) in runs.iter().enumerate() {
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
            lines
                .percentiles
                .push(line(true, curve(&own.finish(Duration::ZERO))));
            lines.p99s.push(line(repeat > 0, p99s));
            lines.rates.push(line(repeat > 0, rates));
        }
        lines
            .percentiles
            .push(line(false, curve(&all.finish(Duration::ZERO))));
    }
    Ok(lines)
}

fn values(lines: &[Line]) -> impl Iterator<Item = f64> + Clone {
    lines
        .iter()
        .flat_map(|line| &line.points)
        .map(|point| point.1)
}

fn key(colour: &str, label: &str) -> Markup {
    html! { span.key { i style={ "background:" (colour) } {} (label) } }
}

fn keys(comparison: &Comparison) -> impl Iterator<Item = Markup> {
    (comparison.series.iter().enumerate()).map(|(number, it)| key(colour(number), &it.label))
}

fn metrics(comparison: &Comparison) -> Markup {
    let class = |change| match change {
        Change::Better => "better",
        Change::Worse => "worse",
        _ => "",
    };
    html! {
        .scroll { table {
            thead { tr { th {} @for (key, series) in keys(comparison).zip(&comparison.series) {
                th { (key) small { "runs: " (series.runs.len()) } }
            } } }
            tbody { @for Row(metric, spreads) in comparison.rows() { tr {
                th { (metric.name) }
                @for (column, spread) in spreads.iter().enumerate() { td { @if let Some(it) = spread {
                    b { (number(it.median)) }
                    @if let (1.., Some(base)) = (column, &spreads[0]) {
                        " " span class=(class(it.compared_to(base, metric.higher_is_better))) { (it.describe_change(base, metric.higher_is_better)) }
                    }
                    @if it.runs > 1 { small { (number(it.min)) " to " (number(it.max)) } }
                } } }
            } } }
        } }
    }
}

fn stages(comparison: &Comparison) -> Markup {
    // Only a run with replicas has every stage.
    let fullest = comparison.summaries().max_by_key(|run| run.stages.len());
    let Some(named) = fullest.filter(|run| !run.stages.is_empty()) else {
        return html! {};
    };
    let medians = |series: &Series| {
        let of_stage = |name: &String| {
            let times = || {
                series
                    .summaries()
                    .flat_map(|run| &run.stages)
                    .filter(|it| it.stage == *name)
            };
            let median = |values: Vec<f64>| Spread::of(values).map(|it| it.median);
            (
                median(times().map(|it| it.mean_us).collect()),
                median(times().filter_map(|it| it.p99_at_most_us).collect()),
            )
        };
        named
            .stages
            .iter()
            .map(|it| of_stage(&it.stage))
            .collect::<Vec<_>>()
    };
    let rows: Vec<_> = comparison.series.iter().map(medians).collect();
    let longest = (rows
        .iter()
        .map(|row| row.iter().filter_map(|it| it.0).sum()))
    .fold(1.0, f64::max);
    html! {
        h2 { "Where the time went" }
        p {
            "The mean time of a Produce request inside the broker, in µs: arriving and being checked (socket), "
            "reaching its partition's core (mesh), becoming durable (disk), "
            "waiting for the other replicas if there are any (replication), and being answered (reply)."
        }
        .scroll { table {
            thead { tr { th {} th {} @for (stage, colour) in named.stages.iter().zip(STAGE_COLOURS) {
                th { (key(colour, &stage.stage)) }
            } } }
            tbody { @for (series, row) in comparison.series.iter().zip(&rows) { tr {
                th { (series.label) }
                td { .bar { @for ((mean, _), colour) in row.iter().zip(STAGE_COLOURS) {
                    div style=(format!("background:{colour};width:{:.1}%", mean.unwrap_or(0.0) / longest * 100.0)) {}
                } } }
                @for (mean, p99) in row { td {
                    (mean.map(number).unwrap_or_default())
                    @if let Some(p99) = p99 { small { "p99 ≤ " (number(*p99)) } }
                } }
            } } }
        } }
    }
}

type Facts = BTreeMap<String, String>;

/// A column for each series, or a single one if they all agree.
fn facts(comparison: &Comparison, of: fn(&Summary) -> Facts, only_differences: bool) -> Markup {
    let mut columns: Vec<_> = comparison
        .series
        .iter()
        .map(|it| of(&it.runs[0].1))
        .collect();
    let mut names: BTreeSet<_> = columns.iter().flat_map(|it| it.keys().cloned()).collect();
    let differs = |name: &String| {
        columns
            .iter()
            .any(|it| it.get(name) != columns[0].get(name))
    };
    let all_agree = !names.iter().any(differs);
    names.retain(|name| !only_differences || differs(name));
    columns.truncate(if all_agree { 1 } else { usize::MAX });
    html! {
        @if names.is_empty() { p { "Nothing." } }
        .scroll { table {
            @if !all_agree { thead { tr { th {} @for key in keys(comparison) { th { (key) } } } } }
            tbody { @for name in &names { tr {
                th { (name) }
                @for column in &columns { td { (column.get(name).map_or("-", String::as_str)) } }
            } } }
        } }
    }
}

fn settings_of(run: &Summary) -> Facts {
    let mut settings = run.broker_settings.clone();
    settings.retain(|name, _| !INCIDENTAL_SETTINGS.contains(&&name[..]));
    settings
}

fn workload_of(run: &Summary) -> Facts {
    let given = run.workload.iter().filter(|(_, value)| !value.is_null());
    let shown = |value: &serde_json::Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    given
        .map(|(name, value)| (name.clone(), shown(value)))
        .collect()
}

pub(super) fn render(comparison: &Comparison) -> Result<String> {
    let (produce, end_to_end) = (
        lines(comparison, PRODUCE_LOG)?,
        lines(comparison, END_TO_END_LOG)?,
    );
    let times = produce
        .rates
        .iter()
        .flat_map(|line| &line.points)
        .map(|point| point.0);
    let (nines, time) = (Axis::labelled(&NINES), Axis::from_zero(times, " s"));
    let latency = |title, x_axis, lines: &[Line]| {
        chart::render(title, x_axis, &Axis::of_micros(values(lines)), lines)
    };
    let legend = html! { p { @for key in keys(comparison) { (key) " " } } };
    let warnings = comparison.warnings();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "loadgen report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "loadgen report" }
                @if !warnings.is_empty() { ul.warnings { @for warning in &warnings { li { (warning) } } } }
                p {
                    "Medians and ranges, compared with " (comparison.series[0].label) ". "
                    "A difference is within noise if the ranges overlap or the medians are within 3%."
                }
                (metrics(comparison))
                h2 { "Latency by percentile" }
                p { "A thick line is all of the runs together, and a thin line is one run." }
                (legend)
                .charts {
                    (latency("Produce", &nines, &produce.percentiles))
                    (latency("End to end", &nines, &end_to_end.percentiles))
                }
                h2 { "Over time" }
                p { "A thick line is the first run, and a thin line is a later one." }
                (legend)
                .charts {
                    (latency("Produce p99", &time, &produce.p99s))
                    (chart::render("Records acknowledged a second", &time, &Axis::from_zero(values(&produce.rates), ""), &produce.rates))
                }
                (stages(comparison))
                h2 { "What differs between the brokers" }
                (facts(comparison, settings_of, true))
                h2 { "Hardware of the load machine" }
                (facts(comparison, |run| run.host.clone(), false))
                h2 { "Workload" }
                (facts(comparison, workload_of, false))
            }
        }
    };
    Ok(page.into_string())
}
