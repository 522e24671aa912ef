//! A share partition against a model, through reloads, with small limits.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::scan::DELIVER_AT_HEADER;
use super::*;
use crate::codec::Codec;
use crate::wire::batch::{BatchBuilder, BatchHeader, Compression, set_offset_and_epoch};

const STEP: Duration = Duration::from_millis(10);

struct Fixture {
    partition: SharePartition,
    log: Vec<(BatchHeader, Bytes)>,
    /// By offset, the key and the time at which the record is due.
    records: Vec<(u8, Option<i64>)>,
    time: Time,
    bytes_read: usize,
}

fn config() -> ShareConfig {
    ShareConfig::of(&GroupConfig::default(), false)
}

fn demand(records: usize) -> Demand {
    Demand {
        records,
        bytes: usize::MAX,
        is_record_limit_exact: true,
        has_some: false,
    }
}

impl Fixture {
    fn new(config: ShareConfig) -> Self {
        Self {
            partition: SharePartition::restore(
                config,
                SavedState::default(),
                (LeaderEpoch(0), Offset::ZERO),
                Offset::ZERO,
            ),
            log: Vec::new(),
            records: Vec::new(),
            time: Time {
                now: Instant::now(),
                now_ms: 1000,
            },
            bytes_read: 0,
        }
    }

    fn append(&mut self, records: impl IntoIterator<Item = (u8, Option<i64>)>) {
        let (mut builder, base) = (BatchBuilder::new(Compression::None), self.records.len());
        for (key, due) in records {
            let text = due.map(|it| it.to_string());
            let header = text
                .as_ref()
                .map(|it| (DELIVER_AT_HEADER, Some(it.as_bytes())));
            builder.push(0, Some(&[key]), None, header.as_slice());
            self.records.push((key, due));
        }
        let mut batch = builder.finish().to_vec();
        set_offset_and_epoch(&mut batch, Offset(base as i64), LeaderEpoch(0));
        self.log
            .push((BatchHeader::parse(&batch).unwrap(), batch.into()));
    }

    /// One read of up to `batches`. False if there is nothing to read.
    fn scan(&mut self, scan: Scan, batches: usize) -> bool {
        let Some(from) = self.partition.wanted(scan) else {
            return false;
        };
        let rest = &self.log[self.log.partition_point(|it| it.0.next_offset() <= from)..];
        for (header, bytes) in rest.iter().take(batches) {
            self.bytes_read += bytes.len();
            if !self.partition.scan(scan, header, Some(bytes), self.time) {
                break;
            }
        }
        !rest.is_empty()
    }

    fn catch_up(&mut self) {
        while self.scan(Scan::Delayed, 9) || self.scan(Scan::New, 9) {}
        self.partition.tick(self.time);
    }

    fn pass(&mut self, time: Duration) {
        self.time = Time {
            now: self.time.now + time,
            now_ms: self.time.now_ms + time.as_millis() as i64,
        };
        self.partition.tick(self.time);
    }

    fn reload(&mut self, epoch: i32) {
        let saved = SavedState::get(&mut &self.partition.save().encoded()[..]).unwrap();
        let end = Offset(self.records.len() as i64);
        self.partition = SharePartition::restore(
            self.partition.config.clone(),
            saved,
            (LeaderEpoch(epoch), Offset::ZERO),
            end,
        );
        while self.scan(Scan::Saved, 2) {}
    }

    /// Offsets, each with its delivery count.
    fn take(&mut self, holder: Holder, mut demand: Demand) -> Vec<(i64, u16)> {
        let acquired = self.partition.acquire(holder, &mut demand, self.time.now);
        acquired
            .into_iter()
            .flat_map(|it| it.offsets.map(move |offset| (offset, it.delivery_count)))
            .collect()
    }

    fn say(&mut self, holder: Holder, offsets: Range<i64>, verdict: Verdict) -> bool {
        self.partition
            .acknowledge(
                holder,
                &[Acknowledgement { offsets, verdict }],
                self.time.now,
            )
            .is_ok()
    }
}

