//! `loadgen compare`: results side by side. Runs with one label are repeats of each other.

mod chart;
mod metrics;
mod page;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;

pub use self::metrics::{Change, Spread};
use self::metrics::{METRICS, Metric, number};
use crate::error::{Error, Result};
use crate::report::{RESULT_FILE, Summary};
use crate::units::printable;

/// A sweep writes each run to `LABEL/N`.
const DEPTH_MAX: usize = 2;
const RUNS_MAX: usize = 1000;

#[derive(Args)]
pub struct Compare {
    /// Output directories of `run`, `merge` or `sweep`; the first is the baseline
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// Also write a self-contained HTML page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Compare {
    pub fn run(&self) -> Result<()> {
        Comparison::load(&self.dirs)?.publish(self.html.as_deref())
    }
}

struct Series {
    label: String,
    /// Never empty.
    runs: Vec<(PathBuf, Summary)>,
}

impl Series {
    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.runs.iter().map(|(_, summary)| summary)
    }
}

/// A metric, and its spread in each series.
struct Row(&'static Metric, Vec<Option<Spread>>);

pub struct Comparison {
    /// Never empty.
    series: Vec<Series>,
}

fn find_runs(dir: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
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
    pub fn load(dirs: &[PathBuf]) -> Result<Self> {
        let (mut series, mut seen) = (Vec::<Series>::new(), BTreeSet::new());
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
                let (label, run) = (printable(&label), (dir, summary));
                match series.iter_mut().find(|it| it.label == label) {
                    Some(known) => known.runs.push(run),
                    None => series.push(Series {
                        label,
                        runs: vec![run],
                    }),
                }
            }
        }
        Ok(Self { series })
    }

    pub fn publish(&self, page: Option<&Path>) -> Result<()> {
        crate::print(self.table());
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

    fn warnings(&self) -> Vec<String> {
        let first = &self.series[0].runs[0].1;
        let keys: BTreeSet<_> = self
            .summaries()
            .flat_map(|run| run.workload.keys())
            .collect();
        let differs = |key: &&String| {
            self.summaries()
                .any(|run| run.workload.get(*key) != first.workload.get(*key))
        };
        let differing: Vec<_> = keys
            .into_iter()
            .filter(differs)
            .map(String::as_str)
            .collect();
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
        for series in &self.series {
            let failures = series
                .summaries()
                .filter_map(|run| Some(run.outcome().err()?.to_string()));
            let own = series.summaries().flat_map(|run| run.warnings.clone());
            let distinct: BTreeSet<_> = failures.chain(own).collect();
            warnings.extend(distinct.iter().map(|it| format!("{}: {it}", series.label)));
        }
        warnings.iter().map(|it| printable(it)).collect()
    }

    fn table(&self) -> String {
        let labels = self
            .series
            .iter()
            .map(|it| format!("{} ({})", it.label, it.runs.len()));
        let mut lines = vec![
            ["Median (runs)".to_owned()]
                .into_iter()
                .chain(labels)
                .collect::<Vec<_>>(),
        ];
        for Row(metric, spreads) in self.rows() {
            let cell = |(column, spread): (usize, &Option<Spread>)| match (spread, &spreads[0]) {
                (Some(it), Some(base)) if column > 0 => {
                    format!(
                        "{} ({})",
                        number(it.median),
                        it.describe_change(base, metric.higher_is_better)
                    )
                }
                (Some(it), _) => number(it.median),
                (None, _) => "-".to_owned(),
            };
            let cells = spreads.iter().enumerate().map(cell);
            lines.push([metric.name.to_owned()].into_iter().chain(cells).collect());
        }
        let width = |column: usize| {
            lines
                .iter()
                .map(|it| it[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        let aligned = |cells: &Vec<String>| {
            let padded = |(column, cell): (usize, &String)| {
                cell.clone() + &" ".repeat(width(column) + 3 - cell.chars().count())
            };
            cells
                .iter()
                .enumerate()
                .map(padded)
                .collect::<String>()
                .trim_end()
                .to_owned()
                + "\n"
        };
        lines.iter().map(aligned).collect()
    }
}
