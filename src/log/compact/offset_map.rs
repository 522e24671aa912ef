//! The log cleaner's offset map: the last offset of each key, which decides the records that a pass
//! keeps. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use rustc_hash::FxBuildHasher;

use super::CleanerConfig;
use crate::log::{BATCH_BYTES_MAX, STORED_DECOMPRESSED_BYTES_MAX};
use crate::wire::batch::{BatchError, BatchHeader, Record, for_each_record};
use crate::wire::{Offset, ProducerId};

/// The table has a power of two of slots, each with a byte of its own, and fills seven in eight.
const SLOT_BYTES: usize = size_of::<(Digest, Offset)>() + 1;

/// 128 bits under secret keys, so that no client can make two keys collide.
type Digest = [u64; 2];

/// The memory of a map that can hold `keys`.
pub(in crate::log) fn bytes_for(keys: usize) -> usize {
    (keys.div_ceil(7) * 8)
        .next_power_of_two()
        .saturating_mul(SLOT_BYTES)
}

pub(in crate::log) enum Filtered {
    Unchanged,
    Rewritten(Bytes),
    Emptied,
}

pub(in crate::log) struct OffsetMap {
    hashers: [RandomState; 2],
    last_offsets: HashMap<Digest, Offset, FxBuildHasher>,
    keys_max: usize,
    /// The offsets whose keys are in the map. It ends sooner than planned if the map fills.
    mapped: Range<Offset>,
    is_full: bool,
    now_ms: i64,
    delete_retention_ms: i64,
    tombstones_due_ms: Option<i64>,
    tombstones_end: Offset,
    has_held_tombstones: bool,
    /// The producers whose next marker ends a transaction that still has records.
    unmarked: BTreeSet<ProducerId>,
}

impl OffsetMap {
    pub(in crate::log) fn new(
        config: &CleanerConfig,
        dirty: Range<Offset>,
        bytes_max: usize,
        now_ms: i64,
    ) -> Self {
        let keys_max = (1 << (bytes_max / SLOT_BYTES).max(2).ilog2()) * 7 / 8;
        // Sized at once, since growing a large table would stall the shard.
        let capacity = keys_max.min((dirty.end - dirty.start).max(0) as usize);
        Self {
            hashers: Default::default(),
            last_offsets: HashMap::with_capacity_and_hasher(capacity, FxBuildHasher),
            keys_max,
            mapped: dirty,
            is_full: false,
            now_ms,
            delete_retention_ms: config.delete_retention_ms,
            tombstones_due_ms: None,
            tombstones_end: config.tombstones_end,
            has_held_tombstones: false,
            unmarked: BTreeSet::new(),
        }
    }

    pub(in crate::log) fn is_full(&self) -> bool {
        self.is_full
    }

    pub(in crate::log) fn mapped_until(&self) -> Offset {
        self.mapped.end
    }

    /// When the first of the tombstones kept so far may be deleted.
    pub(in crate::log) fn tombstones_due_ms(&self) -> Option<i64> {
        self.tombstones_due_ms
    }

    pub(in crate::log) fn tombstones_held_from(&self) -> Option<Offset> {
        self.has_held_tombstones.then_some(self.tombstones_end)
    }

    fn digest(&self, key: &[u8]) -> Digest {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    /// Adds the keys of the next batch to the map.
    pub(in crate::log) fn add_keys(
        &mut self,
        header: &BatchHeader,
        batch: &[u8],
    ) -> Result<(), BatchError> {
        if header.next_offset() <= self.mapped.start || header.is_control() {
            return Ok(());
        }
        for_each_record(header, batch, STORED_DECOMPRESSED_BYTES_MAX, |record| {
            let Some(key) = record.key.filter(|_| record.offset >= self.mapped.start) else {
                return ControlFlow::Continue(());
            };
            let digest = self.digest(key);
            if let Some(last) = self.last_offsets.get_mut(&digest) {
                *last = record.offset;
            } else if self.last_offsets.len() < self.keys_max {
                self.last_offsets.insert(digest, record.offset);
            } else {
                (self.mapped.end, self.is_full) = (record.offset, true);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })
    }

    /// Call for each batch from the log start offset on, except aborted ones.
    pub(in crate::log) fn filter(
        &mut self,
        header: &BatchHeader,
        batch: &[u8],
    ) -> Result<Filtered, BatchError> {
        if header.is_control()
            && header
                .producer_id
                .is_some_and(|id| self.unmarked.remove(&id))
            && header.record_count > 0
        {
            return Ok(Filtered::Unchanged);
        }
        let filtered = self.filter_records(header, batch)?;
        if header.is_transactional()
            && !header.is_control()
            && !matches!(filtered, Filtered::Emptied)
        {
            self.unmarked.extend(header.producer_id);
        }
        Ok(filtered)
    }

    /// A marker whose transaction has no records left is treated as a tombstone.
    fn filter_records(
        &mut self,
        header: &BatchHeader,
        batch: &[u8],
    ) -> Result<Filtered, BatchError> {
        if header.record_count == 0 {
            return Ok(Filtered::Emptied);
        }
        if header.base_offset >= self.mapped.end {
            return Ok(Filtered::Unchanged);
        }
        // `delete.retention.ms` starts once the records that a tombstone deletes are gone, which is
        // this pass at the earliest.
        let is_mapped = header.next_offset() <= self.mapped.end;
        let horizon = header
            .delete_horizon()
            .filter(|_| is_mapped && header.base_offset < self.mapped.start);
        let is_due = horizon.is_some_and(|horizon| horizon <= self.now_ms);
        let tombstones_expired = is_due && header.next_offset() <= self.tombstones_end;
        self.has_held_tombstones |= is_due && !tombstones_expired;
        let is_tombstone = |record: &Record<'_>| record.value.is_none() || header.is_control();
        let is_kept = |record: &Record<'_>| {
            // As in Kafka, a record from before the topic was compacted is dropped if it has no
            // key.
            let is_last = |key| {
                self.last_offsets
                    .get(&self.digest(key))
                    .is_none_or(|last| *last <= record.offset)
            };
            record.offset >= self.mapped.end
                || ((header.is_control() || record.key.is_some_and(is_last))
                    && !(is_tombstone(record) && tombstones_expired))
        };

        let (mut keep_flags, mut keeps_tombstone) = (Vec::new(), false);
        for_each_record(header, batch, STORED_DECOMPRESSED_BYTES_MAX, |record| {
            let keep = is_kept(record);
            keeps_tombstone |= keep && is_tombstone(record);
            keep_flags.push(keep);
            ControlFlow::Continue(())
        })?;
        let fresh_horizon = self.now_ms.saturating_add(self.delete_retention_ms);
        let horizon = (keeps_tombstone && is_mapped).then(|| horizon.unwrap_or(fresh_horizon));
        self.tombstones_due_ms = self.tombstones_due_ms.into_iter().chain(horizon).min();
        if !keep_flags.contains(&true) {
            return Ok(Filtered::Emptied);
        }
        if !keep_flags.contains(&false) && horizon == header.delete_horizon() {
            return Ok(Filtered::Unchanged);
        }
        let mut keep_flags = keep_flags.into_iter();
        let rewritten = header.filtered(
            batch,
            STORED_DECOMPRESSED_BYTES_MAX,
            |_| keep_flags.next() == Some(true),
            horizon,
        )?;
        match rewritten.len() {
            // A scan would take it for damage.
            size if size > BATCH_BYTES_MAX => Err(BatchError::TooLarge {
                size,
                max: BATCH_BYTES_MAX,
            }),
            _ => Ok(Filtered::Rewritten(rewritten)),
        }
    }
}
