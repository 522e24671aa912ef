//! Appending a Produce request's batches to this shard's replicas.
//!
//! Appends from one caller reach each partition in the order given: the mesh
//! keeps order, and so does the queue for room in the tail cache.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use super::ReplicaManager;
use crate::io::{now_ms, spawn};
use crate::log::LogId;
use crate::metrics::{self, Stage};
use crate::replica::{Acks, AppendCallback, Appended};
use crate::shard::Route;
use crate::shard::mesh::Reply;
use crate::wire::ErrorCode;
use crate::wire::batch::Batch;

pub(crate) struct Append {
    /// The caller's name for this append; it comes back in the outcome.
    pub(crate) tag: (u32, u32),
    pub(crate) route: Route,
    pub(crate) batch: Batch,
    pub(crate) acks: Acks,
}

pub(crate) struct AppendOutcome {
    pub(crate) tag: (u32, u32),
    pub(crate) result: Result<Appended, ErrorCode>,
}

pub(crate) struct AppendResults {
    pub(crate) outcomes: Vec<AppendOutcome>,
    pub(crate) at: Instant,
}

/// One request's appends on one shard. It replies when all are settled.
struct Job {
    outcomes: RefCell<Vec<AppendOutcome>>,
    unsettled: Cell<usize>,
    taken_at: Instant,
    /// When the last append so far went on to wait for followers.
    stored_at: Cell<Option<Instant>>,
    reply: Cell<Option<Reply<AppendResults>>>,
}

impl Job {
    fn time_stages(&self) -> Instant {
        let now = Instant::now();
        let stored_at = self.stored_at.get();
        metrics::time(Stage::Disk, self.taken_at, stored_at.unwrap_or(now));
        stored_at.map_or(now, |at| metrics::time(Stage::Replication, at, now))
    }
}

impl AppendCallback for Job {
    fn stored(&self) {
        self.stored_at.set(Some(Instant::now()));
    }

    fn complete(&self, slot: usize, outcome: Result<(), ErrorCode>) {
        if let Err(code) = outcome {
            self.outcomes.borrow_mut()[slot].result = Err(code);
        }
        self.unsettled.update(|count| count - 1);
        if self.unsettled.get() == 0
            && let Some(reply) = self.reply.take()
        {
            reply.send(AppendResults {
                outcomes: self.outcomes.take(),
                at: self.time_stages(),
            });
        }
    }
}

/// Appends waiting for room. The memory reserved for their requests bounds them.
#[derive(Default)]
pub(super) struct WaitingAppends(RefCell<VecDeque<(Rc<Job>, Append)>>);

impl WaitingAppends {
    pub(super) fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub(super) fn has_any_for(&self, id: LogId) -> bool {
        self.0.borrow().iter().any(|(_, it)| it.route.id == id)
    }
}

impl ReplicaManager {
    pub(in crate::shard) fn append(
        self: &Rc<Self>,
        appends: Vec<Append>,
        sent_at: Instant,
        reply: Reply<AppendResults>,
    ) {
        let job = Rc::new(Job {
            outcomes: RefCell::new(Vec::with_capacity(appends.len())),
            unsettled: Cell::new(appends.len()),
            taken_at: metrics::time(Stage::Mesh, sent_at, Instant::now()),
            stored_at: Cell::new(None),
            reply: Cell::new(Some(reply)),
        });
        let now_ms = now_ms();
        let mut waiting = self.waiting_appends.0.borrow_mut();
        for append in appends {
            if waiting.is_empty() {
                if self.log_manager.make_room(append.batch.bytes.len()) {
                    self.append_now(&job, &append, now_ms);
                    continue;
                }
                spawn(self.clone().append_waiting());
            }
            waiting.push_back((job.clone(), append));
        }
    }

    async fn append_waiting(self: Rc<Self>) {
        let waiting = &self.waiting_appends.0;
        let next_size = || {
            waiting
                .borrow()
                .front()
                .map(|(_, append)| append.batch.bytes.len())
        };
        while let Some(bytes) = next_size() {
            self.log_manager.wait_for_room(bytes).await;
            let (job, append) = waiting
                .borrow_mut()
                .pop_front()
                .expect("only this task takes from the queue");
            self.append_now(&job, &append, now_ms());
        }
    }

    fn append_now(&self, job: &Rc<Job>, append: &Append, now_ms: i64) {
        let stored = self
            .get(append.route.id)
            .and_then(|replica| Ok((replica.append(&append.batch, append.acks, now_ms)?, replica)));
        let slot = job.outcomes.borrow().len();
        let result = stored
            .as_ref()
            .map(|(appended, _)| *appended)
            .map_err(|code| *code);
        job.outcomes.borrow_mut().push(AppendOutcome {
            tag: append.tag,
            result,
        });
        match stored {
            Ok((appended, replica)) => {
                replica.when_committed(appended.next_offset, append.acks, job.clone(), slot)
            }
            Err(code) => job.complete(slot, Err(code)),
        }
    }
}
