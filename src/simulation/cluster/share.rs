//! A share group works through faults. It must lose no record, get none again after its acceptance
//! was confirmed, get none early, and keep each key's order.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Instant;

use super::history::{History, Kind};
use super::transactors::{Address, ask};
use super::{NODE_TIMEOUT, World, checks, clients, faults, for_each_seed, run_with};
use crate::config::{Alteration, Edit, Resource};
use crate::controller::{Change, NewTopic};
use crate::coordinator::group::Client;
use crate::coordinator::share::{Acknowledgement, Demand, Verdict};
use crate::io::sim::SimHost;
use crate::io::{Host, now, now_ms, race, sleep, spawn};
use crate::log::LogId;
use crate::metadata::OFFSETS_TOPIC;
use crate::replica::{Acks, Isolation};
use crate::shard::{PartitionRequest, Shard, ShareMember};
use crate::wire::batch::{Batch, BatchBuilder, Compression, Record, read_visible};
use crate::wire::messages::ShareGroupHeartbeatRequest;

pub(super) const AGAIN: &str = "an accepted record comes again";
pub(super) const MISORDERED: &str = "a record overtakes one of its key";
const GROUP: &str = "workers";
const DEAD_LETTERS: &str = "dlq.workers";

type Place = (LogId, i64);

#[derive(Default)]
struct Ledger {
    is_ordered: bool,
    /// The acknowledged records of the topic that only this module writes to, unless they are delayed.
    keys: BTreeMap<Place, u8>,
    /// Whether confirmed or not.
    accepted: BTreeSet<Place>,
    rejected: BTreeSet<Place>,
    confirmed_at: BTreeMap<Place, Instant>,
}

fn header(record: &Record<'_>, name: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(record.headers().find(|it| it.0 == name)?.1?).into_owned())
}

fn for_each_in(bytes: &[u8], mut visit: impl FnMut(&Record<'_>)) {
    let deliver = |record: &Record<'_>| {
        visit(record);
        ControlFlow::Continue(())
    };
    read_visible(bytes, Vec::new(), &mut (0..i64::MAX), 1 << 20, deliver).unwrap();
}

async fn produce(world: Rc<World>, ledger: Rc<RefCell<Ledger>>, id: LogId) {
    while !world.is_winding_down.get() {
        let (mut batch, mut keys) = (BatchBuilder::new(Compression::None), Vec::new());
        for _ in 0..world.pick(1..5) {
            let due = world.one_in(4).then(|| {
                (now_ms() + world.some_time(8 * NODE_TIMEOUT).as_millis() as i64).to_string()
            });
            let (key, delay) = (
                world.pick(0..4) as u8,
                due.as_ref()
                    .map(|it| (&b"ringmill-deliver-at"[..], Some(it.as_bytes()))),
            );
            batch.push(0, Some(&[key]), Some(&[1; 50]), delay.as_slice());
            keys.push(due.is_none().then_some(key));
        }
        let (leader, acks) = (
            clients::presumed_leader(&world, id),
            Acks::All(now() + NODE_TIMEOUT),
        );
        if let [Ok(first)] =
            clients::send(&leader, id, vec![Batch::built(batch.finish())], acks).await[..]
        {
            ledger.borrow_mut().keys.extend(
                (first..)
                    .zip(keys)
                    .filter_map(|(offset, key)| Some(((id, offset), key?))),
            );
        }
        sleep(world.some_time(NODE_TIMEOUT)).await;
    }
}

impl Ledger {
    fn check_delivery(&self, place @ (id, _): Place, record: &Record<'_>, asked_at: Instant) {
        assert!(
            self.confirmed_at
                .get(&place)
                .is_none_or(|at| *at >= asked_at),
            "{AGAIN}: {place:?}"
        );
        if let Some(due) = header(record, b"ringmill-deliver-at") {
            assert!(
                due.parse::<i64>().unwrap() <= now_ms(),
                "{place:?} comes early"
            );
        } else if self.is_ordered {
            let earlier = self
                .keys
                .range((id, 0)..place)
                .filter(|it| record.key == Some(&[*it.1]));
            let overtaken = earlier
                .map(|it| it.0)
                .find(|it| !self.accepted.contains(it) && !self.rejected.contains(it));
            assert!(
                overtaken.is_none(),
                "{MISORDERED}: {place:?} before {overtaken:?}"
            );
        }
    }
}

