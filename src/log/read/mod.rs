//! Reading whole batches as slices of the caches; no record byte is copied.

pub(super) mod cold_cache;
pub(super) mod seek;

use std::collections::VecDeque;
use std::rc::Rc;

use super::segment::scan::BatchRange;
use super::state::State;
use super::write::tail::push_joined;
use super::{Log, LogError, LogManager};
use crate::io::Slice;
use crate::wire::Offset;
use crate::wire::batch::{BatchHeader, HEADER_BYTES};

#[derive(Clone, Copy)]
pub(crate) struct ReadLimits {
    /// Batches from this offset on are not visible to the reader.
    pub(crate) end_offset: Offset,
    pub(crate) bytes_max: usize,
    /// Return the first batch even if it exceeds `bytes_max` (KIP-74).
    pub(crate) at_least_one: bool,
}

#[derive(Default)]
pub(crate) struct Records {
    pub(crate) slices: Vec<Slice>,
    pub(crate) bytes: usize,
    /// The offset after the last batch; zero if there is none.
    pub(crate) next_offset: Offset,
    /// More batches could be read at once.
    pub(crate) has_more: bool,
    /// One of the batches is only a header, which compaction has left.
    pub(crate) has_empty_batch: bool,
}

impl Records {
    pub(crate) fn to_vec(&self) -> Vec<u8> {
        Vec::from_iter(self.slices.iter().map(|slice| &slice[..])).concat()
    }

    /// A batch may lie across slices.
    pub(crate) fn headers(&self) -> impl Iterator<Item = BatchHeader> {
        let (mut slices, mut skip) = (&self.slices[..], 0usize);
        std::iter::from_fn(move || {
            while let Some(rest) = skip.checked_sub(slices.first()?.len()) {
                (slices, skip) = (&slices[1..], rest);
            }
            let rest = slices[0][skip..]
                .iter()
                .chain(slices[1..].iter().flat_map(|it| it.iter()));
            let mut fixed = [0; HEADER_BYTES];
            fixed
                .iter_mut()
                .zip(rest)
                .for_each(|(to, from)| *to = *from);
            let header = BatchHeader::parse(&fixed).ok()?;
            skip += header.size;
            Some(header)
        })
    }

    /// Goes on while `visit` returns true. Only a batch that lies across slices is copied.
    pub(crate) fn for_each_batch(&self, mut visit: impl FnMut(&BatchHeader, &[u8]) -> bool) {
        let (mut slices, mut rest, mut joined) = (self.slices.iter(), &[][..], Vec::new());
        for header in self.headers() {
            joined.clear();
            while joined.len() + rest.len() < header.size
                && let Some(next) = slices.next()
            {
                joined.extend_from_slice(std::mem::replace(&mut rest, next));
            }
            let Some(mut batch) = rest.split_off(..header.size - joined.len()) else {
                return;
            };
            if !joined.is_empty() {
                joined.extend_from_slice(batch);
                batch = &joined;
            }
            if !visit(&header, batch) {
                return;
            }
        }
    }

    pub(crate) fn base_offset(&self) -> Option<Offset> {
        self.headers().next().map(|header| header.base_offset)
    }

    /// The offset after these batches, if there are some and compaction has emptied them all.
    pub(crate) fn end_of_gap(&self) -> Option<Offset> {
        (self.bytes > 0 && self.headers().all(|it| it.record_count == 0))
            .then_some(self.next_offset)
    }

    /// Leaves out the batches without records. Where there are no others, the last one stays, and
    /// moves the consumer past them all.
    pub(crate) fn drop_empty_batches(&mut self) {
        if !self.has_empty_batch {
            return;
        }
        let mut sizes = Vec::from_iter(self.headers().map(|it| (it.size, it.record_count > 0)));
        if let (Some(_), Some((_, is_kept))) = (self.end_of_gap(), sizes.last_mut()) {
            *is_kept = true;
        }
        let mut slices = VecDeque::from(std::mem::take(&mut self.slices));
        for (mut left, is_kept) in sizes {
            self.bytes -= if is_kept { 0 } else { left };
            while left > 0
                && let Some(slice) = slices.pop_front()
            {
                let taken = left.min(slice.len());
                if taken < slice.len() {
                    slices.push_front(slice.slice(taken..slice.len()));
                }
                if is_kept {
                    push_joined(&mut self.slices, &slice.slice(0..taken));
                }
                left -= taken;
            }
        }
    }

    /// Adds the next batch to the totals, if the limits allow.
    fn admit(&mut self, size: usize, next_offset: Offset, limits: &ReadLimits) -> bool {
        let fits =
            self.bytes + size <= limits.bytes_max || (self.bytes == 0 && limits.at_least_one);
        if fits {
            (self.bytes, self.next_offset) = (self.bytes + size, next_offset);
            self.has_empty_batch |= size == HEADER_BYTES;
        }
        self.has_more = !fits;
        fits
    }

