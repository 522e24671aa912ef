//! The root of a partition's index, and the decisions about it. No I/O.

use std::ops::Range;

use super::Extent;
use crate::wire::Offset;

/// How many extents go into one list when the root grows.
pub(super) const FAN_OUT: usize = if cfg!(test) { 2 } else { 32 };
/// Retention unfolds the first lists into the root, and these must not be folded again.
const FRONT_EXTENTS: usize = if cfg!(test) { 2 } else { 3 * FAN_OUT };
/// Each costs a reader a request.
const SHARED_EXTENTS_MAX: usize = if cfg!(test) { 3 } else { 32 };

/// Each extent starts where the one before it ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Index(pub(super) Vec<Extent>);

impl Index {
    pub(super) fn within(extents: &[Extent], offsets: &Range<Offset>) -> Self {
        Self(
            extents
                .iter()
                .filter_map(|it| it.clipped(offsets))
                .collect(),
        )
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.iter().map(|it| it.bytes).sum()
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        self.0.iter().map(|it| it.max_timestamp).fold(-1, i64::max)
    }

    /// Puts `new` in the place of the offsets that it covers. Those keep the times of their first upload.
    pub(crate) fn splice(&mut self, mut new: Vec<Extent>) {
        let Some((first, last)) = new.first().copied().zip(new.last().copied()) else {
            return;
        };
        let old_end = self.0.last().map(|it| it.end);
        for extent in &mut new {
            let replaced = || {
                self.0[self.0.partition_point(|it| it.end <= extent.start)..]
                    .iter()
                    .take_while(|it| it.start < extent.end)
            };
            let first_ms = replaced()
                .map(|it| it.first_ms)
                .fold(extent.first_ms, i64::min);
            let last_ms = replaced()
                .map(|it| it.last_ms)
                .max()
                .filter(|_| Some(extent.end) <= old_end);
            (extent.first_ms, extent.last_ms) = (first_ms, last_ms.unwrap_or(extent.last_ms));
        }
        let (before, after) = (
            Self::within(&self.0, &(Offset::ZERO..first.start)),
            Self::within(&self.0, &(last.end..Offset::MAX)),
        );
        self.0 = [before.0, new, after.0].concat();
    }

    pub(crate) fn keep_from(&mut self, start: Offset) {
        *self = Self::within(&self.0, &(start..Offset::MAX));
    }

    /// How many extents at the front retention deletes. `later_bytes` are not uploaded yet.
    pub(super) fn expired(
        &self,
        now_ms: i64,
        (ms, bytes): (Option<i64>, Option<u64>),
        later_bytes: u64,
    ) -> usize {
        let mut left = self.bytes() + later_bytes;
        let is_expired = |it: &&Extent| {
            left -= it.bytes;
            ms.is_some_and(|limit| now_ms - it.newest_ms() > limit)
                || bytes.is_some_and(|limit| left >= limit)
        };
        self.0.iter().take_while(is_expired).count()
    }

    /// The first extents from `frozen` on that are `wanted` and follow each other.
    fn first_run(&self, frozen: Offset, wanted: impl Fn(&Extent) -> bool) -> &[Extent] {
        let rest = &self.0[self.0.partition_point(|it| it.start < frozen)..];
        let rest = &rest[rest.iter().take_while(|it| !wanted(it)).count()..];
        &rest[..rest.iter().take_while(|it| wanted(it)).count()]
    }

    /// Offsets that must move to objects of their own: those in another cluster's store, or in a
    /// shared object since before `since_ms`. A shared object keeps what others have deleted.
    pub(crate) fn to_move(
        &self,
        frozen: Offset,
        own_store: u16,
        since_ms: i64,
    ) -> Option<Range<Offset>> {
        let shared = Some(self.first_run(frozen, |it| it.is_shared))
            .filter(|run| run.iter().any(|it| it.first_ms < since_ms));
        let foreign = self.first_run(frozen, |it| it.at.object.store != own_store);
        let run = if foreign.is_empty() { shared? } else { foreign };
        Some(run.first()?.start..run.last()?.end)
    }

