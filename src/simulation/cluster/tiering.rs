//! Tiered topics through faults of nodes and of the store. Every restore point is then started as a
//! cluster of its own, and must have what it promises.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use super::history::{History, Kind, LOSS, table};
use super::machine::Machine;
use super::outcomes::{self, Outcomes};
use super::{
    NODE_TIMEOUT, World, bootstrap, checks, clients, faults, for_each_seed, run_with,
    start_transactions,
};
use crate::controller::{Change, TopicKey};
use crate::io::sim::SimHost;
use crate::io::{Host, Put, StoreAddress, now_ms, race, sleep, spawn};
use crate::log::remote::OBJECTS_DIR;
use crate::node::remote::{Point, PointName};
use crate::shard::Shard;
use crate::wire::{BrokerId, Offset};

pub(super) const URL: &str = "s3://cluster";
pub(super) const RESTORED: &str = "restored";
pub(super) const READABLE: &str = "a restored log can be read";

type Objects = BTreeMap<String, Bytes>;

#[derive(Default)]
struct Observed {
    /// Each point with the store as it was when the point appeared, and some again as it was later.
    points: Vec<(PointName, Objects)>,
    /// At some times, where each partition's committed records ended.
    ends: Vec<(i64, Vec<i64>)>,
}

async fn observe(world: Rc<World>, observed: Rc<RefCell<Observed>>) {
    let (bucket, mut seen) = (world.host.network().bucket(URL), Vec::new());
    loop {
        sleep(NODE_TIMEOUT / 8).await;
        let (objects, observed) = (bucket.objects.borrow(), &mut *observed.borrow_mut());
        observed.ends.push((
            now_ms(),
            world.histories.borrow().iter().map(|it| it.end()).collect(),
        ));
        let names = Vec::from_iter(objects.keys().filter_map(|it| PointName::of_key(it)));
        for name in &names {
            // One that arrives after a later one is of a deposed controller, and no restore takes it by default.
            if seen.last().is_none_or(|last| name > last) {
                seen.push(*name);
                observed.points.push((*name, objects.clone()));
            }
        }
        if let Some(oldest) = names
            .iter()
            .find(|it| seen.contains(it))
            .filter(|_| world.one_in(16))
        {
            observed.points.push((*oldest, objects.clone()));
        }
    }
}

async fn trouble_the_store(world: &World) {
    let bucket = world.host.network().bucket(URL);
    loop {
        bucket
            .fault_percent
            .set([0, 0, 3, 20, 100][world.pick(0..5)]);
        sleep(world.some_time(4 * NODE_TIMEOUT)).await;
    }
}

async fn start_restored(
    world: &World,
    name: PointName,
    point: &Point,
    objects: Objects,
) -> Rc<Machine> {
    let address = StoreAddress {
        url: "s3://as-it-was".into(),
        endpoint: None,
    };
    world
        .host
        .network()
        .bucket(&address.url)
        .objects
        .replace(objects);
    let machine = Machine::new(&world.host, RESTORED, BrokerId(1));
    world.copies.borrow_mut().push(machine.clone());
    for (path, bytes) in point.restore((name, address), machine.id, now_ms()).files {
        let path = Path::new("/").join(path);
        if let Some(dir) = path.parent().filter(|it| *it != Path::new("/")) {
            machine.host.create_dir(dir.to_owned()).await.unwrap();
        }
        machine.host.put(path, Put::Whole, bytes).await.unwrap();
    }
    machine.start(world);
    let serves = async || {
        assert_eq!(*machine.exit_cause.borrow(), None);
        machine.is_serving()
    };
    world.until("the restored node serves", serves).await;
    machine
}

async fn check_log(world: &World, machine: &Machine, history: &History, end: Offset) {
    let mut found = None;
    world
        .until(READABLE, async || {
            found = checks::read_whole(machine, history, end).await;
            found.is_some()
        })
        .await;
    let log = found.unwrap();
    assert_eq!(machine.replica(history.id).unwrap().log_end_offset(), end);
    history.note(log.clone());
    let committed = history.committed.borrow();
    let expected = BTreeMap::from_iter(committed.range(..end.0).map(|(at, it)| (*at, *it)));
    match history.kind {
        Kind::Compacted => assert_eq!(table(&log), table(&expected), "{LOSS} from a restore point"),
        _ => assert!(
            expected
                .range(history.deleted_before.get()..)
                .all(|(at, _)| log.contains_key(at)),
            "{LOSS} from a restore point"
        ),
    }
}

