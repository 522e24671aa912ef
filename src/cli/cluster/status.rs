//! `ringmill cluster status`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::cli::failure::{Failure, Outcome, STATUS_FAILURE};
use crate::cli::moves::{MEASURE_INTERVAL, time_left};
use crate::cli::output::{Cell, Format, Report, Table, counted, row};
use crate::cli::target::Target;
use crate::client::{Client, Error, Moving, Partition, Topic};
use crate::wire::messages::MetadataResponsePartition;

/// The most partitions that one problem names.
const NAMED_MAX: usize = 5;

const AFTER_HELP: &str = "\
A cluster is healthy if its quorum has a leader, every node is up and can use its disk and object storage, and every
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

/// Counts `names`, and names the first few in a sentence.
fn sentence(mut names: Vec<String>, noun: &str, description: &str) -> (usize, Option<String>) {
    let count = names.len();
    if count > NAMED_MAX {
        names.splice(NAMED_MAX.., ["...".to_owned()]);
    }
    let message = format!(
        "{} {description}: {}",
        counted(count, noun),
        names.join(", ")
    );
    (count, (count > 0).then_some(message))
}

fn problem(
    topics: &[Topic],
    description: &str,
    has_it: impl Fn(&Topic, &MetadataResponsePartition) -> bool,
) -> (usize, Option<String>) {
    let names = topics.iter().flat_map(|topic| {
        let faulty = topic.partitions.iter().filter(|it| has_it(topic, it));
        faulty.map(|it| format!("{}-{}", topic.name, it.partition_index))
    });
    sentence(names.collect(), "partition", description)
}

/// The replicas, without those that are still being added.
fn settled_replicas(moving: &Moving, topic: &Topic, it: &MetadataResponsePartition) -> Vec<i32> {
    let adding = moving
        .get(&Partition::new(&topic.name, it.partition_index))
        .map_or(&[][..], |it| &it.adding_replicas);
    it.replica_nodes
        .iter()
        .copied()
        .filter(|it| !adding.contains(it))
        .collect()
}

/// The `min.insync.replicas` of the topics that have a replica out of sync, if the user may know.
fn min_isrs(client: &mut Client, topics: &[Topic]) -> BTreeMap<String, usize> {
    let degraded = topics.iter().filter(|it| {
        it.partitions
            .iter()
            .any(|it| it.isr_nodes.len() < it.replica_nodes.len())
    });
    let settings = client.settings_of(&Vec::from_iter(degraded.map(|it| it.name.clone())));
    let minimums = settings
        .into_iter()
        .flatten()
        .filter_map(|(name, settings)| {
            let setting = settings
                .into_iter()
                .find(|it| it.name == "min.insync.replicas")?;
            Some((name, setting.value?.parse().ok()?))
        });
    minimums.collect()
}

