//! One group: its members, on either protocol, and its offsets.

use std::collections::BTreeSet;
use std::time::Instant;

use super::classic::{Classic, Phase};
use super::consumer::Consumers;
use super::context::OperationContext;
use super::migration;
use super::offsets::Offsets;
use super::record::Entry;
use crate::metadata::Image;

const GROUP_BYTES: usize = 512;

pub(super) enum Membership {
    Classic(Classic),
    Consumers(Consumers),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Classic::default())
    }
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) membership: Membership,
    pub(super) offsets: Offsets,
    /// The memory that `membership` took when it last changed.
    pub(super) members_weight: usize,
    /// No later than its earliest deadline.
    pub(super) wakeup: Option<Instant>,
}

impl Group {
    pub(super) fn replay(&mut self, entry: Entry, producer: Option<i64>, at_ms: i64) {
        use Entry::*;
        match (entry, &mut self.membership) {
            (
                Offset {
                    topic,
                    partition,
                    committed,
                },
                _,
            ) => self.offsets.apply(&topic, partition, committed, producer),
            (Classic(Some(value)), membership) => {
                *membership = Membership::Classic(super::classic::Classic::restore(value));
            }
            (Classic(None), Membership::Classic(_)) | (Epoch(None), Membership::Consumers(_)) => {
                self.membership = Membership::default();
            }
            (entry, Membership::Consumers(group)) => group.apply(entry, at_ms),
            // What is left of an earlier life as a consumer group.
            (
                Epoch(None)
                | Member(_, None)
                | TargetEpoch(None)
                | Target(_, None)
                | Current(_, None),
                _,
            ) => {}
            (entry, membership) => {
                let mut group = Consumers::default();
                group.apply(entry, at_ms);
                *membership = Membership::Consumers(group);
            }
        }
    }

    /// Whether there is nothing to remember.
    pub(super) fn is_vacant(&self) -> bool {
        self.offsets.is_empty()
            && matches!(&self.membership, Membership::Classic(it) if it.is_empty() && !it.is_recorded)
    }

    pub(super) fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Classic(group) => !group.members.is_empty(),
            Membership::Consumers(group) => !group.members.is_empty(),
        }
    }

    pub(super) fn weight(&self, id: &str) -> usize {
        match self.is_vacant() {
            true => 0,
            false => GROUP_BYTES + id.len() + self.members_weight + self.offsets.weight(),
        }
    }

    /// Follows any change of members.
    pub(super) fn settle(&mut self, context: &mut OperationContext) {
        if let Membership::Consumers(group) = &mut self.membership
            && let Some(classic) = migration::downgrade(group, context)
        {
            self.membership = Membership::Classic(classic);
        }
        self.members_weight = match &self.membership {
            Membership::Classic(group) => group.weight(),
            Membership::Consumers(group) => group.weight(),
        };
    }

    pub(super) fn tick(&mut self, context: &mut OperationContext) {
        context.members_changed = true;
        match &mut self.membership {
            Membership::Classic(group) => group.tick(context),
            Membership::Consumers(group) => group.tick(context),
        }
    }

    /// `None` if that cannot be told.
    pub(super) fn subscribed_topics(&self, image: &Image) -> Option<BTreeSet<String>> {
        match &self.membership {
            Membership::Classic(group) => group.subscribed_topics(),
            Membership::Consumers(group) => Some(group.subscribed_topics(image)),
        }
    }

    /// For a group without members.
    pub(super) fn erase_membership(&mut self, context: &mut OperationContext) {
        match std::mem::take(&mut self.membership) {
            Membership::Classic(group) if group.is_recorded => {
                context.entries.push(Entry::Classic(None))
            }
            Membership::Classic(_) => {}
            Membership::Consumers(mut group) => group.erase(context),
        }
        context.members_changed = true;
    }

    /// An offset's retention runs from its commit, or from when the group became empty if that
    /// is later. It does not run while a member wants the topic.
    pub(super) fn expire(&mut self, context: &mut OperationContext) {
        let since_ms = match &self.membership {
            Membership::Classic(group) => match group.phase {
                Phase::Empty if group.is_empty() => group.since_ms,
                Phase::Stable => 0,
                _ => return,
            },
            Membership::Consumers(group) if group.members.is_empty() => group.since_ms,
            Membership::Consumers(_) => 0,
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

    /// Only a deletion that the image tells of removes offsets from the log. Those of a topic that
    /// is merely missing are not served, and stay there for the next coordinator to judge.
    pub(super) fn forget_deleted_topics(&mut self, context: &mut OperationContext) {
        let image = context.env.image;
        (self.offsets).delete_if(context, |_, it| image.deleted.contains_key(&it.topic_id));
        let recorded = context.entries.len();
        (self.offsets).delete_if(context, |_, it| !image.topics.contains_key(&it.topic_id));
        #[cfg(test)]
        if crate::planted::is_planted(crate::planted::Bug::DecideOnOldImage) {
            return;
        }
        context.entries.truncate(recorded);
    }
}
