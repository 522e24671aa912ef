//! Whole nodes, with their shards, controller and Raft, on simulated machines and a simulated network.
//!
//! Each seed founds a cluster, runs clients through a few faults, ends the faults, and waits for
//! the cluster to recover. [`history`] and [`outcomes`] hold the clients to one story throughout.

mod clients;
mod faults;
mod history;
mod machine;
mod outcomes;
mod transactors;
mod verdict;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use self::history::{History, Kind};
use self::machine::Machine;
use self::outcomes::Outcomes;
use super::{Bug, PLANTED, for_each_seed};
use crate::cluster::{Change, Image, NewTopic, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::io::sim::{LostSync, SimHost};
use crate::io::{Host, now, race, sleep, spawn};
use crate::log::LogId;
use crate::shard::Shard;

const STEPS_MAX: u32 = 20_000_000;
const NODE_TIMEOUT: Duration = Duration::from_millis(400);
/// Without faults, whatever is awaited takes a small part of this.
const PATIENCE: Duration = Duration::from_secs(20);

struct World {
    /// The clients' machine, which never fails.
    host: SimHost,
    machines: Vec<Rc<Machine>>,
    histories: RefCell<Vec<Rc<History>>>,
    /// The newest metadata that any node has applied.
    newest: RefCell<Arc<Image>>,
    is_winding_down: Cell<bool>,
    busy_clients: Cell<usize>,
    next_id: Cell<i64>,
    /// Of partitions between shards.
    moves: Cell<usize>,
}

impl World {
    fn pick(&self, range: Range<usize>) -> usize {
        range.start + self.host.random() as usize % range.len()
    }

    fn one_in(&self, count: usize) -> bool {
        self.pick(0..count) == 0
    }

    fn any_machine(&self) -> &Rc<Machine> {
        &self.machines[self.pick(0..self.machines.len())]
    }

    fn fresh_id(&self) -> i64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    /// Up to `max`, with short times as likely as long ones.
    fn some_time(&self, max: Duration) -> Duration {
        (max / (1 << self.pick(0..9))).mul_f64(self.pick(50..101) as f64 / 100.0)
    }

    fn image(&self) -> Arc<Image> {
        let newest = &mut *self.newest.borrow_mut();
        for image in self.machines.iter().filter_map(|machine| machine.image()) {
            if image.version > newest.version {
                *newest = image;
            }
        }
        newest.clone()
    }

    async fn until(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) {
        let deadline = now() + PATIENCE;
        while !condition().await {
            assert!(now() < deadline, "never: {what}\n{:#?}", self.image());
            sleep(NODE_TIMEOUT / 20).await;
        }
    }

    async fn create_topic(&self, name: String, partitions: usize, kind: Kind) -> Vec<LogId> {
        let new = NewTopic {
            name,
            partitions: Some(partitions as i32),
            overrides: kind.settings(self.pick(1024..6000)),
            ..NewTopic::default()
        };
        let create =
            async |shard: Rc<Shard>| shard.change_topics(vec![Change::Create(new)], false).await;
        let topic = self
            .any_machine()
            .call(create)
            .await
            .unwrap()
            .remove(0)
            .unwrap();
        topic.leaderships().map(|(id, _)| id).collect()
    }
}

async fn scenario(world: Rc<World>, has_transactions: bool) {
    world
        .machines
        .iter()
        .for_each(|machine| machine.start(&world));
    let all_serve = async || world.machines.iter().all(|machine| machine.is_serving());
    world.until("the cluster is founded", all_serve).await;
    for number in 0..world.pick(1..if has_transactions { 2 } else { 3 }) {
        let kind = [Kind::Synced, Kind::Synced, Kind::Written, Kind::Compacted][world.pick(0..4)];
        let ids = world
            .create_topic(format!("topic{number}"), world.pick(1..3), kind)
            .await;
        (world.histories.borrow_mut()).extend(ids.into_iter().map(|id| History::new(id, kind)));
    }
    let outcomes = match has_transactions {
        true => Some(start_transactions(&world).await),
        false => None,
    };
    clients::start(&world);
    spawn(verdict::watch_over(world.clone()));
    faults::inflict(&world).await;
    let recovery = async {
        verdict::await_recovery(&world).await;
        if let Some(outcomes) = outcomes {
            let is_whole = async || outcomes.check_whole(&world).await.is_some();
            world.until(outcomes::ALL_ENDED, is_whole).await;
        }
    };
    race(recovery, faults::restart_the_stopped(&world)).await;
}

async fn start_transactions(world: &Rc<World>) -> Rc<Outcomes> {
    let kind = [Kind::Synced, Kind::Compacted][world.pick(0..2)];
    let outcomes = Outcomes::new(
        world.create_topic(outcomes::TOPIC.into(), 2, kind).await,
        kind,
    );
    // While every node is up, so that they get three replicas.
    for topic in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
        let create = async |shard: Rc<Shard>| shard.find_coordinator(topic, "").await;
        world.any_machine().call(create).await.unwrap().unwrap();
    }
    transactors::start(world, &outcomes);
    (0..2).for_each(|index| spawn(outcomes.clone().consume(world.clone(), index)));
    outcomes
}

