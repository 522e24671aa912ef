//! What an operation on a group is given, and what it leaves behind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::Entry;
use crate::cluster::Image;
use crate::config::Settings;

/// The part of a member's id that its client chooses.
const ID_PREFIX_BYTES_MAX: usize = 255;

/// The world outside the coordinator, at one moment.
pub(crate) struct Env<'a> {
    pub(crate) now: Instant,
    pub(crate) now_ms: i64,
    pub(crate) settings: &'a Settings,
    pub(crate) image: &'a Arc<Image>,
    pub(crate) random: &'a dyn Fn() -> u64,
}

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
}

/// Takes the answer to a request that may have to wait for other members.
pub(crate) type Responder<T> = Box<dyn FnOnce(T)>;

/// An answer that must not be sent before the changes made so far are committed.
pub(crate) type HeldReply = Box<dyn FnOnce()>;

pub(super) struct Turn<'a> {
    pub(super) env: &'a Env<'a>,
    pub(super) group_id: &'a str,
    /// How much memory offsets may still take.
    pub(super) offsets_room: usize,
    /// The same for members.
    pub(super) members_room: usize,
    pub(super) entries: Vec<Entry>,
    pub(super) replies: &'a mut Vec<HeldReply>,
    /// When the group must next be looked at, if this turn knows of a time.
    pub(super) wakeup: Option<Instant>,
    /// False after a plain heartbeat or commit, which then costs nothing per member.
    pub(super) members_changed: bool,
}

impl Turn<'_> {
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

    /// If not, the group is woken when it is.
    pub(super) fn is_past(&mut self, deadline: Instant) -> bool {
        deadline <= self.env.now || {
            self.wake_at(deadline);
            false
        }
    }

    /// Whether a member's share of memory may go from `before` to `after`.
    pub(super) fn admits_member(&self, before: usize, after: usize) -> bool {
        let fits = after.saturating_sub(before) <= self.members_room;
        if !fits {
            tracing::warn!(
                group = self.group_id,
                "refusing a member: the memory for groups is used up (--memory)"
            );
        }
        fits
    }
}
