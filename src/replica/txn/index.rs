//! The transactions in one log: which are open, and which were aborted. No I/O.
//!
//! Like the producer state, the index follows the log. A transaction is *settled* once its marker
//! lies below the high watermark. Until then it holds the last stable offset back, and a truncation
//! can reopen it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::codec::codec;
use crate::log::AbortedTxn;
use crate::wire::batch::{BatchHeader, Marker};
use crate::wire::{Offset, ProducerId};

/// This many aborted transactions leave memory together, for a file.
const ABORTS_PER_FILE: usize = if cfg!(test) { 4 } else { 1024 };

struct Ended {
    /// The transaction's offsets, whether it committed or aborted.
    span: AbortedTxn,
    commits: bool,
}

/// A file of aborted transactions.
#[derive(Clone, Copy)]
struct AbortFile {
    first_offset: Offset,
    last_marker_offset: Offset,
}

#[derive(Default)]
pub(in crate::replica) struct Transactions {
    /// By producer, the first offset.
    open: BTreeMap<ProducerId, Offset>,
    /// Not yet settled. This and the next two fields are in marker order.
    ended: VecDeque<Ended>,
    filed: Vec<AbortFile>,
    aborted: Vec<AbortedTxn>,
    /// The first offsets of the transactions in `open` and `ended`.
    unstable: BTreeSet<Offset>,
    /// The offset after the last settled marker.
    stable_until: Offset,
    /// The records of transactions aborted before this are gone, and so are their entries.
    floor: Offset,
}

codec! {
    struct Ended { span, commits }
    struct AbortFile { first_offset, last_marker_offset }
    struct Transactions { open, ended, filed, aborted, unstable, stable_until, floor }
}

impl Transactions {
    pub(in crate::replica) fn note(&mut self, header: &BatchHeader, marker: Option<Marker>) {
        let (Some(producer_id), offset) = (header.producer_id, header.base_offset) else {
            return;
        };
        if let Some(Marker { commits, .. }) = marker {
            let ended = self
                .open
                .remove(&producer_id)
                .map(|first_offset| AbortedTxn {
                    producer_id,
                    first_offset,
                    marker_offset: offset,
                });
            self.ended.extend(ended.map(|span| Ended { span, commits }));
        // Compaction may leave the header of a batch whose marker it removes.
        } else if header.record_count > 0 && !header.is_control() {
            self.unstable
                .insert(*self.open.entry(producer_id).or_insert(offset));
        }
    }

    pub(in crate::replica) fn on_high_watermark(&mut self, high_watermark: Offset) {
        let is_replicated = |it: &mut Ended| it.span.marker_offset < high_watermark;
        while let Some(Ended { span, commits }) = self.ended.pop_front_if(is_replicated) {
            self.unstable.remove(&span.first_offset);
            self.stable_until = span.marker_offset + 1;
            self.aborted.extend((!commits).then_some(span));
        }
    }

    pub(in crate::replica) fn first_unstable_offset(&self) -> Option<Offset> {
        self.unstable.first().copied()
    }

    pub(in crate::replica) fn open_since(&self, producer_id: ProducerId) -> Option<Offset> {
        self.open.get(&producer_id).copied()
    }

    /// The transactions with records before `high_watermark` and no marker, as if aborted there.
    pub(in crate::replica) fn unsettled_at(&self, high_watermark: Offset) -> Vec<AbortedTxn> {
        let ended = self
            .ended
            .iter()
            .map(|it| (it.span.producer_id, it.span.first_offset));
        let all = self
            .open
            .iter()
            .map(|(id, first)| (*id, *first))
            .chain(ended)
            .filter(|it| it.1 < high_watermark);
        all.map(|(producer_id, first_offset)| AbortedTxn {
            producer_id,
            first_offset,
            marker_offset: high_watermark,
        })
        .collect()
    }

    /// Whether an open transaction begins within `offsets`.
    pub(in crate::replica) fn any_open_from(&self, offsets: Range<Offset>) -> bool {
        self.first_unstable_offset()
            .is_some_and(|first| first < offsets.end)
            && self.open.values().any(|first| offsets.contains(first))
    }

    /// The index cannot undo a truncation below this offset.
    pub(in crate::replica) fn stable_until(&self) -> Offset {
        self.stable_until
    }

    pub(in crate::replica) fn truncate(&mut self, next_offset: Offset) {
        if next_offset < self.stable_until || next_offset == Offset::ZERO {
            // Only a reset goes that far, and it keeps no record.
            *self = Self::default();
        }
        let is_truncated = |it: &mut Ended| it.span.marker_offset >= next_offset;
        while let Some(Ended { span, .. }) = self.ended.pop_back_if(is_truncated) {
            self.open.insert(span.producer_id, span.first_offset);
        }
        self.open.retain(|_, first| *first < next_offset);
        self.unstable.split_off(&next_offset);
    }

    pub(in crate::replica) fn floor(&self) -> Offset {
        self.floor
    }

