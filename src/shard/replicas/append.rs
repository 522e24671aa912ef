//! Appending a Produce request's batches to this shard's replicas.
//!
//! Appends from one caller reach each partition in the order given: the mesh
//! keeps order, and so does the queue for room in the tail cache.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use slab::Slab;

use super::ReplicaManager;
use crate::io::{coarse_now, coarse_now_ms, spawn};
use crate::log::LogId;
use crate::replica::{Acks, AppendCallback, Appended};
use crate::shard::Route;
use crate::shard::mesh::{AppendCaller, AppendTimes, Mesh, remove_and_trim};
use crate::wire::ErrorCode;
use crate::wire::batch::Batch;

pub(crate) struct Append {
    /// The caller's name for this append; it comes back with the outcome.
    pub(crate) tag: (u32, u32),
    pub(crate) route: Route,
    pub(crate) batch: Batch,
    pub(crate) acks: Acks,
}

/// An append that this shard has taken up.
struct Taken {
    caller: AppendCaller,
    appended: Option<Appended>,
    taken_at: Instant,
    stored_at: Option<Instant>,
}

/// The appends that have no outcome yet. The memory reserved for their requests bounds them.
pub(super) struct PendingAppends {
    mesh: Rc<Mesh>,
    taken: RefCell<Slab<Taken>>,
    /// Those that wait for room, each with its key.
    waiting: RefCell<VecDeque<(usize, Append)>>,
}

impl PendingAppends {
    pub(super) fn new(mesh: Rc<Mesh>) -> Rc<Self> {
        Rc::new(Self {
            mesh,
            taken: RefCell::default(),
            waiting: RefCell::default(),
        })
    }

    pub(super) fn waiting_count(&self) -> usize {
        self.waiting.borrow().len()
    }

    pub(super) fn has_waiting_for(&self, id: LogId) -> bool {
        self.waiting
            .borrow()
            .iter()
            .any(|(_, it)| it.route.id == id)
    }
}

impl AppendCallback for PendingAppends {
    fn stored(&self, key: usize) {
        self.taken.borrow_mut()[key].stored_at = Some(coarse_now());
    }

    fn complete(&self, key: usize, outcome: Result<(), ErrorCode>) {
        let taken = remove_and_trim(&mut self.taken.borrow_mut(), key);
        let outcome = outcome.map(|()| taken.appended.expect("only an appended batch commits"));
        let times = AppendTimes {
            taken_at: taken.taken_at,
            stored_at: taken.stored_at,
            completed_at: coarse_now(),
        };
        self.mesh.complete_append(taken.caller, outcome, times);
    }
}

impl ReplicaManager {
    pub(in crate::shard) fn append(self: &Rc<Self>, append: Append, caller: AppendCaller) {
        let key = self.appends.taken.borrow_mut().insert(Taken {
            caller,
            appended: None,
            taken_at: coarse_now(),
            stored_at: None,
        });
        if self.appends.waiting_count() == 0 {
            if self.log_manager.make_room(append.batch.bytes.len()) {
                return self.append_now(key, &append);
            }
            spawn(self.clone().append_waiting());
        }
        self.appends.waiting.borrow_mut().push_back((key, append));
    }

    async fn append_waiting(self: Rc<Self>) {
        let waiting = &self.appends.waiting;
        let next_size = || waiting.borrow().front().map(|(_, it)| it.batch.bytes.len());
        while let Some(bytes) = next_size() {
            self.log_manager.wait_for_room(bytes).await;
            let next = waiting.borrow_mut().pop_front();
            let (key, append) = next.expect("only this task takes from the queue");
            self.append_now(key, &append);
        }
    }

    fn append_now(&self, key: usize, append: &Append) {
        let started = self.get(append.route.id).and_then(|replica| {
            let appended = replica.append(&append.batch, append.acks, coarse_now_ms())?;
            self.appends.taken.borrow_mut()[key].appended = Some(appended);
            replica.when_committed(appended.next_offset, append.acks, self.appends.clone(), key);
            Ok(())
        });
        if started.is_err() {
            self.appends.complete(key, started);
        }
    }
}
