//! Runs a workload against fresh ringmill nodes, with the nodes and the load on different CPUs.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::{Args, value_parser};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

use super::process::{self, BrokerProcess, READY_TIMEOUT};
use super::{credentials, machine};
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::report::Report;
use crate::workload::{Target, Workload};
use crate::{run, units};

const ANY_PORT: &str = "127.0.0.1:0";
const DEFAULT_REPLICAS_MAX: u16 = 3;
const CHOSEN_BY_LOADGEN: &str = "loadgen chooses it";
/// The settings that `--set` could not change, by how their names start, and what to do instead.
const RESERVED: [(&str, &str); 14] = [
    ("listen", CHOSEN_BY_LOADGEN),
    ("advertise", CHOSEN_BY_LOADGEN),
    ("http", CHOSEN_BY_LOADGEN),
    ("log.level", CHOSEN_BY_LOADGEN),
    ("log.format", CHOSEN_BY_LOADGEN),
    ("data.dir", "use --data-dir"),
    ("log.dir", "use --data-dir"),
    ("profile", "each run has its own profile"),
    ("node.id", "use --nodes"),
    ("seeds", "use --nodes"),
    ("cluster.", "use --nodes"),
    ("tls.", "use --tls"),
    ("auth", "use --login"),
    ("admin.", "use --login"),
];

fn setting(text: &str) -> std::result::Result<String, String> {
    let (key, _) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let key = key.trim().to_ascii_lowercase().replace(['_', '-'], ".");
    match RESERVED.iter().find(|(start, _)| key.starts_with(start)) {
        Some((_, advice)) => Err(format!("{key:?} cannot be set here; {advice}")),
        None => Ok(text.to_owned()),
    }
}

#[derive(Args)]
#[command(next_help_heading = "Broker")]
pub struct LauncherFlags {
    /// The ringmill to start [default: the one beside loadgen]
    #[arg(long, value_name = "PATH")]
    broker: Option<PathBuf>,
    /// Start a cluster of this many nodes; a topic then has up to three replicas by default
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// Use TLS on every port, with a certificate that loadgen makes
    #[arg(long)]
    tls: bool,
    /// Have every connection log in with SCRAM
    #[arg(long)]
    login: bool,
    /// A broker setting, which overrides the profile; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<String>,
    /// The broker's data directory, on the disk to be measured; each run's data is removed
    #[arg(long, value_name = "DIR", default_value = ".")]
    data_dir: PathBuf,
    /// The topic's name [default: a new name]
    #[arg(long)]
    topic: Option<String>,
    /// The CPU for the load, or the last of them with --threads; the brokers get the others [default: the last]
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
    broker_cpus: Vec<usize>,
    load_cpus: Vec<usize>,
    security_flags: Vec<OsString>,
    /// Holds the credentials, and each run's data.
    dir: TempDir,
}

/// The fields are dropped in order: the processes end, and then their data goes.
struct Nodes {
    processes: Vec<BrokerProcess>,
    addresses: Vec<[String; 2]>,
    dir: TempDir,
}

fn pin(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|cpu| set.set(*cpu));
    sched_setaffinity(None, &set)
        .map_err(|error| Error::Broker(format!("cannot choose CPUs: {error}")))
}

/// Returns the load's CPUs and the brokers'.
fn divide_cpus(last: Option<usize>, threads: usize) -> Result<(Vec<usize>, Vec<usize>)> {
    let set = sched_getaffinity(None).map_err(|it| Error::EventLoop(it.into()))?;
    let mut cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)));
    let place = cpus
        .iter()
        .rposition(|cpu| last.is_none_or(|it| it == *cpu));
    let place =
        place.ok_or_else(|| Error::Settings(format!("--load-cpu must be one of {cpus:?}")))?;
    if cpus.len() == 1 {
        eprintln!("warning: there is one CPU, so the broker and the load share it");
        return Ok((cpus.clone(), cpus));
    }
    if threads >= cpus.len() {
        eprintln!(
            "warning: there are {} CPUs, so the load's threads share some",
            cpus.len()
        );
    }
    cpus.rotate_left(place + 1);
    let load = cpus.split_off(cpus.len().saturating_sub(threads).max(1));
    Ok((load, cpus))
}

fn free_addresses(count: u16) -> std::io::Result<Vec<String>> {
    let held: std::io::Result<Vec<_>> = (0..count).map(|_| TcpListener::bind(ANY_PORT)).collect();
    held?
        .iter()
        .map(|it| Ok(it.local_addr()?.to_string()))
        .collect()
}

