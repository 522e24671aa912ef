//! Whether a change to the topic defaults is allowed, and the record that makes it. No I/O.

use super::decide::Decider;
use super::{Record, Refusal};
use crate::config::{Alteration, ConfigError, Layers, Overrides};
use crate::wire::ErrorCode;

impl From<ConfigError> for Refusal {
    fn from(error: ConfigError) -> Self {
        Self::new(ErrorCode::INVALID_CONFIG, error.to_string())
    }
}

impl Decider<'_> {
    /// `broker` is `None` for the cluster's level. Every topic must stay valid.
    pub(super) fn alter_defaults(
        &self,
        broker: Option<i32>,
        alteration: &Alteration,
    ) -> Result<Record, Refusal> {
        let now = self.image.layers(self.settings);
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
                Refusal::new(
                    ErrorCode::INVALID_CONFIG,
                    format!("For topic '{}': {error}", topic.name),
                )
            })?;
        }
        Ok(Record::DefaultsSet { broker, defaults })
    }
}
