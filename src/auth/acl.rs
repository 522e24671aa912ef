//! Kafka's ACLs. Anything that no ACL allows is denied, and a deny overrides any allow.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use imbl::OrdMap;

use super::coded;
use super::subject::Spellings;
use crate::codec::codec;

/// The wildcard for a resource name, a user or a host.
pub(crate) const EVERY: &str = "*";
/// The name of the cluster resource.
pub(crate) const CLUSTER_NAME: &str = "kafka-cluster";

coded!(Kind {
    Topic = 2 "topic",
    Group = 3 "group",
    Cluster = 4 "cluster",
    TransactionalId = 5 "transactional-id",
});

coded!(Pattern {
    Literal = 3 "literal",
    Prefixed = 4 "prefixed",
});

coded!(Operation {
    All = 2 "all",
    Read = 3 "read",
    Write = 4 "write",
    Create = 5 "create",
    Delete = 6 "delete",
    Alter = 7 "alter",
    Describe = 8 "describe",
    ClusterAction = 9 "cluster-action",
    DescribeConfigs = 10 "describe-configs",
    AlterConfigs = 11 "alter-configs",
    IdempotentWrite = 12 "idempotent-write",
});

coded!(Permission {
    Deny = 2 "deny",
    Allow = 3 "allow",
});

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Acl {
    pub(crate) user: String,
    pub(crate) kind: Kind,
    pub(crate) pattern: Pattern,
    pub(crate) name: String,
    pub(crate) grant: Grant,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Grant {
    pub(crate) host: String,
    pub(crate) operation: Operation,
    pub(crate) permission: Permission,
}

codec! {
    struct Acl { user, kind, pattern, name, grant }
    struct Grant { host, operation, permission }
}

impl Acl {
    /// Whether the ACL's pattern matches this resource name.
    pub(crate) fn covers(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == name || self.name == EVERY,
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }
}

impl Grant {
    fn applies_to(&self, address: IpAddr, asked: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, asked),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        let is_client_host = |host: &str| {
            host.parse()
                .is_ok_and(|it: IpAddr| it.to_canonical() == address)
        };
        ([All, asked].contains(&self.operation)
            || (is_implied && self.permission == Permission::Allow))
            && (self.host == EVERY || is_client_host(&self.host))
    }
}

type ByName = OrdMap<String, BTreeSet<Grant>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Acls {
    /// Holds no empty map or set.
    by_user: OrdMap<String, BTreeMap<(Kind, Pattern), ByName>>,
    spellings: Spellings,
    count: usize,
}

/// The entries whose keys are prefixes of `name`. Each step skips every key that cannot be one.
fn prefixes<'a>(names: &'a ByName, name: &'a str) -> impl Iterator<Item = &'a BTreeSet<Grant>> {
    let mut len_max = Some(name.len());
    std::iter::from_fn(move || {
        loop {
            let (key, grants) = names.get_prev(&name[..name.floor_char_boundary(len_max?)])?;
            let shared = (key.bytes().zip(name.bytes())).take_while(|(a, b)| a == b);
            match shared.count() {
                count if count == key.len() => {
                    len_max = count.checked_sub(1);
                    return Some(grants);
                }
                count => len_max = Some(count),
            }
        }
    })
}

impl Acls {
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    fn names(&self, user: &str, kind: Kind, pattern: Pattern) -> Option<&ByName> {
        self.by_user.get(user)?.get(&(kind, pattern))
    }

    pub(crate) fn contains(&self, acl: &Acl) -> bool {
        let grants =
            (self.names(&acl.user, acl.kind, acl.pattern)).and_then(|it| it.get(&acl.name));
        grants.is_some_and(|grants| grants.contains(&acl.grant))
    }

    pub(super) fn insert(&mut self, acl: Acl) {
        self.spellings.insert(&acl.user);
        let of_user = self.by_user.entry(acl.user).or_default();
        let names = of_user.entry((acl.kind, acl.pattern)).or_default();
        self.count += usize::from(names.entry(acl.name).or_default().insert(acl.grant));
    }

