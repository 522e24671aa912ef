//! Whole nodes, with their shards, controller and Raft, on simulated machines and a simulated network.
//!
//! Each seed bootstraps a cluster, runs clients through a few faults, ends the faults, and waits
//! for the cluster to recover. [`history`] and [`outcomes`] check throughout that what clients see
//! is consistent.

mod balancer;
mod checks;
mod clients;
mod disk_faults;
mod exemptions;
mod faults;
mod groups;
mod history;
mod machine;
mod outcomes;
mod planted;
mod rollback;
mod settings;
mod share;
mod tiering;
mod transactors;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use self::exemptions::ExemptionCounts;
use self::faults::Fault;
use self::history::{History, Kind};
use self::machine::Machine;
use self::outcomes::Outcomes;
use super::for_each_seed;
use crate::controller::{Change, NewTopic};
use crate::io::sim::{LostSync, SimHost};
use crate::io::{Host, now, race, sleep, spawn};
use crate::log::LogId;
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::shard::Shard;
use crate::wire::BrokerId;

const STEPS_MAX: u32 = 20_000_000;
const METADATA_LOSS: &str = "committed metadata is lost";
const NODE_TIMEOUT: Duration = Duration::from_millis(400);
/// Without faults, whatever is awaited takes a small part of this.
const WAIT_TIMEOUT: Duration = Duration::from_secs(20);

/// The choices that a test fixes instead of leaving them to the seed.
#[derive(Clone, Copy, Debug, Default)]
struct Plan {
    has_transactions: bool,
    has_sole_replicas: bool,
    lost_sync: Option<LostSync>,
    first_fault: Option<Fault>,
}

struct World {
    /// The clients' machine, which never fails.
    host: SimHost,
    machines: Vec<Rc<Machine>>,
    /// The machines of a copy of the cluster, while one runs.
    copies: RefCell<Vec<Rc<Machine>>>,
    histories: RefCell<Vec<Rc<History>>>,
    /// By version, the metadata that nodes have applied.
    images: RefCell<BTreeMap<u64, Arc<Image>>>,
    /// The version that each machine was last seen with.
    versions: RefCell<BTreeMap<BrokerId, u64>>,
    /// The metadata is known to have lost entries, which a node that is starting may still have.
    is_rolled_back: Cell<bool>,
    /// Has the groups' members create topics as fast as they can.
    wants_topics: Cell<bool>,
    /// The nodes have a store, and every new topic is tiered.
    is_tiered: Cell<bool>,
    is_winding_down: Cell<bool>,
    busy_clients: Cell<usize>,
    next_id: Cell<i64>,
    /// How many partitions have moved between shards.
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

    /// The newest metadata that any node has applied. The histories follow it.
    fn image(&self) -> Arc<Image> {
        let (images, versions) = (
            &mut *self.images.borrow_mut(),
            &mut *self.versions.borrow_mut(),
        );
        let machines =
            (self.machines.iter()).filter(|it| it.is_serving() || !self.is_rolled_back.get());
        for (node, image) in machines.filter_map(|it| Some((it.id, it.image()?))) {
            if versions.insert(node, image.version) != Some(image.version) {
                let known = images.entry(image.version).or_insert_with(|| image.clone());
                assert!(
                    *known == image,
                    "{METADATA_LOSS}: version {} differs",
                    image.version
                );
            }
        }
        let newest = images.values().next_back().cloned().unwrap_or_default();
        (self.histories.borrow().iter()).for_each(|it| it.follow(&newest, self.next_id.get()));
        newest
    }

    fn end(&self, machine: &Machine, how: fn(&SimHost)) {
        // It may be the only one that has applied the newest.
        self.image();
        machine.end(how);
    }

    fn cut_power(&self, machine: &Machine) {
        self.end(machine, SimHost::cut_power);
        self.note_fault(machine, false);
    }

    fn note_fault(&self, machine: &Machine, is_disk_fault: bool) {
        let image = self.image();
        (self.histories.borrow().iter())
            .for_each(|it| it.note_fault(&image, machine.id, is_disk_fault));
    }

    fn heal_network(&self) {
        self.host.network().blocked.borrow_mut().clear();
        self.host.network().fault_rate.set(0.0);
    }

    async fn until(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) {
        let deadline = now() + WAIT_TIMEOUT;
        while !condition().await {
            assert!(now() < deadline, "never: {what}\n{:#?}", self.image());
            sleep(NODE_TIMEOUT / 20).await;
        }
    }

    async fn create_topic(&self, name: String, partitions: usize, kind: Kind) -> Vec<LogId> {
        let mut overrides = kind.settings(self.pick(1024..6000));
        if self.is_tiered.get() {
            overrides.insert("remote.storage.enable".into(), "true".into());
            overrides.insert(
                "local.retention.bytes".into(),
                [0, 0, 10_000][self.pick(0..3)].to_string(),
            );
        }
        let new = NewTopic {
            name,
            partitions: Some(partitions as i32),
            replication_factor: (kind != Kind::Sole).then_some(3),
            overrides,
            ..NewTopic::default()
        };
        let create =
            async |shard: Rc<Shard>| shard.change_topics(vec![Change::Create(new)], false).await;
        let machine = std::iter::repeat_with(|| self.any_machine()).find(|it| it.is_serving());
        let topic = machine
            .unwrap()
            .call(create)
            .await
            .unwrap()
            .remove(0)
            .unwrap();
        topic.partitions().map(|(id, _)| id).collect()
    }
}

async fn bootstrap(world: &World) {
    (world.machines.iter()).for_each(|machine| machine.start(world));
    let all_serve = async || world.machines.iter().all(|machine| machine.is_serving());
    world.until("the cluster is bootstrapped", all_serve).await;
}

