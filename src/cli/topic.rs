//! `ringmill topic`.

use std::collections::{BTreeMap, BTreeSet};

use clap::{ArgGroup, Subcommand, value_parser};
use serde_json::json;

use super::confirm::Confirmation;
use super::failure::{Failure, Outcome, for_each};
use super::moves::{self, MoveFlags};
use super::output::{Cell, Format, Report, Table, counted, row};
use super::parse::{self, POSITIONS};
use super::target::Target;
use crate::admin;
use crate::client::{Client, ConfigEdits, Isolation, Partition, Position, Topic};
use crate::wire::messages::{
    GOAL_RESIZE, PlanReassignmentsRequest, SET_ON_TOPIC, replication_factor,
};
use crate::wire::{ErrorCode, Uuid};

/// The sources of a setting, by their number in the protocol.
const SOURCES: [&str; 6] = [
    "unknown", "topic", "broker", "cluster", "start-up", "default",
];

const EXAMPLES: &str = "\
Examples:
  ringmill topic create orders -p 6
  ringmill topic list -b broker-1:9092
  ringmill topic describe orders --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Topics {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Create topics
    Create(Create),
    /// List the topics
    #[command(
        after_help = "Examples:\n  ringmill topic list\n  ringmill topic list --internal --json"
    )]
    List {
        /// Include the broker's own topics
        #[arg(short, long)]
        internal: bool,
    },
    /// Show a topic's partitions, offsets and settings
    #[command(after_help = "Examples:\n  ringmill topic describe orders --all")]
    Describe {
        /// The topic
        #[arg(value_parser = parse::name)]
        name: String,
        /// Show every setting, not only those that the topic sets itself
        #[arg(short, long)]
        all: bool,
    },
    /// Change a topic's settings or replicas, or add partitions
    Alter(Alter),
    /// Delete the records before an offset or a time
    Trim(Trim),
    /// Delete topics with all their records
    #[command(after_help = "Examples:\n  ringmill topic delete orders payments")]
    Delete {
        /// The topics
        #[arg(required = true, value_name = "NAME", value_parser = parse::name)]
        names: Vec<String>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmill topic create orders
  ringmill topic create prices -p 12 -r 3 -c cleanup.policy=compact --if-not-exists")]
struct Create {
    /// The topics
    #[arg(required = true, value_name = "NAME", value_parser = parse::name)]
    names: Vec<String>,
    /// How many partitions it has [default: the broker's]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many nodes hold each [default: the broker's]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// Set a setting; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = parse::assignment)]
    config: Vec<(String, String)>,
    /// Succeed if the topic exists, and leave it as it is
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true), after_help = "\
Examples:
  ringmill topic alter orders -c retention.ms=86400000 --unset retention.bytes
  ringmill topic alter orders -p 12
  ringmill topic alter orders -r 3")]
struct Alter {
    /// The topic
    #[arg(value_parser = parse::name)]
    name: String,
    /// Raise the number of partitions to this. Keys then go to other partitions than before
    #[arg(short, long, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Set a setting; may be repeated
    #[arg(short, long, group = "change", value_name = "KEY=VALUE", value_parser = parse::assignment)]
    config: Vec<(String, String)>,
    /// Return a setting to its default; may be repeated
    #[arg(long, group = "change", value_name = "KEY", value_parser = parse::name)]
    unset: Vec<String>,
    /// Change how many nodes hold each partition, and wait for the new replicas
    #[arg(short, long, group = "change", value_name = "N", value_parser = value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    #[command(flatten)]
    moves: MoveFlags,
}

#[derive(clap::Args)]
#[command(after_help = format!("{POSITIONS}

Examples:
  ringmill topic trim orders --before 7d --dry-run
  ringmill topic trim orders --before 1500 --partition 0
  ringmill topic trim orders --before latest"))]
struct Trim {
    /// The topic
    #[arg(value_parser = parse::name)]
    name: String,
    /// The first record to keep
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = parse::position)]
    before: Position,
    /// Only these partitions, between commas
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Topics {
    pub(super) fn run(self) -> Outcome {
        let (client, format) = (&mut self.target.client()?, self.format);
        match self.command {
            Command::Create(it) => for_each(&it.names, |name| it.create(client, name, format)),
            Command::List { internal } => list(client, internal)?.print(format),
            Command::Describe { name, all } => describe(client, &name, all)?.print(format),
            Command::Alter(alter) => alter.run(client, format),
            Command::Trim(trim) => trim.run(client)?.print(format),
            Command::Delete {
                names,
                confirmation,
            } => for_each(&names, |name| {
                confirmation.ask(&format!("Delete topic {name} with all its records?"))?;
                client.delete_topic(name)?;
                let json = json!({ "topic": name, "status": "deleted" });
                format.confirm(format_args!("Deleted topic {name}."), json)
            }),
        }
    }
}

