//! Topics, ACLs and quotas as TOML.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::auth::acl::{CLUSTER_NAME, EVERY, Kind, Operation, Pattern, Permission};
use crate::cli::acl::{named, principal};
use crate::cli::{parse, quota};
use crate::client::Quotas;
use crate::config::canonical_topic_value;
use crate::metadata::{INTERNAL_TOPICS, topic_name_fault};
use crate::wire::messages::AclCreation;

/// A count that is left out stays as it is, or gets the broker's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Topic {
    pub(super) partitions: Option<i32>,
    pub(super) replicas: Option<i16>,
    pub(super) config: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Acl {
    principal: String,
    resource: Kind,
    name: String,
    pattern: Pattern,
    host: String,
    permission: Permission,
    operation: Operation,
}

/// What a file or a cluster has. A kind that the file does not mention is `None`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct State {
    pub(super) topics: Option<BTreeMap<String, Topic>>,
    pub(super) acls: Option<BTreeSet<Acl>>,
    pub(super) quotas: Option<Quotas>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    topics: Option<Vec<TopicEntry>>,
    acls: Option<Vec<AclEntry>>,
    quotas: Option<Vec<Table>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicEntry {
    name: String,
    partitions: Option<i32>,
    replicas: Option<i16>,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    config: Table,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct AclEntry {
    principal: String,
    permission: Option<String>,
    operations: Vec<String>,
    resource: String,
    name: Option<String>,
    pattern: Option<String>,
    host: Option<String>,
}

/// The keys of a quota's entity, in the order of [`quota::ENTITY_TYPES`].
const ENTITY_KEYS: [&str; 3] = ["user", "client_id", "ip"];

impl Acl {
    /// `None` for a kind of resource or an operation that only Kafka has.
    pub(super) fn of(it: AclCreation) -> Option<Self> {
        Some(Self {
            resource: Kind::from_code(it.resource_type)?,
            pattern: Pattern::from_code(it.resource_pattern_type)?,
            permission: Permission::from_code(it.permission_type)?,
            operation: Operation::from_code(it.operation)?,
            principal: it.principal,
            name: it.resource_name,
            host: it.host,
        })
    }

    pub(super) fn creation(&self) -> AclCreation {
        AclCreation {
            resource_type: self.resource as i8,
            resource_name: self.name.clone(),
            resource_pattern_type: self.pattern as i8,
            principal: self.principal.clone(),
            host: self.host.clone(),
            operation: self.operation as i8,
            permission_type: self.permission as i8,
        }
    }

    pub(super) fn describe(&self) -> (String, String) {
        let Self {
            principal,
            resource,
            name,
            pattern,
            host,
            permission,
            operation,
        } = self;
        let prefix = if *pattern == Pattern::Prefixed {
            " (prefix)"
        } else {
            ""
        };
        let host = if host == EVERY {
            String::new()
        } else {
            format!(" from {host}")
        };
        (
            principal.clone(),
            format!(
                "{} {} on {} {name}{prefix}{host}",
                permission.name(),
                operation.name(),
                resource.name()
            ),
        )
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Array(items) => Vec::from_iter(items.iter().map(text_of)).join(","),
        other => other.to_string(),
    }
}

/// A key with dots that has no quotes is a nest of tables.
fn flatten(
    prefix: &str,
    table: &Table,
    config: &mut BTreeMap<String, String>,
) -> Result<(), String> {
    table.iter().try_for_each(|(name, value)| {
        let key = parse::name(&format!("{prefix}{}", name.trim().to_ascii_lowercase()))?;
        match value {
            Value::Table(inner) => flatten(&format!("{key}."), inner, config),
            _ => match config.insert(key.clone(), canonical_topic_value(&key, &text_of(value))) {
                None => parse::assignment(&format!("k={}", config[&key])).map(drop),
                Some(_) => Err(format!("{key} is set twice")),
            },
        }
    })
}

fn read_topics(entries: Vec<TopicEntry>) -> Result<BTreeMap<String, Topic>, String> {
    let mut topics = BTreeMap::new();
    for TopicEntry {
        name,
        partitions,
        replicas,
        config,
    } in entries
    {
        let (name, mut topic) = (
            name.trim(),
            Topic {
                partitions,
                replicas,
                config: BTreeMap::new(),
            },
        );
        let fault = match topic_name_fault(name) {
            Some(fault) => Some(format!("the name {fault}")),
            None if INTERNAL_TOPICS.contains(&name) => Some("it is the broker's own".into()),
            None if topics.contains_key(name) => Some("it is listed twice".into()),
            None if partitions.is_some_and(|it| it < 1) || replicas.is_some_and(|it| it < 1) => {
                Some("partitions and replicas must be at least 1".into())
            }
            None => flatten("", &config, &mut topic.config).err(),
        };
        fault.map_or(Ok(()), |fault| Err(format!("topic {name:?}: {fault}")))?;
        topics.insert(name.to_owned(), topic);
    }
    Ok(topics)
}

fn read_acls(entry: &AclEntry) -> Result<Vec<Acl>, String> {
    let resource = named("resource", &entry.resource, Kind::ALL, Kind::name)?;
    let name = entry
        .name
        .as_deref()
        .or((resource == Kind::Cluster).then_some(CLUSTER_NAME));
    let host = match entry.host.as_deref().map_or(EVERY, str::trim) {
        EVERY => EVERY.to_owned(),
        host => host
            .parse::<IpAddr>()
            .map(|_| host.to_owned())
            .map_err(|_| format!("the host {host:?} is neither an IP address nor *"))?,
    };
    let acl = Acl {
        principal: principal(&parse::name(&entry.principal)?),
        resource,
        name: parse::name(name.ok_or("it needs a name")?)?,
        pattern: entry.pattern.as_ref().map_or(Ok(Pattern::Literal), |it| {
            named("pattern", it, Pattern::ALL, Pattern::name)
        })?,
        host,
        permission: entry
            .permission
            .as_ref()
            .map_or(Ok(Permission::Allow), |it| {
                named("permission", it, Permission::ALL, Permission::name)
            })?,
        operation: Operation::Read,
    };
    let with = |text: &String| {
        Ok(Acl {
            operation: named("operation", text, Operation::ALL, Operation::name)?,
            ..acl.clone()
        })
    };
    (!entry.operations.is_empty())
        .then_some(())
        .ok_or("it has no operations")?;
    entry.operations.iter().map(with).collect()
}

fn read_quotas(entries: Vec<Table>) -> Result<Quotas, String> {
    let mut quotas = Quotas::new();
    for (number, mut entry) in (1..).zip(entries) {
        let names = ENTITY_KEYS.map(|key| {
            entry
                .remove(key)
                .map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned))
        });
        let read = |(name, value): (&String, &Value)| {
            let key = quota::key(name)?;
            quota::value(&key, &text_of(value)).map(|value| (key, value))
        };
        let (entity, values) = (
            quota::entity(names),
            entry.iter().map(read).collect::<Result<_, String>>(),
        );
        let fault = match values {
            Err(fault) => fault,
            Ok(_) if entity.is_empty() => "it needs a user, a client_id or an ip".into(),
            Ok(_) if quotas.contains_key(&entity) => "it is listed twice".into(),
            Ok(values) => {
                quotas.insert(entity, values);
                continue;
            }
        };
        return Err(format!("quota {number}: {fault}"));
    }
    Ok(quotas)
}

