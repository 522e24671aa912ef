//! A shard's fetch sessions, and the limit on their memory.
//!
//! A session belongs to the connection that made it and ends with it; a client that reconnects is
//! told so and makes another. When the memory for sessions is used up, the shard's idle ones are
//! evicted, and failing that the client is served without one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::session::{PackedPartitions, SessionPartitions};
use crate::io::{Budget, Host, Permit, now};
use crate::metrics::{self, Counter};
use crate::shard::ConnectionSlot;

const SESSION_BYTES: usize = 2 << 10;

pub(crate) struct FetchSession {
    pub(crate) id: i32,
    pub(crate) next_epoch: i32,
    pub(crate) names_topics_by_id: bool,
    pub(crate) partitions: SessionPartitions,
    count: Rc<Cell<usize>>,
    memory: Permit,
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
}

impl Drop for FetchSession {
    fn drop(&mut self) {
        self.count.update(|count| count - 1);
    }
}

pub(crate) struct FetchSessions {
    budget: Rc<Budget>,
    /// A session that has been idle for less is not evicted.
    idle_min: Duration,
    host: Rc<dyn Host>,
    /// Those between two fetches, longest idle first. A connection knows the key of its own.
    idle: RefCell<BTreeMap<u64, (Instant, FetchSession)>>,
    keys: Cell<u64>,
    count: Rc<Cell<usize>>,
}

impl FetchSessions {
    pub(in crate::shard) fn new(
        budget: Rc<Budget>,
        idle_min: Duration,
        host: Rc<dyn Host>,
    ) -> Self {
        Self {
            budget,
            idle_min,
            host,
            idle: RefCell::default(),
            keys: Cell::new(0),
            count: Rc::default(),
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
        let memory = self.budget.try_take(0)?;
        self.count.update(|count| count + 1);
        Some(FetchSession {
            id: (self.host.random() as i32 & i32::MAX).max(1),
            next_epoch: 1,
            names_topics_by_id,
            partitions: SessionPartitions::default(),
            count: self.count.clone(),
            memory,
        })
    }

    /// Accounts for the partitions that `session` now has. False if there is no room for them.
    pub(crate) fn fit(&self, session: &mut FetchSession) -> bool {
        session
            .memory
            .resize(SESSION_BYTES + session.partitions.bytes());
        self.make_room(0)
    }

    fn make_room(&self, bytes: usize) -> bool {
        let Some(others_max) = self.budget.capacity().checked_sub(bytes) else {
            return false;
        };
        let mut idle = self.idle.borrow_mut();
        while self.budget.used_on_node() > others_max {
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
        self.count.get()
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
