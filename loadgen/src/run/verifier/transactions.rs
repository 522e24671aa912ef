//! The checks of transactions: none that was aborted is read, and none is read in part.
//!
//! A transaction that goes as planned leaves nothing here once it has been read, so a long run
//! needs no more memory than a short one.

use std::collections::HashMap;
use std::ops::Range;

use super::{ReadSource, Verifier};

/// Records that will be aborted on purpose have sequences from here up, outside every stream.
pub const ABORTED_SEQUENCE_BASE: u64 = 1 << 63;

/// A producer, and which of its transactions.
type Key = (u32, u64);

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Committed,
    /// On purpose.
    Aborted,
    /// Aborted because the broker would not go on with it.
    Failed,
    Unknown,
}

pub struct Transactions {
    records_max: u64,
    /// The sizes of the transactions that ended with fewer than `records_max` records.
    short: HashMap<Key, u64>,
    /// The sequences of failed transactions, each with its stream.
    failed: Vec<(usize, Range<u64>)>,
    /// How many records a subscription has read of each transaction that it has not finished.
    partly_read: HashMap<(usize, Key), u64>,
}

impl Transactions {
    pub fn new(records_max: u32) -> Self {
        Self {
            records_max: records_max.into(),
            short: HashMap::new(),
            failed: Vec::new(),
            partly_read: HashMap::new(),
        }
    }

    pub fn are_used(&self) -> bool {
        self.records_max > 0
    }

    pub fn entries(&self) -> usize {
        self.short.len() + self.failed.len() + self.partly_read.len()
    }

    pub fn reset_reads(&mut self) {
        self.partly_read.clear();
    }

    fn size(&self, key: Key) -> u64 {
        self.short.get(&key).copied().unwrap_or(self.records_max)
    }

    /// Counts the partly read transactions. A short one may have been read whole before its size
    /// was known.
    pub fn torn(&self) -> u64 {
        let entries = self.partly_read.iter();
        (entries.filter(|&(&(_, key), &read)| read < self.size(key))).count() as u64
    }
}

impl Verifier {
    /// `spans` has the sequences that the transaction took from `send`, by partition.
    pub fn close(
        &mut self,
        key: Key,
        records: u64,
        spans: impl Iterator<Item = (i32, Range<u64>)>,
        outcome: Outcome,
    ) {
        if records < self.transactions.records_max {
            self.transactions.short.insert(key, records);
        }
        for (partition, sequences) in spans.filter(|_| outcome != Outcome::Committed) {
            self.fail(key.0, partition, sequences.clone());
            if outcome != Outcome::Unknown {
                let stream = self.index(key.0, partition);
                self.transactions.failed.push((stream, sequences));
            }
        }
    }

    pub fn read_in_transaction(&mut self, source: ReadSource, key: Key, sequence: u64) {
        if sequence >= ABORTED_SEQUENCE_BASE {
            self.findings.aborted_reads += 1;
        } else if !self.read(source, key.0, sequence) {
            return;
        }
        let (size, entry) = (self.transactions.size(key), (source.subscription, key));
        let read = self.transactions.partly_read.entry(entry).or_default();
        *read += 1;
        if *read == size {
            self.transactions.partly_read.remove(&entry);
        }
    }

    /// Counted afterwards, since a record may be read before its transaction fails.
    pub(super) fn failed_and_read(&self) -> u64 {
        let mut count = 0;
        for (stream, sequences) in &self.transactions.failed {
            for cursor in self.cursors.iter().map(|it| &it[*stream]) {
                let passed = sequences.start.min(cursor.end)..sequences.end.min(cursor.end);
                count += passed.end - passed.start - cursor.skipped.count_in(passed);
            }
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;

    /// Aborted reads, torn transactions and lost writes. One transaction has a record in each of
    /// two partitions, and a committed one follows it there.
    fn check(flags: &str, outcome: Outcome, read_partitions: &[i32]) -> [u64; 3] {
        let reports = [true, false].map(|is_read_first| {
            let mut verifier = Verifier::new(&Workload::of(flags), 2).unwrap();
            for (number, outcome, read) in [
                (0, outcome, read_partitions),
                (1, Outcome::Committed, &[0, 1]),
            ] {
                let will_abort = outcome == Outcome::Aborted;
                let spans = (0..2).filter(|_| !will_abort);
                let spans: Vec<_> = spans.map(|it| (it, verifier.send(0, it, 1))).collect();
                let close = |it: &mut Verifier| {
                    it.close((0, number), 2, spans.iter().cloned(), outcome);
                };
                if !is_read_first {
                    close(&mut verifier);
                }
                for &partition in read {
                    let source = ReadSource {
                        topic: 0,
                        partition,
                        subscription: 0,
                    };
                    let sequence = spans.first().map_or(ABORTED_SEQUENCE_BASE, |it| it.1.start);
                    verifier.read_in_transaction(source, (0, number), sequence);
                }
                if is_read_first {
                    close(&mut verifier);
                }
            }
            let found = verifier.findings();
            assert_eq!(found.lost, found.lost_writes);
            [
                found.aborted_reads,
                found.torn_transactions,
                found.lost_writes,
            ]
        });
        assert_eq!(reports[0], reports[1]);
        reports[0]
    }

    #[test]
    fn each_outcome_allows_only_its_own_readings() {
        // Under the second, both transactions are short.
        for flags in ["--transaction-records 2", "--transaction-records 5"] {
            for (outcome, none, part, all) in [
                (Outcome::Committed, [0, 0, 2], [0, 1, 1], [0, 0, 0]),
                (Outcome::Aborted, [0, 0, 0], [1, 1, 0], [2, 0, 0]),
                (Outcome::Failed, [0, 0, 0], [1, 1, 0], [2, 0, 0]),
                (Outcome::Unknown, [0, 0, 0], [0, 1, 0], [0, 0, 0]),
            ] {
                assert_eq!(check(flags, outcome, &[]), none);
                assert_eq!(check(flags, outcome, &[1]), part);
                assert_eq!(check(flags, outcome, &[1, 0]), all);
            }
        }
    }

    #[test]
    fn a_duplicate_does_not_make_up_for_a_missing_record() {
        let found = check("--transaction-records 2", Outcome::Committed, &[1, 1]);
        assert_eq!(found, [0, 1, 1]);
    }
}
