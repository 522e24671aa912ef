//! A node's part in a restore point. The controller takes every node through each step in turn.
//!
//! While no commit marker is being written, each transaction is either whole in the logs or not
//! committed in any. Producers go on meanwhile, and so does EndTxn.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::codec::codec;
use crate::coordinator::group::{GroupCoordinator, SavedGroup};
use crate::coordinator::txn::TxnCoordinator;
use crate::coordinator::{CoordinatorSlice, StateMachine};
use crate::io::{now, sleep};
use crate::log::LogId;
use crate::replica::Cut;
use crate::shard::Shard;
use crate::wire::LeaderEpoch;

const QUIET_CHECKS_MAX: u32 = 400;

#[derive(Clone, Copy)]
pub(crate) enum CaptureStep {
    /// Holds back new commit markers under this id, and waits for those under way.
    HoldMarkers(u64),
    /// Before the logs, so that what a consumer wrote before it committed is in the point too.
    ReadOffsets,
    CutLogs,
    ReleaseMarkers(u64),
    /// Only shows that the node runs.
    Ping,
}

/// What a partition cannot give is left out, and the controller then gives the point up.
#[derive(Default)]
pub(crate) struct Captured {
    /// The coordinators' partitions that have taken part, each with its leader epoch.
    pub(crate) coordinators: BTreeMap<LogId, LeaderEpoch>,
    pub(crate) offsets: BTreeMap<String, SavedGroup>,
    pub(crate) cuts: BTreeMap<LogId, Cut>,
}

codec! {
    enum CaptureStep { 1 => HoldMarkers(id), 2 => ReadOffsets, 3 => CutLogs, 4 => ReleaseMarkers(id), 5 => Ping }
    struct Captured { coordinators, offsets, cuts }
}

impl Captured {
    pub(crate) fn add(mut self, mut other: Self) -> Self {
        self.coordinators.append(&mut other.coordinators);
        self.offsets.append(&mut other.offsets);
        self.cuts.append(&mut other.cuts);
        self
    }

    fn note<M: StateMachine>(&mut self, slice: &CoordinatorSlice<M>) {
        self.coordinators.extend(
            slice
                .is_current()
                .then(|| (slice.replica.id(), slice.leader_epoch)),
        );
    }
}

impl Shard {
    pub(crate) async fn capture(&self, step: CaptureStep) -> Captured {
        let all = self
            .mesh
            .ask_all(async move |it: Rc<Self>| it.capture_own(step).await)
            .await;
        all.into_iter().fold(Captured::default(), Captured::add)
    }

    async fn capture_own(&self, step: CaptureStep) -> Captured {
        let (mut captured, lease) = (Captured::default(), self.timing().timeout / 2);
        let transactions = self.coordinators.slices::<TxnCoordinator>();
        match step {
            CaptureStep::HoldMarkers(id) => {
                transactions
                    .iter()
                    .for_each(|slice| slice.change(|it, env| it.hold_markers(id, env.now + lease)));
                for _ in 0..QUIET_CHECKS_MAX {
                    if transactions
                        .iter()
                        .all(|slice| slice.read(TxnCoordinator::is_writing_markers) != Ok(true))
                    {
                        break;
                    }
                    sleep(lease / 2 / QUIET_CHECKS_MAX).await;
                }
                transactions
                    .iter()
                    .filter(|slice| slice.read(TxnCoordinator::is_writing_markers) == Ok(false))
                    .for_each(|it| captured.note(it));
            }
            CaptureStep::ReadOffsets => {
                for slice in self.coordinators.slices::<GroupCoordinator>() {
                    if let Ok(offsets) = slice.read(GroupCoordinator::saved_offsets) {
                        captured.offsets.extend(offsets);
                        captured.note(&slice);
                    }
                }
            }
            CaptureStep::CutLogs => {
                let cut = |id| Some((id, self.replicas.get(id).ok()?.cut().ok()?));
                captured.cuts = self.tiered_leaders().into_iter().filter_map(cut).collect();
                self.remote
                    .cuts
                    .replace((captured.cuts.clone(), Some(now())));
            }
            CaptureStep::ReleaseMarkers(id) => {
                for slice in transactions {
                    let mut was_held = false;
                    slice.change(|it, _| was_held = it.release_markers(id));
                    if was_held {
                        captured.note(&slice);
                    }
                }
                self.remote.wake();
            }
            CaptureStep::Ping => {}
        }
        captured
    }
}
