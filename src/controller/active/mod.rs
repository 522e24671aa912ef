//! The controller: the only writer of metadata. It runs on every node, and is active on the Raft
//! leader. It commits the records that [`super::decision`] produces.

mod background;
mod balancer;
mod changes;
mod requests;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;

use super::ApiError;
use super::decision::delta::MetadataDelta;
use super::decision::sessions::Sessions;
use super::peer::Peers;
use super::protocol::Declined;
use super::raft::{Applied, Metrics, Raft};
use crate::config::{HostPort, Settings, Timing};
use crate::io::{Budget, Event, race, sleep, yield_now};
use crate::metadata::record::{Batch, Record};
use crate::metadata::{Image, PARTITIONS_PER_YIELD};
use crate::wire::{BrokerId, ErrorCode};

pub(super) struct Controller {
    pub(super) settings: Arc<Settings>,
    pub(super) timing: Timing,
    pub(super) raft: Raft,
    pub(super) applied: Rc<Applied>,
    pub(super) peers: Rc<Peers>,
    /// Fires when Raft's state changes.
    pub(super) raft_changed: Event,
    /// The term that `sessions` belong to.
    term: Cell<Option<u64>>,
    sessions: RefCell<Sessions>,
    reports: RefCell<balancer::Reports>,
    /// The nodes that the balancer has given up on.
    dead: RefCell<BTreeSet<BrokerId>>,
    /// Held from the start of a decision until it is applied.
    decision_lock: Rc<Budget>,
    is_woken: Cell<bool>,
    /// Fires on each heartbeat, and on any other call of [`Controller::wake`].
    woken: Event,
    is_changing_members: Cell<bool>,
}

impl Controller {
    pub(super) fn new(
        settings: Arc<Settings>,
        raft: Raft,
        applied: Rc<Applied>,
        peers: Rc<Peers>,
    ) -> Rc<Self> {
        Rc::new(Self {
            timing: Timing::of(&settings),
            settings,
            raft,
            applied,
            peers,
            raft_changed: Event::default(),
            term: Cell::new(None),
            sessions: RefCell::default(),
            reports: RefCell::default(),
            dead: RefCell::default(),
            decision_lock: Budget::new(1),
            is_woken: Cell::new(false),
            woken: Event::default(),
            is_changing_members: Cell::new(false),
        })
    }

    pub(super) fn with_metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// The address of the quorum's leader, if that is another node.
    pub(super) fn other_leader(&self) -> Option<HostPort> {
        self.with_metrics(|metrics| {
            let leader = metrics.current_leader.filter(|id| *id != metrics.id)?;
            self.peers.address_of(leader)
        })
    }

    /// The term in which this node is the Raft leader, has applied all earlier entries, and is in
    /// contact with a quorum.
    fn leading_term(&self) -> Option<u64> {
        self.with_metrics(|metrics| {
            let has_quorum = metrics.membership_config.voter_ids().eq([metrics.id])
                || (metrics.last_quorum_acked).is_some_and(|at| at.elapsed() < self.timing.timeout);
            let is_current = metrics.last_applied?.leader_id == metrics.vote.leader_id;
            let is_running = metrics.running_state.is_ok() && metrics.state.is_leader();
            (is_running && is_current && has_quorum).then_some(metrics.current_term)
        })
    }

    pub(super) fn is_active(&self) -> bool {
        self.term.get().is_some() && self.term.get() == self.leading_term()
    }

    fn check_active(&self) -> Result<(), Declined> {
        // In a cluster this node is about to stop, and another will take over.
        let is_alone = || self.with_metrics(|it| it.membership_config.nodes().count() <= 1);
        match self.applied.file.failure().filter(|_| is_alone()) {
            Some(failure) => Err(Declined::Refused(ApiError::new(
                ErrorCode::KAFKA_STORAGE_ERROR,
                format!("The metadata cannot be stored: {failure}"),
            ))),
            None if self.is_active() => Ok(()),
            None => Err(Declined::NotController(self.other_leader())),
        }
    }

    /// Waits for `work`. `None` if this node stops being the active controller first.
    async fn while_active<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let deactivated = async {
            while self.is_active() {
                let left = self.raft_changed.until(|| !self.is_active());
                race(left, sleep(self.timing.tick())).await;
            }
            None
        };
        race(async { Some(work.await) }, deactivated).await
    }

    /// Adds to a decision's records, and to the image that results from them.
    fn extend<T>(
        &self,
        (image, records): &mut (Arc<Image>, Vec<Record>),
        work: impl FnOnce(&mut MetadataDelta) -> T,
    ) -> T {
        let sessions = self.sessions.borrow();
        let mut delta = MetadataDelta::new(std::mem::take(image), &self.settings, &sessions);
        let outcome = work(&mut delta);
        *image = delta.image;
        records.append(&mut delta.records);
        outcome
    }

    /// Makes a decision, and returns once it is committed and applied here.
    pub(super) async fn decide<T>(
        &self,
        decide: impl FnOnce(&mut MetadataDelta) -> T,
    ) -> Result<T, Declined> {
        let _permit = self.decision_lock.take(1).await;
        self.check_active()?;
        let image = self.applied.image();
        self.sessions.borrow_mut().sync_with(&image);
        let based_on = image.version;
        let mut draft = (image.clone(), Vec::new());
        let (outcome, edits) = self.extend(&mut draft, |delta| {
            (decide(delta), std::mem::take(&mut delta.edits_to_all))
        });
        if !edits.is_empty() {
            let mut topics = Vec::from_iter(draft.0.topics.keys().copied());
            while !topics.is_empty() {
                self.extend(&mut draft, |delta| {
                    let mut count = 0;
                    while count < PARTITIONS_PER_YIELD
                        && let Some(topic) = topics.pop()
                    {
                        count += delta.edit_topic(topic, &edits);
                    }
                });
                // Raft's heartbeats must go on meanwhile.
                yield_now().await;
            }
        }
        let (result, records) = draft;
        if records.is_empty() {
            return Ok(outcome);
        }
        let records = Arc::new(records);
        let write = self.raft.client_write(Batch {
            based_on,
            records: records.clone(),
        });
        match self.while_active(write).await {
            Some(Ok(written)) if written.data => {
                changes::log_partitions(&image, &result, &records);
                self.wake();
                Ok(outcome)
            }
            Some(Ok(_)) => Err(Declined::NotController(None)),
            _ => match self.check_active() {
                Err(failed @ Declined::Refused(_)) => Err(failed),
                _ => Err(Declined::Refused(ApiError::new(
                    ErrorCode::REQUEST_TIMED_OUT,
                    "The controller lost its quorum. The change may or may not take effect.",
                ))),
            },
        }
    }
}
