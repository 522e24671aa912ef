//! The checks that look inside the replicas.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::history::{Entry, History, Kind, LOSS, entries, table};
use super::machine::{Machine, State};
use super::{NODE_TIMEOUT, World};
use crate::cluster::Broker;
use crate::io::sleep;
use crate::partition::NO_LEADER;
use crate::shard::Shard;

/// At any moment, each replica that could be elected must have all that is committed.
pub(super) async fn watch_over(world: Rc<World>) {
    loop {
        sleep(world.some_time(NODE_TIMEOUT / 8)).await;
        let image = world.image();
        for history in world
            .histories
            .borrow()
            .iter()
            .filter(|it| !it.is_waived.get())
        {
            let (leadership, end) = (image.leadership(history.id).unwrap(), history.end());
            for machine in world
                .machines
                .iter()
                .filter(|it| leadership.vouches_for(it.id))
            {
                let replica = machine.replica(history.id).filter(|it| it.is_writable());
                let (node, has) = (machine.id, replica.map_or(end, |it| it.next_offset()));
                assert!(
                    has >= end,
                    "{LOSS}: node {node} ends at {has}, not {end}: {leadership:?}"
                );
            }
        }
    }
}

/// `None` unless the replica has committed all that it has, and that is at least `end`.
async fn read_whole(
    machine: &Machine,
    history: &History,
    end: i64,
) -> Option<BTreeMap<i64, Entry>> {
    let replica = machine.replica(history.id)?;
    let read = async move |_| {
        let (mut log, mut offset) = (BTreeMap::new(), replica.start_offset());
        (replica.high_watermark() == replica.next_offset() && replica.next_offset() >= end)
            .then_some(())?;
        while offset < replica.high_watermark() {
            let records = replica
                .read(offset, 1 << 20, true, Default::default())
                .await
                .ok()?;
            log.extend(
                entries(&records)
                    .into_iter()
                    .filter(|(at, _)| *at >= offset),
            );
            offset = records.next_offset;
        }
        Some(log)
    };
    machine.call(read).await?
}

async fn replicas_agree(world: &World, history: &History) -> Option<()> {
    let leadership = world.image().leadership(history.id)?.clone();
    let is_whole = leadership.in_sync.len() == leadership.replicas.len();
    (is_whole && leadership.moving.is_none()).then_some(())?;
    let machine = |node: &i32| world.machines.iter().find(|it| it.id == *node).unwrap();
    let leader = machine(&leadership.leader).replica(history.id)?;
    let (end, mut first) = (leader.next_offset(), None);
    for node in &leadership.replicas {
        let mut log = read_whole(machine(node), history, end).await?;
        // Tombstones live for no time here, so one can go between the reading of a value and its own.
        if history.kind == Kind::Compacted {
            (read_whole(machine(node), history, end).await? == log).then_some(())?;
        }
        history.check_whole(*node, &log);
        log.retain(|offset, _| (history.deleted_before.get()..end).contains(offset));
        let first: &BTreeMap<_, _> = first.get_or_insert(log.clone());
        match history.kind {
            Kind::Compacted => assert_eq!(table(first), table(&log), "replicas differ"),
            _ => assert_eq!(*first, log, "replicas differ"),
        }
    }
    Some(())
}

/// Beyond the promise, a damaged replica may be the only one left, and an operator must step in.
async fn elect_where_waived(world: &World) {
    let (image, histories) = (world.image(), world.histories.borrow().clone());
    for history in histories.iter().filter(|it| it.is_waived.get()) {
        let leadership = image.leadership(history.id).unwrap();
        if leadership.leader == NO_LEADER && !leadership.offline.is_empty() {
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
        elect_where_waived(world).await;
        world.busy_clients.get() == 0
    };
    world
        .until("every write is acknowledged", is_acknowledged)
        .await;
    let histories = world.histories.borrow().clone();
    for history in histories {
        let agree = async || {
            elect_where_waived(world).await;
            replicas_agree(world, &history).await.is_some()
        };
        world.until("every replica is in sync", agree).await;
    }
}
