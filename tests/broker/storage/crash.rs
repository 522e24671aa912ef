//! `kill -9` under load, over and over on one directory, with the shard count changing.
//!
//! Producers are idempotent and resend whatever was unacknowledged, so after each restart every
//! batch ever sent has an acknowledged offset, and the log must equal that ledger exactly.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use crate::support::{Broker, Client, KIB, MIB, Process, Producer, Setup, Topic, wait_until};

const ROUNDS: usize = 50;
const SHARD_COUNTS: [usize; 7] = [4, 1, 2, 2, 3, 4, 1];
const PARTITIONS: i32 = 6;
const PRODUCERS: u64 = 3;
/// Rounds whose records are kept and read again, which bounds the disk used.
const ROUNDS_KEPT: usize = 3;

/// The acknowledged batches of each partition, by base offset.
type Ledger = Vec<BTreeMap<i64, Bytes>>;

struct Trial {
    setup: Setup,
    topic: Topic,
    producers: Vec<Producer>,
    ledger: Ledger,
    /// Each partition's end after each of the last rounds.
    ends: VecDeque<Vec<i64>>,
    rng: Rng,
    resent: usize,
    journal_wraps: usize,
}

impl Trial {
    fn new(durability: &str, seed: u64) -> Self {
        let setup = Setup::new(1)
            .set("durability", durability)
            .set("log.retention.check.interval.ms", 100)
            .set("log.flush.offset.checkpoint.interval.ms", 200);
        let broker = setup.start();
        let mut client = broker.connect();
        let topic = client.create_topic(PARTITIONS, &[("segment.bytes", "1000000")]);
        let producer = |index| Producer::new(&mut client, &topic, PARTITIONS, seed + index);
        let producers = (1..=PRODUCERS).map(producer).collect();
        broker.kill();
        Self {
            setup,
            topic,
            producers,
            ledger: vec![BTreeMap::new(); PARTITIONS as usize],
            ends: VecDeque::new(),
            rng: Rng::with_seed(seed),
            resent: 0,
            journal_wraps: 0,
        }
    }

    fn kill_during_recovery(&mut self) {
        let process = Process::spawn(self.setup.command());
        // Any moment will do: nothing depends on how far it got.
        thread::sleep(Duration::from_millis(self.rng.u64(2..60)));
        drop(process);
    }

    fn settle(&mut self, client: &mut Client) {
        for producer in &mut self.producers {
            self.resent += producer.resend(client);
            for (partition, offset, batch) in producer.take_acknowledged() {
                let earlier = self.ledger[partition as usize].insert(offset, batch);
                assert!(
                    earlier.is_none(),
                    "offset {offset} of {partition} was given twice"
                );
            }
        }
    }

    fn verify(&self, client: &mut Client) {
        for (partition, acknowledged) in (0..).zip(&self.ledger) {
            let log = client.read_log(&self.topic, partition);
            let stored: Vec<_> = log.iter().map(|batch| batch.base_offset()).collect();
            let expected: Vec<_> = acknowledged.keys().copied().collect();
            assert_eq!(stored, expected, "base offsets in partition {partition}");
            for (stored, sent) in log.iter().zip(acknowledged.values()) {
                assert!(
                    stored.is(sent),
                    "partition {partition}: {stored:?} is not what was sent"
                );
            }
        }
    }

    fn forget_old_rounds(&mut self, client: &mut Client) {
        let ends = (0..PARTITIONS).map(|partition| client.end_offset(&self.topic, partition));
        self.ends.push_back(ends.collect());
        if self.ends.len() == ROUNDS_KEPT {
            for (partition, start) in (0..).zip(self.ends.pop_front().unwrap()) {
                assert_eq!(
                    client.delete_records(&self.topic, partition, start),
                    Ok(start)
                );
                self.ledger[partition as usize].retain(|&offset, _| offset >= start);
            }
        }
    }

    /// Kills the broker once it has acknowledged `bytes` in batches small enough for the journal.
    fn load_and_kill(&mut self, broker: Broker, bytes: usize) {
        let small_bytes = AtomicUsize::new(0);
        thread::scope(|scope| {
            // Owned here, so that a failure kills it and the producers return.
            let broker = broker;
            for producer in &mut self.producers {
                let (client, small_bytes) = (broker.connect(), &small_bytes);
                scope.spawn(move || producer.run_until_cut_off(client, small_bytes));
            }
            wait_until("enough is acknowledged", || {
                small_bytes.load(Ordering::Relaxed) >= bytes
            });
            if bytes > Setup::JOURNAL_BYTES {
                let journalled = broker.metric_total("ringmill_journal_bytes_total");
                self.journal_wraps += usize::from(journalled > Setup::JOURNAL_BYTES);
            }
            broker.kill();
        });
    }

    fn run(mut self) {
        for (round, shards) in (0..=ROUNDS).zip(SHARD_COUNTS.into_iter().cycle()) {
            println!("round {round}, on {shards} shards");
            self.setup.shards = shards;
            if round % 5 == 4 {
                self.kill_during_recovery();
            }
            let broker = self.setup.start();
            let mut client = broker.connect();
            self.settle(&mut client);
            self.verify(&mut client);
            if round == ROUNDS {
                break;
            }
            self.forget_old_rounds(&mut client);
            let bytes = if shards == 1 && round % 2 == 1 {
                Setup::JOURNAL_BYTES + self.rng.usize(MIB..4 * MIB)
            } else {
                self.rng.usize(KIB..MIB)
            };
            self.load_and_kill(broker, bytes);
        }
        assert!(
            self.resent >= ROUNDS,
            "the kills found too little in flight"
        );
        assert!(self.journal_wraps > 0, "no journal wrapped around");
        assert!(
            self.setup.segment_offsets(&self.topic, 0).last() > Some(&0),
            "no segment rolled"
        );
    }
}

#[test]
fn synced_records_survive_fifty_kills() {
    Trial::new("synced", 100).run();
}

#[test]
fn written_records_survive_fifty_kills() {
    Trial::new("written", 200).run();
}
