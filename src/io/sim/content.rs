//! One file's bytes. After a power cut each sector, and the length, has any of
//! the values that it has had since it was last synced.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

const SECTOR: usize = 512;

/// Numbers the changes to a file, in the order in which they happen.
pub(super) type ChangeId = u64;

/// The durable value, and then each later one.
type History<T> = Vec<(ChangeId, T)>;

fn settle<T>(history: &mut History<T>, is_synced: impl Fn(ChangeId) -> bool) {
    let last_synced = history
        .iter()
        .rposition(|(id, _)| is_synced(*id))
        .unwrap_or(0);
    history.drain(..last_synced);
}

fn survivor<T: Copy>(history: &History<T>, rng: &mut fastrand::Rng, chance: f64) -> T {
    history[1..]
        .iter()
        .rfind(|_| rng.f64() < chance)
        .unwrap_or(&history[0])
        .1
}

#[derive(Default)]
pub(super) struct Content {
    pub(super) bytes: Vec<u8>,
    unsynced_sectors: BTreeMap<usize, History<[u8; SECTOR]>>,
    unsynced_lengths: History<usize>,
    changes: ChangeId,
    in_flight: Vec<(ChangeId, Range<usize>)>,
}

impl Content {
    pub(super) fn durable(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    fn sector(&self, index: usize) -> [u8; SECTOR] {
        let mut sector = [0; SECTOR];
        let held = self.bytes.get(index * SECTOR..).unwrap_or_default();
        let len = held.len().min(SECTOR);
        sector[..len].copy_from_slice(&held[..len]);
        sector
    }

    fn change(&mut self, touched: Range<usize>, edit: impl FnOnce(&mut Vec<u8>)) -> ChangeId {
        let sectors = touched.start / SECTOR..touched.end.div_ceil(SECTOR);
        for index in sectors.clone() {
            let before = self.sector(index);
            self.unsynced_sectors
                .entry(index)
                .or_insert_with(|| vec![(0, before)]);
        }
        if self.unsynced_lengths.is_empty() {
            self.unsynced_lengths.push((0, self.bytes.len()));
        }
        edit(&mut self.bytes);
        self.changes += 1;
        for index in sectors {
            let after = self.sector(index);
            self.unsynced_sectors
                .entry(index)
                .or_default()
                .push((self.changes, after));
        }
        self.unsynced_lengths.push((self.changes, self.bytes.len()));
        self.changes
    }

    pub(super) fn begin_write(&mut self, position: usize, bytes: &[u8]) -> ChangeId {
        let range = position..position + bytes.len();
        let overlaps =
            |(_, other): &(_, Range<usize>)| other.start < range.end && range.start < other.end;
        assert!(
            !self.in_flight.iter().any(overlaps),
            "two writes to one block are in flight"
        );
        let id = self.change(range.clone(), |file| {
            file.resize(file.len().max(range.end), 0);
            file[range.clone()].copy_from_slice(bytes);
        });
        self.in_flight.push((id, range));
        id
    }

    pub(super) fn end_write(&mut self, id: ChangeId) {
        self.in_flight.retain(|(other, _)| *other != id);
    }

    pub(super) fn set_len(&mut self, len: usize) {
        let truncated = if len < self.bytes.len() {
            len..self.bytes.len()
        } else {
            0..0
        };
        self.change(truncated, |file| file.resize(len, 0));
    }

    /// What a sync that starts now will cover: the changes so far, less those still in flight.
    pub(super) fn completed(&self) -> (RangeInclusive<ChangeId>, Vec<ChangeId>) {
        (
            0..=self.changes,
            self.in_flight.iter().map(|(id, _)| *id).collect(),
        )
    }

    pub(super) fn sync(&mut self, (changes, except): (RangeInclusive<ChangeId>, Vec<ChangeId>)) {
        let is_synced = |id| changes.contains(&id) && !except.contains(&id);
        self.unsynced_sectors.retain(|_, history| {
            settle(history, is_synced);
            history.len() > 1
        });
        settle(&mut self.unsynced_lengths, is_synced);
    }

    pub(super) fn forget_writers(&mut self) {
        self.in_flight.clear();
    }

    /// Each unsynced change to a sector has `chance` of having reached the disk.
    pub(super) fn cut_power(&mut self, rng: &mut fastrand::Rng, chance: f64) {
        let lengths = std::mem::take(&mut self.unsynced_lengths);
        if !lengths.is_empty() {
            self.bytes.resize(survivor(&lengths, rng, chance), 0);
        }
        for (index, history) in std::mem::take(&mut self.unsynced_sectors) {
            let sector = survivor(&history, rng, chance);
            let place = self.bytes.get_mut(index * SECTOR..).unwrap_or_default();
            let len = place.len().min(SECTOR);
            place[..len].copy_from_slice(&sector[..len]);
        }
    }
}
