//! The levels that decide a topic's settings, and changes to them while the broker runs.
//!
//! In order of precedence: the topic's overrides, this broker's dynamic defaults, the cluster's,
//! and the static settings. Keys must be spelled exactly, because they are stored and compared as
//! given.

use std::collections::BTreeMap;

use super::format::list_items;
use super::keys::TOPIC_KEYS;
use super::table::Key;
use super::{ConfigError, Kind, Overrides, Settings, TopicConfig, names};

/// Values are stored as they were given.
const VALUE_BYTES_MAX: usize = 256;
/// A list of replicas grows with its topic, up to the longest text that Kafka's protocol has.
const REPLICAS_BYTES_MAX: usize = i16::MAX as usize;

static NOTHING: Overrides = Overrides::new();

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds items to a list.
    Append(String),
    Subtract(String),
}

#[derive(Clone, Debug, Default)]
pub struct Alteration {
    /// Whether keys without an edit are unset.
    pub replaces_all: bool,
    pub edits: BTreeMap<String, Edit>,
}

/// What a topic inherits. `cluster` and `broker` hold topic defaults under their broker names.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub settings: &'a Settings,
    pub cluster: &'a Overrides,
    pub broker: &'a Overrides,
}

type FindKey = fn(&str) -> Result<&'static Key<TopicConfig>, ConfigError>;

fn topic_key(name: &str) -> Result<&'static Key<TopicConfig>, ConfigError> {
    let key = TOPIC_KEYS.iter().find(|key| key.name == name);
    key.ok_or_else(|| names::unknown_topic_key(name))
}

fn default_key(name: &str) -> Result<&'static Key<TopicConfig>, ConfigError> {
    let key = TOPIC_KEYS.iter().find(|key| key.broker_name == name);
    key.ok_or_else(|| names::not_dynamic(name))
}

fn apply(config: &mut TopicConfig, level: &Overrides, find: FindKey) -> Result<(), ConfigError> {
    level.iter().try_for_each(|(name, text)| {
        let key = find(name)?;
        let bytes_max = match name.ends_with(".throttled.replicas") {
            true => REPLICAS_BYTES_MAX,
            false => VALUE_BYTES_MAX,
        };
        let outcome = match text.len() <= bytes_max {
            true => (key.set)(config, text),
            false => Err(format!("expected at most {bytes_max} bytes")),
        };
        outcome.map_err(|why| ConfigError::invalid(name, text, why))
    })
}

impl Settings {
    /// The layers with no dynamic settings.
    pub fn layers(&self) -> Layers<'_> {
        Layers {
            settings: self,
            cluster: &NOTHING,
            broker: &NOTHING,
        }
    }
}

impl Layers<'_> {
    pub fn topic_config(&self, overrides: &Overrides) -> Result<TopicConfig, ConfigError> {
        let mut config = self.inherited()?;
        apply(&mut config, overrides, topic_key)?;
        config.check()?;
        Ok(config)
    }

    /// Resolves stored overrides. Levels that were each valid can have conflicting compaction lags,
    /// and then the minimum lag wins.
    pub(crate) fn in_force(&self, overrides: &Overrides) -> Result<TopicConfig, ConfigError> {
        let mut config = self.inherited()?;
        apply(&mut config, overrides, topic_key)?;
        config.max_compaction_lag_ms = config
            .max_compaction_lag_ms
            .max(config.min_compaction_lag_ms);
        Ok(config)
    }

    fn inherited(&self) -> Result<TopicConfig, ConfigError> {
        let mut config = self.settings.topic_defaults.clone();
        apply(&mut config, self.cluster, default_key)?;
        apply(&mut config, self.broker, default_key)?;
        Ok(config)
    }

    /// The topic's overrides after `alteration`, validated.
    pub fn alter_topic(
        &self,
        overrides: &Overrides,
        alteration: &Alteration,
    ) -> Result<Overrides, ConfigError> {
        let altered = alteration.applied_to(overrides, &self.inherited()?, topic_key)?;
        self.topic_config(&altered)?;
        Ok(altered)
    }

    /// Alters `level`, a set of defaults that takes precedence over these layers. Each value in the
    /// result is valid by itself.
    pub fn alter_defaults(
        &self,
        level: &Overrides,
        alteration: &Alteration,
    ) -> Result<Overrides, ConfigError> {
        let mut inherited = self.inherited()?;
        let altered = alteration.applied_to(level, &inherited, default_key)?;
        apply(&mut inherited, &altered, default_key)?;
        Ok(altered)
    }
}

impl Alteration {
    fn applied_to(
        &self,
        level: &Overrides,
        inherited: &TopicConfig,
        find: FindKey,
    ) -> Result<Overrides, ConfigError> {
        let mut altered = if self.replaces_all {
            Overrides::new()
        } else {
            level.clone()
        };
        for (name, edit) in &self.edits {
            let before = altered.remove(name);
            let list = || match find(name)? {
                key if (key.kind)() == Kind::List => {
                    Ok(before.or_else(|| (key.get)(inherited)).unwrap_or_default())
                }
                _ => Err(ConfigError(format!(
                    "{name} is not a list, so it can only be set or deleted"
                ))),
            };
            let after = match edit {
                Edit::Delete => continue,
                Edit::Set(text) => text.clone(),
                Edit::Append(items) => normalise_list(&format!("{},{items}", list()?), ""),
                Edit::Subtract(items) => normalise_list(&list()?, items),
            };
            altered.insert(name.clone(), after);
        }
        Ok(altered)
    }
}

/// The items of `list` in their order, in lower case, without repeats and without those of `except`.
pub(super) fn normalise_list(list: &str, except: &str) -> String {
    let mut seen: std::collections::BTreeSet<_> =
        list_items(except).map(str::to_ascii_lowercase).collect();
    let items = list_items(list).map(str::to_ascii_lowercase);
    Vec::from_iter(items.filter(|item| seen.insert(item.clone()))).join(",")
}
