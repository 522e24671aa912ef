//! Monitors the broker during the measurement, on its own thread so that the load never waits.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::stages::{Scrape, StageTime};
use crate::error::{Error, Result};
use crate::workload::Target;

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Observed {
    /// Mean CPU cores used, and peak resident bytes.
    pub usage: Option<(f64, u64)>,
    pub stages: Vec<StageTime>,
    /// The error that ended monitoring early.
    pub error: Option<String>,
}

/// The process's CPU time over all threads, and its resident bytes.
fn process_usage(pid: u32) -> Result<(Duration, u64)> {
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
    let ticks = (field(USER_TICKS) + field(SYSTEM_TICKS)) as f64;
    let seconds = ticks / rustix::param::clock_ticks_per_second() as f64;
    let resident = field(RESIDENT_PAGES) * rustix::param::page_size() as u64;
    Ok((Duration::from_secs_f64(seconds), resident))
}

struct Sources {
    pid: Option<u32>,
    metrics: Option<String>,
}

impl Sources {
    fn usage(&self) -> Result<Option<(Duration, u64)>> {
        self.pid.map(process_usage).transpose()
    }

    fn scrape(&self) -> Result<Option<Scrape>> {
        self.metrics.as_deref().map(Scrape::take).transpose()
    }

    fn observe(&self, marks: &Receiver<()>) -> Result<Observed> {
        marks.recv().map_err(|_| Error::Interrupted)?;
        let (began, before, scraped_before) = (Instant::now(), self.usage()?, self.scrape()?);
        let mut resident_max = 0;
        while marks.recv_timeout(MEMORY_SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            resident_max = resident_max.max(self.usage()?.unwrap_or_default().1);
        }
        let (elapsed, after, scraped_after) = (began.elapsed(), self.usage()?, self.scrape()?);
        Ok(Observed {
            usage: before.zip(after).map(|((cpu_before, _), (cpu, resident))| {
                let cores = cpu.saturating_sub(cpu_before).div_duration_f64(elapsed);
                (cores, resident.max(resident_max))
            }),
            stages: (scraped_after.zip(scraped_before))
                .map_or_else(Vec::new, |(after, before)| after.since(&before)),
            error: None,
        })
    }
}

pub struct Monitor {
    marks: Sender<()>,
    thread: JoinHandle<Result<Observed>>,
}

impl Monitor {
    /// Fails if the process or its metrics cannot be read now.
    pub fn start(target: &Target) -> Result<Self> {
        let sources = Sources {
            pid: target.broker_pid,
            metrics: target.broker_metrics.clone(),
        };
        sources.usage()?;
        sources.scrape()?;
        let (marks, marked) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || sources.observe(&marked));
        Ok(Self {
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