async fn check_point(
    world: &World,
    outcomes: &Outcomes,
    ends: &[(i64, Vec<i64>)],
    (name, objects): (PointName, Objects),
) {
    let point = Point::from_object(&objects[&name.key()]).unwrap();
    let machine = start_restored(world, name, &point, objects).await;
    let (histories, before) = (
        world.histories.borrow().clone(),
        ends.iter().rfind(|it| it.0 < point.cut_ms),
    );
    for (number, history) in histories
        .iter()
        .enumerate()
        .filter(|(_, it)| it.generation.get() == 0 && !point.partial.contains(&it.id.topic))
    {
        let end = point
            .cuts
            .get(&history.id)
            .map_or(Offset::ZERO, |it| it.end);
        assert!(
            before.is_none_or(|it| it.1[number] <= end.0),
            "{LOSS}: a restore point ends too early"
        );
        if end > Offset::ZERO {
            check_log(world, &machine, history, end).await;
        }
    }
    if point.cuts.contains_key(&outcomes.partitions[0]) {
        world
            .until(READABLE, async || {
                outcomes.check_restored(&machine, &point).await.is_some()
            })
            .await;
    }
    machine.end(SimHost::kill);
    world.copies.take();
}

async fn scenario(world: Rc<World>) -> usize {
    world.is_tiered.set(true);
    bootstrap(&world).await;
    world
        .until("the store is claimed", async || {
            world.image().remote.store_id.is_some()
        })
        .await;
    for (name, kind) in [("synced", Kind::Synced), ("compacted", Kind::Compacted)] {
        let ids = world.create_topic(name.into(), 1, kind).await;
        world
            .histories
            .borrow_mut()
            .extend(ids.into_iter().map(|id| History::new(id, kind)));
    }
    let (outcomes, observed) = (
        start_transactions(&world).await,
        Rc::<RefCell<Observed>>::default(),
    );
    spawn(observe(world.clone(), observed.clone()));
    clients::start(&world);
    spawn(checks::check_electable_replicas(world.clone()));
    sleep(2 * NODE_TIMEOUT).await;
    race(faults::inject(&world, None), trouble_the_store(&world)).await;
    let bucket = world.host.network().bucket(URL);
    bucket.fault_percent.set(0);

    let recovery = async {
        checks::await_recovery(&world).await;
        world
            .until(outcomes::ALL_ENDED, async || {
                outcomes.check_whole(&world).await.is_some()
            })
            .await;
        let since_ms = now_ms();
        world
            .until("there is a last restore point", async || {
                // The faults may have replaced every directory while the store was down.
                if world.image().remote.unmoved_nodes.is_empty() {
                    bucket
                        .objects
                        .borrow_mut()
                        .entry("accept-move".into())
                        .or_default();
                }
                world.image().remote.last_point_ms > Some(since_ms)
            })
            .await;
        sleep(NODE_TIMEOUT / 4).await;
        let Observed { points, ends } = observed.take();

        let histories = world.histories.take();
        let deletions = Vec::from_iter(
            world
                .image()
                .topics
                .values()
                .filter(|it| !it.is_internal())
                .map(|it| Change::Delete(TopicKey::Id(it.id))),
        );
        let is_empty = async || {
            let delete = {
                let deletions = deletions.clone();
                async |shard: Rc<Shard>| shard.change_topics(deletions, false).await
            };
            world.any_machine().call(delete).await;
            !bucket
                .objects
                .borrow()
                .keys()
                .any(|it| it.starts_with(OBJECTS_DIR))
        };
        world.until("the store has no orphan", is_empty).await;
        (points, ends, histories)
    };
    let (points, ends, histories) = race(recovery, async {
        faults::restart_the_stopped(&world).await;
        unreachable!("it never returns")
    })
    .await;
    world.machines.iter().for_each(|it| it.end(SimHost::kill));
    // The histories follow the newest image, which no longer has their topics.
    world.images.borrow_mut().retain(|_, it| {
        histories
            .iter()
            .all(|history| it.partition(history.id).is_some())
    });
    world.histories.replace(histories);
    let count = points.len();
    for point in points {
        check_point(&world, &outcomes, &ends, point).await;
    }
    count
}

pub(super) fn run(seed: u64) {
    run_with(SimHost::new(seed, None), async |world| {
        assert!(scenario(world).await > 2)
    });
}

#[test]
fn faults_lose_nothing_and_every_restore_point_keeps_its_promises() {
    for_each_seed(20, run);
}
