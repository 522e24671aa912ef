//! The settings of a group, and of a subscription to client metrics (KIP-714).

use std::time::Duration;

use regex_lite::Regex;

use super::format::{Boolean, Choice, Format, Integer, Label, Or, list_items};
use super::keys::INT_MAX;
use super::layers::apply;
use super::lists::Names;
use super::share::{AutoOffsetReset, OffsetResets, ShareOrdering};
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
    #[derive(Clone)]
    pub struct GroupConfig in GROUP_KEYS {
        /// How long a member may go without a heartbeat before it is removed.
        session_timeout: Duration =
            "consumer.session.timeout.ms" | "group.consumer.session.timeout.ms", millis(1, INT_MAX), "45000";
        /// How often the members are told to send a heartbeat.
        heartbeat_interval: Duration =
            "consumer.heartbeat.interval.ms" | "group.consumer.heartbeat.interval.ms", millis(1, INT_MAX), "5000";
        /// How long a member of a share group may go without a heartbeat before it is removed.
        share_session_timeout: Duration =
            "share.session.timeout.ms" | "group.share.session.timeout.ms", millis(1, INT_MAX), "45000";
        /// How often the members of a share group are told to send a heartbeat.
        share_heartbeat_interval: Duration =
            "share.heartbeat.interval.ms" | "group.share.heartbeat.interval.ms", millis(1, INT_MAX), "5000";
        /// How long a member may hold a record before it is delivered again.
        share_lock_duration: Duration =
            "share.record.lock.duration.ms" | "group.share.record.lock.duration.ms", millis(1000, 3_600_000), "30000";
        /// How often a record is delivered before the group gives up on it.
        share_delivery_count_max: usize =
            "share.delivery.count.limit" | "group.share.delivery.count.limit", Integer(2, 25), "5";
        /// How many records of one partition the members of a share group may hold together.
        share_locks_max: usize =
            "share.partition.max.record.locks" | "group.share.partition.max.record.locks", Integer(100, 10_000), "2000";
        /// Where a share group starts in a partition that it has never read.
        share_offset_reset: AutoOffsetReset =
            "share.auto.offset.reset", OffsetResets, "latest";
        /// Whether a share group waits for transactions to end, and skips the aborted ones.
        share_reads_committed: bool =
            "share.isolation.level", Choice(&[("read_uncommitted", false), ("read_committed", true)]), "read_uncommitted";
        /// Whether members may renew their locks.
        share_allows_renewal: bool =
            "share.renew.acknowledge.enable", Boolean, "true";
        /// With `key`, a record is not delivered while an earlier one of its key is unsettled.
        share_ordering: ShareOrdering =
            "share.ordering", Choice(&[("none", ShareOrdering::None), ("key", ShareOrdering::Key)]), "none";
        /// How long a record waits before its second delivery. It doubles with each further one.
        share_backoff: Duration =
            "share.retry.backoff.ms", millis(0, INT_MAX), "0";
        /// The most that the backoff grows to.
        share_backoff_max: Duration =
            "share.retry.backoff.max.ms", millis(0, INT_MAX), "60000";
        /// The topic that takes the records that are rejected, or reach the delivery limit.
        dead_letter_topic: Option<String> =
            "errors.deadletterqueue.topic.name", Or("", Label), "";
        /// Whether a dead letter has the key and value of its record.
        copies_dead_letters: bool =
            "errors.deadletterqueue.copy.record.enable", Boolean, "false";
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

/// Parsed once, since every heartbeat needs them.
static DEFAULTS: std::sync::LazyLock<GroupConfig> = std::sync::LazyLock::new(GroupConfig::default);

impl GroupConfig {
    /// The controller has checked the `overrides`.
    pub(crate) fn of(settings: &Settings, overrides: Option<&Overrides>) -> Self {
        let mut config = Self {
            session_timeout: settings.consumer_session_timeout,
            heartbeat_interval: settings.consumer_heartbeat_interval,
            share_session_timeout: settings.share_session_timeout,
            share_heartbeat_interval: settings.share_heartbeat_interval,
            share_lock_duration: settings.share_lock_duration,
            share_delivery_count_max: settings.share_delivery_count_max,
            share_locks_max: settings.share_locks_max,
            ..DEFAULTS.clone()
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
                "consumer",
                "session.timeout.ms",
                [
                    settings.consumer_session_timeout_min,
                    config.session_timeout,
                    settings.consumer_session_timeout_max,
                ]
                .map(|it| it.as_millis()),
            ),
            (
                "consumer",
                "heartbeat.interval.ms",
                [
                    settings.consumer_heartbeat_interval_min,
                    config.heartbeat_interval,
                    settings.consumer_heartbeat_interval_max,
                ]
                .map(|it| it.as_millis()),
            ),
            (
                "share",
                "session.timeout.ms",
                [
                    settings.share_session_timeout_least,
                    config.share_session_timeout,
                    settings.share_session_timeout_most,
                ]
                .map(|it| it.as_millis()),
            ),
            (
                "share",
                "heartbeat.interval.ms",
                [
                    settings.share_heartbeat_interval_least,
                    config.share_heartbeat_interval,
                    settings.share_heartbeat_interval_most,
                ]
                .map(|it| it.as_millis()),
            ),
            (
                "share",
                "record.lock.duration.ms",
                [
                    settings.share_lock_duration_least,
                    config.share_lock_duration,
                    settings.share_lock_duration_most,
                ]
                .map(|it| it.as_millis()),
            ),
            (
                "share",
                "delivery.count.limit",
                [
                    settings.share_delivery_count_max_least,
                    config.share_delivery_count_max,
                    settings.share_delivery_count_max_most,
                ]
                .map(|it| it as u128),
            ),
            (
                "share",
                "partition.max.record.locks",
                [
                    settings.share_locks_max_least,
                    config.share_locks_max,
                    settings.share_locks_max_most,
                ]
                .map(|it| it as u128),
            ),
        ];
        for (kind, end, [min, own, max]) in values {
            let name = format!("{kind}.{end}");
            if overrides.contains_key(&name) {
                ensure_at_most((&format!("group.{kind}.min.{end}"), min), (&name, own))?;
                ensure_at_most((&name, own), (&format!("group.{kind}.max.{end}"), max))?;
            }
        }
        for (kind, interval, timeout) in [
            (
                "consumer",
                config.heartbeat_interval,
                config.session_timeout,
            ),
            (
                "share",
                config.share_heartbeat_interval,
                config.share_session_timeout,
            ),
        ] {
            ensure_at_most(
                (
                    &format!("{kind}.heartbeat.interval.ms"),
                    interval.as_millis(),
                ),
                (&format!("{kind}.session.timeout.ms"), timeout.as_millis()),
            )?;
        }
        config.dead_letter_topic.map_or(Ok(()), |name| {
            super::share::check_dead_letter_topic(settings, &name)
        })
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
