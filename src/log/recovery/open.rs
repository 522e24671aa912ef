//! Opens one log: scans it past its manifest, and classifies where the scan ends.
//!
//! | The valid batches end             | It is       | So                                   |
//! |-----------------------------------|-------------|--------------------------------------|
//! | at or after the promised offset   | a torn tail | the rest is saved, and truncated     |
//! | before it, or a file is too short | corruption  | nothing is changed; the log is offline |

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Assigned, Located};
use crate::codec::encoding::Malformed;
use crate::io::{Entry, Put, block_ceil, block_floor};
use crate::log::manifest::{Manifest, SegmentList};
use crate::log::read::seek::take_offline;
use crate::log::segment::scan::{Damage, Scanner};
use crate::log::state::State;
use crate::log::write::flush::truncate_and_sync;
use crate::log::{Log, LogManager, Position, ReadFailure, layout};
use crate::wire::Offset;

/// Torn tails kept per log. The oldest are deleted first.
const TORN_FILES_MAX: usize = 8;

/// The size of each segment file, by base offset.
type Sizes = BTreeMap<Offset, u64>;

pub(in crate::log) fn register(
    log_manager: &LogManager,
    assigned: &Assigned,
    dir: PathBuf,
    manifest: &Manifest,
) -> Rc<Log> {
    let state = State::fully_synced(
        log_manager.next_serial(),
        manifest.generation,
        assigned.policy,
        manifest.segments.clone(),
    );
    let log = Rc::new(Log::new(assigned.id, dir, assigned.observer.clone(), state));
    log_manager.logs.borrow_mut().insert(log.id, log.clone());
    log
}

pub(super) async fn open(
    log_manager: &Rc<LogManager>,
    assigned: &Assigned,
    located: Located,
) -> io::Result<Rc<Log>> {
    let Located {
        dir,
        mut manifest,
        fault,
        high_watermark,
        mut synced_position,
        patches,
    } = located;
    patches.apply(log_manager, &dir).await?;
    let mut files = log_manager
        .host
        .list(dir.clone())
        .await?
        .unwrap_or_default();
    // After a kill, the manifest that decides what is removed here may not be durable yet.
    log_manager.host.sync_dir(dir.clone()).await?;
    if fault.is_none() && recover_swap(log_manager, &dir, &manifest, &files).await? {
        files = log_manager
            .host
            .list(dir.clone())
            .await?
            .unwrap_or_default();
    }
    let mut sizes: Sizes = files
        .iter()
        .filter_map(|file| Some((layout::base_offset(&file.name, ".log")?, file.size)))
        .collect();
    let start_offset = manifest.segments.start_offset;
    let high_watermark = high_watermark.max(manifest.high_watermark);
    let accepts_loss = files
        .iter()
        .any(|file| file.name == layout::ACCEPT_LOSS_FILE);
    if accepts_loss {
        synced_position = None;
        let mut kept = sizes.range(manifest.segments.all[0].base_offset..);
        let first = kept
            .next()
            .map_or(start_offset, |(base_offset, _)| *base_offset);
        manifest = Manifest {
            generation: manifest.generation + 1,
            ..Manifest::empty(assigned.id, first)
        };
        // The indexes may point past the damage. The scan makes new ones.
        for index in files
            .iter()
            .filter(|file| layout::base_offset(&file.name, ".idx").is_some())
        {
            log_manager.host.remove(dir.join(&index.name)).await?;
        }
        log_manager.host.sync_dir(dir.clone()).await?;
    }

    let log = register(log_manager, assigned, dir, &manifest);
    let scanned = match fault
        .filter(|_| !accepts_loss)
        .map_or_else(|| log.observer.restore(&manifest.observed), Err)
    {
        Ok(()) => scan(log_manager, &log, &mut manifest, synced_position, &sizes).await,
        Err(Malformed(cause)) => Err(Damage {
            file: log.dir.join(layout::MANIFEST_FILE),
            byte: 0,
            cause,
        }
        .into()),
    };
    if let Err(failure) = scanned {
        // What replay copied here is about to leave the journal.
        for &base_offset in sizes.keys() {
            log_manager
                .segment_file(&log, base_offset, false)
                .await?
                .sync()
                .await?;
        }
        let mut state = State::fully_synced(
            log_manager.next_serial(),
            manifest.generation,
            assigned.policy,
            manifest.segments.clone(),
        );
        state.frozen = Some(Box::new(manifest));
        *log.state.borrow_mut() = state;
        take_offline(&log, &failure);
        return Ok(log);
    }
    let (segments, expired) = {
        let state = &mut *log.state.borrow_mut();
        let expired = state.segments.increment_log_start_offset(start_offset);
        let mut recovered = State::fully_synced(
            state.serial,
            state.generation,
            state.policy,
            state.segments.clone(),
        );
        recovered.unsaved_index = std::mem::take(&mut state.unsaved_index);
        *state = recovered;
        (state.segments.clone(), expired)
    };
    // The stored manifest lists these, so they stay until another is stored.
    expired
        .iter()
        .for_each(|it| _ = sizes.remove(&it.base_offset));
    sync_files_to_list(
        log_manager,
        &log,
        &segments,
        manifest.segments.end().position.segment,
        &files,
        &sizes,
    )
    .await?;
    log_manager.save_index(&log).await?;
    if !accepts_loss {
        (log.observer).restore_high_watermark(high_watermark.min(segments.next_offset));
    } else {
        log.observer.shortened();
        log.manifest().save(&*log_manager.host, &log.dir).await?;
        log_manager
            .host
            .remove(log.dir.join(layout::ACCEPT_LOSS_FILE))
            .await?;
        log_manager.host.sync_dir(log.dir.clone()).await?;
        tracing::warn!(dir = ?log.dir, next_offset = segments.next_offset.0, "loss accepted: the log ends at its first damage");
    }
    if !expired.is_empty() {
        log.manifest().save(&*log_manager.host, &log.dir).await?;
    }
    for segment in expired {
        log_manager
            .remove_segment(&log, segment.base_offset)
            .await?;
    }
    Ok(log)
}

