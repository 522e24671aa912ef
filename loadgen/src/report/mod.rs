//! What a run measured, as a summary to print and as files to keep.

mod host;
mod interval_log;
mod latency;
mod summary;
mod timeline;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use ringmill::config::text;
use ringmill::wire::ErrorCode;

pub use self::interval_log::IntervalLog;
pub use self::latency::{Latencies, Percentiles};
use self::summary::BrokerUsage;
pub use self::summary::{
    Counts, Findings, Pause, RESULT_FILE, ShareCounts, Summary, TransactionCounts,
};
pub use self::timeline::{Sample, Timeline};
use crate::broker::Observed;
use crate::error::{Error, Result};
use crate::workload::Workload;

pub const PRODUCE_LOG: &str = "produce.hlog";
pub const END_TO_END_LOG: &str = "end-to-end.hlog";
pub const COMMIT_LOG: &str = "commit.hlog";

/// Above this share of a core, loadgen rather than the broker may set the pace.
const CPU_CORES_BUSY: f64 = 0.9;
const FILE_BYTES_MAX: u64 = 256 << 20;

pub struct Measurement {
    pub label: Option<String>,
    pub topic: String,
    pub workload: Workload,
    /// When the warm-up ended.
    pub started: SystemTime,
    pub counts: Counts,
    pub share_counts: Option<ShareCounts>,
    pub acked_while_measured: u64,
    pub backlog_records_per_s: Option<f64>,
    /// `None` without consumers.
    pub findings: Option<Findings>,
    pub longest_pause_ms: f64,
    pub pauses: Vec<Pause>,
    pub cpu_cores: f64,
    pub busiest_thread_cores: f64,
    pub timeline: Timeline,
    pub last_failure: Option<String>,
    pub broker: Observed,
    pub broker_settings: BTreeMap<String, String>,
    pub produce: Latencies,
    pub end_to_end: Latencies,
    pub transactions: Option<Transactions>,
}

pub struct Transactions {
    pub counts: TransactionCounts,
    pub committed_while_measured: u64,
    /// The error that last fenced a transaction.
    pub last_fence: Option<ErrorCode>,
    pub commit: Latencies,
}

pub struct Report {
    pub summary: Summary,
    pub started: SystemTime,
    pub produce: Latencies,
    pub end_to_end: Latencies,
    pub commit: Option<Latencies>,
}

impl Report {
    pub fn new(run: Measurement) -> Self {
        let per_s = |count: u64| count as f64 / run.workload.duration.as_secs_f64();
        let records_per_s = per_s(run.acked_while_measured);
        let transactions = run.transactions.as_ref();
        let megabytes = |records: f64| records * run.workload.record_size as f64 / 1e6;
        let workload = serde_json::to_value(&run.workload).ok();
        let mut summary = Summary {
            timeline: run.timeline.clone(),
            machine: run.broker.machine,
            broker_command: None,
            records_per_s,
            mb_per_s: megabytes(records_per_s),
            warnings: warnings(&run),
            label: run.label,
            counts: run.counts,
            accepted_per_s: run.share_counts.map(|it| per_s(it.accepted_while_measured)),
            share_groups: run.share_counts,
            checked: run.findings.is_some(),
            findings: run.findings.unwrap_or_default(),
            produce_latency_us: run.produce.percentiles(),
            end_to_end_latency_us: run.end_to_end.percentiles(),
            transactions_per_s: transactions.map(|it| per_s(it.committed_while_measured)),
            transactions: transactions.map(|it| it.counts),
            commit_latency_us: transactions.map(|it| it.commit.percentiles()),
            longest_pause_ms: run.longest_pause_ms,
            pauses: run.pauses,
            backlog_mb_per_s: run.backlog_records_per_s.map(megabytes),
            loadgen_cpu_cores: run.cpu_cores,
            broker: run.broker.usage.map(|(cpu_cores, resident)| BrokerUsage {
                cpu_cores,
                resident_mb: resident as f64 / 1e6,
            }),
            stages: run.broker.stages,
            topic: run.topic,
            workload: workload
                .and_then(|it| it.as_object().cloned())
                .unwrap_or_default(),
            host: host::describe(),
            broker_settings: run.broker_settings,
        };
        if !summary.holds_rate() {
            let (rate, unsent) = (summary.rate(), summary.counts.unsent);
            summary.warnings.insert(0, format!(
                "the rate was not held: {records_per_s:.0} of {rate} records/s, and {unsent} records were never sent"
            ));
        }
        Self {
            summary,
            started: run.started,
            produce: run.produce,
            end_to_end: run.end_to_end,
            commit: run.transactions.map(|it| it.commit),
        }
    }

    /// Prints the report and writes it to `dir`. Fails if the run failed its check.
    pub fn publish(&self, dir: Option<&Path>) -> Result<()> {
        crate::print(&self.summary);
        for warning in &self.summary.warnings {
            eprintln!("warning: {}", crate::units::printable(warning));
        }
        dir.map_or(Ok(()), |dir| self.write(dir))?;
        self.summary.outcome()
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir).map_err(Error::writing(dir))?;
        let write = |name, fill: &dyn Fn(&mut Vec<u8>) -> io::Result<()>| {
            let (path, mut bytes) = (dir.join(name), Vec::new());
            fill(&mut bytes)
                .and_then(|()| fs::write(&path, bytes))
                .map_err(Error::writing(&path))
        };
        write(PRODUCE_LOG, &|out| {
            self.produce.write_log(out, self.started)
        })?;
        write(END_TO_END_LOG, &|out| {
            self.end_to_end.write_log(out, self.started)
        })?;
        if let Some(commit) = &self.commit {
            write(COMMIT_LOG, &|out| commit.write_log(out, self.started))?;
        }
        write(RESULT_FILE, &|out| {
            serde_json::to_writer_pretty(&mut *out, &self.summary)?;
            out.push(b'\n');
            Ok(())
        })
    }
}

fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        fs::File::open(path)?
            .take(FILE_BYTES_MAX)
            .read_to_end(&mut bytes)?;
        text::decode(&bytes).map_err(io::Error::other)
    };
    read().map_err(Error::reading(path))
}

fn warnings(run: &Measurement) -> Vec<String> {
    let failed = run.counts.failed;
    let mut warnings = Vec::new();
    if let Some(cause) = &run.last_failure {
        warnings.push(format!(
            "requests failed, leaving {failed} records unacknowledged; the last cause: {cause}"
        ));
    }
    if let Some(Transactions {
        counts,
        last_fence: Some(cause),
        ..
    }) = &run.transactions
    {
        warnings.push(format!(
            "{} transactions failed and {} have an unknown outcome; the last cause: {cause}",
            counts.failed, counts.unknown
        ));
    }
    if run.busiest_thread_cores > CPU_CORES_BUSY {
        warnings.push(
            "loadgen used a whole core, so it may be the limit rather than the broker; try more --threads".into(),
        );
    }
    if let Some(cause) = &run.broker.error {
        warnings.push(format!(
            "the broker could not be monitored to the end: {cause}"
        ));
    }
    warnings
}
