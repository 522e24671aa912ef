//! The inputs of one operation on a group, and the records and responses that it produces.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::record::GroupRecord;
use crate::config::GroupConfig;
use crate::coordinator::{Env, HeldReply, Responder};
use crate::metrics::traffic::shortened;

/// The part of a member's id that its client chooses.
const ID_PREFIX_BYTES_MAX: usize = 255;
/// The members of a classic group are stored as one record, which this keeps within a batch.
const MEMBERS_BYTES_MAX: usize = 32 << 20;

impl Env<'_> {
    pub(super) fn after_ms(&self, millis: i32) -> Instant {
        self.now + Duration::from_millis(millis.max(0) as u64)
    }

    /// In Kafka's form: the prefix and a UUID.
    pub(super) fn new_member_id(&self, prefix: &str) -> String {
        let prefix = &prefix[..prefix.floor_char_boundary(ID_PREFIX_BYTES_MAX)];
        let (high, low) = ((self.random)(), (self.random)());
        format!(
            "{prefix}-{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
            high >> 32,
            (high >> 16) as u16,
            high as u16,
            low >> 48,
            low << 16 >> 16
        )
    }
}

pub(crate) struct Client {
    pub(crate) id: String,
    pub(crate) host: String,
    /// The user name, or `None` if no ACL restricts the client.
    pub(crate) restricted_user: Option<String>,
}

/// How much memory may still be taken. Offsets run out first and then new members, so that
/// the groups that exist can go on rebalancing.
pub(super) struct MemoryHeadroom {
    pub(super) offsets: usize,
    new_members: usize,
    pub(super) growth: usize,
}

impl MemoryHeadroom {
    /// `members_bytes` is what the members of this group take.
    pub(super) fn new(capacity: usize, used: usize, members_bytes: usize) -> Self {
        let of_group = MEMBERS_BYTES_MAX.saturating_sub(members_bytes);
        Self {
            offsets: (capacity / 2).saturating_sub(used),
            new_members: (capacity / 4 * 3).saturating_sub(used).min(of_group),
            growth: capacity.saturating_sub(used).min(of_group),
        }
    }
}

pub(super) struct OperationContext<'a> {
    pub(super) env: &'a Env<'a>,
    pub(super) group_id: &'a str,
    pub(super) room: MemoryHeadroom,
    pub(super) entries: Vec<GroupRecord>,
    /// The producer, if the records are in a transaction.
    pub(super) producer: Option<crate::replica::ProducerEpoch>,
    pub(super) replies: &'a mut Vec<HeldReply>,
    /// The earliest deadline that this operation has seen.
    pub(super) wakeup: Option<Instant>,
    /// False after a plain heartbeat or commit, which then costs nothing per member.
    pub(super) members_changed: bool,
    pub(super) rebalance_reason: Option<String>,
}

impl OperationContext<'_> {
    /// The first reason in an operation is the one that is kept.
    pub(super) fn note_rebalance(&mut self, reason: impl Display) {
        self.rebalance_reason
            .get_or_insert_with(|| shortened(&reason.to_string()));
    }

    pub(super) fn config(&self) -> GroupConfig {
        self.env
            .image
            .group_config(self.env.settings, self.group_id)
    }

    pub(super) fn reply<T: 'static>(&mut self, responder: Responder<T>, value: T) {
        self.replies.push(Box::new(move || responder(value)));
    }

    /// Returns `deadline`.
    pub(super) fn wake_at(&mut self, deadline: Instant) -> Instant {
        self.wakeup = Some(self.wakeup.map_or(deadline, |other| other.min(deadline)));
        deadline
    }

    pub(super) fn wake_after_ms(&mut self, millis: i32) -> Instant {
        self.wake_at(self.env.after_ms(millis))
    }

    /// Schedules a wakeup if `deadline` is still ahead.
    pub(super) fn is_past(&mut self, deadline: Instant) -> bool {
        deadline <= self.env.now || {
            self.wake_at(deadline);
            false
        }
    }

    /// Whether a member's memory may go from `before`, which is 0 for a new one, to `after`.
    pub(super) fn admits_member(&self, before: usize, after: usize) -> bool {
        match before {
            0 => self.admits("a member", after, self.room.new_members),
            _ => self.admits_growth(before, after),
        }
    }

    pub(super) fn admits_growth(&self, before: usize, after: usize) -> bool {
        let more = after.saturating_sub(before);
        self.admits(
            "a larger subscription or assignment",
            more,
            self.room.growth,
        )
    }

    fn admits(&self, what: &str, bytes: usize, room: usize) -> bool {
        if bytes > room {
            tracing::warn!(
                group = self.group_id,
                "refusing {what}: the memory for groups is used up (--memory)"
            );
        }
        bytes <= room
    }
}
