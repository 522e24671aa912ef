//! One group: its members, on either protocol, and its offsets.

use std::collections::BTreeSet;
use std::time::Instant;

use super::classic::{ClassicGroup, ClassicGroupState};
use super::consumer::ConsumerGroup;
use super::context::OperationContext;
use super::migration;
use super::offsets::Offsets;
use super::record::GroupRecord;
use super::share::{ShareGroup, ShareStates};
use crate::metadata::Image;
use crate::wire::ProducerId;

const GROUP_BYTES: usize = 512;

#[expect(clippy::enum_variant_names, reason = "these are Kafka's names")]
pub(super) enum Membership {
    ClassicGroup(ClassicGroup),
    ConsumerGroup(ConsumerGroup),
    ShareGroup(ShareGroup),
}

impl Default for Membership {
    fn default() -> Self {
        Self::ClassicGroup(ClassicGroup::default())
    }
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) membership: Membership,
    pub(super) offsets: Offsets,
    pub(super) share_states: ShareStates,
    /// The memory that `membership` took when it last changed.
    pub(super) members_size: usize,
    /// No later than its earliest deadline.
    pub(super) wakeup: Option<Instant>,
    /// When and why this coordinator last started a rebalance.
    pub(super) last_rebalance: Option<(i64, String)>,
}

impl Group {
    pub(super) fn replay(&mut self, entry: GroupRecord, producer: Option<ProducerId>, at_ms: i64) {
        use GroupRecord::*;
        match (entry, &mut self.membership) {
            (
                Offset {
                    topic,
                    partition,
                    committed,
                },
                _,
            ) => self.offsets.apply(&topic, partition, committed, producer),
            (ShareState(id, stored), _) => self.share_states.apply(id, stored.map(|it| *it)),
            (ShareEpoch(None), Membership::ShareGroup(_)) => {
                self.membership = Membership::default()
            }
            (entry @ (ShareEpoch(_) | ShareMember(..)), Membership::ShareGroup(group)) => {
                group.apply(entry, at_ms)
            }
            (ShareEpoch(None) | ShareMember(_, None), _)
            | (ClassicGroup(None), Membership::ShareGroup(_)) => {}
            (entry @ (ShareEpoch(_) | ShareMember(..)), membership) => {
                let mut group = ShareGroup::default();
                group.apply(entry, at_ms);
                *membership = Membership::ShareGroup(group);
            }
            (ClassicGroup(Some(value)), membership) => {
                *membership =
                    Membership::ClassicGroup(super::classic::ClassicGroup::restore(value));
            }
            (ClassicGroup(None), Membership::ClassicGroup(_))
            | (Epoch(None), Membership::ConsumerGroup(_)) => {
                self.membership = Membership::default();
            }
            (entry, Membership::ConsumerGroup(group)) => group.apply(entry, at_ms),
            // Tombstones left from when this was a consumer group.
            (
                Epoch(None)
                | Member(_, None)
                | TargetEpoch(None)
                | TargetAssignment(_, None)
                | CurrentAssignment(_, None),
                _,
            ) => {}
            (entry, membership) => {
                let mut group = ConsumerGroup::default();
                group.apply(entry, at_ms);
                *membership = Membership::ConsumerGroup(group);
            }
        }
    }

    /// Whether the group has no members, offsets or records, and so can be dropped.
    pub(super) fn is_vacant(&self) -> bool {
        self.offsets.is_empty()
            && self.share_states.is_empty()
            && match &self.membership {
                Membership::ClassicGroup(it) => it.is_empty() && !it.is_recorded,
                Membership::ConsumerGroup(_) => false,
                Membership::ShareGroup(it) => !it.is_recorded(),
            }
    }

    pub(super) fn has_members(&self) -> bool {
        match &self.membership {
            Membership::ClassicGroup(group) => !group.members.is_empty(),
            Membership::ConsumerGroup(group) => !group.members.is_empty(),
            Membership::ShareGroup(group) => group.has_members(),
        }
    }

    pub(super) fn size_in_memory(&self, id: &str) -> usize {
        match self.is_vacant() {
            true => 0,
            false => {
                GROUP_BYTES
                    + id.len()
                    + self.members_size
                    + self.offsets.size_in_memory()
                    + self.share_states.size_in_memory
            }
        }
    }

