//! `loadgen compare`: results side by side. Runs with one label and rate are repeats of each other.

mod chart;
mod lines;
mod metrics;
mod page;
mod statistics;
mod verdict;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::Args;

use self::metrics::{METRICS, Metric};
pub use self::statistics::{Change, Spread};
use crate::error::{Error, Result};
use crate::goal::{self, Goal};
use crate::report::{RESULT_FILE, Summary};
use crate::units::{micros, number, printable};
use crate::workload::Rate;

/// A sweep writes each run to `LABEL/N` or `LABEL/RATE/N`.
const DEPTH_MAX: usize = 3;
const RUNS_MAX: usize = 100_000;

#[derive(Args)]
pub struct Compare {
    /// Output directories of `run`, `merge` or `sweep`; the first is the baseline
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// Also write a self-contained HTML page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// throughput, or a bound on produce latency such as 'p99<5ms' [default: throughput at --rate max, else the lowest p99]
    #[arg(long, value_parser = goal::parse)]
    goal: Option<Goal>,
}

impl Compare {
    pub fn run(&self) -> Result<()> {
        Comparison::load(&self.dirs, self.goal)?.publish(self.html.as_deref())
    }
}

/// The repeats of one profile at one rate.
#[derive(Clone)]
struct Series {
    label: String,
    rate: Rate,
    /// Never empty.
    runs: Vec<Rc<(PathBuf, Summary)>>,
}

impl Series {
    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.runs.iter().map(|run| &run.1)
    }
}

