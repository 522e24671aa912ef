//! `ringmill cluster`.

mod leaders;
mod local;
mod reassign;
mod recover;
mod restore;
mod status;

use std::process::ExitCode;

use clap::Subcommand;

use super::failure::exit_code;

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
    Rebalance(reassign::Rebalance),
    /// Move every replica off a node, and keep new ones off it
    Drain(reassign::Drain),
    /// Let a drained node take replicas again
    Uncordon(reassign::Uncordon),
    /// Remove a drained node from the cluster permanently
    Remove(reassign::Remove),
    /// Give partitions their preferred leaders, or any leader at all
    Elect(leaders::Elect),
    /// Choose the voters of the metadata quorum
    Voter(leaders::Voter),
    /// Turn a stopped node's directory, or a backup, into a new cluster
    Recover(recover::Recover),
    /// Make a new cluster from a restore point in object storage
    Restore(restore::Restore),
    /// Run a cluster on this machine until SIGTERM or SIGINT
    Local(local::LocalCluster),
}

impl Cluster {
    pub(super) fn run(self) -> ExitCode {
        exit_code(match self.command {
            Command::Status(status) => status.run(),
            Command::Rebalance(rebalance) => rebalance.run(),
            Command::Drain(drain) => drain.run(),
            Command::Uncordon(uncordon) => uncordon.run(),
            Command::Elect(elect) => elect.run(),
            Command::Voter(voter) => voter.run(),
            Command::Remove(remove) => remove.run(),
            Command::Recover(recover) => recover.run(),
            Command::Restore(restore) => restore.run(),
            Command::Local(local) => return local.run(),
        })
    }
}