    /// Downgrades the group if only classic members are left, and updates its size in memory.
    pub(super) fn on_members_changed(&mut self, context: &mut OperationContext) {
        if let Membership::ConsumerGroup(group) = &mut self.membership
            && let Some(classic) = migration::downgrade(group, context)
        {
            self.membership = Membership::ClassicGroup(classic);
        }
        self.members_size = match &self.membership {
            Membership::ClassicGroup(group) => group.size_in_memory(),
            Membership::ConsumerGroup(group) => group.size_in_memory(),
            Membership::ShareGroup(group) => group.size_in_memory(),
        };
    }

    pub(super) fn tick(&mut self, context: &mut OperationContext) {
        context.members_changed = true;
        match &mut self.membership {
            Membership::ClassicGroup(group) => group.tick(context),
            Membership::ConsumerGroup(group) => group.tick(context),
            Membership::ShareGroup(group) => group.tick(context),
        }
    }

    /// `None` if the subscriptions are unknown.
    pub(super) fn subscribed_topics(&self, image: &Image) -> Option<BTreeSet<String>> {
        match &self.membership {
            Membership::ClassicGroup(group) => group.subscribed_topics(),
            Membership::ConsumerGroup(group) => Some(group.subscribed_topics(image)),
            Membership::ShareGroup(_) => None,
        }
    }

    /// Writes tombstones for the metadata of a group that has no members.
    pub(super) fn erase_membership(&mut self, context: &mut OperationContext) {
        match std::mem::take(&mut self.membership) {
            Membership::ClassicGroup(group) if group.is_recorded => {
                context.entries.push(GroupRecord::ClassicGroup(None))
            }
            Membership::ClassicGroup(_) => {}
            Membership::ConsumerGroup(mut group) => group.erase(context),
            Membership::ShareGroup(_) => {
                self.share_states.delete_if(context, |_| true);
                context.entries.push(GroupRecord::ShareEpoch(None));
            }
        }
        context.members_changed = true;
    }

    /// An offset's retention runs from its commit, or from when the group became empty if that is
    /// later. It does not run while a member subscribes to the topic.
    pub(super) fn expire(&mut self, context: &mut OperationContext) {
        let since_ms = match &self.membership {
            Membership::ClassicGroup(group) => match group.state {
                ClassicGroupState::Empty if group.is_empty() => group.since_ms,
                ClassicGroupState::Stable => 0,
                _ => return,
            },
            Membership::ConsumerGroup(group) if group.members.is_empty() => group.since_ms,
            Membership::ConsumerGroup(_) => 0,
            // As in Kafka, it stays until it is deleted.
            Membership::ShareGroup(_) => return,
        };
        let env = context.env;
        let Some(wanted) = self.subscribed_topics(env.image) else {
            return;
        };
        let retention_ms = env.settings.offsets_retention.as_millis() as i64;
        self.offsets.delete_if(context, |topic, committed| {
            let expires_ms = match committed.value.expire_ms {
                ..0 => (committed.value.commit_ms.max(since_ms)).saturating_add(retention_ms),
                chosen => chosen,
            };
            expires_ms <= env.now_ms && !wanted.contains(topic)
        });
        if self.offsets.is_empty() && !self.has_members() {
            self.erase_membership(context);
        }
    }

    /// Offsets are deleted from the log only if the metadata image lists their topic as deleted. If
    /// the topic is merely missing, they are not served, but stay in the log for the next
    /// coordinator.
    pub(super) fn forget_deleted_topics(&mut self, context: &mut OperationContext) {
        let image = context.env.image;
        (self.offsets).delete_if(context, |_, it| image.deleted.contains_key(&it.topic_id));
        self.share_states
            .delete_if(context, |topic| image.deleted.contains_key(&topic));
        let recorded = context.entries.len();
        (self.offsets).delete_if(context, |_, it| !image.topics.contains_key(&it.topic_id));
        #[cfg(test)]
        if crate::planted::is_planted(crate::planted::Bug::DecideOnOldImage) {
            return;
        }
        context.entries.truncate(recorded);
    }
}
