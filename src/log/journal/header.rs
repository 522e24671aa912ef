//! Keeps a journal's header up to date, so that recovery can detect a stale or truncated journal
//! and a stale checkpoint.

use std::io;

use super::format::FileHeader;
use crate::io::BLOCK;
use crate::log::{LogManager, layout};

impl LogManager {
    /// Durably invalidates what the file held.
    pub(super) async fn start_header(&self) -> io::Result<()> {
        // Opened separately: the kernel reports a failed write once per open file, and the
        // journal's writer must see it.
        let path = layout::journal(&self.data_dir, self.shard);
        let file = self.host.open(path, false).await?;
        let header = FileHeader {
            nonce: self.journal.nonce,
            ring_bytes: self.journal.ring_bytes,
            start_count: self.checkpointer.start_count.get(),
            ..FileHeader::default()
        };
        *self.journal.header.lock().await = Some((file, header));
        self.update_header(|_| {}).await
    }

    pub(super) async fn store_file_bytes(&self, len: u64) -> io::Result<()> {
        let file = (self.journal.header.lock().await.as_ref()).map(|(file, _)| file.clone());
        file.expect("the journal has started").sync().await?;
        self.update_header(|header| header.file_bytes = len).await
    }

    /// Does nothing before the journal has started.
    pub(in crate::log) async fn update_header(
        &self,
        change: impl FnOnce(&mut FileHeader),
    ) -> io::Result<()> {
        let Some((file, header)) = &mut *self.journal.header.lock().await else {
            return Ok(());
        };
        change(header);
        let (bytes, mut block) = (
            header.encode(),
            self.scratch.borrow_mut().take_blocks(BLOCK),
        );
        block.fill(0);
        block[..bytes.len()].copy_from_slice(&bytes);
        file.clone().write(0, vec![block.freeze()], true).await
    }
}