    pub(super) fn remove(&mut self, acl: &Acl) {
        let key = (acl.kind, acl.pattern);
        if let Some(of_user) = self.by_user.get_mut(&acl.user)
            && let Some(names) = of_user.get_mut(&key)
            && let Some(grants) = names.get_mut(&acl.name)
        {
            self.count -= usize::from(grants.remove(&acl.grant));
            if grants.is_empty() {
                names.remove(&acl.name);
            }
            of_user.retain(|_, names| !names.is_empty());
            if of_user.is_empty() {
                self.by_user.remove(&acl.user);
                self.spellings.remove(&acl.user);
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Acl> {
        self.by_user.iter().flat_map(|(user, of_user)| {
            of_user.iter().flat_map(move |(&(kind, pattern), names)| {
                names.iter().flat_map(move |(name, grants)| {
                    grants.iter().map(move |grant| Acl {
                        user: user.clone(),
                        kind,
                        pattern,
                        name: name.clone(),
                        grant: grant.clone(),
                    })
                })
            })
        })
    }

    pub(crate) fn allow(
        &self,
        (user, address): (&str, IpAddr),
        operation: Operation,
        kind: Kind,
        name: &str,
    ) -> bool {
        let relevant = self.spellings.of(user).chain([EVERY]).flat_map(|user| {
            let names = |pattern| self.names(user, kind, pattern).into_iter();
            (names(Pattern::Literal).flat_map(|it| it.get(name).into_iter().chain(it.get(EVERY))))
                .chain(names(Pattern::Prefixed).flat_map(|it| prefixes(it, name)))
        });
        let matching = relevant
            .flatten()
            .filter(|it| it.applies_to(address, operation));
        matching.map(|grant| grant.permission).min() == Some(Permission::Allow)
    }

    /// Whether there is some name for which [`Acls::allow`] holds.
    pub(crate) fn allow_any(&self, who: (&str, IpAddr), operation: Operation, kind: Kind) -> bool {
        self.spellings.of(who.0).chain([EVERY]).any(|user| {
            let keys =
                |pattern| (self.names(user, kind, pattern).into_iter()).flat_map(ByName::keys);
            let literal = keys(Pattern::Literal).cloned();
            // `prefix\0` stands for any name under the prefix: only a prefixed ACL can match it.
            let prefixed = keys(Pattern::Prefixed);
            let mut names = literal.chain(prefixed.map(|prefix| format!("{prefix}\0")));
            names.any(|name| self.allow(who, operation, kind, &name))
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const HERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1));

    fn name(rng: &mut Rng) -> String {
        String::from_iter((0..rng.usize(1..4)).filter_map(|_| rng.choice(['a', 'b', 'é', 'è'])))
    }

    fn any<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
        *rng.choice(choices).unwrap()
    }

    fn acl(rng: &mut Rng) -> Acl {
        let own_name = name(rng);
        Acl {
            user: any(rng, &["ann", "bob", EVERY]).into(),
            kind: any(rng, &Kind::ALL[..2]),
            pattern: any(rng, Pattern::ALL),
            name: any(rng, &[&own_name[..], &own_name, &own_name, EVERY]).into(),
            grant: Grant {
                host: any(rng, &[EVERY, "10.0.0.1", "::ffff:10.0.0.1", "10.0.0.2"]).into(),
                operation: any(rng, &[Operation::All, Operation::Read, Operation::Describe]),
                permission: any(
                    rng,
                    &[Permission::Allow, Permission::Allow, Permission::Deny],
                ),
            },
        }
    }

    #[test]
    fn the_index_decides_as_a_reading_of_every_rule_does() {
        let (rng, mut outcomes) = (&mut Rng::with_seed(1), [0, 0]);
        for _ in 0..300 {
            let (mut acls, mut list) = (Acls::default(), BTreeSet::new());
            for acl in Vec::from_iter((0..rng.usize(..40)).map(|_| acl(rng))) {
                acls.insert(acl.clone());
                list.insert(acl);
            }
            for acl in Vec::from_iter(list.extract_if(.., |_| rng.u8(..4) == 0)) {
                acls.remove(&acl);
            }
            assert_eq!(acls.count(), list.len());
            assert!(acls.iter().eq(list.iter().cloned()));
            for name in (0..20).map(|_| name(rng)) {
                let says = |permission, operations: &[Operation]| {
                    list.iter().any(|it| {
                        (it.kind == Kind::Topic && it.user != "bob" && it.covers(&name))
                            && (it.grant.host != "10.0.0.2" && it.grant.permission == permission)
                            && operations.contains(&it.grant.operation)
                    })
                };
                use Operation::{All, Describe, Read};
                let expected = says(Permission::Allow, &[All, Describe, Read])
                    && !says(Permission::Deny, &[All, Describe]);
                let who = ("ann", HERE);
                assert_eq!(acls.allow(who, Describe, Kind::Topic, &name), expected);
                assert!(!expected || acls.allow_any(who, Describe, Kind::Topic));
                outcomes[usize::from(expected)] += 1;
            }
        }
        assert!(outcomes.iter().all(|count| *count > 1000), "{outcomes:?}");
    }
}
