//! Settings as DescribeConfigs reports them: every key, with its value and where that came from.

use super::keys::{BROKER_KEYS, TOPIC_KEYS};
use super::layers::{DROPPED_KEYS, normalise_list};
use super::names::COARSE_NAMES;
use super::table::Key;
use super::{Layers, Overrides, Settings, TopicConfig, dynamic};

/// Kafka's `ConfigSource`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    /// Altered at run time, for this broker.
    DynamicBroker = 2,
    /// Altered at run time, for every broker.
    DynamicCluster = 3,
    /// The broker's flags, variables or config file.
    Broker = 4,
    Default = 5,
    Logger = 6,
    ClientMetrics = 7,
    Group = 8,
}

impl Source {
    pub fn code(self) -> i8 {
        self as i8
    }
}

/// Kafka's `ConfigType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

impl Kind {
    pub fn code(self) -> i8 {
        self as i8
    }
}

type Synonym = (&'static str, Option<String>, Source);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
    pub kind: Kind,
    pub help: &'static str,
    /// Whether it can be altered while the broker runs.
    pub is_dynamic: bool,
    /// Each level that sets a value, in order of precedence, ending with the default.
    pub synonyms: Vec<Synonym>,
}

/// What `auto` and the like have come to on this broker.
pub(crate) struct InEffect {
    pub(crate) nodes: usize,
    pub(crate) offsets_partitions: usize,
    pub(crate) transactions_partitions: usize,
    /// For each Kafka listener.
    pub(crate) advertised: Vec<super::HostPort>,
}

impl Described {
    pub(super) fn new(
        name: &'static str,
        value: Option<String>,
        source: Source,
        help: &'static str,
    ) -> Self {
        let synonyms = vec![(name, value.clone(), source)];
        Self {
            name,
            value,
            source,
            kind: Kind::String,
            help,
            is_dynamic: false,
            synonyms,
        }
    }

    /// Applies a level of higher precedence, if it has a valid value under `name`.
    pub(super) fn overlay<T: Default>(
        &mut self,
        key: &Key<T>,
        name: &'static str,
        level: &Overrides,
        source: Source,
    ) {
        let Some(text) = level.get(name) else { return };
        let mut config = T::default();
        if (key.set)(&mut config, text).is_ok() {
            self.value = match self.kind {
                // Kafka keeps the order that a list was given in.
                Kind::List if key.name == "cleanup.policy" => {
                    Some(normalise_list(&text.to_ascii_lowercase(), ""))
                }
                Kind::List => Some(normalise_list(text, "")),
                _ => (key.get)(&config),
            };
            self.source = source;
            self.synonyms.insert(0, (name, self.value.clone(), source));
        }
    }
}

