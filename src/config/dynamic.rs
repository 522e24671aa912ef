//! The broker's own settings that can be altered while it runs: its limits on connections, and the
//! balancer's.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::keys::BROKER_KEYS;
use super::{ConfigError, Layers, Overrides, Settings, layers, names};

pub(super) const KEYS: [&str; 8] = [
    "auto.replica.rebalance.enable",
    "replica.rebalance.interval.ms",
    "replica.rebalance.node.timeout.ms",
    "replica.rebalance.throttled.rate",
    "max.connections",
    "max.connections.per.ip",
    "max.connections.per.ip.overrides",
    "max.connection.creation.rate",
];

pub(crate) struct ConnectionLimits {
    pub(crate) total: usize,
    per_address: usize,
    by_address: BTreeMap<IpAddr, usize>,
    pub(crate) per_second: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RebalanceConfig {
    pub(crate) is_enabled: bool,
    pub(crate) interval: Duration,
    pub(crate) node_timeout: Duration,
    pub(crate) throttle: Option<u64>,
}

impl ConnectionLimits {
    pub(crate) fn for_address(&self, address: IpAddr) -> usize {
        *self
            .by_address
            .get(&address.to_canonical())
            .unwrap_or(&self.per_address)
    }
}

pub(super) fn apply_level(settings: &mut Settings, level: &Overrides) -> Result<(), ConfigError> {
    let find = |name: &str| {
        (BROKER_KEYS.iter().find(|it| it.name == name)).ok_or_else(|| names::not_dynamic(name))
    };
    layers::apply(
        settings,
        level.iter().filter(|it| KEYS.contains(&&it.0[..])),
        find,
    )
}

impl Layers<'_> {
    fn broker_settings(&self) -> Settings {
        let mut settings = self.settings.clone();
        for level in [self.cluster, self.broker] {
            // The controller has checked them.
            let _ = apply_level(&mut settings, level);
        }
        settings
    }

    pub(crate) fn rebalance_config(&self) -> RebalanceConfig {
        let settings = self.broker_settings();
        RebalanceConfig {
            is_enabled: settings.replica_rebalance,
            interval: settings.replica_rebalance_interval,
            node_timeout: settings.replica_rebalance_node_timeout,
            throttle: settings.replica_rebalance_rate,
        }
    }

    pub(crate) fn connection_limits(&self) -> ConnectionLimits {
        let settings = self.broker_settings();
        ConnectionLimits {
            total: settings.connections_max,
            per_address: settings.connections_per_address_max,
            by_address: settings.connections_max_by_address,
            per_second: settings.connection_rate_max,
        }
    }
}
