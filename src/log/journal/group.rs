//! Group commit across shards.
//!
//! A group has at most one *writer*: the shard that found nobody else writing. Other shards with
//! little to write leave their entries in a slot, and the writer's next write takes them along.
//! That wakes nobody, since the writer looks when its write ends. A shard with much to write uses
//! its own journal. One log's entries can thus be spread over several journals.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};

use futures_util::future::LocalBoxFuture;

use super::entries::Plan;
use crate::io::Slots;
use crate::log::{CheckpointRequest, LogError, LogManager};
use crate::metrics::{self, Counter};

/// Bounds what a writer copies, and how many shards a stalled one holds up.
const SHARDS_PER_GROUP: usize = 16;
const SPARE_ENTRIES_MAX: usize = 4;

/// What the log managers of one node share.
pub(crate) struct SharedLogState {
    /// The generation of new logs, on all shards. It exceeds that of every log removed since the
    /// broker started, which a failed shard's checkpoint and journal may describe until the next
    /// start.
    pub(in crate::log) first_generation: AtomicU32,
    /// How many segments each shard may keep open beyond `Options::open_files_max`.
    pub(crate) borrowed_descriptors: AtomicUsize,
    groups: Vec<Arc<Group>>,
}

impl SharedLogState {
    pub(crate) fn new(shards: usize) -> Arc<Self> {
        let group = |_| {
            Arc::new(Group {
                has_writer: AtomicBool::new(false),
                entries: Slots::new(SHARDS_PER_GROUP),
                pacing_suspensions: AtomicUsize::new(0),
            })
        };
        Arc::new(Self {
            first_generation: AtomicU32::new(0),
            borrowed_descriptors: AtomicUsize::new(0),
            groups: (0..shards.div_ceil(SHARDS_PER_GROUP)).map(group).collect(),
        })
    }
}

struct Group {
    has_writer: AtomicBool,
    entries: Slots<SharedEntries>,
    pacing_suspensions: AtomicUsize,
}

/// Suspends pacing on all of a group's shards, since a checkpoint waits for theirs.
pub(in crate::log) struct Unpaced(Arc<Group>);

impl Drop for Unpaced {
    fn drop(&mut self) {
        self.0.pacing_suspensions.fetch_sub(1, SeqCst);
    }
}

/// One shard's entries for another shard's journal.
#[derive(Default)]
pub(crate) struct SharedEntries {
    from: usize,
    commit: usize,
    /// How many checkpoints their shard had begun. Any later one covers them.
    checkpoints_begun: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) needs_sync: bool,
    /// On the way back, `None` means that the write failed.
    written_by: Option<usize>,
}

/// How a log manager reaches those of other shards.
pub(crate) trait OtherShards {
    /// Calls [`LogManager::on_shared_write`] there.
    fn return_entries(&self, to: usize, entries: Box<SharedEntries>);
    /// Calls [`LogManager::checkpoint_for`] there.
    fn checkpoint(
        &self,
        shard: usize,
        request: CheckpointRequest,
    ) -> LocalBoxFuture<'_, Result<(), LogError>>;
    /// How much of this shard's caches must make way for other uses of the node's memory.
    fn memory_shortfall(&self) -> usize {
        0
    }
}

/// One shard's part in its group.
pub(in crate::log) struct Membership {
    group: Arc<Group>,
    slot: usize,
    pub(in crate::log) others: Rc<dyn OtherShards>,
    is_writer: Cell<bool>,
    /// Taken from the slots, for this shard's next writes.
    pub(super) collected: RefCell<VecDeque<Box<SharedEntries>>>,
    #[expect(clippy::vec_box, reason = "a slot holds a pointer")]
    spares: RefCell<Vec<Box<SharedEntries>>>,
    /// For each other shard whose entries this journal has taken since a checkpoint last began to
    /// free it: the highest `checkpoints_begun` among them.
    pub(in crate::log) held: RefCell<BTreeMap<usize, u64>>,
    /// The other shards whose journals have held this one's entries.
    pub(in crate::log) writers: RefCell<BTreeSet<usize>>,
}

impl Membership {
    pub(in crate::log) fn new(
        shard: usize,
        node: &SharedLogState,
        others: Rc<dyn OtherShards>,
    ) -> Self {
        Self {
            group: node.groups[shard / SHARDS_PER_GROUP].clone(),
            slot: shard % SHARDS_PER_GROUP,
            others,
            is_writer: Cell::new(false),
            collected: RefCell::default(),
            spares: RefCell::default(),
            held: RefCell::default(),
            writers: RefCell::default(),
        }
    }

