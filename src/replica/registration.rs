//! Who holds a partition and who leads it. The controller decides this, and every replica follows it.

use std::collections::BTreeMap;

use crate::codec::codec;

pub(crate) const NO_LEADER: i32 = -1;

/// A reassignment under way. Meanwhile the partition has the replicas of both lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reassignment {
    pub(crate) from: Vec<i32>,
    pub(crate) to: Vec<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartitionRegistration {
    pub(crate) leader: i32,
    /// Rises with each election, so one process at most ever appends in an epoch.
    pub(crate) leader_epoch: i32,
    /// Rises with every change, and voids the proposals made before it.
    pub(crate) partition_epoch: u32,
    /// The first is the preferred leader.
    pub(crate) replicas: Vec<i32>,
    /// The high watermark waits for these.
    pub(crate) isr: Vec<i32>,
    /// With fewer in sync, the high watermark stands still.
    pub(crate) min_isr: u16,
    /// They left while it stood still, so they have all that lies below it (KIP-966).
    pub(crate) elr: Vec<i32>,
    /// They would be eligible, had they not lost power or been damaged.
    pub(crate) last_known_elr: Vec<i32>,
    /// Their logs cannot be used, though their nodes run.
    pub(crate) offline: Vec<i32>,
    pub(crate) reassignment: Option<Reassignment>,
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
    struct Reassignment { from, to }
    struct PartitionRegistration {
        leader, leader_epoch, partition_epoch, replicas, isr, min_isr, elr, last_known_elr,
        offline, reassignment,
    } tags { 1 => restarted, 2 => replaced, 3 => unclean_epoch }
}

impl PartitionRegistration {
    pub(crate) fn new(replicas: Vec<i32>, isr: Vec<i32>) -> Self {
        Self {
            leader: isr.first().copied().unwrap_or(NO_LEADER),
            replicas,
            isr,
            min_isr: 1,
            ..Self::default()
        }
    }

    pub(crate) fn has_min_isr(&self) -> bool {
        self.isr.len() >= self.min_isr.into()
    }

    /// Whether `node` is known to have every committed record.
    pub(crate) fn is_in_isr_or_elr(&self, node: i32) -> bool {
        self.isr.contains(&node) || self.elr.contains(&node)
    }

    /// Whether it has every committed record, as far as anyone has noticed.
    pub(crate) fn is_complete(&self, node: i32) -> bool {
        self.is_in_isr_or_elr(node) || self.restarted.contains(&node)
    }

    /// The replicas once any move is over.
    pub(crate) fn target(&self) -> &[i32] {
        (self.reassignment.as_ref()).map_or(&self.replicas, |reassignment| &reassignment.to)
    }
}
