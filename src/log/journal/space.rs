//! Where in the ring the next write goes, and growing the file ahead of it.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use super::group::Unpaced;
use super::{Cursor, Journal, RING_START};
use crate::io::{File, Slice, block_floor};
use crate::log::LogManager;

const ZEROS_STEP_BYTES: u64 = 1 << 20;
/// Zeros are written for this many writes of the latest size at once, and the file is kept as far
/// ahead. The next sync has to wait for them too, so a light load must get them in small pieces.
const PREPARE_AHEAD_WRITES: u64 = 16;
const PREPARE_AHEAD_BYTES_MAX: u64 = 8 << 20;
/// A sync of blocks written before needs no filesystem commit. From this size on, writing the zeros
/// costs more than that saves.
const UNZEROED_WRITE_BYTES_MIN: u64 = 128 << 10;

#[derive(Default)]
pub(super) struct Space {
    /// Space before this distance may be reused.
    freed: Cell<u64>,
    /// How much of the file has been written at least once.
    used_before: Cell<u64>,
    allocated: Cell<u64>,
    is_preparing: Cell<bool>,
    /// The file cannot grow, since the disk is full.
    is_waiting_for_disk: Cell<bool>,
    /// Zeros are going to the space after `used_before`.
    is_zeroing: Cell<bool>,
    /// This shard has failed, or one whose records the ring holds. So it can never be freed.
    is_disabled: Cell<bool>,
    /// Held while the ring is nearly full.
    unpaced: RefCell<Option<Unpaced>>,
}

impl Journal {
    fn used_bytes(&self) -> u64 {
        self.head().distance - self.space.freed.get()
    }

    pub(super) fn is_short_of_space(&self) -> bool {
        self.used_bytes() > self.ring_bytes / 4 * 3
    }

    pub(super) fn is_waiting_for_disk(&self) -> bool {
        self.space.is_waiting_for_disk.get()
    }

    pub(in crate::log) fn free_before(&self, cursor: Cursor) {
        self.space.freed.set(cursor.distance);
        self.space.unpaced.take();
        self.changed.notify();
    }

    pub(in crate::log) fn disable(&self) {
        self.space.is_disabled.set(true);
        self.space.unpaced.take();
        self.changed.notify();
    }

    pub(in crate::log) fn is_disabled(&self) -> bool {
        self.space.is_disabled.get()
    }

    fn file_bytes_max(&self) -> u64 {
        RING_START + self.ring_bytes
    }
}

impl LogManager {
    /// Takes over the file as the last run left it.
    pub(super) async fn adopt_journal_file(&self, file: &Rc<dyn File>) -> io::Result<()> {
        let size = block_floor(file.size()?).min(self.journal.file_bytes_max());
        if size < file.size()? {
            file.clone().truncate(size).await?;
        }
        if size > RING_START {
            self.store_file_bytes(size).await?;
        }
        self.journal.space.used_before.set(size);
        self.journal.space.allocated.set(size);
        Ok(())
    }

    pub(super) fn prepare_first_writes(self: &Rc<Self>, file: &Rc<dyn File>) {
        self.prepare_ahead(file, RING_START, ZEROS_STEP_BYTES / 2, true);
    }

    /// Takes space for a write of `len` bytes and returns its file position, if there is space.
    /// Starts the checkpoint or preallocation that makes more.
    pub(super) fn try_place(self: &Rc<Self>, file: &Rc<dyn File>, len: u64) -> Option<u64> {
        let (journal, space) = (&self.journal, &self.journal.space);
        let Cursor {
            sequence,
            mut distance,
        } = journal.head();
        // No write straddles the end of the ring.
        if distance % journal.ring_bytes + len > journal.ring_bytes {
            distance = distance.next_multiple_of(journal.ring_bytes);
        }
        let used = distance + len - space.freed.get();
        if used > journal.ring_bytes / 2 {
            self.request_checkpoint();
        }
        if used > journal.ring_bytes / 8 * 7 {
            (space.unpaced.borrow_mut()).get_or_insert_with(|| journal.membership.suspend_pacing());
        }
        let start = RING_START + distance % journal.ring_bytes;
        let lead = (PREPARE_AHEAD_WRITES * len).min(PREPARE_AHEAD_BYTES_MAX);
        self.prepare_ahead(file, start + len, lead, len < UNZEROED_WRITE_BYTES_MIN);
        let ready = match space.is_zeroing.get() {
            true => &space.used_before,
            false => &space.allocated,
        };
        (used <= journal.ring_bytes && start + len <= ready.get()).then(|| {
            space.used_before.update(|end| end.max(start + len));
            journal.head.set(Cursor {
                sequence: sequence + 1,
                distance: distance + len,
            });
            start
        })
    }

    /// Keeps `lead` past `end` allocated, and `with_zeros` written too.
    fn prepare_ahead(self: &Rc<Self>, file: &Rc<dyn File>, end: u64, lead: u64, with_zeros: bool) {
        let (space, file_bytes_max) = (&self.journal.space, self.journal.file_bytes_max());
        let prepared = if with_zeros {
            &space.used_before
        } else {
            &space.allocated
        };
        if prepared.get() >= file_bytes_max.min(end + lead) || space.is_preparing.replace(true) {
            return;
        }
        let target = file_bytes_max.min(end + lead + lead.min(ZEROS_STEP_BYTES));
        let (log_manager, file) = (self.clone(), file.clone());
        self.host.spawn(Box::pin(async move {
            log_manager.fail_on_error(log_manager.prepare(file, target, with_zeros).await);
            log_manager.journal.space.is_preparing.set(false);
            log_manager.journal.changed.notify();
        }));
    }

    async fn prepare(&self, file: Rc<dyn File>, target: u64, with_zeros: bool) -> io::Result<()> {
        let space = &self.journal.space;
        // In large pieces, which keeps the file in few extents.
        let wanted =
            (target.next_multiple_of(PREPARE_AHEAD_BYTES_MAX)).min(self.journal.file_bytes_max());
        let size_before = file.size()?;
        while file.size()? < target
            && let Err(error) = file.clone().allocate(space.allocated.get(), wanted).await
        {
            space.is_waiting_for_disk.set(true);
            self.journal.changed.notify();
            self.wait_for_space(error).await?;
        }
        space.is_waiting_for_disk.set(false);
        let size = file.size()?;
        space.allocated.set(size);
        self.journal.changed.notify();
        // Without `fallocate`, only writing makes the file longer.
        if with_zeros || size < target {
            self.write_zeros(&file, target).await?;
        }
        if size > size_before {
            self.store_file_bytes(size).await?;
        }
        Ok(())
    }

    async fn write_zeros(&self, file: &Rc<dyn File>, target: u64) -> io::Result<()> {
        let (space, zeros) = (&self.journal.space, Slice::zeros(ZEROS_STEP_BYTES as usize));
        space.is_zeroing.set(true);
        while let start = space.used_before.get()
            && start < target
        {
            let len = (target - start).min(ZEROS_STEP_BYTES);
            (file
                .clone()
                .write(start, vec![zeros.slice(0..len as usize)], false))
            .await?;
            space.used_before.set(start + len);
            space.allocated.update(|size| size.max(start + len));
            self.journal.changed.notify();
        }
        space.is_zeroing.set(false);
        self.journal.changed.notify();
        Ok(())
    }
}
