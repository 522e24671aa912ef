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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::config::{Edit, Settings};
    use crate::metadata::{Image, MetadataVersion};

    #[test]
    fn what_the_first_release_could_not_read_waits_for_the_upgrade() {
        let (settings, sessions) = (Settings::default(), Default::default());
        for (name, value, is_old) in [
            ("log.retention.ms", "1", true),
            ("log.preallocate", "false", true),
            ("log.preallocate", "true", false),
            ("log.index.size.max.bytes", "4", false),
            ("compression.zstd.level", "1", false),
            ("max.connections.per.ip", "1", false),
        ] {
            let edits = [(name.to_owned(), Edit::Set(value.to_owned()))].into();
            let alteration = Alteration {
                replaces_all: false,
                edits,
            };
            let is_taken = |metadata_version| {
                let image = Arc::new(Image {
                    metadata_version,
                    ..Image::default()
                });
                MetadataDelta::new(image, &settings, &sessions)
                    .alter_defaults(None, &alteration)
                    .is_ok()
            };
            assert_eq!(
                [MetadataVersion::default(), MetadataVersion::V2].map(is_taken),
                [is_old, true],
                "{name}"
            );
        }
    }
}
