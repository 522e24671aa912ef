//! The state that a replica derives from its log and its role, and the requests that wait on it.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use super::producer::state::ProducerStateManager;
use super::replication::follower::Follower;
use super::replication::leader::Leader;
use super::replication::leader_epochs::LeaderEpochCache;
use super::txn::index::Transactions;
use super::{PartitionRegistration, ReplicaContext};
use crate::codec::Codec;
use crate::codec::encoding::Malformed;
use crate::io::{Event, now, now_ms};
use crate::log::{LogError, LogId, Observer};
use crate::wire::batch::{BatchHeader, Marker};
use crate::wire::{ErrorCode, LeaderEpoch, Offset};

/// A longer queue of waiting appends is freed once it is empty.
const WAITING_KEPT_MAX: usize = 64;
/// For an append with `acks=1` that waits for the replica which is to take over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);

/// What an append waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Acks {
    /// The leader's disk.
    Leader,
    /// The high watermark, until this deadline.
    All(Instant),
}

/// Whoever waits for appends. It tells them apart by `slot`.
pub(crate) trait AppendCallback {
    /// The leader has the batch, and now waits for its followers.
    fn stored(&self, _slot: usize) {}
    /// After an error the batch may or may not be in the log.
    fn complete(&self, slot: usize, outcome: Result<(), ErrorCode>);
}

impl AppendCallback for Cell<Option<oneshot::Sender<Result<(), ErrorCode>>>> {
    fn complete(&self, _: usize, outcome: Result<(), ErrorCode>) {
        // The caller may have stopped waiting.
        let _ = self.take().map(|caller| caller.send(outcome));
    }
}

/// A parked fetch.
pub(crate) trait Watcher {
    fn fire(&self);
    fn is_over(&self) -> bool;
}

pub(super) struct Waiting {
    pub(super) offset: Offset,
    pub(super) acks: Acks,
    pub(super) waiter: Rc<dyn AppendCallback>,
    pub(super) slot: usize,
}

pub(super) enum Role {
    Leader(Leader),
    Follower(Follower),
}

pub(crate) struct ReplicaState {
    pub(super) id: LogId,
    pub(super) context: Rc<ReplicaContext>,
    pub(super) registration: RefCell<PartitionRegistration>,
    pub(super) role: RefCell<Role>,
    pub(super) durable: Cell<Offset>,
    pub(super) high_watermark: Cell<Offset>,
    pub(super) compacted_everywhere: Cell<Offset>,
    pub(super) producers: RefCell<ProducerStateManager>,
    pub(super) epochs: RefCell<LeaderEpochCache>,
    transactions: RefCell<Transactions>,
    /// Aborted transactions are being written to a file.
    pub(super) is_saving_aborts: Cell<bool>,
    /// The offsets that fetches wait for while object storage is read.
    pub(super) remote_loads: RefCell<std::collections::BTreeSet<Offset>>,
    /// An operator has accepted the loss of some records, and the controller does not know yet.
    pub(super) is_shortened: Cell<bool>,
    /// The first and last leader epoch in which this replica refused to truncate committed records.
    pub(super) truncation_refused_in: Cell<Option<(LeaderEpoch, LeaderEpoch)>>,
    /// It is listed in [`ReplicaContext::to_tick`].
    pub(super) wants_tick: Cell<bool>,
    /// Fires on each tick and response, and when the role changes or a repair ends.
    pub(super) changed: Event,
    /// These two are bounded by the memory reserved for requests.
    unstored: RefCell<VecDeque<Waiting>>,
    unreplicated: RefCell<VecDeque<Waiting>>,
    watchers: RefCell<Vec<Rc<dyn Watcher>>>,
}

fn take_through(queue: &RefCell<VecDeque<Waiting>>, offset: Offset) -> Option<Waiting> {
    let mut queue = queue.borrow_mut();
    let next = queue.pop_front_if(|waiting| waiting.offset <= offset);
    if queue.is_empty() && queue.capacity() > WAITING_KEPT_MAX {
        *queue = VecDeque::new();
    }
    next
}

impl ReplicaState {
    pub(crate) fn new(
        id: LogId,
        context: Rc<ReplicaContext>,
        registration: PartitionRegistration,
    ) -> Rc<Self> {
        Rc::new(Self {
            id,
            registration: RefCell::new(registration),
            role: RefCell::new(Role::Follower(Follower::default())),
            durable: Cell::new(Offset::ZERO),
            high_watermark: Cell::new(Offset::ZERO),
            compacted_everywhere: Cell::new(Offset::ZERO),
            producers: RefCell::new(ProducerStateManager::new(context.producer_quota.clone())),
            epochs: RefCell::default(),
            transactions: RefCell::default(),
            is_saving_aborts: Cell::new(false),
            remote_loads: RefCell::default(),
            is_shortened: Cell::new(false),
            truncation_refused_in: Cell::new(None),
            wants_tick: Cell::new(false),
            changed: Event::default(),
            unstored: RefCell::default(),
            unreplicated: RefCell::default(),
            watchers: RefCell::default(),
            context,
        })
    }

