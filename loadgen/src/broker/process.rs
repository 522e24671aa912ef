//! One ringmill process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::interrupt::Interrupt;

pub(super) const READY_TIMEOUT: Duration = Duration::from_secs(30);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping it kills the process.
pub(super) struct BrokerProcess {
    child: Child,
    log: PathBuf,
}

impl BrokerProcess {
    /// Its data and its log go to `dir`.
    pub(super) fn spawn(mut command: Command, dir: &Path) -> Result<Self> {
        let log = dir.with_extension("log");
        command
            .args([Path::new("--data-dir"), dir])
            .stdin(Stdio::null())
            .stderr(File::create(&log).map_err(Error::writing(&log))?);
        // `RINGMILL_*` variables would override the profile.
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("RINGMILL_") {
                command.env_remove(name);
            }
        }
        let child = command.spawn().map_err(|error| {
            let program = command.get_program();
            Error::Broker(format!("cannot run {program:?}: {error}; see --broker"))
        })?;
        Ok(Self { child, log })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its Kafka and HTTP addresses, if it is ready.
    fn addresses(&mut self, is_overdue: bool) -> Result<Option<[String; 2]>> {
        let has_ended = !matches!(self.child.try_wait(), Ok(None));
        let text = fs::read_to_string(&self.log).unwrap_or_default();
        let addresses = ready_at(&text);
        if has_ended || (is_overdue && addresses.is_none()) {
            let error = text.lines().find_map(|line| line.strip_prefix("error: "));
            let cause = error.or(text.lines().last()).unwrap_or("it logged nothing");
            return Err(Error::Broker(format!("the broker did not start: {cause}")));
        }
        Ok(addresses)
    }
}

impl Drop for BrokerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The nodes of a cluster become ready together, so all are watched for a failure.
pub(super) fn until_ready(
    nodes: &mut [BrokerProcess],
    interrupt: &Interrupt,
) -> Result<Vec<[String; 2]>> {
    let started = Instant::now();
    loop {
        interrupt.check()?;
        let is_overdue = started.elapsed() > READY_TIMEOUT;
        let each: Result<Vec<_>> = nodes
            .iter_mut()
            .map(|it| it.addresses(is_overdue))
            .collect();
        if let Some(all) = each?.into_iter().collect() {
            return Ok(all);
        }
        std::thread::sleep(READY_POLL_INTERVAL);
    }
}

fn ready_at(log: &str) -> Option<[String; 2]> {
    let (kafka, rest) = log.split_once(" ready kafka=")?.1.split_once(" http=")?;
    Some([kafka, rest.split_once(' ')?.0].map(str::to_owned))
}
