//! The groups of one partition of `__consumer_offsets`, as a [`StateMachine`].

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::batches::{Batches, Change};
use super::context::{MemoryHeadroom, OperationContext};
use super::record::GroupRecord;
use super::state::Group;
use crate::config::Settings;
use crate::coordinator::{Env, HeldReply, StateMachine, Unreadable};
use crate::io::{Budget, Permit};
use crate::metadata::OFFSETS_TOPIC;
use crate::metrics::Gauge;
use crate::replica::ProducerEpoch;
use crate::wire::batch::{Marker, Record, Unpacked};
use crate::wire::{LeaderEpoch, ProducerId};

const CHANGE_SPLIT_BYTES_MAX: usize = 8 << 20;

pub(crate) struct GroupCoordinator {
    pub(super) groups: BTreeMap<Rc<str>, Box<Group>>,
    wakeups: BTreeSet<(Instant, Rc<str>)>,
    /// Shared by the coordinators of a shard. Loading may exceed it.
    budget: Rc<Budget>,
    memory: Permit,
    /// By producer id, the groups with offset commits in its open transaction.
    pending: BTreeMap<ProducerId, BTreeSet<Rc<str>>>,
    pub(super) changes: Vec<Change>,
    pub(super) replies: Vec<HeldReply>,
}

impl GroupCoordinator {
    /// `producer` is the producer id, if the record is in a transaction.
    pub(super) fn replay_record(
        &mut self,
        record: &Record<'_>,
        producer: Option<ProducerId>,
    ) -> Result<(), Unreadable> {
        let (id, entry) = GroupRecord::read(record)?;
        if !self.groups.contains_key(&id[..]) {
            self.groups.insert(id[..].into(), Box::default());
        }
        let group = self.groups.get_mut(&id[..]).expect("just added");
        group.replay(entry, producer, record.timestamp);
        if group.is_vacant() {
            self.groups.remove(&id[..]);
        } else if let Some(producer) = producer {
            self.pending.entry(producer).or_default().insert(id.into());
        }
        Ok(())
    }

    /// Applies or drops the offset commits in the marker's transaction.
    pub(crate) fn end_transaction(&mut self, env: &Env, marker: Marker) {
        for id in self.pending.remove(&marker.producer_id).unwrap_or_default() {
            self.with_group(env, &id, |group, _| group.offsets.resolve(&marker));
        }
        self.changes.push(Change::Marker(marker, env.now_ms));
    }

    fn for_each_group(&mut self, env: &Env, work: fn(&mut Group, &mut OperationContext)) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.with_group(env, &id, work);
        }
    }

    /// Runs `work` on the group. If the group does not exist, `work` gets a vacant one.
    pub(super) fn with_group<T>(
        &mut self,
        env: &Env,
        id: &str,
        work: impl FnOnce(&mut Group, &mut OperationContext) -> T,
    ) -> T {
        let id = match self.groups.get_key_value(id) {
            Some((known, _)) => known.clone(),
            None => id.into(),
        };
        let group = self.groups.entry(id.clone()).or_default();
        let size_before = group.size_in_memory(&id);
        let used = self.budget.used_on_node() + if size_before == 0 { id.len() } else { 0 };
        let mut context = OperationContext {
            env,
            group_id: &id,
            room: MemoryHeadroom::new(self.budget.capacity(), used, group.members_size),
            entries: Vec::new(),
            replies: &mut self.replies,
            producer: None,
            wakeup: None,
            members_changed: false,
            rebalance_reason: None,
        };
        let outcome = work(group, &mut context);
        if context.members_changed {
            group.on_members_changed(&mut context);
        }
        let OperationContext {
            entries,
            wakeup,
            producer,
            rebalance_reason,
            ..
        } = context;
        if let Some(reason) = rebalance_reason {
            group.last_rebalance = Some((env.now_ms, reason));
        }
        (self.memory).resize(self.memory.amount() + group.size_in_memory(&id) - size_before);
        if !entries.is_empty() {
            if let Some(ProducerEpoch { id: producer, .. }) = producer {
                self.pending.entry(producer).or_default().insert(id.clone());
            }
            self.changes.push(Change::Entries {
                group: id.clone(),
                at_ms: env.now_ms,
                producer,
                entries,
            });
        }

        let is_vacant = group.is_vacant();
        let earliest = group.wakeup.into_iter().chain(wakeup).min();
        let earliest = earliest.filter(|_| !is_vacant);
        if earliest != group.wakeup {
            if let Some(old) = std::mem::replace(&mut group.wakeup, earliest) {
                self.wakeups.remove(&(old, id.clone()));
            }
            self.wakeups.extend(earliest.map(|at| (at, id.clone())));
        }
        if is_vacant {
            self.groups.remove(&id);
        }
        outcome
    }
}

