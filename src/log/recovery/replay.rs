//! Copies a journal's entries to where they belong in the segments.
//!
//! A position holds the same bytes for a whole generation, so order does not matter and copying
//! twice does no harm. The scan that follows validates the result and syncs it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Recovery, lock};
use crate::io::{BLOCK, File, block_ceil, block_floor};
use crate::log::journal::format::{Content, Entry};
use crate::log::journal::reader::{Reader, damaged};
use crate::log::manager::LOGS_AT_ONCE;
use crate::log::manifest::OLDER_THAN_THE_JOURNAL;
use crate::log::{LogId, LogManager, layout};
use crate::wire::Offset;

/// Adjacent entries of one segment, joined.
struct Patch {
    byte: u64,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Patches {
    by_segment: BTreeMap<(LogId, Offset), (PathBuf, Vec<Patch>)>,
    bytes: usize,
}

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
    let mut patches = Patches::default();
    while let Some(write) = reader.next().await? {
        let mut entries = &write[..];
        while !entries.is_empty() {
            let entry = Entry::decode(&mut entries).map_err(|cause| damaged(&path, 0, cause.0))?;
            patches.add(recovery, &entry, log_manager.options.chunk_bytes);
        }
        // The tail cache is still empty, so its memory can be borrowed.
        if patches.bytes >= log_manager.options.tail_cache_bytes / 4 {
            std::mem::take(&mut patches).apply(log_manager).await?;
        }
    }
    patches.apply(log_manager).await?;
    lock(&recovery.found_ends).add(shard, reader.next_sequence());
    match reader.damage() {
        None => {}
        // The write after it names the partitions concerned, and the scan takes them offline.
        Some((1, byte)) => tracing::error!(file = ?path, byte, "a synced journal write is damaged"),
        Some((count, byte)) => {
            return Err(damaged(
                &path,
                byte,
                &format!("{count} synced writes cannot be read"),
            ));
        }
    }
    Ok(())
}

impl Patches {
    fn add(&mut self, recovery: &Recovery, entry: &Entry<'_>, patch_bytes_max: usize) {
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
        let (_, patches) = (self.by_segment.entry((entry.id, position.segment)))
            .or_insert_with(|| (layout::segment(&log.dir, position.segment), Vec::new()));
        match patches.last_mut() {
            Some(last)
                if last.byte + last.bytes.len() as u64 == position.byte
                    && last.bytes.len() + bytes.len() <= patch_bytes_max / 2 =>
            {
                last.bytes.extend_from_slice(bytes);
            }
            _ => patches.push(Patch {
                byte: position.byte,
                bytes: bytes.to_vec(),
            }),
        }
        self.bytes += bytes.len();
    }

    async fn apply(self, log_manager: &LogManager) -> io::Result<()> {
        let apply = async |(path, patches): (PathBuf, Vec<Patch>)| {
            let file = log_manager.host.open(path, true).await?;
            for patch in patches {
                patch.apply(log_manager, &file).await?;
            }
            Ok(())
        };
        stream::iter(self.by_segment.into_values())
            .map(apply)
            .buffer_unordered(LOGS_AT_ONCE)
            .try_collect()
            .await
    }
}

impl Patch {
    /// Rewrites whole blocks, keeping what the first and the last already hold.
    async fn apply(self, log_manager: &LogManager, file: &Rc<dyn File>) -> io::Result<()> {
        let start = block_floor(self.byte);
        let len = (block_ceil(self.byte + self.bytes.len() as u64) - start) as usize;
        let _memory = log_manager.gather_memory.take(len).await;
        let mut blocks = log_manager.scratch.borrow_mut().take_blocks(len);
        for edge in [0, len - BLOCK].into_iter().take(len / BLOCK) {
            let buffer = log_manager.scratch.borrow_mut().take_blocks(BLOCK);
            let held = file.clone().read(start + edge as u64, buffer).await?;
            blocks[edge..edge + BLOCK].fill(0);
            blocks[edge..edge + held.len()].copy_from_slice(&held);
        }
        blocks[(self.byte - start) as usize..][..self.bytes.len()].copy_from_slice(&self.bytes);
        file.clone()
            .write(start, vec![blocks.freeze()], false)
            .await
    }
}
