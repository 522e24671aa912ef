//! A member's current assignment in the consumer protocol (KIP-848).

use super::partitions::{PartitionId, Partitions};

/// The values are those of the stored record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Progress {
    #[default]
    Stable = 0,
    /// It has been told to give up partitions, and stays in its epoch until it has.
    Revoking = 1,
    /// Part of its target is still held by others.
    Awaiting = 2,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Current {
    pub(super) epoch: i32,
    pub(super) previous_epoch: i32,
    pub(super) progress: Progress,
    pub(super) assigned: Partitions,
    pub(super) revoking: Partitions,
}

impl Current {
    pub(super) fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }

    pub(super) fn held_count(&self) -> usize {
        self.assigned.len() + self.revoking.len()
    }
}
