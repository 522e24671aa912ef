//! The contents of `result.json`, and how they are printed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::latency::Percentiles;
use super::timeline::Timeline;
use crate::broker::{Conditions, StageTime};
use crate::error::{Error, Result};
use crate::workload::Rate;

pub const RESULT_FILE: &str = "result.json";
/// Below this share of a fixed rate, the rate was not held.
const RATE_HELD: f64 = 0.95;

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

/// Totals over the whole run, by outcome.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TransactionCounts {
    pub committed: u64,
    /// On purpose.
    pub aborted: u64,
    /// Aborted after a fence or a timeout.
    pub failed: u64,
    pub unknown: u64,
    pub committed_records: u64,
}

macro_rules! add {
    ($Counts:ident { $($field:ident),* }) => {
        impl $Counts {
            pub fn add(&mut self, other: &Self) {
                *self = Self { $($field: self.$field.saturating_add(other.$field)),* };
            }
        }
    };
}

add!(Counts {
    requests,
    sent,
    acked,
    failed,
    resent,
    unsent,
    consumed,
    reread
});
add!(TransactionCounts {
    committed,
    aborted,
    failed,
    unknown,
    committed_records
});

/// What the checker found. All but `torn_transactions` count records.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub corrupted: u64,
    #[serde(default)]
    pub aborted_reads: u64,
    #[serde(default)]
    pub torn_transactions: u64,
    /// Committed and never read. They are in `lost` too.
    #[serde(default)]
    pub lost_writes: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ShareCounts {
    pub accepted: u64,
    #[serde(skip)]
    pub accepted_while_measured: u64,
    /// Accepted by a consumer, without the broker's word that it is stored.
    pub unconfirmed: u64,
    pub redelivered: u64,
}

impl Findings {
    /// Combines the findings of two passes over the same records.
    pub fn worst(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            lost: by(self.lost, other.lost),
            duplicated: by(self.duplicated, other.duplicated),
            reordered: by(self.reordered, other.reordered),
            corrupted: by(self.corrupted, other.corrupted),
            aborted_reads: by(self.aborted_reads, other.aborted_reads),
            torn_transactions: by(self.torn_transactions, other.torn_transactions),
            lost_writes: by(self.lost_writes, other.lost_writes),
        }
    }

    /// Whether records are missing that further fetches might still find.
    pub fn lacks_records(&self) -> bool {
        self.lost > 0 || self.torn_transactions > 0
    }
}

