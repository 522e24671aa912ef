//! Rewrites a stored batch without some of its records, as compaction needs.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::builder::assemble;
use super::compression::Compressor;
use super::{BatchError, BatchHeader, Compression, Record, for_each_record};

/// The base timestamp is then the time from which the batch's tombstones may be deleted, its delete
/// horizon (KIP-534).
const DELETE_HORIZON_BIT: i16 = 0x40;

impl BatchHeader {
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON_BIT != 0).then_some(self.base_timestamp)
    }

    /// A batch with these offsets, this leader epoch and this producer, and no records.
    pub fn without_records(&self) -> Bytes {
        let mut header = Self {
            attributes: self.attributes & !DELETE_HORIZON_BIT,
            base_timestamp: Self::EMPTY.base_timestamp,
            max_timestamp: Self::EMPTY.max_timestamp,
            record_count: 0,
            ..*self
        };
        header.set_log_append_time(false);
        assemble(&mut header, Compression::None, &[])
    }

    /// This header's `batch` with only the records that `keep` accepts, in the same codec. Offsets,
    /// timestamps and sequence numbers stay what they were.
    pub fn filtered(
        &self,
        batch: &[u8],
        decompressed_bytes_max: usize,
        mut keep: impl FnMut(&Record<'_>) -> bool,
        delete_horizon: Option<i64>,
    ) -> Result<Bytes, BatchError> {
        let mut header = BatchHeader {
            record_count: 0,
            max_timestamp: BatchHeader::EMPTY.max_timestamp,
            ..*self
        };
        header.attributes &= !DELETE_HORIZON_BIT;
        header.attributes |= delete_horizon.map_or(0, |_| DELETE_HORIZON_BIT);
        let mut compressor = Compressor::new(self.compression()?, None);
        for_each_record(self, batch, decompressed_bytes_max, |record| {
            if !keep(record) {
                return ControlFlow::Continue(());
            }
            if header.record_count == 0 {
                header.base_timestamp = delete_horizon.unwrap_or(record.timestamp);
            }
            header.record_count += 1;
            header.max_timestamp = header.max_timestamp.max(record.timestamp);
            record.write(&header, &mut compressor.pending);
            compressor.compress_if_due();
            ControlFlow::Continue(())
        })?;
        Ok(compressor.finish(&mut header))
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::wire::batch::{BatchBuilder, set_offset_and_epoch};
    use crate::wire::{LeaderEpoch, Offset, ProducerId};

    #[test]
    fn kept_records_read_the_same_in_another_decoder() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (round, codec) in Compression::ALL.into_iter().cycle().take(100).enumerate() {
            let mut builder = BatchBuilder::new(codec).producer(ProducerId(5), 1, 40);
            for index in 0..rng.u8(1..20) {
                let value = [index; 9];
                builder.push(
                    rng.i64(0..1 << 40),
                    Some(&[index]),
                    rng.bool().then_some(&value),
                    &[(b"h", Some(&[index]))],
                );
            }
            let mut batch = builder.finish().to_vec();
            set_offset_and_epoch(&mut batch, Offset(100), LeaderEpoch(3));
            let (dropped, horizon) = (rng.u32(..) & !1, (round % 2 == 0).then_some(1 << 41));
            let is_kept = |offset: i64| dropped >> (offset - 100) & 1 == 0;

            let original = BatchHeader::parse(&batch).unwrap();
            let filtered = original
                .filtered(&batch, 1 << 20, |record| is_kept(record.offset.0), horizon)
                .unwrap();
            let header = BatchHeader::parse(&filtered).unwrap();
            assert_eq!(
                (header.next_offset(), header.delete_horizon()),
                (original.next_offset(), horizon)
            );
            assert_eq!(header.compression().unwrap(), codec);

            let decode = |mut bytes: Bytes| {
                let records = RecordBatchDecoder::decode(&mut bytes)
                    .unwrap()
                    .records
                    .into_iter();
                records
                    .map(|r| (r.offset, r.sequence, r.timestamp, r.key, r.value, r.headers))
                    .collect::<Vec<_>>()
            };
            let mut expected = decode(batch.clone().into());
            expected.retain(|record| is_kept(record.0));
            assert_eq!(
                Some(header.max_timestamp),
                expected.iter().map(|record| record.2).max()
            );
            assert_eq!(decode(filtered), expected);
            assert_eq!(decode(header.without_records()), []);
        }
    }
}