#[test]
fn every_record_is_settled_once_when_due_and_in_the_order_of_its_key() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let is_ordered = rng.bool();
        let mut it = Fixture::new(ShareConfig {
            is_ordered,
            lock_duration: 20 * STEP,
            backoff: STEP * rng.u32(0..2),
            backoff_max: 4 * STEP,
            has_dead_letter_topic: true,
            locks_max: rng.usize(1..12),
            unsettled_max: rng.usize(1..30),
            soonest_max: rng.usize(1..6),
            ..config()
        });
        let (mut settled, mut held, mut epoch) = (
            BTreeSet::new(),
            BTreeMap::<i64, (Holder, Instant)>::new(),
            0,
        );
        for step in 0.. {
            assert!(step < 20_000, "seed {seed}: records are lost");
            if step > 300 && settled.len() == it.records.len() {
                break;
            }
            let (holder, now_ms) = (rng.u64(0..3), it.time.now_ms);
            match rng.u8(0..12) {
                0 if step < 300 => it.append(Vec::from_iter((0..rng.u8(1..9)).map(|_| {
                    (
                        rng.u8(0..4),
                        (rng.u8(0..3) == 0).then(|| now_ms + rng.i64(-50..500)),
                    )
                }))),
                1 | 2 => _ = it.scan([Scan::New, Scan::Delayed][rng.usize(..2)], rng.usize(1..4)),
                3 => {
                    it.pass(STEP * rng.u32(0..4));
                    held.retain(|_, (_, until)| *until > it.time.now);
                }
                4 if step < 2000 && rng.u8(0..8) == 0 => {
                    if rng.bool() {
                        epoch += 1;
                        held.clear();
                    }
                    it.reload(epoch);
                    held.values_mut()
                        .for_each(|lock| lock.1 = it.time.now + 20 * STEP);
                }
                5 | 6 => {
                    for (offset, count) in it.take(
                        holder,
                        Demand {
                            is_record_limit_exact: rng.bool(),
                            ..demand(rng.usize(1..6))
                        },
                    ) {
                        let (key, due) = it.records[offset as usize];
                        assert!(
                            !settled.contains(&offset) && due <= Some(now_ms) && count <= 5,
                            "seed {seed}"
                        );
                        assert_eq!(
                            held.insert(offset, (holder, it.time.now + 20 * STEP)),
                            None,
                            "seed {seed}"
                        );
                        assert!(
                            !is_ordered
                                || held
                                    .keys()
                                    .filter(|at| it.records[**at as usize].0 == key)
                                    .count()
                                    == 1,
                            "seed {seed}"
                        );
                        let is_waited_for = |earlier: i64| {
                            it.records[earlier as usize] == (key, None)
                                && !settled.contains(&earlier)
                        };
                        assert!(
                            !is_ordered || due.is_some() || !(0..offset).any(is_waited_for),
                            "seed {seed}"
                        );
                    }
                    assert!(held.len() <= it.partition.config.locks_max, "seed {seed}");
                }
                7 => {
                    for letters in it.partition.dead_letters(2) {
                        assert!(
                            letters.offsets.clone().all(|offset| settled.insert(offset)),
                            "seed {seed}"
                        );
                        it.partition.archive(letters.offsets);
                    }
                }
                _ => {
                    let Some((&offset, &(owner, _))) =
                        held.iter().nth(rng.usize(..held.len().max(1)))
                    else {
                        continue;
                    };
                    let verdict = [
                        Verdict::Accept,
                        Verdict::Accept,
                        Verdict::Release,
                        Verdict::Reject,
                    ][rng.usize(..4)];
                    assert!(
                        !it.say(owner + 1, offset..offset + 1, verdict),
                        "seed {seed}"
                    );
                    assert!(it.say(owner, offset..offset + 1, verdict), "seed {seed}");
                    held.remove(&offset);
                    settled.extend((verdict == Verdict::Accept).then_some(offset));
                }
            }
            let saved = it.partition.save();
            assert_eq!(
                (saved.position(), saved.in_flight_count()),
                (settled.len() as i64, held.len() as i64),
                "seed {seed}, step {step}"
            );
        }
    }
}

#[test]
fn the_locks_are_divided_among_the_members() {
    let mut it = Fixture::new(config());
    (0..200).for_each(|holder| assert_eq!(it.take(holder, demand(500)), []));
    it.append(vec![(0, None); 5000]);
    it.catch_up();
    (0..200).for_each(|holder| assert_eq!(it.take(holder, demand(500)).len(), 10));
    assert_eq!(it.take(0, demand(500)), []);

    it.reload(1);
    it.partition.expect_members(100, it.time.now);
    assert_eq!(it.take(0, demand(5000)).len(), 20);
    it.pass(Duration::from_secs(10));
    assert_eq!(it.take(0, demand(5000)).len(), 1980);
}