/// Returns when it ended, by the simulated clock, and how many partitions changed shards.
fn run(seed: u64, has_transactions: bool, lost_sync: Option<LostSync>) -> (u64, usize) {
    /// Breaks the cycles through the tasks, even after a failed check.
    struct Teardown(Rc<World>);

    impl Drop for Teardown {
        fn drop(&mut self) {
            self.0
                .machines
                .iter()
                .for_each(|machine| machine.end(SimHost::kill));
            self.0.host.kill();
        }
    }

    let host = SimHost::new(seed, lost_sync);
    let nodes = [3, 3, 3, 4][host.random() as usize % 4];
    let world = Teardown(Rc::new(World {
        machines: (1..=nodes).map(|id| Machine::new(&host, id)).collect(),
        host: host.clone(),
        histories: RefCell::default(),
        newest: RefCell::default(),
        is_winding_down: Cell::new(false),
        busy_clients: Cell::new(0),
        next_id: Cell::new(0),
        moves: Cell::new(0),
    }));
    let ended = host.run(STEPS_MAX, scenario(world.0.clone(), has_transactions));
    ended.expect("the tasks spin, and time stands still");
    (host.now_us(), world.0.moves.get())
}

#[test]
fn faults_lose_nothing_acknowledged_and_the_cluster_recovers() {
    for_each_seed(300, |seed| _ = run(seed, false, None));
}

#[test]
fn transactions_stay_whole_through_faults() {
    for_each_seed(100, |seed| _ = run(seed, true, None));
}

#[test]
fn partitions_do_change_shards() {
    assert!((0..50).any(|seed| run(seed, false, None).1 > 2));
}

#[test]
fn a_seed_always_tells_the_same_story() {
    (0..5).for_each(|seed| assert_eq!(run(seed, seed < 2, None), run(seed, seed < 2, None)));
}

#[test]
fn each_planted_bug_is_found() {
    for (bug, lost_sync, symptom) in [
        (Some(Bug::AcknowledgeBeforeReplication), None, history::LOSS),
        (Some(Bug::CutAtHighWatermark), None, history::LOSS),
        (None, Some(LostSync::File("journal")), history::LOSS),
        (Some(Bug::WriteUnverified), None, outcomes::ALL_ENDED),
        (Some(Bug::GiveUpOnMarkers), None, outcomes::ALL_ENDED),
    ] {
        PLANTED.set(bug);
        let shows_it = |seed| {
            let failure = catch_unwind(AssertUnwindSafe(|| {
                run(seed, symptom == outcomes::ALL_ENDED, lost_sync)
            }))
            .err();
            failure.is_some_and(|it| {
                it.downcast_ref()
                    .is_some_and(|it: &String| it.contains(symptom))
            })
        };
        let seed = (0..500).position(shows_it);
        println!("{bug:?} {lost_sync:?} is found by seed {seed:?}");
        assert!(seed.is_some(), "nothing noticed {bug:?} {lost_sync:?}");
    }
}
