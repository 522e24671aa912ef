//! Writes the records that the log cleaner keeps from a group of segments to one new segment.

use std::io;
use std::rc::Rc;

use super::offset_map::{Filtered, OffsetMap};
use super::{CleanerError, CleanerPass};
use crate::io::{BLOCK, File};
use crate::log::manifest::{NO_TIMESTAMP, Segment};
use crate::log::segment::index::{IndexEntry, Indexer};
use crate::log::write::flush::truncate_and_sync;
use crate::log::{LogManager, OffsetPosition, Position};
use crate::wire::Offset;
use crate::wire::batch::BatchHeader;

/// Syncing as it goes keeps each flush of the device short, and producers wait for those too.
const WRITES_PER_SYNC: u32 = 8;
/// The most that is written on a nearly full disk. It is enough to let the internal topics shrink.
const LOW_DISK_OUTPUT_BYTES_MAX: u64 = 4 << 20;

/// A new segment, synced under a temporary name.
pub(super) struct Rewritten {
    pub(super) segment: Segment,
    pub(super) next_offset: Offset,
    pub(super) index: Vec<IndexEntry>,
}

struct Writer<'a> {
    log_manager: &'a LogManager,
    file: Rc<dyn File>,
    done: Rewritten,
    indexer: Indexer,
    unwritten: Vec<u8>,
    writes: u32,
    /// Stands for the removed batches since the last kept one.
    gap: Option<BatchHeader>,
}

impl Writer<'_> {
    fn skip(&mut self, removed: &BatchHeader) {
        let span = |gap: &BatchHeader| i32::try_from(removed.last_offset() - gap.base_offset).ok();
        // A gap keeps to one leader epoch, so that the epochs can still be read from the log.
        match self
            .gap
            .as_mut()
            .filter(|gap| gap.leader_epoch == removed.leader_epoch)
            .and_then(|gap| Some((span(gap)?, gap)))
        {
            Some((span, gap)) => gap.last_offset_delta = span,
            None => {
                self.close_gap();
                let BatchHeader {
                    base_offset,
                    leader_epoch,
                    last_offset_delta,
                    ..
                } = *removed;
                self.gap = Some(BatchHeader {
                    base_offset,
                    leader_epoch,
                    last_offset_delta,
                    ..BatchHeader::EMPTY
                });
            }
        }
    }

    fn close_gap(&mut self) {
        if let Some(gap) = self.gap.take() {
            self.keep(&gap.without_records());
        }
    }

    fn keep(&mut self, batch: &[u8]) {
        self.close_gap();
        let header = BatchHeader::parse(batch).expect("the batch was checked or built here");
        let Rewritten {
            segment,
            next_offset,
            index,
        } = &mut self.done;
        assert_eq!(header.base_offset, *next_offset, "offsets stay contiguous");
        let start = OffsetPosition {
            position: Position {
                segment: segment.base_offset,
                byte: segment.size,
            },
            offset: *next_offset,
        };
        index.extend(self.indexer.visit(
            start,
            segment.max_timestamp,
            self.log_manager.options.index_interval_bytes,
        ));
        segment.size += batch.len() as u64;
        segment.max_timestamp = segment.max_timestamp.max(header.max_timestamp);
        *next_offset = header.next_offset();
        self.unwritten.extend_from_slice(batch);
    }

    /// Writes the whole steps that are ready, or with `all` everything. Returns how much that was.
    async fn write(&mut self, all: bool) -> io::Result<usize> {
        let step = self.log_manager.options.compaction_io_bytes;
        let mut position = self.done.segment.size - self.unwritten.len() as u64;
        let len = if all {
            self.unwritten.len()
        } else {
            self.unwritten.len() / step * step
        };
        for bytes in self.unwritten[..len].chunks(step) {
            if position > LOW_DISK_OUTPUT_BYTES_MAX
                && self.log_manager.host.spare_bytes() < LOW_DISK_OUTPUT_BYTES_MAX
            {
                return Err(io::ErrorKind::StorageFull.into());
            }
            let mut blocks = self
                .log_manager
                .scratch
                .borrow_mut()
                .take_blocks(bytes.len().next_multiple_of(BLOCK));
            blocks[..bytes.len()].copy_from_slice(bytes);
            blocks[bytes.len()..].fill(0);
            self.file
                .clone()
                .write(position, vec![blocks.freeze()], false)
                .await?;
            position += bytes.len() as u64;
            self.writes += 1;
            if self.writes.is_multiple_of(WRITES_PER_SYNC) {
                self.file.clone().sync().await?;
            }
        }
        self.unwritten.drain(..len);
        Ok(len)
    }
}

impl CleanerPass<'_> {
    /// `None` if the result would be the one segment that is there already.
    pub(super) async fn rewrite(
        &mut self,
        group: &[Segment],
        offset_map: &mut OffsetMap,
        file: Rc<dyn File>,
    ) -> Result<Option<Rewritten>, CleanerError> {
        let last_append_ms = group
            .iter()
            .map(|segment| segment.last_append_ms)
            .fold(0, i64::max);
        let segment = Segment {
            size: 0,
            max_timestamp: NO_TIMESTAMP,
            last_append_ms,
            ..group[0]
        };
        let mut writer = Writer {
            log_manager: self.log_manager,
            file,
            done: Rewritten {
                segment,
                next_offset: segment.base_offset,
                index: Vec::new(),
            },
            indexer: Indexer::after(0),
            unwritten: Vec::new(),
            writes: 0,
            gap: None,
        };
        let mut is_changed = group.len() > 1;
        for segment in group {
            let mut reader = self.read(segment).await?;
            while let Some((header, batch)) = self.next_batch(&mut reader).await? {
                let filtered = match self.aborted.owner_of(&header) {
                    Some(_) => Filtered::Emptied,
                    None => offset_map.filter(&header, &batch)?,
                };
                match filtered {
                    Filtered::Unchanged => writer.keep(&batch),
                    Filtered::Rewritten(batch) => {
                        is_changed = true;
                        writer.keep(&batch);
                    }
                    Filtered::Emptied => {
                        is_changed |= header.record_count > 0;
                        if self.log.observer.needs_header(&header) {
                            writer.keep(&header.without_records());
                        } else {
                            writer.skip(&header);
                        }
                    }
                }
                self.bytes_since_pause += writer.write(false).await?;
            }
        }
        writer.close_gap();
        if !is_changed && writer.done.segment.size == group[0].size {
            return Ok(None);
        }
        writer.write(true).await?;
        truncate_and_sync(&writer.file, writer.done.segment.size).await?;
        Ok(Some(writer.done))
    }
}
