//! Who holds a partition and who leads it. The controller decides this, and every replica follows it.

use std::collections::BTreeMap;

use crate::codec::codec;

pub(crate) const NO_LEADER: i32 = -1;

/// A reassignment under way. Meanwhile the partition has the replicas of both lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub(crate) from: Vec<i32>,
    pub(crate) to: Vec<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Leadership {
    pub(crate) leader: i32,
    /// Rises with each election, so one process at most ever appends in an epoch.
    pub(crate) leader_epoch: i32,
    /// Rises with every change, and voids the proposals made before it.
    pub(crate) revision: u32,
    /// The first is the preferred leader.
    pub(crate) replicas: Vec<i32>,
    /// The high watermark waits for these.
    pub(crate) in_sync: Vec<i32>,
    /// With fewer in sync, the high watermark stands still.
    pub(crate) in_sync_min: u16,
    /// They left while it stood still, so they have all that lies below it (KIP-966).
    pub(crate) eligible: Vec<i32>,
    /// They would be eligible, had they not lost power or been damaged.
    pub(crate) last_known: Vec<i32>,
    /// Their logs cannot be used, though their nodes run.
    pub(crate) offline: Vec<i32>,
    pub(crate) moving: Option<Move>,
    /// They would be eligible, had they not been restarted without a clean stop. They have all
    /// that is committed unless their disk has failed them unnoticed, so none is believed alone.
    pub(crate) restarted: Vec<i32>,
    /// They would be among the above, had their nodes come back with the same directory. Each
    /// has the broker epoch by which that directory is known, should it return.
    pub(crate) replaced: BTreeMap<i32, u64>,
    /// The last leader epoch whose leader may have lacked committed records.
    pub(crate) unclean_epoch: i32,
}

codec! {
    struct Move { from, to }
    struct Leadership {
        leader, leader_epoch, revision, replicas, in_sync, in_sync_min, eligible, last_known,
        offline, moving,
    } tags { 1 => restarted, 2 => replaced, 3 => unclean_epoch }
}

impl Leadership {
    pub(crate) fn new(replicas: Vec<i32>, in_sync: Vec<i32>) -> Self {
        Self {
            leader: in_sync.first().copied().unwrap_or(NO_LEADER),
            replicas,
            in_sync,
            in_sync_min: 1,
            ..Self::default()
        }
    }

    pub(crate) fn has_enough_in_sync(&self) -> bool {
        self.in_sync.len() >= self.in_sync_min.into()
    }

    /// Whether `node` is known to have every committed record.
    pub(crate) fn vouches_for(&self, node: i32) -> bool {
        self.in_sync.contains(&node) || self.eligible.contains(&node)
    }

    /// Whether it has every committed record, as far as anyone has noticed.
    pub(crate) fn is_complete(&self, node: i32) -> bool {
        self.vouches_for(node) || self.restarted.contains(&node)
    }

    /// The replicas once any move is over.
    pub(crate) fn target(&self) -> &[i32] {
        (self.moving.as_ref()).map_or(&self.replicas, |moving| &moving.to)
    }
}
