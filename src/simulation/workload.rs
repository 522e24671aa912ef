//! Clients that append, read, trim and truncate logs, and delete and recreate topics, all at once.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::model::{LEADER_EPOCH, World};
use super::node::{Node, Open};
use crate::io::Host;
use crate::log::{LogError, ReadLimits};
use crate::wire::Offset;
use crate::wire::batch::{self, Batch, BatchBuilder, BatchHeader, Compression};

const CLIENTS: usize = 4;
const TOPIC_NAMES: [&str; 2] = ["red", "blue"];

/// Each client does `operations` things. Returns once all that was appended is acknowledged.
pub(super) async fn run(world: &Rc<World>, node: &Node, operations: u32) {
    let client = async |_| {
        for _ in 0..operations {
            if let Err(error) = operate(world, node).await {
                assert!(
                    error != LogError::Offline || world.disk_may_fail.get(),
                    "an undamaged log went offline"
                );
            }
            if world.pick(0..2) == 0 {
                world
                    .host
                    .sleep(Duration::from_micros(world.pick(1..1000) as u64))
                    .await;
            }
        }
    };
    join_all((0..CLIENTS).map(client)).await;
    let logs: Vec<_> = node.logs.borrow().values().cloned().collect();
    for Open { log, observer, .. } in logs {
        let has_failed =
            || observer.is_stopped.get() || observer.expected.borrow().batches.is_empty();
        observer
            .changed
            .until(|| log.durable_offset() == log.log_end_offset() || has_failed())
            .await;
    }
}

async fn operate(world: &Rc<World>, node: &Node) -> Result<(), LogError> {
    let count = node.logs.borrow().len();
    let open = node
        .logs
        .borrow()
        .values()
        .nth(world.pick(0..count.max(1)))
        .cloned();
    match (open, world.pick(0..100)) {
        (None, _) | (_, 0..2) => change_topic(world, node).await,
        (Some(open), _) if open.observer.is_truncating.get() => {}
        (Some(open), 2..6) => truncate(world, &open).await?,
        (Some(open), 6..9) => trim(world, &open).await?,
        (Some(open), 9..12) => find_by_time(world, &open).await?,
        (Some(open), 12..25) => read(world, &open).await?,
        (Some(open), 25..40) => append(world, &open, 4000..25_000).await?,
        (Some(open), _) => append(world, &open, 0..700).await?,
    }
    Ok(())
}

async fn change_topic(world: &Rc<World>, node: &Node) {
    let _only_one = node.changing.lock().await;
    let name = TOPIC_NAMES[world.pick(0..TOPIC_NAMES.len())];
    node.delete(world, name).await;
    if world.pick(0..5) > 0 {
        node.create(world, name, world.pick(1..4) as i32).await;
    }
}

fn pick_offset(world: &World, from: Offset, through: Offset) -> Offset {
    Offset(world.pick(from.0 as usize..through.max(from).0 as usize + 1) as i64)
}

async fn append(world: &World, open: &Open, sizes: std::ops::Range<usize>) -> Result<(), LogError> {
    // Equal sizes let a stale batch line up with new ones, where only the format's rules keep it out.
    let (size, records) = if world.pick(0..2) == 0 {
        (sizes.start, 1)
    } else {
        (world.pick(sizes), world.pick(1..4))
    };
    let mut builder = BatchBuilder::new(Compression::None);
    for _ in 0..records {
        builder.push(
            world.pick(0..1000) as i64,
            None,
            Some(&world.noise(8 + size / records)),
            &[],
        );
    }
    append_batch(world, open, builder.finish()).await
}

pub(super) async fn append_batch(
    world: &World,
    Open {
        log_manager,
        log,
        observer,
    }: &Open,
    bytes: Bytes,
) -> Result<(), LogError> {
    log_manager.wait_for_room(bytes.len()).await;
    let batch = Batch {
        header: BatchHeader::parse(&bytes).unwrap(),
        bytes,
    };
    let header = log_manager.append(log, &batch, LEADER_EPOCH, world.host.now_ms())?;
    let mut stored = batch.bytes.to_vec();
    batch::set_offset_and_epoch(&mut stored, header.base_offset, LEADER_EPOCH);
    let mut expected = observer.expected.borrow_mut();
    assert_eq!(header.base_offset, expected.end());
    expected.batches.push((header, stored.into()));
    Ok(())
}

