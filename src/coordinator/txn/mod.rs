//! Transactions, as a [`StateMachine`] for one partition of `__transaction_state`.
//!
//! A transaction ends in two steps. Its outcome is committed here, as a [`PendingMarkers`]. The shard
//! then writes a marker to each of its partitions, and reports back. A coordinator that loads a
//! transaction between the two steps writes the markers again.

mod describe;
mod hold;
mod partitions;
mod requests;
mod state;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;

use self::state::{Transaction, TxnState};
use self::table::Table;
use super::{Env, HeldReply, StateMachine, Unreadable};
use crate::config::Settings;
use crate::io::{Budget, Permit};
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::metrics::{self, Counter, Gauge};
use crate::replica::VerificationToken;
use crate::wire::batch::{BatchBuilder, Compression, Marker, Unpacked};
use crate::wire::{LeaderEpoch, ProducerId};
pub(crate) use describe::Filter;
pub(crate) use partitions::Partitions;
pub(crate) use requests::{AddPartitionsToTxn, TxnError};

/// A batch is closed after the record that takes it past this.
const BATCH_BYTES: usize = 256 << 10;
/// Requests that wait for one transaction to end. Further ones are told to retry.
const WAITING_MAX: usize = 64;

/// Process-wide, so that verification tokens keep increasing when a coordinator is reloaded.
static DECISIONS: AtomicU64 = AtomicU64::new(0);

/// An outcome whose markers are yet to be written.
pub(crate) struct PendingMarkers {
    pub(crate) id: Rc<str>,
    pub(crate) marker: Marker,
    pub(crate) token: VerificationToken,
    pub(crate) partitions: Partitions,
    /// Metadata of this version or later knows of their topics.
    pub(crate) metadata_version: u64,
}

struct PendingCompletion {
    commits: bool,
    token: VerificationToken,
    waiting: Vec<Box<dyn FnOnce()>>,
}

pub(crate) struct TxnCoordinator {
    leader_epoch: LeaderEpoch,
    by_id: Table,
    /// When each open transaction times out.
    deadlines: BTreeSet<(i64, Rc<str>)>,
    ending: BTreeMap<Rc<str>, PendingCompletion>,
    wakeup: Option<Instant>,
    spare_producer_id: Option<ProducerId>,
    /// Borrows from the node's pool. Loading may exceed it.
    budget: Rc<Budget>,
    memory: Permit,
    /// The ids to write to the log. Only the last state of each is written.
    changed: BTreeSet<Rc<str>>,
    decisions: Vec<PendingMarkers>,
    hold: Option<hold::Hold>,
    replies: Vec<HeldReply>,
}

impl TxnCoordinator {
    fn id_count(&self) -> usize {
        self.by_id.len()
    }

    fn open_count(&self) -> usize {
        self.deadlines.len() + self.ending.len()
    }

    /// Answers [`TxnError::NeedsProducerId`].
    pub(crate) fn set_next_producer_id(&mut self, producer_id: ProducerId) {
        self.spare_producer_id = Some(producer_id);
    }

    pub(crate) fn is_ending(&self, id: &str, token: VerificationToken) -> bool {
        self.ending.get(id).is_some_and(|it| it.token == token)
    }

    /// For [`TxnError::PendingCompletion`]: what to run once the transaction has ended, if there is room.
    pub(crate) fn waiting_for(&mut self, id: &str) -> Option<&mut Vec<Box<dyn FnOnce()>>> {
        let waiting = &mut self.ending.get_mut(id)?.waiting;
        (waiting.len() < WAITING_MAX).then_some(waiting)
    }

    /// Call once all the markers of this id's decision are committed.
    pub(crate) fn complete(&mut self, env: &Env, id: &str) {
        // Woken first, so that the next transaction's start shares this change's write.
        (self.ending.remove(id).into_iter().flat_map(|it| it.waiting)).for_each(|wake| wake());
        self.edit(env, id, |transaction| {
            if let TxnState::Prepare { commits } = transaction.state {
                transaction.state = TxnState::Complete { commits };
                transaction.partitions = Partitions::default();
                let counter = [Counter::TransactionsAborted, Counter::TransactionsCommitted];
                metrics::add(counter[usize::from(commits)], 1);
            }
        });
    }

    fn token(&self) -> VerificationToken {
        VerificationToken(self.leader_epoch, DECISIONS.load(Ordering::Relaxed))
    }

    fn take(&mut self, id: &str) -> Option<(Rc<str>, Transaction)> {
        let (id, transaction) = self.by_id.remove(id)?;
        self.memory.resize(self.by_id.size_in_memory());
        if let Some(deadline) = transaction.deadline_ms() {
            self.deadlines.remove(&(deadline, id.clone()));
        }
        Some((id, transaction))
    }

    fn put(&mut self, id: Rc<str>, transaction: Transaction) {
        (self.deadlines).extend(transaction.deadline_ms().map(|at| (at, id.clone())));
        self.by_id.insert(id, transaction);
        self.memory.resize(self.by_id.size_in_memory());
    }

    /// Every change but a removal goes through here. An unknown id starts from the default.
    fn edit(&mut self, env: &Env, id: &str, work: impl FnOnce(&mut Transaction)) {
        let (id, mut transaction) = self
            .take(id)
            .unwrap_or_else(|| (id.into(), Transaction::default()));
        work(&mut transaction);
        transaction.updated_ms = env.now_ms;
        if let Some(deadline) = transaction.deadline_ms() {
            self.wake_by(env, deadline);
        }
        self.put(id.clone(), transaction);
        self.queue_markers(&id);
        self.changed.insert(id);
    }

