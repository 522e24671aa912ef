//! `ringmill export` and `ringmill apply`.

mod file;
mod plan;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use self::file::{Acl, State, Topic};
use self::plan::{Plan, Step};
use super::confirm::Confirmation;
use super::failure::{Failure, Outcome, STATUS_FAILURE, for_each};
use super::moves::{self, MoveFlags};
use super::output::{Format, Report, Stdout, Table, counted, row, say};
use super::target::Target;
use crate::admin;
use crate::client::{Client, Partition};
use crate::config::{canonical_topic_value, read_text};
use crate::wire::ErrorCode;
use crate::wire::messages::{GOAL_RESIZE, PlanReassignmentsRequest, SET_ON_TOPIC};

const FILE_BYTES_MAX: u64 = 64 << 20;
/// In one request.
const ITEMS_MAX: usize = 500;
/// How many of the things that only the cluster has are named.
const KEPT_NAMED_MAX: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Passwords are not exported.

Examples:
  ringmill export > cluster.toml")]
pub(super) struct Export {
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(after_help = "\
It shows its plan, has the broker check it, and asks. `ringmill export` shows the file's form.

Examples:
  ringmill apply cluster.toml
  ringmill apply cluster.toml --check
  ringmill apply cluster.toml --delete --yes")]
pub(super) struct Apply {
    /// The TOML file
    file: PathBuf,
    /// Change nothing, and exit with status 1 if there is a difference
    #[arg(long, conflicts_with = "yes")]
    check: bool,
    /// Also delete the topics, settings, ACLs and quotas that the file lacks, of the kinds that it has
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    moves: MoveFlags,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

/// Only the topics that `is_wanted` picks have their settings.
fn read_topics(
    client: &mut Client,
    is_wanted: impl Fn(&str) -> bool,
) -> Outcome<BTreeMap<String, Topic>> {
    // A user may be allowed topics and nothing of the cluster.
    let (listed, moving, mut topics) = (
        client.topics()?,
        client.moving().unwrap_or_default(),
        BTreeMap::new(),
    );
    for topic in listed.iter().filter(|it| !it.is_internal) {
        let replicas = topic.partitions.iter().map(|it| {
            match moving.get(&Partition::new(&topic.name, it.partition_index)) {
                Some(moving) => moving
                    .replicas
                    .len()
                    .saturating_sub(moving.removing_replicas.len()),
                None => it.replica_nodes.len(),
            }
        });
        let (partitions, replicas) = (
            Some(topic.partitions.len() as i32),
            replicas.min().map(|it| it as i16),
        );
        topics.insert(
            topic.name.clone(),
            Topic {
                partitions,
                replicas,
                config: BTreeMap::new(),
            },
        );
    }
    let names = Vec::from_iter(topics.keys().filter(|it| is_wanted(it)).cloned());
    for (name, settings) in client.settings_of(&names)? {
        let own = settings
            .into_iter()
            .filter(|it| it.config_source == SET_ON_TOPIC);
        let own = own
            .filter_map(|it| Some((it.name.clone(), canonical_topic_value(&it.name, &it.value?))));
        topics.entry(name).or_default().config = own.collect();
    }
    Ok(topics)
}

/// Reads the kinds that `file` has, or all.
fn read_cluster(client: &mut Client, file: Option<&State>) -> Outcome<State> {
    let has = |kind: fn(&State) -> bool| file.is_none_or(kind);
    let is_wanted = |name: &str| {
        file.and_then(|it| it.topics.as_ref())
            .is_none_or(|it| it.contains_key(name))
    };
    let acls = |client: &mut Client| match client.acls(&super::acl::filter(None)) {
        Err(error) if error.code() == Some(ErrorCode::SECURITY_DISABLED) => Ok(Default::default()),
        acls => acls.map(|it| it.into_iter().filter_map(Acl::of).collect()),
    };
    Ok(State {
        topics: has(|it| it.topics.is_some())
            .then(|| read_topics(client, is_wanted))
            .transpose()?,
        acls: has(|it| it.acls.is_some())
            .then(|| acls(client))
            .transpose()?,
        quotas: has(|it| it.quotas.is_some())
            .then(|| client.quotas())
            .transpose()?,
    })
}

impl Export {
    pub(super) fn run(self) -> Outcome {
        let mut state = read_cluster(&mut self.target.client()?, None)?;
        // TOML would not let `[[acls]]` be added after `acls = []`.
        state.acls.take_if(|it| it.is_empty());
        state.quotas.take_if(|it| it.is_empty());
        state.topics.take_if(|it| it.is_empty());
        Ok(Stdout::new().write_all(state.to_toml().as_bytes())?)
    }
}

impl Apply {
    pub(super) fn run(self) -> Outcome {
        let text =
            read_text(&self.file, FILE_BYTES_MAX).map_err(|it| Failure::Other(it.to_string()))?;
        let wanted =
            State::parse(&text).map_err(|why| Failure::Other(format!("{:?}: {why}", self.file)))?;
        if wanted == State::default() {
            say(format_args!(
                "note: {:?} has no [[topics]], [[acls]] or [[quotas]]",
                self.file
            ));
        }
        let client = &mut self.target.client()?;
        let plan = Plan::of(read_cluster(client, Some(&wanted))?, wanted, self.delete);
        self.show(&plan)?;
        for_each(&plan.refusals, |why| Err(Failure::Other(why.clone())))?;
        if plan.steps.is_empty() {
            say("Nothing to change.");
            return Ok(());
        }
        if self.check {
            // Whoever checks may not be allowed to alter, so a refusal adds to the plan and no more.
            if let Err(Failure::Other(why)) = self.alter(client, &plan, true) {
                say(format_args!("note: {why}"));
            }
            return Err(Failure::Reported(STATUS_FAILURE));
        }
        self.alter(client, &plan, true)
            .inspect_err(|_| say("Nothing was changed."))?;
        let count = counted(plan.steps.len(), "change");
        self.confirmation.require(&format!("Make {count}?"))?;
        self.carry_out(client, &plan).inspect_err(|_| {
            say("Some changes may have been made. Once the cause is fixed, apply the file again for the rest.")
        })?;
        say(format_args!("Made {count}."));
        Ok(())
    }

    fn show(&self, plan: &Plan) -> Outcome {
        let rows = plan
            .steps
            .iter()
            .map(|it| row![it.action, it.kind, &*it.name, &*it.change]);
        let printed = Report::default()
            .table("changes", Table::new("action kind name change", rows))
            .print(self.format);
        if !plan.kept.is_empty() {
            let name = |it: &Step| format!("{} {} ({})", it.kind, it.name, it.change);
            let first = Vec::from_iter(plan.kept.iter().take(KEPT_NAMED_MAX).map(name)).join(", ");
            say(format_args!(
                "note: --delete would make {} more, such as {first}",
                counted(plan.kept.len(), "deletion")
            ));
        }
        // A closed pipe must not pass for a cluster that matches.
        printed.map_err(|error| Failure::Other(error.to_string()))
    }

    /// The changes that a broker can check without making them.
    fn alter(&self, client: &mut Client, plan: &Plan, validate_only: bool) -> Outcome {
        for topics in plan.new_topics.chunks(ITEMS_MAX) {
            let requests = topics.iter().map(|(name, it)| {
                admin::create_topic(name, it.partitions, it.replicas, it.config.clone())
            });
            client.create_topics(requests.flat_map(|it| it.topics).collect(), validate_only)?;
        }
        plan.configs
            .chunks(ITEMS_MAX)
            .try_for_each(|it| client.configure(it, validate_only))?;
        plan.partitions
            .chunks(ITEMS_MAX)
            .try_for_each(|it| client.create_partitions(it, validate_only))?;
        plan.quotas
            .chunks(ITEMS_MAX)
            .try_for_each(|it| client.alter_quotas(it, validate_only))?;
        let mut started = Vec::new();
        for (topic, replicas) in plan.replicas.iter().cloned() {
            let request = PlanReassignmentsRequest {
                goal: GOAL_RESIZE,
                topic,
                replicas: replicas as u16,
                validate_only,
                ..Default::default()
            };
            started.extend(self.moves.start(client, &request)?);
        }
        match validate_only || self.moves.no_wait || started.is_empty() {
            true => Ok(()),
            false => moves::finish(client, &started),
        }
    }

    /// New ACLs go first, since they cannot be checked. ACLs are deleted last, since the other
    /// changes may need them.
    fn carry_out(&self, client: &mut Client, plan: &Plan) -> Outcome {
        let creations = |acls: &[Acl]| acls.iter().map(Acl::creation).collect();
        plan.new_acls
            .chunks(ITEMS_MAX)
            .try_for_each(|it| client.create_acls(creations(it)))?;
        self.alter(client, plan, false)?;
        plan.deleted_topics
            .iter()
            .try_for_each(|it| client.delete_topic(it))?;
        plan.deleted_acls
            .chunks(ITEMS_MAX)
            .try_for_each(|it| client.delete_acls(creations(it)).map(drop))?;
        Ok(())
    }
}

pub(crate) fn fuzz(text: &str) {
    let _ = State::parse(text).map(|it| it.to_toml());
}
