//! Consumer groups, as a state machine with no I/O and no clock.
//!
//! A [`Coordinator`] holds the groups of one partition of `__consumer_offsets`. An operation
//! changes them at once and leaves [`Change`]s to be appended to that partition. No answer may
//! be sent before they are committed. Replaying the partition gives the groups back.

mod classic;
mod consumer;
mod describe;
mod migration;
mod offsets;
mod partitions;
mod record;
mod requests;
mod state;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

pub(crate) use self::classic::{refused_join, refused_sync};
use self::record::Entry;
pub(crate) use self::record::{Batches, Change, Unreadable};
use self::state::Group;
pub(crate) use self::turn::{Client, Env, HeldReply, Responder};
use self::turn::{Room, Turn};
use crate::io::{Budget, Permit};
use crate::wire::ErrorCode;
use crate::wire::batch::Record;
use crate::wire::messages::{MemberIdentity, SyncGroupRequest};

/// The partition of `__consumer_offsets` that holds a group, as Kafka and its tools compute it.
pub(crate) fn partition_of(group_id: &str, partitions: usize) -> i32 {
    let java_hash = (group_id.encode_utf16()).fold(0i32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    java_hash.checked_abs().unwrap_or(0) % partitions as i32
}

/// What operations have left for the caller to do.
#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) changes: Vec<Change>,
    pub(crate) replies: Vec<HeldReply>,
}

pub(crate) struct Coordinator {
    groups: BTreeMap<Rc<str>, Box<Group>>,
    wakeups: BTreeSet<(Instant, Rc<str>)>,
    /// Shared by the coordinators of a shard. Loading may overdraw it.
    budget: Rc<Budget>,
    memory: Permit,
    pub(crate) outbox: Outbox,
}

impl Coordinator {
    pub(crate) fn new(budget: Rc<Budget>) -> Self {
        Self {
            groups: BTreeMap::new(),
            wakeups: BTreeSet::new(),
            memory: budget.try_take(0).expect("nothing can always be lent"),
            budget,
            outbox: Outbox::default(),
        }
    }

    /// Takes in the next record of the partition. [`Coordinator::resume`] follows the last.
    pub(crate) fn replay(&mut self, record: &Record<'_>) -> Result<(), Unreadable> {
        let (id, entry) = Entry::read(record)?;
        if !self.groups.contains_key(&id[..]) {
            self.groups.insert(id[..].into(), Box::default());
        }
        let group = self.groups.get_mut(&id[..]).expect("just added");
        group.replay(entry, record.timestamp);
        if group.is_vacant() {
            self.groups.remove(&id[..]);
        }
        Ok(())
    }

    /// Starts every member's session afresh.
    pub(crate) fn resume(&mut self, env: &Env) {
        let weights = self.groups.iter().map(|(id, group)| group.weight(id));
        self.memory.resize(weights.sum());
        self.on_each(env, Group::tick);
        self.forget_deleted_topics(env);
    }

    pub(crate) fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub(crate) fn next_wakeup(&self) -> Option<Instant> {
        self.wakeups.first().map(|(at, _)| *at)
    }

    pub(crate) fn tick(&mut self, env: &Env) {
        while self.next_wakeup().is_some_and(|at| at <= env.now)
            && let Some((_, id)) = self.wakeups.pop_first()
        {
            self.on_group(env, &id, |group, turn| {
                group.wakeup = None;
                group.tick(turn);
            });
        }
    }

    /// Removes expired offsets, and then the groups that have nothing left.
    pub(crate) fn expire(&mut self, env: &Env) {
        self.on_each(env, Group::expire);
    }

    pub(crate) fn forget_deleted_topics(&mut self, env: &Env) {
        self.on_each(env, Group::forget_deleted_topics);
    }

    fn on_each(&mut self, env: &Env, work: fn(&mut Group, &mut Turn)) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.on_group(env, &id, work);
        }
    }

    /// A group that does not exist is given to `work` as a vacant one.
    fn on_group<T>(
        &mut self,
        env: &Env,
        id: &str,
        work: impl FnOnce(&mut Group, &mut Turn) -> T,
    ) -> T {
        let id = match self.groups.get_key_value(id) {
            Some((known, _)) => known.clone(),
            None => id.into(),
        };
        let group = self.groups.entry(id.clone()).or_default();
        let weight_before = group.weight(&id);
        let used = self.budget.used() + if weight_before == 0 { id.len() } else { 0 };
        let mut turn = Turn {
            env,
            group_id: &id,
            room: Room::new(self.budget.capacity(), used, group.members_weight),
            entries: Vec::new(),
            replies: &mut self.outbox.replies,
            wakeup: None,
            members_changed: false,
        };
        let outcome = work(group, &mut turn);
        if turn.members_changed {
            group.settle(&mut turn);
        }
        let Turn {
            entries, wakeup, ..
        } = turn;
        (self.memory).resize(self.memory.amount() + group.weight(&id) - weight_before);
        if !entries.is_empty() {
            self.outbox.changes.push(Change {
                group: id.clone(),
                at_ms: env.now_ms,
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

/// Who a request says that it is from.
struct Claim<'a> {
    member_id: &'a str,
    instance_id: Option<&'a str>,
    generation: i32,
}

impl<'a> From<&'a SyncGroupRequest> for Claim<'a> {
    fn from(request: &'a SyncGroupRequest) -> Self {
        Self {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        }
    }
}

/// `instances` maps instance ids to member ids.
fn check_instance(
    instances: &BTreeMap<String, String>,
    member_id: &str,
    instance_id: Option<&str>,
) -> Result<(), ErrorCode> {
    match instance_id.map(|it| instances.get(it)) {
        Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        Some(Some(holder)) if holder != member_id => Err(ErrorCode::FENCED_INSTANCE_ID),
        _ => Ok(()),
    }
}

/// An operator names a static member by its instance id alone.
fn leaving_id(
    instances: &BTreeMap<String, String>,
    who: &MemberIdentity,
) -> Result<String, ErrorCode> {
    let instance = who.group_instance_id.as_deref();
    match instance.and_then(|it| instances.get(it)) {
        Some(holder) if who.member_id.is_empty() => Ok(holder.clone()),
        _ => check_instance(instances, &who.member_id, instance).map(|()| who.member_id.clone()),
    }
}

fn code_of(outcome: Result<(), ErrorCode>) -> ErrorCode {
    outcome.err().unwrap_or_default()
}
