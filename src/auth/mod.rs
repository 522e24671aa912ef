//! Authentication, ACLs and quotas.
//!
//! [`SecurityMetadata`] is part of the cluster's metadata. The [`Authenticator`] holds what one
//! node was started with. Each protocol authenticates its client as a [`Principal`], and
//! `kafka::authorizer` checks every request against the ACLs.

pub(crate) mod acl;
mod authenticator;
mod certificates;
mod jwks;
mod meter;
mod peer_authenticator;
pub(crate) mod quota;
pub(crate) mod sasl;
pub(crate) mod scram;
pub(crate) mod subject;
mod tokens;

use std::collections::BTreeMap;
use std::net::IpAddr;

use imbl::OrdMap;

use self::acl::{Acl, Acls};
pub(crate) use self::certificates::ClientAuth;
pub(crate) use self::meter::Meter;
use self::quota::{Entity, Rates};
use self::scram::{Credential, Hash};
use self::subject::Spellings;
use crate::codec::encoding::Malformed;
use crate::codec::{Codec, codec};
pub(crate) use authenticator::{Authenticator, read_password};

/// The prefix of a user's name in a principal.
pub(crate) const USER_PREFIX: &str = "User:";
/// The longest user name, client id or resource name. A certificate's subject can be long.
pub(crate) const NAME_BYTES_MAX: usize = 512;
pub(crate) const USERS_MAX: usize = 10_000;
pub(crate) const ACLS_MAX: usize = 50_000;
pub(crate) const QUOTAS_MAX: usize = 10_000;
const ANONYMOUS: &str = "ANONYMOUS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccessLevel {
    /// May do nothing until it authenticates.
    Unauthenticated,
    /// May do what the ACLs allow.
    Restricted,
    Unrestricted,
}

#[derive(Clone, Debug)]
pub(crate) struct Principal {
    pub(crate) user: String,
    pub(crate) address: IpAddr,
    pub(crate) access_level: AccessLevel,
    /// Whether it is one of [`SecurityMetadata::users`], and so is disconnected when that user is
    /// deleted.
    pub(crate) is_stored: bool,
}

impl Principal {
    pub(crate) fn anonymous(address: IpAddr, access_level: AccessLevel) -> Self {
        Self {
            user: ANONYMOUS.to_owned(),
            address: address.to_canonical(),
            access_level,
            is_stored: false,
        }
    }

    pub(crate) fn identity(&self) -> (&str, IpAddr) {
        (&self.user, self.address)
    }

    pub(crate) fn is_deleted(&self, security: &SecurityMetadata) -> bool {
        self.is_stored && !security.users.contains_key(&self.user)
    }
}

pub(crate) type Credentials = BTreeMap<Hash, Credential>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SecurityMetadata {
    /// Every user has a credential.
    pub(crate) users: OrdMap<String, Credentials>,
    pub(crate) acls: Acls,
    /// Every quota has a rate.
    pub(crate) quotas: OrdMap<Entity, Rates>,
    quota_spellings: Spellings,
    /// New connections a second, from an address or, under `None`, from each of the others.
    pub(crate) connection_quotas: OrdMap<Option<IpAddr>, u64>,
}

/// One change to the [`SecurityMetadata`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SecurityRecord {
    /// With no credentials, the user is deleted.
    User(String, Credentials),
    AclAdded(Acl),
    AclRemoved(Acl),
    /// With no rates, the quota is deleted.
    Quota(Entity, Rates),
    ConnectionQuota(Option<IpAddr>, Option<u64>),
}

impl SecurityMetadata {
    pub(crate) fn apply(&mut self, record: SecurityRecord) {
        match record {
            SecurityRecord::User(name, it) if it.is_empty() => drop(self.users.remove(&name)),
            SecurityRecord::User(name, credentials) => drop(self.users.insert(name, credentials)),
            SecurityRecord::AclAdded(acl) => self.acls.insert(acl),
            SecurityRecord::AclRemoved(acl) => self.acls.remove(&acl),
            SecurityRecord::Quota(entity, rates) => self.set_quota(entity, rates),
            SecurityRecord::ConnectionQuota(address, None) => {
                _ = self.connection_quotas.remove(&address)
            }
            SecurityRecord::ConnectionQuota(address, Some(rate)) => {
                _ = self.connection_quotas.insert(address, rate)
            }
        }
    }

    pub(crate) fn quota_count(&self) -> usize {
        self.quotas.len() + self.connection_quotas.len()
    }

    /// The records that rebuild this state from empty.
    pub(crate) fn records(&self) -> impl Iterator<Item = SecurityRecord> {
        let users =
            (self.users.iter()).map(|(name, it)| SecurityRecord::User(name.clone(), it.clone()));
        let quotas =
            (self.quotas.iter()).map(|(of, it)| SecurityRecord::Quota(of.clone(), it.clone()));
        users
            .chain(self.acls.iter().map(SecurityRecord::AclAdded))
            .chain(quotas)
            .chain(
                self.connection_quotas
                    .iter()
                    .map(|(of, rate)| SecurityRecord::ConnectionQuota(*of, Some(*rate))),
            )
    }
}

impl Codec for IpAddr {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_string().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        (String::get(input)?.parse()).or(Err(Malformed("an IP address is invalid")))
    }
}

codec! {
    enum AccessLevel { 1 => Unauthenticated, 2 => Restricted, 3 => Unrestricted }
    struct Principal { user, address, access_level, is_stored }
    enum SecurityRecord {
        1 => User(name, credentials),
        2 => AclAdded(acl),
        3 => AclRemoved(acl),
        4 => Quota(entity, rates),
        5 => ConnectionQuota(address, rate),
    }
}

/// Declares an enum whose variants have Kafka's codes and display names.
macro_rules! coded {
    ($(#[$doc:meta])* $Name:ident { $($Variant:ident = $code:literal $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum $Name { $($Variant = $code),* }

        impl $Name {
            pub(crate) const ALL: &[Self] = &[$(Self::$Variant),*];

            pub(crate) fn from_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| *it as i8 == code)
            }

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$Variant => $name),* }
            }
        }

        $crate::codec::codec!(enum $Name { $($code => $Variant),* });
    };
}
use coded;
