//! Decisions about the topic defaults. No I/O.

use super::delta::MetadataDelta;
use crate::config::{Alteration, ConfigError, Layers, Overrides};
use crate::controller::ApiError;
use crate::metadata::record::Record;
use crate::wire::{BrokerId, ErrorCode};

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        Self::new(ErrorCode::INVALID_CONFIG, error.to_string())
    }
}

impl MetadataDelta<'_> {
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
