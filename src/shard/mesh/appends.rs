//! The way back for the outcomes of appends. Unlike a [`super::Reply`], it allocates nothing and
//! shares nothing between threads: a message carries a key into a slab on the caller's shard.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use slab::Slab;

use super::{Mesh, Message};
use crate::io::Event;
use crate::replica::Appended;
use crate::shard::{Append, ShardId};
use crate::wire::ErrorCode;

/// A larger slab is freed once it is empty.
const SLAB_KEPT_MAX: usize = 4096;

/// As in [`Append::tag`].
type Tag = (u32, u32);

/// Where the outcome of one append goes.
#[derive(Clone, Copy)]
pub(crate) struct AppendCaller {
    shard: ShardId,
    key: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct AppendTimes {
    /// When the partition's shard took it up.
    pub(crate) taken_at: Instant,
    /// When it went on to wait for followers, if it did.
    pub(crate) stored_at: Option<Instant>,
    pub(crate) completed_at: Instant,
}

pub(crate) type AppendOutcome = Result<Appended, ErrorCode>;

/// Collects the outcomes of one request's appends.
#[derive(Default)]
pub(crate) struct AppendResults(Rc<Results>);

#[derive(Default)]
struct Results {
    /// Each with the tag of its append.
    outcomes: RefCell<Vec<(Tag, AppendOutcome)>>,
    pending: Cell<usize>,
    last_times: Cell<Option<AppendTimes>>,
    completed: Event,
}

impl AppendResults {
    /// Once every append is committed or has failed, passes on each outcome with its tag. Returns
    /// the times of the last to complete, unless an earlier call has.
    pub(crate) fn poll_drain(
        &self,
        cx: &Context<'_>,
        mut take: impl FnMut(Tag, AppendOutcome),
    ) -> Poll<Option<AppendTimes>> {
        if self.0.pending.get() > 0 {
            self.0.completed.register(cx.waker());
            return Poll::Pending;
        }
        (self.0.outcomes.borrow_mut().drain(..)).for_each(|(tag, outcome)| take(tag, outcome));
        Poll::Ready(self.0.last_times.take())
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let outcome_bytes = size_of::<(Tag, AppendOutcome)>();
        size_of::<Results>() + self.0.outcomes.borrow().capacity() * outcome_bytes
    }
}

/// The appends that this shard has sent and not yet heard of. Request memory bounds them.
#[derive(Default)]
pub(super) struct SentAppends(RefCell<Slab<(Rc<Results>, Tag)>>);

/// Removes an entry, and frees what a burst has left.
pub(in crate::shard) fn remove_and_trim<T>(slab: &mut Slab<T>, key: usize) -> T {
    let entry = slab.remove(key);
    if slab.is_empty() && slab.capacity() > SLAB_KEPT_MAX {
        *slab = Slab::new();
    }
    entry
}

impl SentAppends {
    pub(super) fn complete(&self, key: u32, outcome: AppendOutcome, times: AppendTimes) {
        let (results, tag) = remove_and_trim(&mut self.0.borrow_mut(), key as usize);
        results.outcomes.borrow_mut().push((tag, outcome));
        results.pending.update(|count| count - 1);
        if results.pending.get() == 0 {
            results.last_times.set(Some(times));
            results.completed.notify();
        }
    }
}

impl Mesh {
    /// Counts `append` as pending in `results`.
    pub(in crate::shard) fn expect(
        &self,
        append: &Append,
        results: &AppendResults,
    ) -> AppendCaller {
        results.0.pending.update(|count| count + 1);
        let entry = (results.0.clone(), append.tag);
        AppendCaller {
            shard: self.id,
            key: self.sent_appends.0.borrow_mut().insert(entry) as u32,
        }
    }

    pub(in crate::shard) fn complete_append(
        &self,
        AppendCaller { shard, key }: AppendCaller,
        outcome: AppendOutcome,
        times: AppendTimes,
    ) {
        match shard == self.id {
            true => self.sent_appends.complete(key, outcome, times),
            false => self.post(
                shard,
                Message::Appended {
                    key,
                    outcome,
                    times,
                },
            ),
        }
    }
}
