//! Altering settings, and reading them back with their sources.

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::{
    AlterConfigsRequest, IncrementalAlterConfigsRequest, alter_configs_request,
    incremental_alter_configs_request,
};

use super::request::{self, BROKER_RESOURCE, TOPIC_RESOURCE, text};
use super::{Client, Code, Topic, outcome};

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

/// Where a value comes from.
pub mod source {
    pub const TOPIC: i8 = 1;
    pub const BROKER: i8 = 2;
    pub const CLUSTER: i8 = 3;
    pub const START_UP: i8 = 4;
    pub const DEFAULT: i8 = 5;
}

/// A type and a name.
pub type Resource<'a> = (i8, &'a str);
/// The defaults of every broker.
pub const CLUSTER: Resource = (BROKER_RESOURCE, "");
/// An operation, a key and a value.
pub type Edit<'a> = (i8, &'a str, &'a str);

impl Topic {
    pub fn resource(&self) -> Resource<'_> {
        (TOPIC_RESOURCE, &self.name)
    }
}

pub fn replace(resource: Resource, settings: &[(&str, &str)]) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = |(key, value): &(&str, &str)| {
        AlterableConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource.0)
        .with_resource_name(text(resource.1))
        .with_configs(settings.iter().map(config).collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

pub fn edit(resource: Resource, edits: &[Edit]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = |(operation, key, value): &Edit| {
        AlterableConfig::default()
            .with_config_operation(*operation)
            .with_name(text(key))
            .with_value((*operation != DELETE).then(|| text(value)))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource.0)
        .with_resource_name(text(resource.1))
        .with_configs(edits.iter().map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

impl Client {
    /// A refusal comes with its message.
    pub fn try_edit(
        &mut self,
        request: &IncrementalAlterConfigsRequest,
    ) -> Result<(), (Code, String)> {
        let result = self.call(request).responses.remove(0);
        outcome(result.error_code, ())
            .map_err(|code| (code, result.error_message.unwrap_or_default().to_string()))
    }

    #[track_caller]
    pub fn edit(&mut self, resource: Resource, edits: &[Edit]) {
        self.try_edit(&edit(resource, edits)).unwrap();
    }

    /// With its synonyms.
    pub fn setting(
        &mut self,
        resource: Resource,
        key: &str,
    ) -> Option<DescribeConfigsResourceResult> {
        let request = request::describe_configs(resource.0, resource.1).with_include_synonyms(true);
        let result = self.call(&request).results.remove(0);
        let configs = outcome(result.error_code, result.configs).unwrap();
        configs.into_iter().find(|config| &*config.name == key)
    }

    #[track_caller]
    pub fn expect_setting(&mut self, resource: Resource, key: &str, value: &str, source: i8) {
        self.expect_soon(
            &format!("{key} is {value}, from source {source}"),
            |client| {
                client.setting(resource, key).is_some_and(|config| {
                    (config.value.as_deref(), config.config_source) == (Some(value), source)
                })
            },
        );
    }
}
