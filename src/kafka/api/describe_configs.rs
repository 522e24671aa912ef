//! DescribeConfigs v1-4, for every kind of resource. Defaults are listed, since tools read them.

use std::collections::BTreeSet;

use super::config_resource::Resource;
use crate::config::{Described, InEffect, Listener, Overrides, loggers};
use crate::controller::ApiError;
use crate::kafka::context::Context;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::wire::messages::*;

fn in_effect(context: &Context<'_>) -> InEffect {
    let (image, settings) = (&context.shard.view().image, context.shard.settings());
    let partitions = |name| {
        image.topic_named(name).map_or_else(
            || crate::controller::internal_topic_partitions(image),
            |it| it.partitions.len(),
        )
    };
    let own = image.brokers.get(&settings.node_id);
    let advertised = |listener: Listener| {
        let address =
            own.and_then(|it| Some(it.reachable_at(it.address_on(listener.name.as_deref())?)));
        address.unwrap_or(listener.listen)
    };
    InEffect {
        nodes: image.brokers.len().max(1),
        offsets_partitions: partitions(OFFSETS_TOPIC),
        transactions_partitions: partitions(TRANSACTIONS_TOPIC),
        advertised: settings
            .kafka_listeners()
            .into_iter()
            .map(advertised)
            .collect(),
    }
}

fn settings_of(
    context: &Context<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, ApiError> {
    let (shard, view) = (context.shard, context.shard.view());
    let layers = view.image.layers(shard.settings());
    match Resource::find(shard, resource.resource_type, &resource.resource_name)? {
        Resource::Topic(name) => {
            let topic = &view
                .named(&name)
                .map_err(|code| ApiError::new(code, "The topic does not exist."))?
                .topic;
            Ok(layers.describe_topic(&topic.overrides, topic.replication_factor()))
        }
        Resource::Broker(Some(_)) => Ok(layers.describe_in_effect(&in_effect(context))),
        Resource::Loggers => Ok(loggers::describe()),
        Resource::Stored(it) => Ok(it.describe(
            shard.settings(),
            view.image.configs.get(&it).unwrap_or(&Overrides::new()),
        )),
        Resource::Broker(None) => Ok(layers.describe_cluster()),
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeConfigsRequest,
    _: i16,
) -> DescribeConfigsResponse {
    let entry = |setting: Described| {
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
            read_only: !setting.is_dynamic,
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
        match settings_of(context, resource) {
            Ok(settings) => {
                let wanted = settings.into_iter().filter(|setting| {
                    keys.is_empty() || keys.iter().any(|key| key == setting.name)
                });
                result.configs = wanted.map(entry).collect();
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
