//! The version of the metadata records and peer messages that a cluster uses (KIP-778).
//!
//! The controller raises it once every node has reported that it supports the next. Until then
//! nothing that is newer may be stored or sent, and from then on no older release may join.

use crate::codec::codec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MetadataVersion(pub(crate) u16);

impl MetadataVersion {
    /// The tagged fields of brokers and partitions, and the AlterPartition variants that need them. Also
    /// the settings and quotas that the first release lacks.
    pub(crate) const V2: Self = Self(2);
    pub(crate) const LATEST: Self = Self::V2;
}

/// That of a node or a cluster that names none.
impl Default for MetadataVersion {
    fn default() -> Self {
        Self(1)
    }
}

codec! { struct MetadataVersion { 0 } }