async fn scenario(world: Rc<World>, plan: Plan) {
    let has_transactions = plan.has_transactions;
    bootstrap(&world).await;
    for number in 0..world.pick(1..if has_transactions { 2 } else { 3 }) {
        use Kind::{Compacted, Sole, Synced, Written};
        let kind = [
            Synced, Synced, Synced, Written, Written, Compacted, Compacted, Sole,
        ][world.pick(0..8)];
        let kind = if plan.has_sole_replicas { Sole } else { kind };
        let ids = world
            .create_topic(format!("topic{number}"), world.pick(1..3), kind)
            .await;
        (world.histories.borrow_mut()).extend(ids.into_iter().map(|id| History::new(id, kind)));
    }
    let outcomes = match has_transactions {
        true => Some(start_transactions(&world).await),
        false => None,
    };
    if world.one_in(2) || plan.first_fault == Some(Fault::ImageLag) {
        create_internal_topic(&world, OFFSETS_TOPIC).await;
        groups::start(&world);
    }
    clients::start(&world);
    spawn(checks::check_electable_replicas(world.clone()));
    faults::inject(&world, plan.first_fault).await;
    let recovery = async {
        checks::await_recovery(&world).await;
        if let Some(outcomes) = outcomes {
            let is_whole = async || outcomes.check_whole(&world).await.is_some();
            world.until(outcomes::ALL_ENDED, is_whole).await;
        }
        if world.one_in(8) {
            checks::fill_a_disk(&world).await;
        }
    };
    race(recovery, faults::restart_the_stopped(&world)).await;
}

/// Topics get one replica by default here, which must not reach these.
async fn create_internal_topic(world: &World, topic: &'static str) {
    let create = async |shard: Rc<Shard>| shard.find_coordinator(topic, "").await;
    world.any_machine().call(create).await.unwrap().unwrap();
    let replicas = world
        .image()
        .topic_named(topic)
        .unwrap()
        .replication_factor();
    assert_eq!(
        replicas,
        3,
        "{}: it has too few replicas",
        groups::OFFSET_LOSS
    );
}

async fn start_transactions(world: &Rc<World>) -> Rc<Outcomes> {
    let kind = [Kind::Synced, Kind::Compacted][world.pick(0..2)];
    let outcomes = Outcomes::new(
        world.create_topic(outcomes::TOPIC.into(), 2, kind).await,
        kind,
    );
    create_internal_topic(world, OFFSETS_TOPIC).await;
    create_internal_topic(world, TRANSACTIONS_TOPIC).await;
    transactors::start(world, &outcomes);
    (0..2).for_each(|index| spawn(outcomes.clone().consume(world.clone(), index)));
    outcomes
}

/// Returns when it ended, by the simulated clock, and how many partitions changed shards.
fn run(seed: u64, plan: Plan) -> (u64, usize) {
    run_with(SimHost::new(seed, plan.lost_sync), move |world| {
        scenario(world, plan)
    })
}

fn run_with<F: Future<Output = ()> + 'static>(
    host: SimHost,
    main: impl FnOnce(Rc<World>) -> F,
) -> (u64, usize) {
    let nodes = [3, 3, 3, 4][host.random() as usize % 4];
    run_on(host, nodes, main)
}

fn run_on<F: Future<Output = ()> + 'static>(
    host: SimHost,
    nodes: i32,
    main: impl FnOnce(Rc<World>) -> F,
) -> (u64, usize) {
    /// Breaks the cycles through the tasks, even after a failed check.
    struct Teardown(Rc<World>);

    impl Drop for Teardown {
        fn drop(&mut self) {
            let copies = self.0.copies.take();
            (self.0.machines.iter().chain(&copies)).for_each(|it| it.end(SimHost::kill));
            self.0.host.kill();
        }
    }

    let world = Teardown(Rc::new(World {
        machines: (1..=nodes)
            .map(|id| Machine::new(&host, "node", BrokerId(id)))
            .collect(),
        host: host.clone(),
        histories: RefCell::default(),
        copies: RefCell::default(),
        images: RefCell::default(),
        versions: RefCell::default(),
        is_rolled_back: Cell::new(false),
        wants_topics: Cell::new(false),
        is_tiered: Cell::new(false),
        is_winding_down: Cell::new(false),
        busy_clients: Cell::new(0),
        next_id: Cell::new(0),
        moves: Cell::new(0),
    }));
    let ended = host.run(STEPS_MAX, main(world.0.clone()));
    ended.expect("the tasks spin, and time stands still");
    (host.now_us(), world.0.moves.get())
}

fn plan(has_transactions: bool) -> Plan {
    Plan {
        has_transactions,
        ..Plan::default()
    }
}

fn run_seeds(count: u64, has_transactions: bool) {
    let counts = RefCell::new(ExemptionCounts::default());
    for_each_seed(count, |seed| {
        run(seed, plan(has_transactions));
        counts.borrow_mut().end_seed();
    });
    counts.borrow().check();
}

#[test]
fn faults_lose_nothing_acknowledged_and_the_cluster_recovers() {
    run_seeds(300, false);
}

#[test]
fn transactions_stay_whole_through_faults() {
    run_seeds(100, true);
}

#[test]
fn partitions_do_change_shards() {
    assert!((0..50).any(|seed| run(seed, plan(false)).1 > 2));
}

#[test]
fn a_seed_is_deterministic() {
    (0..5).for_each(|seed| assert_eq!(run(seed, plan(seed < 2)), run(seed, plan(seed < 2))));
}
