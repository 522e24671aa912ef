//! The log cleaner (log compaction): keeps the last record of each key in a log's closed segments.
//!
//! A pass builds an offset map of the dirty records, as many as fit in memory, then rewrites the
//! segments up to there and swaps each one in. It works in short slices, and pauses between them
//! while clients are active.
//!
//! Offsets stay contiguous on disk: one empty batch stands for each run of
//! removed ones. So reading and recovery check a compacted log like any other.

pub(super) mod offset_map;
mod plan;
mod rewrite;
mod swap;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use self::offset_map::OffsetMap;
use self::plan::Plan;
use super::manifest::Segment;
use super::segment::scan::Scanner;
use super::{AbortedSet, FindAborted, Log, LogError, LogManager, OffsetPosition};
use crate::config::Settings;
use crate::io::{Permit, Slice};
use crate::metrics::{self, Counter};
use crate::wire::Offset;
use crate::wire::batch::{BatchError, BatchHeader, Compression};

/// The work between two pauses: well under a millisecond, unless one batch is more.
const SLICE_BYTES: usize = 32 << 10;
/// A compressed byte is taken to cost this many plain ones.
const COMPRESSED_COST: usize = 8;

/// A topic's compaction settings, and the shard's limits on the log cleaner.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CleanerConfig {
    pub(crate) delete_retention_ms: i64,
    pub(crate) lag_min_ms: i64,
    pub(crate) lag_max_ms: i64,
    pub(crate) dirty_ratio_min: f64,
    /// Records from here on are not committed, or may yet be aborted, and so replace nothing.
    pub(crate) end_offset: Offset,
    /// Tombstones and markers from here on stay, however old: another replica may still need them.
    pub(crate) tombstones_end: Offset,
    pub(crate) limits: CleanerLimits,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CleanerLimits {
    /// The pause between slices of work while clients are active.
    pub(crate) pause_while_busy: Duration,
    pub(crate) bytes_per_second: Option<u64>,
}

impl CleanerLimits {
    pub(crate) fn of(settings: &Settings, shards: usize) -> Self {
        Self {
            pause_while_busy: settings.cleaner_rest,
            bytes_per_second: settings
                .cleaner_bytes_per_second
                .map(|rate| rate / shards as u64),
        }
    }

    /// After a slice of work on `bytes`.
    pub(super) fn pause(self, bytes: usize, is_busy: bool) -> Duration {
        let throttle = self
            .bytes_per_second
            .map(|rate| Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64));
        (self.pause_while_busy * u32::from(is_busy)).max(throttle.unwrap_or_default())
    }
}

/// Why a pass ended early. The log is intact in every case.
#[derive(Debug, thiserror::Error)]
enum CleanerError {
    /// Retention or truncation changed the log meanwhile, or it was closed or stopped.
    #[error(transparent)]
    LogChanged(#[from] LogError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a batch cannot be read: {0}")]
    Batch(#[from] BatchError),
}

struct CleanerPass<'a> {
    log_manager: &'a Rc<LogManager>,
    log: &'a Rc<Log>,
    config: CleanerConfig,
    find_aborted: FindAborted<'a>,
    /// The aborted transactions among the batches last read.
    aborted: AbortedSet,
    /// Differs from the log's once anything else has rewritten its files.
    serial: u64,
    bytes_since_pause: usize,
    work_since_pause: usize,
}

impl LogManager {
    /// Closes the active segment if it has a record older than `age_ms`. Returns where the active one then starts.
    pub(crate) fn roll_if_older(self: &Rc<Self>, log: &Rc<Log>, age_ms: i64) -> Offset {
        let active = || *log.state.borrow().segments.active();
        if active().size > 0
            && self.host.now_ms() - active().first_append_ms > age_ms
            && self.check_writable(log).is_ok()
        {
            self.roll(log);
        }
        active().base_offset
    }

    /// Runs one pass if the log is due for it. True if another may be due at once. If it had to wait
    /// for memory, it runs none and leaves that in `map_memory`: call it again, with a new `config`.
    pub(crate) async fn compact<'a>(
        self: &'a Rc<Self>,
        log: &'a Rc<Log>,
        config: CleanerConfig,
        map_memory: &mut Permit,
        find_aborted: FindAborted<'a>,
    ) -> bool {
        let (budget, waited_for) = (map_memory.budget().clone(), map_memory.split_off());
        if self.check_writable(log).is_err() {
            return false;
        }
        let now_ms = self.host.now_ms();
        self.roll_if_older(log, config.lag_max_ms);
        let (serial, plan) = {
            let state = log.state.borrow();
            let limit = config.end_offset.min(state.synced.position.segment);
            let is_held = state.tombstones_held_from == Some(config.tombstones_end);
            let plan = Plan::new(&state.segments, limit, &config, now_ms);
            (state.serial, plan.filter(|plan| plan.is_dirty || !is_held))
        };
        let Some(plan) = plan else { return false };
        let map_bytes =
            offset_map::bytes_for((plan.end_offset - plan.first_dirty_offset).max(1) as usize);
        let memory = Some(waited_for).filter(|it| it.amount() > 0);
        let Some(memory) = memory.or_else(|| budget.try_take(map_bytes)) else {
            // Each pass rewrites the log, so waiting for a large map is cheaper than using a small
            // one.
            *map_memory = budget.take(map_bytes).await;
            return true;
        };
        let first_dirty_offset = plan.first_dirty_offset;
        let mut pass = CleanerPass {
            log_manager: self,
            log,
            config,
            find_aborted,
            aborted: AbortedSet::default(),
            serial,
            bytes_since_pause: 0,
            work_since_pause: 0,
        };
        match pass.run(plan, memory.amount(), now_ms).await {
            Ok(()) => return log.state.borrow().segments.compacted_until > first_dirty_offset,
            Err(CleanerError::LogChanged(_)) => {}
            Err(cause) => {
                tracing::warn!(dir = ?log.dir, %cause, "the log cleaner failed and will retry")
            }
        }
        false
    }
}

