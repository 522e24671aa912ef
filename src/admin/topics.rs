//! Requests about topics and configs.

use std::collections::BTreeMap;

use crate::wire::Uuid;
use crate::wire::messages::*;

/// `None` asks for every topic.
pub fn metadata(topics: Option<&[&str]>, allow_auto_topic_creation: bool) -> MetadataRequest {
    let by_name = |name: &&str| MetadataRequestTopic {
        name: Some((*name).to_owned()),
        topic_id: Uuid::ZERO,
    };
    MetadataRequest {
        topics: topics.map(|names| names.iter().map(by_name).collect()),
        allow_auto_topic_creation,
        ..Default::default()
    }
}

/// A count of `None` takes the broker's default.
pub fn create_topic(
    name: &str,
    partitions: Option<i32>,
    replicas: Option<i16>,
    configs: impl IntoIterator<Item = (String, String)>,
) -> CreateTopicsRequest {
    let config = |(name, value)| CreatableTopicConfig {
        name,
        value: Some(value),
    };
    let topics = vec![CreatableTopic {
        name: name.to_owned(),
        num_partitions: partitions.unwrap_or(-1),
        replication_factor: replicas.unwrap_or(-1),
        assignments: Vec::new(),
        configs: configs.into_iter().map(config).collect(),
    }];
    CreateTopicsRequest {
        topics,
        ..Default::default()
    }
}

/// Fills in the layouts from before and after version 6.
pub fn delete_topic(name: &str, timeout_ms: i32) -> DeleteTopicsRequest {
    DeleteTopicsRequest {
        topics: vec![DeleteTopicState {
            name: Some(name.to_owned()),
            topic_id: Uuid::ZERO,
        }],
        topic_names: vec![name.to_owned()],
        timeout_ms,
    }
}

/// Asks for every config of one resource.
pub fn describe_configs(resource_type: i8, name: &str) -> DescribeConfigsRequest {
    DescribeConfigsRequest {
        resources: vec![DescribeConfigsResource {
            resource_type,
            resource_name: name.to_owned(),
            configuration_keys: None,
        }],
        ..Default::default()
    }
}

/// In the edits, `None` returns a setting to its default.
pub(crate) fn alter_topic_configs(
    topics: &[(String, BTreeMap<String, Option<String>>)],
    validate_only: bool,
) -> IncrementalAlterConfigsRequest {
    let edit = |(key, value): (&String, &Option<String>)| IncrementalAlterableConfig {
        name: key.clone(),
        config_operation: value.as_ref().map_or(CONFIG_DELETE, |_| CONFIG_SET),
        value: value.clone(),
    };
    let resources = topics
        .iter()
        .map(|(name, edits)| IncrementalAlterConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name.clone(),
            configs: edits.iter().map(edit).collect(),
        });
    IncrementalAlterConfigsRequest {
        resources: resources.collect(),
        validate_only,
    }
}