    fn add_tail(&mut self, state: &State, offset: Offset, limits: &ReadLimits) {
        for (end, size, pieces) in state.tail.batches_from(offset) {
            if end.offset > limits.end_offset || !self.admit(size, end.offset, limits) {
                break;
            }
            pieces.for_each(|slice| push_joined(&mut self.slices, slice));
        }
    }

    /// False if the limits ended the read inside `range`.
    pub(super) fn add_range(
        &mut self,
        range: &BatchRange,
        offset: Offset,
        limits: &ReadLimits,
    ) -> bool {
        let bytes_before = self.bytes;
        let wanted = range
            .batches()
            .skip_while(|(_, header, _)| header.next_offset() <= offset);
        let admitted = wanted.take_while(|(_, header, _)| {
            header.next_offset() <= limits.end_offset
                && self.admit(header.size, header.next_offset(), limits)
        });
        let Some((.., last)) = admitted.last() else {
            return false;
        };
        self.slices.push(
            range
                .bytes
                .slice(last.end - (self.bytes - bytes_before)..last.end),
        );
        last.end == range.bytes.len()
    }
}

impl Log {
    fn check_readable(&self, offset: Offset) -> Result<(), LogError> {
        self.check_online()?;
        let segments = &self.state.borrow().segments;
        if (segments.start_offset..=segments.next_offset).contains(&offset) {
            Ok(())
        } else {
            Err(LogError::OutOfRange)
        }
    }

    /// Reads from the tail cache. `None` if the disk is needed.
    pub(crate) fn read_tail(
        &self,
        offset: Offset,
        limits: ReadLimits,
    ) -> Result<Option<Records>, LogError> {
        self.check_readable(offset)?;
        let state = self.state.borrow();
        let mut records = Records::default();
        if offset < limits.end_offset {
            if !state.tail.holds(offset) {
                return Ok(None);
            }
            records.add_tail(&state, offset, &limits);
        }
        Ok(Some(records))
    }

    /// An estimate, which takes a segment's records to be of one size.
    pub(crate) fn bytes_between(&self, offsets: std::ops::Range<Offset>) -> u64 {
        let segments = &self.state.borrow().segments;
        let first = segments.locate(offsets.start);
        let ends = segments
            .all
            .range(first + 1..)
            .map(|it| it.base_offset)
            .chain([segments.next_offset]);
        let parts = segments.all.range(first..).zip(ends).map(|(it, end)| {
            let count = (end.min(offsets.end) - it.base_offset.max(offsets.start)).max(0);
            (u128::from(it.size) * count as u128 / (end - it.base_offset).max(1) as u128) as u64
        });
        parts.sum()
    }

    /// An upper bound on the bytes from `offset` on, capped at `enough`.
    pub(crate) fn bytes_from_at_most(&self, offset: Offset, enough: usize) -> usize {
        let segments = &self.state.borrow().segments;
        let mut total = 0;
        for segment in segments.all.range(segments.locate(offset)..) {
            total += segment.size as usize;
            if total >= enough {
                return enough;
            }
        }
        total
    }
}

impl LogManager {
    /// Reads from the caches, going to the disk at most once.
    pub(crate) async fn read(
        self: &Rc<Self>,
        log: &Rc<Log>,
        mut offset: Offset,
        limits: ReadLimits,
    ) -> Result<Records, LogError> {
        if let Some(records) = log.read_tail(offset, limits)? {
            return Ok(records);
        }
        self.note_cold_read();
        let mut records = Records {
            has_more: true,
            ..Records::default()
        };
        let generation = log.state.borrow().generation;
        let mut next = loop {
            match self.load(log, offset, limits.at_least_one).await {
                // After a truncation, `limits` would be out of date.
                Err(LogError::Busy) if log.state.borrow().generation == generation => {
                    log.swap_ended().await?
                }
                loaded => break loaded?,
            }
        };
        while let Some(range) = next.take() {
            let took_all = records.add_range(&range, offset, &limits);
            offset = range.end.offset;
            let state = log.state.borrow();
            if took_all {
                self.cold.finish(state.serial, offset);
            }
            if took_all && state.tail.holds(offset) {
                records.add_tail(&state, offset, &limits);
            } else if took_all && offset < limits.end_offset {
                records.has_more = true;
                next = self.cold.get(state.serial, offset);
            }
            if next.is_none() {
                self.read_ahead(log, range.end);
            }
        }
        Ok(records)
    }
}
