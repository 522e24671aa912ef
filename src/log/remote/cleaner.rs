//! Compaction of a remote log. A pass reads all of it, and writes what stays to new objects.

use std::ops::Range;
use std::rc::Rc;

use super::{Extent, ExtentWriter, Index, RemoteError, RemoteLog, Upload};
use crate::io::{Budget, Permit};
use crate::log::compact::offset_map::{self, Filtered, OffsetMap};
use crate::log::{AbortedTxn, CleanerConfig, LogId, LogManager, ReadLimits};
use crate::metrics::{self, Counter};
use crate::wire::Offset;
use crate::wire::batch::{BatchError, BatchHeader, Compression};

/// The work between two pauses.
const SLICE_BYTES: usize = 32 << 10;
/// A compressed byte is taken to cost this many plain ones.
const COMPRESSED_COST: usize = 8;

/// The result of a pass, which is yet to be committed.
pub(crate) struct Cleaned {
    pub(crate) generation: u64,
    pub(crate) extents: Vec<Extent>,
    pub(crate) compacted_until: Offset,
    pub(crate) tombstones_due_ms: Option<i64>,
}

/// The offsets whose keys a pass maps, if one is due. They may be none, if only tombstones are.
fn plan(
    index: &Index,
    log: &RemoteLog,
    config: &CleanerConfig,
    now_ms: i64,
) -> Option<Range<Offset>> {
    let first_dirty = log.compacted_until.max(log.start);
    let is_old_enough =
        |it: &Extent| config.lag_min_ms == 0 || now_ms - it.newest_ms() >= config.lag_min_ms;
    let dirty = Vec::from_iter(
        Index::within(&index.0, &(first_dirty..config.end_offset))
            .0
            .into_iter()
            .take_while(is_old_enough),
    );
    let dirty_bytes: u64 = dirty.iter().map(|it| it.bytes).sum();
    let clean_bytes = Index::within(&index.0, &(log.start..first_dirty)).bytes();
    let is_dirty = dirty.first().is_some_and(|it| {
        now_ms - it.first_ms > config.lag_max_ms
            || dirty_bytes as f64 >= config.dirty_ratio_min * (clean_bytes + dirty_bytes) as f64
    });
    let has_old_tombstones = log.tombstones_due_ms.is_some_and(|due| due <= now_ms);
    (is_dirty || has_old_tombstones)
        .then(|| first_dirty..dirty.last().map_or(first_dirty, |it| it.end))
}

fn unreadable(cause: BatchError) -> RemoteError {
    RemoteError::Damaged(format!("a batch in the object store cannot be compacted: {cause}").into())
}

impl LogManager {
    /// Visits the batches in `offsets`, each with its transaction if that was aborted, while `visit` returns true.
    async fn scan_remote(
        &self,
        (id, log, config): (LogId, &RemoteLog, &CleanerConfig),
        mut offsets: Range<Offset>,
        mut visit: impl AsyncFnMut(&BatchHeader, &[u8], Option<AbortedTxn>) -> Result<bool, RemoteError>,
    ) -> Result<(), RemoteError> {
        let (limits, mut work) = (
            ReadLimits {
                end_offset: log.end,
                bytes_max: usize::MAX,
                at_least_one: true,
            },
            0,
        );
        while !offsets.is_empty() {
            let (records, aborted) = self.remote.read(id, log, offsets.start, limits).await?;
            let mut rest = records.slices.first().map_or(&[][..], |it| &it[..]);
            while let Ok(header) = BatchHeader::parse(rest) {
                let batch;
                (batch, rest) = rest.split_at(header.size);
                if header.base_offset >= offsets.end
                    || !visit(&header, batch, aborted.owner_of(&header)).await?
                {
                    return Ok(());
                }
                work += header.size
                    * if header.compression().is_ok_and(|it| it == Compression::None) {
                        1
                    } else {
                        COMPRESSED_COST
                    };
                if work >= SLICE_BYTES {
                    self.host
                        .sleep(
                            config
                                .limits
                                .pause(std::mem::take(&mut work), self.is_busy()),
                        )
                        .await;
                }
            }
            offsets.start = Some(records.next_offset)
                .filter(|it| *it > offsets.start)
                .ok_or(crate::log::LogError::Busy)?;
        }
        Ok(())
    }

    /// Runs one pass if `log` is due for it. `began` is called first.
    pub(crate) async fn compact_remote(
        &self,
        id: LogId,
        log: &RemoteLog,
        config: CleanerConfig,
        map_memory: &Rc<Budget>,
        began: impl FnOnce(),
    ) -> Result<Option<Cleaned>, RemoteError> {
        let ((index, _), now_ms) = (self.remote.index(id, log).await?, self.host.now_ms());
        let Some(dirty) = plan(&index, log, &config, now_ms) else {
            return Ok(None);
        };
        began();
        let memory: Permit = map_memory
            .take(offset_map::bytes_for(
                (dirty.end - dirty.start).max(1) as usize
            ))
            .await;
        let (mut map, source) = (
            OffsetMap::new(&config, dirty.clone(), memory.amount(), now_ms),
            (id, log, &config),
        );
        let add_keys = async |header: &BatchHeader, batch: &[u8], aborted: Option<_>| {
            if aborted.is_none() {
                map.add_keys(header, batch).map_err(unreadable)?;
            }
            Ok(!map.is_full())
        };
        self.scan_remote(source, dirty, add_keys).await?;

        let mut upload = Upload::new(&self.remote);
        let (mut writer, mut gap) = (
            ExtentWriter::new(&mut upload, id, log.start, log.bytes),
            None::<BatchHeader>,
        );
        let rewrite = async |header: &BatchHeader, batch: &[u8], aborted: Option<_>| {
            let filtered = match aborted {
                // A restore point may end anywhere from here on.
                _ if header.base_offset >= map.mapped_until() => Filtered::Unchanged,
                Some(_) => Filtered::Emptied,
                None => map.filter(header, batch).map_err(unreadable)?,
            };
            let kept = match &filtered {
                Filtered::Unchanged => Some(batch),
                Filtered::Rewritten(batch) => Some(&batch[..]),
                Filtered::Emptied => None,
            };
            if let Some(open) = &mut gap
                && kept.is_none()
                && let Ok(span) = i32::try_from(header.last_offset() - open.base_offset)
                && open.leader_epoch == header.leader_epoch
            {
                open.last_offset_delta = span;
                return Ok(true);
            }
            if let Some(gap) = gap.take() {
                writer.push(&gap, &gap.without_records(), None).await?;
            }
            let BatchHeader {
                base_offset,
                leader_epoch,
                last_offset_delta,
                ..
            } = *header;
            match kept {
                Some(batch) => {
                    writer
                        .push(
                            &BatchHeader::parse(batch).map_err(unreadable)?,
                            batch,
                            aborted,
                        )
                        .await?
                }
                None => {
                    gap = Some(BatchHeader {
                        base_offset,
                        leader_epoch,
                        last_offset_delta,
                        ..BatchHeader::EMPTY
                    })
                }
            }
            Ok(true)
        };
        self.scan_remote(source, log.start..log.end, rewrite)
            .await?;
        if let Some(gap) = gap {
            writer.push(&gap, &gap.without_records(), None).await?;
        }
        let (extents, generation) = (writer.finish(false).await?, upload.generation);
        upload.finish().await?;
        metrics::add(Counter::Compactions, 1);
        Ok(Some(Cleaned {
            generation,
            extents,
            compacted_until: map.mapped_until(),
            tombstones_due_ms: map.tombstones_due_ms(),
        }))
    }
}
