//! Checks one share group's deliveries. No I/O.
//!
//! Records come in any order, and may come again until their acceptance is confirmed. The verifier
//! gets each once, in the order of the log.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use ringmill::wire::batch::Record;

use crate::run::batches::{Batches, RecordTag};
use crate::run::clock::Nanos;
use crate::run::keys::KEY_BYTES;
use crate::run::ranges::Ranges;
use crate::run::run_state::RunState;
use crate::run::verifier::{ReadSource, Verifier};

pub struct Tagged {
    partition: usize,
    offset: u64,
    key: Option<[u8; KEY_BYTES]>,
    tag: Option<RecordTag>,
}

impl Tagged {
    pub fn new(partition: i32, record: &Record<'_>, batches: &Batches) -> Self {
        let (key, tag) = (
            record.key.and_then(|it| it.try_into().ok()),
            record.value.and_then(|it| batches.parse_tag(it)),
        );
        Self {
            partition: partition as usize,
            offset: record.offset.0 as u64,
            key,
            tag,
        }
    }
}

#[derive(Default)]
struct Partition {
    delivered: Ranges,
    /// Before any fetch that is still in flight was sent.
    confirmed: Ranges,
    /// The verifier has had all before this.
    verified_until: u64,
    /// By first offset, the producer and sequence of each record of a run, if the record is of this run.
    waiting: BTreeMap<u64, Vec<Option<(u32, u64)>>>,
    /// By key, the highest offset delivered, and when it came.
    latest: HashMap<[u8; KEY_BYTES], (u64, Nanos)>,
}

pub struct Ledger {
    source: ReadSource,
    is_ordered: bool,
    partitions: Vec<Partition>,
    /// When each member sent its last fetch.
    asked_at: Vec<Nanos>,
    recently_confirmed: VecDeque<(Nanos, usize, Range<u64>)>,
    /// Delivered after its acceptance was confirmed.
    pub duplicated: u64,
    /// Delivered after a later record of its key.
    pub reordered: u64,
}

impl Ledger {
    pub fn new(source: ReadSource, starts: &[i64], members: usize, is_ordered: bool) -> Self {
        let partitions = starts
            .iter()
            .map(|it| Partition {
                verified_until: *it as u64,
                ..Partition::default()
            })
            .collect();
        Self {
            source,
            is_ordered,
            partitions,
            asked_at: vec![0; members],
            recently_confirmed: VecDeque::new(),
            duplicated: 0,
            reordered: 0,
        }
    }

    pub fn note_fetch(&mut self, member: usize, now: Nanos) {
        self.asked_at[member] = now;
        let oldest = self.asked_at.iter().copied().min().unwrap_or(now);
        while let Some((_, index, offsets)) =
            self.recently_confirmed.pop_front_if(|it| it.0 < oldest)
        {
            let confirmed = &mut self.partitions[index].confirmed;
            if confirmed.count_in(offsets.clone()) == 0 {
                confirmed.insert(offsets);
            }
        }
    }

    pub fn confirm(&mut self, partition: i32, offsets: Range<i64>, now: Nanos) {
        self.recently_confirmed.push_back((
            now,
            partition as usize,
            offsets.start as u64..offsets.end as u64,
        ));
    }

    /// Returns how many of the records had come before.
    pub fn deliver(
        &mut self,
        records: &[Tagged],
        (asked_at, now): (Nanos, Nanos),
        run_state: &mut RunState,
    ) -> u64 {
        let mut again = 0;
        for run in records.chunk_by(|a, b| (a.partition, a.offset + 1) == (b.partition, b.offset)) {
            let Some(partition) = self.partitions.get_mut(run[0].partition) else {
                continue;
            };
            let offsets = |run: &[Tagged]| run[0].offset..run[0].offset + run.len() as u64;
            self.duplicated += partition.confirmed.count_in(offsets(run));
            let is_all_new = partition.delivered.count_in(offsets(run)) == 0;
            for new in run.chunks(if is_all_new { run.len() } else { 1 }) {
                if !is_all_new && partition.delivered.count_in(offsets(new)) > 0 {
                    again += 1;
                    continue;
                }
                partition.delivered.insert(offsets(new));
                partition.waiting.insert(
                    new[0].offset,
                    new.iter()
                        .map(|it| it.tag.map(|tag| (tag.producer, tag.sequence)))
                        .collect(),
                );
                new.iter()
                    .filter_map(|it| it.tag)
                    .for_each(|tag| run_state.consume(tag.intended, now));
            }
            for (key, offset) in run
                .iter()
                .filter(|_| self.is_ordered)
                .filter_map(|it| Some((it.key?, it.offset)))
            {
                let latest = partition.latest.entry(key).or_insert((offset, now));
                // A reply that was long on its way proves nothing.
                self.reordered += u64::from(offset < latest.0 && latest.1 < asked_at);
                *latest = if offset > latest.0 {
                    (offset, now)
                } else {
                    *latest
                };
            }
        }
        self.verify(&mut run_state.verifier(), false);
        again
    }

    /// With `is_final`, it goes on past the offsets that never came.
    pub fn verify(&mut self, verifier: &mut Verifier, is_final: bool) {
        for (index, partition) in (0..).zip(&mut self.partitions) {
            while let Some(next) = partition
                .waiting
                .first_entry()
                .filter(|it| is_final || *it.key() <= partition.verified_until)
            {
                partition.verified_until = next.key() + next.get().len() as u64;
                for (producer, sequence) in next.remove().into_iter().flatten() {
                    verifier.read(
                        ReadSource {
                            partition: index,
                            ..self.source
                        },
                        producer,
                        sequence,
                    );
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::run::clock::Clock;
    use crate::workload::Workload;

    #[test]
    fn only_what_breaks_a_promise_is_counted() {
        let workload = Workload::of("--partitions 1");
        let verifier = Arc::new(Mutex::new(Verifier::new(&workload, 1).unwrap()));
        let run_state = &mut RunState::new(
            &workload,
            Batches::new(&workload, 0).unwrap(),
            (Clock::start(), verifier),
        );
        run_state.verifier().send(0, 0, 4);
        let mut ledger = Ledger::new(
            ReadSource {
                topic: 0,
                partition: 0,
                subscription: 0,
            },
            &[0],
            1,
            true,
        );
        let mut deliver = |ledger: &mut Ledger, offset: u64, key: u8, at: Nanos| {
            let tag = Some(RecordTag {
                producer: 0,
                sequence: offset,
                intended: 0,
                transaction: None,
            });
            ledger.note_fetch(0, at);
            let again = ledger.deliver(
                &[Tagged {
                    partition: 0,
                    offset,
                    key: Some([key; KEY_BYTES]),
                    tag,
                }],
                (at, at + 1),
                run_state,
            );
            (again, ledger.duplicated, ledger.reordered)
        };
        assert_eq!(deliver(&mut ledger, 1, 1, 10), (0, 0, 0));
        assert_eq!(deliver(&mut ledger, 1, 1, 20), (1, 0, 0));
        assert_eq!(deliver(&mut ledger, 3, 2, 30), (0, 0, 0));
        assert_eq!(deliver(&mut ledger, 0, 1, 40), (0, 0, 1));
        ledger.confirm(0, 3..4, 45);
        assert_eq!(deliver(&mut ledger, 3, 2, 50), (1, 1, 1));
        ledger.verify(&mut run_state.verifier(), true);
        let findings = run_state.verifier().findings();
        assert_eq!(
            (findings.lost, findings.duplicated, findings.reordered),
            (1, 0, 0)
        );
    }
}