impl StateMachine for GroupCoordinator {
    const TOPIC: &str = OFFSETS_TOPIC;
    const MEMORY_GAUGE: Option<Gauge> = Some(Gauge::GroupMemoryBytes);
    type Effect = Infallible;

    fn new(budget: Rc<Budget>, _: LeaderEpoch) -> Self {
        Self {
            groups: BTreeMap::new(),
            wakeups: BTreeSet::new(),
            memory: budget
                .try_take(0)
                .expect("an empty permit is always available"),
            budget,
            pending: BTreeMap::new(),
            changes: Vec::new(),
            replies: Vec::new(),
        }
    }

    fn expiry_interval(settings: &Settings) -> Duration {
        settings.offsets_retention_check_interval
    }

    fn gauges(&self) -> Vec<(Gauge, usize)> {
        vec![(Gauge::Groups, self.groups.len())]
    }

    fn forget_deleted_topics(&mut self, env: &Env) {
        self.for_each_group(env, Group::forget_deleted_topics);
    }

    fn replay(&mut self, batch: &Unpacked<'_>, bytes: &[u8]) -> Result<(), Unreadable> {
        let header = &batch.header;
        if let Some(marker) = Marker::read(header, bytes) {
            for id in self.pending.remove(&marker.producer_id).unwrap_or_default() {
                self.groups
                    .entry(id)
                    .and_modify(|group| group.offsets.resolve(&marker));
            }
            return Ok(());
        }
        let producer = header.producer_id.filter(|_| header.is_transactional());
        (batch.records()).try_for_each(|record| self.replay_record(&record?, producer))
    }

    /// Restarts every member's session timeout.
    fn resume(&mut self, env: &Env) {
        let sizes = self
            .groups
            .iter()
            .map(|(id, group)| group.size_in_memory(id));
        self.memory.resize(sizes.sum());
        self.for_each_group(env, Group::tick);
        self.forget_deleted_topics(env);
    }

    fn next_wakeup(&self) -> Option<Instant> {
        self.wakeups.first().map(|(at, _)| *at)
    }

    fn tick(&mut self, env: &Env) {
        while self.next_wakeup().is_some_and(|at| at <= env.now)
            && let Some((_, id)) = self.wakeups.pop_first()
        {
            self.with_group(env, &id, |group, context| {
                group.wakeup = None;
                group.tick(context);
            });
        }
    }

    /// Removes expired offsets, and then the groups that have nothing left.
    fn expire(&mut self, env: &Env) {
        self.for_each_group(env, Group::expire);
    }

    fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    fn take_changes(&mut self, _: i64) -> Box<dyn Iterator<Item = Bytes>> {
        let split_bytes = self.budget.capacity().min(CHANGE_SPLIT_BYTES_MAX);
        Box::new(Batches::new(std::mem::take(&mut self.changes), split_bytes))
    }

    fn held_replies(&mut self) -> &mut Vec<HeldReply> {
        &mut self.replies
    }
}