#[test]
fn the_backoff_doubles_up_to_its_limit() {
    let mut it = Fixture::new(ShareConfig {
        backoff: STEP,
        backoff_max: 3 * STEP,
        ..config()
    });
    it.append([(0, None)]);
    it.catch_up();
    for (count, steps) in [(1, 1), (2, 2), (3, 3), (4, 3)] {
        assert_eq!(it.take(0, demand(1)), [(0, count)]);
        assert!(it.say(0, 0..1, Verdict::Release));
        assert_eq!(
            it.partition.next_wakeup(it.time),
            Some(it.time.now + STEP * steps)
        );
        it.pass(STEP * steps);
    }
}

#[test]
fn a_record_that_kills_its_consumer_has_its_last_attempt_alone() {
    let mut it = Fixture::new(config());
    it.append([(0, None); 16]);
    it.catch_up();
    let mut accepted = 0;
    while let taken @ [_, ..] = &it.take(0, demand(100))[..] {
        match taken.iter().any(|it| it.0 == 5) {
            true => it.partition.release_all(0, it.time.now),
            false => {
                accepted += taken
                    .iter()
                    .filter(|(at, _)| it.say(0, *at..at + 1, Verdict::Accept))
                    .count()
            }
        }
    }
    assert_eq!((accepted, it.partition.save().start_offset()), (15, 16));
}

#[test]
fn many_delayed_records_take_bounded_memory_and_hold_up_no_other() {
    let mut it = Fixture::new(ShareConfig {
        soonest_max: 1000,
        ..config()
    });
    let rng = &mut fastrand::Rng::with_seed(1);
    (0..200).for_each(|_| {
        it.append(Vec::from_iter(
            (0..100).map(|_| (0, Some(rng.i64(5000..6000)))),
        ))
    });
    it.append([(0, None)]);
    it.catch_up();
    assert_eq!(it.take(0, demand(9)), [(20_000, 1)]);
    assert!(it.partition.size_in_memory() < 100_000 && it.partition.save().encoded().len() < 200);
    it.reload(1);
    it.pass(500 * STEP);
    let mut seen = BTreeSet::new();
    while seen.len() < 20_001 {
        it.catch_up();
        for (offset, _) in it.take(0, demand(5000)) {
            assert!(seen.insert(offset) && it.say(0, offset..offset + 1, Verdict::Accept));
        }
    }
    // Once at first, and once for each refill.
    assert!(it.bytes_read <= 23 * it.log.iter().map(|it| it.1.len()).sum::<usize>());
}

#[test]
fn retention_and_truncation_leave_only_records_that_exist() {
    let mut it = Fixture::new(config());
    it.append((0..20).map(|at| (0, (at % 2 == 1).then_some(2000))));
    it.catch_up();
    assert_eq!(it.take(0, demand(1)), [(0, 1)]);
    it.partition.trim(Offset(10));
    assert!(it.say(0, 0..1, Verdict::Accept));
    let saved = it.partition.save();
    it.partition =
        SharePartition::restore(config(), saved, (LeaderEpoch(1), Offset::ZERO), Offset(14));
    while it.scan(Scan::Saved, 1) || it.scan(Scan::Delayed, 1) {}
    it.pass(100 * STEP);
    assert_eq!(it.take(0, demand(99)), [10, 11, 12, 13].map(|it| (it, 1)));
    assert_eq!(it.partition.wanted(Scan::New), Some(Offset(14)));
}

#[test]
fn turning_the_ordering_on_orders_the_records_in_flight_once_they_come_back() {
    let mut it = Fixture::new(config());
    it.append([(0, None); 3]);
    it.catch_up();
    assert_eq!(it.take(0, demand(2)).len(), 2);
    it.partition.config.is_ordered = true;
    it.reload(0);
    assert!(it.say(0, 0..1, Verdict::Release) && it.say(0, 1..2, Verdict::Release));
    for (offset, count) in [(0, 2), (1, 2), (2, 1)] {
        assert_eq!(it.take(0, demand(9)), [(offset, count)]);
        assert!(it.say(0, offset..offset + 1, Verdict::Accept));
    }
}
