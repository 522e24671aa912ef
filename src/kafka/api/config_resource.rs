//! What the APIs for settings have in common: the things that have settings, and altering them.

use std::collections::BTreeMap;

use super::invalid_request;
use crate::auth::NAME_BYTES_MAX;
use crate::config::{self, Alteration, Edit, loggers};
use crate::controller::check_topic_name;
use crate::controller::{ApiError, Change};
use crate::kafka::context::Context;
use crate::shard::Shard;
use crate::wire::BrokerId;
use crate::wire::messages::*;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    Topic(String),
    /// `None` stands for every broker.
    Broker(Option<BrokerId>),
    Loggers,
    Stored(config::Resource),
}

impl Resource {
    pub(super) fn find(shard: &Shard, kind: i8, name: &str) -> Result<Self, ApiError> {
        let node_id = shard.settings().node_id;
        match kind {
            TOPIC_RESOURCE => check_topic_name(name).map(|()| Self::Topic(name.to_owned())),
            BROKER_RESOURCE if name.is_empty() => Ok(Self::Broker(None)),
            BROKER_RESOURCE if name.parse() == Ok(node_id) => Ok(Self::Broker(Some(node_id))),
            BROKER_LOGGER_RESOURCE if name.parse() == Ok(node_id) => Ok(Self::Loggers),
            BROKER_RESOURCE | BROKER_LOGGER_RESOURCE => {
                Err(invalid_request(format!("This is broker {node_id}.")))
            }
            GROUP_RESOURCE | CLIENT_METRICS_RESOURCE
                if !(1..=NAME_BYTES_MAX).contains(&name.len()) =>
            {
                Err(invalid_request(format!(
                    "The name must have 1 to {NAME_BYTES_MAX} bytes."
                )))
            }
            GROUP_RESOURCE => Ok(Self::Stored(config::Resource::Group(name.to_owned()))),
            CLIENT_METRICS_RESOURCE => Ok(Self::Stored(config::Resource::ClientMetrics(
                name.to_owned(),
            ))),
            _ => Err(invalid_request(
                "Only topics, brokers, loggers, groups and client metrics have settings.",
            )),
        }
    }
}

/// One resource of a request. An edit is `Err` with what is wrong with it.
pub(super) struct Requested {
    pub(super) kind: i8,
    pub(super) name: String,
    pub(super) edits: Vec<(String, Result<Edit, &'static str>)>,
}

pub(super) fn valued(
    value: Option<String>,
    edit: fn(String) -> Edit,
) -> Result<Edit, &'static str> {
    value.map(edit).ok_or("has a null value")
}

fn alteration(requested: Requested, replaces_all: bool) -> Result<Alteration, ApiError> {
    let mut edits = BTreeMap::new();
    for (key, edit) in requested.edits {
        let fault = match edit {
            Ok(edit) if !edits.contains_key(&key) => {
                edits.insert(key, edit);
                continue;
            }
            Ok(_) => "is listed twice",
            Err(fault) => fault,
        };
        return Err(invalid_request(format!(
            "The setting {} {fault}.",
            crate::config::quoted(&key)
        )));
    }
    Ok(Alteration {
        replaces_all,
        edits,
    })
}

/// Each resource is altered wholly or not at all. One that is listed twice is refused.
pub(super) async fn alter(
    context: &Context<'_>,
    requested: Vec<Requested>,
    replaces_all: bool,
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let shard = context.shard;
    let resources: Vec<_> = (requested.iter())
        .map(|asked| Resource::find(shard, asked.kind, &asked.name))
        .collect();
    let mut times_listed = BTreeMap::new();
    for resource in resources.iter().flatten() {
        *times_listed.entry(resource.clone()).or_insert(0) += 1;
    }
    let (mut responses, mut slots, mut changes) = (Vec::new(), Vec::new(), Vec::new());
    for (asked, resource) in requested.into_iter().zip(resources) {
        let mut response = AlterConfigsResourceResponse {
            resource_type: asked.kind,
            resource_name: asked.name.clone(),
            ..Default::default()
        };
        let change = resource.and_then(|resource| match times_listed[&resource] {
            1 => Ok((resource, alteration(asked, replaces_all)?)),
            _ => Err(invalid_request("The request lists this resource twice.")),
        });
        let refusal = match change {
            Ok((Resource::Topic(name), alteration)) => {
                slots.push(responses.len());
                changes.push(Change::Configure { name, alteration });
                None
            }
            Ok((Resource::Broker(broker), alteration)) => shard
                .with_member(0, async move |it| {
                    it.alter_defaults(broker, alteration, validate_only).await
                })
                .await
                .err(),
            Ok((Resource::Stored(resource), alteration)) => shard
                .with_member(0, async move |it| {
                    it.alter_resource(resource, alteration, validate_only).await
                })
                .await
                .err(),
            Ok((Resource::Loggers, _)) if replaces_all => Some(invalid_request(
                "Loggers are altered with IncrementalAlterConfigs.",
            )),
            Ok((Resource::Loggers, alteration)) => loggers::alter(&alteration, validate_only)
                .err()
                .map(Into::into),
            Err(refusal) => Some(refusal),
        };
        note(&mut response, refusal);
        responses.push(response);
    }
    let outcomes = shard.change_topics(changes, validate_only).await;
    for (slot, outcome) in slots.into_iter().zip(outcomes) {
        note(&mut responses[slot], outcome.err());
    }
    responses
}

fn note(response: &mut AlterConfigsResourceResponse, refusal: Option<ApiError>) {
    if let Some(ApiError { code, message }) = refusal {
        (response.error_code, response.error_message) = (code, Some(message));
    }
}
