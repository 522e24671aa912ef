//! `loadgen merge`: one result from simultaneous runs on several load machines.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::Args;

use crate::error::{Error, Result};
use crate::report::{
    COMMIT_LOG, END_TO_END_LOG, IntervalLog, Latencies, PRODUCE_LOG, Report, Summary,
};

/// Rates add up only if the runs started within this share of their duration.
const SKEW_MAX: f64 = 0.1;

#[derive(Args)]
pub struct Merge {
    /// What `run --out` wrote on each machine
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// Write the merged files here
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Merge {
    pub fn run(&self) -> Result<()> {
        let distinct: BTreeSet<_> = self
            .dirs
            .iter()
            .map(|it| it.canonicalize().unwrap_or(it.clone()))
            .collect();
        if distinct.len() < self.dirs.len() {
            return Err(Error::Settings("a directory is given twice".to_owned()));
        }
        let mut summary = Summary::read(&self.dirs[0])?;
        let mut transactional = Vec::from_iter(summary.transactions.map(|_| self.dirs[0].clone()));
        for dir in &self.dirs[1..] {
            let other = Summary::read(dir)?;
            transactional.extend(other.transactions.map(|_| dir.clone()));
            summary.absorb(other);
        }
        let (starts, produce) = Self::merge_logs(&self.dirs, PRODUCE_LOG)?;
        let (_, end_to_end) = Self::merge_logs(&self.dirs, END_TO_END_LOG)?;
        let commit = match summary.transactions {
            Some(_) => Some(Self::merge_logs(&transactional, COMMIT_LOG)?.1),
            None => None,
        };
        let skew = (starts.end - starts.start).as_secs_f64();
        let duration = summary.duration_s();
        if duration.is_some_and(|duration| skew > duration * SKEW_MAX) {
            let warning =
                format!("the runs started {skew:.1} s apart, so their rates do not add up");
            summary.warnings.push(warning);
        }
        summary.produce_latency_us = produce.percentiles();
        summary.end_to_end_latency_us = end_to_end.percentiles();
        summary.commit_latency_us = commit.as_ref().map(Latencies::percentiles);
        let report = Report {
            summary,
            started: SystemTime::UNIX_EPOCH + starts.start,
            produce,
            end_to_end,
            commit,
        };
        report.publish(Some(&self.out))
    }

    /// Aligns the intervals by the machines' clocks. Also returns the first and last start time.
    fn merge_logs(dirs: &[PathBuf], name: &str) -> Result<(std::ops::Range<Duration>, Latencies)> {
        let logs = dirs.iter().map(|dir| IntervalLog::read(&dir.join(name)));
        let logs = logs.collect::<Result<Vec<_>>>()?;
        let starts = || logs.iter().map(|log| log.started);
        let (first, last) = (
            starts().min().unwrap_or_default(),
            starts().max().unwrap_or_default(),
        );
        let mut intervals: Vec<_> = (logs.iter())
            .flat_map(|log| {
                log.intervals
                    .iter()
                    .map(move |it| (log.started - first + it.start, log, it))
            })
            .collect();
        intervals.sort_by_key(|(start, ..)| *start);
        let ends = intervals
            .iter()
            .map(|(start, _, interval)| *start + interval.length);
        let end = ends.max().unwrap_or_default();
        let mut merged = Latencies::new(end);
        for (start, log, interval) in intervals {
            merged.advance(start);
            merged.absorb(&log.histogram(interval)?);
        }
        Ok((first..last, merged.finish(end)))
    }
}
