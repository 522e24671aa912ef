//! Settings as DescribeConfigs reports them: every key, with its value and where that came from.

use super::keys::{BROKER_KEYS, TOPIC_KEYS};
use super::table::Key;
use super::{Overrides, Settings, TopicConfig};

/// Kafka's `ConfigSource`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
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
    /// Each level that gives the setting a value, strongest first, ending with the default.
    pub synonyms: Vec<Synonym>,
}

impl Settings {
    /// Topic defaults appear under their broker names, as in Kafka.
    pub fn describe_broker(&self) -> Vec<Described> {
        let defaults = Self::default();
        let own = (BROKER_KEYS.iter()).map(|key| self.broker_level(key, self, &defaults));
        let for_topics = (TOPIC_KEYS.iter())
            .map(|key| self.broker_level(key, &self.topic_defaults, &defaults.topic_defaults));
        own.chain(for_topics).collect()
    }

    /// An override that [`Self::topic_config`] would refuse is left out.
    pub fn describe_topic(&self, overrides: &Overrides, replicas: usize) -> Vec<Described> {
        let resolved = |mut config: TopicConfig| {
            config.min_insync_replicas.get_or_insert(replicas / 2 + 1);
            config
        };
        let inherited = resolved(self.topic_defaults.clone());
        let defaults = resolved(TopicConfig::default());
        let describe = |key: &Key<TopicConfig>| {
            let mut described = self.broker_level(key, &inherited, &defaults);
            described.name = key.name;
            let mut own = inherited.clone();
            if (overrides.get(key.name)).is_some_and(|text| (key.set)(&mut own, text).is_ok()) {
                described.value = (key.get)(&resolved(own));
                described.source = Source::Topic;
                let synonym = (key.name, described.value.clone(), Source::Topic);
                described.synonyms.insert(0, synonym);
            }
            described
        };
        TOPIC_KEYS.iter().map(describe).collect()
    }

    fn broker_level<T>(&self, key: &Key<T>, values: &T, defaults: &T) -> Described {
        let value = (key.get)(values);
        let mut synonyms = vec![(key.broker_name, (key.get)(defaults), Source::Default)];
        if self.given.contains(key.name) {
            synonyms.insert(0, (key.broker_name, value.clone(), Source::Broker));
        }
        Described {
            name: key.broker_name,
            value,
            source: synonyms[0].2,
            kind: (key.kind)(),
            help: key.help,
            synonyms,
        }
    }
}