    /// Only before the replica is open.
    pub(crate) fn set_first_registration(&self, registration: &PartitionRegistration) {
        self.registration.replace(registration.clone());
    }

    pub(super) fn leader_epoch(&self) -> LeaderEpoch {
        self.registration.borrow().leader_epoch
    }

    pub(super) fn transactions(&self) -> RefMut<'_, Transactions> {
        let mut transactions = self.transactions.borrow_mut();
        transactions.on_high_watermark(self.high_watermark.get());
        transactions
    }

    /// An idle replica gets no ticks, so whatever changes one asks for the next.
    pub(super) fn request_tick(&self) {
        if !self.wants_tick.replace(true) {
            (self.context.to_tick.borrow_mut().iter_mut()).for_each(|ids| ids.push(self.id));
        }
    }

    pub(super) fn read_leader<T>(
        &self,
        read: impl FnOnce(&Leader, &PartitionRegistration) -> T,
    ) -> Option<T> {
        match &*self.role.borrow() {
            Role::Leader(leader) => Some(read(leader, &self.registration.borrow())),
            Role::Follower(_) => None,
        }
    }

    pub(super) fn as_leader<T>(
        &self,
        work: impl FnOnce(&mut Leader, &PartitionRegistration) -> T,
    ) -> Option<T> {
        self.request_tick();
        match &mut *self.role.borrow_mut() {
            Role::Leader(leader) => Some(work(leader, &self.registration.borrow())),
            Role::Follower(_) => None,
        }
    }

    pub(super) fn as_follower<T>(&self, work: impl FnOnce(&mut Follower) -> T) -> Option<T> {
        self.request_tick();
        match &mut *self.role.borrow_mut() {
            Role::Follower(follower) => Some(work(follower)),
            Role::Leader(_) => None,
        }
    }

    /// Whether a new replica may become the leader at any moment, because a reassignment ends.
    fn is_handing_over(&self) -> bool {
        let has_successor = |leader: &Leader, registration: &PartitionRegistration| {
            registration.reassignment.is_some()
                && leader
                    .awaited(registration)
                    .any(|it| registration.is_adding(it.node()))
        };
        self.read_leader(has_successor) == Some(true)
    }

    pub(super) fn wait(&self, mut waiting: Waiting) {
        self.request_tick();
        if waiting.offset > self.durable.get() {
            return self.unstored.borrow_mut().push_back(waiting);
        }
        // Moving a partition's only replica must not lose what it has acknowledged.
        if waiting.acks == Acks::Leader && self.is_handing_over() {
            waiting.acks = Acks::All(now() + HANDOVER_TIMEOUT);
        }
        if waiting.acks == Acks::Leader || waiting.offset <= self.high_watermark.get() {
            waiting.waiter.complete(waiting.slot, Ok(()));
        } else {
            waiting.waiter.stored(waiting.slot);
            self.unreplicated.borrow_mut().push_back(waiting);
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.unstored.borrow().is_empty() || !self.unreplicated.borrow().is_empty()
    }

    /// Advances the high watermark as far as the ISR allows.
    pub(super) fn maybe_advance_high_watermark(&self) {
        if self.commit() {
            self.fire_watchers();
        }
    }

    /// True if the high watermark rose.
    fn commit(&self) -> bool {
        let committed = |leader: &mut Leader, registration: &PartitionRegistration| {
            let offset = leader.committed(registration, self.durable.get());
            let offset = offset.filter(|offset| *offset > self.high_watermark.get())?;
            (leader.followers.iter_mut()).for_each(|follower| follower.wake_deferred(self.id));
            Some(offset)
        };
        let Some(offset) = self.as_leader(committed).flatten() else {
            return false;
        };
        assert!(offset <= self.durable.get(), "only what is durable commits");
        self.high_watermark.set(offset);
        while let Some(done) = take_through(&self.unreplicated, offset) {
            done.waiter.complete(done.slot, Ok(()));
        }
        true
    }

    /// Fails the waiting appends for which `error_for` returns an error.
    pub(super) fn fail_waiters(&self, error_for: impl Fn(Acks) -> Option<ErrorCode>) {
        for queue in [&self.unreplicated, &self.unstored] {
            queue.borrow_mut().retain(|waiting| {
                let settle = |code| waiting.waiter.complete(waiting.slot, Err(code));
                error_for(waiting.acks).map(settle).is_none()
            });
        }
    }

    pub(super) fn fail_all_waiters(&self, code: ErrorCode) {
        for waiting in (self.unreplicated.take().into_iter()).chain(self.unstored.take()) {
            waiting.waiter.complete(waiting.slot, Err(code));
        }
        self.fire_watchers();
        self.changed.notify();
    }

    pub(super) fn watch(&self, watcher: Rc<dyn Watcher>) {
        let mut watchers = self.watchers.borrow_mut();
        // On a quiet partition nothing else clears out the fetches that have timed out.
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| !watcher.is_over());
        }
        watchers.push(watcher);
    }

    pub(super) fn fire_watchers(&self) {
        self.watchers
            .borrow_mut()
            .drain(..)
            .for_each(|watcher| watcher.fire());
    }

    /// On a follower, queues a response that reports its log offsets to the leader.
    pub(super) fn queue_response(&self) {
        if self.as_follower(Follower::queue_response) == Some(true) {
            self.context.responses.push(self.id);
        }
    }
}

