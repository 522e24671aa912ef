//! `ringmill group`.

use std::collections::{BTreeMap, BTreeSet};

use clap::Subcommand;
use serde_json::json;

use super::failure::{Failure, Outcome, for_each};
use super::output::{Cell, Format, Report, Table, counted, row};
use super::parse::{self, POSITIONS};
use super::target::Target;
use crate::admin;
use crate::client::{Client, Error, Isolation, Partition, Position, partitions_of};
use crate::wire::described::{Group, Member};

const EXAMPLES: &str = "\
Examples:
  ringmill group list
  ringmill group describe billing
  ringmill group seek billing --to 2h";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Groups {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// List the groups
    #[command(after_help = "Examples:\n  ringmill group list --json")]
    List,
    /// Show a group's members, offsets, lag and last rebalance
    #[command(after_help = "Examples:\n  ringmill group describe billing")]
    Describe {
        /// The group's id
        #[arg(value_parser = parse::name)]
        group: String,
    },
    /// Move the offsets of a group that has no members
    Seek(Seek),
    /// Show a group's settings, after changing those that are given. The group need not exist
    #[command(after_help = "\
Examples:
  ringmill group config workers
  ringmill group config workers share.ordering=key share.retry.backoff.ms=500
  ringmill group config workers --unset share.ordering")]
    Config {
        /// The group's id
        #[arg(value_parser = parse::name)]
        group: String,
        /// The settings to change
        #[arg(value_name = "KEY=VALUE", value_parser = parse::assignment)]
        set: Vec<(String, String)>,
        /// Return this setting to its default
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Delete groups that have no members, with their offsets
    #[command(after_help = "\
Examples:
  ringmill group delete billing audit
  ringmill group delete billing --topic orders")]
    Delete {
        /// The groups' ids
        #[arg(required = true, value_name = "GROUP", value_parser = parse::name)]
        groups: Vec<String>,
        /// Keep the group, and delete only its offsets for this topic
        #[arg(short, long, value_parser = parse::name)]
        topic: Option<String>,
    },
}

#[derive(clap::Args)]
#[command(after_help = format!("{POSITIONS}

Examples:
  ringmill group seek billing --to earliest --dry-run
  ringmill group seek billing --to 2026-01-31T09:00:00Z
  ringmill group seek billing --to 1500 --topic orders --partition 0"))]
struct Seek {
    /// The group's id
    #[arg(value_parser = parse::name)]
    group: String,
    /// The record to read next
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = parse::position)]
    to: Position,
    /// These topics, between commas [default: those that the group has offsets for]
    #[arg(short, long, value_delimiter = ',', value_parser = parse::name)]
    topic: Vec<String>,
    /// Only these partitions, between commas
    #[arg(
        short,
        long,
        value_name = "N",
        value_delimiter = ',',
        requires = "topic"
    )]
    partition: Vec<i32>,
    /// If the group does not exist, create it as a share group
    #[arg(long)]
    share_group: bool,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Groups {
    pub(super) fn run(self) -> Outcome {
        let (client, format) = (&mut self.target.client()?, self.format);
        match self.command {
            Command::List => list(client)?.print(format),
            Command::Describe { group } => describe(client, &group)?.print(format),
            Command::Config { group, set, unset } => {
                let edits = set
                    .into_iter()
                    .map(|(name, value)| (name, Some(value)))
                    .chain(unset.into_iter().map(|it| (it, None)));
                configure(client, &group, edits.collect())?.print(format)
            }
            Command::Seek(seek) => seek.run(client)?.print(format),
            Command::Delete { groups, topic } => for_each(&groups, |group| {
                let message = match &topic {
                    None => {
                        (client.delete_group(group)).map(|()| format!("Deleted group {group}."))
                    }
                    Some(topic) => {
                        let partitions = client.topic(topic)?.all();
                        let deleted = match client.group(group)?.is_share() {
                            true => client.delete_share_offsets(group, topic),
                            false => client.delete_offsets(group, &partitions),
                        };
                        deleted.map(|()| format!("Deleted the offsets of {group} for {topic}."))
                    }
                };
                let json = json!({ "group": group, "topic": topic, "status": "deleted" });
                format.confirm(message?, json)
            }),
        }
    }
}

fn list(client: &mut Client) -> Outcome<Table> {
    let rows = (client.groups()?.into_iter()).map(|(node, it)| {
        row![
            it.group_id,
            it.group_state,
            it.group_type.to_lowercase(),
            node
        ]
    });
    Ok(Table::new("group state protocol coordinator", rows))
}

fn configure(
    client: &mut Client,
    group: &str,
    edits: crate::client::ConfigEdits,
) -> Outcome<Table> {
    if !edits.is_empty() {
        client.configure_group(group, edits)?;
    }
    let rows = client
        .group_settings(group)?
        .into_iter()
        .map(|it| row![it.name, it.value.as_deref()]);
    Ok(Table::new("setting value", rows))
}

