//! Fault injection. Faults overlap, and some come while the cluster is still recovering from the
//! last.

use std::rc::Rc;
use std::time::Duration;

use super::disk_faults::{self, DISK_FAULTS, DiskFault};
use super::machine::{Machine, State};
use super::{NODE_TIMEOUT, World};
use crate::io::sim::SimHost;
use crate::io::{race, sleep};
use crate::log::superblock::RECOVERY_ADVICE;
use crate::metadata::OFFSETS_TOPIC;

/// The faults that a test can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    DiskFault(DiskFault),
    ImageLag,
}

struct Nemesis<'a> {
    world: &'a Rc<World>,
    /// An ISR of two is sure to survive one lost or damaged disk, and no more.
    has_damaged_a_disk: bool,
    next_fault: Option<Fault>,
}

impl Nemesis<'_> {
    /// Half of the time a leader, where most can go wrong.
    fn victim(&self) -> Rc<Machine> {
        let (world, image) = (self.world, self.world.image());
        let leaders = Vec::from_iter(image.partitions().map(|(_, it)| it.leader));
        let leader = leaders
            .get(world.pick(0..leaders.len().max(1)))
            .copied()
            .flatten();
        let machine = world
            .machines
            .iter()
            .find(|it| Some(it.id) == leader && world.one_in(2));
        machine.unwrap_or(world.any_machine()).clone()
    }

    fn fail_disk(&self, machine: &Machine) {
        machine.has_disk_error.set(true);
        machine.host.fail_after(self.world.pick(0..20) as u32);
    }

    fn partition_network(&self, victim: &Machine) {
        let (world, (inward, outward)) = (
            self.world,
            [(true, true), (true, false), (false, true)][self.world.pick(0..3)],
        );
        let only = world.one_in(3).then(|| world.any_machine().id);
        let others = world.machines.iter().filter(|it| it.id != victim.id);
        let mut cuts = world.host.network().blocked.borrow_mut();
        for other in others.filter(|it| only.is_none_or(|id| id == it.id)) {
            let (own, other) = (victim.host.name().to_owned(), other.host.name().to_owned());
            cuts.extend(outward.then(|| (own.clone(), other.clone())));
            cuts.extend(inward.then_some((other, own)));
        }
    }

    /// Creating partitions can delay the image that makes a node the leader.
    async fn let_image_lag(&self, victim: &Machine) {
        let (world, image) = (self.world, self.world.image());
        let coordinator = image
            .topic_named(OFFSETS_TOPIC)
            .and_then(|it| it.partitions[0].leader);
        let coordinator = world.machines.iter().find(|it| Some(it.id) == coordinator);
        let (victim, lag) = (
            coordinator.map_or(victim, |it| it),
            NODE_TIMEOUT * world.pick(1..5) as u32,
        );
        let others = world.machines.iter().filter(|it| it.id != victim.id);
        others.for_each(|machine| machine.host.delay_create_dir(lag));
        world.wants_topics.set(true);
        sleep(lag.mul_f64(world.pick(40..100) as f64 / 100.0)).await;
        world.wants_topics.set(false);
        match world.one_in(2) {
            true => victim.ask_to_stop(),
            false => world.end(victim, SimHost::kill),
        }
    }

    async fn inject_one(&mut self) {
        let (world, victim) = (self.world, self.victim());
        let (fault, disk_fault) = match self.next_fault.take() {
            Some(Fault::DiskFault(disk_fault)) => (18, disk_fault),
            Some(Fault::ImageLag) => (22, DiskFault::Wipe),
            None => (
                world.pick(0..24),
                DISK_FAULTS[world.pick(0..DISK_FAULTS.len())],
            ),
        };
        tracing::info!(fault, node = victim.id.0, "injecting a fault");
        match fault {
            0..3 => world.end(&victim, SimHost::kill),
            3..5 => world.cut_power(&victim),
            5 => (world.machines.iter()).for_each(|machine| world.end(machine, SimHost::kill)),
            6 => (world.machines.iter()).for_each(|machine| world.cut_power(machine)),
            7 => victim.ask_to_stop(),
            8 => victim.host.freeze(world.some_time(4 * NODE_TIMEOUT)),
            9 | 18..21 if !std::mem::replace(&mut self.has_damaged_a_disk, true) => {
                disk_faults::inject(world, &victim, disk_fault).await;
            }
            21 => victim.host.set_full(true),
            22 | 23 => self.let_image_lag(&victim).await,
            10 | 11 => world
                .host
                .network()
                .fault_rate
                .set([0.01, 0.05, 0.2][world.pick(0..3)]),
            12 | 13 if victim.state.get() == State::Serving => self.fail_disk(&victim),
            _ => self.partition_network(&victim),
        }
    }

    fn heal(&self, all: bool) {
        let (world, network) = (self.world, self.world.host.network());
        let heals = || all || world.one_in(2);
        if heals() {
            network.blocked.borrow_mut().clear();
        }
        if heals() {
            network.fault_rate.set(0.0);
        }
        for machine in world.machines.iter().filter(|it| it.has_disk_error.get()) {
            if all || world.one_in(4) {
                world.end(machine, SimHost::kill);
            }
        }
        for machine in world.machines.iter().filter(|_| heals()) {
            machine.host.set_full(false);
            machine.host.delay_create_dir(Duration::ZERO);
            machine.start(world);
        }
    }

    async fn inject_all(&mut self) {
        let world = self.world;
        sleep(world.some_time(NODE_TIMEOUT)).await;
        for _ in 0..world.pick(1..7) {
            self.inject_one().await;
            // Half of the faults last long enough to be noticed.
            let lasts = NODE_TIMEOUT.mul_f64(world.pick(0..2) as f64 * 1.5);
            sleep(lasts + world.some_time(NODE_TIMEOUT)).await;
            self.heal(false);
            sleep(world.some_time(2 * NODE_TIMEOUT)).await;
        }
        self.heal(true);
    }
}

/// Returns once the faults are over.
pub(super) async fn inject(world: &Rc<World>, first: Option<Fault>) {
    let mut nemesis = Nemesis {
        world,
        has_damaged_a_disk: false,
        next_fault: first,
    };
    race(nemesis.inject_all(), restart_the_stopped(world)).await;
    tracing::info!("the faults are over");
}

/// Never returns.
pub(super) async fn restart_the_stopped(world: &World) {
    loop {
        sleep(NODE_TIMEOUT / 8).await;
        for machine in world
            .machines
            .iter()
            .filter(|it| it.state.get() == State::Stopped)
        {
            let (cause, has_failed) = (machine.exit_cause.take(), machine.has_disk_error.get());
            match world.one_in(2) {
                true => world.end(machine, SimHost::kill),
                // After a clean stop, even this loses nothing.
                false if cause.is_none() && !has_failed => world.end(machine, SimHost::cut_power),
                false => world.cut_power(machine),
            }
            if let Some(cause) = cause.filter(|_| !has_failed) {
                follow_error_advice(machine, &cause);
            }
            machine.start(world);
        }
    }
}

/// Does what the node's error message tells an operator to do.
fn follow_error_advice(machine: &Machine, cause: &str) {
    tracing::info!(
        node = machine.id.0,
        cause,
        "a node has exited with an error"
    );
    assert!(machine.has_disk_fault.get(), "node {}: {cause}", machine.id);
    if cause.ends_with(RECOVERY_ADVICE) {
        machine.host.wipe();
    } else {
        let may_pass = ["Start the node again", "is already running"];
        assert!(may_pass.iter().any(|it| cause.contains(it)), "{cause}");
    }
}