/// Finishes the swap that the manifest has committed, and drops any other. True if there was one.
async fn recover_swap(
    log_manager: &LogManager,
    dir: &Path,
    manifest: &Manifest,
    files: &[Entry],
) -> io::Result<bool> {
    let mut found = false;
    for (segment, revision) in files
        .iter()
        .filter_map(|file| layout::compacted_parts(&file.name))
    {
        let temp_path = layout::compacted(dir, segment, revision);
        if revision == manifest.segments.revision {
            log_manager
                .host
                .rename(temp_path, layout::segment(dir, segment))
                .await?;
        } else {
            log_manager.host.remove(temp_path).await?;
        }
        log_manager.host.sync_dir(dir.to_owned()).await?;
        found = true;
    }
    Ok(found)
}

/// Takes every valid batch after the manifest into the log's state.
async fn scan(
    log_manager: &LogManager,
    log: &Log,
    manifest: &mut Manifest,
    synced_position: Option<Position>,
    sizes: &Sizes,
) -> Result<(), ReadFailure> {
    let damage = |position: Position, cause| Damage {
        file: layout::segment(&log.dir, position.segment),
        byte: position.byte,
        cause,
    };
    for segment in &manifest.segments.all {
        let byte = sizes.get(&segment.base_offset).copied().unwrap_or(0);
        if byte < segment.size {
            return Err(damage(
                Position {
                    segment: segment.base_offset,
                    byte,
                },
                "the file is missing or too short",
            )
            .into());
        }
    }

    let now_ms = log_manager.host.now_ms();
    let mut stop = None;
    loop {
        let next = log.state.borrow().segments.end();
        let Position { segment, byte } = next.position;
        if let Some(&limit) = sizes.get(&segment).filter(|size| **size > byte) {
            let file = log_manager.segment_file(log, segment, false).await?;
            let mut scanner = Scanner {
                file,
                path: layout::segment(&log.dir, segment),
                observer: log.observer.clone(),
                next,
                limit,
            };
            // Most logs have nothing new, so the first read is small.
            let mut step = log_manager.options.chunk_bytes / 32;
            stop = loop {
                let _memory = log_manager.gather_memory.take(step).await;
                match scanner
                    .next_range(&log_manager.scratch, step.max(crate::io::BLOCK))
                    .await
                {
                    Ok(Some(range)) => range.batches().for_each(|(_, header, place)| {
                        log.state.borrow_mut().account(
                            &header,
                            now_ms,
                            log_manager.options.index_interval_bytes,
                        );
                        log.observer.appended(&header, &range.bytes[place], now_ms);
                    }),
                    Ok(None) => break None,
                    Err(ReadFailure::Damaged(damage)) => break Some(damage),
                    Err(failure) => return Err(failure),
                }
                step = log_manager.options.chunk_bytes;
            };
        }
        let mut state = log.state.borrow_mut();
        if state.segments.active().size == 0 || !sizes.contains_key(&state.segments.next_offset) {
            let end = state.segments.end();
            if Some(end.position) < synced_position {
                // The journal is about to go, and the manifest keeps the log offline after that.
                manifest.promised_offset = manifest.promised_offset.max(end.offset + 1);
            }
            if end.offset < manifest.promised_offset {
                return Err(stop
                    .unwrap_or_else(|| damage(end.position, "synced records are missing"))
                    .into());
            }
            return Ok(());
        }
        state.open_segment();
    }
}

