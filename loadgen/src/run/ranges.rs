//! A set of sequence numbers, kept as ranges that neither touch nor overlap.

use std::collections::BTreeMap;
use std::ops::Range;

/// Maps the start of each range to its end.
#[derive(Clone, Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    /// Adds a range that overlaps none in the set, joining it to its neighbours.
    pub fn insert(&mut self, range: Range<u64>) {
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        match self.0.range_mut(..range.start).next_back() {
            Some((_, before_end)) if *before_end == range.start => *before_end = end,
            _ => drop(self.0.insert(range.start, end)),
        }
    }

    /// Returns whether `number` was in the set.
    pub fn remove(&mut self, number: u64) -> bool {
        let Some((&start, &end)) = self
            .0
            .range(..=number)
            .next_back()
            .filter(|(_, end)| number < **end)
        else {
            return false;
        };
        self.0.remove(&start);
        for part in [start..number, number + 1..end] {
            if !part.is_empty() {
                self.0.insert(part.start, part.end);
            }
        }
        true
    }

    /// How many numbers of `range` are in the set.
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        let overlapping = self
            .0
            .range(..range.end)
            .rev()
            .take_while(|(_, end)| **end > range.start);
        overlapping
            .map(|(&start, &end)| end.min(range.end) - start.max(range.start))
            .sum()
    }
}
