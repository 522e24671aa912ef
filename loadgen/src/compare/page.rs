//! The report: one page, with no script and no other file.

use std::collections::{BTreeMap, BTreeSet};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{self, Axis, Line, colour};
use super::lines;
use super::{Change, Comparison, Row, Series, Spread};
use crate::error::Result;
use crate::goal::Goal;
use crate::report::{END_TO_END_LOG, PRODUCE_LOG, Summary};
use crate::units::number;

/// These differ between any two runs.
const INCIDENTAL_SETTINGS: [&str; 9] = [
    "data.dir",
    "listen",
    "http",
    "seeds",
    "cluster.listen",
    "tls.cert",
    "tls.key",
    "admin.password.file",
    "profile",
];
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

fn values(lines: &[Line]) -> impl Iterator<Item = f64> + Clone {
    lines
        .iter()
        .flat_map(|line| &line.points)
        .map(|point| point.1)
}

fn positions(lines: &[Line]) -> impl Iterator<Item = f64> + Clone {
    lines
        .iter()
        .flat_map(|line| &line.points)
        .map(|point| point.0)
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
                    b { (number(it.mean)) }
                    @if let (1.., Some(base)) = (column, &spreads[0]) {
                        " " span class=(class(it.compared_to(base, metric.higher_is_better))) { (it.describe_change(base, metric.higher_is_better)) }
                    }
                    @if let Some((low, high)) = it.interval() { small { (number(low)) " to " (number(high)) } }
                } } }
            } } }
        } }
    }
}

fn ladder(comparison: &Comparison) -> Markup {
    let chart = |name| {
        let lines = lines::against_throughput(comparison, Goal::Latency(name, None));
        let (x_axis, y_axis) = (
            Axis::from_zero(positions(&lines), ""),
            Axis::of_micros(values(&lines)),
        );
        chart::render(
            &format!("Produce {name} against records a second"),
            &x_axis,
            &y_axis,
            &lines,
        )
    };
    let (first, rows) = (comparison.percentile(), comparison.ladder());
    html! {
        .charts { (chart(first)) (chart(if first == "p50" { "p99" } else { "p50" })) }
        @if comparison.has_several_rates() { .scroll { table {
            thead { tr { @for cell in &rows[0] { th { (cell) } } } }
            tbody { @for row in &rows[1..] { tr { th { (row[0]) } @for cell in &row[1..] { td { (cell) } } } } }
        } } }
    }
}

fn stages(comparison: &Comparison) -> Markup {
    // Only a run with replicas has every stage.
    let fullest = comparison.summaries().max_by_key(|run| run.stages.len());
    let Some(named) = fullest.filter(|run| !run.stages.is_empty()) else {
        return html! {};
    };
    let means = |series: &Series| {
        let of_stage = |name: &String| {
            let times = || {
                series
                    .summaries()
                    .flat_map(|run| &run.stages)
                    .filter(|it| it.stage == *name)
            };
            let mean = |values: Vec<f64>| Spread::of(values).map(|it| it.mean);
            (
                mean(times().map(|it| it.mean_us).collect()),
                mean(times().filter_map(|it| it.p99_at_most_us).collect()),
            )
        };
        named
            .stages
            .iter()
            .map(|it| of_stage(&it.stage))
            .collect::<Vec<_>>()
    };
    let rows: Vec<_> = comparison.series.iter().map(means).collect();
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
    let produce = lines::of_log(comparison, PRODUCE_LOG)?;
    let end_to_end = lines::of_log(comparison, END_TO_END_LOG)?;
    let consumed = lines::of_timeline(comparison, |it, before| {
        let records = it.consumed.saturating_sub(before.consumed) as f64;
        (
            it.second.midpoint(before.second),
            records / (it.second - before.second),
        )
    });
    let backlog = lines::of_timeline(comparison, |it, _| (it.second, it.backlog.max(0) as f64));
    let nines = Axis::labelled(&NINES);
    let time = Axis::from_zero(positions(&produce.rates).chain(positions(&backlog)), " s");
    let count = |title, lines: &[Line]| {
        chart::render(title, &time, &Axis::from_zero(values(lines), ""), lines)
    };
    let histogram = |title, lines: &[Line]| {
        chart::render(
            title,
            &Axis::of_micros(positions(lines)),
            &Axis::from_zero(values(lines), "%"),
            lines,
        )
    };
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
                h1 { (comparison.verdict().sentence) }
                @if !warnings.is_empty() { ul.warnings { @for warning in &warnings { li { (warning) } } } }
                h2 { "Latency against throughput" }
                (legend)
                (ladder(comparison))
                h2 { "Latency" @if comparison.has_several_rates() { " at " (comparison.series[0].rate.shown()) " records a second" } }
                p { "In the percentile charts, a thick line is the mean of the runs, and a thin line is one run." }
                (legend)
                .charts {
                    (latency("Produce, by percentile", &nines, &produce.percentiles))
                    (histogram("Produce, share of records", &produce.histograms))
                    (latency("End to end, by percentile", &nines, &end_to_end.percentiles))
                    (histogram("End to end, share of records", &end_to_end.histograms))
                }
                h2 { "Over time" }
                p { "A thick line is the first run, and a thin line is a later one." }
                (legend)
                .charts {
                    (latency("Produce p99", &time, &produce.p99s))
                    (latency("End-to-end p99", &time, &end_to_end.p99s))
                    (count("Records acknowledged a second", &produce.rates))
                    (count("Records consumed a second", &consumed))
                    (count("Backlog, in records", &backlog))
                }
                h2 { "All measurements" }
                p { "Geometric means with their 95% confidence intervals, compared with " (comparison.series[0].label) "." }
                (metrics(comparison))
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
