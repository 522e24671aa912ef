//! Reads a segment file forwards, checking every batch.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use crate::io::{Arena, File, Slice, block_ceil, block_floor};
use crate::log::{BATCH_BYTES_MAX, Observer, OffsetPosition, Position, ReadFailure};
use crate::wire::Offset;
use crate::wire::batch::{self, BatchHeader, HEADER_BYTES};

#[derive(Debug, thiserror::Error)]
#[error("{file:?} is damaged at byte {byte}: {cause}")]
pub(in crate::log) struct Damage {
    pub(in crate::log) file: PathBuf,
    pub(in crate::log) byte: u64,
    pub(in crate::log) cause: &'static str,
}

/// Whole, checked batches that lie together in a segment.
#[derive(Clone)]
pub(in crate::log) struct BatchRange {
    pub(in crate::log) start: OffsetPosition,
    pub(in crate::log) end: OffsetPosition,
    pub(in crate::log) bytes: Slice,
}

impl BatchRange {
    /// Each batch's start, header and place in `bytes`.
    pub(in crate::log) fn batches(
        &self,
    ) -> impl Iterator<Item = (OffsetPosition, BatchHeader, std::ops::Range<usize>)> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let header = BatchHeader::parse(&self.bytes[at..]).ok()?;
            let position = Position {
                byte: self.start.position.byte + at as u64,
                ..self.start.position
            };
            at += header.size;
            Some((
                OffsetPosition {
                    position,
                    offset: header.base_offset,
                },
                header,
                at - header.size..at,
            ))
        })
    }
}

pub(in crate::log) enum Next {
    Batch(BatchHeader),
    /// The batch goes on past the bytes at hand, to at least this size.
    Needs(usize),
    Damaged(&'static str),
}

/// The checksum leaves out the base offset, the length and the leader epoch, so they are checked
/// separately.
pub(in crate::log) fn check(
    bytes: &[u8],
    offset: Offset,
    bytes_left_in_segment: u64,
    expects_epoch: impl Fn(&BatchHeader) -> bool,
) -> Next {
    let header = match BatchHeader::parse(bytes) {
        _ if bytes_left_in_segment < HEADER_BYTES as u64 => {
            return Next::Damaged("a batch is cut short");
        }
        _ if bytes.len() < HEADER_BYTES => return Next::Needs(HEADER_BYTES),
        Ok(header) => header,
        Err(_) => return Next::Damaged("there is no batch header"),
    };
    if header.base_offset != offset {
        Next::Damaged("a batch has an unexpected offset")
    } else if !expects_epoch(&header) {
        Next::Damaged("a batch has an unexpected leader epoch")
    } else if header.size as u64 > bytes_left_in_segment || header.size > BATCH_BYTES_MAX {
        Next::Damaged("a batch is cut short")
    } else if header.size > bytes.len() {
        Next::Needs(header.size)
    } else if batch::crc_matches(&bytes[..header.size]) {
        Next::Batch(header)
    } else {
        Next::Damaged("a batch fails its checksum")
    }
}

pub(in crate::log) struct Scanner {
    pub(in crate::log) file: Rc<dyn File>,
    pub(in crate::log) path: PathBuf,
    pub(in crate::log) observer: Rc<dyn Observer>,
    pub(in crate::log) next: OffsetPosition,
    /// Where the segment's batches end.
    pub(in crate::log) limit: u64,
}

impl Scanner {
    /// Reads about `step` bytes, and at least one batch. `None` at the limit. Valid batches before
    /// damage are returned first.
    pub(in crate::log) async fn next_range(
        &mut self,
        arena: &RefCell<Arena>,
        step: usize,
    ) -> Result<Option<BatchRange>, ReadFailure> {
        let start = self.next;
        let byte = start.position.byte;
        if byte >= self.limit {
            return Ok(None);
        }
        let from = block_floor(byte);
        let mut until = from + step as u64;
        loop {
            let len = (block_ceil(until.min(self.limit)) - from) as usize;
            let buffer = arena.borrow_mut().take_blocks(len);
            let read = self.file.clone().read(from, buffer).await?;
            let bytes = read.slice(((byte - from) as usize).min(read.len())..read.len());
            // The observer has not yet seen the earlier batches of this range.
            let (mut at, mut offset, mut epoch) = (0, start.offset, None);
            let stop = loop {
                match check(
                    &bytes[at..],
                    offset,
                    self.limit - byte - at as u64,
                    |header| {
                        Some(header.leader_epoch) >= epoch && self.observer.expects_epoch(header)
                    },
                ) {
                    Next::Batch(header) => {
                        at += header.size;
                        (offset, epoch) = (header.next_offset(), Some(header.leader_epoch));
                    }
                    Next::Needs(_) if read.len() < len => break Err("the file is too short"),
                    Next::Needs(size) => break Ok(size),
                    Next::Damaged(cause) => break Err(cause),
                }
            };
            if at > 0 {
                self.next = OffsetPosition {
                    position: Position {
                        byte: byte + at as u64,
                        ..start.position
                    },
                    offset,
                };
                return Ok(Some(BatchRange {
                    start,
                    end: self.next,
                    bytes: bytes.slice(0..at),
                }));
            }
            until = byte
                + stop.map_err(|cause| Damage {
                    file: self.path.clone(),
                    byte,
                    cause,
                })? as u64;
        }
    }
}
