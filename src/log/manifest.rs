//! A log's state at a point up to which its segments are synced. Recovery
//! starts from the newest one, in the partition's directory or in a checkpoint.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;

use bytes::{Buf, BufMut};

use super::{LogId, OffsetPosition, Position, layout};
use crate::codec::encoding::{self, Malformed};
use crate::io::{Host, replace_file};
use crate::wire::Offset;

const MAGIC: [u8; 4] = *b"RMmf";
pub(super) const NO_TIMESTAMP: i64 = -1;
/// A new generation is in the manifest before it is in any journal.
pub(super) const OLDER_THAN_THE_JOURNAL: Malformed = Malformed("it is older than the journal");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    pub(super) base_offset: Offset,
    pub(super) size: u64,
    pub(super) max_timestamp: i64,
    /// By the broker's clock; meaningless while the segment is empty.
    pub(super) first_append_ms: i64,
    pub(super) last_append_ms: i64,
}

impl Segment {
    /// The newest record's time, or the last append's where records have none.
    pub(super) fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 {
            self.max_timestamp
        } else {
            self.last_append_ms
        }
    }

    pub(super) fn empty(base_offset: Offset) -> Self {
        Self {
            base_offset,
            size: 0,
            max_timestamp: NO_TIMESTAMP,
            first_append_ms: 0,
            last_append_ms: 0,
        }
    }
}

/// Which segments a log has, and the offsets that they hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SegmentList {
    pub(super) start_offset: Offset,
    pub(super) next_offset: Offset,
    /// Never empty. The last is the active one, and only it may have size zero and no file.
    pub(super) all: VecDeque<Segment>,
    /// Rises each time compaction replaces segments.
    pub(super) revision: u64,
    /// Below this offset each key has one record at most.
    pub(super) compacted_until: Offset,
    /// When the first compacted tombstone may be deleted.
    pub(super) tombstones_due_ms: Option<i64>,
}

impl SegmentList {
    pub(super) fn empty(offset: Offset) -> Self {
        Self {
            start_offset: offset,
            next_offset: offset,
            all: [Segment::empty(offset)].into(),
            revision: 0,
            compacted_until: Offset::ZERO,
            tombstones_due_ms: None,
        }
    }

    pub(super) fn active(&self) -> &Segment {
        self.all.back().expect("a log has a segment")
    }

    pub(super) fn active_mut(&mut self) -> &mut Segment {
        self.all.back_mut().expect("a log has a segment")
    }

    pub(super) fn end(&self) -> OffsetPosition {
        let active = self.active();
        OffsetPosition {
            position: Position {
                segment: active.base_offset,
                byte: active.size,
            },
            offset: self.next_offset,
        }
    }

    /// The index of the segment that holds `offset`, or of the nearest one.
    pub(super) fn locate(&self, offset: Offset) -> usize {
        self.all
            .partition_point(|segment| segment.base_offset <= offset)
            .saturating_sub(1)
    }

