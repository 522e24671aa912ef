//! A checkpoint file: a section with every log's manifest, and then one for each later checkpoint
//! with what has changed.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::codec::encoding::{self, Malformed};
use crate::log::LogId;
use crate::log::journal::Cursor;
use crate::log::manifest::{Manifest, get_id, put_id};
use crate::wire::Offset;

pub(in crate::log) const MAGIC: [u8; 4] = *b"RMcp";
pub(in crate::log) const INCREMENT_MAGIC: [u8; 4] = *b"RMci";
const MANIFEST: u8 = 1;
const WATERMARKS: u8 = 2;

/// How far a log had come when a checkpoint took note of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::log) struct Progress {
    pub(super) generation: u32,
    /// The active segment's base offset, `compacted_until` and `tombstones_due_ms`. A change in any
    /// needs a whole manifest: on a full disk, retention goes by the stored list of segments.
    pub(super) segments: (Offset, Offset, Option<i64>),
    pub(super) next_offset: Offset,
    pub(super) high_watermark: Offset,
}

pub(in crate::log) struct Checkpoint {
    /// Names the journal, and the run of it, that `replay_from` is in.
    pub(in crate::log) nonce: u64,
    /// The shard's own entries before this are covered.
    pub(in crate::log) replay_from: Cursor,
    pub(in crate::log) manifests: BTreeMap<LogId, Manifest>,
}

impl Checkpoint {
    /// Ends at a later section that is torn or damaged. The journal's header tells which it was.
    pub(in crate::log) fn decode(mut file: &[u8]) -> Result<Self, Malformed> {
        let body = &mut encoding::unseal(&mut file, MAGIC)?;
        let mut checkpoint = Self {
            nonce: body.try_get_u64()?,
            replay_from: get_cursor(body)?,
            manifests: BTreeMap::new(),
        };
        while !body.is_empty() {
            Manifest::decode(body)?.merge_into(&mut checkpoint.manifests);
        }
        while let Ok(body) = encoding::unseal(&mut file, INCREMENT_MAGIC) {
            checkpoint.apply(body)?;
        }
        Ok(checkpoint)
    }

    fn apply(&mut self, mut section: &[u8]) -> Result<(), Malformed> {
        let body = &mut section;
        if body.try_get_u64()? != self.nonce {
            return Err(Malformed("a section is of another journal"));
        }
        self.replay_from = get_cursor(body)?;
        while !body.is_empty() {
            match body.try_get_u8()? {
                MANIFEST => Manifest::decode(body)?.merge_into(&mut self.manifests),
                WATERMARKS => {
                    let (id, generation) = get_id(body)?;
                    let (promised, committed) = (body.try_get_i64()?, body.try_get_i64()?);
                    let known = self.manifests.get_mut(&id);
                    if let Some(it) = known.filter(|it| it.generation == generation) {
                        it.promised_offset = it.promised_offset.max(Offset(promised));
                        it.high_watermark = it.high_watermark.max(Offset(committed));
                    }
                }
                _ => return Err(Malformed("an entry is of no known kind")),
            }
        }
        Ok(())
    }
}

fn get_cursor(input: &mut &[u8]) -> Result<Cursor, Malformed> {
    Ok(Cursor {
        sequence: input.try_get_u64()?,
        distance: input.try_get_u64()?,
    })
}

/// A section that is being built. It can be large, so it is never copied.
pub(super) struct Section {
    bytes: Vec<u8>,
    entries_start: usize,
    is_first: bool,
}

impl Section {
    pub(super) fn new(is_first: bool, nonce: u64, replay_from: Cursor) -> Self {
        let mut bytes = Vec::new();
        encoding::begin_envelope(&mut bytes, if is_first { MAGIC } else { INCREMENT_MAGIC });
        bytes.put_u64(nonce);
        bytes.put_u64(replay_from.sequence);
        bytes.put_u64(replay_from.distance);
        Self {
            entries_start: bytes.len(),
            bytes,
            is_first,
        }
    }

    /// Returns the entry's place.
    pub(super) fn add_manifest(&mut self, manifest: &Manifest) -> Range<usize> {
        let start = self.bytes.len();
        if !self.is_first {
            self.bytes.put_u8(MANIFEST);
        }
        manifest.encode(&mut self.bytes);
        start..self.bytes.len()
    }

    /// For a log that has a manifest in an earlier section.
    pub(super) fn add_watermarks(&mut self, id: LogId, progress: Progress) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.put_u8(WATERMARKS);
        put_id(&mut self.bytes, id, progress.generation);
        self.bytes.put_i64(progress.next_offset.0);
        self.bytes.put_i64(progress.high_watermark.0);
        start..self.bytes.len()
    }

    /// `kept` are the places of the entries that stay, in order.
    pub(super) fn finish(mut self, kept: impl Iterator<Item = Range<usize>>) -> Vec<u8> {
        let mut end = self.entries_start;
        for entry in kept {
            if entry.start != end {
                self.bytes.copy_within(entry.clone(), end);
            }
            end += entry.len();
        }
        self.bytes.truncate(end);
        encoding::end_envelope(&mut self.bytes, 0);
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Uuid;

    #[test]
    fn a_file_reads_as_its_whole_sections_wherever_it_is_cut() {
        let id = |partition| LogId {
            topic: Uuid::ZERO,
            partition,
        };
        let (mut file, mut lens) = (Vec::new(), Vec::new());
        for number in 0..4 {
            let cursor = Cursor {
                sequence: number as u64,
                distance: 0,
            };
            let mut section = Section::new(number == 0, 7, cursor);
            section.add_manifest(&Manifest::empty(id(99), Offset::ZERO));
            let mut kept = vec![section.add_manifest(&Manifest::empty(id(number), Offset::ZERO))];
            if number > 0 {
                let progress = Progress {
                    generation: 0,
                    segments: Default::default(),
                    next_offset: Offset(10 * i64::from(number)),
                    high_watermark: Offset(number.into()),
                };
                kept.push(section.add_watermarks(id(0), progress));
            }
            file.extend(section.finish(kept.into_iter()));
            lens.push(file.len());
        }
        assert!(Checkpoint::decode(&file[..lens[0] - 1]).is_err());
        for len in lens[0]..=file.len() {
            let last = lens.partition_point(|it| *it <= len) as i32 - 1;
            let read = Checkpoint::decode(&file[..len]).unwrap();
            assert_eq!(read.replay_from.sequence, last as u64);
            assert!(read.manifests.keys().copied().eq((0..=last).map(id)));
            let first = &read.manifests[&id(0)];
            assert_eq!(first.promised_offset, Offset(10 * i64::from(last)));
            assert_eq!(first.high_watermark, Offset(last.into()));
        }
    }
}