/// A metric, and its spread in each series.
struct Row(&'static Metric, Vec<Option<Spread>>);

pub struct Comparison {
    goal: Goal,
    /// By rate. Never empty.
    points: Vec<Series>,
    /// One point for each label: that at the rate which decides, or else its last.
    series: Vec<Series>,
}

pub fn find_runs(dir: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    if dir.join(RESULT_FILE).exists() {
        found.push(dir.to_owned());
    } else if depth < DEPTH_MAX {
        let entries = std::fs::read_dir(dir).map_err(Error::reading(dir))?;
        let inner: BTreeSet<_> = entries.flatten().map(|entry| entry.path()).collect();
        for inner in inner.iter().filter(|it| it.is_dir()) {
            find_runs(inner, depth + 1, found)?;
        }
    }
    Ok(())
}

impl Comparison {
    pub fn load(dirs: &[PathBuf], goal: Option<Goal>) -> Result<Self> {
        let (mut points, mut seen) = (Vec::<Series>::new(), BTreeSet::new());
        for given in dirs {
            let mut found = Vec::new();
            find_runs(given, 0, &mut found)?;
            if found.is_empty() {
                return Err(Error::Settings(format!(
                    "there is no {RESULT_FILE} in {given:?}"
                )));
            }
            for dir in found {
                // A run that counted twice would look steadier than it is.
                if !seen.insert(dir.canonicalize().map_err(Error::reading(&dir))?) {
                    continue;
                }
                if seen.len() > RUNS_MAX {
                    return Err(Error::Settings(format!("there are over {RUNS_MAX} runs")));
                }
                let summary = Summary::read(&dir)?;
                let label = summary
                    .label
                    .clone()
                    .unwrap_or_else(|| given.display().to_string());
                let (label, rate) = (printable(&label), summary.rate());
                let run = Rc::new((dir, summary));
                match points
                    .iter_mut()
                    .find(|it| it.label == label && it.rate == rate)
                {
                    Some(known) => known.runs.push(run),
                    None => points.push(Series {
                        label,
                        rate,
                        runs: vec![run],
                    }),
                }
            }
        }
        Ok(Self::of(points, goal))
    }

    fn of(mut points: Vec<Series>, goal: Option<Goal>) -> Self {
        let goal = goal.unwrap_or(match points.iter().all(|it| it.rate == Rate::Max) {
            true => Goal::Throughput,
            false => Goal::Latency("p99", None),
        });
        let (rate, mut series) = (verdict::deciding_rate(&points, goal), Vec::<Series>::new());
        for point in &points {
            match series.iter_mut().find(|it| it.label == point.label) {
                Some(known) if known.rate == rate => {}
                Some(known) => known.clone_from(point),
                None => series.push(point.clone()),
            }
        }
        points.sort_by_key(|it| it.rate);
        Self {
            goal,
            points,
            series,
        }
    }

    fn has_several_rates(&self) -> bool {
        self.points.len() > self.series.len()
    }

    /// The percentile that the goal names, or else p99.
    fn percentile(&self) -> &'static str {
        match self.goal {
            Goal::Latency(name, _) => name,
            Goal::Throughput => "p99",
        }
    }

    /// A row for each rate, and a column for each label. The first row is the heading.
    fn ladder(&self) -> Vec<Vec<String>> {
        let labels = self.series.iter().map(|it| it.label.clone());
        let heading = format!("Produce {} by records/s", self.percentile());
        let mut rows = vec![Vec::from_iter([heading].into_iter().chain(labels))];
        for points in self.points.chunk_by(|a, b| a.rate == b.rate) {
            let cell = |column: &Series| {
                let Some(point) = points.iter().find(|it| it.label == column.label) else {
                    return "-".to_owned();
                };
                let latency = micros(point.score(Goal::Latency(self.percentile(), None)).mean);
                let reached = Goal::Throughput.show(point.score(Goal::Throughput).mean);
                match (point.rate, point.holds_rate()) {
                    (Rate::Max, _) => format!("{latency} at {reached}"),
                    (_, true) => latency,
                    (_, false) => format!("not held: {reached}"),
                }
            };
            rows.push(Vec::from_iter(
                [points[0].rate.shown()]
                    .into_iter()
                    .chain(self.series.iter().map(cell)),
            ));
        }
        rows
    }

    pub fn publish(&self, page: Option<&Path>) -> Result<()> {
        crate::print(format!("{}\n\n", self.verdict().sentence));
        if self.has_several_rates() {
            crate::print(aligned(&self.ladder()) + "\n");
        }
        crate::print(aligned(&self.table()));
        for warning in self.warnings() {
            eprintln!("warning: {warning}");
        }
        let Some(path) = page else {
            return Ok(());
        };
        std::fs::write(path, page::render(self)?).map_err(Error::writing(path))
    }

    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.series.iter().flat_map(Series::summaries)
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        let spreads = |metric: &Metric| {
            let spread = |series: &Series| Spread::of(series.summaries().filter_map(metric.of));
            self.series.iter().map(spread).collect()
        };
        let rows = METRICS
            .iter()
            .map(move |metric| Row(metric, spreads(metric)));
        rows.filter(|row| row.1.iter().any(Option::is_some))
    }

    fn workload_differences(&self) -> Vec<&str> {
        let first = &self.series[0].runs[0].1;
        let keys: BTreeSet<_> = self
            .summaries()
            .flat_map(|run| run.workload.keys())
            .collect();
        let differs = |key: &&String| {
            self.summaries()
                .any(|run| run.workload.get(*key) != first.workload.get(*key))
        };
        keys.into_iter()
            .filter(differs)
            .map(String::as_str)
            .collect()
    }

    fn warnings(&self) -> Vec<String> {
        let (first, differing) = (&self.series[0].runs[0].1, self.workload_differences());
        let mut warnings = Vec::new();
        if !differing.is_empty() {
            warnings.push(format!("the workloads differ in {}", differing.join(", ")));
        }
        if self
            .summaries()
            .any(|run| run.host.get("CPU") != first.host.get("CPU"))
        {
            warnings.push("the load came from different kinds of machine".to_owned());
        }
        for series in &self.points {
            let failures = series
                .summaries()
                .filter_map(|run| Some(run.outcome().err()?.to_string()));
            // The table of rates already says which were not held.
            let is_shown = self
                .series
                .iter()
                .any(|it| (&it.label, it.rate) == (&series.label, series.rate));
            let own =
                (series.summaries().filter(|_| is_shown)).flat_map(|run| run.warnings.clone());
            let distinct: BTreeSet<_> = failures.chain(own).collect();
            warnings.extend(distinct.iter().map(|it| format!("{}: {it}", series.label)));
        }
        warnings.iter().map(|it| printable(it)).collect()
    }

    fn table(&self) -> Vec<Vec<String>> {
        let labels = self
            .series
            .iter()
            .map(|it| format!("{} ({})", it.label, it.runs.len()));
        let mut lines = vec![
            [self.heading()]
                .into_iter()
                .chain(labels)
                .collect::<Vec<_>>(),
        ];
        for Row(metric, spreads) in self.rows() {
            let cell = |(column, spread): (usize, &Option<Spread>)| match (spread, &spreads[0]) {
                (Some(it), Some(base)) if column > 0 => {
                    format!(
                        "{} ({})",
                        number(it.mean),
                        it.describe_change(base, metric.higher_is_better)
                    )
                }
                (Some(it), _) => number(it.mean),
                (None, _) => "-".to_owned(),
            };
            let cells = spreads.iter().enumerate().map(cell);
            lines.push([metric.name.to_owned()].into_iter().chain(cells).collect());
        }
        lines
    }

    fn heading(&self) -> String {
        match self.has_several_rates() {
            true => format!("Mean at {} records/s (runs)", self.series[0].rate.shown()),
            false => "Mean (runs)".to_owned(),
        }
    }
}

fn aligned(lines: &[Vec<String>]) -> String {
    let width = |column: usize| {
        lines
            .iter()
            .map(|it| it[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let aligned = |cells: &Vec<String>| {
        let padded = |(column, cell): (usize, &String)| format!("{cell:0$}", width(column) + 3);
        String::from_iter(cells.iter().enumerate().map(padded))
            .trim_end()
            .to_owned()
            + "
"
    };
    lines.iter().map(aligned).collect()
}
