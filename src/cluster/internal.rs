//! The rules for `__consumer_offsets`, which keep a change of settings from losing any group.

use super::{NewTopic, Refusal, Topic};
use crate::config::Settings;
use crate::wire::ErrorCode;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";

const PARTITIONS_MIN: usize = 50;
const FIXED_SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("durability", "synced")];

impl NewTopic {
    /// Fills in what the creator of an internal topic left open.
    pub(super) fn complete(&mut self, settings: &Settings, shards: usize) {
        if self.name != OFFSETS_TOPIC {
            return;
        }
        let automatic = PARTITIONS_MIN.max(2 * shards) as i32;
        (self.partitions).get_or_insert(settings.offsets_topic_partitions.unwrap_or(automatic));
        let segment_bytes = settings.offsets_topic_segment_bytes.to_string();
        for (name, value) in [("segment.bytes", &segment_bytes[..])]
            .iter()
            .chain(&FIXED_SETTINGS)
        {
            (self.overrides.entry(name.to_string())).or_insert_with(|| value.to_string());
        }
    }
}

impl Topic {
    pub(crate) fn is_internal(&self) -> bool {
        self.name == OFFSETS_TOPIC
    }

    pub(super) fn check_fixed_settings(&self) -> Result<(), Refusal> {
        let differs = |(name, value): &&(&str, &str)| {
            self.is_internal() && self.overrides.get(*name).is_none_or(|set| set != value)
        };
        FIXED_SETTINGS
            .iter()
            .find(differs)
            .map_or(Ok(()), |(name, value)| {
                let message = format!("{name} must stay {value} for {OFFSETS_TOPIC}.");
                Err(Refusal::new(ErrorCode::INVALID_CONFIG, message))
            })
    }

    /// `harm` completes "That would".
    pub(super) fn refuse_if_internal(&self, harm: &str) -> Result<(), Refusal> {
        if !self.is_internal() {
            return Ok(());
        }
        let message = format!("{OFFSETS_TOPIC} is internal. That would {harm}.");
        Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message))
    }
}
