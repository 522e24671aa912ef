//! What a run measured, as a summary to print and as files to keep.

mod latency;

pub use latency::Latencies;

use std::path::Path;
use std::time::SystemTime;
use std::{fmt, fs, io};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::workload::{Rate, Workload};
use latency::Percentiles;

/// Above this share of a core, loadgen rather than the broker may set the pace.
const CPU_CORES_BUSY: f64 = 0.9;
/// Below this share of a fixed rate, the rate was not held.
const RATE_HELD: f64 = 0.95;

/// Totals over the whole run, warm-up included. All but `requests` count records.
#[derive(Default, Serialize)]
pub struct Counts {
    pub requests: u64,
    pub sent: u64,
    pub acked: u64,
    /// Refused, or of unknown outcome.
    pub failed: u64,
    /// Due at the fixed rate, but never sent.
    pub unsent: u64,
    pub consumed: u64,
}

/// What the checker found, in records.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Findings {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub corrupted: u64,
}

pub struct Measurement {
    pub topic: String,
    pub workload: Workload,
    /// When the warm-up ended.
    pub started: SystemTime,
    pub counts: Counts,
    pub acked_while_measured: u64,
    /// `None` without consumers.
    pub findings: Option<Findings>,
    pub cpu_cores: f64,
    pub last_failure: Option<String>,
    pub produce: Latencies,
    pub end_to_end: Latencies,
}

/// The contents of `result.json`.
#[derive(Serialize)]
pub struct Summary {
    records_per_s: f64,
    mb_per_s: f64,
    #[serde(flatten)]
    counts: Counts,
    checked: bool,
    #[serde(flatten)]
    findings: Findings,
    produce_latency_us: Percentiles,
    end_to_end_latency_us: Percentiles,
    loadgen_cpu_cores: f64,
    pub warnings: Vec<String>,
    topic: String,
    workload: Workload,
}

pub struct Report {
    pub summary: Summary,
    started: SystemTime,
    produce: Latencies,
    end_to_end: Latencies,
}

impl Report {
    pub fn new(run: Measurement) -> Self {
        let records_per_s = run.acked_while_measured as f64 / run.workload.duration.as_secs_f64();
        let summary = Summary {
            records_per_s,
            mb_per_s: records_per_s * run.workload.record_size as f64 / 1e6,
            warnings: warnings(&run, records_per_s),
            counts: run.counts,
            checked: run.findings.is_some(),
            findings: run.findings.unwrap_or_default(),
            produce_latency_us: run.produce.percentiles(),
            end_to_end_latency_us: run.end_to_end.percentiles(),
            loadgen_cpu_cores: run.cpu_cores,
            topic: run.topic,
            workload: run.workload,
        };
        Self {
            summary,
            started: run.started,
            produce: run.produce,
            end_to_end: run.end_to_end,
        }
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let write = |name, fill: &dyn Fn(&mut Vec<u8>) -> io::Result<()>| {
            let (path, mut bytes) = (dir.join(name), Vec::new());
            fill(&mut bytes)
                .and_then(|()| fs::write(&path, bytes))
                .map_err(Error::writing(&path))
        };
        write("produce.hlog", &|out| {
            self.produce.write_log(out, self.started)
        })?;
        write("end-to-end.hlog", &|out| {
            self.end_to_end.write_log(out, self.started)
        })?;
        write("result.json", &|out| {
            serde_json::to_writer_pretty(&mut *out, &self.summary)?;
            out.push(b'\n');
            Ok(())
        })
    }
}

fn warnings(run: &Measurement, records_per_s: f64) -> Vec<String> {
    let Counts { failed, unsent, .. } = run.counts;
    let mut warnings = Vec::new();
    if let Rate::PerSecond(rate) = run.workload.rate
        && (unsent > 0 || records_per_s < rate as f64 * RATE_HELD)
    {
        warnings.push(format!(
            "the rate was not held: {records_per_s:.0} of {rate} records/s, and {unsent} records were never sent"
        ));
    }
    if let Some(cause) = &run.last_failure {
        warnings.push(format!(
            "requests failed, leaving {failed} records unacknowledged; the last cause: {cause}"
        ));
    }
    if run.cpu_cores > CPU_CORES_BUSY {
        warnings.push(
            "loadgen used a whole core, so it may be the limit rather than the broker".into(),
        );
    }
    warnings
}

impl Summary {
    pub fn verdict(&self) -> Result<()> {
        if self.findings != Findings::default() {
            Err(Error::CheckFailed(self.findings.to_string()))
        } else if self.counts.acked == 0 {
            Err(Error::NothingAcknowledged)
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            lost,
            duplicated,
            reordered,
            corrupted,
        } = self;
        write!(
            f,
            "{lost} lost, {duplicated} duplicated, {reordered} reordered, {corrupted} corrupted"
        )
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts {
            requests,
            sent,
            acked,
            consumed,
            ..
        } = self.counts;
        writeln!(
            f,
            "throughput   {:.0} records/s, {:.1} MB/s",
            self.records_per_s, self.mb_per_s
        )?;
        writeln!(
            f,
            "records      {sent} sent in {requests} requests, {acked} acked, {consumed} consumed"
        )?;
        if self.checked {
            writeln!(f, "check        {}", self.findings)?;
        } else {
            writeln!(f, "check        none, as there were no consumers")?;
        }
        writeln!(
            f,
            "loadgen CPU  {:.0}% of a core",
            self.loadgen_cpu_cores * 100.0
        )?;
        writeln!(
            f,
            "\nlatency, µs        p50       p99     p99.9    p99.99       max"
        )?;
        for (name, row) in [
            ("produce", &self.produce_latency_us),
            ("end to end", &self.end_to_end_latency_us),
        ] {
            if let Percentiles {
                count: 1..,
                p50,
                p99,
                p99_9,
                p99_99,
                max,
            } = row
            {
                writeln!(f, "{name:12}{p50:10}{p99:10}{p99_9:10}{p99_99:10}{max:10}")?;
            }
        }
        Ok(())
    }
}