    /// Advances the log start offset, and returns the segments that now lie wholly before it.
    pub(super) fn increment_log_start_offset(&mut self, offset: Offset) -> Vec<Segment> {
        self.start_offset = self.start_offset.max(offset.min(self.next_offset));
        self.all.drain(..self.locate(self.start_offset)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Manifest {
    pub(super) id: LogId,
    /// Rises with each truncation; journal entries of another generation are ignored.
    pub(super) generation: u32,
    pub(super) segments: SegmentList,
    /// Records below this were synced. Above the end of `segments` only for a damaged log.
    pub(super) promised_offset: Offset,
    /// The state of the log's observer.
    pub(super) observed: Vec<u8>,
    /// From a checkpoint that is newer than `observed`. It is not stored with the manifest.
    pub(super) high_watermark: Offset,
}

pub(super) fn put_id(out: &mut impl BufMut, id: LogId, generation: u32) {
    out.put_slice(&id.topic.0);
    out.put_i32(id.partition);
    out.put_u32(generation);
}

pub(super) fn get_id(input: &mut &[u8]) -> Result<(LogId, u32), Malformed> {
    let id = LogId {
        topic: encoding::get_uuid(input)?,
        partition: input.try_get_i32()?,
    };
    Ok((id, input.try_get_u32()?))
}

impl Manifest {
    pub(super) fn empty(id: LogId, offset: Offset) -> Self {
        Self {
            id,
            generation: 0,
            segments: SegmentList::empty(offset),
            promised_offset: offset,
            observed: Vec::new(),
            high_watermark: Offset::ZERO,
        }
    }

    /// Combines two manifests of one log. Either may know the later log start offset or promised
    /// offset.
    pub(super) fn newest(self, other: Self) -> Self {
        let age = |manifest: &Self| {
            (
                manifest.generation,
                manifest.segments.revision,
                manifest.segments.end(),
                manifest.segments.compacted_until,
            )
        };
        let (mut newer, older) = if age(&self) >= age(&other) {
            (self, other)
        } else {
            (other, self)
        };
        if newer.generation == older.generation {
            newer
                .segments
                .increment_log_start_offset(older.segments.start_offset);
            newer.promised_offset = newer.promised_offset.max(older.promised_offset);
            newer.high_watermark = newer.high_watermark.max(older.high_watermark);
        }
        newer
    }

    /// Keeps the newest manifest of each log.
    pub(super) fn merge_into(self, known: &mut BTreeMap<LogId, Self>) {
        let newest = known.remove(&self.id).into_iter().fold(self, Self::newest);
        known.insert(newest.id, newest);
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_id(out, self.id, self.generation);
        out.put_i64(self.segments.start_offset.0);
        out.put_i64(self.segments.next_offset.0);
        out.put_i64(self.promised_offset.0);
        out.put_u64(self.segments.revision);
        out.put_i64(self.segments.compacted_until.0);
        out.put_i64(self.segments.tombstones_due_ms.unwrap_or(i64::MAX));
        encoding::put_list(out, self.segments.all.iter(), |out, segment| {
            out.put_i64(segment.base_offset.0);
            out.put_u64(segment.size);
            out.put_i64(segment.max_timestamp);
            out.put_i64(segment.first_append_ms);
            out.put_i64(segment.last_append_ms);
        });
        encoding::put_sized(out, |out| out.put_slice(&self.observed));
    }

    pub(super) fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let (id, generation) = get_id(input)?;
        let (start_offset, next_offset) =
            (Offset(input.try_get_i64()?), Offset(input.try_get_i64()?));
        let promised_offset = Offset(input.try_get_i64()?);
        let (revision, compacted_until) = (input.try_get_u64()?, Offset(input.try_get_i64()?));
        let tombstones_due_ms = Some(input.try_get_i64()?).filter(|due| *due != i64::MAX);
        let segments: VecDeque<_> = encoding::get_list(input, |input| {
            Ok(Segment {
                base_offset: Offset(input.try_get_i64()?),
                size: input.try_get_u64()?,
                max_timestamp: input.try_get_i64()?,
                first_append_ms: input.try_get_i64()?,
                last_append_ms: input.try_get_i64()?,
            })
        })?;
        if segments.is_empty() {
            return Err(Malformed("it lists no segment"));
        }
        let observed = encoding::get_sized(input)?.to_vec();
        Ok(Self {
            id,
            generation,
            segments: SegmentList {
                start_offset,
                next_offset,
                all: segments,
                revision,
                compacted_until,
                tombstones_due_ms,
            },
            promised_offset,
            observed,
            high_watermark: Offset::ZERO,
        })
    }

    pub(super) fn to_file(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encoding::seal(&mut bytes, MAGIC, |out| self.encode(out));
        bytes
    }

    pub(super) async fn save(&self, host: &dyn Host, dir: &Path) -> io::Result<()> {
        replace_file(host, &dir.join(layout::MANIFEST_FILE), self.to_file()).await
    }

    /// `None` if there is no such file.
    pub(super) async fn load(
        host: &dyn Host,
        dir: &Path,
    ) -> io::Result<Option<Result<Self, Malformed>>> {
        let bytes = host.get(dir.join(layout::MANIFEST_FILE)).await?;
        Ok(bytes.map(|bytes| Self::from_file(&bytes)))
    }

    pub(super) fn from_file(mut bytes: &[u8]) -> Result<Self, Malformed> {
        Self::decode(&mut encoding::unseal(&mut bytes, MAGIC)?)
    }
}
