//! Holding back commit markers for a moment, so that a restore point cuts no transaction in two.

use std::time::Instant;

use super::{PendingMarkers, TxnCoordinator};

/// It is lost when the coordinator is loaded again, which then writes all markers.
pub(super) struct Hold {
    id: u64,
    /// Whoever asked for it may have died.
    pub(super) until: Instant,
    pub(super) decisions: Vec<PendingMarkers>,
}

impl TxnCoordinator {
    pub(crate) fn hold_markers(&mut self, id: u64, until: Instant) {
        self.end_hold();
        self.hold = Some(Hold {
            id,
            until,
            decisions: Vec::new(),
        });
    }

    /// Whether some partitions may have a commit's marker while others do not. Without a hold, any may.
    pub(crate) fn is_writing_markers(&self) -> bool {
        self.hold.as_ref().is_none_or(|hold| {
            self.ending.values().filter(|it| it.commits).count() > hold.decisions.len()
        })
    }

    /// True if the hold has lasted until now.
    pub(crate) fn release_markers(&mut self, id: u64) -> bool {
        let is_held = self.hold.as_ref().is_some_and(|it| it.id == id);
        if is_held {
            self.end_hold();
        }
        is_held
    }

    pub(super) fn end_hold(&mut self) {
        self.decisions
            .extend(self.hold.take().into_iter().flat_map(|it| it.decisions));
    }
}