impl<'a> Launcher<'a> {
    pub fn new(
        flags: &'a LauncherFlags,
        workload: &Workload,
        interrupt: &'a Interrupt,
    ) -> Result<Self> {
        workload.check()?;
        if let Some(replicas) = workload.replicas.filter(|it| *it as u16 > flags.nodes) {
            return Err(Error::Settings(format!(
                "{replicas} replicas need --nodes {replicas}"
            )));
        }
        let beside = || Ok(std::env::current_exe()?.with_file_name("ringmill"));
        let program = (flags.broker.clone().map_or_else(beside, Ok)).map_err(Error::EventLoop)?;
        let (load_cpus, broker_cpus) = divide_cpus(flags.load_cpu, workload.threads.into())?;
        let dir = fs::create_dir_all(&flags.data_dir)
            .and_then(|()| {
                let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
                (tempfile::Builder::new()
                    .prefix("loadgen-")
                    .permissions(private))
                .tempdir_in(&flags.data_dir)
            })
            .map_err(Error::writing(&flags.data_dir))?;
        Ok(Self {
            security_flags: credentials::prepare(dir.path(), flags.tls, flags.login)?,
            flags,
            interrupt,
            program,
            broker_cpus,
            load_cpus,
            dir,
        })
    }

    /// Checks that a broker starts with this profile.
    pub fn check(&self, profile: &OsStr) -> Result<()> {
        self.start(profile).map(drop)
    }

    pub fn run(&self, profile: &OsStr, label: &str, workload: &Workload) -> Result<Report> {
        let nodes = self.start(profile)?;
        let dir = nodes.dir.path();
        // Removing the last run's data leaves the disk with work to do.
        let _ = File::open(dir).map(rustix::fs::syncfs);
        self.interrupt.sleep(self.flags.settle)?;
        let bare_sync_us = machine::bare_sync_us(dir).map_err(Error::writing(dir))?;
        let addresses =
            |kind: usize| Vec::from_iter(nodes.addresses.iter().map(|it| it[kind].clone()));
        let target = Target {
            bootstrap: addresses(0).join(","),
            reread: false,
            topic: self.flags.topic.clone(),
            keep_topic: true,
            timeout: READY_TIMEOUT,
            label: Some(label.to_owned()),
            broker_pid: nodes.processes.iter().map(BrokerProcess::id).collect(),
            broker_metrics: addresses(1),
            before_load: None,
        };
        let replicas = Some(self.flags.nodes.min(DEFAULT_REPLICAS_MAX) as i16).filter(|it| *it > 1);
        let workload = Workload {
            replicas: workload.replicas.or(replicas),
            ..workload.clone()
        };
        let outcome = run::run(&target, &workload, self.interrupt);
        // A signal from the terminal also stops the brokers, which is then not the cause.
        let mut report = outcome.or_else(|error| self.interrupt.check().and(Err(error)))?;
        let summary = &mut report.summary;
        let (brokers, load) = (self.broker_cpus.len(), self.load_cpus.len());
        (summary.host).insert(
            "Pinned CPUs".to_owned(),
            format!("{brokers} for the brokers, {load} for the load"),
        );
        summary
            .host
            .insert("Nodes".to_owned(), self.flags.nodes.to_string());
        (summary.machine.iter_mut()).for_each(|it| it.bare_sync_us = Some(bare_sync_us));
        summary.broker_command = Some(self.command_for(profile));
        Ok(report)
    }

    /// For a shell. It leaves out what only loadgen's own brokers need.
    fn command_for(&self, profile: &OsStr) -> String {
        let profile = profile.to_string_lossy();
        let settings = self.flags.set.iter().flat_map(|it| ["--set", it]);
        let words = ["ringmill", "serve", "--profile", &profile]
            .into_iter()
            .chain(settings);
        let quoted = |word: &str| match word
            .chars()
            .all(|it| it.is_alphanumeric() || "-_./=,:".contains(it))
        {
            true => word.to_owned(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
        let words = Vec::from_iter(words.map(quoted));
        words.join(" ")
    }

    fn start(&self, profile: &OsStr) -> Result<Nodes> {
        let dir = tempfile::tempdir_in(&self.dir).map_err(Error::writing(self.dir.path()))?;
        let mut nodes = Nodes {
            processes: Vec::new(),
            addresses: Vec::new(),
            dir,
        };
        let seeds = free_addresses(self.flags.nodes).map_err(Error::EventLoop)?;
        // With fewer CPUs than nodes, some nodes share one.
        let cpus = self
            .broker_cpus
            .chunks_exact((self.broker_cpus.len() / seeds.len()).max(1));
        for ((id, address), cpus) in (1..).zip(&seeds).zip(cpus.cycle()) {
            let mut command = Command::new(&self.program);
            command
                .args(["serve", "--listen", ANY_PORT, "--http", ANY_PORT])
                .args(["--set", "log.retention.check.interval.ms=1000"])
                .args(self.flags.set.iter().flat_map(|setting| ["--set", setting]))
                .args(&self.security_flags)
                .args([OsStr::new("--profile"), profile]);
            if seeds.len() > 1 {
                command.args(["--node-id", &id.to_string(), "--cluster-listen", address]);
                command.args(["--seeds", &seeds.join(",")]);
            }
            pin(cpus)?;
            let data_dir = nodes.dir.path().join(format!("node-{id}"));
            nodes
                .processes
                .push(BrokerProcess::spawn(command, &data_dir)?);
        }
        pin(&self.load_cpus)?;
        nodes.addresses = process::until_ready(&mut nodes.processes, self.interrupt)?;
        Ok(nodes)
    }
}
