//! The levels that decide a topic's settings, and changes to them while the broker runs.
//!
//! In order of precedence: the topic's overrides, this broker's dynamic defaults, the cluster's,
//! and the static settings. Keys must be spelled exactly, because they are stored and compared as
//! given.

use std::collections::BTreeMap;

use super::dynamic;
use super::format::{Boolean, Format, Label, list_items};
use super::keys::TOPIC_KEYS;
use super::table::Key;
use super::time::millis;
use super::{ConfigError, Kind, Overrides, Settings, TopicConfig, names};

/// Values are stored as they were given.
const VALUE_BYTES_MAX: usize = 256;
/// A list of replicas grows with its topic, up to the longest text that Kafka's protocol has.
const LIST_BYTES_MAX: usize = i16::MAX as usize;

const TIMESTAMP_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
/// Kafka 3's topics carry these, and MirrorMaker copies them. Only the last has an effect.
pub(super) const DROPPED_KEYS: [&str; 3] = [
    "message.format.version",
    "message.downconversion.enable",
    TIMESTAMP_DIFFERENCE,
];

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

/// What a topic inherits. `cluster` and `broker` hold topic defaults under their broker names,
/// and the broker's dynamic settings.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub settings: &'a Settings,
    pub cluster: &'a Overrides,
    pub broker: &'a Overrides,
}

/// Whether a node of the first release would fail to read this stored setting.
pub(crate) fn is_new_in_metadata_v2(name: &str, value: &str) -> bool {
    const PARTS: [&str; 12] = [
        "index.interval",
        "local.retention",
        "remote.copy",
        "remote.log.copy",
        "remote.log.delete",
        "errors.",
        "max.decompressed",
        "gzip.level",
        "lz4.level",
        "zstd.level",
        "max.connection",
        "replica.rebalance",
    ];
    let is_small = || super::parse_size(value).is_some_and(|it| it < 1 << 20);
    PARTS.iter().any(|it| name.contains(it))
        || DROPPED_KEYS.contains(&name)
        || (name.starts_with("remote.") && Boolean.read(value) == Some(true))
        || (name.ends_with("preallocate") && Boolean.read(value) == Some(true))
        || (["segment.index.bytes", "log.index.size.max.bytes"].contains(&name) && is_small())
}

pub(super) type FindKey<T> = fn(&str) -> Result<&'static Key<T>, ConfigError>;

fn topic_key(name: &str) -> Result<&'static Key<TopicConfig>, ConfigError> {
    let key = TOPIC_KEYS.iter().find(|key| key.name == name);
    key.ok_or_else(|| names::unknown_topic_key(name))
}

/// One spelling for all values that mean the same. What is not understood here stays as it is.
pub(crate) fn canonical_topic_value(name: &str, text: &str) -> String {
    let mut config = TopicConfig::default();
    let key = TOPIC_KEYS
        .iter()
        .find(|key| key.name == name && (key.set)(&mut config, text).is_ok());
    key.and_then(|key| (key.get)(&config))
        .unwrap_or_else(|| text.to_owned())
}

fn default_key(name: &str) -> Result<&'static Key<TopicConfig>, ConfigError> {
    let key = TOPIC_KEYS.iter().find(|key| key.broker_name == name);
    key.ok_or_else(|| names::not_dynamic(name))
}

pub(super) fn apply<'a, T: 'static>(
    config: &mut T,
    level: impl IntoIterator<Item = (&'a String, &'a String)>,
    find: FindKey<T>,
) -> Result<(), ConfigError> {
    level.into_iter().try_for_each(|(name, text)| {
        let key = find(name)?;
        let bytes_max = match (key.kind)() == Kind::List || name.ends_with(".overrides") {
            true if !name.ends_with("cleanup.policy") => LIST_BYTES_MAX,
            _ => VALUE_BYTES_MAX,
        };
        let outcome = match text.len() <= bytes_max {
            true => (key.set)(config, text),
            false => Err(format!("expected at most {bytes_max} bytes")),
        };
        outcome.map_err(|why| ConfigError::invalid(name, text, why))
    })
}

fn apply_to_topic(config: &mut TopicConfig, overrides: &Overrides) -> Result<(), ConfigError> {
    let is_dropped = |it: &(&String, _)| DROPPED_KEYS.contains(&&it.0[..]);
    for (name, text) in overrides.iter().filter(is_dropped) {
        let outcome = match &name[..] {
            // As in Kafka 3, the two settings that replaced it win.
            TIMESTAMP_DIFFERENCE => millis(0, i64::MAX).parse(text).map(|most| {
                (
                    config.timestamp_before_max_ms,
                    config.timestamp_after_max_ms,
                ) = (most, most);
            }),
            _ => Label.parse(text).map(drop),
        };
        outcome.map_err(|why| ConfigError::invalid(name, text, why))?;
    }
    apply(
        config,
        overrides.iter().filter(|it| !is_dropped(it)),
        topic_key,
    )
}

fn apply_defaults(config: &mut TopicConfig, level: &Overrides) -> Result<(), ConfigError> {
    apply(
        config,
        level
            .iter()
            .filter(|it| !dynamic::KEYS.contains(&&it.0[..])),
        default_key,
    )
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
        apply_to_topic(&mut config, overrides)?;
        config.check()?;
        Ok(config)
    }

    /// Resolves stored overrides. Levels that were each valid can have conflicting compaction lags,
    /// and then the minimum lag wins.
    pub(crate) fn in_force(&self, overrides: &Overrides) -> Result<TopicConfig, ConfigError> {
        let mut config = self.inherited()?;
        apply_to_topic(&mut config, overrides)?;
        config.max_compaction_lag_ms = config
            .max_compaction_lag_ms
            .max(config.min_compaction_lag_ms);
        Ok(config)
    }

    /// The cluster's defaults that give a node without settings of its own the same topics.
    pub(crate) fn flattened(&self) -> Overrides {
        let keys = TOPIC_KEYS
            .iter()
            .filter(|key| self.settings.given.contains(key.name));
        let own = keys.filter_map(|key| {
            Some((
                key.broker_name.to_owned(),
                (key.get)(&self.settings.topic_defaults)
                    .filter(|it| (key.set)(&mut TopicConfig::default(), it).is_ok())?,
            ))
        });
        own.chain(self.cluster.clone())
            .chain(self.broker.clone())
            .collect()
    }

    fn inherited(&self) -> Result<TopicConfig, ConfigError> {
        let mut config = self.settings.topic_defaults.clone();
        apply_defaults(&mut config, self.cluster)?;
        apply_defaults(&mut config, self.broker)?;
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
        apply_defaults(&mut inherited, &altered)?;
        dynamic::apply_level(&mut Settings::default(), &altered)?;
        Ok(altered)
    }
}

impl Alteration {
    pub(super) fn applied_to<T: 'static>(
        &self,
        level: &Overrides,
        inherited: &T,
        find: FindKey<T>,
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

/// The items of `list` in their order, without repeats and without those of `except`. Letter case
/// does not count.
pub(super) fn normalise_list(list: &str, except: &str) -> String {
    let mut seen: std::collections::BTreeSet<_> =
        list_items(except).map(str::to_ascii_lowercase).collect();
    Vec::from_iter(list_items(list).filter(|item| seen.insert(item.to_ascii_lowercase()))).join(",")
}
