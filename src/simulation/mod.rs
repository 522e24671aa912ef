//! The production code on simulated machines. Here, one node's storage under crashes; in
//! [`cluster`], whole nodes on a network.
//!
//! `SIM_SEEDS=100000` runs more seeds, `SIM_FIRST=500` starts further on, and `SIM_SEED=7` repeats
//! one with its log.

mod cluster;
mod compaction;
mod mesh;
mod model;
pub(crate) mod node;
mod workload;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::prelude::*;

use self::model::World;
use self::node::Node;
use crate::io::sim::{self, LostSync, SimHost};
use crate::io::{BLOCK, Host};
use crate::log::WriteHeader;
use crate::planted::{Bug, PLANTED};

/// Far more than any round needs, so reaching it means that something hangs.
const STEPS_MAX: u32 = 2_000_000;

/// A run ends once this many seeds have failed.
const FAILURES_MAX: usize = 20;

/// Starts each line of the log with the machine and its time.
struct SimulatedClock;

impl FormatTime for SimulatedClock {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        sim::current().map_or(Ok(()), |it| {
            write!(out, "{:>9} {:5}", it.now_us(), it.name())
        })
    }
}

fn for_each_seed(default_count: u64, scenario: impl Fn(u64)) {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|value: String| value.parse::<u64>().unwrap())
    };
    let first = setting("SIM_FIRST").unwrap_or(0);
    let mut seeds = first..first + setting("SIM_SEEDS").unwrap_or(default_count);
    if let Some(seed) = setting("SIM_SEED") {
        seeds = seed..seed + 1;
        // `SIM_DISK=1` adds the changes to directories.
        let level = setting("SIM_DISK").map_or(Level::DEBUG, |_| Level::TRACE);
        let own_events = Targets::new().with_target("ringmill", level);
        let lines = tracing_subscriber::fmt::layer()
            .with_test_writer()
            .with_ansi(false);
        let lines = lines.with_timer(SimulatedClock).with_filter(own_events);
        let _ = tracing_subscriber::registry().with(lines).try_init();
    }
    let fails = |seed: &u64| catch_unwind(AssertUnwindSafe(|| scenario(*seed))).is_err();
    let failed = seeds
        .filter(fails)
        .inspect(|seed| println!("repeat with SIM_SEED={seed}"));
    let failed = Vec::from_iter(failed.take(FAILURES_MAX));
    assert!(failed.is_empty(), "seeds {failed:?} fail");
}

/// Starts the node, checks it against all that was acknowledged, and works on it.
async fn round(world: Rc<World>, operations: u32) -> Rc<Node> {
    let node = Node::start(&world).await.unwrap();
    world.check_recovered(&node).await;
    workload::run(&world, &node, operations).await;
    node
}

fn crash(world: &World) {
    if world.pick(0..4) == 0 {
        world.host.kill();
    } else {
        world.host.cut_power();
        world.note_power_cut();
    }
}

fn crash_repeatedly(seed: u64, lost_sync: Option<LostSync>) {
    let host = SimHost::new(seed, lost_sync);
    let world = World::new(host.clone(), seed);
    for _ in 0..world.pick(2..7) {
        let (ending, operations) = (world.pick(0..10), world.pick(1..60) as u32);
        let work = {
            let (world, host) = (world.clone(), host.clone());
            async move {
                let node = Node::start(&world).await.unwrap();
                world.check_recovered(&node).await;
                if ending == 0 {
                    world.expect_disk_error();
                    host.fail_after(world.pick(0..40) as u32);
                }
                workload::run(&world, &node, operations).await;
                if ending == 1 {
                    node.close().await;
                    world.note_clean_stop();
                }
            }
        };
        // Most rounds are interrupted, some of them while still recovering.
        let steps = if ending < 3 {
            STEPS_MAX
        } else {
            1 << world.pick(6..13)
        };
        let ended = host.run(steps / 2 + world.pick(0..steps as usize / 2) as u32, work);
        assert!(ended.is_some() || steps < STEPS_MAX, "the node hangs");
        crash(&world);
    }
    host.run(STEPS_MAX, round(world, 5))
        .expect("the node hangs");
    host.kill();
}

#[test]
fn power_cuts_lose_nothing_synced_and_revive_nothing_removed() {
    for_each_seed(3000, |seed| crash_repeatedly(seed, None));
}

#[test]
fn a_log_that_returns_is_not_mixed_up_with_the_one_that_left() {
    for_each_seed(200, |seed| {
        let host = SimHost::new(seed, None);
        let world = World::new(host.clone(), seed);
        let before = world.clone();
        let work = async move {
            let node = round(before.clone(), 30).await;
            node.give_up_and_take_back(&before).await;
            workload::run(&before, &node, 3).await;
        };
        host.run(STEPS_MAX, work).unwrap();
        crash(&world);
        host.run(STEPS_MAX, round(world, 5)).unwrap();
        host.kill();
    });
}

#[test]
fn an_interrupted_recovery_removes_no_segment_that_the_manifest_lists() {
    for_each_seed(50, |seed| {
        let host = SimHost::new(seed, None);
        let world = World::new(host.clone(), seed);
        let before = world.clone();
        let work = async move {
            let node = round(before.clone(), 5).await;
            let logs = Vec::from_iter(node.logs.borrow().values().cloned());
            for open in &logs {
                workload::truncate_to_the_start_and_roll(&before, open)
                    .await
                    .unwrap();
            }
        };
        host.run(STEPS_MAX, work).unwrap();
        // Each start gets further, until one is over.
        for steps in (1..).map(|count| 10 * count) {
            host.kill();
            let world = world.clone();
            let start = async move {
                world
                    .check_recovered(&Node::start(&world).await.unwrap())
                    .await
            };
            if host.run(steps, start).is_some() {
                break;
            }
        }
        host.kill();
    });
}

