//! The broker's own settings that can be altered while it runs: its limits on connections.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::keys::BROKER_KEYS;
use super::{ConfigError, Layers, Overrides, Settings, layers, names};

pub(super) const KEYS: [&str; 4] = [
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
    pub(crate) fn connection_limits(&self) -> ConnectionLimits {
        let mut settings = self.settings.clone();
        for level in [self.cluster, self.broker] {
            // The controller has checked them.
            let _ = apply_level(&mut settings, level);
        }
        ConnectionLimits {
            total: settings.connections_max,
            per_address: settings.connections_per_address_max,
            by_address: settings.connections_max_by_address,
            per_second: settings.connection_rate_max,
        }
    }
}
