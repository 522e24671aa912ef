//! One shard's logs on disk and in memory.
//!
//! An append goes into the tail cache at once. It becomes *durable* by one of
//! two routes: the shard's journal, or a direct write to its segment. Only the
//! contiguous durable prefix is reported. Segments catch up on journalled bytes
//! later, and a checkpoint then frees the journal. `docs/storage-format.md`
//! has the formats and the rules that recovery relies on.

mod checkpoint;
mod compact;
mod create;
pub(crate) mod fuzz;
mod handoff;
mod journal;
pub(crate) mod layout;
mod manager;
mod manifest;
pub(crate) mod offline;
mod read;
mod recovery;
pub(crate) mod remote;
mod remove;
mod retention;
mod segment;
mod state;
pub(crate) mod superblock;
mod truncate;
mod write;

use std::io;
use std::time::Duration;

pub(crate) use checkpoint::CheckpointRequest;
pub(crate) use compact::{CleanerConfig, CleanerLimits};
pub(crate) use handoff::LogHandoff;
#[cfg(test)]
pub(crate) use journal::format::WriteHeader;
pub(crate) use journal::group::{OtherShards, SharedEntries, SharedLogState};
pub(crate) use manager::LogManager;
pub(crate) use read::{ReadLimits, Records};
pub(crate) use recovery::{Assigned, Recovery, check_journals};
pub(crate) use segment::aborts::{AbortedSet, AbortedTxn, FindAborted};
pub(crate) use state::{Log, Observer, Policy};

use crate::codec::codec;
use crate::wire::{Offset, Uuid};

/// The most that a new batch may hold. Compaction can then rewrite it even if it no longer compresses.
pub(crate) const DECOMPRESSED_BYTES_MAX: usize = 96 << 20;
/// For reading a stored batch, which a node with more memory may have accepted.
pub(crate) const STORED_DECOMPRESSED_BYTES_MAX: usize = 4 * DECOMPRESSED_BYTES_MAX;
/// No batch is larger, so recovery never believes a length above it.
pub(crate) const BATCH_BYTES_MAX: usize = 100 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LogId {
    pub(crate) topic: Uuid,
    pub(crate) partition: i32,
}

codec! { struct LogId { topic, partition } }

/// A byte of a log: the segment, named by its base offset, and the position in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    segment: Offset,
    byte: u64,
}

/// A boundary between batches: where the next one starts, and its first offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct OffsetPosition {
    position: Position,
    offset: Offset,
}

impl OffsetPosition {
    fn start_of(segment: Offset) -> Self {
        Self {
            position: Position { segment, byte: 0 },
            offset: segment,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LogError {
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the partition is offline; the broker's log says why")]
    Offline,
    #[error("the partition was deleted")]
    Removed,
    #[error("the partition is being truncated or closed")]
    Busy,
}

/// Why stored bytes could not be used.
#[derive(Debug, thiserror::Error)]
enum ReadFailure {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Damaged(#[from] segment::scan::Damage),
}

/// The sizes that bound one shard's storage.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) chunk_bytes: usize,
    pub(crate) tail_cache_bytes: usize,
    /// The most that the tail cache keeps of data already on disk, while no reader lags.
    pub(crate) recent_bytes: usize,
    pub(crate) cold_cache_bytes: usize,
    /// For gathering small batches into segment writes.
    pub(crate) gather_bytes: usize,
    /// A batch this large is placed so that it can be written from the tail cache without a copy.
    pub(crate) in_place_bytes_min: usize,
    /// A log with this much not yet in its segment writes it; one write takes up to four times as much.
    pub(crate) segment_write_bytes: usize,
    pub(crate) segment_write_depth: usize,
    /// The least time between the starts of two writes.
    pub(crate) journal_linger: Duration,
    pub(crate) journal_bytes: u64,
    pub(crate) journal_bypass_bytes: usize,
    /// A shard with at most this much to write lets another shard's write take it along.
    pub(crate) journal_share_bytes: usize,
    /// The least that a journal write takes if it begins while another is in flight.
    pub(crate) journal_overlap_bytes_min: usize,
    pub(crate) read_ahead_bytes: usize,
    /// The size of the log cleaner's reads and writes.
    pub(crate) compaction_io_bytes: usize,
    pub(crate) index_interval_bytes: u64,
    pub(crate) open_files_max: usize,
    /// Bounds what recovery has to read.
    pub(crate) checkpoint_bytes: u64,
    pub(crate) checkpoint_interval: Duration,
    /// A checkpoint with this many logs to sync syncs their filesystem instead.
    pub(crate) sync_filesystem_logs_min: usize,
    /// A checkpoint file this large is appended to, not replaced every time.
    pub(crate) incremental_checkpoint_bytes_min: usize,
}
