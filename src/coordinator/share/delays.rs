//! The records that wait for the time in their header, in memory that does not grow with their number.
//!
//! They are taken in the order of time and offset, so one position says which are still waiting.
//! The log has the rest. Memory holds those that are due first, and is refilled from the log.

use std::collections::BTreeMap;
use std::ops::Range;

use super::spans::Origin;
use crate::codec::codec;

const REGIONS_MAX: usize = if cfg!(test) { 3 } else { 64 };
/// A region takes further records while it covers fewer offsets than this.
const REGION_OFFSETS: i64 = if cfg!(test) { 8 } else { 4096 };
const ENTRY_BYTES: usize = 80;

/// The time at which a record is due, and its offset.
pub(super) type Position = (i64, i64);
const LAST: Position = (i64::MAX, i64::MAX);

/// A part of the log that has waiting records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Region {
    pub(super) first: i64,
    pub(super) end: i64,
    /// None of its records is due earlier.
    earliest_ms: i64,
    /// It may be too high, as when records have been deleted.
    pub(super) count: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct DelayIndex {
    /// A record that has been read waits if its position is after this.
    taken_until: Position,
    pub(super) regions: Vec<Region>,
}

codec! {
    struct Region { first, end, earliest_ms, count }
    struct DelayIndex { taken_until, regions }
}

pub(super) struct Delays {
    pub(super) index: DelayIndex,
    soonest: BTreeMap<Position, Origin>,
    /// Once `to_read` is empty, `soonest` has every waiting record before this.
    horizon: Position,
    /// The next to read is the last.
    to_read: Vec<Region>,
}

impl Delays {
    pub(super) fn restore(index: DelayIndex) -> Self {
        let mut delays = Self {
            index,
            soonest: BTreeMap::new(),
            horizon: LAST,
            to_read: Vec::new(),
        };
        delays.begin_refill();
        delays
    }

    fn begin_refill(&mut self) {
        (self.horizon, self.to_read) = (LAST, self.index.regions.clone());
        self.to_read
            .sort_by_key(|it| std::cmp::Reverse(it.earliest_ms));
    }

    /// For a record that is read for the first time. False if it need not wait.
    pub(super) fn hold(&mut self, position: Position, origin: Origin, soonest_max: usize) -> bool {
        if position <= self.index.taken_until {
            return false;
        }
        let ((earliest_ms, offset), regions) = (position, &mut self.index.regions);
        regions.push(Region {
            first: offset,
            end: offset + 1,
            earliest_ms,
            count: 1,
        });
        let width = |at: &usize| regions[*at].end - regions[at - 1].first;
        let joined = match regions.len() - 1 {
            last @ 1.. if width(&last) <= REGION_OFFSETS => Some(last),
            last @ REGIONS_MAX.. => (1..=last).min_by_key(width),
            _ => None,
        };
        if let Some(at) = joined {
            let (later, earlier) = (regions.remove(at), &mut regions[at - 1]);
            (earlier.end, earlier.count) = (later.end, earlier.count + later.count);
            earlier.earliest_ms = earlier.earliest_ms.min(later.earliest_ms);
        }
        self.remember(position, origin, soonest_max);
        true
    }

    pub(super) fn remember(&mut self, position: Position, origin: Origin, soonest_max: usize) {
        if self.index.taken_until < position && position < self.horizon {
            self.soonest.insert(position, origin);
        }
        while self.soonest.len() > soonest_max
            && let Some((dropped, _)) = self.soonest.pop_last()
        {
            self.horizon = dropped;
        }
    }

    /// What a refill needs next.
    pub(super) fn wanted(&self) -> Option<Range<i64>> {
        self.to_read.last().map(|it| it.first..it.end)
    }

    /// The refill has read up to `offset`.
    pub(super) fn advance(&mut self, offset: i64) {
        let Some(region) = self.to_read.last_mut() else {
            return;
        };
        region.first = region.first.max(offset);
        if region.first >= region.end {
            self.to_read.pop();
        }
        if self
            .to_read
            .last()
            .is_some_and(|it| it.earliest_ms > self.horizon.0)
        {
            self.to_read.clear();
        }
        self.after_change();
    }

    fn after_change(&mut self) {
        if self.soonest.is_empty() && self.to_read.is_empty() {
            match self.horizon {
                LAST => self.index.regions.clear(),
                _ => self.begin_refill(),
            }
        }
    }

    pub(super) fn next_due_ms(&self) -> Option<i64> {
        let (position, _) = self
            .soonest
            .first_key_value()
            .filter(|_| self.to_read.is_empty())?;
        Some(position.0)
    }

    pub(super) fn take_due(&mut self, now_ms: i64) -> Option<(i64, Origin)> {
        self.next_due_ms().filter(|at| *at <= now_ms)?;
        let (position @ (_, offset), origin) = self.soonest.pop_first()?;
        self.index.taken_until = position;
        let regions = &mut self.index.regions;
        let at = regions.partition_point(|it| it.end <= offset);
        if let Some(region) = regions.get_mut(at).filter(|it| it.first <= offset) {
            region.count -= 1;
            if region.count <= 0 {
                regions.remove(at);
            }
        }
        self.after_change();
        Some((offset, origin))
    }

    /// True if that changes the index.
    pub(super) fn trim(&mut self, log_start: i64) -> bool {
        let is_overtaken = self
            .index
            .regions
            .first()
            .is_some_and(|it| it.first < log_start);
        if is_overtaken {
            for regions in [&mut self.index.regions, &mut self.to_read] {
                regions.retain_mut(|it| {
                    it.first = it.first.max(log_start);
                    it.count = it.count.min(it.end - it.first);
                    it.first < it.end
                });
            }
            self.soonest.retain(|position, _| position.1 >= log_start);
            self.after_change();
        }
        is_overtaken
    }

    pub(super) fn size_in_memory(&self) -> usize {
        ENTRY_BYTES * (self.soonest.len() + 2 * self.index.regions.len())
    }
}