impl Create {
    fn create(&self, client: &mut Client, name: &str, format: Format) -> Outcome {
        let configs = self.config.clone();
        let request = admin::create_topic(name, self.partitions, self.replicas, configs);
        let (topic, status, prefix) = match client.create_topic(request) {
            Err(it) if self.if_not_exists && it.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) => {
                (Some(client.topic(name)?), "exists", "There already is a")
            }
            created => (created?, "created", "Created"),
        };
        let Some(topic) = topic else {
            return format.confirm(
                format_args!("{prefix} topic {name}."),
                json!({ "topic": name, "status": status }),
            );
        };
        let (partitions, replicas) = (topic.partitions.len(), replicas(&topic));
        let layout = [
            counted(partitions, "partition"),
            counted(replicas, "replica"),
        ]
        .join(" of ");
        format.confirm(
            format_args!("{prefix} topic {name}, with {layout}."),
            json!({ "topic": name, "status": status, "partition_count": partitions, "replication_factor": replicas }),
        )
    }
}

fn replicas(topic: &Topic) -> usize {
    replication_factor(&topic.partitions).unwrap_or(0)
}

fn list(client: &mut Client, with_internal: bool) -> Outcome<Table> {
    let mut topics = client.topics()?;
    topics.retain(|topic| with_internal || !topic.is_internal);
    let rows = (topics.iter()).map(|it| row![&*it.name, it.partitions.len(), replicas(it)]);
    Ok(Table::new("topic partition_count replication_factor", rows))
}

fn describe(client: &mut Client, name: &str, all_settings: bool) -> Outcome<Report> {
    let topic = client.topic(name)?;
    let (starts, ends) = client.bounds(&topic.all());
    let leaders = BTreeSet::from_iter(topic.partitions.iter().map(|it| it.leader_id));
    let disks = BTreeMap::from_iter(leaders.iter().map(|&node| (node, client.disk(node))));
    let described = leaders
        .last()
        .and_then(|node| client.remote_storage(*node, Some(name)));
    let remote = BTreeMap::from_iter(
        described
            .into_iter()
            .flat_map(|it| it.partitions)
            .map(|it| (it.partition_index, it)),
    );
    let partitions = topic.partitions.iter().map(|it| {
        let partition = &Partition::new(name, it.partition_index);
        let disk = disks[&it.leader_id].as_ref();
        row![
            it.partition_index,
            Cell::known(it.leader_id),
            Cell::known(it.leader_epoch),
            it.replica_nodes.clone(),
            it.isr_nodes.clone(),
            starts.get(partition).copied(),
            ends.get(partition).copied(),
            disk.and_then(|disk| disk.sizes.get(partition).copied().map(Cell::bytes)),
        ]
        .into_iter()
        .chain(
            remote
                .get(&it.partition_index)
                .into_iter()
                .flat_map(|it| row![it.end_offset, Cell::bytes(it.size_bytes)]),
        )
        .chain(std::iter::repeat_with(|| None::<i64>.into()))
        .take(if remote.is_empty() { 8 } else { 10 })
        .collect::<Vec<_>>()
    });
    let columns = "partition leader leader_epoch replicas in_sync start_offset high_watermark size_bytes uploaded_until remote_bytes";
    let columns = match remote.is_empty() {
        true => columns.trim_end_matches(" uploaded_until remote_bytes"),
        false => columns,
    };
    let mut settings = client.settings(name)?;
    settings.retain(|it| all_settings || it.config_source == SET_ON_TOPIC);
    let settings = settings.into_iter().map(|it| {
        let source = SOURCES
            .get(it.config_source as usize)
            .unwrap_or(&SOURCES[0]);
        row![it.name, it.value, *source]
    });
    Ok(Report::default()
        .fact("topic", name)
        .fact("id", (topic.id != Uuid::ZERO).then(|| topic.id.to_string()))
        .fact("internal", topic.is_internal)
        .fact("replication_factor", replicas(&topic))
        .table("partitions", Table::new(columns, partitions))
        .table("configs", Table::new("setting value source", settings)))
}

