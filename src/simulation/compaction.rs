//! Compaction under crashes, beside appends, reads and trimming: every key keeps its last value.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join4;

use super::model::{World, check_bounds};
use super::node::{Node, Open};
use super::{STEPS_MAX, for_each_seed, workload};
use crate::io::Host;
use crate::io::sim::SimHost;
use crate::log::{CleanerConfig, CleanerLimits, ReadLimits};
use crate::wire::Offset;
use crate::wire::batch::{BatchBuilder, Compression, Unpacked, crc_matches};

/// Key, value and timestamp, by offset.
type Records = BTreeMap<Offset, (Vec<u8>, Option<Vec<u8>>, i64)>;

/// Adds the records from `from` on, and returns the offset after the last batch.
fn unpack(mut bytes: &[u8], mut from: Offset, records: &mut Records) -> Offset {
    while !bytes.is_empty() {
        let batch = Unpacked::new(bytes, 1 << 20).unwrap();
        assert!(crc_matches(&bytes[..batch.header.size]) && batch.header.base_offset <= from);
        for record in batch
            .records()
            .map(Result::unwrap)
            .filter(|record| record.offset >= from)
        {
            records.insert(
                record.offset,
                (
                    record.key.unwrap().to_vec(),
                    record.value.map(<[u8]>::to_vec),
                    record.timestamp,
                ),
            );
        }
        from = from.max(batch.header.next_offset());
        bytes = &bytes[batch.header.size..];
    }
    from
}

fn appended(open: &Open, from: Offset) -> Records {
    let mut records = Records::new();
    for (header, bytes) in &open.observer.expected.borrow().batches {
        unpack(bytes, from.max(header.base_offset), &mut records);
    }
    records
}

/// Every record read must be the one appended at its offset. `None` if trimming overtook the reader.
async fn read_all(open: &Open) -> Option<Records> {
    let (mut offset, end_offset) = (open.log.log_start_offset(), open.log.durable_offset());
    let mut records = Records::new();
    while offset < end_offset {
        let fetched = open
            .log_manager
            .read(
                &open.log,
                offset,
                ReadLimits {
                    end_offset,
                    bytes_max: 3000,
                    at_least_one: true,
                },
            )
            .await;
        if fetched.is_err() && offset < open.log.log_start_offset() {
            return None;
        }
        let next = unpack(&fetched.unwrap().to_vec(), offset, &mut records);
        assert!(next > offset, "a read at {offset} makes no progress");
        offset = next;
    }
    let appended = appended(open, Offset::ZERO);
    assert!(
        records
            .iter()
            .all(|(offset, record)| appended.get(offset) == Some(record))
    );
    Some(records)
}

/// What a consumer that keeps a table ends up with.
fn table(records: Records) -> BTreeMap<Vec<u8>, (Offset, Vec<u8>)> {
    let last: BTreeMap<_, _> = records
        .into_iter()
        .map(|(offset, (key, value, _))| (key, (offset, value)))
        .collect();
    last.into_iter()
        .filter_map(|(key, (offset, value))| Some((key, (offset, value?))))
        .collect()
}

async fn start_and_check(world: &Rc<World>) -> Open {
    let node = Node::start(world).await.unwrap();
    if node.logs.borrow().is_empty() {
        node.create(world, "table", 1).await;
    }
    let open = node.logs.borrow().values().next().unwrap().clone();
    open.log.check_online().expect("a crash is not corruption");
    check_bounds(&open);
    assert_eq!(
        table(read_all(&open).await.unwrap()),
        table(appended(&open, open.log.log_start_offset()))
    );
    open
}

async fn compact(world: &World, open: &Open) -> bool {
    let none_aborted: crate::log::FindAborted = &|_| Box::pin(async { Ok(Default::default()) });
    // Often too small for the keys, so that passes end inside a batch.
    let mut map_memory = crate::io::Budget::new(world.pick(50..2000)).take(0).await;
    (open.log_manager.compact(
        &open.log,
        cleaner_config(world, open),
        &mut map_memory,
        none_aborted,
    ))
    .await
}

fn cleaner_config(world: &World, open: &Open) -> CleanerConfig {
    CleanerConfig {
        delete_retention_ms: world.pick(0..20) as i64,
        lag_min_ms: 0,
        lag_max_ms: world.pick(1..10) as i64,
        dirty_ratio_min: 0.1,
        end_offset: open.log.durable_offset(),
        tombstones_end: Offset::MAX,
        limits: CleanerLimits {
            pause_while_busy: std::time::Duration::from_millis(1),
            bytes_per_second: None,
        },
    }
}

async fn work(world: Rc<World>) {
    let open = &start_and_check(&world).await;
    let pause = |micros| {
        world
            .host
            .sleep(Duration::from_micros(world.pick(1..micros) as u64))
    };
    let append = async {
        for _ in 0..60 {
            let codec = [Compression::None, Compression::Snappy, Compression::Lz4]
                [world.pick(0..8).saturating_sub(5)];
            let mut builder = BatchBuilder::new(codec);
            for _ in 0..world.pick(1..5) {
                let value = (world.pick(0..5) > 0).then(|| world.noise(world.pick(0..600)));
                builder.push(
                    world.pick(0..1000) as i64,
                    Some(&[world.pick(0..25) as u8]),
                    value.as_deref(),
                    &[],
                );
            }
            workload::append_batch(&world, open, builder.finish())
                .await
                .unwrap();
            pause(2000).await;
        }
    };
    let compact = async {
        for _ in 0..12 {
            compact(&world, open).await;
            pause(4000).await;
        }
    };
    let read = async {
        for _ in 0..5 {
            pause(20_000).await;
            read_all(open).await;
        }
    };
    let trim = async {
        pause(200_000).await;
        if world.pick(0..3) == 0 {
            workload::trim(&world, open).await.unwrap();
        }
    };
    join4(append, compact, read, trim).await;
}

/// Left alone, compaction ends with one record for each live key, and no stray file.
async fn settle(world: Rc<World>) {
    let open = start_and_check(&world).await;
    for _ in 0..3 {
        world.host.sleep(Duration::from_millis(100)).await;
        while compact(&world, &open).await {}
    }
    let (records, expected) = (
        read_all(&open).await.unwrap(),
        table(appended(&open, open.log.log_start_offset())),
    );
    assert_eq!(records.len(), expected.len());
    assert_eq!(table(records), expected);
    let files = world.host.list("/table-0".into()).await.unwrap().unwrap();
    let bytes: u64 = files
        .iter()
        .filter(|file| file.name.ends_with(".log"))
        .map(|file| file.size)
        .sum();
    assert!(bytes < 30_000 && !files.iter().any(|file| file.name.contains("compacted")));
}

#[test]
fn a_crash_at_any_point_of_a_compaction_loses_no_last_value() {
    for_each_seed(1000, |seed| {
        let host = SimHost::new(seed, None);
        let world = World::new(host.clone(), seed);
        for _ in 0..world.pick(1..5) {
            host.run(world.pick(100..5000) as u32, work(world.clone()));
            super::crash(&world);
        }
        host.run(STEPS_MAX, settle(world))
            .expect("compaction never settles");
        host.kill();
    });
}
