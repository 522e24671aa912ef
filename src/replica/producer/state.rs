//! Sequence checks for idempotent producers (KIP-98).
//!
//! The state follows the log: it grows only in [`ProducerStateManager::note`], which appending and
//! recovery both call.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::{Buf, BufMut};

use super::entry::{
    BATCHES_IN_FLIGHT, BATCHES_KEPT, BatchMetadata, MALFORMED, PackedProducer, Producer,
};
use super::quota::{ProducerQuota, Share};
use crate::codec::Codec;
use crate::codec::encoding::{self, Malformed};
use crate::replica::ProducerEpoch;
use crate::wire::batch::{BatchHeader, Marker};
use crate::wire::messages::ProducerState;
use crate::wire::{ErrorCode, LeaderEpoch, Offset, ProducerId, varint};

/// By default, no common client retries a batch for longer.
pub(in crate::replica) const RETRY_WINDOW_MS: i64 = 5 * 60 * 1000;
/// Starts a snapshot of packed producers. Format 1 starts with a count.
const PACKED: u32 = u32::MAX;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::replica) enum SequenceCheck {
    Append,
    Duplicate(BatchMetadata),
    Refuse(ErrorCode),
}

/// The producer of a batch that has a sequence. What the broker writes on a producer's behalf has
/// none: markers and committed offsets.
pub(in crate::replica) fn sequenced_by(header: &BatchHeader) -> Option<ProducerId> {
    header.producer_id.filter(|_| header.base_sequence >= 0)
}

/// Sequences wrap from 2^31-1 to 0.
fn sequence_after(sequence: i32, steps: i32) -> i32 {
    sequence.wrapping_add(steps) & i32::MAX
}

pub(in crate::replica) struct ProducerStateManager {
    by_id: BTreeMap<ProducerId, PackedProducer>,
    /// Producers last heard from before this have expired.
    expired_before_ms: i64,
    share: Share,
}

impl ProducerStateManager {
    pub(in crate::replica) fn new(quota: Rc<ProducerQuota>) -> Self {
        Self {
            by_id: BTreeMap::new(),
            expired_before_ms: 0,
            share: Share::new(quota),
        }
    }

    fn get(&self, id: ProducerId) -> Option<Producer> {
        self.by_id.get(&id).map(PackedProducer::get)
    }

    pub(in crate::replica) fn check(
        &self,
        header: &BatchHeader,
        log_was_never_written: bool,
    ) -> SequenceCheck {
        let Some(id) = sequenced_by(header) else {
            return SequenceCheck::Append;
        };
        let expect = |sequence| match header.base_sequence == sequence {
            true => SequenceCheck::Append,
            false => SequenceCheck::Refuse(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER),
        };
        let Some(producer) = self.get(id) else {
            // The producer's state may have expired, unless the log was never written
            // (KAFKA-15591).
            return if log_was_never_written {
                expect(0)
            } else {
                SequenceCheck::Append
            };
        };
        if header.producer_epoch < producer.epoch {
            return SequenceCheck::Refuse(ErrorCode::INVALID_PRODUCER_EPOCH);
        }
        if header.producer_epoch > producer.epoch {
            return expect(0);
        }
        let sequences = (
            header.base_sequence,
            sequence_after(header.base_sequence, header.last_offset_delta),
        );
        match producer
            .batches
            .iter()
            .rev()
            .take(BATCHES_IN_FLIGHT)
            .find(|stored| (stored.first_sequence, stored.last_sequence) == sequences)
        {
            Some(original) => SequenceCheck::Duplicate(*original),
            None => expect(
                producer
                    .batches
                    .last()
                    .map_or(0, |last| sequence_after(last.last_sequence, 1)),
            ),
        }
    }

    /// The batch's producer, if it is unknown and does not start at sequence 0.
    pub(in crate::replica) fn may_skip(&self, header: &BatchHeader) -> Option<ProducerId> {
        (header.producer_id).filter(|id| header.base_sequence > 0 && !self.knows(*id))
    }

    pub(in crate::replica) fn check_epoch(&self, producer: ProducerEpoch) -> Result<(), ErrorCode> {
        match self.get(producer.id) {
            Some(known) if producer.epoch < known.epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            _ => Ok(()),
        }
    }

    pub(in crate::replica) fn knows(&self, producer_id: ProducerId) -> bool {
        self.by_id.contains_key(&producer_id)
    }

    pub(in crate::replica) fn has_room(&self) -> bool {
        self.share.has_room()
    }

    pub(in crate::replica) fn coordinator_epoch(
        &self,
        producer_id: ProducerId,
    ) -> Option<LeaderEpoch> {
        self.get(producer_id)?.coordinator_epoch
    }

