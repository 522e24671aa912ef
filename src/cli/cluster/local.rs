//! `ringmill cluster local`: a cluster on this machine, as child processes, for trying things out.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread::Scope;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::cli::output::say;
use crate::cli::{STATUS_FAILURE, fail};
use crate::config::HostPort;
use crate::io::system::{StopSignals, allowed_cpus, stop_with_parent};

/// The offsets of a node's cluster and HTTP ports from its Kafka port.
const CLUSTER_PORT_OFFSET: u16 = 100;
const HTTP_PORT_OFFSET: u16 = 200;
const SEEDS_MAX: u16 = 3;
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

const AFTER_HELP: &str = "\
Each node has one shard and 256MiB. Its cluster port is its Kafka port plus 100, and its HTTP port
its Kafka port plus 200. Kill a node to watch the others take over. Ctrl-C stops them all.

Examples:
  ringmill cluster local
  ringmill cluster local --nodes 5 --set num.partitions=6";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct LocalCluster {
    /// How many nodes run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// Holds one directory for each node
    #[arg(long, value_name = "DIR", default_value = "./cluster-data")]
    data_dir: PathBuf,
    /// The address that the nodes listen on; one beyond loopback takes --auth none
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Accept anyone who can reach --host, without authentication
    #[arg(long, value_name = "none", value_parser = ["none"], hide_possible_values = true)]
    auth: Option<String>,
    /// The first node's Kafka port; the others follow it
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: u16,
    /// Set a setting on every node; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl LocalCluster {
    fn address(&self, node: u16, port_offset: u16) -> String {
        let (host, port) = (self.host.clone(), self.port + port_offset + node - 1);
        HostPort { host, port }.to_string()
    }

    fn addresses(&self, nodes: u16, port_offset: u16) -> String {
        Vec::from_iter((1..=nodes).map(|node| self.address(node, port_offset))).join(",")
    }

    fn command(&self, node: u16) -> io::Result<Command> {
        let cpus = allowed_cpus()?;
        let cpu = cpus[usize::from(node - 1) % cpus.len()];
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["serve", "--node-id", &node.to_string(), "--data-dir"])
            .arg(self.data_dir.join(format!("node-{node}")))
            .args(["--listen", &self.address(node, 0)])
            .args(["--http", &self.address(node, HTTP_PORT_OFFSET)])
            .args(["--cluster-listen", &self.address(node, CLUSTER_PORT_OFFSET)])
            .args(["--set", &format!("cpus={cpu}"), "--set", "memory=256MiB"])
            .args(self.auth.iter().flat_map(|auth| ["--auth", auth]))
            .args(self.set.iter().flat_map(|setting| ["--set", setting]));
        // A sole seed would wait for a cluster to join.
        if self.nodes > 1 {
            let seeds = self.addresses(self.nodes.min(SEEDS_MAX), CLUSTER_PORT_OFFSET);
            command.args(["--seeds", &seeds]);
        }
        Ok(command)
    }

    fn start<'scope>(&self, node: u16, scope: &'scope Scope<'scope, '_>) -> io::Result<Child> {
        let mut command = self.command(node)?;
        stop_with_parent(&mut command);
        let mut child = command
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        say(format!("node {node} is process {}", child.id()));
        let log = child.stderr.take().map(BufReader::new);
        scope.spawn(move || {
            for line in log
                .into_iter()
                .flat_map(BufRead::lines)
                .map_while(Result::ok)
            {
                say(format!("node {node} | {line}"));
            }
        });
        Ok(child)
    }

    fn is_ready(&self, node: u16) -> io::Result<bool> {
        let mut stream = TcpStream::connect(self.address(node, HTTP_PORT_OFFSET))?;
        stream.set_read_timeout(Some(PROBE_TIMEOUT))?;
        stream.write_all(b"GET /health/ready HTTP/1.0\r\n\r\n")?;
        let mut status = String::new();
        BufReader::new(stream).read_line(&mut status)?;
        Ok(status.contains(" 200 "))
    }

    /// Returns on a signal, or once no node runs. Fails if a node exits before all are ready.
    fn watch(&self, children: &mut Vec<(u16, Child)>, signals: &StopSignals) -> io::Result<()> {
        let mut is_ready = false;
        while !signals.wait(POLL_INTERVAL) && !children.is_empty() {
            if !is_ready && (1..=self.nodes).all(|node| self.is_ready(node).unwrap_or(false)) {
                is_ready = true;
                say(format!(
                    "The cluster is ready at {}",
                    self.addresses(self.nodes, 0)
                ));
            }
            let has_ended = |(_, child): &mut (u16, Child)| !matches!(child.try_wait(), Ok(None));
            for (node, _) in children.extract_if(.., has_ended) {
                if !is_ready {
                    return Err(io::Error::other(format!("node {node} could not start")));
                }
                let command = self.command(node)?;
                say(format!(
                    "node {node} has ended. To start it again, run: {command:?}"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn run(self) -> ExitCode {
        let signals = StopSignals::block();
        let outcome = std::thread::scope(|scope| {
            let mut children = Vec::new();
            let started = (1..=self.nodes).try_for_each(|node| {
                self.start(node, scope)
                    .map(|child| children.push((node, child)))
            });
            let outcome = started.and_then(|()| self.watch(&mut children, &signals));
            // Either call fails only for a child that is gone already.
            for (_, child) in &children {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
            }
            children
                .iter_mut()
                .for_each(|(_, child)| drop(child.wait()));
            outcome
        });
        outcome.map_or_else(|error| fail(STATUS_FAILURE, error), |()| ExitCode::SUCCESS)
    }
}
