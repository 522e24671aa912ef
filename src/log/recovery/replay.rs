//! Reads a journal's entries into the patches of their logs. One log's entries can be in any of the
//! journals, which all shards read at once.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::patches::{Patches, run_bytes_max};
use super::{Recovery, lock};
use crate::log::journal::format::{Content, Entry};
use crate::log::journal::reader::{Reader, damaged};
use crate::log::manager::LOGS_AT_ONCE;
use crate::log::manifest::OLDER_THAN_THE_JOURNAL;
use crate::log::{LogManager, layout};
#[cfg(test)]
use crate::planted::{Bug, is_planted};

/// Shards cannot wake each other here, so one that waits for its turn polls this often.
const TURN_RECHECK: Duration = Duration::from_millis(2);

pub(super) async fn replay(
    recovery: &Recovery,
    log_manager: &Rc<LogManager>,
    shard: usize,
) -> io::Result<()> {
    let path = layout::journal(&log_manager.data_dir, shard);
    let Some(mut reader) = Reader::open(&*log_manager.host, path.clone()).await? else {
        return Ok(());
    };
    reader.skip_checkpointed(&recovery.replay_from);
    // The tail caches are still empty, so their memory can be borrowed.
    let patch_bytes_max = recovery.shards * log_manager.options.tail_cache_bytes / 4;
    let mut near_gap = Vec::new();
    while let Some(write) = reader.next().await? {
        let mut entries = &write[..];
        while !entries.is_empty() {
            let entry = Entry::decode(&mut entries).map_err(|cause| damaged(&path, 0, cause.0))?;
            match entry.content {
                Content::WrittenPosition(position) if reader.follows_gap() => {
                    near_gap.push(Entry {
                        id: entry.id,
                        generation: entry.generation,
                        content: Content::WrittenPosition(position),
                    })
                }
                Content::WrittenPosition(_) => {}
                _ => take_entry(recovery, &entry, run_bytes_max(log_manager)),
            }
        }
        while recovery.patch_bytes.load(SeqCst) >= patch_bytes_max {
            if recovery.is_applying.swap(true, SeqCst) {
                log_manager.host.sleep(TURN_RECHECK).await;
            } else {
                let applied = apply_all(recovery, log_manager).await;
                recovery.is_applying.store(false, SeqCst);
                applied?;
            }
        }
    }
    lock(&recovery.found_ends).add(shard, reader.next_sequence());
    let damage = reader.damage();
    if damage.is_some() {
        near_gap
            .iter()
            .for_each(|entry| take_entry(recovery, entry, run_bytes_max(log_manager)));
    }
    match damage {
        None => {}
        // A later write names the partitions concerned, and the scan takes them offline.
        Some((1, byte)) => tracing::error!(file = ?path, byte, "a synced journal write is damaged"),
        Some((count, byte)) => {
            return Err(damaged(
                &path,
                byte,
                &format!("{count} writes cannot be read"),
            ));
        }
    }
    Ok(())
}

fn take_entry(recovery: &Recovery, entry: &Entry<'_>, patch_bytes_max: usize) {
    let mut located = lock(&recovery.located);
    let Some(log) = located
        .get_mut(&entry.id)
        .filter(|log| log.manifest.generation <= entry.generation)
    else {
        return;
    };
    if log.manifest.generation < entry.generation {
        log.fault.get_or_insert(OLDER_THAN_THE_JOURNAL);
    }
    let (position, bytes) = match entry.content {
        Content::Data(position, bytes) => (position, bytes),
        Content::WrittenPosition(position) => {
            #[cfg(test)]
            if is_planted(Bug::IgnoreWrittenPositions) {
                return;
            }
            return log.synced_position = log.synced_position.max(Some(position));
        }
        Content::LogWatermarks(mark) => {
            let promised = &mut log.manifest.promised_offset;
            *promised = mark.promised_offset.max(*promised);
            return log.high_watermark = log.high_watermark.max(mark.high_watermark);
        }
    };
    let end = log.manifest.segments.end().position;
    let is_covered =
        (position.segment, position.byte + bytes.len() as u64) <= (end.segment, end.byte);
    // A later generation shows that the manifest is lost. The log goes offline, but keeps these bytes.
    if is_covered && log.manifest.generation == entry.generation {
        return;
    }
    let added = log.patches.add(position, bytes, patch_bytes_max);
    recovery.patch_bytes.fetch_add(added, SeqCst);
}

async fn apply_all(recovery: &Recovery, log_manager: &LogManager) -> io::Result<()> {
    let taken = {
        let mut located = lock(&recovery.located);
        recovery.patch_bytes.store(0, SeqCst);
        let patched = located.values_mut().filter(|log| !log.patches.is_empty());
        Vec::from_iter(patched.map(|log| (log.dir.clone(), std::mem::take(&mut log.patches))))
    };
    let apply = async |(dir, patches): (PathBuf, Patches)| patches.apply(log_manager, &dir).await;
    stream::iter(taken)
        .map(apply)
        .buffer_unordered(LOGS_AT_ONCE)
        .try_collect()
        .await
}
