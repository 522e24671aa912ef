//! The coordinator under a clock and a log of the test's own.

use std::sync::Arc;

use super::*;
use crate::config::Settings;
use crate::replica::ProducerEpoch;
use crate::wire::ErrorCode;

const ID: &str = "id";
const TIMEOUT_MS: i32 = 1000;
const FENCED: TxnError = TxnError::Refused(ErrorCode::PRODUCER_FENCED);

struct World {
    coordinator: TxnCoordinator,
    budget: Rc<Budget>,
    log: Vec<Bytes>,
    undelivered: Vec<PendingMarkers>,
    delivered: Vec<Marker>,
    now_ms: i64,
    next_id: i64,
}

impl World {
    fn new(memory_bytes: usize) -> Self {
        let budget = Budget::new(memory_bytes);
        Self {
            coordinator: TxnCoordinator::new(budget.clone(), LeaderEpoch(0)),
            budget,
            log: Vec::new(),
            undelivered: Vec::new(),
            delivered: Vec::new(),
            now_ms: 0,
            next_id: 0,
        }
    }

    fn run<T>(&mut self, work: impl FnOnce(&mut TxnCoordinator, &Env) -> T) -> T {
        thread_local!(static SETTINGS: Settings = Settings::default());
        let outcome = SETTINGS.with(|settings| {
            let env = Env {
                now: Instant::now(),
                now_ms: self.now_ms,
                settings,
                image: &Arc::default(),
                random: &|| 0,
            };
            work(&mut self.coordinator, &env)
        });
        self.log.extend(self.coordinator.take_changes(self.now_ms));
        self.undelivered.extend(self.coordinator.take_effects());
        outcome
    }

    fn deliver(&mut self) {
        for PendingMarkers {
            id, marker, token, ..
        } in std::mem::take(&mut self.undelivered)
        {
            assert!(self.coordinator.is_ending(&id, token));
            self.delivered.push(marker);
            self.run(|it, env| it.complete(env, &id));
        }
    }

    /// Does what the shard does for a request that cannot go on at once.
    fn ask<T>(
        &mut self,
        work: impl Fn(&mut TxnCoordinator, &Env) -> Result<T, TxnError>,
    ) -> Result<T, TxnError> {
        loop {
            let before = self.coordinator.by_id.clone();
            match self.run(&work) {
                Err(TxnError::PendingCompletion) => self.deliver(),
                Err(TxnError::NeedsProducerId) => {
                    self.next_id += 1;
                    self.coordinator
                        .set_next_producer_id(ProducerId(self.next_id));
                }
                outcome => {
                    assert!(outcome.is_ok() || self.coordinator.by_id == before);
                    return outcome;
                }
            }
        }
    }

    fn restart(&mut self) {
        let before = std::mem::take(&mut self.coordinator.by_id);
        self.coordinator =
            TxnCoordinator::new(self.budget.clone(), self.coordinator.leader_epoch.after(1));
        for batch in &self.log {
            (self
                .coordinator
                .replay(&Unpacked::new(batch, 0).unwrap(), batch))
            .unwrap();
        }
        assert_eq!(self.coordinator.by_id, before);
        self.undelivered.clear();
        self.run(TxnCoordinator::resume);
    }

    fn init(&mut self, id: &str, was: Option<ProducerEpoch>) -> Result<ProducerEpoch, TxnError> {
        self.ask(|it, env| it.init(env, id, TIMEOUT_MS, was))
    }

    fn add_partitions(
        &mut self,
        producer: ProducerEpoch,
        index: i32,
    ) -> Result<VerificationToken, TxnError> {
        let asked = AddPartitionsToTxn {
            producer,
            partitions: Partitions::from_iter([("topic", index)]),
            verify_only: false,
            is_transaction_v2: true,
            metadata_version: 1,
        };
        self.ask(|it, env| it.add_partitions(env, ID, &asked))
    }

    fn end(&mut self, producer: ProducerEpoch, commits: bool) -> Result<ProducerEpoch, TxnError> {
        self.ask(|it, env| it.end_and_raise_epoch(env, ID, producer, commits))
    }
}

