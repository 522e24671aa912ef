//! The newest batches of one log, as pieces of the shard's tail cache.

use std::collections::VecDeque;

use crate::io::Slice;
use crate::log::{OffsetPosition, Position};
use crate::wire::Offset;

/// A batch, or the part of one that lies in one chunk.
pub(in crate::log) struct Piece {
    pub(in crate::log) position: Position,
    /// The offset after the batch; the same for all its pieces.
    pub(in crate::log) next_offset: Offset,
    pub(in crate::log) bytes: Slice,
}

impl Piece {
    pub(in crate::log) fn end(&self) -> Position {
        Position {
            byte: self.position.byte + self.bytes.len() as u64,
            ..self.position
        }
    }
}

/// Whole batches, without gaps, up to the log's end.
#[derive(Default)]
pub(in crate::log) struct Tail {
    pieces: VecDeque<Piece>,
    first_offset: Offset,
    /// The last chunk in which the cache has listed this log, and its place in that list.
    pub(in crate::log) chunk_user: (u64, usize),
}

/// Adds `next` to a list of slices, as part of the last where they touch in memory.
pub(in crate::log) fn push_joined(slices: &mut Vec<Slice>, next: &Slice) {
    if !slices.last_mut().is_some_and(|last| last.try_join(next)) {
        slices.push(next.clone());
    }
}

impl Tail {
    pub(in crate::log) fn push(&mut self, base_offset: Offset, piece: Piece) {
        if self.pieces.is_empty() {
            self.first_offset = base_offset;
        }
        self.pieces.push_back(piece);
    }

    pub(in crate::log) fn holds(&self, offset: Offset) -> bool {
        !self.pieces.is_empty() && offset >= self.first_offset
    }

    /// The pieces that end after `position`.
    pub(in crate::log) fn pieces_from(
        &self,
        position: Position,
    ) -> impl Iterator<Item = &Piece> + Clone {
        self.pieces
            .range(self.first_after(|piece| piece.end() <= position)..)
    }

    /// The batches from the one that holds `offset`: the end of each, its size and its pieces.
    pub(in crate::log) fn batches_from(
        &self,
        offset: Offset,
    ) -> impl Iterator<Item = (OffsetPosition, usize, impl Iterator<Item = &Slice>)> {
        let mut first = self.first_after(|piece| piece.next_offset <= offset);
        std::iter::from_fn(move || {
            let head = self.pieces.get(first)?;
            let count = self
                .pieces
                .range(first..)
                .take_while(|piece| piece.next_offset == head.next_offset)
                .count();
            let end = self.pieces[first + count - 1].end();
            let slices = self
                .pieces
                .range(first..first + count)
                .map(|piece| &piece.bytes);
            first += count;
            Some((
                OffsetPosition {
                    position: end,
                    offset: head.next_offset,
                },
                (end.byte - head.position.byte) as usize,
                slices,
            ))
        })
    }

    /// Like `partition_point`, but searches from the back, where the answer
    /// nearly always is and the memory is warm.
    fn first_after(&self, is_before: impl Fn(&Piece) -> bool) -> usize {
        let (mut high, mut reach) = (self.pieces.len(), 1);
        while reach < high && !is_before(&self.pieces[high - reach]) {
            high -= reach;
            reach *= 2;
        }
        let mut low = high.saturating_sub(reach);
        while low < high {
            let middle = low.midpoint(high);
            if is_before(&self.pieces[middle]) {
                low = middle + 1
            } else {
                high = middle
            }
        }
        low
    }

    /// Evicts the batches that touch chunks up to `serial`.
    pub(in crate::log) fn evict_through_chunk(&mut self, serial: u64) {
        self.evict_while(|piece| piece.bytes.chunk_serial() <= serial);
    }

    pub(in crate::log) fn evict_before(&mut self, offset: Offset) {
        self.evict_while(|piece| piece.next_offset <= offset);
    }

    fn evict_while(&mut self, is_old: impl Fn(&Piece) -> bool) {
        // The rest of a batch goes with its first piece.
        while let Some(piece) = self
            .pieces
            .pop_front_if(|piece| is_old(piece) || piece.next_offset == self.first_offset)
        {
            self.first_offset = piece.next_offset;
        }
        if self.pieces.len() <= self.pieces.capacity() / 4 {
            self.pieces.shrink_to(self.pieces.len() * 2);
        }
    }
}
