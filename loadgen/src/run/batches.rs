//! What a run's records hold, and building batches of them in a socket's buffer.

use bytes::{Buf, BufMut};
use ringmill::wire::batch::{BatchHeader, HEADER_BYTES, NewRecord};

use super::clock::Nanos;
use crate::error::{Error, Result};
use crate::workload::Workload;

/// The default `max.request.size` of Kafka's clients.
const REQUEST_BYTES_USUAL: usize = 1 << 20;
const REQUEST_BYTES_MAX: usize = 96 << 20;
/// Values are cut from this much random data, or a batch's worth: small enough to stay cached.
const POOL_BYTES_MIN: usize = 64 * 1024;

/// The start of every record's value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stamp {
    pub producer: u32,
    /// Counts this producer's records to this partition.
    pub sequence: u64,
    pub intended: Nanos,
}

impl Stamp {
    /// With the run's id, which comes first.
    const BYTES: usize = 24;
}

pub struct Batches {
    run_id: u32,
    record_bytes: usize,
    /// The size of a batch of each count of records, from none to a full one.
    sizes: Vec<usize>,
    pub per_request_max: usize,
    pool: Vec<u8>,
    pool_at: usize,
}

impl Batches {
    pub fn new(workload: &Workload, run_id: u32) -> Result<Self> {
        let record_bytes = workload.record_size;
        if record_bytes < Stamp::BYTES {
            return Err(Error::Settings(format!(
                "--record-size must be at least {} bytes, to hold the producer, sequence and time",
                Stamp::BYTES
            )));
        }
        let mut pool = vec![0; workload.batch_size.max(POOL_BYTES_MIN) + record_bytes];
        fastrand::fill(&mut pool);

        let value = Some(&pool[..record_bytes]);
        let mut sizes = vec![HEADER_BYTES];
        let mut full_bytes = HEADER_BYTES;
        for offset_delta in 0.. {
            let grown = full_bytes
                + NewRecord {
                    offset_delta,
                    value,
                    ..Default::default()
                }
                .size();
            if offset_delta > 0 && grown > workload.batch_size {
                break;
            }
            sizes.push(grown);
            full_bytes = grown;
        }

        let per_request_max = match workload.batches_per_request {
            Some(count) => count as usize,
            None => (REQUEST_BYTES_USUAL / full_bytes).max(1),
        };
        if per_request_max * full_bytes > REQUEST_BYTES_MAX {
            return Err(Error::Settings(format!(
                "--batches-per-request {per_request_max} of {full_bytes} bytes each makes a request over {} MiB",
                REQUEST_BYTES_MAX >> 20
            )));
        }
        Ok(Self {
            run_id,
            record_bytes,
            sizes,
            per_request_max,
            pool,
            pool_at: 0,
        })
    }

    pub fn records_max(&self) -> u64 {
        self.sizes.len() as u64 - 1
    }

    pub fn size(&self, records: u64) -> usize {
        self.sizes[records as usize]
    }

    /// Appends a batch with one record for each stamp, of which there is at least one.
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        timestamp_ms: i64,
        stamps: impl Iterator<Item = Stamp>,
    ) {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER_BYTES]);
        let mut count = 0;
        for stamp in stamps {
            if self.pool_at + self.record_bytes > self.pool.len() {
                self.pool_at = 0;
            }
            let value = Some(&self.pool[self.pool_at..][..self.record_bytes]);
            self.pool_at += self.record_bytes;
            NewRecord {
                offset_delta: count,
                value,
                ..Default::default()
            }
            .write(out);
            count += 1;

            // One byte, the count of headers, follows the value.
            let value_at = out.len() - 1 - self.record_bytes;
            let mut fields = &mut out[value_at..][..Stamp::BYTES];
            fields.put_u32(self.run_id);
            fields.put_u32(stamp.producer);
            fields.put_u64(stamp.sequence);
            fields.put_u64(stamp.intended);
        }
        let mut header = BatchHeader {
            last_offset_delta: count - 1,
            record_count: count,
            base_timestamp: timestamp_ms,
            max_timestamp: timestamp_ms,
            ..BatchHeader::EMPTY
        };
        header.seal(&mut out[start..]);
    }

    /// `None` for a value that this run did not write.
    pub fn stamp_of(&self, mut value: &[u8]) -> Option<Stamp> {
        (value.len() == self.record_bytes && value.get_u32() == self.run_id).then(|| Stamp {
            producer: value.get_u32(),
            sequence: value.get_u64(),
            intended: value.get_u64(),
        })
    }
}
