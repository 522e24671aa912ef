//! A group on the consumer protocol (KIP-848), in which the broker computes the assignment.
//!
//! A change of members or topics bumps the group epoch and produces a new target assignment. Each
//! member then reconciles towards its target, one heartbeat at a time. All state but the deadlines
//! changes only by applying a record.

mod assignors;
mod classic_members;
mod heartbeat;
mod reconcile;
mod subscriptions;

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::assignment::{CurrentAssignment, MemberState};
use super::classic::{MEMBER_BYTES, protocols_size};
use super::context::OperationContext;
use super::identity::{MemberClaim, check_instance_id};
use super::partitions::{PartitionId, Partitions};
use super::record::GroupRecord;
use crate::metadata::Image;
use crate::wire::ErrorCode;
use crate::wire::stored::{EpochValue, MemberValue};
pub(super) use assignors::Assignor;
pub(super) use classic_members::{assignment_for, subscription_of};
pub(super) use heartbeat::check_heartbeat;

/// Memory counted per partition: in the target assignment, the current assignment and `holders`.
const PARTITION_BYTES: usize = 192;
const TOPIC_NAME_BYTES: usize = 48;
const FIRST_COMMIT_VERSION: i16 = 9;

#[derive(Default)]
pub(super) struct Member {
    pub(super) metadata: MemberValue,
    pub(super) target: Partitions,
    pub(super) current: CurrentAssignment,
    /// When the session times out. `None` until the first tick after loading.
    expires: Option<Instant>,
    /// The deadline to revoke partitions or, on the classic protocol, to join or sync.
    rebalance_deadline: Option<Instant>,
}

pub(super) fn member_size(id: &str, metadata: &MemberValue) -> usize {
    let texts = [
        &metadata.instance_id,
        &metadata.rack_id,
        &metadata.topic_regex,
    ];
    let names = metadata.topic_names.iter();
    MEMBER_BYTES
        + 2 * (id.len() + texts.into_iter().flatten().map(String::len).sum::<usize>())
        + metadata.client_id.len()
        + names.map(|it| TOPIC_NAME_BYTES + it.len()).sum::<usize>()
        + (metadata.classic.as_ref()).map_or(0, |classic_metadata| {
            protocols_size(&classic_metadata.protocols)
        })
}

impl Member {
    fn session_deadline(&self, context: &OperationContext) -> Instant {
        match &self.metadata.classic {
            Some(classic_metadata) => context.env.after_ms(classic_metadata.session_timeout_ms),
            None => context.env.now + context.config().session_timeout,
        }
    }

    fn renew_session(&mut self, context: &mut OperationContext) {
        self.expires = Some(context.wake_at(self.session_deadline(context)));
    }

    /// Does nothing if the rebalance timeout is already running.
    fn start_rebalance_timeout(&mut self, context: &mut OperationContext) {
        if self.rebalance_deadline.is_none() {
            self.rebalance_deadline =
                Some(context.wake_after_ms(self.metadata.rebalance_timeout_ms));
        }
    }

    fn check_epoch(&self, epoch: i32) -> Result<(), ErrorCode> {
        match self.metadata.classic {
            _ if epoch == self.current.epoch => Ok(()),
            Some(_) => Err(ErrorCode::ILLEGAL_GENERATION),
            None => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }
}

#[derive(Default)]
pub(super) struct ConsumerGroup {
    pub(super) epoch: i32,
    /// When the group epoch was last bumped.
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

impl ConsumerGroup {
    /// Compaction reorders and drops records, so any may come first.
    pub(super) fn apply(&mut self, entry: GroupRecord, at_ms: i64) {
        match entry {
            GroupRecord::Epoch(Some(value)) => {
                (self.epoch, self.topics_hash) = (value.epoch, value.topics_hash);
                self.since_ms = at_ms;
            }
            GroupRecord::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or(0),
            GroupRecord::Member(id, metadata) => {
                self.set_metadata(id, metadata.map(|metadata| *metadata))
            }
            GroupRecord::TargetAssignment(id, Some(target)) => {
                self.members.entry(id).or_default().target = target
            }
            GroupRecord::TargetAssignment(id, None) => {
                self.members.entry(id).and_modify(|it| it.target.clear());
            }
            GroupRecord::CurrentAssignment(id, current) => self.set_current(id, current),
            _ => {}
        }
    }

