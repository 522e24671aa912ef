//! A partition's replicas, leader and ISR. The controller decides them, and every replica follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::codec::codec;
use crate::log::remote::RemoteLog;
use crate::wire::{BrokerId, LeaderEpoch};

/// A reassignment under way. Meanwhile the partition has the replicas of both lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reassignment {
    pub(crate) from: Vec<BrokerId>,
    pub(crate) to: Vec<BrokerId>,
    /// The controller chose the nodes, and may choose others.
    pub(crate) is_planned: bool,
    /// Bytes a second from each node, or 0 for none.
    pub(crate) throttle: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartitionRegistration {
    pub(crate) leader: Option<BrokerId>,
    /// Rises with each election, so one process at most ever appends in an epoch.
    pub(crate) leader_epoch: LeaderEpoch,
    /// Rises with every change, and invalidates the AlterPartition requests made before it.
    pub(crate) partition_epoch: u32,
    /// The first is the preferred leader.
    pub(crate) replicas: Vec<BrokerId>,
    /// The high watermark waits for these.
    pub(crate) isr: Vec<BrokerId>,
    /// With a smaller ISR, the high watermark does not advance.
    pub(crate) min_isr: u16,
    /// Eligible leader replicas (KIP-966). They left the ISR while the high watermark could not
    /// advance, so they have everything below it.
    pub(crate) elr: Vec<BrokerId>,
    /// Replicas that would be in the ELR, had they not lost power or been damaged.
    pub(crate) last_known_elr: Vec<BrokerId>,
    /// Replicas whose logs are unusable, although their brokers are running.
    pub(crate) offline: Vec<BrokerId>,
    pub(crate) reassignment: Option<Reassignment>,
    /// Replicas that would be in the ELR, but for an unclean shutdown. They have every committed
    /// record unless a disk has silently lost some, so none is trusted by itself.
    pub(crate) restarted: Vec<BrokerId>,
    /// Replicas that would be in one of the lists above, had their brokers come back with the same
    /// directory. Each has the broker epoch that identifies that directory, in case it returns.
    pub(crate) replaced: BTreeMap<BrokerId, u64>,
    /// The last leader epoch whose leader may have lacked committed records.
    pub(crate) unclean_epoch: LeaderEpoch,
    /// An operator chose the replicas, so the balancer leaves them alone.
    pub(crate) is_pinned: bool,
    /// Set while the partition is tiered. It changes without a new partition epoch.
    pub(crate) remote: Option<Arc<RemoteLog>>,
}

codec! {
    struct Reassignment { from, to } tags { 1 => is_planned, 2 => throttle }
    struct PartitionRegistration {
        leader as MinusOne, leader_epoch, partition_epoch, replicas, isr, min_isr, elr,
        last_known_elr, offline, reassignment,
    } tags { 1 => restarted, 2 => replaced, 3 => unclean_epoch, 4 => is_pinned, 5 => remote }
}

impl PartitionRegistration {
    pub(crate) fn new(replicas: Vec<BrokerId>, isr: Vec<BrokerId>) -> Self {
        Self {
            leader: isr.first().copied(),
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
    pub(crate) fn is_in_isr_or_elr(&self, node: BrokerId) -> bool {
        self.isr.contains(&node) || self.elr.contains(&node)
    }

    /// Whether `node` has every committed record, barring undetected loss.
    pub(crate) fn is_complete(&self, node: BrokerId) -> bool {
        self.is_in_isr_or_elr(node) || self.restarted.contains(&node)
    }

    /// Whether a reassignment is adding a replica on `node`.
    pub(crate) fn is_adding(&self, node: BrokerId) -> bool {
        (self.reassignment.as_ref())
            .is_some_and(|it| it.to.contains(&node) && !it.from.contains(&node))
    }

    /// A replica that is still being added does not count.
    pub(crate) fn is_out_of_sync(&self, node: BrokerId) -> bool {
        self.replicas.contains(&node) && !self.isr.contains(&node) && !self.is_adding(node)
    }

    pub(crate) fn is_moving_by_plan(&self) -> bool {
        self.reassignment.as_ref().is_some_and(|it| it.is_planned)
    }

    /// The replicas once any reassignment is complete.
    pub(crate) fn target(&self) -> &[BrokerId] {
        (self.reassignment.as_ref()).map_or(&self.replicas, |reassignment| &reassignment.to)
    }
}
