//! Reads back the intact writes of a journal, and notes the synced ones that are not.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::format::{FileHeader, WriteHeader};
use super::{Cursor, RING_START, write_bytes_max};
use crate::io::{Arena, BLOCK, File, Host, Slice, block_floor};

/// After a bad block, this many largest writes' worth of blocks are tried for a later write.
const SEARCH_WRITES: u64 = 4;

pub(in crate::log) const DATA_LOSS_WARNING: &str =
    "It may hold acknowledged records of any partition";

/// Sequence numbers that were passed over, and where the first should have been.
struct Gap {
    sequences: std::ops::Range<u64>,
    byte: u64,
}

pub(in crate::log) struct Reader {
    file: Rc<dyn File>,
    pub(in crate::log) header: FileHeader,
    arena: RefCell<Arena>,
    /// Bytes of the file from `buffer_start` on.
    buffer: Slice,
    buffer_start: u64,
    ring_end: u64,
    byte: u64,
    bytes_left: u64,
    /// `None` without a checkpoint: every block is then tried, in any order.
    next_sequence: Option<u64>,
    synced: u64,
    gaps: Vec<Gap>,
    /// How many writes were missing when one first showed that a missing write had been synced.
    missing_at_damage: Option<u64>,
}

impl Reader {
    /// `None` for a journal that was never started.
    pub(in crate::log) async fn open(host: &dyn Host, path: PathBuf) -> io::Result<Option<Self>> {
        Self::over(host.open(path.clone(), false).await?, path).await
    }

    pub(in crate::log) async fn over(
        file: Rc<dyn File>,
        path: PathBuf,
    ) -> io::Result<Option<Self>> {
        let mut arena = Arena::new(BLOCK, 0);
        let buffer = file.clone().read(0, arena.take_blocks(BLOCK)).await?;
        if file.size()? <= RING_START {
            return Ok(None);
        }
        let header = FileHeader::decode(&buffer).map_err(|cause| damaged(&path, 0, cause.0))?;
        let ring_end = block_floor(file.size()?).min(RING_START + header.ring_bytes);
        Ok(Some(Self {
            file,
            arena: RefCell::new(Arena::new(2 * write_bytes_max(header.ring_bytes), 0)),
            header,
            buffer,
            buffer_start: 0,
            ring_end,
            byte: RING_START,
            bytes_left: ring_end - RING_START,
            next_sequence: None,
            synced: 0,
            gaps: Vec::new(),
            missing_at_damage: None,
        }))
    }

    /// Starts where the header says. In format 1, only the checkpoint does.
    pub(in crate::log) fn skip_checkpointed(&mut self, by_nonce: &BTreeMap<u64, Cursor>) {
        let own = (self.header.start_count > 0).then_some(self.header.replay_from);
        if let Some(cursor) = own.or(by_nonce.get(&self.header.nonce).copied()) {
            self.start_at(cursor);
        }
    }

    pub(in crate::log) fn start_at(&mut self, cursor: Cursor) {
        self.byte = RING_START + cursor.distance % self.header.ring_bytes;
        self.next_sequence = Some(cursor.sequence);
    }

    /// The entries of the next intact write.
    pub(in crate::log) async fn next(&mut self) -> io::Result<Option<Slice>> {
        let len_max = write_bytes_max(self.header.ring_bytes);
        let expected_at = self.byte;
        let mut searched = 0;
        while self.bytes_left > 0
            && (self.next_sequence.is_none() || searched < SEARCH_WRITES * len_max as u64)
        {
            if self.byte >= self.ring_end {
                self.byte = RING_START;
            }
            let header = WriteHeader::peek(&self.bytes(BLOCK).await?).filter(|header| {
                header.nonce == self.header.nonce
                    && header.len <= len_max
                    && (self.next_sequence.unwrap_or(0)..u64::MAX).contains(&header.sequence)
            });
            if let Some(header) = header {
                let write = self.bytes(header.len).await?;
                if let Some(entries) = header.entries(&write) {
                    if let Some(expected) = self.next_sequence {
                        self.next_sequence = Some(header.sequence + 1);
                        self.synced = self.synced.max(header.synced);
                        if expected < header.sequence {
                            self.gaps.push(Gap {
                                sequences: expected..header.sequence,
                                byte: expected_at,
                            });
                        }
                        self.note_damage();
                    }
                    self.skip(header.len.next_multiple_of(BLOCK) as u64);
                    return Ok(Some(write.slice(header.len - entries.len()..header.len)));
                }
            }
            self.skip(BLOCK as u64);
            searched += BLOCK as u64;
        }
        Ok(None)
    }

    /// Whether the last write read may name the logs in the first missing one. Two writes are in
    /// flight at most, so one of the next two does.
    pub(in crate::log) fn follows_gap(&self) -> bool {
        (self.gaps.first()).is_some_and(|gap| self.next_sequence() - gap.sequences.end <= 2)
    }

    fn note_damage(&mut self) {
        let is_damaged = (self.gaps.first()).is_some_and(|gap| gap.sequences.start < self.synced);
        if is_damaged && self.missing_at_damage.is_none() {
            let lengths = self
                .gaps
                .iter()
                .map(|gap| gap.sequences.end - gap.sequences.start);
            self.missing_at_damage = Some(lengths.sum());
        }
    }

    /// If a synced write was missing: how many writes count as lost, and where the first was. A
    /// torn write counts if it may have named the logs in a synced one. Call after the last write.
    pub(in crate::log) fn damage(&self) -> Option<(u64, u64)> {
        let synced_in = |gap: &Gap| {
            gap.sequences
                .end
                .min(self.synced)
                .saturating_sub(gap.sequences.start)
        };
        let count = self
            .missing_at_damage?
            .max(self.gaps.iter().map(synced_in).sum());
        Some((count, self.gaps[0].byte))
    }

    /// The sequence number of the write after the last one read.
    pub(in crate::log) fn next_sequence(&self) -> u64 {
        self.next_sequence.unwrap_or(0)
    }

    fn skip(&mut self, bytes: u64) {
        self.byte += bytes;
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
    }

    /// Up to `len` bytes from the current position.
    async fn bytes(&mut self, len: usize) -> io::Result<Slice> {
        if self.byte < self.buffer_start
            || self.byte + len as u64 > self.buffer_start + self.buffer.len() as u64
        {
            let buffer = self
                .arena
                .borrow_mut()
                .take_blocks(2 * write_bytes_max(self.header.ring_bytes));
            self.buffer = self.file.clone().read(self.byte, buffer).await?;
            self.buffer_start = self.byte;
        }
        let start = (self.byte - self.buffer_start) as usize;
        Ok(self.buffer.slice(start..self.buffer.len().min(start + len)))
    }
}

pub(in crate::log) fn damaged(path: &std::path::Path, byte: u64, cause: &str) -> io::Error {
    let fault = format!("{path:?} is damaged at byte {byte}: {cause}. {DATA_LOSS_WARNING}");
    io::Error::new(io::ErrorKind::InvalidData, fault)
}
