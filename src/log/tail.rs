//! The newest batches of one log, as pieces of the shard's tail cache.

use std::collections::VecDeque;

use super::{Point, Position};
use crate::io::Slice;

/// A batch, or the part of one that lies in one chunk.
pub(super) struct Piece {
    pub(super) position: Position,
    /// The offset after the batch; the same for all its pieces.
    pub(super) next_offset: i64,
    pub(super) bytes: Slice,
}

impl Piece {
    pub(super) fn end(&self) -> Position {
        Position {
            byte: self.position.byte + self.bytes.len() as u64,
            ..self.position
        }
    }
}

/// Whole batches, without gaps, up to the log's end.
#[derive(Default)]
pub(super) struct Tail {
    pieces: VecDeque<Piece>,
    first_offset: i64,
    /// The last chunk in which the cache has listed this log.
    pub(super) listed_in_chunk: u64,
}

/// Adds `next` to a list of slices, as part of the last where they touch in memory.
pub(super) fn push_joined(slices: &mut Vec<Slice>, next: &Slice) {
    if !slices.last_mut().is_some_and(|last| last.try_join(next)) {
        slices.push(next.clone());
    }
}

impl Tail {
    pub(super) fn push(&mut self, base_offset: i64, piece: Piece) {
        if self.pieces.is_empty() {
            self.first_offset = base_offset;
        }
        self.pieces.push_back(piece);
    }

    pub(super) fn holds(&self, offset: i64) -> bool {
        !self.pieces.is_empty() && offset >= self.first_offset
    }

    /// The pieces that end after `position`.
    pub(super) fn pieces_from(&self, position: Position) -> impl Iterator<Item = &Piece> + Clone {
        self.pieces
            .range(self.pieces.partition_point(|piece| piece.end() <= position)..)
    }

    /// The batches from the one that holds `offset`: the end of each, its size and its pieces.
    pub(super) fn batches_from(
        &self,
        offset: i64,
    ) -> impl Iterator<Item = (Point, usize, impl Iterator<Item = &Slice>)> {
        let mut first = self
            .pieces
            .partition_point(|piece| piece.next_offset <= offset);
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
                Point {
                    position: end,
                    offset: head.next_offset,
                },
                (end.byte - head.position.byte) as usize,
                slices,
            ))
        })
    }

    /// How many leading pieces belong to batches that touch chunks up to `serial`.
    fn count_through_chunk(&self, serial: u64) -> usize {
        match self
            .pieces
            .partition_point(|piece| piece.bytes.chunk_serial() <= serial)
        {
            0 => 0,
            count => self
                .pieces
                .partition_point(|piece| piece.next_offset <= self.pieces[count - 1].next_offset),
        }
    }

    /// The end of the last batch that touches chunks up to `serial`.
    pub(super) fn end_through_chunk(&self, serial: u64) -> Option<Position> {
        Some(self.pieces[self.count_through_chunk(serial).checked_sub(1)?].end())
    }

    pub(super) fn evict_through_chunk(&mut self, serial: u64) {
        let count = self.count_through_chunk(serial);
        if let Some(last) = self.pieces.drain(..count).next_back() {
            self.first_offset = last.next_offset;
        }
        if self.pieces.len() <= self.pieces.capacity() / 4 {
            self.pieces.shrink_to(self.pieces.len() * 2);
        }
    }
}
