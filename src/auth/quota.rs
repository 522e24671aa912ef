//! Quotas, and which of them applies to a client.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::SecurityMetadata;
use crate::codec::codec;

/// Rates that may have a fraction are stored, and charged, in millionths.
pub(crate) const MILLION: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum QuotaType {
    Produce,
    Fetch,
    /// A percentage of one shard's time.
    Request,
    /// Partitions created or deleted (KIP-599).
    ControllerMutation,
    /// The only one for an address, and for nothing else (KIP-612).
    ConnectionCreation,
}

impl QuotaType {
    pub(crate) const OF_CLIENTS: [Self; 4] = [
        Self::Produce,
        Self::Fetch,
        Self::Request,
        Self::ControllerMutation,
    ];

    /// Kafka's name for the quota.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
            Self::ControllerMutation => "controller_mutation_rate",
            Self::ConnectionCreation => "connection_creation_rate",
        }
    }

    /// What a rate of one is stored as.
    pub(crate) fn unit(self) -> u64 {
        match self {
            Self::Request | Self::ControllerMutation => MILLION,
            Self::Produce | Self::Fetch | Self::ConnectionCreation => 1,
        }
    }
}

/// For a second, on each node.
pub(crate) type Rates = BTreeMap<QuotaType, u64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    /// The entity omits this part, so all users or all clients share the quota.
    #[default]
    Omitted,
    /// Kafka's `<default>`: each user or client without its own quota gets a separate one at this
    /// rate.
    Default,
    Named(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entity {
    pub(crate) user: Scope,
    pub(crate) client: Scope,
}

codec! {
    enum QuotaType { 1 => Produce, 2 => Fetch, 3 => Request, 4 => ControllerMutation, 5 => ConnectionCreation }
    enum Scope { 1 => Omitted, 2 => Default, 3 => Named(name) }
    struct Entity { user, client }
}

/// The quota that applies to a client. Clients for which it is equal share one meter.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ResolvedQuota<'a> {
    pub(super) kind: QuotaType,
    pub(super) user: Option<&'a str>,
    pub(super) client: Option<&'a str>,
    pub(super) address: Option<IpAddr>,
    pub(super) rate: u64,
}

impl SecurityMetadata {
    /// The most specific quota, in Kafka's order.
    pub(super) fn quota_for<'a>(
        &self,
        kind: QuotaType,
        user: &'a str,
        client: &'a str,
    ) -> Option<ResolvedQuota<'a>> {
        let named = self
            .quota_spellings
            .of(user)
            .map(|it| Scope::Named(it.to_owned()));
        let mut entities = named
            .chain([Scope::Default, Scope::Omitted])
            .flat_map(|user| {
                [
                    Scope::Named(client.to_owned()),
                    Scope::Default,
                    Scope::Omitted,
                ]
                .map(|client| Entity {
                    user: user.clone(),
                    client,
                })
            });
        entities.find_map(|entity| {
            Some(ResolvedQuota {
                rate: *self.quotas.get(&entity)?.get(&kind)?,
                user: (entity.user != Scope::Omitted).then_some(user),
                client: (entity.client != Scope::Omitted).then_some(client),
                address: None,
                kind,
            })
        })
    }

    pub(super) fn connection_quota(&self, address: IpAddr) -> Option<ResolvedQuota<'static>> {
        let quotas = &self.connection_quotas;
        Some(ResolvedQuota {
            rate: *quotas.get(&Some(address)).or(quotas.get(&None))?,
            kind: QuotaType::ConnectionCreation,
            user: None,
            client: None,
            address: Some(address),
        })
    }

    pub(super) fn set_quota(&mut self, entity: Entity, rates: Rates) {
        let user = entity.user.clone();
        match rates.is_empty() {
            true => self.quotas.remove(&entity),
            false => self.quotas.insert(entity, rates),
        };
        if let Scope::Named(name) = &user {
            let first = Entity {
                user: user.clone(),
                client: Scope::Omitted,
            };
            match self
                .quotas
                .get_next(&first)
                .is_some_and(|it| it.0.user == user)
            {
                true => self.quota_spellings.insert(name),
                false => self.quota_spellings.remove(name),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Scope::Omitted;
    use super::*;

    #[test]
    fn quotas_apply_in_kafkas_order() {
        let named = |name: &str| Scope::Named(name.into());
        let order = [
            (named("ann"), named("app")),
            (named("ann"), Scope::Default),
            (named("ann"), Omitted),
            (Scope::Default, named("app")),
            (Scope::Default, Scope::Default),
            (Scope::Default, Omitted),
            (Omitted, named("app")),
            (Omitted, Scope::Default),
        ];
        let mut security = SecurityMetadata::default();
        for (rate, (user, client)) in (1..).zip(order.into_iter().rev()) {
            let shared_by = (user != Omitted, client != Omitted);
            (security.quotas).insert(Entity { user, client }, [(QuotaType::Fetch, rate)].into());
            let found = security.quota_for(QuotaType::Fetch, "ann", "app").unwrap();
            assert_eq!(found.rate, rate);
            assert_eq!((found.user.is_some(), found.client.is_some()), shared_by);
            assert_eq!(security.quota_for(QuotaType::Produce, "ann", "app"), None);
        }
    }
}
