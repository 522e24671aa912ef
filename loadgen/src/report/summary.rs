//! The contents of `result.json`, and how they are printed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::latency::Percentiles;
use crate::broker::StageTime;
use crate::error::{Error, Result};

pub const RESULT_FILE: &str = "result.json";

/// Totals over the whole run, warm-up included. All but `requests` count records.
#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    pub requests: u64,
    pub sent: u64,
    pub acked: u64,
    /// Refused, or of unknown outcome.
    pub failed: u64,
    /// Sent again by an idempotent producer.
    #[serde(default)]
    pub resent: u64,
    /// Due at the fixed rate, but never sent.
    pub unsent: u64,
    pub consumed: u64,
    /// Read in the second pass of `--reread`.
    #[serde(default)]
    pub reread: u64,
}

/// What the checker found, in records.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub corrupted: u64,
}

impl Findings {
    /// Of two readings of the same records.
    pub fn worst(self, other: Self) -> Self {
        Self {
            lost: self.lost.max(other.lost),
            duplicated: self.duplicated.max(other.duplicated),
            reordered: self.reordered.max(other.reordered),
            corrupted: self.corrupted.max(other.corrupted),
        }
    }
}

/// A time in which records waited for some partition, and it acknowledged none.
#[derive(Serialize, Deserialize)]
pub struct Pause {
    pub began_unix_ms: i64,
    pub ms: f64,
}

#[derive(Serialize, Deserialize)]
pub struct BrokerUsage {
    pub cpu_cores: f64,
    pub resident_mb: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub label: Option<String>,
    pub records_per_s: f64,
    pub mb_per_s: f64,
    #[serde(flatten)]
    pub counts: Counts,
    pub checked: bool,
    #[serde(flatten)]
    pub findings: Findings,
    pub produce_latency_us: Percentiles,
    pub end_to_end_latency_us: Percentiles,
    #[serde(default)]
    pub longest_pause_ms: f64,
    #[serde(default)]
    pub pauses: Vec<Pause>,
    pub backlog_mb_per_s: Option<f64>,
    pub loadgen_cpu_cores: f64,
    pub broker: Option<BrokerUsage>,
    #[serde(default)]
    pub stages: Vec<StageTime>,
    pub warnings: Vec<String>,
    pub topic: String,
    pub workload: Map<String, Value>,
    #[serde(default)]
    pub host: BTreeMap<String, String>,
    #[serde(default)]
    pub broker_settings: BTreeMap<String, String>,
}

impl Summary {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(RESULT_FILE);
        let parsed = serde_json::from_str(&super::read_text(&path)?);
        parsed.map_err(|error| Error::reading(&path)(error.into()))
    }

    pub fn duration_s(&self) -> Option<f64> {
        self.workload.get("duration_s")?.as_f64()
    }

    pub fn verdict(&self) -> Result<()> {
        if self.findings != Findings::default() {
            Err(Error::CheckFailed(self.findings.to_string()))
        } else if self.counts.acked == 0 {
            Err(Error::NothingAcknowledged)
        } else {
            Ok(())
        }
    }

    pub fn headline(&self) -> String {
        let Percentiles { p50, p99, .. } = self.produce_latency_us;
        format!(
            "{:.0} records/s, p50 {p50} µs, p99 {p99} µs",
            self.records_per_s
        )
    }

    /// Adds a run that went on at the same time. The percentiles are left to the caller.
    pub fn absorb(&mut self, other: Self) {
        let (counts, findings) = (&mut self.counts, &mut self.findings);
        for (sum, more) in [
            (&mut counts.requests, other.counts.requests),
            (&mut counts.sent, other.counts.sent),
            (&mut counts.acked, other.counts.acked),
            (&mut counts.failed, other.counts.failed),
            (&mut counts.resent, other.counts.resent),
            (&mut counts.unsent, other.counts.unsent),
            (&mut counts.consumed, other.counts.consumed),
            (&mut counts.reread, other.counts.reread),
            (&mut findings.lost, other.findings.lost),
            (&mut findings.duplicated, other.findings.duplicated),
            (&mut findings.reordered, other.findings.reordered),
            (&mut findings.corrupted, other.findings.corrupted),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.records_per_s += other.records_per_s;
        self.mb_per_s += other.mb_per_s;
        let backlogs = self
            .backlog_mb_per_s
            .into_iter()
            .chain(other.backlog_mb_per_s);
        self.backlog_mb_per_s = backlogs.reduce(|sum, more| sum + more);
        self.longest_pause_ms = self.longest_pause_ms.max(other.longest_pause_ms);
        self.pauses.extend(other.pauses);
        self.pauses.sort_by_key(|it| it.began_unix_ms);
        self.checked &= other.checked;
        self.loadgen_cpu_cores = self.loadgen_cpu_cores.max(other.loadgen_cpu_cores);
        // Whichever run watched the broker saw the load of all.
        self.broker = self.broker.take().or(other.broker);
        if self.stages.is_empty() {
            self.stages = other.stages;
        }
        self.warnings.extend(other.warnings);
        if self.workload != other.workload {
            self.warnings
                .push("the merged runs had different workloads".to_owned());
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} lost, {} duplicated, {} reordered, {} corrupted",
            self.lost, self.duplicated, self.reordered, self.corrupted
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
        if let Some(rate) = self.backlog_mb_per_s {
            writeln!(f, "backlog      read at {rate:.1} MB/s")?;
        }
        writeln!(
            f,
            "records      {sent} sent in {requests} requests, {acked} acked, {consumed} consumed"
        )?;
        match self.checked {
            true => writeln!(f, "check        {}", self.findings)?,
            false => writeln!(f, "check        none, as there were no consumers")?,
        }
        if !self.pauses.is_empty() {
            let (count, longest) = (self.pauses.len(), self.longest_pause_ms);
            writeln!(f, "pauses       {count}, the longest {longest:.0} ms")?;
        }
        writeln!(
            f,
            "loadgen      {:.0}% of a core",
            self.loadgen_cpu_cores * 100.0
        )?;
        if let Some(usage) = &self.broker {
            let percent = usage.cpu_cores * 100.0;
            writeln!(
                f,
                "broker       {percent:.0}% of a core, {:.0} MB resident",
                usage.resident_mb
            )?;
        }
        if !self.stages.is_empty() {
            let stages = self
                .stages
                .iter()
                .map(|it| format!("{} {:.0}", it.stage.escape_debug(), it.mean_us));
            writeln!(f, "mean µs in   {}", stages.collect::<Vec<_>>().join(", "))?;
        }
        writeln!(
            f,
            "\nlatency, µs        p50       p99     p99.9    p99.99       max"
        )?;
        let rows = [
            ("produce", &self.produce_latency_us),
            ("end to end", &self.end_to_end_latency_us),
        ];
        for (name, row) in rows.into_iter().filter(|(_, row)| row.count > 0) {
            let cells =
                [row.p50, row.p99, row.p99_9, row.p99_99, row.max].map(|it| format!("{it:10}"));
            writeln!(f, "{name:12}{}", cells.concat())?;
        }
        Ok(())
    }
}
