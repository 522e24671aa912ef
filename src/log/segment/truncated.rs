//! Keeping what a truncation removes, for an operator to look at.

use std::io;
use std::path::Path;

use crate::io::{Put, block_ceil, block_floor};
use crate::log::manifest::Manifest;
use crate::log::{Log, LogManager, OffsetPosition, layout};

const FILE_BYTES_MAX: u64 = 64 << 20;
/// Per log. The oldest are deleted first.
const FILES_MAX: usize = 4;

impl LogManager {
    /// Copies the batches from `from` on to a file of their own. They must be in the segments.
    pub(in crate::log) async fn keep_truncated(
        &self,
        log: &Log,
        before: &Manifest,
        from: OffsetPosition,
    ) {
        let (dir, offsets) = (&log.dir, from.offset..before.segments.next_offset);
        let kept_in = layout::truncated(dir, from.offset, before.generation);
        match self.copy_tail(log, before, from, &kept_in).await {
            Ok((kept_bytes, bytes)) => tracing::warn!(
                ?dir,
                ?offsets,
                bytes,
                kept_bytes,
                ?kept_in,
                "cutting records that the leader does not have"
            ),
            // If the disk has failed, the truncation is about to find out.
            Err(error) => {
                tracing::error!(?dir, ?offsets, %error, "cutting records, and cannot keep them")
            }
        }
    }

    /// How many bytes were copied, and of how many.
    async fn copy_tail(
        &self,
        log: &Log,
        before: &Manifest,
        from: OffsetPosition,
        to: &Path,
    ) -> io::Result<(u64, u64)> {
        let files = self.host.list(log.dir.clone()).await?.unwrap_or_default();
        let earlier = files.into_iter().map(|it| it.name);
        let earlier = earlier.filter_map(|it| Some((layout::truncated_generation(&it)?, it)));
        let mut earlier = Vec::from_iter(earlier);
        earlier.sort_unstable();
        for (_, name) in earlier.iter().rev().skip(FILES_MAX - 1) {
            self.host.remove(log.dir.join(name)).await?;
        }

        let (limit, mut kept, mut total) = (FILE_BYTES_MAX.min(self.host.spare_bytes()), 0, 0);
        let (segments, mut byte) = (&before.segments.all, from.position.byte);
        for segment in segments.range(before.segments.locate(from.position.segment)..) {
            total += segment.size - byte;
            let end = segment.size.min(byte + limit - kept);
            while byte < end {
                let start = block_floor(byte);
                let len = (self.options.chunk_bytes).min((block_ceil(end) - start) as usize);
                let _memory = self.gather_memory.take(len).await;
                let file = self.segment_file(log, segment.base_offset, false).await?;
                let buffer = self.scratch.borrow_mut().take_blocks(len);
                let read = file.read(start, buffer).await?;
                let wanted = (byte - start) as usize..len.min((end - start) as usize);
                let bytes = read.get(wanted).ok_or(io::ErrorKind::UnexpectedEof)?;
                (self.host.put(to.to_owned(), Put::At(kept), bytes.to_vec())).await?;
                (kept, byte) = (kept + bytes.len() as u64, byte + bytes.len() as u64);
            }
            byte = 0;
        }
        Ok((kept, total))
    }
}
