//! What a partition derives from its log, and who waits on it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::epochs::Epochs;
use super::producers::{ProducerQuota, Producers};
use crate::log::encoding::Malformed;
use crate::log::{LogError, Observer};
use crate::wire::ErrorCode;
use crate::wire::batch::BatchHeader;

/// A request with appends in it.
pub(crate) trait Acknowledge {
    /// After an error the batch may or may not be in the log.
    fn settle(&self, slot: usize, outcome: Result<(), ErrorCode>);
}

/// A parked fetch.
pub(crate) trait Watcher {
    fn fire(&self);
    fn is_over(&self) -> bool;
}

struct Uncommitted {
    offset: i64,
    waiter: Rc<dyn Acknowledge>,
    slot: usize,
}

pub(crate) struct Ledger {
    pub(super) leader_epoch: Cell<i32>,
    pub(super) high_watermark: Cell<i64>,
    pub(super) producers: RefCell<Producers>,
    pub(super) epochs: RefCell<Epochs>,
    /// Bounded by the memory reserved for requests.
    uncommitted: RefCell<VecDeque<Uncommitted>>,
    watchers: RefCell<Vec<Rc<dyn Watcher>>>,
}

impl Ledger {
    pub(crate) fn new(quota: Rc<ProducerQuota>, leader_epoch: i32) -> Rc<Self> {
        Rc::new(Self {
            leader_epoch: Cell::new(leader_epoch),
            high_watermark: Cell::new(0),
            producers: RefCell::new(Producers::new(quota)),
            epochs: RefCell::default(),
            uncommitted: RefCell::default(),
            watchers: RefCell::default(),
        })
    }

    pub(super) fn when_committed(&self, offset: i64, waiter: Rc<dyn Acknowledge>, slot: usize) {
        if offset <= self.high_watermark.get() {
            waiter.settle(slot, Ok(()));
        } else {
            self.uncommitted.borrow_mut().push_back(Uncommitted {
                offset,
                waiter,
                slot,
            });
        }
    }

    pub(super) fn watch(&self, watcher: Rc<dyn Watcher>) {
        let mut watchers = self.watchers.borrow_mut();
        // On a quiet partition nothing else clears out the fetches that have timed out.
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| !watcher.is_over());
        }
        watchers.push(watcher);
    }

    pub(super) fn fire_watchers(&self) {
        self.watchers
            .borrow_mut()
            .drain(..)
            .for_each(|watcher| watcher.fire());
    }
}

impl Observer for Ledger {
    fn restore(&self, mut snapshot: &[u8]) -> Result<(), Malformed> {
        if !snapshot.is_empty() {
            self.epochs.borrow_mut().decode(&mut snapshot)?;
            self.producers.borrow_mut().decode(&mut snapshot)?;
        }
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.epochs.borrow().encode(&mut out);
        self.producers.borrow().encode(&mut out);
        out
    }

    fn expects_epoch(&self, header: &BatchHeader) -> bool {
        match self.epochs.borrow().at(header.base_offset) {
            Some(known) if header.base_offset < self.high_watermark.get() => {
                header.leader_epoch == known
            }
            earlier => {
                (earlier.unwrap_or(0)..=self.leader_epoch.get()).contains(&header.leader_epoch)
            }
        }
    }

    fn appended(&self, header: &BatchHeader, now_ms: i64) {
        self.epochs
            .borrow_mut()
            .note(header.leader_epoch, header.base_offset);
        self.producers.borrow_mut().note(header, now_ms);
    }

    fn needs_header(&self, header: &BatchHeader) -> bool {
        self.producers.borrow().is_last_batch(header)
    }

    fn truncated(&self, next_offset: i64) {
        self.epochs.borrow_mut().truncate(next_offset);
        self.producers.borrow_mut().truncate(next_offset);
        self.high_watermark.update(|offset| offset.min(next_offset));
    }

    fn durable(&self, offset: i64) {
        self.high_watermark.set(offset);
        let mut uncommitted = self.uncommitted.borrow_mut();
        while let Some(done) = uncommitted.pop_front_if(|waiting| waiting.offset <= offset) {
            done.waiter.settle(done.slot, Ok(()));
        }
        if uncommitted.is_empty() {
            uncommitted.shrink_to(16);
        }
        self.fire_watchers();
    }

    fn stopped(&self, why: LogError) {
        for waiting in self.uncommitted.take() {
            waiting.waiter.settle(waiting.slot, Err(why.into()));
        }
        self.fire_watchers();
    }
}
