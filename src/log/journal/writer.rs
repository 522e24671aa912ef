//! The tasks that write the journal.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::BufMut;
use futures_util::future::join;

use super::format::{self, WRITE_HEADER_BYTES, WriteHeader};
use super::group::SharedEntries;
use super::{Journal, write_bytes_max};
use crate::io::{BLOCK, File, Slice, now};
use crate::log::{Log, LogManager, layout};
use crate::metrics::{self, Counter};

/// After this long with no data to write, marks get a write of their own.
const MARKER_DELAY: Duration = Duration::from_millis(50);

/// A write that has its place in the ring.
struct Write {
    sequence: u64,
    position: u64,
    blocks: Slice,
    /// The length without padding.
    len: usize,
    commit: usize,
    /// What is left of its length without other shards' entries.
    own_bytes: usize,
    needs_sync: bool,
    /// A durable write covers only itself, so unsynced ones before it take a full sync.
    follows_unsynced: bool,
}

impl Journal {
    fn needs_marker(&self) -> bool {
        self.backlog.has_marks() || self.has_unsynced.get()
    }
}

impl LogManager {
    /// The journal reaches this sequence number after any crash, even if its last write is damaged.
    pub(crate) fn journal_end(&self) -> u64 {
        self.journal.synced.get().saturating_sub(1)
    }

    /// Marks follow writes, so a high watermark that rises after the last of them needs its own.
    /// False if the last mark already has it.
    pub(crate) fn mark_high_watermark(&self, log: &Rc<Log>) -> bool {
        let has_advanced = log.observer.high_watermark() > log.state.borrow().marked_high_watermark;
        if has_advanced && self.check_writable(log).is_ok() {
            self.journal.queue_mark(log, &mut log.state.borrow_mut());
        }
        has_advanced
    }

    /// Durably invalidates what the journal held, and starts the writers.
    pub(in crate::log) async fn start_journal(self: &Rc<Self>) -> io::Result<()> {
        let path = layout::journal(&self.data_dir, self.shard);
        let mut files = vec![self.host.open(path.clone(), true).await?];
        if self.options.journal_linger.is_zero() {
            // For a second write in flight. The kernel reports a failure once per open file.
            files.push(self.host.open(path.clone(), false).await?);
        }
        self.start_header().await?;
        self.adopt_journal_file(&files[0]).await?;
        (self.host.sync_dir(self.data_dir.join(layout::JOURNAL_DIR))).await?;
        self.scratch.borrow_mut().release();
        self.prepare_first_writes(&files[0]);
        for file in files {
            (self.host).spawn(Box::pin(self.clone().write_journal(file)));
        }
        self.host.spawn(Box::pin(self.clone().time_markers()));
        Ok(())
    }

    async fn time_markers(self: Rc<Self>) {
        let journal = &self.journal;
        loop {
            (journal
                .changed
                .until(|| journal.needs_marker() && !journal.is_marker_due.get()))
            .await;
            let mut wait = MARKER_DELAY;
            while !wait.is_zero() {
                self.host.sleep(wait).await;
                let last = journal.backlog.last_commit_at.get();
                wait = last.map_or(Duration::ZERO, |at| MARKER_DELAY.saturating_sub(now() - at));
            }
            journal.is_marker_due.set(journal.needs_marker());
            journal.changed.notify();
        }
    }

    async fn write_journal(self: Rc<Self>, file: Rc<dyn File>) {
        let mut shared = VecDeque::new();
        loop {
            let mut next = None;
            let has_begun = || {
                next = self.next_write(&file, &mut shared);
                next.is_some()
            };
            self.journal.changed.until(has_begun).await;
            let written = self.finish_write(&file, next.expect("it has begun"), &mut shared);
            match self.options.journal_linger {
                Duration::ZERO => written.await,
                linger => join(written, self.host.sleep(linger)).await.0,
            }
        }
    }

    /// Decides what becomes of the backlog. The entries of other shards that a write takes along go
    /// to `shared`.
    fn next_write(
        self: &Rc<Self>,
        file: &Rc<dyn File>,
        shared: &mut VecDeque<Box<SharedEntries>>,
    ) -> Option<Write> {
        let journal = &self.journal;
        let Journal {
            backlog,
            membership,
            is_marker_due,
            ..
        } = journal;
        if journal.is_disabled() {
            // What was meant for it goes to the segments.
            self.refuse_shared_entries();
            self.bypass_backlog();
            // A checkpoint stores the promised offsets instead. One under way may be too old.
            if is_marker_due.get() && self.request_checkpoint() {
                backlog.discard_marks();
                journal.has_unsynced.set(false);
                is_marker_due.set(false);
            }
            return None;
        }
        if journal.is_waiting_for_disk() {
            // Other shards' journals may have room, and so may their segments.
            self.refuse_shared_entries();
        }
        let has_entries = || backlog.has_data() || (is_marker_due.get() && backlog.has_marks());
        let may_share = !journal.is_writing() && !journal.is_waiting_for_disk();
        if may_share && !membership.is_writer() && has_entries() {
            self.share_backlog();
        }
        if membership.is_writer() {
            membership.collect();
        }
        is_marker_due.set(is_marker_due.get() && journal.needs_marker());
        let has_work = || {
            backlog.has_data() || is_marker_due.get() || !membership.collected.borrow().is_empty()
        };
        if !has_work() && !journal.is_writing() {
            membership.resign();
        }
        if !has_work() || !self.may_overlap() {
            return None;
        }
        let write = self.try_fill(file, shared);
        is_marker_due.set(is_marker_due.get() && write.is_none());
        let is_heavy = write
            .as_ref()
            .is_some_and(|it| it.own_bytes > self.options.journal_share_bytes + BLOCK);
        if is_heavy || journal.is_short_of_space() {
            membership.resign();
        }
        write
    }

