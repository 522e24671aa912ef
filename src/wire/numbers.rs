//! Offsets, epochs and ids, each with a type of its own so that none is taken for another.
//!
//! Kafka's messages have plain integers, and -1 for "none". Handlers convert with `from_wire` and
//! `to_wire`, so that the code behind them sees an `Option`.

use std::fmt;
use std::num::{ParseIntError, TryFromIntError};
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use serde::Serialize;

macro_rules! numbers {
    ($($(#[$doc:meta])* $Name:ident($Raw:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $Name(pub $Raw);

        impl $Name {
            #[inline]
            pub fn from_wire(raw: $Raw) -> Option<Self> {
                (raw >= 0).then_some(Self(raw))
            }

            #[inline]
            pub fn to_wire(number: Option<Self>) -> $Raw {
                number.map_or(-1, |it| it.0)
            }
        }

        impl FromStr for $Name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }

        impl From<$Name> for serde_json::Value {
            fn from(number: $Name) -> Self {
                number.0.into()
            }
        }

        impl fmt::Display for $Name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, out)
            }
        }

        /// Messages show lists and ranges of these to operators.
        impl fmt::Debug for $Name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, out)
            }
        }
    )*};
}

numbers! {
    /// A record's position in its partition.
    Offset(i64);
    /// Rises with each election of a partition's leader.
    LeaderEpoch(i32);
    /// A node's `node.id`.
    BrokerId(i32);
    ProducerId(i64);
}

impl Offset {
    pub const MIN: Self = Self(i64::MIN);
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);

    /// For an offset that a client or a damaged file has supplied.
    #[inline]
    pub fn saturating_add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    #[inline]
    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl AddAssign<i64> for Offset {
    #[inline]
    fn add_assign(&mut self, records: i64) {
        self.0 += records;
    }
}

impl Sub<i64> for Offset {
    type Output = Self;

    #[inline]
    fn sub(self, records: i64) -> Self {
        Self(self.0 - records)
    }
}

/// The number of offsets from `earlier` up to this one.
impl Sub for Offset {
    type Output = i64;

    #[inline]
    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl BrokerId {
    pub fn list_from_wire(ids: &[i32]) -> Vec<Self> {
        ids.iter().copied().map(Self).collect()
    }

    pub fn list_to_wire(ids: &[Self]) -> Vec<i32> {
        ids.iter().map(|id| id.0).collect()
    }
}

impl TryFrom<i64> for BrokerId {
    type Error = TryFromIntError;

    fn try_from(number: i64) -> Result<Self, Self::Error> {
        number.try_into().map(Self)
    }
}

impl ProducerId {
    /// The id that is issued so many ids later.
    pub fn after(self, ids: i64) -> Self {
        Self(self.0.saturating_add(ids))
    }
}

impl LeaderEpoch {
    pub const FIRST: Self = Self(0);
    pub const MAX: Self = Self(i32::MAX);

    /// The epoch after so many elections.
    pub fn after(self, elections: i32) -> Self {
        Self(self.0.saturating_add(elections))
    }
}
