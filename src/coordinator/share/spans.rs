//! The unsettled records of a share partition, in runs that have one state, with the indexes on them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Cause, Holder};

/// A member that holds nothing stops counting towards the division of locks after this long.
const IDLE_HOLDER_MAX: Duration = Duration::from_secs(10);
const SPAN_BYTES: usize = 192;
const ENTRY_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    Available,
    /// An earlier record of its key is unsettled.
    Blocked,
    BackingOff(Instant),
    Acquired {
        holder: Holder,
        until: Instant,
    },
    /// On its way to the dead-letter topic.
    Archiving(Cause),
}

impl Status {
    fn is_waiting(self) -> bool {
        matches!(self, Self::Available | Self::BackingOff(_))
    }
}

/// What reading a record has shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Origin {
    pub(super) batch_offset: i64,
    pub(super) batch_bytes: usize,
    /// A hash, and only under ordering by key. A collision merely orders two keys as one.
    pub(super) key: Option<u64>,
}

/// Consecutive records of one batch. With a key, it is one record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) end: i64,
    pub(super) delivery_count: u16,
    pub(super) status: Status,
    pub(super) origin: Origin,
}

#[derive(Default)]
struct KeyQueue {
    /// More than one only if they were acquired before the ordering was turned on.
    unblocked: smallvec::SmallVec<[i64; 1]>,
    blocked: VecDeque<i64>,
}

struct Holding {
    count: usize,
    last_fetch: Instant,
}

/// A span is known by its first offset.
#[derive(Default)]
pub(super) struct Spans {
    all: BTreeMap<i64, Span>,
    available: BTreeSet<i64>,
    archiving: BTreeSet<i64>,
    deadlines: BTreeSet<(Instant, i64)>,
    keys: FxHashMap<u64, KeyQueue>,
    holders: FxHashMap<Holder, Holding>,
    next_sweep: Option<Instant>,
    /// How many members the coordinator has assigned, and until when those count that have not fetched.
    expected: Option<(usize, Instant)>,
    /// These three count records.
    pub(super) unsettled_count: usize,
    pub(super) available_count: usize,
    pub(super) acquired_count: usize,
}

fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    match is_member {
        true => set.insert(item),
        false => set.remove(&item),
    };
}

impl Spans {
    fn index(&mut self, first: i64, span: &Span, adds: bool) {
        let change = (span.end - first) as isize * if adds { 1 } else { -1 };
        let count = |count: &mut usize| *count = count.wrapping_add_signed(change);
        count(&mut self.unsettled_count);
        match span.status {
            Status::Available => {
                count(&mut self.available_count);
                set_member(&mut self.available, first, adds);
            }
            Status::Blocked => {}
            Status::BackingOff(until) => set_member(&mut self.deadlines, (until, first), adds),
            Status::Acquired { holder, until } => {
                count(&mut self.acquired_count);
                let new = Holding {
                    count: 0,
                    last_fetch: until,
                };
                count(&mut self.holders.entry(holder).or_insert(new).count);
                set_member(&mut self.deadlines, (until, first), adds);
            }
            Status::Archiving(_) => set_member(&mut self.archiving, first, adds),
        }
    }

    /// Adds records, behind any others of their key. One that was delivered before goes ahead of
    /// those that were not, which are delayed ones.
    pub(super) fn add(&mut self, first: i64, span: Span) {
        self.index(first, &span, true);
        self.all.insert(first, span);
        let Some(key) = span.origin.key else { return };
        #[cfg(test)]
        if crate::planted::is_planted(crate::planted::Bug::IgnoreKeyOrder) {
            return;
        }
        let queue = self.keys.entry(key).or_default();
        let blocked = match queue.unblocked[..] {
            [other] if span.delivery_count > 0 && self.all[&other].delivery_count == 0 => {
                queue.unblocked[0] = first;
                queue.blocked.push_front(other);
                other
            }
            [_, ..] if span.status.is_waiting() => {
                queue.blocked.push_back(first);
                first
            }
            _ => return queue.unblocked.push(first),
        };
        self.update(blocked, |it| it.status = Status::Blocked);
    }

    pub(super) fn update(&mut self, first: i64, edit: impl FnOnce(&mut Span)) {
        let span = self.all.get_mut(&first).expect("a span starts here");
        let before = *span;
        edit(span);
        let after = *span;
        self.index(first, &before, false);
        self.index(first, &after, true);
    }

