//! `ringmill acl`.

use clap::Subcommand;
use serde_json::json;

use super::failure::{Failure, Outcome};
use super::output::{Format, Table, counted, row};
use super::parse;
use super::target::Target;
use crate::auth::USER_PREFIX;
use crate::auth::acl::{CLUSTER_NAME, EVERY, Kind, Operation, Pattern, Permission};
use crate::wire::messages::{AclCreation, AclFilter};

const EXAMPLES: &str = "\
What no ACL allows is denied, and a deny overrides any allow. A producer needs write on its
topics. A consumer needs read on its topics and its group.

Examples:
  ringmill acl add ann read,write --topic orders --group billing
  ringmill acl list";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Acls {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Allow or deny operations to a user
    #[command(alias = "create")]
    #[command(after_help = "Examples:\n  ringmill acl add ann read --topic billing- --prefix")]
    Add(Entries),
    /// List the ACLs
    #[command(after_help = "Examples:\n  ringmill acl list ann")]
    List {
        /// Only the ACLs of this user
        #[arg(value_parser = parse::name)]
        name: Option<String>,
    },
    /// Delete the ACLs that `add` creates from the same arguments
    #[command(after_help = "Examples:\n  ringmill acl delete ann write --topic orders")]
    Delete(Entries),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("resource").required(true).multiple(true))]
struct Entries {
    /// The user, or * for all
    #[arg(value_parser = parse::name)]
    name: String,
    /// Comma-separated: read, write, create, delete, alter, describe, describe-configs,
    /// alter-configs, idempotent-write, cluster-action or all
    #[arg(value_delimiter = ',', num_args = 1, required = true, value_parser = operation)]
    operations: Vec<Operation>,
    /// On this topic, or with * on all; may be repeated
    #[arg(short, long, group = "resource", value_parser = parse::name)]
    topic: Vec<String>,
    /// On this group
    #[arg(short, long, group = "resource", value_parser = parse::name)]
    group: Vec<String>,
    /// On this transactional id
    #[arg(long, group = "resource", value_name = "ID", value_parser = parse::name)]
    transactional_id: Vec<String>,
    /// On the cluster
    #[arg(long, group = "resource")]
    cluster: bool,
    /// Treat the names as prefixes
    #[arg(long)]
    prefix: bool,
    /// Only from this address
    #[arg(long, value_name = "IP", default_value = EVERY)]
    host: String,
    /// Deny the operations, even if another ACL allows them
    #[arg(long)]
    deny: bool,
}

/// Finds one of `all` by its name, whatever the case and the separators.
pub(super) fn named<T: Copy>(
    what: &str,
    text: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, String> {
    let plain = |name: &str| name.trim().replace(['-', '_'], "").to_ascii_lowercase();
    let names = || Vec::from_iter(all.iter().map(|it| name(*it))).join(", ");
    all.iter()
        .copied()
        .find(|it| plain(name(*it)) == plain(text))
        .ok_or_else(|| format!("{text:?} is no {what}; expected one of {}", names()))
}

fn operation(text: &str) -> Result<Operation, String> {
    named("operation", text, Operation::ALL, Operation::name)
}

/// Matches all ACLs, or those of one user.
pub(super) fn filter(user: Option<&str>) -> AclFilter {
    AclFilter {
        principal_filter: user.map(principal),
        ..crate::admin::any_acl()
    }
}

pub(super) fn principal(name: &str) -> String {
    [USER_PREFIX, name.strip_prefix(USER_PREFIX).unwrap_or(name)].concat()
}

impl Entries {
    fn expand(self) -> Vec<AclCreation> {
        let cluster = Vec::from_iter(self.cluster.then(|| CLUSTER_NAME.to_owned()));
        let pattern = if self.prefix {
            Pattern::Prefixed
        } else {
            Pattern::Literal
        };
        let permission = if self.deny {
            Permission::Deny
        } else {
            Permission::Allow
        };
        let mut all = Vec::new();
        for (kind, pattern, names) in [
            (Kind::Topic, pattern, self.topic),
            (Kind::Group, pattern, self.group),
            (Kind::TransactionalId, pattern, self.transactional_id),
            (Kind::Cluster, Pattern::Literal, cluster),
        ] {
            for name in names {
                all.extend(self.operations.iter().map(|operation| AclCreation {
                    resource_type: kind as i8,
                    resource_name: name.clone(),
                    resource_pattern_type: pattern as i8,
                    principal: principal(&self.name),
                    host: self.host.clone(),
                    operation: *operation as i8,
                    permission_type: permission as i8,
                }));
            }
        }
        all
    }
}

fn table(acls: Vec<AclCreation>) -> Table {
    const OTHER: &str = "other";
    let rows = acls.into_iter().map(|it| {
        row![
            it.principal,
            Permission::from_code(it.permission_type).map_or(OTHER, Permission::name),
            Operation::from_code(it.operation).map_or(OTHER, Operation::name),
            Kind::from_code(it.resource_type).map_or(OTHER, Kind::name),
            it.resource_name,
            Pattern::from_code(it.resource_pattern_type).map_or(OTHER, Pattern::name),
            it.host
        ]
    });
    Table::new(
        "principal permission operation resource name pattern host",
        rows,
    )
}

impl Acls {
    pub(super) fn run(self) -> Outcome {
        let (client, format) = (&mut self.target.client()?, self.format);
        let confirm = |verb: &str, count: usize| {
            let message = format!("{verb} {}.", counted(count, "ACL"));
            format.confirm(
                message,
                json!({ "status": verb.to_lowercase(), "count": count }),
            )
        };
        match self.command {
            Command::Add(entries) => {
                let acls = entries.expand();
                let count = acls.len();
                client.create_acls(acls)?;
                confirm("Added", count)
            }
            Command::List { name } => table(client.acls(&filter(name.as_deref()))?).print(format),
            Command::Delete(entries) => match client.delete_acls(entries.expand())? {
                0 => Err(Failure::Other(
                    "there is no such ACL; see `ringmill acl list`".into(),
                )),
                count => confirm("Deleted", count),
            },
        }
    }
}
