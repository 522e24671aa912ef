//! The task that writes the journal.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::BufMut;
use futures_util::future::join;

use super::format::{
    self, DATA_HEADER_BYTES, LogWatermarks, MARK_BYTES, WRITE_HEADER_BYTES, WriteHeader,
};
use super::{Cursor, Journal, RING_START, write_bytes_max};
use crate::config::Durability;
use crate::io::{BLOCK, File, Slice, race};
use crate::log::state::Route;
use crate::log::{Log, LogManager, layout};
use crate::metrics::{self, Counter};

/// After this long with no data to write, marks get a write of their own.
const MARKER_DELAY: Duration = Duration::from_millis(50);
const PREPARE_STEP_BYTES: u64 = 1 << 20;
/// Zeros are written for this many writes of the latest size at once, and the file is kept as far
/// ahead. The next sync has to wait for them too, so a light load must get them in small pieces.
const PREPARE_AHEAD_WRITES: u64 = 16;
const PREPARE_AHEAD_BYTES_MAX: u64 = 8 << 20;

/// How many of the queued logs the next write takes, and its length.
struct WritePlan {
    marks: usize,
    logs: usize,
    len: usize,
}

impl Journal {
    fn has_data(&self) -> bool {
        let mut waiting = self.waiting.borrow_mut();
        // A log that has since bypassed the journal is no reason to write.
        while let Some(log) = waiting.pop_front_if(|log| log.state.borrow().unrouted_bytes() == 0) {
            log.state.borrow_mut().queued_for_journal = false;
        }
        !waiting.is_empty()
    }

    fn needs_marker(&self) -> bool {
        !self.unmarked.borrow().is_empty() || self.synced.get() < self.written.get()
    }

    fn plan_write(&self, len_max: usize) -> WritePlan {
        let marks = self.unmarked.borrow().len().min(len_max / 3 / MARK_BYTES);
        let mut plan = WritePlan {
            marks,
            logs: 0,
            len: WRITE_HEADER_BYTES + marks * MARK_BYTES,
        };
        for log in self.waiting.borrow().iter() {
            let entry = match log.state.borrow().unrouted_bytes() {
                0 => 0,
                bytes => DATA_HEADER_BYTES + bytes,
            };
            if plan.len + entry > len_max {
                break;
            }
            plan.len += entry;
            plan.logs += 1;
        }
        plan
    }

    /// Where a write of `len` bytes would start: none straddles the end of the ring.
    fn place(&self, len: u64) -> u64 {
        let distance = self.head.get().distance;
        if distance % self.ring_bytes + len > self.ring_bytes {
            distance.next_multiple_of(self.ring_bytes)
        } else {
            distance
        }
    }

    /// Fills `write` and routes the logs in it. True if one of them asks for a sync.
    fn fill(
        &self,
        write: &mut [u8],
        plan: &WritePlan,
        sequence: u64,
        logs: &mut Vec<Rc<Log>>,
    ) -> bool {
        let mut out = &mut write[WRITE_HEADER_BYTES..plan.len];
        for log in self.unmarked.borrow_mut().drain(..plan.marks) {
            let mut state = log.state.borrow_mut();
            state.queued_for_mark = false;
            // A log of the same name may follow a removed one, and must not inherit its promised
            // offset.
            let mark = match log.is_removed() {
                true => LogWatermarks::default(),
                false => LogWatermarks {
                    promised_offset: state.promised_offset,
                    high_watermark: log.observer.high_watermark(),
                },
            };
            state.marked_high_watermark = mark.high_watermark;
            format::put_mark(&mut out, log.id, state.generation, mark);
        }
        let mut needs_sync = false;
        for log in self.waiting.borrow_mut().drain(..plan.logs) {
            let mut state = log.state.borrow_mut();
            state.queued_for_journal = false;
            if state.unrouted_bytes() == 0 {
                continue;
            }
            format::put_data_header(
                &mut out,
                log.id,
                state.generation,
                state.routed,
                state.unrouted_bytes(),
            );
            state
                .tail
                .pieces_from(state.routed)
                .for_each(|piece| out.put_slice(&piece.bytes));
            state.route(Route::Journal { sequence });
            needs_sync |= state.policy.durability == Durability::Synced;
            drop(state);
            logs.push(log);
        }
        let len = plan.len - out.len();
        WriteHeader {
            nonce: self.nonce,
            len,
            sequence,
            synced: self.synced.get(),
        }
        .finish(write);
        needs_sync
    }
}

impl LogManager {
    /// The journal reaches this sequence number after any crash, even if its last write is damaged.
    pub(crate) fn journal_end(&self) -> u64 {
        self.journal.synced.get().saturating_sub(1)
    }

    /// Marks follow writes, so a high watermark that rises after the last of them needs its own.
    pub(crate) fn mark_high_watermark(&self, log: &Rc<Log>) {
        let has_advanced = log.observer.high_watermark() > log.state.borrow().marked_high_watermark;
        if has_advanced && self.check_writable(log).is_ok() {
            self.journal.queue_mark(log, &mut log.state.borrow_mut());
        }
    }

