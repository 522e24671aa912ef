//! A group on the consumer protocol (KIP-848), in which the broker computes the assignment.
//!
//! A change of members or topics raises the group's epoch and leads to a new target for each
//! member. A member then moves towards its target, one heartbeat at a time. Everything but the
//! deadlines changes only by applying an entry.

mod assignors;
mod classic_members;
mod heartbeat;
mod reconcile;
mod subscriptions;

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::assignment::{Current, Progress};
use super::classic::{MEMBER_BYTES, protocols_weight};
use super::context::OperationContext;
use super::identity::{Claim, check_instance};
use super::partitions::{PartitionId, Partitions};
use super::record::Entry;
use crate::metadata::Image;
use crate::wire::ErrorCode;
use crate::wire::stored::{EpochValue, MemberValue};
pub(super) use assignors::Assignor;
pub(super) use classic_members::{assignment_for, subscription_of};
pub(super) use heartbeat::check_heartbeat;

/// In a target, in an assignment and among the holders.
const PARTITION_BYTES: usize = 192;
const TOPIC_NAME_BYTES: usize = 48;
const FIRST_COMMIT_VERSION: i16 = 9;

#[derive(Default)]
pub(super) struct Member {
    pub(super) about: MemberValue,
    pub(super) target: Partitions,
    pub(super) current: Current,
    /// `None` until the first tick after loading.
    expires: Option<Instant>,
    /// For giving up partitions; on the classic protocol, for joining or syncing.
    act_by: Option<Instant>,
}

pub(super) fn weight_of(id: &str, about: &MemberValue) -> usize {
    let texts = [&about.instance_id, &about.rack_id, &about.topic_regex];
    let names = about.topic_names.iter();
    MEMBER_BYTES
        + 2 * (id.len() + texts.into_iter().flatten().map(String::len).sum::<usize>())
        + about.client_id.len()
        + names.map(|it| TOPIC_NAME_BYTES + it.len()).sum::<usize>()
        + (about.classic.as_ref()).map_or(0, |terms| protocols_weight(&terms.protocols))
}

impl Member {
    fn session_end(&self, context: &OperationContext) -> Instant {
        match &self.about.classic {
            Some(terms) => context.env.after_ms(terms.session_timeout_ms),
            None => context.env.now + context.env.settings.consumer_session_timeout,
        }
    }

    fn heard(&mut self, context: &mut OperationContext) {
        self.expires = Some(context.wake_at(self.session_end(context)));
    }

    /// Starts its rebalance timeout, unless that is running.
    fn hurry(&mut self, context: &mut OperationContext) {
        if self.act_by.is_none() {
            self.act_by = Some(context.wake_after_ms(self.about.rebalance_timeout_ms));
        }
    }

    fn check_epoch(&self, epoch: i32) -> Result<(), ErrorCode> {
        match self.about.classic {
            _ if epoch == self.current.epoch => Ok(()),
            Some(_) => Err(ErrorCode::ILLEGAL_GENERATION),
            None => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }
}

#[derive(Default)]
pub(super) struct Consumers {
    pub(super) epoch: i32,
    /// When the epoch last rose.
    pub(super) since_ms: i64,
    topics_hash: i64,
    pub(super) target_epoch: i32,
    pub(super) members: BTreeMap<String, Member>,
    /// The ids of static members, by instance id.
    instances: BTreeMap<String, String>,
    /// How many members hold each partition: one, except midway through a compacted log.
    holders: FxHashMap<PartitionId, u32>,
    /// The metadata that `topics_hash` was last checked against.
    checked_image: Weak<Image>,
}

impl Consumers {
    /// Compaction reorders and drops entries, so any may come first.
    pub(super) fn apply(&mut self, entry: Entry, at_ms: i64) {
        match entry {
            Entry::Epoch(Some(value)) => {
                (self.epoch, self.topics_hash) = (value.epoch, value.topics_hash);
                self.since_ms = at_ms;
            }
            Entry::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or(0),
            Entry::Member(id, about) => self.set_about(id, about.map(|about| *about)),
            Entry::Target(id, Some(target)) => self.members.entry(id).or_default().target = target,
            Entry::Target(id, None) => {
                self.members.entry(id).and_modify(|it| it.target.clear());
            }
            Entry::Current(id, current) => self.set_current(id, current),
            Entry::Epoch(None) | Entry::Offset { .. } | Entry::Classic(_) => {}
        }
    }