fn describe(client: &mut Client, name: &str) -> Outcome<Report> {
    let group = client.group(name)?;
    if group.is_share() {
        return super::share_group::describe(client, &group, members_of(&group));
    }
    let committed = client.committed(name, false)?;
    let members = group.members.iter();
    let owners = members.flat_map(|member| owned_by(member).map(move |it| (it, member)));
    let owners = BTreeMap::from_iter(owners);
    let positions = admin::positions(&group, &committed);
    let (starts, ends) = client.bounds(&Vec::from_iter(positions.keys().cloned()));
    let lag = |it: &Partition| Some(admin::lag(positions[it], *starts.get(it)?, *ends.get(it)?));
    let progress = client.group_progress(name);
    let behind = positions
        .clone()
        .into_iter()
        .filter(|(it, _)| progress.is_some() && lag(it) > Some(0));
    let (ages, commit_times) = (
        client.record_ages(behind.collect()),
        progress
            .as_ref()
            .map(admin::commit_times)
            .unwrap_or_default(),
    );
    let lag_ms = |it: &Partition| admin::lag_ms(lag(it), ages.get(it));
    let offsets = positions.keys().map(|it| {
        row![
            &*it.topic,
            it.index,
            committed.get(it).copied(),
            ends.get(it).copied(),
            lag(it),
            lag_ms(it).map(Cell::span),
            commit_times.get(it).copied().map(Cell::time),
            owners.get(it).map(|member| &*member.member_id)
        ]
    });
    let columns =
        "topic partition committed_offset high_watermark lag lag_time_ms last_commit_ms member_id";
    // A total is unknown if any partition's lag is, since too low a number would hide an outage.
    let total = positions
        .keys()
        .try_fold(0i64, |sum, it| Some(sum.saturating_add(lag(it)?)));
    let oldest = positions
        .keys()
        .try_fold(0, |most, it| Some(lag_ms(it)?.max(most)));
    let rate = progress.as_ref().map(|it| it.consume_rate.round() as i64);
    Ok(Report::default()
        .fact("group", name)
        .fact("state", &*group.state)
        .fact("protocol", group.protocol)
        .fact("assignor", &*group.assignor)
        .fact("coordinator", group.coordinator)
        .fact("lag", total)
        .fact("lag_time_ms", oldest.map(Cell::span))
        .fact(
            "consume_rate",
            rate.map(|it| Cell::new(&format!("{it} records/s"), it)),
        )
        .fact(
            "last_commit_ms",
            commit_times.values().max().copied().map(Cell::time),
        )
        .fact(
            "last_rebalance_ms",
            progress.as_ref().map(|it| Cell::time(it.last_rebalance_ms)),
        )
        .fact(
            "last_rebalance_reason",
            progress
                .as_ref()
                .and_then(|it| it.last_rebalance_reason.as_deref()),
        )
        .table("members", members_of(&group))
        .table("offsets", Table::new(columns, offsets)))
}

fn owned_by(member: &Member) -> impl Iterator<Item = Partition> {
    let topics = member.partitions.iter();
    topics.flat_map(|(topic, indexes)| partitions_of(topic, indexes))
}

fn members_of(group: &Group) -> Table {
    let rows = group.members.iter().map(|it| {
        let (instance, count) = (it.instance_id.as_deref(), owned_by(it).count());
        row![&*it.member_id, &*it.client_id, &*it.host, instance, count]
    });
    Table::new("member_id client_id host instance_id partition_count", rows)
}

impl Seek {
    fn run(self, client: &mut Client) -> Outcome<Table> {
        let name = &self.group;
        let (members, is_share) = match client.group(name) {
            // Seeking creates the group, so that it can start from a chosen position.
            Err(Error::Missing(_)) if !self.topic.is_empty() => (0, self.share_group),
            group => group.map(|it| (it.members.len(), self.share_group || it.is_share()))?,
        };
        if members > 0 && !self.dry_run {
            return Err(Failure::Other(format!(
                "group {name:?} has {}, whose next commit would undo this. Stop them first",
                counted(members, "member")
            )));
        }
        let committed = match is_share {
            true => client.share_offsets(name)?.starts,
            false => client.committed(name, false)?,
        };
        let topics = match self.topic.is_empty() {
            true => BTreeSet::from_iter(committed.keys().map(|it| &it.topic)),
            false => BTreeSet::from_iter(&self.topic),
        };
        if topics.is_empty() {
            let why = format!("group {name:?} has no offsets. Name a topic with --topic");
            return Err(Failure::Other(why));
        }
        let mut partitions = Vec::new();
        for topic in topics {
            partitions.extend(client.topic(topic)?.select(&self.partition)?);
        }
        let offsets = client.resolve_offsets(&partitions, self.to, Isolation::Uncommitted)?;
        match is_share {
            _ if self.dry_run => {}
            true => client.alter_share_offsets(name, &offsets)?,
            false => client.commit(name, &offsets)?,
        }
        let rows = (offsets.iter())
            .map(|(it, &offset)| row![&*it.topic, it.index, committed.get(it).copied(), offset]);
        Ok(Table::new("topic partition old_offset new_offset", rows))
    }
}
