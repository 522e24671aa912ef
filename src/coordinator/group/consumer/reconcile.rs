//! Reconciliation: how a member reaches its target assignment. It revokes partitions first, and is
//! assigned only those that no other member holds.

use std::collections::BTreeSet;

use super::{ConsumerGroup, Member, member_size};
use crate::coordinator::group::assignment::{CurrentAssignment, MemberState};
use crate::coordinator::group::context::OperationContext;
use crate::coordinator::group::partitions::{PartitionId, Partitions};
use crate::coordinator::group::record::GroupRecord;
use crate::metrics::{self, Counter};
use crate::wire::ErrorCode;
use crate::wire::stored::MemberValue;

/// The limit on distinct patterns in a group. Each is matched against every topic when the group
/// changes.
const PATTERNS_MAX: usize = 32;

impl ConsumerGroup {
    /// Whether nobody but `member` holds `partition`, which is not assigned to it.
    pub(super) fn is_free_for(&self, member: &Member, partition: &PartitionId) -> bool {
        let own = u32::from(member.current.revoking.contains(partition));
        self.holders
            .get(partition)
            .is_none_or(|&count| count <= own)
    }

    /// `owned` is the partitions that the member reports, if the request has them.
    fn next_assignment(
        &self,
        member: &Member,
        owned: Option<&Partitions>,
    ) -> Option<CurrentAssignment> {
        let Member {
            current, target, ..
        } = member;
        let may_own = |some: &Partitions| owned.is_none_or(|owned| !owned.is_disjoint(some));
        match current.state {
            MemberState::Stable if current.epoch == self.target_epoch => return None,
            MemberState::UnrevokedPartitions if may_own(&current.revoking) => return None,
            _ => {}
        }
        let (kept, revoking): (Partitions, Partitions) =
            (current.assigned.iter()).partition(|it| target.contains(it));
        // A member that has yet to take up its last assignment may be about to take up all of it.
        // It answers the next one too, since that differs from what it owns.
        let is_taking_up = current.epoch > 0
            && member.metadata.classic.is_none()
            && owned.is_some_and(|owned| !kept.is_subset(owned));
        if !revoking.is_empty() && (may_own(&revoking) || is_taking_up) {
            return Some(CurrentAssignment {
                state: MemberState::UnrevokedPartitions,
                assigned: kept,
                revoking,
                ..*current
            });
        }
        let is_available = |it: &&PartitionId| kept.contains(it) || self.is_free_for(member, it);
        let assigned: Partitions = target.iter().filter(is_available).copied().collect();
        let next = CurrentAssignment {
            epoch: self.target_epoch,
            previous_epoch: match current.epoch {
                same if same == self.target_epoch => current.previous_epoch,
                earlier => earlier,
            },
            state: match assigned.len() == target.len() {
                true => MemberState::Stable,
                false => MemberState::UnreleasedPartitions,
            },
            assigned,
            revoking: Partitions::new(),
        };
        (next != *current).then_some(next)
    }

    /// Checks that the group has room for a member with this metadata. `id` is its current id, if
    /// any.
    pub(super) fn check_capacity(
        &self,
        context: &OperationContext,
        id: &str,
        metadata: &MemberValue,
    ) -> Result<(), ErrorCode> {
        let known = self.members.get(id);
        let is_full =
            known.is_none() && self.members.len() >= context.env.settings.consumer_group_size_max;
        let before = known.map_or(0, |member| member_size(id, &member.metadata));
        let others = self.members.iter().filter(|(other, _)| *other != id);
        let patterns = others.map(|(_, it)| &it.metadata).chain([metadata]);
        let patterns: BTreeSet<_> = patterns.filter_map(|it| it.topic_regex.as_ref()).collect();
        if is_full
            || patterns.len() > PATTERNS_MAX
            || !context.admits_member(before, member_size(id, metadata))
        {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(())
    }

    /// Moves a restarted static member's metadata and assignment to its new member id.
    pub(super) fn replace_static_member(
        &mut self,
        context: &mut OperationContext,
        old_id: &str,
        id: &str,
    ) {
        let old = &self.members[old_id];
        let (metadata, target) = (Box::new(old.metadata.clone()), old.target.clone());
        let current = CurrentAssignment {
            epoch: 0,
            previous_epoch: 0,
            ..old.current.clone()
        };
        self.erase_member(context, old_id);
        self.write(context, GroupRecord::Member(id.to_owned(), Some(metadata)));
        self.write(
            context,
            GroupRecord::TargetAssignment(id.to_owned(), Some(target)),
        );
        self.write(
            context,
            GroupRecord::CurrentAssignment(id.to_owned(), Some(current)),
        );
    }

    /// Applies the member's new metadata and reconciles one step. True if its assignment changed.
    pub(super) fn advance(
        &mut self,
        context: &mut OperationContext,
        id: &str,
        metadata: Option<MemberValue>,
        owned: Option<&Partitions>,
    ) -> bool {
        let mut subscription_changed = false;
        if let Some(metadata) = metadata {
            let old = self.members.get(id).map(|member| &member.metadata);
            subscription_changed = old.is_none_or(|old| {
                (&old.topic_names, &old.topic_regex, &old.assignor)
                    != (
                        &metadata.topic_names,
                        &metadata.topic_regex,
                        &metadata.assignor,
                    )
            });
            if old != Some(&metadata) {
                self.write(
                    context,
                    GroupRecord::Member(id.to_owned(), Some(Box::new(metadata))),
                );
            }
        }
        if subscription_changed {
            context.note_rebalance(format_args!(
                "member {id} joined, or changed its subscription"
            ));
        }
        self.update_target_assignment(context, subscription_changed);

        let member = &self.members[id];
        let next = self.next_assignment(member, owned);
        let has_changed = (next.as_ref()).is_some_and(|it| it.assigned != member.current.assigned);
        let has_moved = next.is_some();
        if has_moved {
            self.write(context, GroupRecord::CurrentAssignment(id.to_owned(), next));
        }
        let member = self.members.get_mut(id).expect("just read");
        if has_moved {
            member.rebalance_deadline = None;
        }
        if member.current.state == MemberState::UnrevokedPartitions {
            member.start_rebalance_timeout(context);
        }
        member.renew_session(context);
        has_changed
    }

    fn update_target_assignment(&mut self, context: &mut OperationContext, must_bump_epoch: bool) {
        let image = std::sync::Arc::downgrade(context.env.image);
        if !must_bump_epoch && self.epoch == self.target_epoch && self.checked_image.ptr_eq(&image)
        {
            return;
        }
        self.checked_image = image;
        let pools = self.pools(context);
        let topics_hash = super::subscriptions::hash(&pools);
        if must_bump_epoch
            || topics_hash != self.topics_hash
            || self.has_unsubscribed_target(&pools)
        {
            context.note_rebalance("the subscribed topics or their partitions changed");
            self.bump_group_epoch(context, topics_hash);
        }
        if self.epoch == self.target_epoch {
            return;
        }
        let members: Vec<_> = self.members.values().collect();
        let targets = self.assignor().assign(&members, &pools);
        let changed: Vec<_> = (self.members.iter().zip(targets))
            .filter(|((_, member), target)| member.target != *target)
            .map(|((id, _), target)| GroupRecord::TargetAssignment(id.clone(), Some(target)))
            .collect();
        for entry in changed {
            self.write(context, entry);
        }
        self.write(context, GroupRecord::TargetEpoch(Some(self.epoch)));
        metrics::add(Counter::Rebalances, 1);
    }
}
