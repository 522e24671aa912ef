//! Byte-rate quotas, and which of them applies to a client.

use std::collections::BTreeMap;

use super::SecurityMetadata;
use crate::codec::codec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Direction {
    Produce,
    Fetch,
}

impl Direction {
    pub(crate) const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    /// Kafka's name for the quota.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// Bytes a second, on each node.
pub(crate) type Rates = BTreeMap<Direction, u64>;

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
    enum Direction { 1 => Produce, 2 => Fetch }
    enum Scope { 1 => Omitted, 2 => Default, 3 => Named(name) }
    struct Entity { user, client }
}

/// The quota that applies to a client. Clients for which it is equal share one meter.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ResolvedQuota<'a> {
    pub(super) direction: Direction,
    pub(super) user: Option<&'a str>,
    pub(super) client: Option<&'a str>,
    pub(super) rate: u64,
}

impl SecurityMetadata {
    /// The most specific quota, in Kafka's order.
    pub(super) fn quota_for<'a>(
        &self,
        direction: Direction,
        user: &'a str,
        client: &'a str,
    ) -> Option<ResolvedQuota<'a>> {
        let scopes = |name: &str| {
            [
                Scope::Named(name.to_owned()),
                Scope::Default,
                Scope::Omitted,
            ]
        };
        let mut entities = scopes(user).into_iter().flat_map(|user| {
            scopes(client).map(|client| Entity {
                user: user.clone(),
                client,
            })
        });
        entities.find_map(|entity| {
            Some(ResolvedQuota {
                rate: *self.quotas.get(&entity)?.get(&direction)?,
                user: (entity.user != Scope::Omitted).then_some(user),
                client: (entity.client != Scope::Omitted).then_some(client),
                direction,
            })
        })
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
            (security.quotas).insert(Entity { user, client }, [(Direction::Fetch, rate)].into());
            let found = security.quota_for(Direction::Fetch, "ann", "app").unwrap();
            assert_eq!(found.rate, rate);
            assert_eq!((found.user.is_some(), found.client.is_some()), shared_by);
            assert_eq!(security.quota_for(Direction::Produce, "ann", "app"), None);
        }
    }
}