    /// `None` settles the records.
    pub(super) fn change(&mut self, first: i64, status: Option<Status>) {
        let span = self.get(first);
        match status {
            Some(status) => self.update(first, |it| it.status = status),
            None => {
                self.all.remove(&first);
                self.index(first, &span, false);
            }
        }
        let Some((key, queue)) = span
            .origin
            .key
            .and_then(|key| Some((key, self.keys.get_mut(&key)?)))
        else {
            return;
        };
        let was_delivered_before =
            |other: &i64| *other < first && self.all[other].delivery_count > 0;
        let steps_back = status.is_some_and(Status::is_waiting)
            && (queue.unblocked.len() > 1
                || queue.blocked.front().is_some_and(was_delivered_before));
        if steps_back {
            let place = queue
                .blocked
                .iter()
                .take_while(|it| was_delivered_before(it))
                .count();
            queue.blocked.insert(place, first);
        } else if status.is_some() {
            return;
        } else if span.status == Status::Blocked {
            let place = queue.blocked.iter().position(|it| *it == first);
            queue
                .blocked
                .remove(place.expect("a blocked record is queued"));
        }
        queue.unblocked.retain(|it| *it != first);
        let next = queue.blocked.pop_front_if(|_| queue.unblocked.is_empty());
        queue.unblocked.extend(next);
        if queue.unblocked.is_empty() {
            self.keys.remove(&key);
        }
        if steps_back {
            self.update(first, |it| it.status = Status::Blocked);
        }
        if let Some(next) = next {
            self.update(next, |it| it.status = Status::Available);
        }
    }

    /// Makes a span start at `offset`, if one has that record.
    pub(super) fn split(&mut self, offset: i64) {
        if let Some((&first, &span)) = self.all.range(..offset).next_back()
            && span.end > offset
        {
            self.update(first, |it| it.end = offset);
            self.index(offset, &span, true);
            self.all.insert(offset, span);
        }
    }

    /// The spans that make up the unsettled records among `offsets`.
    pub(super) fn isolate(&mut self, offsets: Range<i64>) -> Vec<i64> {
        self.split(offsets.start);
        self.split(offsets.end);
        self.all.range(offsets).map(|it| *it.0).collect()
    }

    pub(super) fn get(&self, first: i64) -> Span {
        self.all[&first]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (i64, &Span)> {
        self.all.iter().map(|(first, span)| (*first, span))
    }

    pub(super) fn first_available(&self) -> Option<(i64, Span)> {
        self.available
            .first()
            .map(|&first| (first, self.get(first)))
    }

    pub(super) fn archiving(&self) -> impl Iterator<Item = (i64, Span, Cause)> {
        self.archiving
            .iter()
            .filter_map(|&first| match self.get(first) {
                span @ Span {
                    status: Status::Archiving(cause),
                    ..
                } => Some((first, span, cause)),
                _ => None,
            })
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|it| it.0)
    }

    pub(super) fn first_due(&self, now: Instant) -> Option<(i64, Span)> {
        let (_, first) = *self.deadlines.first().filter(|it| it.0 <= now)?;
        Some((first, self.get(first)))
    }

    pub(super) fn holder_of(&self, first: i64) -> Option<Holder> {
        match self.get(first).status {
            Status::Acquired { holder, .. } => Some(holder),
            _ => None,
        }
    }

    pub(super) fn held_count(&self, holder: Holder) -> usize {
        self.holders.get(&holder).map_or(0, |it| it.count)
    }

    pub(super) fn holder_count(&self) -> usize {
        self.holders.len().max(self.expected.map_or(0, |it| it.0))
    }

    pub(super) fn expect_holders(&mut self, count: usize, now: Instant) {
        self.expected = Some((count, now + IDLE_HOLDER_MAX));
    }

    pub(super) fn note_fetch(&mut self, holder: Holder, last_fetch: Instant) {
        let count = self.held_count(holder);
        self.holders.insert(holder, Holding { count, last_fetch });
    }

    /// Only one that holds nothing.
    pub(super) fn forget_holder(&mut self, holder: Holder) {
        self.holders.remove(&holder);
    }

    pub(super) fn forget_idle_holders(&mut self, now: Instant) {
        self.expected.take_if(|it| it.1 <= now);
        if self.next_sweep <= Some(now) {
            self.next_sweep = Some(now + IDLE_HOLDER_MAX / 4);
            self.holders
                .retain(|_, it| it.count > 0 || now < it.last_fetch + IDLE_HOLDER_MAX);
        }
    }

    pub(super) fn size_in_memory(&self) -> usize {
        SPAN_BYTES * self.all.len() + ENTRY_BYTES * (self.keys.len() + self.holders.len())
    }
}
