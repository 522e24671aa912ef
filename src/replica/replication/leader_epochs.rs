//! The offset at which each leader epoch's records begin (KIP-101).

use crate::codec::codec;

/// Epoch and first offset, both rising. Only epochs that wrote are listed.
#[derive(Default)]
pub(in crate::replica) struct LeaderEpochCache(pub(in crate::replica) Vec<(i32, i64)>);

codec! { struct LeaderEpochCache { 0 } }

impl LeaderEpochCache {
    pub(in crate::replica) fn note(&mut self, epoch: i32, base_offset: i64) {
        let last = self.0.last().copied();
        assert!(
            last.is_none_or(|(last, start)| last <= epoch && start <= base_offset),
            "leader epochs never fall: {epoch} at {base_offset} follows {last:?}"
        );
        if last.is_none_or(|(last, _)| last < epoch) {
            self.0.push((epoch, base_offset));
        }
    }

    pub(in crate::replica) fn contains(&self, epoch: i32) -> bool {
        self.0.iter().rev().any(|(known, _)| *known == epoch)
    }

    /// The epoch of the record at `offset`.
    pub(in crate::replica) fn at(&self, offset: i64) -> Option<i32> {
        self.0
            .iter()
            .rfind(|(_, start)| *start <= offset)
            .map(|(epoch, _)| *epoch)
    }

    /// The largest known epoch not above `epoch`, and where the next one starts.
    pub(in crate::replica) fn end_of(
        &self,
        epoch: i32,
        current: i32,
        log_end: i64,
    ) -> Option<(i32, i64)> {
        if epoch == current {
            return Some((current, log_end));
        }
        let (before, after) = self
            .0
            .split_at(self.0.partition_point(|(known, _)| *known <= epoch));
        let end = after.first().map_or(log_end, |(_, start)| *start);
        (0..current)
            .contains(&epoch)
            .then(|| (before.last().map_or(epoch, |(known, _)| *known), end))
    }

    pub(in crate::replica) fn truncate(&mut self, next_offset: i64) {
        self.0.retain(|(_, start)| *start < next_offset);
    }

    pub(in crate::replica) fn forget_before(&mut self, start_offset: i64) {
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
            epochs.note(epoch, offset);
        }
        let ends: Vec<_> = (-1..9).map(|epoch| epochs.end_of(epoch, 7, 50)).collect();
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

        epochs.forget_before(20);
        epochs.truncate(30);
        assert_eq!(
            (epochs.end_of(1, 7, 30), epochs.end_of(5, 7, 30)),
            (Some((1, 20)), Some((4, 30)))
        );
        assert_eq!((epochs.at(19), epochs.at(20)), (None, Some(4)));
    }
}