async fn read(
    world: &World,
    Open {
        log_manager,
        log,
        observer,
        ..
    }: &Open,
) -> Result<(), LogError> {
    let end_offset = log.durable_offset();
    let offset = pick_offset(world, log.log_start_offset(), end_offset);
    let limits = ReadLimits {
        end_offset,
        bytes_max: world.pick(0..30_000),
        at_least_one: world.pick(0..2) == 0,
    };
    let fetched = log_manager.read(log, offset, limits).await?;
    let expected = observer.expected.borrow();
    assert!(expected.check_read(offset, &fetched.to_vec()) <= end_offset.max(offset));
    let first = expected
        .batches
        .get(expected.index_of(offset))
        .filter(|_| limits.at_least_one && offset < end_offset);
    let first_bytes = first.map_or(0, |(_, bytes)| bytes.len());
    assert!((first_bytes..=limits.bytes_max.max(first_bytes)).contains(&fetched.bytes));
    Ok(())
}

async fn find_by_time(
    world: &World,
    Open {
        log_manager,
        log,
        observer,
        ..
    }: &Open,
) -> Result<(), LogError> {
    let (timestamp, start) = (world.pick(500..1000) as i64, log.log_start_offset());
    let before = observer.expected.borrow().batches.clone();
    let found = log_manager.find_by_time(log, timestamp, start).await?;
    let expected = observer.expected.borrow();
    let is_undisturbed = before.len() == expected.batches.len()
        && before.last().map(|last| &last.1) == expected.batches.last().map(|last| &last.1);
    if is_undisturbed && log.log_start_offset() == start && !observer.is_truncating.get() {
        let first = before[expected.index_of(start)..]
            .iter()
            .find(|(header, _)| header.max_timestamp >= timestamp);
        assert_eq!(
            found.map(|(_, bytes)| bytes.to_vec()),
            first.map(|(_, bytes)| bytes.to_vec())
        );
    }
    Ok(())
}

pub(super) async fn trim(
    world: &World,
    Open {
        log_manager,
        log,
        observer,
        ..
    }: &Open,
) -> Result<(), LogError> {
    let offset = pick_offset(world, log.log_start_offset(), log.durable_offset());
    let ask = |start: &mut (Offset, Offset)| start.1 = start.1.max(offset);
    ask(&mut observer.expected.borrow_mut().start);
    if world.pick(0..2) == 0 {
        log_manager.increment_log_start_offset(log, offset).await?;
    } else {
        log_manager
            .delete_old_segments(log, None, Some(world.pick(0..50_000) as u64), offset)
            .await?;
    }
    observer.expected.borrow_mut().start.0 = log.log_start_offset();
    Ok(())
}

/// Leaves the log a segment that holds nothing after its start offset, and then one that does.
pub(super) async fn truncate_to_the_start_and_roll(
    world: &World,
    open: &Open,
) -> Result<(), LogError> {
    append(world, open, 0..700).await?;
    let offset = open.log.log_end_offset();
    append(world, open, 0..700).await?;
    open.observer.expected.borrow_mut().start.1 = offset;
    (open
        .log_manager
        .increment_log_start_offset(&open.log, offset))
    .await?;
    open.observer.expected.borrow_mut().start.0 = offset;
    truncate_at(open, offset).await?;
    world.host.sleep(Duration::from_millis(50)).await;
    append(world, open, 0..700).await?;
    open.log_manager.sync(&open.log).await
}

async fn truncate(world: &World, open @ Open { log, observer, .. }: &Open) -> Result<(), LogError> {
    // A leader never truncates into what it has deleted, and neither does this.
    let offset = {
        let expected = observer.expected.borrow();
        let mut whole = expected
            .batches
            .iter()
            .map(|(header, _)| header)
            .filter(|header| header.base_offset >= expected.start.1);
        let Some(first) = whole.next() else {
            return Ok(());
        };
        pick_offset(
            world,
            first.base_offset.max(log.log_end_offset() - 12),
            log.log_end_offset(),
        )
    };
    truncate_at(open, offset).await
}

async fn truncate_at(
    Open {
        log_manager,
        log,
        observer,
    }: &Open,
    offset: Offset,
) -> Result<(), LogError> {
    observer.is_truncating.set(true);
    let outcome = log_manager.truncate(log, offset).await;
    observer.is_truncating.set(false);
    outcome?;
    let mut expected = observer.expected.borrow_mut();
    let kept = expected.index_of(log.log_end_offset());
    assert!(
        kept <= expected.index_of(offset),
        "the batch that holds {offset} is still there"
    );
    expected.batches.truncate(kept);
    assert_eq!(log.log_end_offset(), expected.end());
    Ok(())
}