impl CleanerPass<'_> {
    async fn run(&mut self, plan: Plan, map_bytes: usize, now_ms: i64) -> Result<(), CleanerError> {
        let mut offset_map = OffsetMap::new(
            &self.config,
            plan.first_dirty_offset..plan.end_offset,
            map_bytes,
            now_ms,
        );
        for segment in plan.dirty_segments() {
            let mut reader = self.read(segment).await?;
            while !offset_map.is_full()
                && let Some((header, batch)) = self.next_batch(&mut reader).await?
            {
                if self.aborted.owner_of(&header).is_none() {
                    offset_map.add_keys(&header, &batch)?;
                }
            }
        }
        let segment_bytes = self.log.state.borrow().policy.segment_bytes;
        for group in plan.groups(offset_map.mapped_until(), segment_bytes) {
            self.replace(group, &mut offset_map).await?;
        }
        self.check_log_unchanged()?;
        let state = &mut *self.log.state.borrow_mut();
        state.tombstones_held_from = offset_map.tombstones_held_from();
        let segments = &mut state.segments;
        // Tombstones in segments that this pass left alone keep their delete horizon.
        let unvisited = segments
            .tombstones_due_ms
            .filter(|_| offset_map.mapped_until() < segments.compacted_until);
        segments.tombstones_due_ms = offset_map
            .tombstones_due_ms()
            .into_iter()
            .chain(unvisited)
            .min();
        segments.compacted_until = segments.compacted_until.max(offset_map.mapped_until());
        // The next checkpoint stores this. Should it be lost, the pass is only repeated.
        self.log_manager.count_towards_checkpoint(1);
        metrics::add(Counter::Compactions, 1);
        Ok(())
    }

    fn check_log_unchanged(&self) -> Result<(), LogError> {
        self.log_manager.check_writable(self.log)?;
        if self.log.state.borrow().serial == self.serial {
            Ok(())
        } else {
            Err(LogError::Busy)
        }
    }

    async fn read(&self, segment: &Segment) -> Result<SegmentReader, LogError> {
        let scanner = self
            .log_manager
            .scanner(self.log, OffsetPosition::start_of(segment.base_offset))
            .await;
        let scanner =
            self.log_manager
                .check_read(self.log, self.serial, segment.base_offset, scanner)?;
        Ok(SegmentReader {
            scanner,
            unread: None,
        })
    }

    async fn next_batch(
        &mut self,
        reader: &mut SegmentReader,
    ) -> Result<Option<(BatchHeader, Slice)>, CleanerError> {
        self.pause_if_due().await;
        let unread = match reader.unread.take().filter(|unread| !unread.is_empty()) {
            Some(unread) => unread,
            None => {
                self.check_log_unchanged()?;
                let segment = reader.scanner.next.position.segment;
                let range = reader
                    .scanner
                    .next_range(
                        &self.log_manager.scratch,
                        self.log_manager.options.compaction_io_bytes,
                    )
                    .await;
                let Some(range) =
                    self.log_manager
                        .check_read(self.log, self.serial, segment, range)?
                else {
                    return Ok(None);
                };
                self.aborted = (self.find_aborted)(range.start.offset..range.end.offset).await?;
                range.bytes
            }
        };
        let header = BatchHeader::parse(&unread)?;
        reader.unread = Some(unread.slice(header.size..unread.len()));
        let is_plain = header.compression()? == Compression::None;
        self.bytes_since_pause += header.size;
        self.work_since_pause += header.size * if is_plain { 1 } else { COMPRESSED_COST };
        Ok(Some((header, unread.slice(0..header.size))))
    }

    async fn pause_if_due(&mut self) {
        if self.work_since_pause >= SLICE_BYTES {
            self.work_since_pause = 0;
            let bytes = std::mem::take(&mut self.bytes_since_pause);
            let pause = self.config.limits.pause(bytes, self.log_manager.is_busy());
            self.log_manager.host.sleep(pause).await;
        }
    }
}

struct SegmentReader {
    scanner: Scanner,
    /// Whole batches that are read and checked.
    unread: Option<Slice>,
}
