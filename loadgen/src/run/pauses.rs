//! How long each partition goes without an acknowledgement while records wait for it.

use std::ops::Range;

use super::clock::{MILLISECOND, Nanos};

/// Shorter pauses are not listed.
const LISTED_MIN: Nanos = 100 * MILLISECOND;
const LISTED_MAX: usize = 1000;

#[derive(Clone, Default)]
struct Wait {
    /// The batches in flight or waiting for a retry.
    batches: u32,
    since: Option<Nanos>,
}

pub struct Pauses {
    /// By topic, then partition.
    waits: Vec<Wait>,
    pub longest: Nanos,
    /// In order. Of pauses that overlap, only the longest is kept.
    pub listed: Vec<Range<Nanos>>,
}

impl Pauses {
    pub fn new(partitions: usize) -> Self {
        Self {
            waits: vec![Wait::default(); partitions],
            longest: 0,
            listed: Vec::new(),
        }
    }

    /// Forgets the pauses that have ended.
    pub fn forget(&mut self) {
        self.longest = 0;
        self.listed.clear();
    }

    pub fn send(&mut self, partition: usize, now: Nanos) {
        self.waits[partition].batches += 1;
        self.waits[partition].since.get_or_insert(now);
    }

    pub fn acknowledge(&mut self, partition: usize, now: Nanos) {
        self.waits[partition].batches -= 1;
        self.end(partition, now);
        let wait = &mut self.waits[partition];
        wait.since = (wait.batches > 0).then_some(now);
    }

    /// Records a failed batch. The pause lasts until `review` finds the partition unblocked.
    pub fn fail(&mut self, partition: usize) {
        self.waits[partition].batches -= 1;
    }

    /// A blocked partition counts as paused, though no batch is built for it.
    pub fn review(&mut self, is_blocked: impl Fn(usize) -> bool, now: Nanos) {
        for partition in 0..self.waits.len() {
            if is_blocked(partition) {
                self.waits[partition].since.get_or_insert(now);
            } else if self.waits[partition].batches == 0 {
                self.end(partition, now);
            }
        }
    }

    fn end(&mut self, partition: usize, now: Nanos) {
        let Some(since) = self.waits[partition].since.take() else {
            return;
        };
        self.note(since..now);
    }

    pub fn absorb(&mut self, other: &Self) {
        self.longest = self.longest.max(other.longest);
        let mut all = [std::mem::take(&mut self.listed), other.listed.clone()].concat();
        all.sort_by_key(|it| it.end);
        all.into_iter().for_each(|pause| self.note(pause));
    }

    /// No pause so far ended later.
    fn note(&mut self, pause: Range<Nanos>) {
        let length = |it: &Range<Nanos>| it.end.saturating_sub(it.start);
        self.longest = self.longest.max(length(&pause));
        if length(&pause) < LISTED_MIN {
            return;
        }
        let first = self.listed.partition_point(|it| it.end <= pause.start);
        if (self.listed[first..].iter()).all(|it| length(it) < length(&pause)) {
            self.listed.splice(first.., [pause]);
        }
        if self.listed.len() > LISTED_MAX {
            let shortest = (0..self.listed.len()).min_by_key(|&at| length(&self.listed[at]));
            self.listed.remove(shortest.unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::clock::SECOND;

    #[test]
    fn a_pause_runs_from_a_send_or_a_block_to_the_next_acknowledgement() {
        let mut pauses = Pauses::new(2);
        pauses.send(0, SECOND);
        pauses.send(0, 2 * SECOND);
        pauses.send(1, 2 * SECOND);
        pauses.acknowledge(1, 3 * SECOND);
        pauses.acknowledge(0, 4 * SECOND);
        pauses.acknowledge(0, 5 * SECOND);
        pauses.review(|partition| partition == 1, 10 * SECOND);
        pauses.send(1, 11 * SECOND);
        pauses.review(|_| false, 11 * SECOND);
        pauses.acknowledge(1, 14 * SECOND);
        let expected = [(1, 4), (4, 5), (10, 14)].map(|(from, to)| from * SECOND..to * SECOND);
        assert_eq!(pauses.listed, expected);
        assert_eq!(pauses.longest, 4 * SECOND);
    }
}