    fn set_metadata(&mut self, id: String, metadata: Option<MemberValue>) {
        if let Some(instance) = self
            .members
            .get(&id)
            .and_then(|it| it.metadata.instance_id.as_ref())
            && self.instances.get(instance) == Some(&id)
        {
            self.instances.remove(instance);
        }
        let Some(metadata) = metadata else {
            self.set_current(id.clone(), None);
            self.members.remove(&id);
            return;
        };
        if let Some(instance) = &metadata.instance_id {
            self.instances.insert(instance.clone(), id.clone());
        }
        self.members.entry(id).or_default().metadata = metadata;
    }

    fn set_current(&mut self, id: String, current: Option<CurrentAssignment>) {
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

    pub(super) fn write(&mut self, context: &mut OperationContext, entry: GroupRecord) {
        context.entries.push(entry.clone());
        context.members_changed = true;
        self.apply(entry, context.env.now_ms);
    }

    pub(super) fn size_in_memory(&self) -> usize {
        let size_in_memory = |(id, member): (&String, &Member)| {
            let partitions = member.target.len().max(member.current.held_count());
            member_size(id, &member.metadata) + PARTITION_BYTES * partitions
        };
        self.members.iter().map(size_in_memory).sum()
    }

    pub(super) fn state_name(&self) -> &'static str {
        let is_settled = |member: &Member| {
            member.current.state == MemberState::Stable && member.current.epoch == self.target_epoch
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

    fn bump_group_epoch(&mut self, context: &mut OperationContext, topics_hash: i64) {
        let epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.write(
            context,
            GroupRecord::Epoch(Some(EpochValue { epoch, topics_hash })),
        );
    }

    /// Does not bump the group epoch.
    fn erase_member(&mut self, context: &mut OperationContext, id: &str) {
        self.write(context, GroupRecord::CurrentAssignment(id.to_owned(), None));
        self.write(context, GroupRecord::TargetAssignment(id.to_owned(), None));
        self.write(context, GroupRecord::Member(id.to_owned(), None));
    }

    fn remove(&mut self, context: &mut OperationContext, id: &str) {
        context.note_rebalance(format_args!("member {id} left"));
        self.erase_member(context, id);
        self.bump_group_epoch(context, self.topics_hash);
    }

    /// Writes a tombstone for everything of the group but its offsets.
    pub(super) fn erase(&mut self, context: &mut OperationContext) {
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.erase_member(context, &id);
        }
        self.write(context, GroupRecord::TargetEpoch(None));
        self.write(context, GroupRecord::Epoch(None));
    }

    fn find(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, ErrorCode> {
        check_instance_id(&self.instances, id, instance)?;
        self.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    pub(super) fn check_commit(
        &mut self,
        who: &MemberClaim,
        version: i16,
    ) -> Result<(), ErrorCode> {
        if who.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.find(who.member_id, None)?;
        if member.metadata.classic.is_none() && version < FIRST_COMMIT_VERSION {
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

    /// Removes members that have timed out, and schedules a wakeup for the other deadlines.
    pub(super) fn tick(&mut self, context: &mut OperationContext) {
        let mut overdue = Vec::new();
        for (id, member) in &mut self.members {
            if member.expires.is_none() {
                member.renew_session(context);
                if member.current.state == MemberState::UnrevokedPartitions
                    && !member.current.revoking.is_empty()
                {
                    member.start_rebalance_timeout(context);
                }
            }
            let mut deadlines = member.expires.into_iter().chain(member.rebalance_deadline);
            if deadlines.any(|deadline| context.is_past(deadline)) {
                overdue.push(id.clone());
            }
        }
        for id in overdue {
            tracing::info!(group = context.group_id, member = id, "a member timed out");
            context.note_rebalance(format_args!("member {id} timed out"));
            self.remove(context, &id);
        }
    }
}