    /// A second write lets the shard, its clients and the disk work at the same time. A small one
    /// would cost more than it gains.
    fn may_overlap(&self) -> bool {
        let journal = &self.journal;
        let collected = journal.membership.collected.borrow();
        let shared_bytes: usize = collected.iter().map(|it| it.bytes.len()).sum();
        let waiting_bytes = journal.backlog.waiting_bytes() + shared_bytes;
        !journal.is_writing()
            || (waiting_bytes >= journal.overlap_bytes.get() && !journal.has_unsynced.get())
    }

    /// `None` if the ring has no space yet.
    fn try_fill(
        self: &Rc<Self>,
        file: &Rc<dyn File>,
        shared: &mut VecDeque<Box<SharedEntries>>,
    ) -> Option<Write> {
        let journal = &self.journal;
        let len_max = write_bytes_max(journal.ring_bytes).min(self.options.chunk_bytes);
        let mut collected = journal.membership.collected.borrow_mut();
        let mut written_positions = journal.written_positions.borrow_mut();
        // The positions in two writes take less than three quarters of one.
        let room = len_max - WRITE_HEADER_BYTES - written_positions.len();
        let (mut count, mut shared_bytes) = (0, 0);
        while let Some(entries) = collected.get(count)
            && shared_bytes + entries.bytes.len() <= room
        {
            (count, shared_bytes) = (count + 1, shared_bytes + entries.bytes.len());
        }
        let plan = journal.backlog.plan(room - shared_bytes);
        let len = WRITE_HEADER_BYTES + written_positions.len() + shared_bytes + plan.len;
        let (sequence, padded) = (journal.head().sequence, len.next_multiple_of(BLOCK));
        let position = self.try_place(file, padded as u64)?;

        let mut needs_sync = count == 0 && !journal.backlog.has_data();
        let mut blocks = self.scratch.borrow_mut().take_blocks(padded);
        let mut out = &mut blocks[WRITE_HEADER_BYTES..len];
        out.put_slice(&written_positions);
        written_positions.clear();
        for entries in collected.drain(..count) {
            out.put_slice(&entries.bytes);
            needs_sync |= entries.needs_sync;
            self.note_held(&entries);
            shared.push_back(entries);
        }
        let commit = journal.backlog.begin_commit();
        needs_sync |= journal.backlog.fill(&mut out, &plan, commit);
        assert!(out.is_empty(), "a write holds what was planned");
        let (nonce, synced) = (journal.nonce, journal.synced.get());
        WriteHeader {
            nonce,
            len,
            sequence,
            synced,
        }
        .finish(&mut blocks);
        journal
            .overlap_bytes
            .set(self.options.journal_overlap_bytes_min.max(len / 2));
        Some(Write {
            sequence,
            position,
            blocks: blocks.freeze(),
            len,
            commit,
            own_bytes: padded - shared_bytes,
            needs_sync,
            follows_unsynced: journal.has_unsynced.replace(!needs_sync),
        })
    }

    async fn finish_write(
        self: &Rc<Self>,
        file: &Rc<dyn File>,
        write: Write,
        shared: &mut VecDeque<Box<SharedEntries>>,
    ) {
        let (journal, len) = (&self.journal, write.blocks.len());
        let entries = write.blocks.slice(WRITE_HEADER_BYTES..write.len);
        if !write.needs_sync {
            journal.changed.notify();
        }
        let on_disk = async {
            let is_durable = write.needs_sync && !write.follows_unsynced;
            (file
                .clone()
                .write(write.position, vec![write.blocks], is_durable))
            .await?;
            if write.needs_sync && !is_durable {
                file.clone().sync().await?;
            }
            Ok(())
        };
        self.fail_on_error(on_disk.await);
        // A write counts only once those before it do.
        let is_next = || journal.written.get() == write.sequence || self.has_failed();
        journal.changed.until(is_next).await;
        let is_written = !self.has_failed();
        if is_written {
            journal.written.set(write.sequence + 1);
            if write.needs_sync {
                journal.synced.set(write.sequence + 1);
            }
            format::put_written_positions(&mut journal.written_positions.borrow_mut(), &entries);
            metrics::add(Counter::JournalWrites, 1);
            metrics::add(Counter::JournalBytes, len);
        }
        shared
            .drain(..)
            .for_each(|it| self.return_entries(it, is_written));
        self.end_commit(write.commit, is_written.then_some(write.own_bytes));
        journal.changed.notify();
    }

    fn refuse_shared_entries(self: &Rc<Self>) {
        let membership = &self.journal.membership;
        membership.resign();
        for entries in membership.collected.take() {
            self.return_entries(entries, false);
        }
    }
}