async fn consume(world: Rc<World>, ledger: Rc<RefCell<Ledger>>, id: LogId) {
    let (mut holder, mut held) = (world.host.random(), Vec::new());
    loop {
        if world.one_in(50) {
            // It dies, and its locks must expire.
            (holder, held) = (world.host.random(), Vec::new());
        }
        let (mut acknowledgements, mut accepted) = (Vec::new(), Vec::new());
        for offset in held.drain(..) {
            let verdict = [Verdict::Release, Verdict::Reject]
                .get(world.pick(0..12))
                .copied()
                .unwrap_or(Verdict::Accept);
            accepted.extend((verdict == Verdict::Accept).then_some((id, offset)));
            ledger
                .borrow_mut()
                .rejected
                .extend((verdict == Verdict::Reject).then_some((id, offset)));
            acknowledgements.push(Acknowledgement {
                offsets: offset..offset + 1,
                verdict,
            });
        }
        ledger.borrow_mut().accepted.extend(&accepted);
        let request = PartitionRequest {
            id,
            acknowledgements,
            fetches: true,
            is_new: false,
            closes: false,
        };
        let demand = Demand {
            records: world.pick(1..30),
            bytes: world.pick(1..20_000),
            is_record_limit_exact: world.one_in(2),
            has_some: false,
        };
        let fetch = async move |shard: Rc<Shard>| {
            let member = ShareMember {
                group: GROUP.into(),
                holder,
            };
            let result = shard
                .share_fetch(
                    &member,
                    vec![request],
                    demand,
                    Some(sleep(NODE_TIMEOUT / 2)),
                )
                .await
                .0
                .remove(0);
            Ok((
                result.acknowledge_error.is_none(),
                result.acquired,
                Vec::from_iter(result.records.iter().map(|it| &it[..])).concat(),
            ))
        };
        let asked_at = now();
        if let Ok((is_confirmed, acquired, bytes)) = ask(&world, &Address::Leader(id), fetch).await
        {
            let ledger = &mut *ledger.borrow_mut();
            for_each_in(&bytes, |record| {
                if acquired
                    .iter()
                    .any(|it| it.offsets.contains(&record.offset.0))
                {
                    ledger.check_delivery((id, record.offset.0), record, asked_at);
                }
            });
            held.extend(acquired.into_iter().flat_map(|it| it.offsets));
            ledger.confirmed_at.extend(
                accepted
                    .into_iter()
                    .filter(|_| is_confirmed)
                    .map(|it| (it, now())),
            );
        }
        sleep(world.some_time(NODE_TIMEOUT / 4)).await;
    }
}

