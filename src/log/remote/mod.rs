//! The part of a log that is in object storage.
//!
//! Objects never change. A partition's *index* is a tree of extents, whose leaves are blocks of
//! batches. The metadata holds its root, so an upload takes effect when the controller commits it.
//! `docs/storage-format.md` has the formats.

mod cache;
mod cleaner;
mod format;
mod index;
mod read;
mod read_ahead;
mod storage;
mod write;

use std::collections::BTreeSet;
use std::rc::Rc;

pub(crate) use self::cleaner::Cleaned;
pub(crate) use self::format::{
    Extent, Location, OBJECTS_DIR, OWNER_KEY, ObjectId, Owner, OwnerEpoch, fuzz_object,
};
pub(crate) use self::index::Index;
pub(crate) use self::storage::{RemoteStorage, read_owner};
pub(crate) use self::write::{ExtentWriter, Upload};
use super::{AbortedTxn, LogError};
use crate::codec::codec;
use crate::io::StoreAddress;
use crate::wire::{BrokerId, LeaderEpoch, Offset, Uuid};

/// What the cluster has committed of one partition's uploads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RemoteLog {
    /// The partition's log start offset.
    pub(crate) start: Offset,
    /// The store has the records from `start` to here, and each one's transaction has ended.
    pub(crate) end: Offset,
    /// The leader epoch of the record before `end`, if it was uploaded from this cluster.
    pub(crate) last_epoch: Option<LeaderEpoch>,
    /// It may cover more than `start..end`.
    pub(crate) index: Option<Location>,
    /// When the index was written, if it is in an object that other partitions share.
    pub(crate) index_shared_ms: Option<i64>,
    pub(crate) bytes: u64,
    /// How many of those are in the store of a cluster that this one was restored from.
    pub(crate) origin_bytes: u64,
    /// The partition had many records when tiering began, and they are still being uploaded.
    pub(crate) is_catching_up: bool,
    pub(crate) compacted_until: Offset,
    pub(crate) tombstones_due_ms: Option<i64>,
    /// The transactions that a restore cut short. They have no marker.
    pub(crate) aborted: Vec<AbortedTxn>,
}

impl RemoteLog {
    pub(crate) fn empty(offset: Offset) -> Self {
        Self {
            start: offset,
            end: offset,
            ..Self::default()
        }
    }

    /// See [`RemoteMetadata::inherited`].
    pub(crate) fn inherited(&self) -> Self {
        Self {
            last_epoch: None,
            index_shared_ms: None,
            origin_bytes: self.bytes.max(self.index.is_some().into()),
            ..self.clone()
        }
    }

    pub(crate) fn advance_start(&mut self, start: Offset) {
        self.start = self.start.max(start);
        self.aborted.retain(|it| it.marker_offset > start);
        if self.start >= self.end {
            let last_epoch = self.last_epoch.filter(|_| self.start == self.end);
            *self = Self {
                last_epoch,
                is_catching_up: self.is_catching_up,
                ..Self::empty(self.start)
            };
        }
    }
}

/// The store of a cluster that this one was restored from. It is only ever read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) address: StoreAddress,
    /// If that cluster still runs, it may delete the objects after this.
    pub(crate) kept_until_ms: i64,
}

/// The cluster's metadata about its object storage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RemoteMetadata {
    /// What the store's owner object must hold before a node writes there.
    pub(crate) store_id: Option<Uuid>,
    /// The newest that the owner object may hold.
    pub(crate) owner_epoch: OwnerEpoch,
    /// The nodes that still have the files and the address that they had at that epoch.
    pub(crate) unmoved_nodes: BTreeSet<BrokerId>,
    /// Where the controller last found that store.
    pub(crate) address: Option<StoreAddress>,
    /// Each object is named by the generation in which its upload began. Only an upload of this
    /// generation or the last is committed, so an older object that no index has is an orphan.
    pub(crate) generation: u64,
    pub(crate) generation_began_ms: i64,
    /// Objects name their store by its place here. The cluster's own comes after them all.
    pub(crate) origins: Vec<Origin>,
    /// The moment that the newest restore point stands for.
    pub(crate) last_point_ms: Option<i64>,
}

impl RemoteMetadata {
    /// For a new cluster that takes over this one's remote logs. It may only read their objects.
    pub(crate) fn inherited(&self, kept_until_ms: i64) -> Self {
        let own = self.address.clone().map(|address| Origin {
            address,
            kept_until_ms,
        });
        Self {
            origins: self.origins.iter().cloned().chain(own).collect(),
            ..Self::default()
        }
    }
}

codec! { struct RemoteLog { start, end, last_epoch, index, index_shared_ms, bytes, origin_bytes, is_catching_up, compacted_until, tombstones_due_ms, aborted }
    struct StoreAddress { url, endpoint }
    struct Origin { address, kept_until_ms }
    struct RemoteMetadata { store_id, owner_epoch, unmoved_nodes, address, generation, generation_began_ms, origins, last_point_ms }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RemoteError {
    /// The store is down or refuses, or is not this cluster's.
    #[error("{0}")]
    Unavailable(Rc<str>),
    /// An object is missing, or is not what was written.
    #[error("{0}")]
    Damaged(Rc<str>),
    #[error(transparent)]
    Local(#[from] LogError),
}
