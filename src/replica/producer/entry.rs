//! What a partition remembers of one producer. A node may hold millions, so each is kept packed.

use std::cell::RefCell;

use smallvec::SmallVec;

use crate::codec::codec;
use crate::codec::encoding::{self, Malformed};
use crate::wire::{LeaderEpoch, Offset, varint};

/// Clients keep at most this many batches in flight, and may retry any of them.
pub(super) const BATCHES_IN_FLIGHT: usize = 5;
/// A follower that truncates every batch in flight must still know the next sequence.
pub(super) const BATCHES_KEPT: usize = BATCHES_IN_FLIGHT + 1;
/// An entry's place in a half-full tree, and the allocator's header.
const OVERHEAD_BYTES: usize = 56;
pub(super) const MALFORMED: Malformed = Malformed("a producer's state is invalid");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::replica) struct BatchMetadata {
    pub(super) first_sequence: i32,
    pub(super) last_sequence: i32,
    pub(in crate::replica) base_offset: Offset,
    pub(in crate::replica) max_timestamp: i64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Producer {
    pub(super) epoch: i16,
    pub(super) last_append_ms: i64,
    /// The last batches of this epoch, oldest first.
    pub(super) batches: SmallVec<[BatchMetadata; BATCHES_KEPT]>,
    /// This and `coordinator_epoch` are from the producer's last marker.
    pub(super) marker_offset: Option<Offset>,
    pub(super) coordinator_epoch: Option<LeaderEpoch>,
}

codec! {
    struct BatchMetadata { first_sequence, last_sequence, base_offset, max_timestamp }
    struct Producer {
        epoch, last_append_ms, marker_offset as MinusOne, coordinator_epoch as MinusOne, batches,
    }
}

impl Producer {
    /// As varints. Each batch is its difference from the one before.
    fn pack(&self, out: &mut Vec<u8>) {
        let mut put = |value| varint::put_signed(out, value);
        put(self.epoch.into());
        put(self.last_append_ms);
        put(Offset::to_wire(self.marker_offset));
        put(LeaderEpoch::to_wire(self.coordinator_epoch).into());
        let (mut sequence, mut offset, mut time) = (0, 0, self.last_append_ms);
        for batch in &self.batches {
            put(batch.first_sequence.wrapping_sub(sequence).into());
            put((batch.last_sequence.wrapping_sub(batch.first_sequence)).into());
            put(batch.base_offset.0.wrapping_sub(offset));
            put(batch.max_timestamp.wrapping_sub(time));
            (sequence, offset, time) = (
                batch.last_sequence,
                batch.base_offset.0,
                batch.max_timestamp,
            );
        }
    }

    fn unpack(mut bytes: &[u8]) -> Option<Self> {
        let input = &mut bytes;
        let mut producer = Self {
            epoch: varint::take_i32(input)?.try_into().ok()?,
            last_append_ms: varint::take_i64(input)?,
            marker_offset: Offset::from_wire(varint::take_i64(input)?),
            coordinator_epoch: LeaderEpoch::from_wire(varint::take_i32(input)?),
            batches: SmallVec::new(),
        };
        let (mut sequence, mut offset, mut time) = (0_i32, 0_i64, producer.last_append_ms);
        while !input.is_empty() && producer.batches.len() < BATCHES_KEPT {
            let first_sequence = sequence.wrapping_add(varint::take_i32(input)?);
            sequence = first_sequence.wrapping_add(varint::take_i32(input)?);
            offset = offset.wrapping_add(varint::take_i64(input)?);
            time = time.wrapping_add(varint::take_i64(input)?);
            producer.batches.push(BatchMetadata {
                first_sequence,
                last_sequence: sequence,
                base_offset: Offset(offset),
                max_timestamp: time,
            });
        }
        input.is_empty().then_some(producer)
    }
}

/// A length byte, that many bytes, and slack. Empty until it is first set.
#[derive(Default)]
pub(super) struct PackedProducer(Box<[u8]>);

impl PackedProducer {
    pub(super) fn of(producer: &Producer) -> Result<Self, Malformed> {
        let mut packed = Self::default();
        (producer.batches.len() <= BATCHES_KEPT)
            .then(|| packed.set(producer))
            .ok_or(MALFORMED)?;
        Ok(packed)
    }

    pub(super) fn get(&self) -> Producer {
        match self.0.is_empty() {
            true => Producer::default(),
            false => Producer::unpack(&self.stored()[1..]).expect("`set` wrote it"),
        }
    }

    /// Allocates only to grow.
    pub(super) fn set(&mut self, producer: &Producer) {
        thread_local!(static BYTES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        BYTES.with_borrow_mut(|bytes| {
            bytes.clear();
            bytes.push(0);
            producer.pack(bytes);
            bytes[0] = (bytes.len() - 1).try_into().expect("six batches are short");
            if self.0.len() < bytes.len() {
                // The allocator gives this much anyway.
                self.0 = vec![0; (bytes.len() + 8).next_multiple_of(16) - 8].into();
            }
            self.0[..bytes.len()].copy_from_slice(bytes);
        });
    }

    pub(super) fn size_in_memory(&self) -> usize {
        match self.0.len() {
            0 => 0,
            len => len + OVERHEAD_BYTES,
        }
    }

    pub(super) fn stored(&self) -> &[u8] {
        &self.0[..=usize::from(self.0[0])]
    }

    /// Reads what [`Self::stored`] gave.
    pub(super) fn load(input: &mut &[u8]) -> Result<Self, Malformed> {
        let len = encoding::take(input, 1)?[0];
        Self::of(&Producer::unpack(encoding::take(input, len.into())?).ok_or(MALFORMED)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_producer_is_unpacked_as_it_was_packed() {
        let (mut rng, mut packed) = (fastrand::Rng::with_seed(1), PackedProducer::default());
        for _ in 0..5000 {
            let count = rng.usize(..=BATCHES_KEPT);
            let mut any = || rng.i64(..) >> [0, 0, 31, 60][rng.usize(..4)];
            let batch = |_| BatchMetadata {
                first_sequence: any() as i32,
                last_sequence: any() as i32,
                base_offset: Offset(any()),
                max_timestamp: any(),
            };
            let producer = Producer {
                batches: (0..count).map(batch).collect(),
                epoch: any() as i16,
                last_append_ms: any(),
                marker_offset: Offset::from_wire(any()),
                coordinator_epoch: LeaderEpoch::from_wire(any() as i32),
            };
            packed.set(&producer);
            let loaded = PackedProducer::load(&mut packed.stored()).unwrap();
            assert_eq!((&packed.get(), &loaded.get()), (&producer, &producer));
        }
    }
}