    pub(in crate::replica) fn describe(&self) -> impl Iterator<Item = ProducerState> {
        self.by_id.iter().map(|(id, producer)| {
            let producer = producer.get();
            let last = producer.batches.last();
            ProducerState {
                producer_id: id.0,
                producer_epoch: producer.epoch.into(),
                last_sequence: last.map_or(-1, |it| it.last_sequence),
                last_timestamp: (last.filter(|it| Some(it.base_offset) > producer.marker_offset))
                    .map_or(producer.last_append_ms, |it| it.max_timestamp),
                coordinator_epoch: LeaderEpoch::to_wire(producer.coordinator_epoch),
                ..ProducerState::default()
            }
        })
    }

    pub(in crate::replica) fn note(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now_ms: i64,
    ) {
        let Some(id) = header.producer_id else {
            return;
        };
        let packed = self.by_id.entry(id).or_default();
        let (mut producer, bytes_before) = (packed.get(), packed.size_in_memory());
        if std::mem::replace(&mut producer.epoch, header.producer_epoch) != header.producer_epoch {
            producer.batches.clear();
        }
        producer.last_append_ms = now_ms;
        if header.is_control() {
            producer.marker_offset = Some(header.base_offset);
            marker.inspect(|it| producer.coordinator_epoch = it.coordinator_epoch);
        }
        if sequenced_by(header).is_some() {
            if producer.batches.len() == BATCHES_KEPT {
                producer.batches.remove(0);
            }
            producer.batches.push(BatchMetadata {
                first_sequence: header.base_sequence,
                last_sequence: sequence_after(header.base_sequence, header.last_offset_delta),
                base_offset: header.base_offset,
                max_timestamp: header.max_timestamp,
            });
        }
        packed.set(&producer);
        if packed.size_in_memory() > bytes_before {
            (self.share.memory).grow(packed.size_in_memory() - bytes_before);
        }
    }

    /// Whether the batch is its producer's last batch or marker or, given `retried_at_ms`, one that
    /// may be retried at that time.
    pub(in crate::replica) fn depends_on(
        &self,
        header: &BatchHeader,
        retried_at_ms: Option<i64>,
    ) -> bool {
        let producer = header.producer_id.and_then(|id| self.get(id));
        producer.is_some_and(|producer| {
            let may_retry =
                retried_at_ms.is_some_and(|at| at - producer.last_append_ms < RETRY_WINDOW_MS);
            let mut needed =
                producer
                    .batches
                    .iter()
                    .rev()
                    .take(if may_retry { BATCHES_KEPT } else { 1 });
            producer.marker_offset == Some(header.base_offset)
                || needed.any(|stored| stored.base_offset == header.base_offset)
        })
    }

    /// Whether there is room to track this producer. No producer is evicted before it expires: a
    /// client may retry indefinitely, and an evicted producer's retry would be stored twice.
    pub(in crate::replica) fn has_room_for(&self, producer_id: ProducerId, now_ms: i64) -> bool {
        if self.has_room() || self.knows(producer_id) {
            return true;
        }
        self.share.warn(now_ms);
        false
    }

    /// A producer whose transaction `is_open` stays, for an operator to find.
    pub(in crate::replica) fn expire(
        &mut self,
        since_ms: i64,
        is_open: impl Fn(ProducerId) -> bool,
    ) {
        self.expired_before_ms = since_ms;
        (self.by_id).retain(|id, it| it.get().last_append_ms >= since_ms || is_open(*id));
        self.count_memory();
    }

    pub(in crate::replica) fn expired_before_ms(&self) -> i64 {
        self.expired_before_ms
    }

    pub(in crate::replica) fn truncate(
        &mut self,
        next_offset: Offset,
        is_open: impl Fn(ProducerId) -> bool,
    ) {
        self.by_id.retain(|id, packed| {
            let mut producer = packed.get();
            (producer.batches).retain(|stored| stored.base_offset < next_offset);
            producer.marker_offset.take_if(|it| *it >= next_offset);
            packed.set(&producer);
            !producer.batches.is_empty() || producer.marker_offset.is_some() || is_open(*id)
        });
        self.count_memory();
    }

    fn count_memory(&mut self) {
        let sizes = self.by_id.values().map(PackedProducer::size_in_memory);
        self.share.memory.resize(sizes.sum());
    }

