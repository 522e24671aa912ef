//! The balancer fills two new nodes through faults, empties one that stays dead, and then rests.

use std::rc::Rc;

use super::history::{History, Kind, LOSS};
use super::{NODE_TIMEOUT, World, checks, clients, faults, for_each_seed, run_on};
use crate::config::{Alteration, Edit};
use crate::controller::{Change, NewTopic, ReassignmentRequest};
use crate::io::sim::SimHost;
use crate::io::{now, race, sleep, spawn};
use crate::metadata::Image;
use crate::replica::Acks;
use crate::shard::Shard;

const NODES: i32 = 5;

/// Whether nothing moves, and `nodes` have replicas, all about as many.
fn is_even(image: &Image, nodes: usize) -> bool {
    let (counts, is_still) = (
        &image.replica_counts,
        image.partitions().all(|(_, it)| it.reassignment.is_none()),
    );
    is_still
        && counts.len() == nodes
        && counts
            .values()
            .all(|count| counts.values().all(|other| count.abs_diff(*other) <= 1))
}

async fn speed_up(world: &World) {
    let set = |name: &str, eighths: u128| {
        (
            format!("replica.rebalance.{name}.ms"),
            Edit::Set((NODE_TIMEOUT.as_millis() * eighths / 8).to_string()),
        )
    };
    let alteration = Alteration {
        replaces_all: false,
        edits: [set("interval", 1), set("node.timeout", 20)].into(),
    };
    let alter = async |shard: Rc<Shard>| {
        shard
            .with_member(0, async |it| {
                it.alter_defaults(None, alteration, false).await
            })
            .await
    };
    world.machines[0].call(alter).await.unwrap().unwrap();
}

async fn scenario(world: Rc<World>) {
    let (founders, newcomers) = world.machines.split_at(3);
    founders.iter().for_each(|it| it.start(&world));
    let is_founded =
        async || founders.iter().all(|it| it.is_serving()) && world.image().metadata_version.0 > 1;
    world.until("the cluster is bootstrapped", is_founded).await;
    speed_up(&world).await;
    for (name, kind) in [("synced", Kind::Synced), ("compacted", Kind::Compacted)] {
        let ids = world
            .create_topic(name.into(), world.pick(1..3), kind)
            .await;
        (world.histories.borrow_mut()).extend(ids.into_iter().map(|id| History::new(id, kind)));
    }
    clients::start_load(&world);
    spawn(checks::check_electable_replicas(world.clone()));
    sleep(world.some_time(NODE_TIMEOUT)).await;
    newcomers.iter().for_each(|it| it.start(&world));
    faults::inject(&world, None).await;

    let recovery = async {
        world
            .until("the new nodes have their share", async || {
                is_even(&world.image(), 5)
            })
            .await;
        let is_whole = async || {
            world.machines.iter().all(|it| it.is_serving())
                && world
                    .image()
                    .partitions()
                    .all(|(_, it)| it.isr.len() == it.replicas.len())
        };
        world.until("every replica is in its ISR", is_whole).await;
        let victim = world.any_machine();
        world.end(victim, SimHost::kill);
        let is_replaced =
            async || world.image().replicas_on(victim.id) == 0 && is_even(&world.image(), 4);
        world
            .until("the dead node's replicas are elsewhere", is_replaced)
            .await;
        victim.start(&world);
        checks::await_recovery(&world).await;

        // Longer than a partition rests after a move.
        let (mut version, mut since) = (0, now());
        let has_settled = async || {
            let image = world.image();
            if std::mem::replace(&mut version, image.version) != image.version {
                since = now();
            }
            is_even(&image, 5) && now() - since > 5 * NODE_TIMEOUT
        };
        world.until("the balancer has settled", has_settled).await;
        checks::await_recovery(&world).await;
    };
    race(recovery, faults::restart_the_stopped(&world)).await;
}

pub(super) fn run(seed: u64) {
    run_on(SimHost::new(seed, None), NODES, scenario);
}

#[test]
fn it_settles_through_faults_and_loses_nothing() {
    for_each_seed(20, run);
}

/// No machine fails, so not even `acks=1` may lose a record.
async fn move_a_sole_replica(world: Rc<World>) {
    super::bootstrap(&world).await;
    // With tiny segments the producer would saturate a disk, and no replica could gain on it.
    let new = NewTopic {
        name: "sole".into(),
        partitions: Some(1),
        ..NewTopic::default()
    };
    let create =
        async |shard: Rc<Shard>| shard.change_topics(vec![Change::Create(new)], false).await;
    let topic = world.machines[0]
        .call(create)
        .await
        .unwrap()
        .remove(0)
        .unwrap()
        .id;
    let id = crate::log::LogId {
        topic,
        partition: 0,
    };
    let produce = async {
        let mut end = 0;
        loop {
            let (batch, entries) = clients::new_batch(&world, -1, -1);
            let leader = clients::presumed_leader(&world, id);
            if let [Ok(offset)] = clients::send(&leader, id, vec![batch], Acks::Leader).await[..] {
                assert!(offset >= end, "{LOSS}: offset {offset} is given out again");
                end = offset + entries.len() as i64;
            }
            sleep(world.some_time(NODE_TIMEOUT / 200)).await;
        }
    };
    let reassign = async {
        for machine in world.machines.iter().cycle().take(6) {
            let asked = ReassignmentRequest {
                topic: "sole".into(),
                partition: 0,
                replicas: Some(vec![machine.id]),
            };
            let work = async move |shard: Rc<Shard>| {
                shard
                    .with_member(0, async |it| it.reassign(vec![asked], true).await)
                    .await
            };
            machine.call(work).await;
            let has_moved = async || {
                world
                    .image()
                    .partition(id)
                    .is_some_and(|it| it.replicas == [machine.id])
            };
            world.until("the replica has moved", has_moved).await;
        }
    };
    race(reassign, produce).await;
}

#[test]
fn moving_a_sole_replica_keeps_what_acks_1_acknowledged() {
    for_each_seed(10, |seed| {
        _ = run_on(SimHost::new(seed, None), 3, move_a_sole_replica)
    });
}