    pub(in crate::log) fn suspend_pacing(&self) -> Unpaced {
        self.group.pacing_suspensions.fetch_add(1, SeqCst);
        Unpaced(self.group.clone())
    }

    pub(in crate::log) fn is_unpaced(&self) -> bool {
        self.group.pacing_suspensions.load(SeqCst) > 0
    }

    pub(super) fn is_writer(&self) -> bool {
        self.is_writer.get()
    }

    fn try_become_writer(&self) -> bool {
        self.is_writer
            .set(!self.group.has_writer.swap(true, SeqCst));
        self.is_writer()
    }

    pub(super) fn collect(&self) {
        let collected = &mut self.collected.borrow_mut();
        (self.group.entries).drain(|_, entries| collected.push_back(entries));
    }

    /// Whoever fills a slot tries to become the writer afterwards. So entries are either collected
    /// here, or their shard finds the role free.
    pub(super) fn resign(&self) {
        if self.is_writer.take() {
            self.group.has_writer.store(false, SeqCst);
            self.collect();
        }
    }
}

impl LogManager {
    /// Leaves the backlog to the group's writer, or becomes the writer. Does neither if the backlog
    /// is too large.
    pub(super) fn share_backlog(&self) {
        let (backlog, membership) = (&self.journal.backlog, &self.journal.membership);
        let earlier = membership.group.entries.take_back(membership.slot);
        let room =
            self.options.journal_share_bytes - earlier.as_ref().map_or(0, |it| it.bytes.len());
        let plan = backlog.plan(room);
        if !plan.is_whole || membership.try_become_writer() {
            return membership.collected.borrow_mut().extend(earlier);
        }
        let entries = self.add_to(earlier, &plan);
        membership.group.entries.put(membership.slot, entries);
        membership.try_become_writer();
    }

    fn add_to(&self, earlier: Option<Box<SharedEntries>>, plan: &Plan) -> Box<SharedEntries> {
        let backlog = &self.journal.backlog;
        let mut entries = earlier.unwrap_or_else(|| {
            let spare = self.journal.membership.spares.borrow_mut().pop();
            let mut entries = spare.unwrap_or_default();
            (entries.from, entries.commit) = (self.shard, backlog.begin_commit());
            entries.needs_sync = false;
            entries.bytes.clear();
            entries
        });
        let has_only_marks = !backlog.has_data();
        entries.needs_sync |=
            backlog.fill(&mut entries.bytes, plan, entries.commit) || has_only_marks;
        entries.checkpoints_begun = self.checkpointer.begun.get();
        entries
    }

    /// Call it as the entries go into a write.
    pub(super) fn note_held(self: &Rc<Self>, entries: &SharedEntries) {
        if entries.from != self.shard {
            let mut held = self.journal.membership.held.borrow_mut();
            let highest = held.entry(entries.from).or_default();
            *highest = entries.checkpoints_begun.max(*highest);
            self.note_appended(entries.bytes.len());
        }
    }

    pub(super) fn return_entries(
        self: &Rc<Self>,
        mut entries: Box<SharedEntries>,
        is_written: bool,
    ) {
        entries.written_by = is_written.then_some(self.shard);
        match entries.from == self.shard {
            true => self.on_shared_write(entries),
            false => (self.journal.membership.others).return_entries(entries.from, entries),
        }
    }

    pub(crate) fn on_shared_write(self: &Rc<Self>, entries: Box<SharedEntries>) {
        let membership = &self.journal.membership;
        if let Some(writer) = entries.written_by.filter(|it| *it != self.shard) {
            membership.writers.borrow_mut().insert(writer);
            metrics::add(Counter::JournalSharedWrites, 1);
        }
        self.end_commit(
            entries.commit,
            entries.written_by.map(|_| entries.bytes.len()),
        );
        let mut spares = membership.spares.borrow_mut();
        if spares.len() < SPARE_ENTRIES_MAX {
            spares.push(entries);
        }
    }

    /// Waits until every entry made so far is in a journal, or never will be.
    pub(in crate::log) async fn commits_ended(&self) {
        let have_ended = self.journal.backlog.all_so_far_ended();
        (self.progress.until(|| have_ended() || self.has_failed())).await;
    }
}
