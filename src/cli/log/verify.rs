//! `ringmill log verify`.

use std::path::{Path, PathBuf};

use crate::cli::data_dir::{listed, lock_shared, node_of, walk_all};
use crate::cli::failure::{Failure, Outcome, STATUS_FAILURE};
use crate::cli::output::{Cell, Format, Report, Table, row};
use crate::controller::StoredMetadata;
use crate::log::layout;
use crate::log::offline::DataDirScan;
use crate::metadata::Image;
use crate::wire::LeaderEpoch;

const AFTER_HELP: &str = "\
It reads the directory as the next start would, journals included, and then every batch. What a
crash leaves does not count as damage. The status is 1 if synced records or the metadata cannot be read, or
if a file is missing or older than those beside it.

Examples:
  ringmill log verify ./data
  ringmill log verify /var/lib/ringmill --json";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Verify {
    /// The broker's --data-dir
    data_dir: PathBuf,
}

fn scan(dir: &Path) -> Outcome<DataDirScan> {
    let (node, stored) = (node_of(dir)?, StoredMetadata::read(dir)?);
    let held = |image: &Image| {
        listed(image, |registration| {
            // In a cluster, a node's own copy of the metadata may be behind.
            let epoch_max = match image.brokers.len() {
                1 => registration.leader_epoch.after(1),
                _ => LeaderEpoch::MAX,
            };
            registration.replicas.contains(&node).then_some(epoch_max)
        })
    };
    let current = stored.image.as_ref().filter(|_| stored.fault.is_none());
    let mut scan = DataDirScan::of_all(dir, current.map(held).as_ref())?;
    if stored.superblock_fault.is_none() {
        scan.check_journals(dir, &stored.superblock)?;
    }
    scan.damage
        .extend(stored.fault.into_iter().chain(stored.superblock_fault));
    let unsynced = dir.join(layout::UNSYNCED_FILE);
    if stored.superblock.journals > 0 && !unsynced.metadata().is_ok_and(|it| it.len() > 0) {
        let fault = format!("{unsynced:?} is missing or empty. The next start does without it");
        scan.damage.push(fault);
    }
    Ok(scan)
}

impl Verify {
    pub(super) fn run(self, format: Format) -> Outcome {
        let _locks = lock_shared(&self.data_dir)?;
        let DataDirScan {
            logs,
            mut damage,
            mut notes,
            ..
        } = scan(&self.data_dir)?;
        let ((results, bytes), mut rows) = (walk_all(&logs, |_, _| {}), Vec::new());
        for (log, result) in logs.iter().zip(results) {
            rows.push(row![
                &*log.name,
                result.start_offset,
                result.next_offset,
                result.segments,
                Cell::bytes(result.bytes as i64),
                result.damage.as_ref().map_or("ok", |_| "damaged"),
            ]);
            let named = |text| format!("{}: {text}", log.name);
            damage.extend(result.damage.map(named));
            notes.extend(result.notes.into_iter().map(named));
        }
        let is_intact = damage.is_empty();
        let columns = "partition start_offset end_offset segments size_bytes status";
        let printed = Report::default()
            .fact("sound", is_intact)
            .fact("checked_bytes", Cell::bytes(bytes as i64))
            .table("partitions", Table::new(columns, rows))
            .list("notes", "note", notes)
            .list("damage", "damage", damage)
            .print(format);
        match is_intact {
            true => printed,
            false => Err(Failure::Reported(STATUS_FAILURE)),
        }
    }
}