/// `None` if its leader cannot be read now.
async fn read_log(world: &World, id: LogId, mut visit: impl FnMut(&Record<'_>)) -> Option<()> {
    let read = async move |shard: Rc<Shard>| {
        let work = async |replica: &crate::replica::Replica, ()| {
            replica.check_leader(None)?;
            let (start, mut bytes) = (replica.log_start_offset(), Vec::new());
            let mut offset = start;
            while offset < replica.high_watermark() {
                let records = replica
                    .read(offset, 1 << 20, true, Isolation::Uncommitted)
                    .await?;
                bytes.extend(records.to_vec());
                offset = offset.max(records.next_offset);
            }
            Ok((start, bytes))
        };
        shard
            .on_replicas(vec![shard.view().route_of(id).map(|it| (it, ()))], work)
            .await
            .remove(0)
            .ok()
    };
    let (start, bytes) = clients::presumed_leader(world, id).call(read).await??;
    for_each_in(&bytes, |record| {
        if record.offset >= start {
            visit(record)
        }
    });
    Some(())
}

/// Returns the dead-letter partition.
async fn create_group(world: &World, is_ordered: bool) -> LogId {
    let settings = [
        ("share.auto.offset.reset", "earliest"),
        ("share.ordering", if is_ordered { "key" } else { "none" }),
        ("share.retry.backoff.ms", ["0", "5"][world.pick(0..2)]),
        ("share.retry.backoff.max.ms", "50"),
        ("errors.deadletterqueue.topic.name", DEAD_LETTERS),
        (
            "errors.deadletterqueue.copy.record.enable",
            ["false", "true"][world.pick(0..2)],
        ),
    ];
    let alteration = Alteration {
        replaces_all: false,
        edits: settings
            .map(|(name, value)| (name.to_owned(), Edit::Set(value.to_owned())))
            .into(),
    };
    let overrides = [(
        "errors.deadletterqueue.group.enable".to_owned(),
        "true".to_owned(),
    )]
    .into();
    let create = Change::Create(NewTopic {
        name: DEAD_LETTERS.into(),
        partitions: Some(1),
        replication_factor: Some(3),
        overrides,
        ..NewTopic::default()
    });
    let prepare = async |shard: Rc<Shard>| {
        shard
            .with_member(0, async |it| {
                it.alter_resource(Resource::Group(GROUP.into()), alteration, false)
                    .await
            })
            .await
            .unwrap();
        shard
            .change_topics(vec![create], false)
            .await
            .remove(0)
            .unwrap()
            .id
    };
    let topic = world.machines[0].call(prepare).await.unwrap();
    let has_settings = async || {
        world
            .machines
            .iter()
            .all(|it| it.image().is_some_and(|it| it.topics.contains_key(&topic)))
    };
    world
        .until("every node has the group's settings", has_settings)
        .await;
    let join = async |shard: Rc<Shard>| {
        let request = ShareGroupHeartbeatRequest {
            group_id: GROUP.into(),
            member_id: "member".into(),
            subscribed_topic_names: Some(vec!["queue".into()]),
            ..Default::default()
        };
        let client = Client {
            id: String::new(),
            host: String::new(),
            restricted_user: None,
        };
        shard
            .ask_group(shard.group_route(GROUP), 0, |it, env| {
                it.share_heartbeat(env, request, client).is_ok()
            })
            .await
    };
    let has_joined = async || {
        ask(
            world,
            &Address::Coordinator(OFFSETS_TOPIC, GROUP.into()),
            join,
        )
        .await
            == Ok(true)
    };
    world.until("the group exists", has_joined).await;
    LogId {
        topic,
        partition: 0,
    }
}

async fn scenario(world: Rc<World>) {
    super::bootstrap(&world).await;
    let is_upgraded = async || {
        world
            .machines
            .iter()
            .all(|it| it.image().is_some_and(|it| it.metadata_version.0 > 1))
    };
    world
        .until("the metadata version has risen", is_upgraded)
        .await;
    let kind = [Kind::Synced, Kind::Compacted][world.pick(0..2)];
    let (other, queue) = (
        world.create_topic("topic0".into(), 1, kind).await[0],
        world.create_topic("queue".into(), 1, Kind::Synced).await[0],
    );
    world.histories.borrow_mut().push(History::new(other, kind));
    super::create_internal_topic(&world, OFFSETS_TOPIC).await;
    let ledger = Rc::new(RefCell::new(Ledger {
        is_ordered: world.one_in(2),
        ..Ledger::default()
    }));
    let is_ordered = ledger.borrow().is_ordered;
    let dead_letters = create_group(&world, is_ordered).await;
    clients::start(&world);
    spawn(produce(world.clone(), ledger.clone(), queue));
    [other, other, queue, queue, queue]
        .into_iter()
        .for_each(|id| spawn(consume(world.clone(), ledger.clone(), id)));
    faults::inject(&world, None).await;
    let is_settled = async || {
        let (mut left, image) = (BTreeSet::new(), world.image());
        read_log(&world, queue, |it| _ = left.insert((queue, it.offset.0))).await?;
        // Replicas compact by themselves, so an earlier leader may have lacked what this one has.
        let mut latest = BTreeMap::new();
        read_log(&world, other, |record| {
            let place = (other, record.offset.0);
            if kind == Kind::Compacted
                && let Some(replaced) = latest.insert(record.key.map(<[u8]>::to_vec), place)
            {
                left.remove(&replaced);
            }
            if kind != Kind::Compacted || record.value.is_some() {
                left.insert(place);
            }
        })
        .await?;
        read_log(&world, dead_letters, |record| {
            let topic = image
                .topic_named(&header(record, b"__dlq.errors.topic").unwrap())
                .unwrap()
                .id;
            left.remove(&(
                LogId {
                    topic,
                    partition: 0,
                },
                header(record, b"__dlq.errors.offset")
                    .unwrap()
                    .parse()
                    .unwrap(),
            ));
        })
        .await?;
        left.is_subset(&ledger.borrow().accepted).then_some(())
    };
    let recovery = async {
        checks::await_recovery(&world).await;
        let has_lost_none = async || {
            sleep(NODE_TIMEOUT).await;
            is_settled().await.is_some()
        };
        world
            .until("the share group has settled every record", has_lost_none)
            .await;
    };
    race(recovery, faults::restart_the_stopped(&world)).await;
}

pub(super) fn run(seed: u64) {
    run_with(SimHost::new(seed, None), scenario);
}

#[test]
fn a_share_group_settles_every_record_once_through_faults() {
    for_each_seed(40, run);
}
