//! The control batch that ends a producer's transaction in a partition.

use bytes::{Buf, BufMut, Bytes};

use super::header::{CONTROL_BIT, TRANSACTIONAL_BIT};
use super::{BatchBuilder, BatchHeader, Compression, Unpacked};
use crate::wire::{LeaderEpoch, ProducerId};

const ABORT: i16 = 0;
const COMMIT: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub commits: bool,
    /// The leader epoch of the coordinator that sent it.
    pub coordinator_epoch: Option<LeaderEpoch>,
}

impl Marker {
    pub fn to_batch(self, now_ms: i64) -> Bytes {
        // Both begin with their version.
        let (mut key, mut value) = (vec![0; 2], vec![0; 2]);
        key.put_i16(if self.commits { COMMIT } else { ABORT });
        value.put_i32(LeaderEpoch::to_wire(self.coordinator_epoch));
        let mut batch = BatchBuilder::new(Compression::None)
            .producer(self.producer_id, self.producer_epoch, -1)
            .with_attributes(TRANSACTIONAL_BIT | CONTROL_BIT);
        batch.push(now_ms, Some(&key), Some(&value), &[]);
        batch.finish()
    }

    /// `None` for any other batch, and for a marker that compaction has emptied.
    pub fn read(header: &BatchHeader, batch: &[u8]) -> Option<Self> {
        let unpacked = header.is_control().then(|| Unpacked::new(batch, 0))?.ok()?;
        let record = unpacked.records().next()?.ok()?;
        let kind = record.key?.get(2..)?.try_get_i16().ok()?;
        matches!(kind, ABORT | COMMIT).then_some(Self {
            producer_id: header.producer_id?,
            producer_epoch: header.producer_epoch,
            commits: kind == COMMIT,
            coordinator_epoch: LeaderEpoch::from_wire(record.value?.get(2..)?.try_get_i32().ok()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    #[test]
    fn a_marker_has_kafkas_layout_and_reads_back() {
        for commits in [false, true] {
            let marker = Marker {
                producer_id: ProducerId(7),
                producer_epoch: 3,
                commits,
                coordinator_epoch: Some(LeaderEpoch(0x0102)),
            };
            let batch = marker.to_batch(1000);
            let header = BatchHeader::parse(&batch).unwrap();
            assert_eq!(Marker::read(&header, &batch), Some(marker));
            let emptied = header.without_records();
            let emptied_header = BatchHeader::parse(&emptied).unwrap();
            assert_eq!(Marker::read(&emptied_header, &emptied), None);

            let record = &RecordBatchDecoder::decode(&mut batch.clone())
                .unwrap()
                .records[0];
            assert!(record.control && record.transactional);
            assert_eq!(record.key.as_deref(), Some(&[0, 0, 0, commits.into()][..]));
            assert_eq!(record.value.as_deref(), Some(&[0, 0, 0, 0, 1, 2][..]));
        }
    }
}
