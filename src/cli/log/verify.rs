//! `ringmill log verify`.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::cli::failure::{Failure, Outcome, STATUS_FAILURE};
use crate::cli::output::{Cell, Format, Progress, Report, Table, row, size};
use crate::cluster::{Image, stored_image};
use crate::log::layout;
use crate::log::offline::{Listed, Survey, Verdict, read_if_there};
use crate::partition::read_snapshot;
use crate::server::data_dir::{FENCE_WAIT_MAX, LOCK_FILE, owner_of};

const AFTER_HELP: &str = "\
It reads the directory as the next start would, journals included, and then every batch. What a
crash leaves is no damage. The status is 1 if synced records or the metadata cannot be read.

Examples:
  ringmill log verify ./data
  ringmill log verify /var/lib/ringmill --json";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Verify {
    /// The broker's --data-dir
    data_dir: PathBuf,
}

/// Keeps a broker out for as long as the files are held. A backup may lack the lock file.
fn hold_still(dir: &Path) -> Outcome<[Option<File>; 2]> {
    let is_taken = |file: &Option<File>| {
        let outcome = file.as_ref().map(File::try_lock_shared);
        matches!(outcome, Some(Err(TryLockError::WouldBlock)))
    };
    let [lock, fence] = [&dir.join(LOCK_FILE), dir].map(|path| File::open(path).ok());
    let started = Instant::now();
    // A killed broker's last writes hold the second lock for a moment.
    while is_taken(&lock) || is_taken(&fence) {
        if is_taken(&lock) || started.elapsed() > FENCE_WAIT_MAX {
            return Err(Failure::Other(format!(
                "a broker is running on {dir:?}, so its files do not hold still. Stop it first"
            )));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok([lock, fence])
}

/// The logs that `node` should have, by the names of their directories.
fn listed(image: &Image, node: i32) -> BTreeMap<String, Listed> {
    let held = (image.leaderships()).filter(|(_, it)| it.replicas.contains(&node));
    let entries = held.map(|(id, leadership)| {
        let name = layout::partition_dir_name(&image.topics[&id.topic].name, id.partition);
        // In a cluster, a node's own copy of the metadata may be behind.
        let leader_epoch_max = match image.brokers.len() {
            1 => leadership.leader_epoch.saturating_add(1),
            _ => i32::MAX,
        };
        (
            name,
            Listed {
                id,
                leader_epoch_max,
            },
        )
    });
    entries.collect()
}

fn survey(dir: &Path) -> Outcome<Survey> {
    let Some(format) = read_if_there(&dir.join(layout::FORMAT_FILE))? else {
        let why = format!("{dir:?} is not a ringmill data directory: it has no `format` file");
        return Err(Failure::Other(why));
    };
    let node = owner_of(dir, &String::from_utf8_lossy(&format));
    let node = node.map_err(|error| Failure::Other(error.to_string()))?;
    let file = dir.join(layout::METADATA_FILE);
    let image = match read_if_there(&file)? {
        Some(bytes) => stored_image(&bytes)
            .map_err(|(byte, cause)| format!("{file:?} is damaged at byte {byte}: {cause}")),
        None if dir.join(layout::JOURNAL_DIR).exists() => Err(format!("{file:?} is missing")),
        // The first start was cut short.
        None => Ok(Image::default()),
    };
    let listed = image.as_ref().ok().map(|image| listed(image, node));
    let mut survey = Survey::of_all(dir, listed.as_ref())?;
    survey.damage.extend(image.err());
    Ok(survey)
}

impl Verify {
    pub(super) fn run(self, format: Format) -> Outcome {
        let _locks = hold_still(&self.data_dir)?;
        let Survey {
            logs,
            mut damage,
            mut notes,
        } = survey(&self.data_dir)?;
        let (mut progress, mut bytes, mut rows) = (Progress::new(true), 0, Vec::new());
        for (done, log) in (0..).zip(&logs) {
            let verdict = log.walk(read_snapshot, &mut |_, _, header, _| {
                bytes += header.size as u64;
                let share = Some((done, logs.len() as u64));
                progress.show(share, || format!("{} checked", size(bytes)));
                Ok(())
            });
            // A file that cannot be read is no reason to leave the other logs unchecked.
            let verdict = verdict.unwrap_or_else(|error| Verdict {
                damage: Some(error.to_string()),
                ..Verdict::default()
            });
            rows.push(row![
                &*log.name,
                verdict.start_offset,
                verdict.next_offset,
                verdict.segments,
                Cell::bytes(verdict.bytes as i64),
                verdict.damage.as_ref().map_or("ok", |_| "damaged"),
            ]);
            let named = |text| format!("{}: {text}", log.name);
            damage.extend(verdict.damage.map(named));
            notes.extend(verdict.notes.into_iter().map(named));
        }
        drop(progress);
        let is_sound = damage.is_empty();
        let columns = "partition start_offset end_offset segments size_bytes status";
        let printed = Report::default()
            .fact("sound", is_sound)
            .fact("checked_bytes", Cell::bytes(bytes as i64))
            .table("partitions", Table::new(columns, rows))
            .list("notes", "note", notes)
            .list("damage", "damage", damage)
            .print(format);
        match is_sound {
            true => printed,
            false => Err(Failure::Reported(STATUS_FAILURE)),
        }
    }
}
