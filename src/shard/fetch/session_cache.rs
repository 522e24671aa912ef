//! A shard's fetch sessions, and the limit on their memory.
//!
//! A session belongs to the connection that made it and ends with it; a client that reconnects is
//! told so and makes another. Sessions hold at most a quarter of the memory for replies. When that
//! is used up, idle sessions are evicted, and failing that the client is served without one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::session::{PackedPartitions, SessionPartitions};
use crate::io::{Budget, Host, Permit, now};
use crate::metrics::{self, Counter};
use crate::shard::ConnectionSlot;

const SESSION_BYTES: usize = 2 << 10;
const SHARE_OF_REPLIES: usize = 4;

pub(crate) struct FetchSession {
    pub(crate) id: i32,
    pub(crate) next_epoch: i32,
    pub(crate) names_topics_by_id: bool,
    pub(crate) partitions: SessionPartitions,
    usage: Rc<Cell<Usage>>,
    bytes: usize,
    memory: Permit,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    sessions: usize,
    bytes: usize,
}

/// A session on its way to another shard.
pub(in crate::shard) struct PackedSession {
    id: i32,
    next_epoch: i32,
    names_topics_by_id: bool,
    partitions: PackedPartitions,
}

impl FetchSession {
    pub(in crate::shard) fn pack(self) -> PackedSession {
        PackedSession {
            id: self.id,
            next_epoch: self.next_epoch,
            names_topics_by_id: self.names_topics_by_id,
            partitions: self.partitions.pack(),
        }
    }

    fn charge(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        self.usage.update(|usage| Usage {
            bytes: usage.bytes + bytes - before,
            ..usage
        });
        self.memory.resize(bytes);
    }
}

impl Drop for FetchSession {
    fn drop(&mut self) {
        self.usage.update(|usage| Usage {
            sessions: usage.sessions - 1,
            bytes: usage.bytes - self.bytes,
        });
    }
}

pub(crate) struct FetchSessions {
    replies: Rc<Budget>,
    /// A session that has been idle for less is not evicted.
    idle_min: Duration,
    host: Rc<dyn Host>,
    /// Those between two fetches, longest idle first. A connection knows the key of its own.
    idle: RefCell<BTreeMap<u64, (Instant, FetchSession)>>,
    keys: Cell<u64>,
    usage: Rc<Cell<Usage>>,
}

impl FetchSessions {
    pub(in crate::shard) fn new(
        replies: Rc<Budget>,
        idle_min: Duration,
        host: Rc<dyn Host>,
    ) -> Self {
        Self {
            replies,
            idle_min,
            host,
            idle: RefCell::default(),
            keys: Cell::new(0),
            usage: Rc::default(),
        }
    }

    /// An empty session, if there is room for one with `partition_bytes` in it.
    pub(crate) fn open(
        &self,
        names_topics_by_id: bool,
        partition_bytes: usize,
    ) -> Option<FetchSession> {
        if !self.make_room(SESSION_BYTES + partition_bytes) {
            return None;
        }
        let memory = self.replies.try_take(0)?;
        let usage = self.usage.clone();
        usage.update(|usage| Usage {
            sessions: usage.sessions + 1,
            ..usage
        });
        Some(FetchSession {
            id: (self.host.random() as i32 & i32::MAX).max(1),
            next_epoch: 1,
            names_topics_by_id,
            partitions: SessionPartitions::default(),
            usage,
            bytes: 0,
            memory,
        })
    }

    /// Accounts for the partitions that `session` now has. False if there is no room for them.
    pub(crate) fn fit(&self, session: &mut FetchSession) -> bool {
        session.charge(SESSION_BYTES + session.partitions.bytes());
        self.make_room(0)
    }

    fn make_room(&self, bytes: usize) -> bool {
        let Some(others_max) = (self.replies.capacity() / SHARE_OF_REPLIES).checked_sub(bytes)
        else {
            return false;
        };
        let mut idle = self.idle.borrow_mut();
        while self.usage.get().bytes > others_max {
            let Some(oldest) = idle
                .first_entry()
                .filter(|oldest| now() - oldest.get().0 >= self.idle_min)
            else {
                return false;
            };
            oldest.remove();
            metrics::add(Counter::FetchSessionsEvicted, 1);
        }
        true
    }

    pub(in crate::shard) fn count(&self) -> usize {
        self.usage.get().sessions
    }
}

impl ConnectionSlot {
    /// While it is taken, a session cannot be evicted.
    pub(crate) fn take_fetch_session(&self) -> Option<FetchSession> {
        let key = self.fetch_session.take()?;
        let (_, session) = self.shard.fetch_sessions.idle.borrow_mut().remove(&key)?;
        Some(session)
    }

    /// Without room for it here, it is as good as evicted.
    pub(in crate::shard) fn unpack_fetch_session(&self, packed: PackedSession) {
        if let Some(mut session) = self.shard.fetch_sessions.open(packed.names_topics_by_id, 0) {
            (session.id, session.next_epoch) = (packed.id, packed.next_epoch);
            session.partitions.unpack(packed.partitions);
            if self.shard.fetch_sessions.fit(&mut session) {
                self.keep_fetch_session(session);
            }
        }
    }

    pub(crate) fn keep_fetch_session(&self, session: FetchSession) {
        let sessions = &self.shard.fetch_sessions;
        let key = sessions.keys.replace(sessions.keys.get() + 1);
        sessions.idle.borrow_mut().insert(key, (now(), session));
        self.fetch_session.set(Some(key));
    }
}
