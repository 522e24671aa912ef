//! Producers, consumers and an operator. Each trusts whichever node it last asked.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;

use futures_util::future::Pending;

use super::history::{Entry, History, Kind, LOSS, entries};
use super::machine::Machine;
use super::{NODE_TIMEOUT, World};
use crate::controller::ReassignmentRequest;
use crate::io::{now, sleep, spawn, timeout};
use crate::log::LogId;
use crate::replica::{Acks, Isolation};
use crate::shard::{Append, AppendResults, FetchLimits, PartitionFetch, Route, Shard, ShardId};
use crate::wire::batch::{Batch, BatchBuilder, BatchHeader, Compression};
use crate::wire::{ErrorCode, Offset, ProducerId};

const IN_FLIGHT_MAX: usize = 5;

pub(super) fn start_load(world: &Rc<World>) {
    for history in world.histories.borrow().iter() {
        world.busy_clients.update(|count| count + 1);
        spawn(produce(world.clone(), history.clone()));
        spawn(consume(world.clone(), history.clone()));
        if history.kind != Kind::Compacted && world.one_in(2) {
            spawn(produce_with_acks_1(world.clone(), history.id));
        }
    }
}

/// With an operator at times.
pub(super) fn start(world: &Rc<World>) {
    start_load(world);
    if world.one_in(2) {
        spawn(operate(world.clone()));
    }
    if world.one_in(2) {
        spawn(move_between_shards(world.clone()));
    }
}

async fn move_between_shards(world: Rc<World>) {
    while !world.is_winding_down.get() {
        sleep(world.some_time(NODE_TIMEOUT)).await;
        let ids = Vec::from_iter(world.image().partitions().map(|(id, _)| id));
        let (id, draw) = (ids[world.pick(0..ids.len())], world.pick(0..6));
        let machine = world.any_machine();
        let server = machine.server();
        let work = async move |shard: Rc<Shard>| {
            let to = ShardId((draw % shard.node.shards.len()) as u16);
            server.unwrap().move_partition(id, to).await
        };
        if machine.call(work).await == Some(true) {
            world.moves.update(|count| count + 1);
        }
    }
}

pub(super) fn route(shard: &Shard, id: LogId) -> Result<Route, ErrorCode> {
    shard.view().route_of(id)
}

pub(super) fn fetch(
    route: Route,
    offset: i64,
    limits: FetchLimits,
    isolation: Isolation,
) -> PartitionFetch {
    PartitionFetch {
        route,
        offset: Offset(offset),
        isolation,
        bytes_max: limits.bytes_max,
        leader_epoch: None,
        last_fetched_epoch: None,
        can_fetch_from_follower: true,
        rack_replica: None,
    }
}

pub(super) fn presumed_leader(world: &World, id: LogId) -> Rc<Machine> {
    let told = (world.any_machine().image()).and_then(|image| image.partition(id)?.leader);
    let leader = world.machines.iter().find(|it| Some(it.id) == told);
    leader.unwrap_or(world.any_machine()).clone()
}

pub(super) fn new_batch(world: &World, producer: i64, sequence: i32) -> (Batch, Vec<Entry>) {
    let (mut builder, mut entries) = (BatchBuilder::new(Compression::None), Vec::new());
    for _ in 0..world.pick(1..4) {
        let entry = Entry {
            id: world.fresh_id(),
            producer,
            key: world.pick(0..12) as u8,
            is_tombstone: world.one_in(4),
        };
        let value = vec![
            1;
            if world.one_in(20) {
                5000
            } else {
                world.pick(0..300)
            }
        ];
        let value = (!entry.is_tombstone).then_some(&value[..]);
        builder.push(entry.id, Some(&[entry.key]), value, &[]);
        entries.push(entry);
    }
    let mut bytes = builder.finish().to_vec();
    let mut header = BatchHeader::parse(&bytes).unwrap();
    if producer >= 0 {
        (
            header.producer_id,
            header.producer_epoch,
            header.base_sequence,
        ) = (Some(ProducerId(producer)), 0, sequence);
    }
    header.seal(&mut bytes);
    let bytes = bytes.into();
    (Batch { header, bytes }, entries)
}

/// Sends the batches as one connection would, without waiting between them.
pub(super) async fn send(
    leader: &Machine,
    id: LogId,
    batches: Vec<Batch>,
    acks: Acks,
) -> Vec<Result<i64, ErrorCode>> {
    let work = async move |shard: Rc<Shard>| {
        let (results, mut outcomes) = (AppendResults::default(), BTreeMap::new());
        for (number, batch) in (0..).zip(batches) {
            let Ok(route) = route(&shard, id) else { break };
            let append = Append {
                tag: (0, number),
                route,
                batch,
                acks,
            };
            shard.append(&mut vec![append], &results).await;
        }
        poll_fn(|cx| results.poll_drain(cx, |tag, it| _ = outcomes.insert(tag, it))).await;
        Vec::from_iter(outcomes.into_values().map(|it| Ok(it?.base_offset.0)))
    };
    let outcomes = timeout(NODE_TIMEOUT, leader.call(work)).await;
    outcomes.flatten().unwrap_or_default()
}

