//! The checks that look inside the replicas.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::exemptions::{Exemption, exempt};
use super::history::{Entry, History, Kind, LOSS, entries, table};
use super::machine::{Machine, State};
use super::{NODE_TIMEOUT, World};
use crate::io::sleep;
use crate::metadata::Broker;
use crate::shard::Shard;
use crate::wire::{BrokerId, Offset};

pub(super) const HANDED_OVER: &str = "a full node has handed its partitions over";

/// At any moment, each replica that could be elected must have all that is committed.
pub(super) async fn check_electable_replicas(world: Rc<World>) {
    loop {
        sleep(world.some_time(NODE_TIMEOUT / 8)).await;
        let image = world.image();
        for history in world
            .histories
            .borrow()
            .iter()
            .filter(|it| !it.is_waived.get())
        {
            let (registration, end) = (image.partition(history.id).unwrap(), history.end());
            for machine in &world.machines {
                let (node, has_disk_fault) = (machine.id, machine.has_disk_fault.get());
                // A restarted replica may be short after a disk fault, which is why it is not
                // trusted by itself.
                let is_trusted = registration.is_in_isr_or_elr(node)
                    || (registration.is_complete(node) && !has_disk_fault);
                let replica = machine.replica(history.id).filter(|_| is_trusted);
                if let Some(short) = replica.filter(|it| it.log_end_offset() < Offset(end)) {
                    assert!(
                        has_disk_fault && short.is_damaged(),
                        "{LOSS}: node {node} ends at {}, not {end}: {registration:?}",
                        short.log_end_offset()
                    );
                    exempt(Exemption::DamageNotYetReported);
                }
            }
        }
    }
}

/// Checks that a full node hands its partitions over. Call it once the cluster has recovered.
pub(super) async fn fill_a_disk(world: &World) {
    let machine = world.any_machine();
    machine.host.set_full(true);
    let has_handed_over = async || {
        let image = world.image();
        let mut partitions = image.partitions().map(|(_, it)| it);
        partitions.all(|it| it.leader != Some(machine.id) || it.replicas.len() == 1)
    };
    world.until(HANDED_OVER, has_handed_over).await;
}

/// `None` unless the replica has committed all that it has, and that is at least `end`.
pub(super) async fn read_whole(
    machine: &Machine,
    history: &History,
    end: Offset,
) -> Option<BTreeMap<i64, Entry>> {
    let replica = machine.replica(history.id)?;
    let read = async move |_| {
        let (mut log, mut offset) = (BTreeMap::new(), replica.log_start_offset());
        (replica.high_watermark() == replica.log_end_offset() && replica.log_end_offset() >= end)
            .then_some(())?;
        while offset < replica.high_watermark() {
            let records = replica
                .read(offset, 1 << 20, true, Default::default())
                .await
                .ok()?;
            log.extend(
                entries(&records)
                    .into_iter()
                    .filter(|(at, _)| *at >= offset.0),
            );
            offset = records.next_offset;
        }
        Some(log)
    };
    machine.call(read).await?
}

pub(super) async fn replicas_agree(world: &World, history: &History) -> Option<()> {
    let registration = world.image().partition(history.id)?.clone();
    let is_whole = registration.isr.len() == registration.replicas.len();
    (is_whole && registration.reassignment.is_none() && !history.is_waived.get()).then_some(())?;
    let machine = |node: &BrokerId| world.machines.iter().find(|it| it.id == *node).unwrap();
    let leader = machine(&registration.leader?).replica(history.id)?;
    let (end, mut first) = (leader.log_end_offset(), None);
    for node in &registration.replicas {
        let mut log = read_whole(machine(node), history, end).await?;
        // Tombstones expire at once here, so one can vanish after its key's value was read.
        if history.kind == Kind::Compacted {
            (read_whole(machine(node), history, end).await? == log).then_some(())?;
        }
        history.check_whole(*node, &log);
        log.retain(|offset, _| (history.deleted_before.get()..end.0).contains(offset));
        let first: &BTreeMap<_, _> = first.get_or_insert(log.clone());
        match history.kind {
            Kind::Compacted => assert_eq!(table(first), table(&log), "replicas differ"),
            _ => assert_eq!(*first, log, "replicas differ"),
        }
    }
    Some(())
}

/// Beyond the guarantee, damaged or empty replicas may be all that is left, and an operator must
/// step in.
async fn elect_where_lost(world: &World) {
    let (image, histories) = (world.image(), world.histories.borrow().clone());
    for history in histories.iter().filter(|it| it.exceeds_guarantee()) {
        let registration = image.partition(history.id).unwrap();
        let is_lost =
            |node| registration.offline.contains(node) || !registration.is_complete(*node);
        if registration.leader.is_none() && registration.replicas.iter().all(is_lost) {
            let name = image.topics[&history.id.topic].name.clone();
            let partitions = vec![(name, history.id.partition)];
            let elect = async |shard: Rc<Shard>| {
                shard
                    .with_member(0, async |it| it.elect(partitions, true).await)
                    .await
            };
            world.any_machine().call(elect).await;
        }
    }
}

pub(super) async fn await_recovery(world: &World) {
    let is_up = async || {
        world
            .machines
            .iter()
            .all(|it| it.state.get() == State::Serving)
            && world.image().brokers.values().all(Broker::is_active)
    };
    world.until("every node serves", is_up).await;
    world.is_winding_down.set(true);
    let is_acknowledged = async || {
        elect_where_lost(world).await;
        world.busy_clients.get() == 0
    };
    world
        .until("every write is acknowledged", is_acknowledged)
        .await;
    let histories = world.histories.borrow().clone();
    for history in histories {
        let agree = async || {
            elect_where_lost(world).await;
            replicas_agree(world, &history).await.is_some()
        };
        world.until("every replica is in sync", agree).await;
    }
}