#[test]
fn each_transaction_ends_once_as_its_producer_was_told_through_restarts_and_new_ids() {
    for seed in 0..300 {
        let (mut rng, mut world) = (fastrand::Rng::with_seed(seed), World::new(1 << 20));
        world.init(ID, None).unwrap();
        world.run(|it, env| it.edit(env, ID, |it| it.producer.epoch = i16::MAX - rng.i16(1..20)));
        let mut producer = world.init(ID, None).unwrap();
        let (mut former, mut expected) = (Vec::new(), BTreeSet::new());
        for _ in 0..20 {
            let token = world.add_partitions(producer, rng.i32(0..3)).unwrap();
            let (commits, way) = (rng.bool(), rng.u8(0..6));
            if rng.bool() {
                world.restart();
            }
            if way == 0 {
                world.now_ms += i64::from(TIMEOUT_MS);
                world.run(TxnCoordinator::tick);
                assert_eq!(world.end(producer, true), Err(FENCED));
            }
            let mut finish = |world: &mut World| {
                let next = match way {
                    0 => world.end(producer, false),
                    1 => world.init(ID, Some(producer)),
                    _ => world.end(producer, commits),
                };
                assert!(world.undelivered.iter().all(|it| it.token > token));
                if rng.bool() {
                    world.restart();
                }
                next.unwrap()
            };
            let next = finish(&mut world);
            assert_eq!(finish(&mut world), next, "a repeat, seed {seed}");
            assert!(next.epoch < i16::MAX && !former.contains(&next) && next != producer);
            expected.insert((producer.id, producer.epoch + 1, commits && way > 1));
            former.push(std::mem::replace(&mut producer, next));
            let zombie = former[rng.usize(..former.len())];
            assert!(world.add_partitions(zombie, 9).is_err(), "seed {seed}");
        }
        world.deliver();
        let found =
            (world.delivered.iter()).map(|it| (it.producer_id, it.producer_epoch, it.commits));
        assert_eq!(BTreeSet::from_iter(found), expected, "seed {seed}");
        assert_eq!(world.next_id, 2, "the epochs ran out once");
    }
}

#[test]
fn a_new_producer_fences_the_old_one_for_good() {
    let mut world = World::new(1 << 20);
    let old = world.init(ID, None).unwrap();
    world.add_partitions(old, 0).unwrap();
    let new = world.init(ID, None).unwrap();
    assert!(!world.delivered[0].commits && new.epoch > world.delivered[0].producer_epoch);
    assert_eq!(world.end(old, false), Err(FENCED));
    world.add_partitions(new, 0).unwrap();
    assert_eq!(world.init(ID, Some(old)), Err(FENCED));
    assert_eq!(world.coordinator.open_count(), 1);
}

#[test]
fn idle_ids_expire_and_give_their_memory_back() {
    let mut world = World::new(10_000);
    let producer = world.init(ID, None).unwrap();
    let others = (0..)
        .take_while(|n| world.init(&n.to_string(), None).is_ok())
        .count();
    assert!((50..150).contains(&others));
    // Those that exist can still work.
    world.add_partitions(producer, 0).unwrap();

    world.now_ms += Settings::default().transactional_id_expiration.as_millis() as i64;
    world.run(TxnCoordinator::expire);
    assert_eq!(world.coordinator.id_count(), 1);
    world.restart();
    world.deliver();
    world.now_ms *= 2;
    world.run(TxnCoordinator::expire);
    assert_eq!((world.coordinator.id_count(), world.budget.used()), (0, 0));
}

#[test]
fn ids_at_rest_take_under_a_tenth_of_two_gibibytes_for_a_million() {
    const IDS: usize = 50_000;
    let mut world = World::new((2 << 30) / 10 / (1_000_000 / IDS));
    world.now_ms = 1_800_000_000_000;
    for number in 0..IDS {
        let id = format!(
            "an-application-with-a-long-name-and-its-kafka-sink-{}-{number}",
            number % 64
        );
        world
            .coordinator
            .set_next_producer_id(ProducerId(1_000_000 + number as i64));
        let producer = world
            .run(|it, env| it.init(env, &id, TIMEOUT_MS, None))
            .unwrap();
        (world.run(|it, env| it.end_and_raise_epoch(env, &id, producer, false))).unwrap();
    }
    world.restart();
    assert_eq!(world.coordinator.id_count(), IDS);
}
