//! Turns what a shard's logs have waiting into journal entries, and tells the logs the outcome.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use bytes::BufMut;
use slab::Slab;

use super::format::{self, DATA_HEADER_BYTES, LogWatermarks, MARK_BYTES};
use crate::config::Durability;
use crate::io::{BLOCK, coarse_now};
use crate::log::state::{Route, State};
use crate::log::{Log, LogManager};

/// Entries that go into one write together, in this shard's journal or in another's.
#[derive(Default)]
struct Commit {
    serial: u64,
    /// Those with data in it.
    logs: Vec<Rc<Log>>,
    /// Those with a mark in it.
    marked: Vec<Rc<Log>>,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Logs with bytes that have no route yet, each listed once.
    waiting: RefCell<VecDeque<Rc<Log>>>,
    /// About how much they have. Bytes that have since bypassed the journal still count.
    waiting_bytes: Cell<usize>,
    /// Logs whose promised offset has risen since it was last stored, each listed once.
    unmarked: RefCell<VecDeque<Rc<Log>>>,
    /// Those without an outcome. Each write has at most one of each shard.
    commits: RefCell<Slab<Commit>>,
    spare_commits: RefCell<Vec<Commit>>,
    next_serial: Cell<u64>,
    pub(super) last_commit_at: Cell<Option<Instant>>,
}

/// How many of the queued logs the next commit takes, and the length of its entries.
pub(super) struct Plan {
    marks: usize,
    logs: usize,
    pub(super) len: usize,
    /// It leaves nothing waiting.
    pub(super) is_whole: bool,
}

impl Backlog {
    /// Returns about how much is waiting.
    pub(super) fn add_data(&self, log: &Rc<Log>, state: &mut State, bytes: usize) -> usize {
        if !std::mem::replace(&mut state.queued_for_journal, true) {
            self.waiting.borrow_mut().push_back(log.clone());
        }
        self.waiting_bytes.update(|waiting| waiting + bytes);
        self.waiting_bytes.get()
    }

    /// True if it is the only one.
    pub(super) fn add_mark(&self, log: &Rc<Log>, state: &mut State) -> bool {
        let was_empty = !self.has_marks();
        if !std::mem::replace(&mut state.queued_for_mark, true) {
            self.unmarked.borrow_mut().push_back(log.clone());
        }
        was_empty
    }

    pub(super) fn has_data(&self) -> bool {
        let mut waiting = self.waiting.borrow_mut();
        // A log that has since bypassed the journal is no reason to write.
        while let Some(log) = waiting.pop_front_if(|log| log.state.borrow().unrouted_bytes() == 0) {
            log.state.borrow_mut().queued_for_journal = false;
        }
        if waiting.is_empty() {
            self.waiting_bytes.set(0);
        }
        !waiting.is_empty()
    }

    pub(super) fn has_marks(&self) -> bool {
        !self.unmarked.borrow().is_empty()
    }

    pub(super) fn discard_marks(&self) {
        for log in self.unmarked.take() {
            log.state.borrow_mut().queued_for_mark = false;
        }
    }

    pub(super) fn waiting_bytes(&self) -> usize {
        self.waiting_bytes.get()
    }

    pub(super) fn plan(&self, len_max: usize) -> Plan {
        let (unmarked, waiting) = (self.unmarked.borrow(), self.waiting.borrow());
        let marks = unmarked.len().min(len_max / 3 / MARK_BYTES);
        let (mut logs, mut len) = (0, marks * MARK_BYTES);
        for log in waiting.iter() {
            let entry = match log.state.borrow().unrouted_bytes() {
                0 => 0,
                bytes => DATA_HEADER_BYTES + bytes,
            };
            if len + entry > len_max {
                break;
            }
            (logs, len) = (logs + 1, len + entry);
        }
        let is_whole = (marks, logs) == (unmarked.len(), waiting.len());
        Plan {
            marks,
            logs,
            len,
            is_whole,
        }
    }

    pub(super) fn begin_commit(&self) -> usize {
        self.commits.borrow_mut().insert(Commit {
            serial: self.next_serial.replace(self.next_serial.get() + 1),
            ..self.spare_commits.borrow_mut().pop().unwrap_or_default()
        })
    }

    /// Returns a test of whether every commit begun so far has its outcome.
    pub(super) fn all_so_far_ended(&self) -> impl Fn() -> bool {
        let serial = self.next_serial.get();
        move || {
            self.commits
                .borrow()
                .iter()
                .all(|(_, it)| it.serial >= serial)
        }
    }

    /// Adds the plan's entries to `out`, and routes its logs. True if one of them asks for a sync.
    pub(super) fn fill(&self, out: &mut impl BufMut, plan: &Plan, commit: usize) -> bool {
        let Commit { logs, marked, .. } = &mut self.commits.borrow_mut()[commit];
        for log in self.unmarked.borrow_mut().drain(..plan.marks) {
            let mut state = log.state.borrow_mut();
            state.queued_for_mark = false;
            // A log of the same name may follow a removed one, and must not inherit its promised
            // offset.
            let mark = match log.is_removed() {
                true => LogWatermarks::default(),
                false => LogWatermarks {
                    promised_offset: state.promised_offset,
                    high_watermark: log.observer.high_watermark(),
                },
            };
            state.marked_high_watermark = mark.high_watermark;
            format::put_mark(out, log.id, state.generation, mark);
            drop(state);
            marked.push(log);
        }
        let mut needs_sync = false;
        for log in self.waiting.borrow_mut().drain(..plan.logs) {
            let mut state = log.state.borrow_mut();
            state.queued_for_journal = false;
            let bytes = state.unrouted_bytes();
            if bytes == 0 {
                continue;
            }
            format::put_data_header(out, log.id, state.generation, state.routed, bytes);
            (state.tail.pieces_from(state.routed)).for_each(|piece| out.put_slice(&piece.bytes));
            state.route(Route::Journal { commit });
            needs_sync |= state.policy.durability == Durability::Synced;
            self.waiting_bytes.update(|it| it.saturating_sub(bytes));
            drop(state);
            logs.push(log);
        }
        self.last_commit_at.set(Some(coarse_now()));
        needs_sync
    }
}

impl LogManager {
    /// `written_bytes` is `None` if the write failed. The data then goes to the segments.
    pub(super) fn end_commit(self: &Rc<Self>, commit: usize, written_bytes: Option<usize>) {
        let backlog = &self.journal.backlog;
        let mut ended = backlog.commits.borrow_mut().remove(commit);
        for log in ended.marked.drain(..).filter(|_| written_bytes.is_none()) {
            self.journal.queue_mark(&log, &mut log.state.borrow_mut());
        }
        if let Some(bytes) = written_bytes.filter(|_| !ended.logs.is_empty()) {
            self.earn(bytes.max(BLOCK));
        }
        let route = written_bytes.map_or(Route::Segment, |_| Route::Journalled);
        for log in ended.logs.drain(..) {
            let is_awaited = log.state.borrow_mut().reroute(commit, route);
            match route {
                Route::Segment if is_awaited => self.route_to_segment(&log),
                _ => self.advance(&log),
            }
        }
        backlog.spare_commits.borrow_mut().push(ended);
        self.progress.notify();
    }

    /// For a shard that cannot use its journal.
    pub(super) fn bypass_backlog(self: &Rc<Self>) {
        let backlog = &self.journal.backlog;
        for log in backlog.waiting.take() {
            log.state.borrow_mut().queued_for_journal = false;
            if log.state.borrow().unrouted_bytes() > 0 {
                self.route_to_segment(&log);
            }
        }
    }
}
