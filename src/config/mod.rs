//! Broker and topic settings.
//!
//! [`keys`] declares each setting once: name, format, default and help. Parsing,
//! DescribeConfigs and the check on `docs/configuration.md` all read that table.
//! A [`Settings`] that [`load`] returns is within every range stated there.

mod address;
mod describe;
mod dynamic;
mod error;
pub mod file;
mod format;
mod kafka;
mod keys;
mod layers;
mod listeners;
mod lists;
mod load;
pub(crate) mod loggers;
mod names;
mod principal_rules;
mod profile;
mod quantity;
mod remote;
mod resources;
mod share;
mod size;
mod table;
#[cfg(test)]
mod tests;
pub mod text;
mod time;
mod timing;

use std::collections::BTreeMap;

pub use address::HostPort;
pub(crate) use describe::InEffect;
pub use describe::{Described, Kind, Source};
pub(crate) use dynamic::{ConnectionLimits, RebalanceConfig};
pub use error::ConfigError;
pub(crate) use error::quoted;
pub(crate) use file::{read_properties, read_text};
pub use keys::{CleanupPolicy, ClusterTls, Driver, Durability, Settings, TopicConfig};
pub use layers::{Alteration, Edit, Layers};
pub(crate) use layers::{canonical_topic_value, is_new_in_metadata_v2};
pub(crate) use listeners::Listener;
pub use lists::Throttled;
pub(crate) use load::fuzz;
pub use load::{Loaded, Sources, load};
pub use principal_rules::PrincipalRules;
pub use quantity::Quantity;
pub(crate) use remote::{parse_store_endpoint, parse_store_url};
pub(crate) use resources::{ClientMetricsConfig, GroupConfig, Resource};
pub use share::{AutoOffsetReset, ShareOrdering};
pub use size::parse_size;
pub(crate) use time::parse_time_us;
pub(crate) use timing::Timing;

use crate::wire::batch::Compression;

/// What one level sets: a topic for itself, or a broker or the cluster for all topics.
pub type Overrides = BTreeMap<String, String>;

impl Settings {
    /// Checks the constraints between settings.
    fn check(&self) -> Result<(), ConfigError> {
        ensure_at_most(
            (
                "group.min.session.timeout.ms",
                self.group_session_timeout_min.as_millis(),
            ),
            (
                "group.max.session.timeout.ms",
                self.group_session_timeout_max.as_millis(),
            ),
        )?;
        ensure_at_most(
            (
                "group.consumer.heartbeat.interval.ms",
                self.consumer_heartbeat_interval.as_millis(),
            ),
            (
                "group.consumer.session.timeout.ms",
                self.consumer_session_timeout.as_millis(),
            ),
        )?;
        self.check_cluster()?;
        self.check_security()?;
        self.check_tokens()?;
        self.check_remote()?;
        self.topic_defaults.check()
    }

    fn check_tokens(&self) -> Result<(), ConfigError> {
        let expects = [
            self.token_issuer.is_some(),
            !self.token_audiences.is_empty(),
        ];
        let problem = match self.jwks_url {
            None if expects.contains(&true) => "tokens need sasl.oauthbearer.jwks.endpoint.url",
            None if self.sasl_mechanisms == ["OAUTHBEARER"] => {
                "OAUTHBEARER needs sasl.oauthbearer.jwks.endpoint.url"
            }
            Some(_) if !self.needs_login => {
                "sasl.oauthbearer.jwks.endpoint.url needs auth=sasl (--auth sasl)"
            }
            Some(_) if expects.contains(&false) => {
                "set sasl.oauthbearer.expected.issuer and sasl.oauthbearer.expected.audience, \
                 or a token that was meant for another service would be accepted"
            }
            _ => return Ok(()),
        };
        Err(ConfigError(problem.to_owned()))
    }

    fn check_cluster(&self) -> Result<(), ConfigError> {
        let problem = match &self.cluster_listen {
            None if !self.seeds.is_empty() || self.cluster_advertise.is_some() => {
                "seeds and cluster.advertise need cluster.listen (--cluster-listen)"
            }
            Some(listen)
                if self.seeds.is_empty() && self.cluster_address(listen.port).is_wildcard() =>
            {
                "other nodes cannot connect to a wildcard address; set cluster.advertise, or give \
                 cluster.listen (--cluster-listen) one of this machine's addresses"
            }
            _ => return Ok(()),
        };
        Err(ConfigError(problem.to_owned()))
    }

    /// Whether the node takes its cluster address from the seed that turns out to be itself.
    pub(crate) fn leaves_address_open(&self) -> bool {
        self.cluster_advertise.is_none() && self.cluster_listen.iter().any(HostPort::is_wildcard)
    }

    /// The address that other nodes use once this one listens on `port`, unless a seed overrides
    /// it.
    pub(crate) fn cluster_address(&self, port: u16) -> HostPort {
        let first = self.kafka_listeners().swap_remove(0);
        let for_clients = first.advertise.iter().filter(|it| !it.is_loopback());
        let named = self.cluster_listen.iter().chain(for_clients);
        let source = named.min_by_key(|address| address.is_wildcard());
        self.cluster_advertise.clone().unwrap_or(HostPort {
            host: source.unwrap_or(&first.listen).host.clone(),
            port,
        })
    }
}

impl TopicConfig {
    /// For batches that the broker recompresses. `None` is the codec's default.
    pub(crate) fn compression_level(&self) -> Option<i32> {
        match self.compression? {
            Compression::Gzip => self.gzip_level,
            Compression::Lz4 => Some(self.lz4_level).filter(|level| *level != 9),
            Compression::Zstd => Some(self.zstd_level),
            Compression::None | Compression::Snappy => None,
        }
    }

    fn check(&self) -> Result<(), ConfigError> {
        self.check_remote()?;
        ensure_at_most(
            ("min.compaction.lag.ms", self.min_compaction_lag_ms),
            ("max.compaction.lag.ms", self.max_compaction_lag_ms),
        )
    }
}

fn ensure_at_most<T: PartialOrd + std::fmt::Display>(
    (low_key, low): (&str, T),
    (high_key, high): (&str, T),
) -> Result<(), ConfigError> {
    if low <= high {
        return Ok(());
    }
    Err(ConfigError(format!(
        "{low_key} ({low}) must not exceed {high_key} ({high})"
    )))
}
