//! `ringmill quota`.

use clap::{ArgGroup, Subcommand};
use serde_json::json;

use super::failure::{Failure, Outcome};
use super::output::{Cell, Format, Table, counted, row};
use super::parse;
use super::target::Target;
use crate::auth::quota::QuotaType;
use crate::client::{Entity, QuotaEdits};
use crate::config::parse_size;

/// Stands for Kafka's `<default>`.
pub(super) const DEFAULT_NAME: &str = "*";
pub(super) const ENTITY_TYPES: [&str; 3] = ["user", "client-id", "ip"];

const EXAMPLES: &str = "\
A quota holds on each node. The keys are producer_byte_rate, consumer_byte_rate, request_percentage
and controller_mutation_rate, and for an address connection_creation_rate.

Examples:
  ringmill quota set --for-user ann producer_byte_rate=10MiB
  ringmill quota list";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Quotas {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Set quotas of a user, a client id, both together, or an address
    #[command(after_help = "\
Examples:
  ringmill quota set --client-id backfill consumer_byte_rate=50MiB request_percentage=20
  ringmill quota set --for-user '*' producer_byte_rate=10MiB")]
    Set {
        #[command(flatten)]
        who: Who,
        /// The quotas
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = assignment)]
        values: Vec<(String, f64)>,
    },
    /// List the quotas
    #[command(after_help = "Examples:\n  ringmill quota list --json")]
    List,
    /// Delete quotas
    #[command(after_help = "Examples:\n  ringmill quota delete --for-user ann")]
    Delete {
        #[command(flatten)]
        who: Who,
        /// Only these [default: all]
        #[arg(value_name = "KEY", value_parser = key)]
        keys: Vec<String>,
    },
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("entity").required(true).multiple(true))]
struct Who {
    /// This user, or with * each user that has no quota of its own
    #[arg(long, group = "entity", value_name = "NAME", value_parser = parse::name)]
    for_user: Option<String>,
    /// This client id, or with * each that has no quota of its own
    #[arg(long, group = "entity", value_name = "ID", value_parser = parse::name)]
    client_id: Option<String>,
    /// This address, or with * each that has no quota of its own
    #[arg(long, group = "entity", conflicts_with_all = ["for_user", "client_id"])]
    ip: Option<String>,
}

/// `names` are in the order of [`ENTITY_TYPES`].
pub(super) fn entity(names: [Option<String>; 3]) -> Entity {
    let parts = ENTITY_TYPES.into_iter().zip(names);
    parts
        .filter_map(|(kind, name)| {
            Some((kind.to_owned(), Some(name?).filter(|it| it != DEFAULT_NAME)))
        })
        .collect()
}

pub(super) fn name_in<'a>(entity: &'a Entity, kind: &str) -> Option<&'a str> {
    Some(entity.get(kind)?.as_deref().unwrap_or(DEFAULT_NAME))
}

pub(super) fn key(text: &str) -> Result<String, String> {
    let keys = Vec::from_iter(
        QuotaType::OF_CLIENTS
            .into_iter()
            .chain([QuotaType::ConnectionCreation])
            .map(QuotaType::key),
    );
    let key = text.trim().to_ascii_lowercase();
    keys.contains(&&key[..])
        .then_some(key)
        .ok_or_else(|| format!("{text:?} is no quota; expected one of {}", keys.join(", ")))
}

pub(super) fn value(key: &str, text: &str) -> Result<f64, String> {
    let size = || {
        parse_size(text)
            .filter(|_| key.ends_with("byte_rate"))
            .map(|it| it as f64)
    };
    let value = text
        .trim()
        .parse()
        .ok()
        .or_else(size)
        .filter(|it: &f64| it.is_finite() && *it > 0.0);
    value.ok_or_else(|| {
        format!("{key} is {text:?}; expected a number above 0, or for bytes a size such as 10MiB")
    })
}

fn assignment(text: &str) -> Result<(String, f64), String> {
    let (name, text) = parse::assignment(text)?;
    let key = key(&name)?;
    value(&key, &text).map(|value| (key, value))
}

impl Who {
    fn entity(self) -> Entity {
        entity([self.for_user, self.client_id, self.ip])
    }
}

impl Quotas {
    pub(super) fn run(self) -> Outcome {
        let (client, format) = (&mut self.target.client()?, self.format);
        let (verb, entity, edits) = match self.command {
            Command::List => {
                let quotas = client.quotas()?;
                let rows = quotas.iter().flat_map(|(entity, values)| {
                    let [user, client_id, ip] = ENTITY_TYPES.map(|kind| name_in(entity, kind));
                    values.iter().map(move |(key, value)| {
                        row![
                            user,
                            client_id,
                            ip,
                            &**key,
                            Cell::new(&value.to_string(), *value)
                        ]
                    })
                });
                return Table::new("user client_id ip quota value", rows).print(format);
            }
            Command::Set { who, values } => (
                "Set",
                who.entity(),
                QuotaEdits::from_iter(values.into_iter().map(|(key, it)| (key, Some(it)))),
            ),
            Command::Delete { who, keys } => {
                let entity = who.entity();
                let existing = client
                    .quotas()?
                    .remove(&entity)
                    .unwrap_or_default()
                    .into_keys();
                (
                    "Deleted",
                    entity,
                    existing
                        .filter(|it| keys.is_empty() || keys.contains(it))
                        .map(|it| (it, None))
                        .collect(),
                )
            }
        };
        let count = edits.len();
        if count == 0 {
            return Err(Failure::Other(
                "there is no such quota; see `ringmill quota list`".into(),
            ));
        }
        client.alter_quotas(&[(entity, edits)], false)?;
        format.confirm(
            format_args!("{verb} {}.", counted(count, "quota")),
            json!({ "status": verb.to_lowercase(), "count": count }),
        )
    }
}
