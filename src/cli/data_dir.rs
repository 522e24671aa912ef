//! A stopped broker's data directory, as the offline commands read it.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use super::failure::{Failure, Outcome};
use super::output::{Progress, size};
use crate::log::offline::{Listed, LogReport, StoredLog, read_if_there};
use crate::log::{LogId, layout};
use crate::metadata::Image;
use crate::replica::{PartitionRegistration, read_snapshot};
use crate::server::data_dir::{FENCE_WAIT_MAX, LOCK_FILE, owner_of};
use crate::wire::batch::BatchHeader;
use crate::wire::{BrokerId, LeaderEpoch};

/// Keeps a broker out until the returned files are dropped. A backup may lack the lock file.
pub(super) fn lock_shared(dir: &Path) -> Outcome<[Option<File>; 2]> {
    let is_taken = |file: &Option<File>| {
        let outcome = file.as_ref().map(File::try_lock_shared);
        matches!(outcome, Some(Err(TryLockError::WouldBlock)))
    };
    let [lock, fence] = [&dir.join(LOCK_FILE), dir].map(|path| File::open(path).ok());
    let started = Instant::now();
    // A killed broker's in-flight writes hold the fence for a moment.
    while is_taken(&lock) || is_taken(&fence) {
        if is_taken(&lock) || started.elapsed() > FENCE_WAIT_MAX {
            return Err(Failure::Other(format!(
                "a broker is running on {dir:?}, so its files may change. Stop it first"
            )));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok([lock, fence])
}

/// The id of the node that owns the directory.
pub(super) fn node_of(dir: &Path) -> Outcome<BrokerId> {
    let Some(format) = read_if_there(&dir.join(layout::FORMAT_FILE))? else {
        let why = format!("{dir:?} is not a ringmill data directory: it has no `format` file");
        return Err(Failure::Other(why));
    };
    let node = owner_of(dir, &format);
    node.map_err(|error| Failure::Other(error.to_string()))
}

/// The partitions by directory name. `epoch_max` gives the highest leader epoch that a partition's
/// batches can have, or `None` to omit the partition.
pub(super) fn listed(
    image: &Image,
    epoch_max: impl Fn(&PartitionRegistration) -> Option<LeaderEpoch>,
) -> BTreeMap<String, Listed> {
    let entry = |(id, registration): (LogId, _)| {
        let name = layout::partition_dir_name(&image.topics[&id.topic].name, id.partition);
        let leader_epoch_max = epoch_max(registration)?;
        Some((
            name,
            Listed {
                id,
                leader_epoch_max,
            },
        ))
    };
    image.partitions().filter_map(entry).collect()
}

/// Reads every batch. Returns each log's result, and the bytes read.
pub(super) fn walk_all(
    logs: &[StoredLog],
    mut visit: impl FnMut(LogId, &BatchHeader),
) -> (Vec<LogReport>, u64) {
    let (mut progress, mut bytes) = (Progress::new(true), 0);
    let walk = |(done, log): (u64, &StoredLog)| {
        let result = log.walk(read_snapshot, &mut |_, _, header, _| {
            visit(log.id(), header);
            bytes += header.size as u64;
            let share = Some((done, logs.len() as u64));
            progress.show(share, || format!("{} checked", size(bytes)));
            Ok(())
        });
        // A file that cannot be read is no reason to leave the other logs unchecked.
        result.unwrap_or_else(|error| LogReport {
            damage: Some(error.to_string()),
            ..LogReport::default()
        })
    };
    ((0..).zip(logs).map(walk).collect(), bytes)
}
