//! The bytes that the journals hold for one log, on their way to its segments.
//!
//! A position holds the same bytes for a whole generation, so order does not matter and copying
//! twice does no harm. But whole blocks are rewritten, so only one task may write to a log.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;

use crate::io::{BLOCK, File, block_ceil, block_floor};
use crate::log::{LogManager, Position, layout};
use crate::wire::Offset;

/// A patch's place in its list, and the allocator's share.
const PATCH_OVERHEAD_BYTES: usize = 96;

/// Adjacent entries of one segment, joined.
struct Patch {
    byte: u64,
    bytes: Vec<u8>,
}

impl Patch {
    fn end(&self) -> u64 {
        self.byte + self.bytes.len() as u64
    }
}

/// By segment.
#[derive(Default)]
pub(super) struct Patches(BTreeMap<Offset, Vec<Patch>>);

/// The most that one write takes, unless a single entry is larger.
pub(super) fn run_bytes_max(log_manager: &LogManager) -> usize {
    log_manager.options.chunk_bytes / 2
}

impl Patches {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the memory that it takes.
    pub(super) fn add(&mut self, at: Position, bytes: &[u8], patch_bytes_max: usize) -> usize {
        let patches = self.0.entry(at.segment).or_default();
        match patches.last_mut() {
            Some(last)
                if last.end() == at.byte && last.bytes.len() + bytes.len() <= patch_bytes_max =>
            {
                last.bytes.extend_from_slice(bytes);
                bytes.len()
            }
            _ => {
                patches.push(Patch {
                    byte: at.byte,
                    bytes: bytes.to_vec(),
                });
                bytes.len() + PATCH_OVERHEAD_BYTES
            }
        }
    }

    /// Neighbouring entries often come from different journals, and are still written together.
    pub(super) async fn apply(self, log_manager: &LogManager, dir: &Path) -> io::Result<()> {
        for (segment, mut patches) in self.0 {
            let file = (log_manager.host.open(layout::segment(dir, segment), true)).await?;
            patches.sort_unstable_by_key(|patch| patch.byte);
            let mut rest = &patches[..];
            while let Some(first) = rest.first() {
                let limit = first
                    .end()
                    .max(first.byte + run_bytes_max(log_manager) as u64);
                let near;
                (near, rest) =
                    rest.split_at(rest.iter().take_while(|it| it.end() <= limit).count());
                write_together(log_manager, &file, near).await?;
            }
        }
        Ok(())
    }
}

/// Rewrites the blocks that the sorted `patches` span, and keeps what lies around and between them.
async fn write_together(
    log_manager: &LogManager,
    file: &Rc<dyn File>,
    patches: &[Patch],
) -> io::Result<()> {
    let (start, mut end, mut has_gap) = (block_floor(patches[0].byte), patches[0].byte, false);
    for patch in patches {
        has_gap |= patch.byte > end;
        end = end.max(patch.end());
    }
    let len = (block_ceil(end) - start) as usize;
    let kept = match has_gap || len <= 2 * BLOCK {
        true => [0..len, 0..0],
        false => [0..BLOCK, len - BLOCK..len],
    };
    let _memory = log_manager.gather_memory.take(len + kept[0].len()).await;
    let mut blocks = log_manager.scratch.borrow_mut().take_blocks(len);
    for range in kept.into_iter().filter(|range| !range.is_empty()) {
        let buffer = log_manager.scratch.borrow_mut().take_blocks(range.len());
        let held = (file.clone().read(start + range.start as u64, buffer)).await?;
        blocks[range.clone()].fill(0);
        blocks[range][..held.len()].copy_from_slice(&held);
    }
    for Patch { byte, bytes } in patches {
        blocks[(byte - start) as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    file.clone()
        .write(start, vec![blocks.freeze()], false)
        .await
}