    pub(in crate::replica) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(PACKED);
        let mut previous = 0;
        encoding::put_list(out, self.by_id.iter(), |out, (id, producer)| {
            varint::put_signed(
                out,
                id.0.wrapping_sub(std::mem::replace(&mut previous, id.0)),
            );
            out.put_slice(producer.stored());
        });
    }

    /// As format 1 has it, which a node of any release can read.
    pub(in crate::replica) fn encode_for_peer(&self, out: &mut Vec<u8>) {
        encoding::put_list(out, self.by_id.iter(), |out, (id, it)| {
            (*id, it.get()).put(out)
        });
    }

    /// Reads either encoding.
    pub(in crate::replica) fn decode(&mut self, input: &mut &[u8]) -> Result<(), Malformed> {
        let is_packed = input.starts_with(&PACKED.to_be_bytes());
        if is_packed {
            input.advance(size_of_val(&PACKED));
        }
        let mut id = 0_i64;
        let decoded = encoding::get_list(input, |input| match is_packed {
            true => {
                id = id.wrapping_add(varint::take_i64(input).ok_or(MALFORMED)?);
                Ok((ProducerId(id), PackedProducer::load(input)?))
            }
            false => Ok((Codec::get(input)?, PackedProducer::of(&Codec::get(input)?)?)),
        });
        self.by_id.clear();
        let outcome = decoded.map(|by_id| self.by_id = by_id);
        self.count_memory();
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::Budget;

    /// Of a producer with one batch, and small numbers.
    const ENTRY_BYTES: usize = 80;

    fn quota_for(producers: usize) -> Rc<ProducerQuota> {
        ProducerQuota::new(Budget::new(producers * ENTRY_BYTES - 2), Default::default())
    }

    fn header(producer_id: i64, base_sequence: i32, records: i32, base_offset: i64) -> BatchHeader {
        BatchHeader {
            base_offset: Offset(base_offset),
            size: 100,
            leader_epoch: LeaderEpoch(0),
            crc: 0,
            attributes: 0,
            last_offset_delta: records - 1,
            base_timestamp: 0,
            max_timestamp: 0,
            producer_id: ProducerId::from_wire(producer_id),
            producer_epoch: 1,
            base_sequence,
            record_count: records,
        }
    }

    #[test]
    fn the_last_five_batches_are_recognised_through_snapshots_and_wrapping() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let quota = quota_for(10);
            let mut producers = ProducerStateManager::new(quota.clone());
            let (mut sequence, mut offset, mut sent) = (i32::MAX - rng.i32(0..40), 1, Vec::new());
            for _ in 0..20 {
                let batch = header(7, sequence, rng.i32(1..9), offset);
                assert_eq!(
                    producers.check(&batch, false),
                    SequenceCheck::Append,
                    "seed {seed}"
                );
                producers.note(&batch, None, 0);
                sent.push(batch);
                (sequence, offset) = (
                    sequence_after(sequence, batch.record_count),
                    batch.next_offset().0,
                );
                if rng.bool() {
                    let mut snapshot = Vec::new();
                    match rng.bool() {
                        true => producers.encode(&mut snapshot),
                        false => producers.encode_for_peer(&mut snapshot),
                    }
                    producers = ProducerStateManager::new(quota.clone());
                    producers.decode(&mut &snapshot[..]).unwrap();
                }
                let out_of_order = SequenceCheck::Refuse(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
                for (age, earlier) in sent.iter().rev().enumerate() {
                    match producers.check(earlier, false) {
                        SequenceCheck::Duplicate(original) => {
                            assert!(age < 5 && original.base_offset == earlier.base_offset)
                        }
                        outcome => assert!(age >= 5 && outcome == out_of_order, "seed {seed}"),
                    }
                }
                assert_eq!(
                    producers.check(&header(7, sequence_after(sequence, 1), 1, 0), false),
                    out_of_order
                );
            }
            assert!(producers.share.memory.amount() <= 2 * ENTRY_BYTES);
        }
    }

    #[test]
    fn a_flood_of_producers_displaces_none_before_it_expires() {
        const HOUR_MS: i64 = 3_600_000;
        let quota = quota_for(100);
        let (mut flooded, mut calm) = (
            ProducerStateManager::new(quota.clone()),
            ProducerStateManager::new(quota.clone()),
        );
        let admitted = |producers: &mut ProducerStateManager, ids: std::ops::Range<i64>, now_ms| {
            let mut admit = |id| {
                (producers.has_room_for(ProducerId(id), now_ms))
                    .then(|| producers.note(&header(id, 0, 1, id), None, now_ms))
            };
            ids.filter_map(&mut admit).count()
        };
        assert_eq!(admitted(&mut flooded, 0..1000, 0), 100);
        assert_eq!(admitted(&mut calm, 0..1000, 0), 50);
        assert_eq!(admitted(&mut flooded, 90..1000, HOUR_MS), 10);
        assert_eq!(admitted(&mut flooded, 500..1000, 23 * HOUR_MS), 0);
        let retry = flooded.check(&header(89, 0, 1, 0), false);
        assert!(matches!(retry, SequenceCheck::Duplicate(it) if it.base_offset == Offset(89)));

        flooded.expire(HOUR_MS, |_| false);
        assert_eq!(admitted(&mut flooded, 500..1000, 25 * HOUR_MS), 40);
        assert!(flooded.knows(ProducerId(99)) && !flooded.knows(ProducerId(89)));
    }
}
