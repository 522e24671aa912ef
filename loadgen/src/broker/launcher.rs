//! Runs a workload against a fresh ringmill, with the broker and the load on different CPUs.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use clap::Args;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::report::Report;
use crate::workload::{Target, Workload};
use crate::{run, units};

const READY_TIMEOUT: Duration = Duration::from_secs(30);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Args)]
#[command(next_help_heading = "Broker")]
pub struct LauncherFlags {
    /// The ringmill to start [default: the one beside loadgen]
    #[arg(long, value_name = "PATH")]
    broker: Option<PathBuf>,
    /// A broker setting, which overrides the profile; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The broker's data directory, on the disk to be measured; each run's data is removed
    #[arg(long, value_name = "DIR", default_value = ".")]
    data_dir: PathBuf,
    /// The topic's name [default: a new name]
    #[arg(long)]
    topic: Option<String>,
    /// The CPU for the load; the broker gets the others [default: the last]
    #[arg(long, value_name = "N")]
    load_cpu: Option<usize>,
    /// How long to let the disk settle before each run
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = units::duration)]
    settle: Duration,
}

pub struct Launcher<'a> {
    flags: &'a LauncherFlags,
    interrupt: &'a Interrupt,
    program: PathBuf,
    broker_cpus: CpuSet,
    load_cpus: CpuSet,
}

/// A broker process. Dropping it kills the process and removes its data.
struct BrokerProcess {
    child: Child,
    dir: TempDir,
}

impl Drop for BrokerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn pin(cpus: &CpuSet) -> Result<()> {
    sched_setaffinity(None, cpus)
        .map_err(|error| Error::Broker(format!("cannot choose CPUs: {error}")))
}

impl<'a> Launcher<'a> {
    pub fn new(flags: &'a LauncherFlags, interrupt: &'a Interrupt) -> Result<Self> {
        let beside = || Ok(std::env::current_exe()?.with_file_name("ringmill"));
        let program = flags
            .broker
            .clone()
            .map_or_else(beside, Ok)
            .map_err(Error::EventLoop)?;
        let mut broker_cpus = sched_getaffinity(None).map_err(|it| Error::EventLoop(it.into()))?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU)
            .filter(|&cpu| broker_cpus.is_set(cpu))
            .collect();
        let load_cpu = (flags.load_cpu.or(allowed.last().copied()))
            .filter(|cpu| allowed.contains(cpu))
            .ok_or_else(|| Error::Settings(format!("--load-cpu must be one of {allowed:?}")))?;
        let mut load_cpus = CpuSet::new();
        load_cpus.set(load_cpu);
        match allowed.len() {
            1 => eprintln!("warning: there is one CPU, so the broker and the load share it"),
            _ => broker_cpus.unset(load_cpu),
        }
        fs::create_dir_all(&flags.data_dir).map_err(Error::writing(&flags.data_dir))?;
        Ok(Self {
            flags,
            interrupt,
            program,
            broker_cpus,
            load_cpus,
        })
    }

    /// Checks that a broker starts with this profile.
    pub fn check(&self, profile: &OsStr) -> Result<()> {
        self.start(profile).map(drop)
    }

    pub fn run(&self, profile: &OsStr, label: &str, workload: &Workload) -> Result<Report> {
        let (broker, [kafka, http]) = self.start(profile)?;
        // Removing the last run's data leaves the disk with work to do.
        let _ = File::open(broker.dir.path()).map(rustix::fs::syncfs);
        std::thread::sleep(self.flags.settle);
        let target = Target {
            bootstrap: kafka,
            reread: false,
            topic: self.flags.topic.clone(),
            keep_topic: true,
            timeout: READY_TIMEOUT,
            label: Some(label.to_owned()),
            broker_pid: Some(broker.child.id()),
            broker_metrics: Some(http),
            before_load: None,
        };
        let mut report = run::run(&target, workload, self.interrupt)?;
        let cpus = format!(
            "{} for the broker, 1 for the load",
            self.broker_cpus.count()
        );
        report.summary.host.insert("Pinned CPUs".to_owned(), cpus);
        Ok(report)
    }

    /// Returns the broker with its Kafka and HTTP addresses.
    fn start(&self, profile: &OsStr) -> Result<(BrokerProcess, [String; 2])> {
        let dir = (tempfile::Builder::new()
            .prefix("loadgen-")
            .tempdir_in(&self.flags.data_dir))
        .map_err(Error::writing(&self.flags.data_dir))?;
        let log = dir.path().join("log");
        let mut command = Command::new(&self.program);
        command
            .args("serve --listen 127.0.0.1:0 --http 127.0.0.1:0".split(' '))
            .args(["--set", "log.retention.check.interval.ms=1000"])
            .args(self.flags.set.iter().flat_map(|setting| ["--set", setting]))
            .args(["--set", "log.level=info"])
            .args([OsStr::new("--profile"), profile])
            .args([Path::new("--data-dir"), &dir.path().join("data")])
            .stdin(Stdio::null())
            .stderr(File::create(&log).map_err(Error::writing(&log))?);
        // `RINGMILL_*` variables would override the profile.
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("RINGMILL_") {
                command.env_remove(name);
            }
        }
        pin(&self.broker_cpus)?;
        let child = (command.spawn()).map_err(|error| {
            Error::Broker(format!(
                "cannot run {:?}: {error}; see --broker",
                self.program
            ))
        })?;
        let mut broker = BrokerProcess { child, dir };
        pin(&self.load_cpus)?;

        let started = Instant::now();
        loop {
            self.interrupt.check()?;
            let has_ended = !matches!(broker.child.try_wait(), Ok(None));
            let text = fs::read_to_string(&log).unwrap_or_default();
            if let Some(addresses) = ready_at(&text) {
                return Ok((broker, addresses));
            }
            if has_ended || started.elapsed() > READY_TIMEOUT {
                let error = text.lines().find_map(|line| line.strip_prefix("error: "));
                let cause = error.or(text.lines().last()).unwrap_or("it logged nothing");
                return Err(Error::Broker(format!("the broker did not start: {cause}")));
            }
            std::thread::sleep(READY_POLL_INTERVAL);
        }
    }
}

fn ready_at(log: &str) -> Option<[String; 2]> {
    let (kafka, rest) = log.split_once(" ready kafka=")?.1.split_once(" http=")?;
    Some([kafka, rest.split_once(' ')?.0].map(str::to_owned))
}