#[test]
fn without_any_one_kind_of_sync_that_test_fails() {
    for lost in [
        LostSync::File("journal"),
        LostSync::File("log"),
        LostSync::File("new"),
        LostSync::Directory,
    ] {
        let fails = |seed| catch_unwind(|| crash_repeatedly(seed, Some(lost))).is_err();
        assert!((0..100).any(fails), "nothing noticed {lost:?}");
    }
}

#[test]
fn that_test_fails_if_a_journal_is_freed_before_other_shards_have_checkpointed() {
    PLANTED.set(Some(Bug::FreeJournalAlone));
    let fails = |seed| catch_unwind(|| crash_repeatedly(seed, None)).is_err();
    assert!((0..500).any(fails));
}

/// The paths of the files in the data directory's subdirectories.
async fn stored_files(host: SimHost) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for dir in host.list("/".into()).await.unwrap().unwrap() {
        let dir = PathBuf::from("/").join(dir.name);
        let entries = host.list(dir.clone()).await.unwrap().unwrap();
        files.extend(
            entries
                .into_iter()
                .filter(|entry| entry.size > 0)
                .map(|entry| dir.join(entry.name)),
        );
    }
    files
}

#[test]
fn a_flipped_bit_is_repaired_or_reported_but_never_truncated_as_a_torn_tail() {
    let reported = Cell::new(0);
    for_each_seed(1000, |seed| {
        let host = SimHost::new(seed, None);
        let world = World::new(host.clone(), seed);
        host.run(STEPS_MAX, round(world.clone(), 40)).unwrap();
        // Long enough for the last synced points to be stored, too short for a checkpoint.
        host.run(STEPS_MAX, host.sleep(Duration::from_millis(200)))
            .unwrap();
        host.cut_power();
        world.note_power_cut();

        let files = host.run(STEPS_MAX, stored_files(host.clone())).unwrap();
        let file = &files[world.pick(0..files.len())];
        host.tamper(file, |bytes| {
            let start = world.pick(0..bytes.len());
            let at = (start..bytes.len())
                .chain(0..start)
                .find(|at| bytes[*at] != 0)
                .unwrap_or(0);
            bytes[at] ^= 1 << world.pick(0..8);
        });
        let name = file.display().to_string();
        let check = async move {
            match Node::start(&world).await {
                Ok(node) => world.check_damaged(&node).await,
                Err(error) => {
                    assert!(
                        name.ends_with(".journal") && error.to_string().contains(&name),
                        "{error}"
                    );
                    1
                }
            }
        };
        reported.set(reported.get() + host.run(STEPS_MAX, check).unwrap());
        host.kill();
    });
    assert!(
        reported.get() > 0 || std::env::var("SIM_SEED").is_ok(),
        "no flip ever hit a record"
    );
}

/// Damages the write `age` before the last that an intact one reports as synced, if there is one.
fn damage_synced_write(journal: &mut [u8], age: u64) {
    let intact = |at: usize| {
        let header = WriteHeader::peek(&journal[at..])?;
        header.entries(&journal[at..]).map(|_| (at, header))
    };
    let writes = Vec::from_iter((BLOCK..journal.len()).step_by(BLOCK).filter_map(intact));
    let synced = writes.iter().map(|(_, it)| it.synced).max();
    if let Some((at, _)) = writes
        .iter()
        .find(|(_, it)| Some(it.sequence + 1 + age) == synced)
    {
        journal[*at] ^= 1;
    }
}

/// Returns how many logs went offline.
fn damage_a_journal_before_the_marks_are_written(seed: u64) -> u32 {
    let host = SimHost::new(seed, None);
    let world = World::new(host.clone(), seed);
    host.run(STEPS_MAX, round(world.clone(), 40)).unwrap();
    crash(&world);
    let age = [0, world.pick(1..4) as u64][world.pick(0..2)];
    let mut files = host.run(STEPS_MAX, stored_files(host.clone())).unwrap();
    files.retain(|file| file.extension().is_some_and(|it| it == "journal"));
    host.tamper(&files[world.pick(0..files.len())], |it| {
        damage_synced_write(it, age)
    });
    // The second start no longer has the journal.
    let [first, second] = [(); 2].map(|()| {
        let world = world.clone();
        let check = async move {
            match Node::start(&world).await {
                Ok(node) => world.check_damaged(&node).await,
                Err(error) => {
                    assert!(
                        error.to_string().contains("writes cannot be read"),
                        "{error}"
                    );
                    0
                }
            }
        };
        let offline = host.run(STEPS_MAX, check).unwrap();
        host.kill();
        offline
    });
    assert_eq!(first, second);
    first
}

#[test]
fn a_damaged_journal_write_takes_its_logs_offline_even_before_their_marks_are_written() {
    let offline = Cell::new(0);
    for_each_seed(300, |seed| {
        offline.set(offline.get() + damage_a_journal_before_the_marks_are_written(seed));
    });
    assert!(offline.get() > 0 || std::env::var("SIM_SEED").is_ok());
}

#[test]
fn that_test_fails_if_recovery_ignores_written_positions() {
    PLANTED.set(Some(Bug::IgnoreWrittenPositions));
    let fails =
        |seed| catch_unwind(|| damage_a_journal_before_the_marks_are_written(seed)).is_err();
    assert!((0..1000).any(fails));
}