/// Makes the files exactly what `segments` says, durably. Segments before `scanned_from` already
/// are.
async fn sync_files_to_list(
    log_manager: &LogManager,
    log: &Log,
    segments: &SegmentList,
    scanned_from: Offset,
    files: &[Entry],
    sizes: &Sizes,
) -> io::Result<()> {
    let host = &*log_manager.host;
    let first = segments.all[0].base_offset;
    let mut torn_files: Vec<_> = files
        .iter()
        .filter(|file| file.name.contains(layout::TORN_MARK))
        .map(|file| log.dir.join(&file.name))
        .collect();
    for base_offset in files
        .iter()
        .filter_map(|file| layout::base_offset(&file.name, ".idx"))
    {
        if base_offset < first {
            host.remove(layout::index(&log.dir, base_offset)).await?;
        }
    }
    for (&base_offset, &size) in sizes {
        let segment = segments.all[segments.locate(base_offset)];
        let is_kept = segment.base_offset == base_offset;
        if base_offset < first.max(scanned_from) && !is_kept {
            // Retention or the log cleaner had already dropped this segment.
            log_manager.remove_segment(log, base_offset).await?;
        } else if base_offset >= scanned_from {
            let len = if is_kept { segment.size } else { 0 };
            torn_files.extend(
                save_torn_tail(
                    log_manager,
                    log,
                    Position {
                        segment: base_offset,
                        byte: len,
                    },
                    size,
                )
                .await?,
            );
            if is_kept {
                truncate_and_sync(
                    &log_manager.segment_file(log, base_offset, false).await?,
                    len,
                )
                .await?;
            } else {
                log_manager.remove_segment(log, base_offset).await?;
                // If the file reappeared after a crash, the log could later grow into it.
                host.sync_dir(log.dir.clone()).await?;
            }
        }
    }
    for old in torn_files.iter().rev().skip(TORN_FILES_MAX) {
        host.remove(old.clone()).await?;
    }
    log_manager
        .files
        .borrow_mut()
        .close_before(log.state.borrow().serial, Offset::MAX);
    Ok(())
}

/// Copies what lies between `from` and `size` to a file of its own, unless it is all zeros.
async fn save_torn_tail(
    log_manager: &LogManager,
    log: &Log,
    from: Position,
    size: u64,
) -> io::Result<Option<PathBuf>> {
    let aside = layout::torn(&log.dir, from.segment, from.byte);
    let (mut byte, mut kept) = (from.byte, 0);
    while byte < size {
        let start = block_floor(byte);
        let len = log_manager
            .options
            .chunk_bytes
            .min((block_ceil(size) - start) as usize);
        let _memory = log_manager.gather_memory.take(len).await;
        let buffer = log_manager.scratch.borrow_mut().take_blocks(len);
        let read = log_manager
            .segment_file(log, from.segment, false)
            .await?
            .read(start, buffer)
            .await?;
        let bytes = read.get((byte - start) as usize..).unwrap_or_default();
        // Folding has no early exit, so it runs at the speed of memory.
        if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
            let used = bytes
                .iter()
                .rposition(|byte| *byte != 0)
                .map_or(0, |last| last + 1);
            log_manager
                .host
                .put(
                    aside.clone(),
                    Put::At(byte - from.byte),
                    bytes[..used].to_vec(),
                )
                .await?;
            kept = byte - from.byte + used as u64;
        }
        byte = start + len as u64;
    }
    if kept == 0 {
        return Ok(None);
    }
    let file = layout::segment(&log.dir, from.segment);
    tracing::warn!(?file, byte = from.byte, bytes = kept, kept_in = ?aside, "truncating a torn tail");
    Ok(Some(aside))
}
