//! How a member moves towards its target. It gives up partitions first, and is given only
//! those that no other member holds.

use std::collections::BTreeSet;

use super::{Consumers, Member, weight_of};
use crate::coordinator::group::assignment::{Current, Progress};
use crate::coordinator::group::context::OperationContext;
use crate::coordinator::group::partitions::{PartitionId, Partitions};
use crate::coordinator::group::record::Entry;
use crate::metrics::{self, Counter};
use crate::wire::ErrorCode;
use crate::wire::stored::MemberValue;

/// Different ones in a group. Each is matched against every topic when the group changes.
const PATTERNS_MAX: usize = 32;

impl Consumers {
    /// Whether nobody but `member` holds `partition`, which is not assigned to it.
    pub(super) fn is_free_for(&self, member: &Member, partition: &PartitionId) -> bool {
        let own = u32::from(member.current.revoking.contains(partition));
        self.holders
            .get(partition)
            .is_none_or(|&count| count <= own)
    }

    /// `owned` is what the member says that it has, if it says.
    fn next_step(&self, member: &Member, owned: Option<&Partitions>) -> Option<Current> {
        let Member {
            current, target, ..
        } = member;
        let may_own = |some: &Partitions| owned.is_none_or(|owned| !owned.is_disjoint(some));
        match current.progress {
            Progress::Stable if current.epoch == self.target_epoch => return None,
            Progress::Revoking if may_own(&current.revoking) => return None,
            _ => {}
        }
        let (kept, revoking): (Partitions, Partitions) =
            (current.assigned.iter()).partition(|it| target.contains(it));
        if !revoking.is_empty() && may_own(&revoking) {
            return Some(Current {
                progress: Progress::Revoking,
                assigned: kept,
                revoking,
                ..*current
            });
        }
        let is_available = |it: &&PartitionId| kept.contains(it) || self.is_free_for(member, it);
        let assigned: Partitions = target.iter().filter(is_available).copied().collect();
        let next = Current {
            epoch: self.target_epoch,
            previous_epoch: match current.epoch {
                same if same == self.target_epoch => current.previous_epoch,
                earlier => earlier,
            },
            progress: match assigned.len() == target.len() {
                true => Progress::Stable,
                false => Progress::Awaiting,
            },
            assigned,
            revoking: Partitions::new(),
        };
        (next != *current).then_some(next)
    }

    /// Whether a member may be as `about` says. `id` is the one that it has until now, if any.
    pub(super) fn check_room(
        &self,
        context: &OperationContext,
        id: &str,
        about: &MemberValue,
    ) -> Result<(), ErrorCode> {
        let known = self.members.get(id);
        let is_full =
            known.is_none() && self.members.len() >= context.env.settings.consumer_group_size_max;
        let before = known.map_or(0, |member| weight_of(id, &member.about));
        let others = self.members.iter().filter(|(other, _)| *other != id);
        let patterns = others.map(|(_, it)| &it.about).chain([about]);
        let patterns: BTreeSet<_> = patterns.filter_map(|it| it.topic_regex.as_ref()).collect();
        if is_full
            || patterns.len() > PATTERNS_MAX
            || !context.admits_member(before, weight_of(id, about))
        {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(())
    }

    /// Gives a restarted static member the place and partitions of its earlier self.
    pub(super) fn take_over(&mut self, context: &mut OperationContext, old_id: &str, id: &str) {
        let old = &self.members[old_id];
        let (about, target) = (Box::new(old.about.clone()), old.target.clone());
        let current = Current {
            epoch: 0,
            previous_epoch: 0,
            ..old.current.clone()
        };
        self.erase_member(context, old_id);
        self.write(context, Entry::Member(id.to_owned(), Some(about)));
        self.write(context, Entry::Target(id.to_owned(), Some(target)));
        self.write(context, Entry::Current(id.to_owned(), Some(current)));
    }

    /// Takes in what a member has said and moves it a step. True if its assignment changed.
    pub(super) fn advance(
        &mut self,
        context: &mut OperationContext,
        id: &str,
        about: Option<MemberValue>,
        owned: Option<&Partitions>,
    ) -> bool {
        let mut wants_others = false;
        if let Some(about) = about {
            let old = self.members.get(id).map(|member| &member.about);
            wants_others = old.is_none_or(|old| {
                (&old.topic_names, &old.topic_regex, &old.assignor)
                    != (&about.topic_names, &about.topic_regex, &about.assignor)
            });
            if old != Some(&about) {
                self.write(context, Entry::Member(id.to_owned(), Some(Box::new(about))));
            }
        }
        self.refresh_targets(context, wants_others);

        let member = &self.members[id];
        let next = self.next_step(member, owned);
        let has_changed = (next.as_ref()).is_some_and(|it| it.assigned != member.current.assigned);
        let has_moved = next.is_some();
        if has_moved {
            self.write(context, Entry::Current(id.to_owned(), next));
        }
        let member = self.members.get_mut(id).expect("just read");
        if has_moved {
            member.act_by = None;
        }
        if member.current.progress == Progress::Revoking {
            member.hurry(context);
        }
        member.heard(context);
        has_changed
    }

    fn refresh_targets(&mut self, context: &mut OperationContext, must_raise_epoch: bool) {
        let image = std::sync::Arc::downgrade(context.env.image);
        if !must_raise_epoch && self.epoch == self.target_epoch && self.checked_image.ptr_eq(&image)
        {
            return;
        }
        self.checked_image = image;
        let pools = self.pools(context);
        let topics_hash = super::subscriptions::hash(&pools);
        if must_raise_epoch || topics_hash != self.topics_hash || self.has_unwanted_target(&pools) {
            self.raise_epoch(context, topics_hash);
        }
        if self.epoch == self.target_epoch {
            return;
        }
        let members: Vec<_> = self.members.values().collect();
        let targets = self.assignor().assign(&members, &pools);
        let changed: Vec<_> = (self.members.iter().zip(targets))
            .filter(|((_, member), target)| member.target != *target)
            .map(|((id, _), target)| Entry::Target(id.clone(), Some(target)))
            .collect();
        for entry in changed {
            self.write(context, entry);
        }
        self.write(context, Entry::TargetEpoch(Some(self.epoch)));
        metrics::add(Counter::Rebalances, 1);
    }
}