impl State {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let file: File = toml::from_str(text).map_err(|error| {
            let before = error
                .span()
                .and_then(|it| text.get(..it.start))
                .unwrap_or_default();
            format!(
                "line {}: {}",
                1 + before.matches('\n').count(),
                error.message()
            )
        })?;
        let acls = file.acls.map(|entries| {
            let read = |(number, entry): (usize, _)| {
                read_acls(entry).map_err(|fault| format!("ACL {number}: {fault}"))
            };
            (1..).zip(&entries).map(read).collect::<Result<Vec<_>, _>>()
        });
        Ok(Self {
            topics: file.topics.map(read_topics).transpose()?,
            acls: acls
                .transpose()?
                .map(|it| it.into_iter().flatten().collect()),
            quotas: file.quotas.map(read_quotas).transpose()?,
        })
    }

    pub(super) fn to_toml(&self) -> String {
        let value = |text: &String| {
            text.parse()
                .ok()
                .filter(|it: &i64| it.to_string() == *text)
                .map_or_else(|| text.clone().into(), Value::Integer)
        };
        let topic = |(name, it): (&String, &Topic)| TopicEntry {
            name: name.clone(),
            partitions: it.partitions,
            replicas: it.replicas,
            config: it
                .config
                .iter()
                .map(|(key, text)| (key.clone(), value(text)))
                .collect(),
        };
        let acls = self.acls.as_ref().map(|acls| {
            let acls = Vec::from_iter(acls);
            let entries = acls
                .chunk_by(|a, b| {
                    **a == Acl {
                        operation: a.operation,
                        ..(*b).clone()
                    }
                })
                .map(|same| AclEntry {
                    principal: same[0].principal.clone(),
                    permission: Some(same[0].permission.name().to_owned()),
                    operations: same
                        .iter()
                        .map(|it| it.operation.name().to_owned())
                        .collect(),
                    resource: same[0].resource.name().to_owned(),
                    name: Some(same[0].name.clone()),
                    pattern: (same[0].pattern != Pattern::Literal)
                        .then(|| same[0].pattern.name().to_owned()),
                    host: Some(same[0].host.clone()).filter(|it| it != EVERY),
                });
            entries.collect()
        });
        let quotas = self.quotas.as_ref().map(|quotas| {
            let entries = quotas.iter().map(|(entity, values)| {
                let names =
                    (ENTITY_KEYS.into_iter().zip(quota::ENTITY_TYPES)).filter_map(|(key, kind)| {
                        Some((key.to_owned(), quota::name_in(entity, kind)?.into()))
                    });
                let number = |it: f64| {
                    if it == it as i64 as f64 {
                        Value::Integer(it as i64)
                    } else {
                        Value::Float(it)
                    }
                };
                Table::from_iter(
                    names.chain(values.iter().map(|(key, it)| (key.clone(), number(*it)))),
                )
            });
            entries.collect()
        });
        let topics = self
            .topics
            .as_ref()
            .map(|it| it.iter().map(topic).collect());
        toml::to_string(&File {
            topics,
            acls,
            quotas,
        })
        .expect("every value has a TOML form")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_exported_reads_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        let names = ["ann", "a \"b\"", "日本\n", " x ", "CN=a,O=b", "#", "1"];
        for _ in 0..200 {
            let name = |rng: &mut fastrand::Rng| names[rng.usize(..names.len())].to_owned();
            let topic = |index| {
                let config = [
                    ("retention.ms", "-1"),
                    ("cleanup.policy", "compact,delete"),
                    ("min.cleanable.dirty.ratio", "0.25"),
                ];
                let config = config
                    .into_iter()
                    .filter(|_| rng.bool())
                    .map(|(key, it)| (key.to_owned(), it.to_owned()))
                    .collect();
                (
                    format!("a.b-{index}"),
                    Topic {
                        config,
                        partitions: Some(rng.i32(1..)),
                        replicas: Some(3),
                    },
                )
            };
            let topics = Some((0..3).map(topic).collect());
            let acl = |_| Acl {
                principal: principal(&name(&mut rng)),
                resource: *rng.choice(Kind::ALL).unwrap(),
                name: name(&mut rng),
                pattern: *rng.choice(Pattern::ALL).unwrap(),
                host: ["*", "::1"][rng.usize(..2)].to_owned(),
                permission: *rng.choice(Permission::ALL).unwrap(),
                operation: *rng.choice(Operation::ALL).unwrap(),
            };
            let acls = Some((0..20).map(acl).collect());
            let entity = quota::entity([
                Some(name(&mut rng)),
                rng.bool().then(|| "*".to_owned()),
                None,
            ]);
            let quotas = Some(
                [(
                    entity,
                    [(
                        "request_percentage".to_owned(),
                        f64::from(rng.u16(1..)) / 4.0,
                    )]
                    .into(),
                )]
                .into(),
            );
            let state = State {
                topics,
                acls,
                quotas,
            };
            assert_eq!(State::parse(&state.to_toml()), Ok(state));
        }
    }
}
