//! The `ringmill` command line.
//!
//! The exit status is 0 on success, 2 for a mistake in usage or settings, and 1 for any other
//! failure. Messages go to standard error, which may be closed.

mod local_cluster;
mod logging;
mod serve;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

const STATUS_FAILURE: u8 = 1;
/// The same as clap's.
const STATUS_USAGE: u8 = 2;

#[derive(Parser)]
#[command(name = "ringmill", version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  ringmill serve          Run a broker on 127.0.0.1:9092, with its data in ./data
  ringmill serve --help   Show its options
  ringmill cluster local  Run three nodes on this machine";

#[derive(Subcommand)]
enum Command {
    /// Run the broker until SIGTERM or SIGINT
    Serve(Box<serve::Serve>),
    /// Work with a cluster
    #[command(subcommand)]
    Cluster(ClusterCommand),
}

#[derive(Subcommand)]
enum ClusterCommand {
    /// Run a cluster on this machine until SIGTERM or SIGINT
    Local(local_cluster::LocalCluster),
}

/// Call this before any other thread exists: the broker sets the signal mask that all inherit.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(serve) => serve.run(),
        Command::Cluster(ClusterCommand::Local(local)) => local.run(),
    }
}

fn fail(status: u8, error: impl Display) -> ExitCode {
    // Unlike `eprintln!`, this survives a closed pipe; the status still tells of the failure.
    let _ = writeln!(std::io::stderr(), "error: {error}");
    ExitCode::from(status)
}
