//! A member's current assignment in the consumer protocol (KIP-848).

use super::partitions::{PartitionId, Partitions};

/// The values are those of the stored record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum MemberState {
    #[default]
    Stable = 0,
    /// The member must revoke partitions, and stays in its epoch until it has.
    UnrevokedPartitions = 1,
    /// Other members still hold part of the target assignment.
    UnreleasedPartitions = 2,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct CurrentAssignment {
    pub(super) epoch: i32,
    pub(super) previous_epoch: i32,
    pub(super) state: MemberState,
    pub(super) assigned: Partitions,
    pub(super) revoking: Partitions,
}

impl CurrentAssignment {
    pub(super) fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }

    pub(super) fn held_count(&self) -> usize {
        self.assigned.len() + self.revoking.len()
    }
}