    /// Where the next upload starts, if it is to take the small extents at the end along.
    pub(crate) fn to_merge(
        &self,
        frozen: Offset,
        new_bytes: u64,
        block_bytes: usize,
    ) -> Option<Offset> {
        let count = self
            .0
            .iter()
            .rev()
            .take_while(|it| it.is_shared && it.start >= frozen)
            .count();
        let small = &self.0[self.0.len() - count..];
        let is_due = count >= SHARED_EXTENTS_MAX
            || small.iter().map(|it| it.bytes).sum::<u64>() + new_bytes > block_bytes as u64;
        small.first().filter(|_| is_due).map(|it| it.start)
    }

    /// Places in the root that can become one list, which keeps the root small.
    pub(super) fn to_fold(&self, frozen: Offset, own_store: u16) -> Option<Range<usize>> {
        let is_alike = |all: &[Extent]| {
            all.iter().all(|it| {
                it.depth.max(1) == all[0].depth.max(1)
                    && !it.is_shared
                    && it.at.object.store == own_store
                    && it.start >= frozen
            })
        };
        let first = FRONT_EXTENTS
            + self
                .0
                .get(FRONT_EXTENTS..)?
                .windows(FAN_OUT)
                .position(is_alike)?;
        Some(first..first + FAN_OUT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::remote::{Location, ObjectId};
    use crate::wire::Uuid;

    fn extent(offsets: Range<i64>, ms: i64) -> Extent {
        let object = ObjectId {
            store: 0,
            generation: ms as u64,
            name: Uuid::ZERO,
        };
        Extent {
            start: Offset(offsets.start),
            end: Offset(offsets.end),
            at: Location {
                object,
                position: 0,
                len: 0,
            },
            depth: 0,
            is_shared: false,
            bytes: 10 * (offsets.end - offsets.start) as u64,
            max_timestamp: -1,
            first_ms: ms,
            last_ms: ms,
        }
    }

    #[test]
    fn each_offset_is_in_the_extent_that_was_spliced_last_and_gets_no_older() {
        for seed in 0..200 {
            let (mut rng, mut index, mut model) = (
                fastrand::Rng::with_seed(seed),
                Index::default(),
                Vec::<(i64, i64)>::new(),
            );
            for now_ms in 0..40 {
                let start = rng.usize(..=model.len());
                let end = start + rng.usize(1..9);
                index.splice(vec![extent(start as i64..end as i64, now_ms)]);
                model.resize(model.len().max(end), (now_ms, now_ms));
                model[start..end].iter_mut().for_each(|it| it.0 = now_ms);
                let found = Vec::from_iter(
                    index
                        .0
                        .iter()
                        .flat_map(|it| (it.start.0..it.end.0).map(move |at| (at, it))),
                );
                assert_eq!(
                    (found.len(), index.bytes()),
                    (model.len(), 10 * model.len() as u64)
                );
                for ((offset, (written_ms, uploaded_ms)), (at, it)) in (0..).zip(&model).zip(found)
                {
                    assert_eq!((offset, *written_ms as u64), (at, it.at.object.generation));
                    assert!(
                        (it.first_ms..=it.last_ms).contains(uploaded_ms),
                        "seed {seed}"
                    );
                }
            }
        }
    }

    #[test]
    fn retention_takes_whole_extents_from_the_front() {
        let index = Index(vec![
            extent(0..10, 100),
            extent(10..20, 900),
            extent(20..30, 200),
        ]);
        for (limits, later_bytes, expired) in [
            ((None, None), 0, 0),
            ((Some(500), None), 0, 1),
            ((Some(50), None), 0, 3),
            ((None, Some(201)), 0, 0),
            ((None, Some(200)), 0, 1),
            ((None, Some(200)), 100, 2),
        ] {
            assert_eq!(index.expired(1000, limits, later_bytes), expired);
        }
    }
}
