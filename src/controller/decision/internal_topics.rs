//! The rules for the internal topics, which keep a change of settings from losing any group or
//! transaction.

use crate::config::Settings;
use crate::controller::{ApiError, NewTopic};
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use crate::wire::ErrorCode;

pub(in crate::controller) const PARTITIONS_MIN: usize = 50;
pub(in crate::controller) const FIXED_SETTINGS: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("durability", "synced")];

/// How many replicas a topic should have, if it is internal.
pub(in crate::controller) fn replication_factor(topic: &str, settings: &Settings) -> Option<usize> {
    match topic {
        OFFSETS_TOPIC => Some(settings.offsets_topic_replicas),
        TRANSACTIONS_TOPIC => Some(settings.transactions_topic_replicas),
        _ => None,
    }
}

pub(crate) fn default_partitions(image: &Image) -> usize {
    let shards: usize = image
        .brokers
        .values()
        .map(|it| usize::from(it.shards))
        .sum();
    PARTITIONS_MIN.max(2 * shards)
}

impl NewTopic {
    /// Fills in what the creator of an internal topic left open.
    pub(super) fn complete(&mut self, settings: &Settings, image: &Image) {
        let (partitions, segment_bytes) = match &self.name[..] {
            OFFSETS_TOPIC => (
                settings.offsets_topic_partitions,
                settings.offsets_topic_segment_bytes,
            ),
            TRANSACTIONS_TOPIC => (
                settings.transactions_topic_partitions,
                settings.transactions_topic_segment_bytes,
            ),
            _ => return,
        };
        let automatic = default_partitions(image) as i32;
        (self.partitions).get_or_insert(partitions.unwrap_or(automatic));
        for (name, value) in [("segment.bytes", &segment_bytes.to_string()[..])]
            .iter()
            .chain(&FIXED_SETTINGS)
        {
            (self.overrides.entry(name.to_string())).or_insert_with(|| value.to_string());
        }
    }
}

impl Topic {
    pub(super) fn check_fixed_settings(&self) -> Result<(), ApiError> {
        let differs = |(name, value): &&(&str, &str)| {
            self.is_internal() && self.overrides.get(*name).is_none_or(|set| set != value)
        };
        FIXED_SETTINGS
            .iter()
            .find(differs)
            .map_or(Ok(()), |(name, value)| {
                let message = format!("{name} must stay {value} for {}.", self.name);
                Err(ApiError::new(ErrorCode::INVALID_CONFIG, message))
            })
    }

    /// `harm` completes the sentence "That would ...".
    pub(super) fn refuse_if_internal(&self, harm: &str) -> Result<(), ApiError> {
        if !self.is_internal() {
            return Ok(());
        }
        let message = format!("{} is internal. That would {harm}.", self.name);
        Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message))
    }
}
