//! The share partitions of the replicas that one shard leads: their reads, their writes to the
//! coordinator, and the requests that use them.

mod calls;
mod dead_letters;
mod fetch;
mod partition;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) use calls::ShareCall;
pub(crate) use fetch::{PartitionRequest, PartitionResult, ShareMember};

use self::partition::SharePartitionLeader;
use super::Shard;
use crate::log::LogId;
use crate::metrics::{Gauge, Sample};
use crate::wire::ErrorCode;

/// A partition, and a group's id.
type Key = (LogId, Arc<str>);

#[derive(Default)]
pub(super) struct SharePartitions(RefCell<BTreeMap<Key, Rc<SharePartitionLeader>>>);

impl SharePartitions {
    pub(super) fn add_gauges(&self, sample: &mut Sample) {
        for leader in self.0.borrow().values() {
            let waiting = leader
                .read(|it| it.dead_letters(usize::MAX))
                .unwrap_or_default();
            sample.add_to_gauge(
                Gauge::ShareDeadLettersWaiting,
                waiting.into_iter().map(|it| it.offsets.count()).sum(),
            );
            sample.add_to_gauge(
                Gauge::ShareRecordsInFlight,
                leader.read(|it| it.in_flight_count()).unwrap_or(0),
            );
        }
    }
}

/// One of the node's `group.share.max.share.sessions`.
pub(crate) struct ShareSessionPermit(Arc<AtomicUsize>);

impl Drop for ShareSessionPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Shard {
    pub(crate) fn admit_share_session(&self) -> Option<ShareSessionPermit> {
        let permit = ShareSessionPermit(self.node.share_sessions.clone());
        (permit.0.fetch_add(1, Relaxed) < self.settings().share_sessions_max).then_some(permit)
    }

    /// The first call starts to load it.
    fn share_partition(
        self: &Rc<Self>,
        group: &Arc<str>,
        id: LogId,
    ) -> Result<Rc<SharePartitionLeader>, ErrorCode> {
        let replica = self.replicas.get(id)?;
        replica.check_leader(None)?;
        let epoch = replica
            .leader_epoch_if_leader()
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let start = || SharePartitionLeader::start(self.clone(), group.clone(), id, epoch);
        let leader = self
            .share_partitions
            .0
            .borrow_mut()
            .entry((id, group.clone()))
            .or_insert_with(start)
            .clone();
        // Its task then ends, and makes way for one of this epoch.
        (leader.leader_epoch == epoch)
            .then_some(())
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
            .inspect_err(|_| leader.wake())?;
        Ok(leader)
    }
}
