//! Verifies what was read against what was sent.
//!
//! Each producer numbers its records to each partition from 0. A record whose write failed may
//! still be stored, even late, so it is never counted as lost or as out of order.

mod transactions;

use std::ops::Range;

use self::transactions::Transactions;
pub use self::transactions::{ABORTED_SEQUENCE_BASE, Outcome};
use super::ranges::Ranges;
use crate::error::{Error, Result};
use crate::report::Findings;
use crate::workload::Workload;

const STREAMS_MAX: usize = 4_000_000;
const RANGES_MAX: usize = 4_000_000;

/// One producer's records to one partition.
#[derive(Clone, Default)]
struct Stream {
    sent: u64,
    unacknowledged: Ranges,
}

/// How much of a stream one subscription has read.
#[derive(Clone, Default)]
struct Cursor {
    /// One past the highest sequence read.
    end: u64,
    /// Below `end`, but not read.
    skipped: Ranges,
}

/// Where a record was read, and by which of its topic's subscriptions.
#[derive(Clone, Copy)]
pub struct ReadSource {
    pub topic: usize,
    pub partition: i32,
    pub subscription: usize,
}

pub struct Verifier {
    partitions: usize,
    producers_of_topic: usize,
    streams: Vec<Stream>,
    /// Indexed by subscription, then like `streams`.
    cursors: Vec<Vec<Cursor>>,
    /// How many ranges the streams and cursors hold.
    ranges: usize,
    transactions: Transactions,
    findings: Findings,
}

impl Verifier {
    pub fn new(workload: &Workload, partitions: usize) -> Result<Self> {
        let count = workload.all_producers() as usize * partitions;
        if count * workload.readings().max(1) > STREAMS_MAX {
            return Err(Error::Settings(format!(
                "producers times partitions times subscriptions is over the limit of {STREAMS_MAX}"
            )));
        }
        Ok(Self {
            partitions,
            producers_of_topic: workload.producers as usize,
            streams: vec![Stream::default(); count],
            cursors: vec![vec![Cursor::default(); count]; workload.readings()],
            ranges: 0,
            transactions: Transactions::new(workload.transaction_records.unwrap_or(0)),
            findings: Findings::default(),
        })
    }

    fn index(&self, producer: u32, partition: i32) -> usize {
        producer as usize * self.partitions + partition as usize
    }

    /// Hands out the next `count` sequences.
    pub fn send(&mut self, producer: u32, partition: i32, count: u64) -> Range<u64> {
        let index = self.index(producer, partition);
        let sent = &mut self.streams[index].sent;
        *sent += count;
        *sent - count..*sent
    }

    /// Notes that a write was refused, or that its outcome is unknown.
    pub fn fail(&mut self, producer: u32, partition: i32, sequences: Range<u64>) {
        let index = self.index(producer, partition);
        let set = &mut self.streams[index].unacknowledged;
        update_counted(&mut self.ranges, set, |set| set.insert(sequences));
    }

    /// Returns whether the record was sent, and is new to this subscription.
    pub fn read(&mut self, source: ReadSource, producer: u32, sequence: u64) -> bool {
        let index = self.index(producer, source.partition);
        let first_producer = source.topic * self.producers_of_topic;
        let is_of_topic =
            (producer as usize).wrapping_sub(first_producer) < self.producers_of_topic;
        let Some(stream) = self
            .streams
            .get(index)
            .filter(|it| is_of_topic && sequence < it.sent)
        else {
            self.findings.corrupted += 1;
            return false;
        };
        let cursor = &mut self.cursors[source.subscription][index];
        if sequence >= cursor.end {
            if sequence > cursor.end {
                update_counted(&mut self.ranges, &mut cursor.skipped, |set| {
                    set.insert(cursor.end..sequence)
                });
            }
            cursor.end = sequence + 1;
        } else if !update_counted(&mut self.ranges, &mut cursor.skipped, |set| {
            set.remove(sequence)
        }) {
            self.findings.duplicated += 1;
            return false;
        } else if stream.unacknowledged.count_in(sequence..sequence + 1) == 0 {
            self.findings.reordered += 1;
        }
        true
    }

    pub fn count_truncated(&mut self, records: u64) {
        self.findings.lost = self.findings.lost.saturating_add(records);
    }

    pub fn read_corrupted(&mut self, records: u64) {
        self.findings.corrupted += records;
    }

    /// Forgets what was read, and returns the findings so far.
    pub fn reset_reads(&mut self) -> Findings {
        let found = self.findings();
        for cursor in self.cursors.iter_mut().flatten() {
            self.ranges -= std::mem::take(cursor).skipped.len();
        }
        self.transactions.reset_reads();
        self.findings = Findings::default();
        found
    }

    pub fn check_size(&self) -> Result<()> {
        if self.ranges + self.transactions.entries() > RANGES_MAX {
            Err(Error::TooManyGaps(RANGES_MAX))
        } else {
            Ok(())
        }
    }

