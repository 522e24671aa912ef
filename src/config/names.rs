//! Resolves a broker-level name to its key, or suggests the nearest name.

use super::error::{QUOTED_CHARS_MAX, quoted};
use super::format::{Format, Integer};
use super::keys::{BROKER_KEYS, TOPIC_KEYS};
use super::table::Key;
use super::{ConfigError, Settings, TopicConfig, kafka, parse_time_us};

/// Kafka's names for a time in a larger unit: the name, its key, and milliseconds to the unit.
pub(super) const COARSE_NAMES: [(&str, &str, i64); 4] = [
    ("log.retention.minutes", "retention.ms", 60_000),
    ("log.retention.hours", "retention.ms", 3_600_000),
    ("log.roll.hours", "segment.ms", 3_600_000),
    ("log.roll.jitter.hours", "segment.jitter.ms", 3_600_000),
];

/// Kafka settings whose counterpart here is too differently spelled to be suggested.
const COUNTERPARTS: [(&str, &str); 5] = [
    ("log.dir", "data.dir"),
    ("log.dirs", "data.dir"),
    ("ssl.keystore.location", "tls.cert"),
    ("ssl.truststore.location", "tls.client.ca"),
    ("broker.id", "node.id"),
];

/// Someone who follows a wrong hint to one of these could lose records.
const NEVER_SUGGESTED: [&str; 3] = ["retention", "cleanup.policy", "unclean"];

#[derive(Clone, Copy)]
enum Target {
    Broker(&'static Key<Settings>),
    TopicDefault(&'static Key<TopicConfig>),
}

/// One accepted name of a key.
#[derive(Clone, Copy)]
pub(super) struct Name {
    pub spelling: &'static str,
    /// What a value under this name is multiplied by.
    pub scale: i64,
    target: Target,
}

impl Name {
    /// Ignores letter case, and takes `_` and `-` for dots, so that flags and variables match too.
    pub fn find(text: &str) -> Result<Self, ConfigError> {
        let wanted = normalise(text);
        Self::all()
            .find(|name| name.spelling == wanted)
            .ok_or_else(|| unknown("setting", text, Self::all().map(|name| name.spelling)))
    }

    fn all() -> impl Iterator<Item = Self> {
        let broker = (BROKER_KEYS.iter()).map(|k| ([k.name, k.broker_name], Target::Broker(k)));
        let topic = (TOPIC_KEYS.iter()).map(|k| ([k.name, k.broker_name], Target::TopicDefault(k)));
        broker.chain(topic).flat_map(|(names, target)| {
            let coarse = (COARSE_NAMES.into_iter())
                .filter(move |(_, key, _)| *key == names[0])
                .map(|(spelling, _, scale)| (spelling, scale));
            (names.map(|spelling| (spelling, 1)).into_iter())
                .chain(coarse)
                .map(move |(spelling, scale)| Self {
                    spelling,
                    scale,
                    target,
                })
        })
    }

    /// The key's own name, shared by all its spellings.
    pub fn key(self) -> &'static str {
        match self.target {
            Target::Broker(key) => key.name,
            Target::TopicDefault(key) => key.name,
        }
    }

    pub fn set(self, settings: &mut Settings, text: &str) -> Result<(), ConfigError> {
        let invalid = |why| ConfigError::invalid(self.spelling, text, why);
        let scaled = self.scaled(text).map_err(invalid)?;
        match self.target {
            Target::Broker(key) => (key.set)(settings, &scaled),
            Target::TopicDefault(key) => (key.set)(&mut settings.topic_defaults, &scaled),
        }
        .map_err(invalid)?;
        settings.given.insert(self.key());
        Ok(())
    }

    fn scaled(self, text: &str) -> Result<String, String> {
        if self.scale == 1 || parse_time_us(text).is_some() {
            return Ok(text.to_owned());
        }
        let count: i64 = Integer(-1, i32::MAX.into()).parse(text)?;
        // -1 means "never" in every unit.
        Ok((count * self.scale).max(-1).to_string())
    }
}

pub(super) fn unknown_topic_key(text: &str) -> ConfigError {
    let names = TOPIC_KEYS.iter().map(|key| key.name);
    unknown("topic setting", text, names)
}

/// For a name that is not exactly the broker name of a topic default.
pub(super) fn not_dynamic(text: &str) -> ConfigError {
    let refusal = format!("{} cannot be altered while the broker runs", quoted(text));
    match Name::find(text).map(|name| name.target) {
        Ok(Target::Broker(_)) => ConfigError(format!("{refusal}; set it at start-up")),
        Ok(Target::TopicDefault(key)) => ConfigError(format!("{refusal}; use {}", key.broker_name)),
        Err(unknown) => match kafka::otherwise(text, "") {
            Some(_) => ConfigError(format!("{} is a setting that only Kafka has", quoted(text))),
            None => unknown,
        },
    }
}

fn normalise(text: &str) -> String {
    (text.trim().chars().take(QUOTED_CHARS_MAX))
        .map(|c| match c {
            '_' | '-' => '.',
            _ => c.to_ascii_lowercase(),
        })
        .collect()
}

pub(super) fn unknown(
    what: &str,
    text: &str,
    names: impl Iterator<Item = &'static str>,
) -> ConfigError {
    let wanted = normalise(text);
    let similarity = |name: &str| {
        if COUNTERPARTS.contains(&(&wanted, name)) {
            return 1.0;
        }
        strsim::normalized_damerau_levenshtein(&wanted, name)
    };
    let nearest = (names.map(|name| (similarity(name), name))).max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = match nearest {
        Some((_, name)) if NEVER_SUGGESTED.iter().any(|it| name.contains(it)) => String::new(),
        Some((0.7.., name)) => format!("; did you mean {name}?"),
        Some((_, name)) => format!("; the nearest is {name}"),
        None => String::new(),
    };
    ConfigError(format!("unknown {what} {}{hint}", quoted(text)))
}