impl Alter {
    fn run(self, client: &mut Client, format: Format) -> Outcome {
        let name = &self.name;
        let current = client.topic(name)?.partitions.len() as i32;
        let wanted = self.partitions.unwrap_or(current);
        if wanted < current {
            let why = format!("topic {name:?} has {current} partitions, and none can be removed");
            return Err(Failure::Other(why));
        }
        let set = self
            .config
            .iter()
            .map(|(key, it)| (key.clone(), Some(it.clone())));
        let edits =
            ConfigEdits::from_iter(set.chain(self.unset.iter().map(|key| (key.clone(), None))));
        if edits.len() < self.config.len() + self.unset.len() {
            return Err(Failure::Other("a setting is named twice".into()));
        }
        let resize = |validate_only| {
            Some(PlanReassignmentsRequest {
                goal: GOAL_RESIZE,
                topic: name.clone(),
                replicas: self.replicas?,
                validate_only,
                ..Default::default()
            })
        };
        // What may be refused goes first, since added partitions cannot be removed.
        if let Some(request) = resize(true) {
            self.moves.start(client, &request)?;
        }
        if !edits.is_empty() {
            client.configure(&[(name.clone(), edits)], false)?;
        }
        if wanted > current {
            client.create_partitions(&[(name.clone(), wanted)], false)?;
        }
        if let Some(request) = resize(false) {
            let started = self.moves.start(client, &request)?;
            if !self.moves.no_wait {
                moves::finish(client, &started)?;
            }
        }
        let json = json!({ "topic": name, "status": "altered", "partition_count": wanted });
        format.confirm(format_args!("Altered topic {name}."), json)
    }
}

impl Trim {
    fn run(self, client: &mut Client) -> Outcome<Table> {
        let partitions = client.topic(&self.name)?.select(&self.partition)?;
        let starts =
            client.resolve_offsets(&partitions, Position::Earliest, Isolation::Uncommitted)?;
        let mut new_starts =
            client.resolve_offsets(&partitions, self.before, Isolation::Uncommitted)?;
        // A mistyped offset must not empty a partition.
        if let Position::Offset(offset) = self.before
            && let Some((partition, end)) = new_starts.iter().find(|(_, end)| **end < offset)
        {
            return Err(Failure::Other(format!(
                "{partition} ends at offset {end}, before {offset}. Choose with --partition, or \
                 delete every record with --before latest"
            )));
        }
        if !self.dry_run {
            let count = starts
                .iter()
                .map(|(it, start)| new_starts[it].saturating_sub(*start).max(0))
                .fold(0, i64::saturating_add);
            self.confirmation.ask(&format!(
                "Delete up to {} of topic {}?",
                counted(count, "record"),
                self.name
            ))?;
            new_starts = client.trim(&new_starts)?;
        }
        let rows = starts.iter().map(|(partition, &start)| {
            let new_start = new_starts[partition];
            row![
                partition.index,
                start,
                new_start,
                new_start.saturating_sub(start)
            ]
        });
        Ok(Table::new("partition old_start new_start deleted", rows))
    }
}