    fn set_about(&mut self, id: String, about: Option<MemberValue>) {
        if let Some(instance) = self
            .members
            .get(&id)
            .and_then(|it| it.about.instance_id.as_ref())
            && self.instances.get(instance) == Some(&id)
        {
            self.instances.remove(instance);
        }
        let Some(about) = about else {
            self.set_current(id.clone(), None);
            self.members.remove(&id);
            return;
        };
        if let Some(instance) = &about.instance_id {
            self.instances.insert(instance.clone(), id.clone());
        }
        self.members.entry(id).or_default().about = about;
    }

    fn set_current(&mut self, id: String, current: Option<Current>) {
        if current.is_none() && !self.members.contains_key(&id) {
            return;
        }
        let member = self.members.entry(id).or_default();
        let old = std::mem::replace(&mut member.current, current.unwrap_or_default());
        for partition in member.current.held() {
            *self.holders.entry(*partition).or_default() += 1;
        }
        for partition in old.held() {
            match self.holders.get_mut(partition) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
    }

    pub(super) fn write(&mut self, context: &mut OperationContext, entry: Entry) {
        context.entries.push(entry.clone());
        context.members_changed = true;
        self.apply(entry, context.env.now_ms);
    }

    pub(super) fn weight(&self) -> usize {
        let weight = |(id, member): (&String, &Member)| {
            let partitions = member.target.len().max(member.current.held_count());
            weight_of(id, &member.about) + PARTITION_BYTES * partitions
        };
        self.members.iter().map(weight).sum()
    }

    pub(super) fn state_name(&self) -> &'static str {
        let is_settled = |member: &Member| {
            member.current.progress == Progress::Stable && member.current.epoch == self.target_epoch
        };
        if self.members.is_empty() {
            "Empty"
        } else if self.epoch != self.target_epoch {
            "Assigning"
        } else if self.members.values().all(is_settled) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    fn raise_epoch(&mut self, context: &mut OperationContext, topics_hash: i64) {
        let epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.write(
            context,
            Entry::Epoch(Some(EpochValue { epoch, topics_hash })),
        );
    }

    /// Leaves the epoch as it is.
    fn erase_member(&mut self, context: &mut OperationContext, id: &str) {
        self.write(context, Entry::Current(id.to_owned(), None));
        self.write(context, Entry::Target(id.to_owned(), None));
        self.write(context, Entry::Member(id.to_owned(), None));
    }

    fn remove(&mut self, context: &mut OperationContext, id: &str) {
        self.erase_member(context, id);
        self.raise_epoch(context, self.topics_hash);
    }

    /// Writes a tombstone for everything of the group but its offsets.
    pub(super) fn erase(&mut self, context: &mut OperationContext) {
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.erase_member(context, &id);
        }
        self.write(context, Entry::TargetEpoch(None));
        self.write(context, Entry::Epoch(None));
    }

    fn find(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, ErrorCode> {
        check_instance(&self.instances, id, instance)?;
        self.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    pub(super) fn check_commit(&mut self, who: &Claim, version: i16) -> Result<(), ErrorCode> {
        if who.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.find(who.member_id, None)?;
        if member.about.classic.is_none() && version < FIRST_COMMIT_VERSION {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        member.check_epoch(who.generation)
    }

    pub(super) fn check_fetch(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_empty() && epoch < 0 {
            return Ok(());
        }
        let member = self.members.get(member_id);
        (member.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?).check_epoch(epoch)
    }

    /// Acts on the deadlines that have passed, and asks to be woken for the rest.
    pub(super) fn tick(&mut self, context: &mut OperationContext) {
        let mut overdue = Vec::new();
        for (id, member) in &mut self.members {
            if member.expires.is_none() {
                member.heard(context);
                if member.current.progress == Progress::Revoking
                    && !member.current.revoking.is_empty()
                {
                    member.hurry(context);
                }
            }
            let mut deadlines = member.expires.into_iter().chain(member.act_by);
            if deadlines.any(|deadline| context.is_past(deadline)) {
                overdue.push(id.clone());
            }
        }
        for id in overdue {
            tracing::info!(group = context.group_id, member = id, "a member timed out");
            self.remove(context, &id);
        }
    }
}
