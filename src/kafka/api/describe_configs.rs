//! DescribeConfigs v1-4, for topics and this broker. Defaults are listed, since tools read them.

use std::collections::BTreeSet;

use crate::cluster::{Refusal, check_topic_name};
use crate::config::Described;
use crate::kafka::dispatch::Context;
use crate::shard::Shard;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

fn settings_of(
    shard: &Shard,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, Refusal> {
    let (settings, name) = (shard.settings(), &resource.resource_name);
    match resource.resource_type {
        TOPIC => {
            check_topic_name(name)?;
            let view = shard.view();
            let topic = &view
                .named(name)
                .map_err(|code| Refusal::new(code, "The topic does not exist."))?
                .topic;
            Ok(settings.describe_topic(&topic.overrides, topic.replication_factor()))
        }
        // The empty name asks for cluster-wide settings made at run time.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name.parse() == Ok(settings.node_id) => Ok(settings.describe_broker()),
        BROKER => Err(Refusal::new(
            ErrorCode::INVALID_REQUEST,
            format!("This is broker {}.", settings.node_id),
        )),
        _ => Err(Refusal::new(
            ErrorCode::INVALID_REQUEST,
            "Only topics and brokers have settings.",
        )),
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeConfigsRequest,
    _: i16,
) -> DescribeConfigsResponse {
    let entry = |setting: Described, read_only| {
        let synonyms = setting
            .synonyms
            .into_iter()
            .filter(|_| request.include_synonyms);
        let synonyms = synonyms.map(|(name, value, source)| DescribeConfigsSynonym {
            name: name.to_owned(),
            value,
            source: source.code(),
        });
        DescribeConfigsResourceResult {
            name: setting.name.to_owned(),
            value: setting.value,
            read_only,
            config_source: setting.source.code(),
            is_sensitive: false,
            synonyms: synonyms.collect(),
            config_type: setting.kind.code(),
            documentation: request
                .include_documentation
                .then(|| setting.help.to_owned()),
        }
    };
    // Repeats would let a small request ask for a huge reply.
    let mut seen = BTreeSet::new();
    let distinct = request
        .resources
        .iter()
        .filter(|resource| seen.insert((resource.resource_type, &resource.resource_name)));
    let results = distinct.map(|resource| {
        let mut result = DescribeConfigsResult {
            resource_type: resource.resource_type,
            resource_name: resource.resource_name.clone(),
            ..Default::default()
        };
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        match settings_of(context.shard, resource) {
            Ok(settings) => {
                let wanted = settings.into_iter().filter(|setting| {
                    keys.is_empty() || keys.iter().any(|key| key == setting.name)
                });
                result.configs = wanted
                    .map(|setting| entry(setting, resource.resource_type == BROKER))
                    .collect();
            }
            Err(refusal) => {
                (result.error_code, result.error_message) = (refusal.code, Some(refusal.message))
            }
        }
        result
    });
    DescribeConfigsResponse {
        results: results.collect(),
        ..Default::default()
    }
}
