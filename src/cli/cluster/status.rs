//! `ringmill cluster status`.

use std::collections::BTreeSet;

use crate::cli::failure::{Failure, Outcome, STATUS_FAILURE};
use crate::cli::output::{Cell, Format, Report, Table, counted, row};
use crate::cli::target::Target;
use crate::client::{Error, Topic};
use crate::wire::messages::MetadataResponsePartition;

/// The most partitions that one problem names.
const NAMED_MAX: usize = 5;

const AFTER_HELP: &str = "\
A cluster is healthy if its quorum has a leader, every node is up and has disk space, and every
partition has a leader and all its replicas in sync.

Examples:
  ringmill cluster status
  ringmill cluster status --check --json -b a:9092,b:9092";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Status {
    /// Exit with status 1 unless the cluster is healthy
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

/// Counts the partitions that have a problem, and names the first few in a sentence.
fn problem(
    topics: &[Topic],
    description: &str,
    has_it: fn(&MetadataResponsePartition) -> bool,
) -> (usize, Option<String>) {
    let names = topics.iter().flat_map(|topic| {
        let faulty = topic.partitions.iter().filter(|it| has_it(it));
        faulty.map(|it| format!("{}-{}", topic.name, it.partition_index))
    });
    let mut names = Vec::from_iter(names);
    let count = names.len();
    if count > NAMED_MAX {
        names.splice(NAMED_MAX.., ["...".to_owned()]);
    }
    let message = format!(
        "{} {description}: {}",
        counted(count, "partition"),
        names.join(", ")
    );
    (count, (count > 0).then_some(message))
}

impl Status {
    pub(super) fn run(self) -> Outcome {
        let client = &mut self.target.client()?;
        let (cluster, topics, quorum) = (client.cluster()?, client.topics()?, client.quorum());
        let partitions = || topics.iter().flat_map(|topic| &topic.partitions);
        // An older broker does not list a node that is down, but its replicas show it.
        let replica_nodes = partitions().flat_map(|it| &it.replica_nodes);
        let ids = BTreeSet::from_iter(cluster.nodes.keys().chain(replica_nodes).copied());

        let mut problems = Vec::new();
        let mut rows = Vec::new();
        for id in ids {
            let node = cluster.nodes.get(&id);
            let is_up = node.is_some_and(|it| it.is_up);
            problems.extend((!is_up).then(|| format!("node {id} is down")));
            let disk = is_up.then(|| client.disk(id)).flatten();
            let is_full = disk.as_ref().is_some_and(|it| it.free_bytes == Some(0));
            problems.extend(is_full.then(|| format!("node {id} has a full disk")));
            // In a cluster, an offline replica loses leadership. A single node shows it only by
            // omitting it from DescribeLogDirs.
            let is_alone = cluster.nodes.len() == 1;
            let listed = disk.as_ref().filter(|_| is_alone).map(|it| it.sizes.len());
            if let Some(offline @ 1..) = listed.map(|it| partitions().count().saturating_sub(it)) {
                problems.push(format!(
                    "node {id} has {} offline",
                    counted(offline, "partition")
                ));
            }
            let used =
                (disk.as_ref()).map(|it| it.sizes.values().copied().fold(0, i64::saturating_add));
            let voters = quorum.as_ref().ok().map(|it| &it.current_voters);
            rows.push(row![
                id,
                node.map(|it| &*it.address),
                node.and_then(|it| it.rack.as_deref()),
                if is_up { "up" } else { "down" },
                voters.map(|voters| voters.iter().any(|it| it.replica_id == id)),
                partitions().filter(|it| it.leader_id == id).count(),
                (partitions().filter(|it| it.replica_nodes.contains(&id))).count(),
                used.map(Cell::bytes),
                disk.and_then(|it| it.free_bytes).map(Cell::bytes),
            ]);
        }
        let (leaderless, of_leaders) = problem(&topics, "without a leader", |it| it.leader_id < 0);
        let (under_replicated, of_replicas) =
            problem(&topics, "with a replica out of sync", |it| {
                it.isr_nodes.len() < it.replica_nodes.len()
            });
        problems.extend(of_leaders.into_iter().chain(of_replicas));
        if let Err(error @ (Error::Refused { .. } | Error::Unreachable { .. })) = &quorum {
            problems.push(error.to_string());
        }
        let is_healthy = problems.is_empty();
        let columns = "node address rack state voter leaders replicas used_bytes free_bytes";
        let printed = Report::default()
            .fact("cluster_id", cluster.id)
            .fact("healthy", is_healthy)
            .fact("controller", quorum.ok().map(|it| it.leader_id))
            .fact("topics", topics.len())
            .fact("partitions", partitions().count())
            .fact("leaderless", leaderless)
            .fact("under_replicated", under_replicated)
            .table("nodes", Table::new(columns, rows))
            .list("problems", "problem", problems)
            .print(self.format);
        match self.check && !is_healthy {
            true => Err(Failure::Reported(STATUS_FAILURE)),
            false => printed,
        }
    }
}