    /// The wakeup only moves earlier, so that a stream of short transactions sets no timers.
    fn wake_by(&mut self, env: &Env, deadline_ms: i64) {
        let wait_ms = deadline_ms
            .saturating_sub(env.now_ms)
            .clamp(0, i32::MAX.into());
        let at = env.now + Duration::from_millis(wait_ms as u64);
        self.wakeup = Some(self.wakeup.map_or(at, |other| other.min(at)));
    }

    fn queue_markers(&mut self, id: &Rc<str>) {
        let Some(transaction) = self.by_id.get_active(id) else {
            return;
        };
        let TxnState::Prepare { commits } = transaction.state else {
            return;
        };
        DECISIONS.fetch_add(1, Ordering::Relaxed);
        let (token, waiting) = (self.token(), Vec::new());
        self.ending.insert(
            id.clone(),
            PendingCompletion {
                commits,
                token,
                waiting,
            },
        );
        let held = self.hold.as_mut().filter(|_| commits);
        held.map_or(&mut self.decisions, |it| &mut it.decisions)
            .push(PendingMarkers {
                id: id.clone(),
                marker: Marker {
                    producer_id: transaction.producer.id,
                    producer_epoch: transaction.producer.epoch,
                    commits,
                    coordinator_epoch: Some(self.leader_epoch),
                },
                token,
                partitions: transaction.partitions.clone(),
                metadata_version: transaction.metadata_version,
            });
    }
}

impl StateMachine for TxnCoordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    /// A decision whose markers the shard must write.
    type Effect = PendingMarkers;

    fn new(budget: Rc<Budget>, leader_epoch: LeaderEpoch) -> Self {
        Self {
            leader_epoch,
            by_id: Table::default(),
            deadlines: BTreeSet::new(),
            ending: BTreeMap::new(),
            wakeup: None,
            spare_producer_id: None,
            memory: budget
                .try_take(0)
                .expect("an empty permit is always available"),
            budget,
            changed: BTreeSet::new(),
            decisions: Vec::new(),
            hold: None,
            replies: Vec::new(),
        }
    }

    fn expiry_interval(settings: &Settings) -> Duration {
        settings.transactional_id_check_interval
    }

    fn gauges(&self) -> Vec<(Gauge, usize)> {
        vec![
            (Gauge::TransactionalIds, self.id_count()),
            (Gauge::TransactionsOpen, self.open_count()),
        ]
    }

    fn take_effects(&mut self) -> Vec<PendingMarkers> {
        std::mem::take(&mut self.decisions)
    }

    fn replay(&mut self, batch: &Unpacked<'_>, _: &[u8]) -> Result<(), Unreadable> {
        for record in batch.records().filter(|_| !batch.header.is_control()) {
            let (id, transaction) = state::read(&record?)?;
            self.take(&id);
            if let Some(transaction) = transaction {
                self.put(id.into(), transaction);
            }
        }
        Ok(())
    }

    fn resume(&mut self, env: &Env) {
        for id in Vec::from_iter(self.by_id.active_ids().cloned()) {
            self.queue_markers(&id);
        }
        self.tick(env);
    }

    fn next_wakeup(&self) -> Option<Instant> {
        self.wakeup
            .into_iter()
            .chain(self.hold.as_ref().map(|it| it.until))
            .min()
    }

    fn tick(&mut self, env: &Env) {
        if self.hold.as_ref().is_some_and(|it| it.until <= env.now) {
            self.end_hold();
        }
        self.wakeup.take_if(|at| *at <= env.now);
        while let Some((deadline, id)) = self.deadlines.first().cloned() {
            if deadline > env.now_ms {
                if self.wakeup.is_none() {
                    self.wake_by(env, deadline);
                }
                break;
            }
            tracing::info!(
                transactional_id = &*id,
                "aborting a transaction that timed out"
            );
            self.edit(env, &id, |it| it.fence(it.is_transaction_v2));
        }
    }

    fn expire(&mut self, env: &Env) {
        let since_ms = env.now_ms - env.settings.transactional_id_expiration.as_millis() as i64;
        let is_idle = |it: &Transaction| it.is_finished() && it.updated_ms <= since_ms;
        let idle = self.by_id.iter().filter(|(_, it)| is_idle(it));
        for id in Vec::from_iter(idle.map(|(id, _)| Rc::<str>::from(id))) {
            self.take(&id);
            self.changed.insert(id);
        }
    }

    fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    fn take_changes(&mut self, at_ms: i64) -> Box<dyn Iterator<Item = Bytes>> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        let records = changed.map(|id| state::write(&id, self.by_id.get(&id).as_deref()));
        let mut records = Vec::from_iter(records).into_iter();
        Box::new(std::iter::from_fn(move || {
            let (mut batch, mut bytes) = (BatchBuilder::new(Compression::None), 0);
            while bytes < BATCH_BYTES
                && let Some((key, value)) = records.next()
            {
                batch.push(at_ms, Some(&key), value.as_deref(), &[]);
                bytes += key.len() + value.map_or(0, |it| it.len());
            }
            (bytes > 0).then(|| batch.finish())
        }))
    }

    fn held_replies(&mut self) -> &mut Vec<HeldReply> {
        &mut self.replies
    }
}
