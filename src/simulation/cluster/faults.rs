//! What goes wrong. Faults overlap, and some come while the cluster still deals with the last.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use super::history::Kind;
use super::machine::{Machine, State};
use super::{NODE_TIMEOUT, World};
use crate::io::sim::SimHost;
use crate::io::{Host, race, sleep};
use crate::log::layout::partition_dir_name;

struct Nemesis<'a> {
    world: &'a Rc<World>,
    /// The nodes that may have lost records which were only written.
    forgetful: BTreeSet<i32>,
    /// Two replicas in sync are sure to survive one lost or damaged disk, and no more.
    has_ruined_a_disk: bool,
}

impl Nemesis<'_> {
    /// Half of the time a leader, where most can go wrong.
    fn victim(&self) -> Rc<Machine> {
        let (world, image) = (self.world, self.world.image());
        let leaders = Vec::from_iter(image.leaderships().map(|(_, it)| it.leader));
        let leader = leaders[world.pick(0..leaders.len())];
        let machine = world
            .machines
            .iter()
            .find(|it| it.id == leader && world.one_in(2));
        machine.unwrap_or(world.any_machine()).clone()
    }

    fn end(&self, machine: &Machine, how: fn(&SimHost)) {
        // It may be the only one that has applied the newest.
        self.world.image();
        machine.end(how);
    }

    fn note_forgetful(&mut self, machine: &Machine) {
        self.forgetful.insert(machine.id);
        for history in self.world.histories.borrow().iter() {
            history
                .is_waived
                .set(history.kind == Kind::Written && self.forgetful.len() > 1);
        }
    }

    fn cut_power(&mut self, machine: &Machine) {
        self.end(machine, SimHost::cut_power);
        self.note_forgetful(machine);
    }

    async fn ruin_disk(&mut self, machine: &Machine) {
        let world = self.world;
        self.has_ruined_a_disk = true;
        self.note_forgetful(machine);
        if world.one_in(2) || machine.state.get() != State::Serving {
            self.end(machine, SimHost::kill);
            return machine.host.wipe();
        }
        let (image, id) = (world.image(), world.histories.borrow()[0].id);
        let dir = PathBuf::from("/").join(partition_dir_name(&image.topics[&id.topic].name, 0));
        let mut files = machine
            .host
            .list(dir.clone())
            .await
            .unwrap()
            .unwrap_or_default();
        files.retain(|file| file.name.ends_with(".log") && file.size > 0);
        // Damage to what was synced a moment before a crash cannot be told from a torn write.
        files.pop();
        machine.host.freeze(Duration::ZERO);
        sleep(NODE_TIMEOUT / 4).await;
        self.end(machine, SimHost::kill);
        let left = machine
            .host
            .list(dir.clone())
            .await
            .unwrap()
            .unwrap_or_default();
        files.retain(|file| {
            left.iter()
                .any(|it| it.name == file.name && it.size == file.size)
        });
        if !files.is_empty() {
            let file = dir.join(&files[world.pick(0..files.len())].name);
            machine.host.tamper(&file, |bytes| {
                let at = world.pick(0..bytes.len().min(1000));
                bytes[at] ^= 1 << world.pick(0..8);
            });
        }
    }

    fn fail_disk(&mut self, machine: &Machine) {
        self.note_forgetful(machine);
        machine.has_disk_error.set(true);
        machine.host.fail_after(self.world.pick(0..20) as u32);
    }

    fn cut_network(&self, victim: &Machine) {
        let (world, (inward, outward)) = (
            self.world,
            [(true, true), (true, false), (false, true)][self.world.pick(0..3)],
        );
        let only = world.one_in(3).then(|| world.any_machine().id);
        let others = world.machines.iter().filter(|it| it.id != victim.id);
        let mut cuts = world.host.network().cuts.borrow_mut();
        for other in others.filter(|it| only.is_none_or(|id| id == it.id)) {
            let (own, other) = (victim.host.name().to_owned(), other.host.name().to_owned());
            cuts.extend(outward.then(|| (own.clone(), other.clone())));
            cuts.extend(inward.then_some((other, own)));
        }
    }

    async fn strike(&mut self) {
        let (world, victim) = (self.world, self.victim());
        let fault = world.pick(0..18);
        tracing::info!(fault, node = victim.id, "a fault");
        match fault {
            0..3 => self.end(&victim, SimHost::kill),
            3..5 => self.cut_power(&victim),
            5 => (world.machines.iter()).for_each(|machine| self.end(machine, SimHost::kill)),
            6 => (world.machines.iter()).for_each(|machine| self.cut_power(machine)),
            7 => victim.ask_to_stop(),
            8 => victim.host.freeze(world.some_time(4 * NODE_TIMEOUT)),
            9 if !self.has_ruined_a_disk => self.ruin_disk(&victim).await,
            10 | 11 => world
                .host
                .network()
                .trouble
                .set([0.01, 0.05, 0.2][world.pick(0..3)]),
            12 | 13 if victim.state.get() == State::Serving => self.fail_disk(&victim),
            _ => self.cut_network(&victim),
        }
    }

    fn heal(&self, all: bool) {
        let (world, network) = (self.world, self.world.host.network());
        let heals = || all || world.one_in(2);
        if heals() {
            network.cuts.borrow_mut().clear();
        }
        if heals() {
            network.trouble.set(0.0);
        }
        for machine in world.machines.iter().filter(|it| it.has_disk_error.get()) {
            if all || world.one_in(4) {
                self.end(machine, SimHost::kill);
            }
        }
        (world.machines.iter().filter(|_| heals())).for_each(|machine| machine.start(world));
    }

    async fn rage(&mut self) {
        let world = self.world;
        sleep(world.some_time(NODE_TIMEOUT)).await;
        for _ in 0..world.pick(1..7) {
            self.strike().await;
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
pub(super) async fn inflict(world: &Rc<World>) {
    let mut nemesis = Nemesis {
        world,
        forgetful: BTreeSet::new(),
        has_ruined_a_disk: false,
    };
    race(nemesis.rage(), restart_the_stopped(world)).await;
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
            world.image();
            // After a clean stop, even this loses nothing.
            machine.end(if world.one_in(2) {
                SimHost::kill
            } else {
                SimHost::cut_power
            });
            machine.start(world);
        }
    }
}
