//! The shard's tail cache: chunks that all its logs append to, evicted oldest first.
//!
//! A large batch is placed at the same distance into a block of memory as it will have into a block
//! of its file, so it can be written without a copy.

use std::collections::VecDeque;
use std::rc::Rc;

use super::tail::Piece;
use crate::io::{Arena, BLOCK};
use crate::log::state::{Log, State};
use crate::log::{LogManager, Options, Position};
use crate::wire::batch::{self, BatchHeader};

/// A piece's entry in its log's list, with that list's usual slack.
const PIECE_OVERHEAD_BYTES: usize = 3 * size_of::<Piece>();
/// The part of a header that `batch::stamp` fills in.
const STAMPED_BYTES: usize = 16;

/// A log with bytes in a chunk.
struct ChunkUser {
    log: Rc<Log>,
    generation: u32,
    /// The end of its last batch that touches the chunk.
    end: Position,
}

impl ChunkUser {
    /// Whether some of those bytes are still on their way to the disk.
    fn is_needed(&self) -> bool {
        let state = self.log.state.borrow();
        self.end > state.written.position.min(state.routed)
            && state.generation == self.generation
            && !self.log.is_removed()
    }
}

struct CachedChunk {
    serial: u64,
    logs: Vec<ChunkUser>,
    pieces: usize,
    flush_requested: bool,
}

impl CachedChunk {
    fn bytes(&self, chunk_bytes: usize) -> usize {
        chunk_bytes + self.pieces * PIECE_OVERHEAD_BYTES
    }
}

pub(in crate::log) struct TailCache {
    arena: Arena,
    chunks: VecDeque<CachedChunk>,
    pieces: usize,
    /// A log has been removed since [`Self::forget_removed`] last ran.
    pub(in crate::log) has_removed: bool,
}

impl TailCache {
    pub(in crate::log) fn new(options: &Options) -> Self {
        Self {
            arena: Arena::new(options.chunk_bytes, 2 * options.chunk_bytes),
            chunks: VecDeque::new(),
            pieces: 0,
            has_removed: false,
        }
    }

    /// Includes evicted chunks that replies still refer to.
    pub(in crate::log) fn bytes(&self) -> usize {
        self.arena.live_bytes() + self.pieces * PIECE_OVERHEAD_BYTES
    }

    /// Copies a batch to the end of a log's tail, with the offset and epoch of `header`.
    pub(in crate::log) fn insert(
        &mut self,
        log: &Rc<Log>,
        state: &mut State,
        header: &BatchHeader,
        bytes: &[u8],
        in_place: bool,
    ) {
        let mut position = state.segments.end().position;
        let end = Position {
            byte: position.byte + bytes.len() as u64,
            ..position
        };
        if in_place {
            self.arena.align(position.byte as usize % BLOCK);
        }
        let mut stamped = [0; STAMPED_BYTES];
        stamped.copy_from_slice(&bytes[..STAMPED_BYTES]);
        batch::set_offset_and_epoch(&mut stamped, header.base_offset, header.leader_epoch);
        let mut done = 0;
        while done < bytes.len() {
            let mut room = self.arena.take_some(bytes.len() - done);
            let len = room.len();
            room.copy_from_slice(&bytes[done..done + len]);
            let stamp = &stamped[done.min(STAMPED_BYTES)..(done + len).min(STAMPED_BYTES)];
            room[..stamp.len()].copy_from_slice(stamp);
            let piece = Piece {
                position,
                next_offset: header.next_offset(),
                bytes: room.freeze(),
            };
            self.list(log, state, piece.bytes.chunk_serial(), end);
            position = piece.end();
            done += len;
            state.tail.push(header.base_offset, piece);
        }
    }

    fn list(&mut self, log: &Rc<Log>, state: &mut State, serial: u64, end: Position) {
        if self
            .chunks
            .back()
            .is_none_or(|chunk| chunk.serial != serial)
        {
            self.chunks.push_back(CachedChunk {
                serial,
                logs: Vec::new(),
                pieces: 0,
                flush_requested: false,
            });
        }
        let chunk = self.chunks.back_mut().expect("pushed above");
        chunk.pieces += 1;
        self.pieces += 1;
        if state.tail.chunk_user.0 == serial {
            chunk.logs[state.tail.chunk_user.1].end = end;
        } else {
            state.tail.chunk_user = (serial, chunk.logs.len());
            chunk.logs.push(ChunkUser {
                log: log.clone(),
                generation: state.generation,
                end,
            });
        }
    }