/// A period in which a partition had records waiting and acknowledged none.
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
    /// `None` without transactions, like the two below.
    pub transactions_per_s: Option<f64>,
    pub transactions: Option<TransactionCounts>,
    pub commit_latency_us: Option<Percentiles>,
    #[serde(default)]
    pub longest_pause_ms: f64,
    #[serde(default)]
    pub pauses: Vec<Pause>,
    pub backlog_mb_per_s: Option<f64>,
    /// Acceptances that the broker confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_per_s: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_groups: Option<ShareCounts>,
    pub loadgen_cpu_cores: f64,
    pub broker: Option<BrokerUsage>,
    #[serde(default)]
    pub stages: Vec<StageTime>,
    #[serde(default)]
    pub timeline: Timeline,
    /// Of the machine that loadgen ran on.
    pub machine: Option<Conditions>,
    /// Starts a broker like the one that loadgen started.
    pub broker_command: Option<String>,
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

    pub fn rate(&self) -> Rate {
        (self.workload.get("rate").and_then(Value::as_u64)).map_or(Rate::Max, Rate::PerSecond)
    }

    pub fn holds_rate(&self) -> bool {
        let Rate::PerSecond(rate) = self.rate() else {
            return true;
        };
        self.counts.unsent == 0 && self.records_per_s >= rate as f64 * RATE_HELD
    }

    pub fn outcome(&self) -> Result<()> {
        if self.findings != Findings::default() {
            Err(Error::CheckFailed(self.describe_findings()))
        } else if self.counts.acked == 0 {
            Err(Error::NothingAcknowledged)
        } else if (self.transactions)
            .is_some_and(|it| it.committed == 0 && it.failed.max(it.unknown) > 0)
        {
            Err(Error::NothingCommitted)
        } else {
            Ok(())
        }
    }

    fn describe_findings(&self) -> String {
        let found = &self.findings;
        let mut text = format!(
            "{} lost, {} duplicated, {} reordered, {} corrupted",
            found.lost, found.duplicated, found.reordered, found.corrupted
        );
        if self.transactions.is_some() {
            text += &format!(
                ", {} aborted reads, {} torn transactions, {} lost writes",
                found.aborted_reads, found.torn_transactions, found.lost_writes
            );
        }
        text
    }

    pub fn headline(&self) -> String {
        let Percentiles { p50, p99, .. } = self.produce_latency_us;
        format!(
            "{:.0} records/s, p50 {p50} µs, p99 {p99} µs",
            self.records_per_s
        )
    }

    /// Adds a simultaneous run. The caller must recompute the percentiles.
    pub fn absorb(&mut self, other: Self) {
        let mut ours = self.transactions.unwrap_or_default();
        ours.add(&other.transactions.unwrap_or_default());
        self.counts.add(&other.counts);
        self.timeline.absorb(&other.timeline);
        self.findings = self.findings.combine(other.findings, u64::saturating_add);
        self.transactions = self.transactions.or(other.transactions).map(|_| ours);
        self.transactions_per_s = add_rates(self.transactions_per_s, other.transactions_per_s);
        self.records_per_s += other.records_per_s;
        self.mb_per_s += other.mb_per_s;
        self.accepted_per_s = add_rates(self.accepted_per_s, other.accepted_per_s);
        if let Some(more) = other.share_groups {
            let all = self.share_groups.get_or_insert_default();
            all.accepted += more.accepted;
            all.unconfirmed += more.unconfirmed;
            all.redelivered += more.redelivered;
        }
        self.backlog_mb_per_s = add_rates(self.backlog_mb_per_s, other.backlog_mb_per_s);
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

fn add_rates(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(|sum, more| sum + more)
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
        if let Some((rate, it)) = self.accepted_per_s.zip(self.share_groups) {
            writeln!(
                f,
                "share groups {rate:.0} accepted/s; {} accepted, {} unconfirmed, {} redelivered",
                it.accepted, it.unconfirmed, it.redelivered
            )?;
        }
        if let Some(rate) = self.backlog_mb_per_s {
            writeln!(f, "backlog      read at {rate:.1} MB/s")?;
        }
        writeln!(
            f,
            "records      {sent} sent in {requests} requests, {acked} acked, {consumed} consumed"
        )?;
        if let Some((rate, it)) = self.transactions_per_s.zip(self.transactions) {
            writeln!(
                f,
                "transactions {rate:.0}/s; {} committed, {} aborted, {} failed, {} unknown",
                it.committed, it.aborted, it.failed, it.unknown
            )?;
        }
        match self.checked {
            true => writeln!(f, "check        {}", self.describe_findings())?,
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
            "\nlatency, µs       mean       p50       p95       p99     p99.9    p99.99       max"
        )?;
        let rows = [
            ("produce", &self.produce_latency_us),
            ("end to end", &self.end_to_end_latency_us),
        ];
        let commit = self.commit_latency_us.as_ref().map(|it| ("commit", it));
        for (name, row) in rows
            .into_iter()
            .chain(commit)
            .filter(|(_, row)| row.count > 0)
        {
            let cells = [
                row.mean, row.p50, row.p95, row.p99, row.p99_9, row.p99_99, row.max,
            ]
            .map(|it| format!("{it:10}"));
            writeln!(f, "{name:12}{}", cells.concat())?;
        }
        Ok(())
    }
}
