//! `ringmill cluster rebalance`, `drain`, `uncordon` and `remove`.

use std::time::Instant;

use serde_json::json;

use crate::cli::failure::{Failure, Outcome};
use crate::cli::moves::{self, METADATA_TIMEOUT, MoveFlags, POLL_INTERVAL};
use crate::cli::output::{Format, Table, counted, row, say};
use crate::cli::target::Target;
use crate::client::{Client, Error};
use crate::wire::messages::{GOAL_DRAIN, GOAL_REBALANCE, GOAL_UNCORDON, PlanReassignmentsRequest};

#[derive(clap::Args)]
struct ReassignFlags {
    /// Show the reassignments without starting them
    #[arg(long, conflicts_with = "no_wait")]
    dry_run: bool,
    #[command(flatten)]
    moves: MoveFlags,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(after_help = "\
The controller does this by itself, unless auto.replica.rebalance.enable is false. This command does
it at once, and also hands the partitions that were assigned by hand back to the controller. Moves
that are under way are waited for first, and go on if this command is interrupted.

Examples:
  ringmill cluster rebalance --dry-run
  ringmill cluster rebalance --leaders-only
  ringmill cluster rebalance --throttle 50MiB")]
pub(super) struct Rebalance {
    /// Only change leaders, and copy nothing
    #[arg(long)]
    leaders_only: bool,
    /// Leave alone the partitions that were assigned by hand
    #[arg(long)]
    keep_assigned: bool,
    #[command(flatten)]
    flags: ReassignFlags,
}

#[derive(clap::Args)]
#[command(after_help = "\
The node may be down. It takes nothing new until `ringmill cluster uncordon`.

Examples:
  ringmill cluster drain 4 --dry-run
  ringmill cluster drain 3 --shrink")]
pub(super) struct Drain {
    /// The node's id
    #[arg(value_name = "N")]
    node: i32,
    /// Where no other node can take a replica, give the partition one fewer
    #[arg(long)]
    shrink: bool,
    #[command(flatten)]
    flags: ReassignFlags,
}

#[derive(clap::Args)]
#[command(after_help = "\
A ringmill node that still runs exits, and can return only with an empty data directory.

Examples:
  ringmill cluster drain 4
  ringmill cluster remove 4")]
pub(super) struct Remove {
    /// The node's id
    #[arg(value_name = "N")]
    node: i32,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ringmill cluster uncordon 4")]
pub(super) struct Uncordon {
    /// The node's id
    #[arg(value_name = "N")]
    node: i32,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl ReassignFlags {
    fn waits(&self) -> bool {
        !self.dry_run && !self.moves.no_wait
    }

    /// Prints the plan, and carries it out.
    fn run(&self, client: &mut Client, request: PlanReassignmentsRequest) -> Outcome {
        let started = self.moves.start(
            client,
            &PlanReassignmentsRequest {
                validate_only: self.dry_run,
                ..request
            },
        )?;
        let rows = started.iter().map(|it| {
            row![
                &*it.topic,
                it.partition_index,
                it.from.clone(),
                it.to.clone()
            ]
        });
        // A closed pipe is no reason to leave the work half done.
        if let Err(failure) = Table::new("topic partition from to", rows).print(self.format)
            && let status @ 1.. = failure.report()
        {
            return Err(Failure::Reported(status));
        }
        let verb = match (self.dry_run, self.waits()) {
            (true, _) => "Would move",
            (_, false) => "Moving",
            (_, true) => moves::finish(client, &started).map(|()| "Moved")?,
        };
        say(format_args!(
            "{verb} {}.",
            counted(started.len(), "partition")
        ));
        Ok(())
    }
}

impl Rebalance {
    pub(super) fn run(self) -> Outcome {
        let (client, flags) = (&mut self.flags.target.client()?, &self.flags);
        if flags.waits() && !self.leaders_only {
            flags.moves.wait_for_earlier(client)?;
        }
        flags.run(
            client,
            PlanReassignmentsRequest {
                goal: GOAL_REBALANCE,
                leaders_only: self.leaders_only,
                keeps_assigned: self.keep_assigned,
                ..Default::default()
            },
        )?;
        if flags.waits() {
            let elected = client.elect(None, false)?.into_values().flatten().count();
            say(format_args!(
                "Changed {}.",
                counted(elected, "other leader")
            ));
        }
        Ok(())
    }
}

/// How many replicas a node has, if the cluster knows it at all.
fn replicas_on(client: &mut Client, node: i32) -> Outcome<usize> {
    let placement = client.placement()?;
    let count = placement.values().filter(|it| it.contains(&node)).count();
    if count == 0 && !client.cluster()?.nodes.contains_key(&node) {
        return Err(Error::Missing(format!("node {node}")).into());
    }
    Ok(count)
}

impl Drain {
    pub(super) fn run(self) -> Outcome {
        let (client, node) = (&mut self.flags.target.client()?, self.node);
        replicas_on(client, node)?;
        let request = PlanReassignmentsRequest {
            goal: GOAL_DRAIN,
            node_id: node,
            may_shrink: self.shrink,
            ..Default::default()
        };
        self.flags.run(client, request.clone())?;
        // A partition may have been created on it, or been on its way to it.
        let mut idle_since = Instant::now();
        while self.flags.waits()
            && let left @ 1.. = replicas_on(client, node)?
        {
            let is_moving = client
                .moving()?
                .values()
                .any(|it| it.replicas.contains(&node));
            if !self.flags.moves.start(client, &request)?.is_empty() || is_moving {
                moves::wait(client, |_, it| it.replicas.contains(&node))?;
                idle_since = Instant::now();
            } else if idle_since.elapsed() > METADATA_TIMEOUT {
                return Err(Failure::Other(format!(
                    "node {node} still has {}",
                    counted(left, "replica")
                )));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

impl Uncordon {
    pub(super) fn run(self) -> Outcome {
        let (client, node) = (&mut self.target.client()?, self.node);
        MoveFlags::default().start(
            client,
            &PlanReassignmentsRequest {
                goal: GOAL_UNCORDON,
                node_id: node,
                ..Default::default()
            },
        )?;
        let json = json!({ "node": node, "status": "uncordoned" });
        self.format
            .confirm(format_args!("Node {node} takes replicas again."), json)
    }
}

impl Remove {
    pub(super) fn run(self) -> Outcome {
        let (client, node) = (&mut self.target.client()?, self.node);
        // Kafka would remove it all the same, and its replicas with it.
        if let count @ 1.. = replicas_on(client, node)? {
            return Err(Failure::Other(format!(
                "node {node} still has {}. Run `ringmill cluster drain {node}` first",
                counted(count, "replica")
            )));
        }
        client.unregister(node)?;
        let json = json!({ "node": node, "status": "removed" });
        (self.format).confirm(format_args!("Removed node {node}."), json)
    }
}
