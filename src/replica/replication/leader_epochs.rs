//! The offset at which each leader epoch's records begin (KIP-101).

use crate::codec::codec;
use crate::wire::{LeaderEpoch, Offset};

/// Epoch and first offset, both rising. Only epochs that wrote are listed.
#[derive(Default)]
pub(in crate::replica) struct LeaderEpochCache(pub(in crate::replica) Vec<(LeaderEpoch, Offset)>);

codec! { struct LeaderEpochCache { 0 } }

impl LeaderEpochCache {
    pub(in crate::replica) fn note(&mut self, epoch: LeaderEpoch, base_offset: Offset) {
        let last = self.0.last().copied();
        assert!(
            last.is_none_or(|(last, start)| last <= epoch && start <= base_offset),
            "leader epochs never fall: {epoch} at {base_offset} follows {last:?}"
        );
        if last.is_none_or(|(last, _)| last < epoch) {
            self.0.push((epoch, base_offset));
        }
    }

    pub(in crate::replica) fn contains(&self, epoch: LeaderEpoch) -> bool {
        self.0.iter().rev().any(|(known, _)| *known == epoch)
    }

    /// The epoch of the record at `offset`.
    pub(in crate::replica) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0
            .iter()
            .rfind(|(_, start)| *start <= offset)
            .map(|(epoch, _)| *epoch)
    }

    /// The largest known epoch not above `epoch`, and where the next one starts.
    pub(in crate::replica) fn end_of(
        &self,
        epoch: LeaderEpoch,
        current: LeaderEpoch,
        log_end: Offset,
    ) -> Option<(LeaderEpoch, Offset)> {
        if epoch == current {
            return Some((current, log_end));
        }
        let (before, after) = self
            .0
            .split_at(self.0.partition_point(|(known, _)| *known <= epoch));
        let end = after.first().map_or(log_end, |(_, start)| *start);
        (LeaderEpoch::FIRST..current)
            .contains(&epoch)
            .then(|| (before.last().map_or(epoch, |(known, _)| *known), end))
    }

    pub(in crate::replica) fn truncate(&mut self, next_offset: Offset) {
        self.0.retain(|(_, start)| *start < next_offset);
    }

    pub(in crate::replica) fn forget_before(&mut self, start_offset: Offset) {
        if let Some(current) = self.0.iter().rposition(|(_, start)| *start <= start_offset) {
            self.0.drain(..current);
            self.0[0].1 = start_offset;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_that_wrote_begins() {
        let mut epochs = LeaderEpochCache::default();
        for (epoch, offset) in [(1, 0), (1, 5), (4, 10), (5, 30)] {
            epochs.note(LeaderEpoch(epoch), Offset(offset));
        }
        let end_of = |epochs: &LeaderEpochCache, epoch, log_end| {
            let found = epochs.end_of(LeaderEpoch(epoch), LeaderEpoch(7), Offset(log_end));
            found.map(|(epoch, end)| (epoch.0, end.0))
        };
        let ends: Vec<_> = (-1..9).map(|epoch| end_of(&epochs, epoch, 50)).collect();
        let known = [
            (0, 0),
            (1, 10),
            (1, 10),
            (1, 10),
            (4, 30),
            (5, 50),
            (5, 50),
            (7, 50),
        ]
        .map(Some);
        assert_eq!(ends, [&[None][..], &known, &[None]].concat());

        epochs.forget_before(Offset(20));
        epochs.truncate(Offset(30));
        assert_eq!(
            (end_of(&epochs, 1, 30), end_of(&epochs, 5, 30)),
            (Some((1, 20)), Some((4, 30)))
        );
        assert_eq!(
            (epochs.at(Offset(19)), epochs.at(Offset(20))),
            (None, Some(LeaderEpoch(4)))
        );
    }
}