impl Layers<'_> {
    /// Topic defaults appear under their broker names, as in Kafka.
    pub fn describe_broker(&self) -> Vec<Described> {
        let defaults = Settings::default();
        let own = BROKER_KEYS.iter().map(|key| {
            let mut described = self.at_start_up(key, self.settings, &defaults);
            described.is_dynamic = dynamic::KEYS.contains(&key.name);
            described.overlay(key, key.name, self.cluster, Source::DynamicCluster);
            described.overlay(key, key.name, self.broker, Source::DynamicBroker);
            described
        });
        let for_topics =
            (TOPIC_KEYS.iter()).map(|key| self.topic_default(key, &defaults.topic_defaults));
        own.chain(for_topics).collect()
    }

    /// As [`Self::describe_broker`], with what tools look for in Kafka's answer.
    pub(crate) fn describe_in_effect(&self, in_effect: &InEffect) -> Vec<Described> {
        let (mut all, settings) = (self.describe_broker(), self.settings);
        let replicas =
            usize::try_from(settings.default_replication_factor).unwrap_or(in_effect.nodes.min(3));
        let listeners = settings.kafka_listeners();
        let by_listener = |separator: &str, values: Vec<String>| {
            let names = listeners
                .iter()
                .map(|it| it.name.clone().unwrap_or(it.security.name()));
            Vec::from_iter(
                names
                    .zip(values)
                    .map(|(name, value)| name + separator + &value),
            )
            .join(",")
        };
        for it in &mut all {
            it.value = Some(match (it.name, &it.value) {
                ("listeners", _) => by_listener(
                    "://",
                    listeners.iter().map(|it| it.listen.to_string()).collect(),
                ),
                ("advertised.listeners", _) => by_listener(
                    "://",
                    in_effect
                        .advertised
                        .iter()
                        .map(ToString::to_string)
                        .collect(),
                ),
                ("listener.security.protocol.map", _) => {
                    by_listener(":", listeners.iter().map(|it| it.security.name()).collect())
                }
                ("default.replication.factor", _) => replicas.to_string(),
                ("min.insync.replicas", None) => (replicas / 2 + 1).to_string(),
                ("offsets.topic.num.partitions", None) => in_effect.offsets_partitions.to_string(),
                ("transaction.state.log.num.partitions", None) => {
                    in_effect.transactions_partitions.to_string()
                }
                _ => continue,
            });
        }
        // An alias is never reported as altered, since it cannot be.
        let alias = |(name, of): (_, &str), kind, value: Option<String>| {
            let is_set = all
                .iter()
                .any(|it| it.name == of && it.source != Source::Default);
            let source = if is_set {
                Source::Broker
            } else {
                Source::Default
            };
            Described {
                kind,
                ..Described::new(name, value, source, "Kafka's name for a value in effect.")
            }
        };
        let dir = std::path::absolute(&settings.data_dir)
            .ok()
            .map(|it| it.display().to_string());
        let mut aliases = vec![
            alias(
                ("broker.id", "node.id"),
                Kind::Int,
                Some(settings.node_id.to_string()),
            ),
            alias(
                ("broker.session.timeout.ms", "node.timeout.ms"),
                Kind::Int,
                Some(settings.node_timeout.as_millis().to_string()),
            ),
            alias(("log.dir", "data.dir"), Kind::List, dir.clone()),
            alias(("log.dirs", "data.dir"), Kind::List, dir),
            alias(
                ("process.roles", ""),
                Kind::List,
                Some("broker,controller".to_owned()),
            ),
        ];
        for (name, key, unit_ms) in COARSE_NAMES {
            let exact = TOPIC_KEYS
                .iter()
                .find(|it| it.name == key)
                .map(|it| it.broker_name);
            let value = all
                .iter()
                .find(|it| Some(it.name) == exact)
                .and_then(|it| it.value.as_ref()?.parse().ok());
            let units =
                value.map(|ms: i64| ms.div_euclid(unit_ms).min(i32::MAX.into()).to_string());
            aliases.push(alias((name, exact.unwrap_or(key)), Kind::Int, units));
        }
        all.extend(aliases);
        all
    }

    /// Only the cluster-wide dynamic settings.
    pub fn describe_cluster(&self) -> Vec<Described> {
        let mut all = Layers {
            cluster: self.cluster,
            ..self.settings.layers()
        }
        .describe_broker();
        all.retain(|setting| setting.source == Source::DynamicCluster);
        all.iter_mut()
            .for_each(|setting| setting.synonyms.truncate(1));
        all
    }

    /// An override that [`Self::topic_config`] would refuse is left out.
    pub fn describe_topic(&self, overrides: &Overrides, replicas: usize) -> Vec<Described> {
        let defaults = TopicConfig::default();
        let majority = TopicConfig {
            min_insync_replicas: Some(replicas / 2 + 1),
            ..defaults.clone()
        };
        let describe = |key: &Key<TopicConfig>| {
            let mut described = self.topic_default(key, &defaults);
            described.name = key.name;
            described.overlay(key, key.name, overrides, Source::Topic);
            // For a topic, `auto` resolves to a number.
            let levels = described.synonyms.iter_mut().map(|(_, value, _)| value);
            for auto in levels
                .chain([&mut described.value])
                .filter(|value| value.is_none())
            {
                *auto = (key.get)(&majority);
            }
            described
        };
        let dropped = DROPPED_KEYS.into_iter().filter_map(|name| {
            let help = "A setting of Kafka 3, which is kept for MirrorMaker.";
            let value = Some(overrides.get(name)?.clone());
            Some(Described {
                is_dynamic: true,
                ..Described::new(name, value, Source::Topic, help)
            })
        });
        TOPIC_KEYS.iter().map(describe).chain(dropped).collect()
    }

    fn topic_default(&self, key: &Key<TopicConfig>, defaults: &TopicConfig) -> Described {
        let mut described = self.at_start_up(key, &self.settings.topic_defaults, defaults);
        described.is_dynamic = true;
        described.overlay(key, key.broker_name, self.cluster, Source::DynamicCluster);
        described.overlay(key, key.broker_name, self.broker, Source::DynamicBroker);
        described
    }

    fn at_start_up<T>(&self, key: &Key<T>, values: &T, defaults: &T) -> Described {
        let value = (key.get)(values);
        let mut synonyms = vec![(key.broker_name, (key.get)(defaults), Source::Default)];
        if self.settings.given.contains(key.name) {
            synonyms.insert(0, (key.broker_name, value.clone(), Source::Broker));
        }
        Described {
            name: key.broker_name,
            value,
            source: synonyms[0].2,
            kind: (key.kind)(),
            help: key.help,
            is_dynamic: false,
            synonyms,
        }
    }
}
