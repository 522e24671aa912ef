//! Monitors the broker during the measurement, on its own thread so that the load never waits.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::machine::{Conditions, CpuTicks};
use super::stages::{Scrape, StageTime};
use crate::error::{Error, Result};
use crate::workload::Target;

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Observed {
    /// Mean CPU cores used, and peak resident bytes.
    pub usage: Option<(f64, u64)>,
    pub stages: Vec<StageTime>,
    pub machine: Option<Conditions>,
    /// The error that ended monitoring early.
    pub error: Option<String>,
}

/// Of some processes, over all their threads.
#[derive(Default)]
struct Usage {
    user_ticks: u64,
    system_ticks: u64,
    resident_bytes: u64,
}

fn add_usage(sum: Usage, pid: &u32) -> Result<Usage> {
    const USER_TICKS: usize = 11;
    const SYSTEM_TICKS: usize = 12;
    const RESIDENT_PAGES: usize = 21;
    let path = std::path::PathBuf::from(format!("/proc/{pid}/stat"));
    let text = std::fs::read(&path).map_err(Error::reading(&path))?;
    let text = String::from_utf8_lossy(&text);
    // Fields are counted after the process name, which may contain anything.
    let fields: Vec<_> = text
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .collect();
    let field = |at: usize| {
        fields
            .get(at)
            .and_then(|it| it.parse().ok())
            .unwrap_or(0u64)
    };
    Ok(Usage {
        user_ticks: sum.user_ticks + field(USER_TICKS),
        system_ticks: sum.system_ticks + field(SYSTEM_TICKS),
        resident_bytes: sum.resident_bytes
            + field(RESIDENT_PAGES) * rustix::param::page_size() as u64,
    })
}

struct Sources {
    pids: Vec<u32>,
    metrics: Vec<String>,
}

impl Sources {
    fn usage(&self) -> Result<Usage> {
        self.pids.iter().try_fold(Usage::default(), add_usage)
    }

    fn snapshot(&self) -> Result<(Instant, Usage, CpuTicks, Scrape)> {
        let (now, brokers, own) = (
            Instant::now(),
            self.usage()?,
            add_usage(Usage::default(), &std::process::id())?,
        );
        let machine = CpuTicks::read(brokers.user_ticks + own.user_ticks)?;
        Ok((now, brokers, machine, Scrape::take(&self.metrics)?))
    }

    fn observe(&self, marks: &Receiver<()>) -> Result<Observed> {
        marks.recv().map_err(|_| Error::Interrupted)?;
        let (began, before, machine_before, scraped_before) = self.snapshot()?;
        let mut resident_max = 0;
        while marks.recv_timeout(MEMORY_SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            resident_max = resident_max.max(self.usage()?.resident_bytes);
        }
        let (ended, after, machine, scraped) = self.snapshot()?;
        let ticks = (after.user_ticks + after.system_ticks)
            .saturating_sub(before.user_ticks + before.system_ticks);
        let cores = ticks as f64
            / rustix::param::clock_ticks_per_second() as f64
            / (ended - began).as_secs_f64();
        Ok(Observed {
            usage: (!self.pids.is_empty())
                .then_some((cores, after.resident_bytes.max(resident_max))),
            stages: scraped.since(&scraped_before),
            machine: Some(machine.since(&machine_before)),
            error: None,
        })
    }
}

pub struct Monitor {
    /// Of the nodes whose metrics it reads.
    pub shards: usize,
    marks: Sender<()>,
    thread: JoinHandle<Result<Observed>>,
}

impl Monitor {
    /// Fails if the process or its metrics cannot be read now.
    pub fn start(target: &Target) -> Result<Self> {
        let sources = Sources {
            pids: target.broker_pid.clone(),
            metrics: target.broker_metrics.clone(),
        };
        sources.usage()?;
        let shards = Scrape::take(&sources.metrics)?.shards;
        let (marks, marked) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || sources.observe(&marked));
        Ok(Self {
            shards,
            marks,
            thread: thread.map_err(Error::EventLoop)?,
        })
    }

    /// The first call starts the measurement, and the second ends it.
    pub fn mark(&self) {
        // The thread may have failed already. `finish` reports why.
        let _ = self.marks.send(());
    }

    pub fn finish(self) -> Observed {
        drop(self.marks);
        let outcome = self.thread.join().expect("the monitor does not panic");
        outcome.unwrap_or_else(|error| Observed {
            error: Some(error.to_string()),
            ..Observed::default()
        })
    }
}
