//! The metrics that are compared.

use crate::report::{Percentiles, Summary};

pub struct Metric {
    pub name: &'static str,
    pub higher_is_better: bool,
    pub of: fn(&Summary) -> Option<f64>,
}

const fn more(name: &'static str, of: fn(&Summary) -> Option<f64>) -> Metric {
    Metric {
        name,
        higher_is_better: true,
        of,
    }
}

const fn less(name: &'static str, of: fn(&Summary) -> Option<f64>) -> Metric {
    Metric {
        higher_is_better: false,
        ..more(name, of)
    }
}

macro_rules! latency {
    ($name:literal, $kind:ident.$percentile:ident) => {
        less($name, |run| {
            // Older results lack some, which read as zero.
            Some(run.$kind.$percentile as f64).filter(|it| *it > 0.0)
        })
    };
}

fn commits(run: &Summary) -> Option<&Percentiles> {
    run.commit_latency_us.as_ref().filter(|it| it.count > 0)
}

pub const METRICS: [Metric; 22] = [
    more("Records/s", |run| Some(run.records_per_s)),
    more("MB/s", |run| Some(run.mb_per_s)),
    more("Transactions/s", |run| run.transactions_per_s),
    more("Backlog read, MB/s", |run| run.backlog_mb_per_s),
    latency!("Produce mean, µs", produce_latency_us.mean),
    latency!("Produce p50, µs", produce_latency_us.p50),
    latency!("Produce p95, µs", produce_latency_us.p95),
    latency!("Produce p99, µs", produce_latency_us.p99),
    latency!("Produce p99.9, µs", produce_latency_us.p99_9),
    latency!("Produce p99.99, µs", produce_latency_us.p99_99),
    latency!("End-to-end p50, µs", end_to_end_latency_us.p50),
    latency!("End-to-end p99, µs", end_to_end_latency_us.p99),
    latency!("End-to-end p99.9, µs", end_to_end_latency_us.p99_9),
    less("Commit p50, µs", |run| {
        commits(run).map(|it| it.p50 as f64)
    }),
    less("Commit p99, µs", |run| {
        commits(run).map(|it| it.p99 as f64)
    }),
    less("Broker CPU, % of a core", |run| {
        Some(run.broker.as_ref()?.cpu_cores * 100.0)
    }),
    less("Broker CPU-s per GB", |run| {
        Some(run.broker.as_ref()?.cpu_cores * 1e3 / run.mb_per_s)
    }),
    less("Broker CPU-s per million records", |run| {
        Some(run.broker.as_ref()?.cpu_cores * 1e6 / run.records_per_s)
    }),
    less("Broker resident, MB", |run| {
        Some(run.broker.as_ref()?.resident_mb)
    }),
    less("Bare sync, µs", |run| run.machine?.bare_sync_us),
    more("CPU left by other processes, %", |run| {
        Some(100.0 - 100.0 * run.machine?.others_share)
    }),
    more("CPU left by the hypervisor, %", |run| {
        Some(100.0 - 100.0 * run.machine?.steal_share)
    }),
];