    /// True if a file is no longer needed.
    pub(in crate::replica) fn forget_before(&mut self, offset: Offset) -> bool {
        let files = (self.filed).partition_point(|it| it.last_marker_offset < offset);
        let entries = (self.aborted).partition_point(|it| it.marker_offset < offset);
        self.filed.drain(..files);
        self.aborted.drain(..entries);
        self.floor = self.floor.max(offset);
        files > 0
    }

    /// The aborted transactions in memory that overlap `offsets`, and the files with any others.
    pub(in crate::replica) fn aborted_in(
        &self,
        offsets: &Range<Offset>,
    ) -> (Vec<AbortedTxn>, Vec<Offset>) {
        let passed = (self.filed).partition_point(|it| it.last_marker_offset < offsets.start);
        let files = (self.filed[passed..].iter()).filter(|it| it.first_offset < offsets.end);
        (
            overlapping(&self.aborted, offsets).collect(),
            files.map(|it| it.last_marker_offset).collect(),
        )
    }

    /// What the next file should hold, if one is due.
    pub(in crate::replica) fn to_file(&self) -> Option<&[AbortedTxn]> {
        self.aborted.get(..ABORTS_PER_FILE)
    }

    pub(in crate::replica) fn note_written_to_file(&mut self, list: &[AbortedTxn]) {
        // Some may have been forgotten while the file was written.
        if let Some(last) = list.last().filter(|_| self.aborted.starts_with(list)) {
            let firsts = self.aborted.drain(..list.len()).map(|it| it.first_offset);
            self.filed.push(AbortFile {
                first_offset: firsts.fold(Offset::MAX, Offset::min),
                last_marker_offset: last.marker_offset,
            });
            self.aborted.shrink_to_fit();
        }
    }
}

/// `list` is in the order of the markers.
pub(in crate::replica) fn overlapping(
    list: &[AbortedTxn],
    offsets: &Range<Offset>,
) -> impl Iterator<Item = AbortedTxn> {
    let passed = list.partition_point(|it| it.marker_offset < offsets.start);
    (list[passed..].iter().copied()).filter(|it| it.first_offset < offsets.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::Codec;
    use crate::wire::LeaderEpoch;

    /// A batch of one record, or a marker that commits or not.
    type Step = (i64, Option<bool>);

    fn note(transactions: &mut Transactions, base_offset: i64, (producer_id, end): Step) {
        let header = BatchHeader {
            base_offset: Offset(base_offset),
            producer_id: ProducerId::from_wire(producer_id),
            record_count: 1,
            ..BatchHeader::EMPTY
        };
        let marker = end.map(|commits| Marker {
            producer_id: ProducerId(producer_id),
            producer_epoch: 0,
            commits,
            coordinator_epoch: Some(LeaderEpoch(0)),
        });
        transactions.note(&header, marker);
    }

    /// The marker that follows the batch at `offset`: its offset, and whether it commits.
    fn end_of(log: &[Step], offset: usize) -> Option<(i64, bool)> {
        let mut later = (offset as i64..).zip(&log[offset..]);
        later.find_map(|(at, (producer, end))| {
            Some((at, end.filter(|_| *producer == log[offset].0)?))
        })
    }

    #[test]
    fn the_index_matches_the_log_through_truncations_files_and_snapshots() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut state, mut files) = (Transactions::default(), BTreeMap::new());
            let (mut log, mut high_watermark) = (Vec::<Step>::new(), 0);
            for _ in 0..150 {
                let end = log.len() as i64;
                match rng.u8(0..12) {
                    0 => {
                        log.truncate(rng.i64(high_watermark..=end) as usize);
                        state.truncate(Offset(log.len() as i64));
                    }
                    1 | 2 => high_watermark = rng.i64(high_watermark..=end),
                    3 => state = Codec::get(&mut &state.encoded()[..]).unwrap(),
                    _ => {
                        log.push((rng.i64(0..3), rng.bool().then(|| rng.u8(0..3) == 0)));
                        note(&mut state, end, log[end as usize]);
                    }
                }
                state.on_high_watermark(Offset(high_watermark));
                if let Some(list) = state.to_file().map(<[_]>::to_vec) {
                    state.note_written_to_file(&list);
                    files.insert(list[list.len() - 1].marker_offset, list);
                }

                let records = || (0..log.len()).filter(|at| log[*at].1.is_none());
                let unstable = records()
                    .find(|at| end_of(&log, *at).is_none_or(|(end, _)| end >= high_watermark));
                let expected = unstable.map(|at| Offset(at as i64));
                assert_eq!(state.first_unstable_offset(), expected, "seed {seed}");
                for at in records().take_while(|at| unstable != Some(*at)) {
                    let offsets = Offset(at as i64)..Offset(at as i64 + 1);
                    let (mut found, names) = state.aborted_in(&offsets);
                    found.extend(
                        names
                            .iter()
                            .flat_map(|it| overlapping(&files[it], &offsets)),
                    );
                    let is_listed = found
                        .iter()
                        .any(|it| it.producer_id == ProducerId(log[at].0));
                    assert_eq!(is_listed, !end_of(&log, at).unwrap().1, "seed {seed}");
                }
            }
        }
    }
}