    /// With no write in flight, `lost` counts the acknowledged records not read so far.
    pub fn findings(&self) -> Findings {
        let lost_from = |(stream, cursor): (&Stream, &Cursor)| -> u64 {
            let unread = cursor
                .skipped
                .iter()
                .chain(std::iter::once(cursor.end..stream.sent));
            unread
                .map(|range| range.end - range.start - stream.unacknowledged.count_in(range))
                .sum()
        };
        let pairs = (self.cursors.iter()).flat_map(|it| self.streams.iter().zip(it));
        let unread = pairs.map(lost_from).fold(0, u64::saturating_add);
        Findings {
            lost: self.findings.lost.saturating_add(unread),
            lost_writes: unread * u64::from(self.transactions.are_used()),
            aborted_reads: self.findings.aborted_reads + self.failed_and_read(),
            torn_transactions: self.transactions.torn(),
            ..self.findings
        }
    }
}

/// Applies `change` and keeps `total` in step with the size of `set`.
fn update_counted<T>(
    total: &mut usize,
    set: &mut Ranges,
    change: impl FnOnce(&mut Ranges) -> T,
) -> T {
    *total -= set.len();
    let result = change(set);
    *total += set.len();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(topic: usize, partition: i32, subscription: usize) -> ReadSource {
        ReadSource {
            topic,
            partition,
            subscription,
        }
    }

    /// Lost, duplicated, reordered and corrupted, after five records were sent.
    fn check(failed: &[u64], read: &[u64]) -> [u64; 4] {
        let mut verifier = Verifier::new(&Workload::of("--producers 2"), 3).unwrap();
        assert_eq!(verifier.send(1, 2, 5), 0..5);
        failed
            .iter()
            .for_each(|&sequence| verifier.fail(1, 2, sequence..sequence + 1));
        for &sequence in read {
            verifier.read(at(0, 2, 0), 1, sequence);
        }
        let Findings {
            lost,
            duplicated,
            reordered,
            corrupted,
            ..
        } = verifier.findings();
        [lost, duplicated, reordered, corrupted]
    }

    #[test]
    fn a_dropped_repeated_swapped_or_invented_record_is_caught() {
        assert_eq!(check(&[], &[0, 1, 2, 3, 4]), [0, 0, 0, 0]);
        assert_eq!(check(&[], &[0, 1, 3, 4]), [1, 0, 0, 0]);
        assert_eq!(check(&[], &[1, 2]), [3, 0, 0, 0]);
        assert_eq!(check(&[], &[0, 1, 2, 1, 3, 4, 4]), [0, 2, 0, 0]);
        assert_eq!(check(&[], &[0, 2, 1, 3, 4]), [0, 0, 1, 0]);
        assert_eq!(check(&[], &[0, 1, 2, 3, 4, u64::MAX]), [0, 0, 0, 1]);
    }

    #[test]
    fn a_failed_write_may_be_absent_or_late_but_not_repeated() {
        assert_eq!(check(&[1, 2, 4], &[0, 3]), [0, 0, 0, 0]);
        assert_eq!(check(&[1], &[0, 2, 3, 1, 4]), [0, 0, 0, 0]);
        assert_eq!(check(&[1], &[0, 1, 1, 2, 3, 4]), [0, 1, 0, 0]);
        assert_eq!(check(&[1], &[0, 3, 4]), [1, 0, 0, 0]);
    }

    #[test]
    fn a_record_in_the_wrong_stream_is_caught() {
        let workload = Workload::of("--topics 2 --producers 2 --subscriptions 2");
        let mut verifier = Verifier::new(&workload, 2).unwrap();
        verifier.send(0, 1, 1);
        for (topic, producer, partition) in [(0, 0, 0), (0, 1, 1), (1, 0, 1), (0, u32::MAX, 1)] {
            verifier.read(at(topic, partition, 0), producer, 0);
        }
        // Only the second subscription reads it.
        verifier.read(at(0, 1, 1), 0, 0);
        assert_eq!(
            (verifier.findings().lost, verifier.findings().corrupted),
            (1, 4)
        );
    }

    #[test]
    fn a_second_reading_is_checked_afresh() {
        let mut verifier = Verifier::new(&Workload::of("--producers 1"), 1).unwrap();
        verifier.send(0, 0, 3);
        assert!((0..3).all(|sequence| verifier.read(at(0, 0, 0), 0, sequence)));
        let first = verifier.reset_reads();
        assert!((0..2).all(|sequence| verifier.read(at(0, 0, 0), 0, sequence)));
        let both = first.worst(verifier.findings());
        assert_eq!((first.lost, both.lost, both.duplicated), (0, 1, 0));
    }

    #[test]
    fn any_history_matches_a_plain_count() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut failed: Vec<u64> = (0..5).filter(|_| rng.u8(..3) == 0).collect();
            rng.shuffle(&mut failed);
            let read: Vec<u64> = (0..rng.u8(..9)).map(|_| rng.u64(..5)).collect();
            let lost = (0..5)
                .filter(|n| !failed.contains(n) && !read.contains(n))
                .count() as u64;
            let (mut duplicated, mut reordered) = (0, 0);
            for (at, sequence) in read.iter().enumerate() {
                if read[..at].contains(sequence) {
                    duplicated += 1;
                } else if !failed.contains(sequence) && read[..at].iter().any(|n| n > sequence) {
                    reordered += 1;
                }
            }
            assert_eq!(
                check(&failed, &read),
                [lost, duplicated, reordered, 0],
                "seed {seed}"
            );
        }
    }
}
