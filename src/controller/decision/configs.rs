//! Decisions about the settings of brokers, groups and client metrics. No I/O.

use super::delta::MetadataDelta;
use crate::config::{Alteration, ConfigError, Layers, Overrides, Resource, is_new_in_metadata_v2};
use crate::controller::{ApiError, require_v2};
use crate::metadata::record::Record;
use crate::wire::{BrokerId, ErrorCode};

const RESOURCES_MAX: usize = 10_000;
const SUBSCRIPTIONS_MAX: usize = 100;

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        Self::new(ErrorCode::INVALID_CONFIG, error.to_string())
    }
}

impl MetadataDelta<'_> {
    pub(super) fn check_readable_by_all(&self, overrides: &Overrides) -> Result<(), ApiError> {
        match overrides
            .iter()
            .any(|(name, value)| is_new_in_metadata_v2(name, value))
        {
            true => require_v2(self.image.metadata_version),
            false => Ok(()),
        }
    }

    pub(in crate::controller) fn alter_resource(
        &mut self,
        resource: Resource,
        alteration: &Alteration,
    ) -> Result<(), ApiError> {
        let before = self.image.configs.get(&resource);
        let after = resource.alter(
            self.settings,
            before.unwrap_or(&Overrides::new()),
            alteration,
        )?;
        let is_full = self.image.configs.len() >= RESOURCES_MAX
            || (matches!(resource, Resource::ClientMetrics(_))
                && self.image.subscriptions().count() >= SUBSCRIPTIONS_MAX);
        if is_full && before.is_none() && !after.is_empty() {
            let message = format!(
                "A cluster has at most {RESOURCES_MAX} groups with settings and subscriptions to client metrics, and {SUBSCRIPTIONS_MAX} of the latter."
            );
            return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
        }
        self.record(Record::ConfigsSet(resource, after));
        Ok(())
    }

    /// `broker` is `None` for the cluster's level. Every topic must stay valid.
    pub(in crate::controller) fn alter_defaults(
        &mut self,
        broker: Option<BrokerId>,
        alteration: &Alteration,
    ) -> Result<(), ApiError> {
        let node = broker.unwrap_or(self.settings.node_id);
        let now = self.image.layers_on(node, self.settings);
        let mut beneath = self.settings.layers();
        if broker.is_some() {
            beneath.cluster = now.cluster;
        }
        let defaults = beneath.alter_defaults(self.image.defaults_of(broker), alteration)?;
        self.check_readable_by_all(&defaults)?;
        let then = match broker {
            Some(_) => Layers {
                broker: &defaults,
                ..now
            },
            None => Layers {
                cluster: &defaults,
                ..now
            },
        };
        then.topic_config(&Overrides::new())?;
        for topic in self.image.topics.values() {
            then.topic_config(&topic.overrides).map_err(|error| {
                ApiError::new(
                    ErrorCode::INVALID_CONFIG,
                    format!("For topic '{}': {error}", topic.name),
                )
            })?;
        }
        self.record(Record::DefaultsSet { broker, defaults });
        self.reconcile_all();
        Ok(())
    }
}