    /// Durably invalidates what the journal held, and starts the writer.
    pub(in crate::log) async fn start_journal(self: &Rc<Self>) -> io::Result<()> {
        let journal = &self.journal;
        let file = self
            .host
            .open(layout::journal(&self.data_dir, self.shard), true)
            .await?;
        self.start_header().await?;
        let size = crate::io::block_floor(file.size()?).min(RING_START + journal.ring_bytes);
        if size < file.size()? {
            file.clone().truncate(size).await?;
        }
        if size > RING_START {
            self.store_file_bytes(size).await?;
        }
        self.host
            .sync_dir(self.data_dir.join(layout::JOURNAL_DIR))
            .await?;
        self.scratch.borrow_mut().release();
        journal.prepared.set(size);
        self.prepare_ahead(&file, RING_START, PREPARE_STEP_BYTES / 2);
        let log_manager = self.clone();
        self.host.spawn(Box::pin(async move {
            log_manager.fail_on_error(log_manager.write_journal(file).await)
        }));
        Ok(())
    }

    async fn write_journal(self: &Rc<Self>, file: Rc<dyn File>) -> io::Result<()> {
        let journal = &self.journal;
        let len_max = write_bytes_max(journal.ring_bytes).min(self.options.chunk_bytes);
        let mut logs = Vec::new();
        loop {
            journal
                .work
                .until(|| journal.has_data() || journal.needs_marker())
                .await;
            if !journal.has_data() {
                race(
                    journal.work.until(|| journal.has_data()),
                    self.host.sleep(MARKER_DELAY),
                )
                .await;
            }
            let mut next = None;
            journal
                .space
                .until(|| {
                    next = self.try_place(&file, len_max);
                    next.is_some() || self.has_failed()
                })
                .await;
            let Some((plan, distance)) = next.filter(|_| !self.has_failed()) else {
                return Ok(());
            };

            let len = plan.len.next_multiple_of(BLOCK);
            let sequence = journal.head().sequence;
            journal.head.set(Cursor {
                sequence: sequence + 1,
                distance: distance + len as u64,
            });
            let mut write = self.scratch.borrow_mut().take_blocks(len);
            let needs_sync =
                journal.fill(&mut write, &plan, sequence, &mut logs) || logs.is_empty();
            // A durable write covers only itself, so unsynced ones before it take a full sync.
            let is_enough = needs_sync && journal.synced.get() == sequence;
            let commit = async {
                let position = RING_START + distance % journal.ring_bytes;
                (file
                    .clone()
                    .write(position, vec![write.freeze()], is_enough))
                .await?;
                if needs_sync && !is_enough {
                    file.clone().sync().await?;
                }
                journal.written.set(sequence + 1);
                if needs_sync {
                    journal.synced.set(sequence + 1);
                }
                metrics::add(Counter::JournalWrites, 1);
                metrics::add(Counter::JournalBytes, len);
                if !logs.is_empty() {
                    logs.drain(..).for_each(|log| self.advance(&log));
                    self.earn(len);
                }
                self.progress.notify();
                io::Result::Ok(())
            };
            match self.options.journal_linger {
                Duration::ZERO => commit.await?,
                linger => join(commit, self.host.sleep(linger)).await.0?,
            }
        }
    }

    /// The next write and its distance, if there is space. Starts the checkpoint or preallocation
    /// that makes more.
    fn try_place(self: &Rc<Self>, file: &Rc<dyn File>, len_max: usize) -> Option<(WritePlan, u64)> {
        let journal = &self.journal;
        let plan = journal.plan_write(len_max);
        let len = plan.len.next_multiple_of(BLOCK) as u64;
        let distance = journal.place(len);
        let used = distance + len - journal.freed.get();
        if used > journal.ring_bytes / 2 {
            self.request_checkpoint();
        }
        let end = RING_START + distance % journal.ring_bytes + len;
        let lead = (PREPARE_AHEAD_WRITES * len).min(PREPARE_AHEAD_BYTES_MAX);
        self.prepare_ahead(file, end, lead);
        (used <= journal.ring_bytes && end <= journal.prepared.get()).then_some((plan, distance))
    }

    /// Keeps `lead` past `end` written. A sync of blocks written before needs no filesystem commit.
    fn prepare_ahead(self: &Rc<Self>, file: &Rc<dyn File>, end: u64, lead: u64) {
        let journal = &self.journal;
        let full_size = RING_START + journal.ring_bytes;
        if journal.prepared.get() >= full_size.min(end + lead) || journal.preparing.replace(true) {
            return;
        }
        let target = full_size.min(end + lead + lead.min(PREPARE_STEP_BYTES));
        let (log_manager, file) = (self.clone(), file.clone());
        self.host.spawn(Box::pin(async move {
            log_manager.fail_on_error(log_manager.write_zeros(file, target).await);
            log_manager.journal.preparing.set(false);
            log_manager.journal.space.notify();
        }));
    }

    async fn write_zeros(&self, file: Rc<dyn File>, target: u64) -> io::Result<()> {
        let prepared = &self.journal.prepared;
        // In large pieces, which keeps the file in few extents.
        let allocated = target
            .next_multiple_of(PREPARE_AHEAD_BYTES_MAX)
            .min(RING_START + self.journal.ring_bytes);
        let size_before = file.size()?;
        while file.size()? < target
            && let Err(error) = file.clone().allocate(prepared.get(), allocated).await
        {
            self.wait_for_space(error).await?;
        }
        let size = file.size()?;
        let zeros = Slice::zeros(PREPARE_STEP_BYTES as usize);
        while prepared.get() < target {
            let len = (target - prepared.get()).min(PREPARE_STEP_BYTES);
            file.clone()
                .write(prepared.get(), vec![zeros.slice(0..len as usize)], false)
                .await?;
            prepared.update(|prepared| prepared + len);
            self.journal.space.notify();
        }
        if size > size_before {
            self.store_file_bytes(size).await?;
        }
        Ok(())
    }
}
