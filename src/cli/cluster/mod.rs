//! `ringmill cluster`.

mod local;
mod moves;
mod recover;
mod status;

use std::process::ExitCode;

use clap::Subcommand;

use super::failure::conclude;

const EXAMPLES: &str = "\
Examples:
  ringmill cluster local
  ringmill cluster status
  ringmill cluster rebalance --dry-run";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Cluster {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the nodes, their load, and the partitions that need attention
    Status(status::Status),
    /// Spread replicas and leaders evenly over the nodes that are up
    Rebalance(moves::Rebalance),
    /// Move every replica off a node
    Drain(moves::Drain),
    /// Take a drained node out of the cluster for good
    Remove(moves::Remove),
    /// Make a stopped node's directory, or a backup, a cluster of its own
    Recover(recover::Recover),
    /// Run a cluster on this machine until SIGTERM or SIGINT
    Local(local::LocalCluster),
}

impl Cluster {
    pub(super) fn run(self) -> ExitCode {
        conclude(match self.command {
            Command::Status(status) => status.run(),
            Command::Rebalance(rebalance) => rebalance.run(),
            Command::Drain(drain) => drain.run(),
            Command::Remove(remove) => remove.run(),
            Command::Recover(recover) => recover.run(),
            Command::Local(local) => return local.run(),
        })
    }
}
