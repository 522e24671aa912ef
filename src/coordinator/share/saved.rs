//! What is stored of a share partition. Each write replaces the whole.

use std::ops::Range;

use super::Holder;
use super::delays::DelayIndex;
use crate::codec::encoding::{self, Malformed};
use crate::codec::{Codec, codec};
use crate::wire::{LeaderEpoch, Offset, varint};

/// Why a record goes to the dead-letter topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Rejected,
    DeliveryLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SavedStatus {
    Available,
    Acquired(Holder),
    Archiving(Cause),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SavedRange {
    pub(super) offsets: Range<i64>,
    pub(super) delivery_count: u16,
    pub(super) status: SavedStatus,
}

/// In the order of their offsets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct SavedRanges(pub(super) Vec<SavedRange>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SavedState {
    /// Of the leader that wrote it. `None` if an operator or a restore did.
    pub(crate) leader_epoch: Option<LeaderEpoch>,
    /// Where that leader's own records begin.
    pub(crate) epoch_start: Offset,
    pub(super) reads_committed: bool,
    pub(super) next_offset: Offset,
    pub(super) unsettled: SavedRanges,
    pub(super) delayed: DelayIndex,
    pub(crate) redeliveries: u64,
}

codec! {
    enum Cause { 1 => Rejected, 2 => DeliveryLimit }
    enum SavedStatus { 1 => Available, 2 => Acquired(holder), 3 => Archiving(cause) }
    struct SavedState { leader_epoch as MinusOne, epoch_start, reads_committed, next_offset, unsettled, delayed, redeliveries }
}

/// Joins the neighbours that are alike.
impl FromIterator<SavedRange> for SavedRanges {
    fn from_iter<I: IntoIterator<Item = SavedRange>>(ranges: I) -> Self {
        let mut joined = Vec::<SavedRange>::new();
        for next in ranges {
            match joined.last_mut() {
                Some(last)
                    if (last.offsets.end, last.delivery_count, last.status)
                        == (next.offsets.start, next.delivery_count, next.status) =>
                {
                    last.offsets.end = next.offsets.end
                }
                _ => joined.push(next),
            }
        }
        Self(joined)
    }
}

/// Varints, since ordering by key leaves thousands of short ranges.
impl Codec for SavedRanges {
    fn put(&self, out: &mut Vec<u8>) {
        let mut end = 0;
        encoding::put_list(out, self.0.iter(), |out, it| {
            for number in [
                it.offsets.start - end,
                it.offsets.end - it.offsets.start,
                it.delivery_count.into(),
            ] {
                varint::put_signed(out, number);
            }
            it.status.put(out);
            end = it.offsets.end;
        });
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let mut end = 0i64;
        let mut range = |input: &mut &[u8]| {
            let mut number = || varint::take_i64(input).filter(|it| *it >= 0);
            let start = end.checked_add(number()?)?;
            end = start.checked_add(number()?).filter(|end| *end > start)?;
            Some(SavedRange {
                offsets: start..end,
                delivery_count: number()?.try_into().ok()?,
                status: Codec::get(input).ok()?,
            })
        };
        encoding::get_list(input, |input| {
            range(input).ok_or(Malformed("a range of a share partition is invalid"))
        })
        .map(Self)
    }
}

impl SavedState {
    pub(crate) fn starting_at(next_offset: Offset) -> Self {
        Self {
            next_offset,
            ..Self::default()
        }
    }

    /// Without anything from `end` on.
    pub(crate) fn cut_at(mut self, end: Offset) -> Self {
        self.next_offset = self.next_offset.min(end);
        self.unsettled.0.retain_mut(|it| {
            it.offsets.end = it.offsets.end.min(end.0);
            !it.offsets.is_empty()
        });
        self.delayed.regions.retain_mut(|it| {
            it.end = it.end.min(end.0);
            it.first < it.end
        });
        self
    }

    /// Kafka's share-partition start offset: every record before it is settled.
    pub(crate) fn start_offset(&self) -> i64 {
        let firsts = [
            self.unsettled.0.first().map(|it| it.offsets.start),
            self.delayed.regions.first().map(|it| it.first),
        ];
        firsts
            .into_iter()
            .flatten()
            .fold(self.next_offset.0, i64::min)
    }

    fn count(&self, wanted: fn(&SavedRange) -> bool) -> i64 {
        let ranges = self.unsettled.0.iter().filter(|it| wanted(it));
        ranges.map(|it| it.offsets.end - it.offsets.start).sum()
    }

    pub(crate) fn in_flight_count(&self) -> i64 {
        self.count(|it| matches!(it.status, SavedStatus::Acquired(_)))
    }

    pub(crate) fn delayed_count(&self) -> i64 {
        self.delayed.regions.iter().map(|it| it.count).sum()
    }

    /// The offset that a consumer group with the same lag would have committed.
    pub(crate) fn position(&self) -> i64 {
        self.next_offset.0 - self.count(|_| true) - self.delayed_count()
    }

    pub(crate) fn size_in_memory(&self) -> usize {
        size_of_val(&self.unsettled.0[..]) + size_of_val(&self.delayed.regions[..])
    }
}
