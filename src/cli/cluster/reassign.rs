//! `ringmill cluster rebalance`, `drain` and `remove`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::cli::failure::{Failure, Outcome};
use crate::cli::output::{Format, Progress, Table, counted, row, say};
use crate::cli::target::Target;
use crate::client::placement::{self, Placement, Racks};
use crate::client::{Client, Error};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a broker's metadata may lag behind a reassignment that the controller has completed.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
struct ReassignFlags {
    /// Show the reassignments without starting them
    #[arg(long)]
    dry_run: bool,
    /// Start the reassignments, and return without waiting for them
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(after_help = "\
It keeps a partition's replicas in different racks, evens out each topic and then the whole, and
hands each partition to its preferred leader. Moves that are under way are waited for first, and
go on if this command is interrupted.

Examples:
  ringmill cluster rebalance --dry-run
  ringmill cluster rebalance")]
pub(super) struct Rebalance {
    #[command(flatten)]
    flags: ReassignFlags,
}

#[derive(clap::Args)]
#[command(after_help = "\
The node may be down. While it is up, new topics and a rebalance will use it again.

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

fn wait_for_reassignments(client: &mut Client) -> Outcome {
    let (mut progress, mut total) = (Progress::new(true), 0);
    while let left @ 1.. = client.moving()?.len() as u64 {
        total = total.max(left);
        progress.show(Some((total - left, total)), || {
            format!("{} to move", counted(left, "partition"))
        });
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Reassigning a partition that has no leader would never finish.
fn check_leaders(client: &mut Client, targets: &Placement) -> Outcome {
    for topic in client.topics()? {
        for (partition, state) in topic.all().iter().zip(&topic.partitions) {
            if state.leader_id < 0 && targets.contains_key(partition) {
                return Err(Failure::Other(format!(
                    "{partition} has no leader to copy it from. Start one of its nodes with its data, or delete the topic"
                )));
            }
        }
    }
    Ok(())
}

impl ReassignFlags {
    /// Prints the plan and executes it. Returns true if it waited for completion.
    fn run(
        &self,
        client: &mut Client,
        plan: impl FnOnce(&Placement, &Racks) -> Outcome<Placement>,
    ) -> Outcome<bool> {
        if let count @ 1.. = client.moving()?.len() {
            let message = format!("{} being reassigned", counted(count, "partition"));
            if self.dry_run || self.no_wait {
                return Err(Failure::Other(format!(
                    "nothing can be planned with {message}"
                )));
            }
            say(format_args!("note: waiting for {message}"));
            wait_for_reassignments(client)?;
        }
        let up = client
            .cluster()?
            .nodes
            .into_iter()
            .filter(|(_, it)| it.is_up);
        let racks = Racks::from_iter(up.map(|(id, node)| (id, node.rack)));
        let now = client.placement()?;
        let targets = plan(&now, &racks)?;
        check_leaders(client, &targets)?;
        if !self.dry_run && !targets.is_empty() {
            client.reassign(&targets)?;
        }
        let rows = (targets.iter())
            .map(|(it, to)| row![&*it.topic, it.index, now[it].clone(), to.clone()]);
        // A closed pipe is no reason to leave the work half done.
        if let Err(failure) = Table::new("topic partition from to", rows).print(self.format)
            && let status @ 1.. = failure.report()
        {
            return Err(Failure::Reported(status));
        }
        let count = counted(targets.len(), "partition");
        if self.dry_run || self.no_wait {
            let verb = if self.dry_run { "Would move" } else { "Moving" };
            say(format_args!("{verb} {count}."));
            return Ok(false);
        }
        wait_for_reassignments(client)?;
        let started = Instant::now();
        loop {
            let after = client.placement()?;
            match (targets.iter()).find(|(it, to)| after.get(it).is_some_and(|now| now != *to)) {
                None => break,
                Some(_) if started.elapsed() < METADATA_TIMEOUT => {
                    std::thread::sleep(POLL_INTERVAL)
                }
                Some((partition, _)) => {
                    let why = format!("the move of {partition} was cancelled or changed");
                    return Err(Failure::Other(why));
                }
            }
        }
        say(format_args!("Moved {count}."));
        Ok(true)
    }
}

impl Rebalance {
    pub(super) fn run(self) -> Outcome {
        let client = &mut self.flags.target.client()?;
        if (self.flags).run(client, |now, racks| Ok(placement::rebalance(now, racks)))? {
            let elected = counted(client.elect_preferred()?, "leader");
            say(format_args!("Changed {elected}."));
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
        let plan = |now: &Placement, racks: &Racks| {
            let targets = placement::drain(now, racks, node);
            if let Some((partition, _)) = targets.iter().find(|(_, to)| to.is_empty()) {
                let why = format!("no other node is up to take {partition}");
                return Err(Failure::Other(why));
            }
            let shrunk = targets.iter().filter(|(it, to)| to.len() < now[it].len());
            let topics = Vec::from_iter(BTreeSet::from_iter(shrunk.map(|(it, _)| &it.topic)));
            match topics.first().filter(|_| !self.shrink) {
                None => Ok(targets),
                Some(first) => Err(Failure::Other(format!(
                    "too few nodes are up to keep the replicas of {}, such as {first:?}. Add a \
                     node, or accept one replica fewer with --shrink",
                    counted(topics.len(), "topic")
                ))),
            }
        };
        self.flags.run(client, plan).map(drop)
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
