//! Reading a remote log through the cache. A load goes on when nobody waits for it any more.

use std::any::Any;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::cache::{Lookup, Need};
use super::format::{decode_block, decode_extents};
use super::{Extent, Index, Location, ObjectId, RemoteError, RemoteLog, RemoteStorage};
use crate::codec::encoding::Malformed;
use crate::io::{BLOCK, Slice, timeout};
use crate::log::segment::scan::BatchRange;
use crate::log::{AbortedSet, AbortedTxn, LogError, LogId, OffsetPosition, ReadLimits, Records};
use crate::wire::Offset;

/// Room also comes free as unread blocks age, which nothing announces.
const ROOM_RECHECK: Duration = Duration::from_millis(100);

type Polled<T> = Poll<Result<T, RemoteError>>;

pub(super) struct Block {
    batches: Slice,
    aborted: Vec<AbortedTxn>,
}

impl RemoteStorage {
    fn poll_item<T: Any>(
        self: &Rc<Self>,
        at: Location,
        need: Need,
        decode: impl FnOnce(&Self, &[u8]) -> Result<T, Malformed> + 'static,
    ) -> Polled<Rc<T>> {
        match self.cache.look_up(at, need) {
            Lookup::Found(item) => {
                return Poll::Ready(
                    item?
                        .downcast()
                        .map_err(|_| self.damaged(at, "it is of another kind")),
                );
            }
            Lookup::Wait => {}
            Lookup::Reserved => {
                let this = self.clone();
                self.host.spawn(Box::pin(async move {
                    let item = this.get(at, |bytes| decode(&this, bytes)).await;
                    this.cache.fill(at, item.map(|it| Rc::new(it) as _), need);
                }));
            }
        }
        Poll::Pending
    }

    fn poll_list(self: &Rc<Self>, id: LogId, at: Location) -> Polled<Rc<Vec<Extent>>> {
        self.poll_item(at, Need::List, move |_, bytes| decode_extents(id, bytes))
    }

    fn poll_block(self: &Rc<Self>, id: LogId, at: Location) -> Polled<Rc<Block>> {
        self.poll_item(at, Need::Block, move |this, bytes| this.to_block(id, bytes))
    }

    pub(super) fn to_block(&self, id: LogId, bytes: &[u8]) -> Result<Block, Malformed> {
        let (batches, aborted) = decode_block(id, bytes)?;
        let len = batches.len().max(1).next_multiple_of(BLOCK);
        let mut copy = self.cache.arena.borrow_mut().take_blocks(len);
        copy[..batches.len()].copy_from_slice(batches);
        Ok(Block {
            batches: copy.freeze().slice(0..batches.len()),
            aborted,
        })
    }

    async fn wait<T>(&self, mut poll: impl FnMut() -> Polled<T>) -> Result<T, RemoteError> {
        loop {
            if let Poll::Ready(outcome) = poll() {
                return outcome;
            }
            let seen = self.cache.changes();
            timeout(
                ROOM_RECHECK,
                self.cache.changed.until(|| self.cache.changes() != seen),
            )
            .await;
        }
    }

    /// The first block in `offsets` with a timestamp of at least `timestamp`, cut to those offsets.
    fn poll_find(
        self: &Rc<Self>,
        id: LogId,
        (at, depth): (Location, u8),
        offsets: &Range<Offset>,
        timestamp: i64,
    ) -> Polled<Option<Extent>> {
        let list = ready!(self.poll_list(id, at))?;
        let later = list[list.partition_point(|it| it.end <= offsets.start)..].iter();
        for it in later
            .map_while(|it| it.clipped(offsets))
            .filter(|it| it.max_timestamp >= timestamp)
        {
            let found = match it.depth {
                0 => Some(it),
                _ if it.depth >= depth => {
                    return Poll::Ready(Err(self.damaged(at, "a list holds itself")));
                }
                _ => ready!(self.poll_find(id, (it.at, it.depth), &(it.start..it.end), timestamp))?,
            };
            if found.is_some() {
                return Poll::Ready(Ok(found));
            }
        }
        Poll::Ready(Ok(None))
    }

    pub(super) fn poll_extent(
        self: &Rc<Self>,
        id: LogId,
        log: &RemoteLog,
        offset: Offset,
    ) -> Polled<Extent> {
        let root = log
            .index
            .filter(|_| (log.start..log.end).contains(&offset))
            .ok_or(LogError::OutOfRange)?;
        let found = ready!(self.poll_find(id, (root, u8::MAX), &(offset..log.end), i64::MIN))?;
        Poll::Ready(
            found
                .filter(|it| it.start == offset)
                .ok_or_else(|| self.damaged(root, format_args!("it lacks offset {offset}"))),
        )
    }

    /// The block that holds `offset`. It also starts to load the next ones.
    fn poll_at(
        self: &Rc<Self>,
        id: LogId,
        log: &RemoteLog,
        offset: Offset,
    ) -> Polled<(Extent, Rc<Block>)> {
        let extent = ready!(self.poll_extent(id, log, offset))?;
        let block = self.poll_block(id, extent.at);
        // Otherwise it waits for room, which later blocks would take for good.
        if self.cache.contains(&extent.at) {
            self.read_ahead(id, log, &extent);
        }
        block.map_ok(|it| (extent, it))
    }

