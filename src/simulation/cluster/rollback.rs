//! One voter's directory is restored to an earlier state, a second voter has been down since before
//! that state, and the third is down. If the files were copied, the node waits for the third. If
//! the volume was rolled back, no node can tell, and the two continue from the old state. The third
//! must then lose nothing that is committed.

use std::path::PathBuf;
use std::rc::Rc;

use super::history::{History, Kind, LOSS};
use super::machine::{Machine, State};
use super::{NODE_TIMEOUT, World, bootstrap, checks, clients, run_with};
use crate::io::sim::SimHost;
use crate::io::{sleep, spawn};
use crate::simulation::for_each_seed;
use crate::wire::Offset;

pub(super) const COPY_WAITS: &str = "a copy makes no majority with one other voter";

async fn write_some(world: &Rc<World>, history: &Rc<History>) {
    world.is_winding_down.set(true);
    world.busy_clients.set(1);
    spawn(clients::produce(world.clone(), history.clone()));
    let is_done = async || world.busy_clients.get() == 0;
    world.until("the writes are acknowledged", is_done).await;
    // Until the journals have the high watermark.
    sleep(NODE_TIMEOUT / 2).await;
}

async fn stop(world: &World, machine: &Machine) {
    machine.ask_to_stop();
    let has_stopped = async || machine.state.get() == State::Stopped;
    world.until("a node stops", has_stopped).await;
    world.end(machine, SimHost::kill);
}

/// Its snapshot has entries that the others lack, so it stays as it is, for an operator.
fn has_exited_on_lost_metadata(machine: &Machine) -> bool {
    (machine.exit_cause.borrow().as_ref()).is_some_and(|it| it.contains("have lost metadata"))
}

/// If the lost history also began with an election among two voters, its terms and leader epochs
/// can be higher than those of the new one. The other two then stop, or the third sets its log aside.
fn is_left_to_an_operator(world: &World, current: &Machine) -> bool {
    let is_kept = |(path, bytes): (&PathBuf, &Option<Vec<u8>>)| {
        path.starts_with("/damaged")
            && path.extension().is_some_and(|it| it == "log")
            && bytes.as_ref().is_some_and(|it| !it.is_empty())
    };
    world
        .machines
        .iter()
        .any(|it| has_exited_on_lost_metadata(it))
        || current.host.copy_disk().0.iter().any(is_kept)
}

/// Both sides then have committed records at the same offsets, and each must keep its own.
async fn write_after_rollback(
    world: &Rc<World>,
    current: &Rc<Machine>,
    history: &History,
    may_outrank: bool,
) {
    let fork = History::new(history.id, history.kind);
    write_some(world, &fork).await;
    current.start(world);
    let is_left = || may_outrank && is_left_to_an_operator(world, current);
    let has_started =
        async || has_exited_on_lost_metadata(current) || current.is_serving() || is_left();
    world.until("the third node starts", has_started).await;
    sleep(8 * NODE_TIMEOUT).await;
    if is_left() {
        return;
    }
    for machine in world.machines.iter().filter(|it| it.is_serving()) {
        let own = if machine.id == current.id {
            history
        } else {
            &fork
        };
        if let Some(log) = checks::read_whole(machine, own, Offset::ZERO).await {
            own.check_whole(machine.id, &log);
        } else {
            assert!(
                machine.replica(own.id).is_none(),
                "{LOSS}: node {} has none to read",
                machine.id
            );
        }
    }
    let isr = world.image().partition(history.id).unwrap().isr.clone();
    assert!(
        !isr.contains(&current.id) || isr.len() == 1,
        "replicas that differ are in sync"
    );
}

async fn scenario(world: Rc<World>) {
    bootstrap(&world).await;
    let id = world.create_topic("topic".into(), 1, Kind::Synced).await[0];
    let history = History::new(id, Kind::Synced);
    let first = world.pick(0..3);
    let [away, restored, current] = [0, 1, 2].map(|it| &world.machines[(first + it) % 3]);
    write_some(&world, &history).await;
    // A fourth node would detect the rollback.
    (world.machines[3..].iter()).for_each(|it| world.end(it, SimHost::kill));
    let stops_cleanly = world.one_in(2);
    // Then the history that is lost also begins with two voters that start alone.
    let restarts_current = world.one_in(2);
    for machine in [away, restored]
        .into_iter()
        .chain(restarts_current.then_some(current))
    {
        match stops_cleanly {
            true => stop(&world, machine).await,
            false => world.end(machine, SimHost::kill),
        }
    }
    let copy = restored.host.copy_disk();
    [restored, current].iter().for_each(|it| it.start(&world));
    write_some(&world, &history).await;

    [restored, current]
        .iter()
        .for_each(|it| world.end(it, SimHost::kill));
    restored.host.restore_disk(&copy);
    let is_copied_by_file = world.one_in(3);
    [away, restored].iter().for_each(|it| it.start(&world));
    if is_copied_by_file {
        restored.host.renew_file_ids();
        sleep(8 * NODE_TIMEOUT).await;
        assert!(!away.is_serving(), "{COPY_WAITS}");
    } else {
        world.is_rolled_back.set(true);
        drop((world.images.take(), world.versions.take()));
        let both_serve = async || away.is_serving() && restored.is_serving();
        world.until("two nodes serve", both_serve).await;
        sleep(world.some_time(4 * NODE_TIMEOUT)).await;
        let is_led = || world.image().partition(id).unwrap().has_min_isr();
        if world.one_in(2)
            && is_led()
            && world.image().partition(id).unwrap().leader != Some(current.id)
        {
            return write_after_rollback(&world, current, &history, restarts_current).await;
        }
    }

    current.start(&world);
    let is_over = async || {
        has_exited_on_lost_metadata(current)
            || (restarts_current && is_left_to_an_operator(&world, current))
            || checks::replicas_agree(&world, &history).await.is_some()
    };
    world
        .until("the third node's records are back", is_over)
        .await;
}

pub(super) fn run(seed: u64) {
    run_with(SimHost::new(seed, None), scenario);
}

#[test]
fn the_node_that_has_the_committed_records_keeps_them() {
    for_each_seed(40, run);
}