impl Observer for ReplicaState {
    fn restore(&self, mut snapshot: &[u8]) -> Result<(), Malformed> {
        if !snapshot.is_empty() {
            self.high_watermark.set(Offset::get(&mut snapshot)?);
            self.compacted_everywhere.set(Offset::get(&mut snapshot)?);
            self.epochs.replace(Codec::get(&mut snapshot)?);
            self.producers.borrow_mut().decode(&mut snapshot)?;
            self.transactions.replace(Codec::get(&mut snapshot)?);
        }
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        let mut out = (self.high_watermark.get(), self.compacted_everywhere.get()).encoded();
        self.epochs.borrow().put(&mut out);
        self.producers.borrow().encode(&mut out);
        self.transactions().put(&mut out);
        out
    }

    fn expects_epoch(&self, header: &BatchHeader) -> bool {
        match self.epochs.borrow().at(header.base_offset) {
            Some(known) if header.base_offset < self.durable.get() => header.leader_epoch == known,
            earlier => (earlier.unwrap_or(LeaderEpoch(0))..=self.leader_epoch())
                .contains(&header.leader_epoch),
        }
    }

    fn appended(&self, header: &BatchHeader, batch: &[u8], now_ms: i64) {
        assert!(
            header.base_offset >= self.high_watermark.get().max(self.durable.get()),
            "an append replaces nothing that is durable or committed"
        );
        self.epochs
            .borrow_mut()
            .note(header.leader_epoch, header.base_offset);
        let marker = Marker::read(header, batch);
        self.producers.borrow_mut().note(header, marker, now_ms);
        if header.is_transactional() {
            self.transactions().note(header, marker);
        }
    }

    fn needs_header(&self, header: &BatchHeader) -> bool {
        // A replica that copies the compacted log may lead when the producer retries.
        let is_replicated = self.registration.borrow().replicas.len() > 1;
        (self.producers.borrow()).depends_on(header, is_replicated.then(now_ms))
    }

    fn truncated(&self, next_offset: Offset) {
        self.epochs.borrow_mut().truncate(next_offset);
        let transactions = &mut *self.transactions.borrow_mut();
        transactions.truncate(next_offset);
        let is_open = |id| transactions.open_since(id).is_some();
        self.producers.borrow_mut().truncate(next_offset, is_open);
        for watermark in [
            &self.durable,
            &self.high_watermark,
            &self.compacted_everywhere,
        ] {
            watermark.update(|offset| offset.min(next_offset));
        }
    }

    fn durable(&self, offset: Offset) {
        self.durable.set(offset);
        let has_committed = self.commit();
        while let Some(stored) = take_through(&self.unstored, offset) {
            self.wait(stored);
        }
        // After the acknowledgements, which take far less time than the fetches.
        if has_committed {
            self.fire_watchers();
        }
        self.queue_response();
    }

    fn stopped(&self, why: LogError) {
        self.fail_all_waiters(why.into());
        if why == LogError::Offline {
            self.context.queue_alter_partition(self.id);
            self.queue_response();
        }
    }

    fn high_watermark(&self) -> Offset {
        self.high_watermark.get()
    }

    fn restore_high_watermark(&self, offset: Offset) {
        self.high_watermark.update(|known| known.max(offset));
    }

    fn shortened(&self) {
        self.is_shortened.set(true);
    }
}