    /// False if part of the oldest chunk is not yet on disk.
    fn evict_oldest(&mut self) -> bool {
        let Some(chunk) = self
            .chunks
            .pop_front_if(|chunk| !chunk.logs.iter().any(ChunkUser::is_needed))
        else {
            return false;
        };
        for ChunkUser { log, .. } in &chunk.logs {
            log.state
                .borrow_mut()
                .tail
                .evict_through_chunk(chunk.serial);
        }
        self.pieces -= chunk.pieces;
        if self.chunks.is_empty() {
            self.arena.release();
        }
        true
    }

    /// Whether the chunk `bytes` back from the newest has data that is not yet on disk.
    fn is_needed_at(&self, bytes: usize, chunk_bytes: usize) -> bool {
        let mut newer_bytes = 0;
        let chunk = self.chunks.iter().rfind(|chunk| {
            newer_bytes += chunk.bytes(chunk_bytes);
            newer_bytes > bytes
        });
        chunk.is_some_and(|chunk| chunk.logs.iter().any(ChunkUser::is_needed))
    }

    /// A chunk can stay for long, and would keep the whole state of each removed log with it.
    pub(in crate::log) fn forget_removed(&mut self) {
        if !std::mem::take(&mut self.has_removed) {
            return;
        }
        for chunk in &mut self.chunks {
            for user in chunk.logs.extract_if(.., |it| it.log.is_removed()) {
                user.log.state.borrow_mut().tail.chunk_user = Default::default();
            }
            chunk.logs.shrink_to_fit();
            for (place, ChunkUser { log, .. }) in chunk.logs.iter().enumerate() {
                let listed = &mut log.state.borrow_mut().tail.chunk_user;
                if listed.0 == chunk.serial {
                    listed.1 = place;
                }
            }
        }
    }

    /// Frees every chunk whose data is on disk.
    pub(in crate::log) fn release(&mut self) {
        while self.evict_oldest() {}
    }
}

impl LogManager {
    /// Whether `bytes` may be appended now. If not, the disk or a socket has to catch up first.
    pub(crate) fn make_room(self: &Rc<Self>, bytes: usize) -> bool {
        let Options {
            chunk_bytes,
            recent_bytes,
            ..
        } = self.options;
        let tail_cache_bytes = self.tail_cache_bytes_max.get();
        let mut cache = self.cache.borrow_mut();
        let opens_chunk = cache.arena.room() < bytes + BLOCK;
        let needed = if opens_chunk { bytes + chunk_bytes } else { 0 };
        while cache.bytes() + needed > tail_cache_bytes && cache.evict_oldest() {}
        if opens_chunk && !self.has_lagging_readers() {
            // Reusing a chunk is cheaper than touching new memory.
            while !cache.arena.has_spare_chunk()
                && cache.bytes() > recent_bytes
                && cache.evict_oldest()
            {}
        }
        let has_room = cache.bytes() + needed <= tail_cache_bytes || cache.bytes() == 0;
        if opens_chunk || !has_room {
            let is_low = cache.is_needed_at(tail_cache_bytes / 4 * 3, chunk_bytes);
            self.pacer.is_cache_low.set(is_low);
            // The older half goes to the segments now, so that it can be evicted when its time comes.
            let mut newer_bytes = cache.bytes();
            for chunk in &mut cache.chunks {
                if newer_bytes + needed <= tail_cache_bytes / 2 {
                    break;
                }
                newer_bytes = newer_bytes.saturating_sub(chunk.bytes(chunk_bytes));
                if !std::mem::replace(&mut chunk.flush_requested, true) || !has_room {
                    for chunk_user in chunk
                        .logs
                        .iter()
                        .filter(|chunk_user| chunk_user.is_needed())
                    {
                        if has_room {
                            self.catch_up(&chunk_user.log, chunk_user.end);
                        } else {
                            self.request_write(&chunk_user.log, chunk_user.end);
                        }
                    }
                    if !has_room {
                        break;
                    }
                }
            }
        }
        // A failed log manager refuses the append itself.
        has_room || self.has_failed()
    }
}