/// The bytes left to copy, and the milliseconds that would take at the present rate.
fn measure(client: &mut Client, moving: &Moving) -> (u64, Option<i64>) {
    let before = (Instant::now(), client.bytes_left(moving));
    if before.1 == 0 {
        return (0, None);
    }
    std::thread::sleep(MEASURE_INTERVAL);
    let left = client.bytes_left(moving);
    (
        left,
        time_left(before, left).map(|it| it.as_millis() as i64),
    )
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
        let (mut rows, mut full) = (Vec::new(), BTreeSet::new());
        let (moving, mut remote) = (client.moving_now().unwrap_or_default(), None);
        for id in ids {
            let node = cluster.nodes.get(&id);
            let is_up = node.is_some_and(|it| it.is_up);
            problems.extend((!is_up).then(|| format!("node {id} is down")));
            let disk = is_up.then(|| client.disk(id)).flatten();
            if let Some(described) = is_up.then(|| client.remote_storage(id, None)).flatten() {
                problems.extend(
                    described
                        .trouble
                        .iter()
                        .map(|it| format!("node {id}: {it}")),
                );
                remote =
                    remote.or(Some(described).filter(|it| it.url.is_some() || it.size_bytes > 0));
            }
            let is_full = disk.as_ref().is_some_and(|it| it.free_bytes == Some(0));
            problems.extend(is_full.then(|| format!("node {id} has a full disk")));
            full.extend(is_full.then_some(id));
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
                disk.as_ref().map(|it| it.is_cordoned),
                voters.map(|voters| voters.iter().any(|it| it.replica_id == id)),
                partitions().filter(|it| it.leader_id == id).count(),
                (partitions().filter(|it| it.replica_nodes.contains(&id))).count(),
                used.map(Cell::bytes),
                disk.and_then(|it| it.free_bytes).map(Cell::bytes),
            ]);
        }
        let (leaderless, of_leaders) =
            problem(&topics, "without a leader", |_, it| it.leader_id < 0);
        let (under_replicated, of_replicas) =
            problem(&topics, "with a replica out of sync", |topic, it| {
                settled_replicas(&moving, topic, it)
                    .iter()
                    .any(|node| !it.isr_nodes.contains(node))
            });
        let min_isrs = min_isrs(client, &topics);
        let (too_few, of_min_isr) = problem(
            &topics,
            "refusing acks=all, with fewer replicas in sync than min.insync.replicas",
            |topic, it| {
                let needed = min_isrs.get(&topic.name).map_or(0, |min| {
                    settled_replicas(&moving, topic, it).len().min(*min)
                });
                it.leader_id >= 0 && !full.contains(&it.leader_id) && it.isr_nodes.len() < needed
            },
        );
        let (no_room, of_disks) = problem(
            &topics,
            "refusing writes, with a leader whose disk is full",
            |topic, it| !topic.is_internal && full.contains(&it.leader_id),
        );
        problems.extend(
            [of_leaders, of_min_isr, of_disks, of_replicas]
                .into_iter()
                .flatten(),
        );
        let lone = topics.iter().filter(|it| {
            cluster.nodes.len() >= 3 && it.partitions.iter().any(|it| it.replica_nodes.len() == 1)
        });
        let (_, of_lone) = sentence(
            lone.map(|it| it.name.clone()).collect(),
            "topic",
            "with one replica, which `ringmill topic alter -r` raises",
        );
        let mut warnings = Vec::from_iter(of_lone);
        if let Some(remote) = &remote {
            warnings.extend(
                sentence(
                    remote.uncovered_topics.clone(),
                    "topic",
                    "not covered by restore points",
                )
                .1,
            );
            let until = crate::cli::output::time(remote.origin_kept_until_ms);
            warnings.extend(remote.origin_url.iter().map(|url| format!("old records are still read from {url}, whose cluster may delete them after {until}")));
        }
        let (bytes_left, ms_left) = measure(client, &moving);
        if let Err(error @ (Error::Refused { .. } | Error::Unreachable { .. })) = &quorum {
            problems.push(error.to_string());
        }
        let is_healthy = problems.is_empty();
        let columns =
            "node address rack state drained voter leaders replicas used_bytes free_bytes";
        let printed = Report::default()
            .fact("cluster_id", cluster.id)
            .fact("healthy", is_healthy)
            .fact("controller", quorum.ok().map(|it| it.leader_id))
            .fact("topics", topics.len())
            .fact("partitions", partitions().count())
            .fact("leaderless", leaderless)
            .fact("under_replicated", under_replicated)
            .fact("refusing_writes", leaderless + too_few + no_room)
            .fact("moving", moving.len())
            .fact("moving_left_bytes", Cell::bytes(bytes_left as i64))
            .fact("moving_time_ms", ms_left.map(Cell::span))
            .fact(
                "remote_bytes",
                remote.as_ref().map(|it| Cell::bytes(it.size_bytes)),
            )
            .fact(
                "restore_point_age_ms",
                remote
                    .map(|it| it.last_point_age_ms)
                    .filter(|it| *it >= 0)
                    .map(Cell::span),
            )
            .table("nodes", Table::new(columns, rows))
            .list("problems", "problem", problems)
            .list("warnings", "warning", warnings)
            .print(self.format);
        match self.check && !is_healthy {
            true => Err(Failure::Reported(STATUS_FAILURE)),
            false => printed,
        }
    }
}
