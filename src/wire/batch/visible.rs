//! Picks from fetched batches the records that an application is to see. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use super::{BatchError, BatchHeader, Record, crc_matches, for_each_record};
use crate::wire::ProducerId;
use crate::wire::messages::AbortedTransaction;

/// Delivers the records in `wanted`, and moves its start past all that it has dealt with. A record
/// at which `deliver` breaks has not been delivered.
pub fn read_visible(
    mut bytes: &[u8],
    mut aborted: Vec<AbortedTransaction>,
    wanted: &mut Range<i64>,
    decompressed_bytes_max: usize,
    mut deliver: impl FnMut(&Record<'_>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    aborted.sort_by_key(|it| Reverse(it.first_offset));
    let mut aborting = BTreeSet::new();
    while !wanted.is_empty() {
        // A broker may cut the last batch short.
        let header = match BatchHeader::parse(bytes) {
            Err(BatchError::Truncated { .. }) => break,
            parsed => parsed?,
        };
        let Some(batch) = bytes.split_off(..header.size) else {
            break;
        };
        if !crc_matches(batch) {
            return Err(BatchError::Crc);
        }
        while let Some(begun) = aborted.pop_if(|it| it.first_offset <= header.last_offset().0) {
            aborting.insert(ProducerId::from_wire(begun.producer_id));
        }
        if header.is_control() {
            aborting.remove(&header.producer_id);
        } else if !(header.is_transactional() && aborting.contains(&header.producer_id)) {
            let mut flow = ControlFlow::Continue(());
            for_each_record(&header, batch, decompressed_bytes_max, |record| {
                if wanted.contains(&record.offset.0) {
                    flow = deliver(record);
                    flow?;
                    wanted.start = record.offset.0 + 1;
                }
                flow
            })?;
            if flow.is_break() {
                return Ok(());
            }
        }
        // Compaction may have taken the batch's last records, or all of them.
        wanted.start = wanted.start.max(header.next_offset().0.min(wanted.end));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Offset;
    use crate::wire::batch::{Compression, NewRecord, assemble};

    const TRANSACTIONAL: i16 = 0x10;
    const CONTROL: i16 = 0x30;

    /// Batches, the aborted transactions among them, and the offsets that are to be seen.
    #[derive(Default)]
    struct Log {
        bytes: Vec<u8>,
        next_offset: i64,
        aborted: Vec<AbortedTransaction>,
        visible: Vec<i64>,
    }

    impl Log {
        /// Returns the offsets that compaction has left.
        fn append(&mut self, rng: &mut fastrand::Rng, producer: i64, attributes: i16) -> Vec<i64> {
            let span = rng.i32(1..5);
            let kept = Vec::from_iter((0..span).filter(|_| rng.u8(..4) > 0));
            let mut plain = Vec::new();
            for &offset_delta in &kept {
                let record = NewRecord {
                    offset_delta,
                    ..NewRecord::default()
                };
                record.write(&mut plain);
            }
            let mut header = BatchHeader {
                base_offset: Offset(self.next_offset),
                attributes,
                last_offset_delta: span - 1,
                producer_id: ProducerId::from_wire(producer),
                record_count: kept.len() as i32,
                ..BatchHeader::EMPTY
            };
            let codec = Compression::ALL[rng.usize(..Compression::ALL.len())];
            self.bytes.extend(assemble(&mut header, codec, &plain));
            self.next_offset = header.next_offset().0;
            Vec::from_iter(kept.iter().map(|&it| header.base_offset.0 + i64::from(it)))
        }

        fn random(rng: &mut fastrand::Rng) -> Self {
            let mut log = Self::default();
            // Whether each producer's open transaction will commit.
            let mut open = [None; 3];
            for _ in 0..30 {
                let producer = rng.usize(..3);
                let producer_id = producer as i64;
                if open[producer].is_some() && rng.bool() {
                    log.append(rng, producer_id, CONTROL);
                    open[producer] = None;
                    continue;
                }
                if open[producer].is_none() && !*open[producer].insert(rng.bool()) {
                    log.aborted.push(AbortedTransaction {
                        producer_id,
                        first_offset: log.next_offset,
                    });
                }
                let offsets = log.append(rng, producer_id, TRANSACTIONAL);
                if open[producer] == Some(true) {
                    log.visible.extend(offsets);
                }
            }
            log
        }
    }

    #[test]
    fn exactly_the_committed_records_in_range_are_delivered() {
        for seed in 0..100 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let mut log = Log::random(rng);
            let range = rng.i64(0..10)..rng.i64(10..=log.next_offset);
            log.visible.retain(|offset| range.contains(offset));
            let cut_short = log.bytes[..rng.usize(..61)].to_vec();
            log.bytes.extend(cut_short);
            let (mut wanted, mut seen) = (range.clone(), Vec::new());
            let deliver = |record: &Record<'_>| {
                seen.push(record.offset.0);
                ControlFlow::Continue(())
            };
            read_visible(&log.bytes, log.aborted, &mut wanted, 1 << 20, deliver).unwrap();
            assert_eq!((seen, wanted.start), (log.visible, range.end), "{seed}");
        }
    }

    #[test]
    fn a_flipped_bit_in_the_records_is_an_error() {
        let mut log = Log::random(&mut fastrand::Rng::with_seed(1));
        *log.bytes.last_mut().unwrap() ^= 1;
        let outcome = read_visible(&log.bytes, Vec::new(), &mut (0..i64::MAX), 1 << 20, |_| {
            ControlFlow::Continue(())
        });
        assert_eq!(outcome, Err(BatchError::Crc));
    }
}
