//! Settings as DescribeConfigs reports them: every key, with its value and where that came from.

use super::keys::{BROKER_KEYS, TOPIC_KEYS};
use super::layers::normalise_list;
use super::table::Key;
use super::{Layers, Overrides, Settings, TopicConfig};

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

impl Described {
    /// Applies a level of higher precedence, if it has a valid value under `name`.
    fn overlay(
        &mut self,
        key: &Key<TopicConfig>,
        name: &'static str,
        level: &Overrides,
        source: Source,
    ) {
        let Some(text) = level.get(name) else { return };
        let mut config = TopicConfig::default();
        if (key.set)(&mut config, text).is_ok() {
            self.value = match self.kind {
                // Kafka keeps the order that a list was given in.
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
        let own = (BROKER_KEYS.iter()).map(|key| self.at_start_up(key, self.settings, &defaults));
        let for_topics =
            (TOPIC_KEYS.iter()).map(|key| self.topic_default(key, &defaults.topic_defaults));
        own.chain(for_topics).collect()
    }

    /// Every group has the broker's settings, without the `group.` prefix.
    pub fn describe_group(&self) -> Vec<Described> {
        let of_groups = |setting: Described| {
            let name = setting.name.strip_prefix("group.")?;
            (name.starts_with("consumer.") && name.ends_with(".ms"))
                .then_some(Described { name, ..setting })
        };
        self.describe_broker()
            .into_iter()
            .filter_map(of_groups)
            .collect()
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
        TOPIC_KEYS.iter().map(describe).collect()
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