/// An idempotent producer, which ends only when all that it began is acknowledged.
pub(super) async fn produce(world: Rc<World>, history: Rc<History>) {
    let (mut producer, mut sequence, mut generation) = (world.fresh_id(), 0, 0);
    let mut unacknowledged = VecDeque::new();
    let (mut leader, mut is_last_sent) = (presumed_leader(&world, history.id), false);
    while !(is_last_sent && unacknowledged.is_empty()) {
        let room = (IN_FLIGHT_MAX - unacknowledged.len()).min(world.pick(1..6));
        for _ in 0..if is_last_sent { 0 } else { room } {
            let (batch, entries) = new_batch(&world, producer, sequence);
            sequence += batch.header.record_count;
            unacknowledged.push_back((batch, entries));
            is_last_sent = world.is_winding_down.get();
        }
        let batches = unacknowledged.iter().map(|(batch, _)| batch.clone());
        let acks = Acks::All(now() + NODE_TIMEOUT / 2);
        let mut outcomes = send(&leader, history.id, batches.collect(), acks).await;
        world.image();
        if std::mem::replace(&mut generation, history.generation.get()) != generation {
            (producer, sequence, is_last_sent) = (world.fresh_id(), 0, false);
            unacknowledged.clear();
            outcomes.clear();
        }
        for outcome in outcomes {
            let Ok(offset) = outcome else {
                // To librdkafka this is fatal. It would not go back to an earlier epoch's leader.
                let newest = world
                    .image()
                    .partition(history.id)
                    .map(|it| it.leader_epoch);
                let is_gap = outcome == Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
                    && leader
                        .replica(history.id)
                        .and_then(|it| it.leader_epoch_if_leader())
                        == newest;
                assert!(
                    !is_gap || history.is_waived.get(),
                    "{LOSS}: its producer is out of order"
                );
                break;
            };
            history.note((offset..).zip(unacknowledged.pop_front().unwrap().1));
        }
        if !unacknowledged.is_empty() {
            leader = presumed_leader(&world, history.id);
            if history.is_waived.get() {
                (producer, sequence, is_last_sent) = (world.fresh_id(), 0, false);
                unacknowledged.clear();
            }
        }
        sleep(world.some_time(NODE_TIMEOUT)).await;
    }
    world.busy_clients.update(|count| count - 1);
}

/// Leaves records on leaders that no follower has.
async fn produce_with_acks_1(world: Rc<World>, id: LogId) {
    while !world.is_winding_down.get() {
        let batches = vec![new_batch(&world, -1, -1).0];
        send(&presumed_leader(&world, id), id, batches, Acks::Leader).await;
        sleep(world.some_time(NODE_TIMEOUT)).await;
    }
}

/// Reads from leaders and followers, mostly near the end.
async fn consume(world: Rc<World>, history: Rc<History>) {
    let (id, mut offset) = (history.id, 0);
    while !world.is_winding_down.get() {
        if world.one_in(10) {
            offset = world.pick(0..offset as usize + 1) as i64;
        }
        let generation = history.generation.get();
        offset = offset.max(history.deleted_before.get());
        let limits = FetchLimits {
            bytes_min: 0,
            bytes_max: world.pick(1..20_000),
        };
        let fetch = async move |shard: Rc<Shard>| {
            let fetch =
                route(&shard, id).map(|it| fetch(it, offset, limits, Isolation::Uncommitted));
            let (mut outcomes, _) = shard.fetch(&mut [fetch], limits, None::<Pending<()>>).await;
            let records = outcomes.remove(0).ok()?.records;
            Some((entries(&records), records.next_offset))
        };
        let fetched = timeout(NODE_TIMEOUT, world.any_machine().call(fetch)).await;
        world.image();
        if generation != history.generation.get() {
            offset = 0;
        } else if let Some((entries, next_offset)) = fetched.flatten().flatten() {
            history.note_read(offset..offset.max(next_offset.0), entries);
            offset = offset.max(next_offset.0);
        }
        sleep(world.some_time(NODE_TIMEOUT)).await;
    }
}

/// Moves replicas and leaders, and deletes records.
async fn operate(world: Rc<World>) {
    while !world.is_winding_down.get() {
        let image = world.image();
        let ids = Vec::from_iter(image.partitions().map(|(id, _)| id));
        let id = ids[world.pick(0..ids.len())];
        let topic = image.topics[&id.topic].name.clone();
        let history = (world.histories.borrow().iter())
            .find(|it| it.id == id && it.kind != Kind::Compacted)
            .cloned();
        let mut replicas = Vec::from_iter(world.machines.iter().map(|machine| machine.id));
        replicas.sort_by_cached_key(|_| world.pick(0..100));
        replicas.truncate(3);
        let asked = ReassignmentRequest {
            topic: topic.clone(),
            partition: id.partition,
            replicas: (!world.one_in(5)).then_some(replicas),
        };
        let is_sole = history.as_ref().is_some_and(|it| it.kind == Kind::Sole);
        let choice = world.pick(usize::from(is_sole)..3);
        let deletes_before = history.filter(|_| choice == 2).map(|history| {
            let offset = world.pick(0..history.end() as usize + 1) as i64;
            history.deleted_before.update(|before| before.max(offset));
            offset
        });
        let work = async move |shard: Rc<Shard>| {
            if let Some(offset) = deletes_before {
                let deadline = now() + NODE_TIMEOUT;
                shard
                    .delete_records(
                        vec![route(&shard, id).map(|it| (it, Some(Offset(offset))))],
                        deadline,
                    )
                    .await;
            } else if choice == 1 {
                let partitions = vec![(topic, id.partition)];
                shard
                    .with_member(0, async |it| it.elect(partitions, false).await)
                    .await;
            } else {
                shard
                    .with_member(0, async |it| it.reassign(vec![asked], true).await)
                    .await;
            }
        };
        timeout(NODE_TIMEOUT, presumed_leader(&world, id).call(work)).await;
        sleep(world.some_time(4 * NODE_TIMEOUT)).await;
    }
}
