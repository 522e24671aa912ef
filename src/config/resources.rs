//! The settings of a group, and of a subscription to client metrics (KIP-714).

use std::time::Duration;

use regex_lite::Regex;

use super::format::{Format, list_items};
use super::keys::INT_MAX;
use super::layers::apply;
use super::lists::Names;
use super::table::{Key, settings};
use super::time::millis;
use super::{
    Alteration, ConfigError, Described, Kind, Overrides, Settings, Source, ensure_at_most, names,
};

/// Something other than a topic or a broker that has stored settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Group(String),
    ClientMetrics(String),
}

settings! {
    pub struct GroupConfig in GROUP_KEYS {
        /// How long a member may go without a heartbeat before it is removed.
        session_timeout: Duration =
            "consumer.session.timeout.ms" | "group.consumer.session.timeout.ms", millis(1, INT_MAX), "45000";
        /// How often the members are told to send a heartbeat.
        heartbeat_interval: Duration =
            "consumer.heartbeat.interval.ms" | "group.consumer.heartbeat.interval.ms", millis(1, INT_MAX), "5000";
    }
}

settings! {
    pub struct ClientMetricsConfig in CLIENT_METRICS_KEYS {
        /// Prefixes of the names of the metrics to send, or `*` for all.
        metrics: Vec<String> = "metrics", Names, "";
        /// How often a client sends them.
        interval_ms: i32 = "interval.ms", millis(100, 3_600_000), "300000";
        /// The clients that send them: those that match every pattern.
        selectors: Vec<Selector> = "match", Selectors, "";
    }
}

/// One of [`ClientMetricsConfig::PROPERTIES`] by its position, and what it must match as a whole.
pub struct Selector(usize, String, Regex);

struct Selectors;

impl Format<Vec<Selector>> for Selectors {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn accepts(&self) -> String {
        format!(
            "a list of NAME=REGEX, with names among {}",
            ClientMetricsConfig::PROPERTIES.join(", ")
        )
    }

    fn read(&self, text: &str) -> Option<Vec<Selector>> {
        let selector = |item: &str| {
            let (name, pattern) = item.split_once('=')?;
            let property = ClientMetricsConfig::PROPERTIES
                .iter()
                .position(|it| *it == name.trim())?;
            Some(Selector(
                property,
                item.to_owned(),
                super::principal_rules::whole_match(pattern.trim())?,
            ))
        };
        let is_short = list_items(text).count() <= ClientMetricsConfig::PROPERTIES.len();
        is_short.then(|| list_items(text).map(selector).collect())?
    }

    fn show(&self, selectors: &Vec<Selector>) -> Option<String> {
        Some(Vec::from_iter(selectors.iter().map(|it| &it.1[..])).join(","))
    }
}

fn find<T>(keys: &'static [Key<T>], name: &str) -> Result<&'static Key<T>, ConfigError> {
    let key = keys.iter().find(|key| key.name == name);
    key.ok_or_else(|| names::unknown("setting", name, keys.iter().map(|it| it.name)))
}

impl GroupConfig {
    /// The controller has checked the `overrides`.
    pub(crate) fn of(settings: &Settings, overrides: Option<&Overrides>) -> Self {
        let mut config = Self {
            session_timeout: settings.consumer_session_timeout,
            heartbeat_interval: settings.consumer_heartbeat_interval,
        };
        let _ = apply(&mut config, overrides.into_iter().flatten(), |it| {
            find(GROUP_KEYS, it)
        });
        config
    }

    fn check(settings: &Settings, overrides: &Overrides) -> Result<(), ConfigError> {
        let mut config = Self::of(settings, None);
        apply(&mut config, overrides, |it| find(GROUP_KEYS, it))?;
        let values = [
            (
                "session.timeout.ms",
                [
                    settings.consumer_session_timeout_min,
                    config.session_timeout,
                    settings.consumer_session_timeout_max,
                ],
            ),
            (
                "heartbeat.interval.ms",
                [
                    settings.consumer_heartbeat_interval_min,
                    config.heartbeat_interval,
                    settings.consumer_heartbeat_interval_max,
                ],
            ),
        ];
        for (end, times) in values {
            let ([min, own, max], name) =
                (times.map(|it| it.as_millis()), format!("consumer.{end}"));
            if overrides.contains_key(&name) {
                ensure_at_most((&format!("group.consumer.min.{end}"), min), (&name, own))?;
                ensure_at_most((&name, own), (&format!("group.consumer.max.{end}"), max))?;
            }
        }
        ensure_at_most(
            (
                "consumer.heartbeat.interval.ms",
                config.heartbeat_interval.as_millis(),
            ),
            (
                "consumer.session.timeout.ms",
                config.session_timeout.as_millis(),
            ),
        )
    }
}

impl ClientMetricsConfig {
    pub(crate) const PROPERTIES: [&str; 6] = [
        "client_instance_id",
        "client_id",
        "client_software_name",
        "client_software_version",
        "client_source_address",
        "client_source_port",
    ];

    pub(crate) fn of(overrides: &Overrides) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        apply(&mut config, overrides, |it| find(CLIENT_METRICS_KEYS, it)).map(|()| config)
    }

    pub(crate) fn selects(&self, client: &[String; Self::PROPERTIES.len()]) -> bool {
        self.selectors.iter().all(|it| it.2.is_match(&client[it.0]))
    }
}

fn describe<T: Default>(
    keys: &[Key<T>],
    inherited: &T,
    overrides: &Overrides,
    source: Source,
) -> Vec<Described> {
    let describe = |key: &Key<T>| {
        let value = (key.get)(inherited);
        let from = if value == (key.get)(&T::default()) {
            Source::Default
        } else {
            Source::Broker
        };
        let mut described = Described::new(key.broker_name, value, from, key.help);
        (described.name, described.kind, described.is_dynamic) = (key.name, (key.kind)(), true);
        described.overlay(key, key.name, overrides, source);
        described
    };
    keys.iter().map(describe).collect()
}

impl Resource {
    pub(crate) fn describe(&self, settings: &Settings, overrides: &Overrides) -> Vec<Described> {
        match self {
            Self::Group(_) => describe(
                GROUP_KEYS,
                &GroupConfig::of(settings, None),
                overrides,
                Source::Group,
            ),
            Self::ClientMetrics(_) => describe(
                CLIENT_METRICS_KEYS,
                &Default::default(),
                overrides,
                Source::ClientMetrics,
            ),
        }
    }

    /// The overrides after `alteration`, validated.
    pub(crate) fn alter(
        &self,
        settings: &Settings,
        overrides: &Overrides,
        alteration: &Alteration,
    ) -> Result<Overrides, ConfigError> {
        match self {
            Self::Group(_) => {
                let altered = alteration
                    .applied_to(overrides, &Default::default(), |it| find(GROUP_KEYS, it))?;
                GroupConfig::check(settings, &altered).map(|()| altered)
            }
            Self::ClientMetrics(_) => {
                let altered = alteration.applied_to(overrides, &Default::default(), |it| {
                    find(CLIENT_METRICS_KEYS, it)
                })?;
                ClientMetricsConfig::of(&altered).map(|_| altered)
            }
        }
    }
}