    /// Whether [`Self::read`] would return at once. If not, this has begun to load what it needs.
    pub(crate) fn is_loaded(
        self: &Rc<Self>,
        id: LogId,
        log: &RemoteLog,
        offset: Offset,
    ) -> Result<bool, RemoteError> {
        Ok(self.poll_at(id, log, offset)?.is_ready())
    }

    pub(crate) async fn load(self: &Rc<Self>, id: LogId, log: &RemoteLog, offset: Offset) {
        // The cache keeps an error for the reader.
        let _ = self.wait(|| self.poll_at(id, log, offset)).await;
    }

    /// Batches of one block, and at least the aborted transactions among them.
    pub(crate) async fn read(
        self: &Rc<Self>,
        id: LogId,
        log: &RemoteLog,
        offset: Offset,
        limits: ReadLimits,
    ) -> Result<(Records, AbortedSet), RemoteError> {
        let (extent, block) = self.wait(|| self.poll_at(id, log, offset)).await?;
        self.cache.note_read(&extent.at);
        let start = OffsetPosition::start_of(extent.start);
        let (range, mut records) = (
            BatchRange {
                start,
                end: start,
                bytes: block.batches.clone(),
            },
            Records::default(),
        );
        if !range
            .batches()
            .any(|(_, it, _)| (it.base_offset..it.next_offset()).contains(&offset))
        {
            return Err(self.damaged(extent.at, format_args!("it lacks offset {offset}")));
        }
        records.add_range(
            &range,
            offset,
            &ReadLimits {
                end_offset: limits.end_offset.min(extent.end),
                ..limits
            },
        );
        records.has_more |= records.bytes > 0 && records.next_offset < limits.end_offset;
        Ok((records, [&block.aborted[..], &log.aborted].concat().into()))
    }

    /// Where the first block from `offset` on starts that has a timestamp of at least `timestamp`.
    pub(crate) async fn find_by_time(
        self: &Rc<Self>,
        id: LogId,
        log: &RemoteLog,
        offset: Offset,
        timestamp: i64,
    ) -> Result<Option<Offset>, RemoteError> {
        let Some(root) = log.index else {
            return Ok(None);
        };
        let found =
            self.wait(|| self.poll_find(id, (root, u8::MAX), &(offset..log.end), timestamp));
        Ok(found.await?.map(|it| it.start))
    }

    /// The root, and whether it lists more than the log still has.
    pub(crate) async fn index(
        self: &Rc<Self>,
        id: LogId,
        log: &RemoteLog,
    ) -> Result<(Index, bool), RemoteError> {
        let Some(root) = log.index else {
            return Ok(Default::default());
        };
        let list = self.wait(|| self.poll_list(id, root)).await?;
        let index = Index::within(&list, &(log.start..log.end));
        let has_more = index.0.first() != list.first() || index.0.last() != list.last();
        Ok((index, has_more))
    }

    /// Takes what retention deletes out of `index`, and returns the first offset that stays.
    /// `None` if nothing does.
    pub(crate) async fn expire(
        self: &Rc<Self>,
        id: LogId,
        index: &mut Index,
        limits: (Option<i64>, Option<u64>),
        later_bytes: u64,
    ) -> Result<Option<Offset>, RemoteError> {
        loop {
            let expired = index.expired(self.host.now_ms(), limits, later_bytes);
            index.0.drain(..expired);
            // A list keeps all its objects, so the first is replaced by what is left of it.
            let Some(first) = index.0.first().copied().filter(|it| it.depth > 1) else {
                return Ok(index.0.first().map(|it| it.start));
            };
            let children = Index::within(
                &self.wait(|| self.poll_list(id, first.at)).await?,
                &(first.start..first.end),
            );
            if children
                .0
                .first()
                .is_none_or(|it| it.start != first.start || it.depth >= first.depth)
            {
                return Err(self.damaged(first.at, "it lacks some of its offsets"));
            }
            index.0.splice(..1, children.0);
        }
    }

    /// Adds every object of this cluster's store that `log` needs.
    pub(crate) async fn mark(
        &self,
        id: LogId,
        log: &RemoteLog,
        live: &mut BTreeSet<ObjectId>,
    ) -> Result<(), RemoteError> {
        let is_own = |at: &Location| at.object.store == self.own_store();
        let mut lists = Vec::from_iter(log.index.filter(is_own).map(|it| (it, u8::MAX)));
        while let Some((at, depth)) = lists.pop() {
            live.insert(at.object);
            for it in self
                .get(at, |bytes| decode_extents(id, bytes))
                .await?
                .iter()
                .filter(|it| is_own(&it.at))
            {
                live.insert(it.at.object);
                lists.extend((2..depth).contains(&it.depth).then_some((it.at, it.depth)));
            }
        }
        Ok(())
    }

    pub(crate) fn release_idle(&self) {
        self.cache.release_idle();
    }
}
