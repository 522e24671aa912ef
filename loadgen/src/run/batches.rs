//! What a run's records hold, and building batches of them in a socket's buffer.

use std::io::Read;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use ringmill::wire::batch::{self, BatchHeader, Compression, HEADER_BYTES, NewRecord};

use super::clock::Nanos;
use super::keys::{KEY_BYTES, KeyTable};
use crate::error::{Error, Result};
use crate::workload::{Keys, Workload};

/// The default `max.request.size` of Kafka's clients.
const REQUEST_BYTES_USUAL: usize = 1 << 20;
const REQUEST_BYTES_MAX: usize = 96 << 20;
/// Values are cut from this much data, or a batch's worth: small enough to stay cached.
const POOL_BYTES_MIN: usize = 64 * 1024;

/// The start of every record's value, after the run's id.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RecordTag {
    pub producer: u32,
    /// Counts this producer's records to this partition.
    pub sequence: u64,
    pub intended: Nanos,
    /// Counts this producer's transactions. It takes no bytes in a run without them.
    pub transaction: Option<u64>,
}

#[derive(Clone)]
pub struct Batches {
    run_id: u32,
    record_bytes: usize,
    pub is_transactional: bool,
    /// The size of a plain batch of each count of records, from none to a full one.
    sizes: Vec<usize>,
    pub per_request_max: usize,
    pub compression: Compression,
    pub keys: Option<Arc<KeyTable>>,
    pool: Vec<u8>,
    pool_at: usize,
}

fn value_pool(workload: &Workload) -> Result<Vec<u8>> {
    let mut pool = vec![0; workload.batch_size.max(POOL_BYTES_MIN) + workload.record_size];
    let Some(path) = &workload.payload_file else {
        let random_bytes = (workload.record_size as f64 * workload.random_share) as usize;
        for value in pool.chunks_exact_mut(workload.record_size) {
            fastrand::fill(&mut value[..random_bytes]);
        }
        return Ok(pool);
    };
    let mut payload = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(pool.len() as u64).read_to_end(&mut payload))
        .map_err(|error| {
            Error::Settings(format!("cannot read the payload file {path:?}: {error}"))
        })?;
    if payload.is_empty() {
        return Err(Error::Settings(format!(
            "the payload file {path:?} is empty"
        )));
    }
    Ok(payload.into_iter().cycle().take(pool.len()).collect())
}

impl Batches {
    pub fn new(workload: &Workload, run_id: u32) -> Result<Self> {
        let record_bytes = workload.record_size;
        let pool = value_pool(workload)?;
        let mut record = NewRecord {
            key: (workload.keys != Keys::None).then_some(&[0; KEY_BYTES][..]),
            value: Some(&pool[..record_bytes]),
            ..Default::default()
        };
        let (mut sizes, mut full_bytes) = (vec![HEADER_BYTES], HEADER_BYTES);
        while record.offset_delta == 0 || full_bytes + record.size() <= workload.batch_size {
            full_bytes += record.size();
            sizes.push(full_bytes);
            record.offset_delta += 1;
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
            is_transactional: workload.is_transactional(),
            sizes,
            per_request_max,
            compression: Compression::ALL[workload.compression as usize],
            keys: None,
            pool,
            pool_at: 0,
        })
    }

    pub fn records_max(&self) -> u64 {
        self.sizes.len() as u64 - 1
    }

    pub fn plain_size(&self, records: u64) -> usize {
        self.sizes[records as usize]
    }

    /// Appends an uncompressed batch with one record for each tag. There must be at least one.
    /// `header` already has the timestamp and the producer.
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        mut header: BatchHeader,
        partition: i32,
        tags: impl Iterator<Item = RecordTag>,
    ) {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER_BYTES]);
        self.write_records(out, &mut header, partition, tags);
        header.seal(&mut out[start..]);
    }

    pub fn compressed(
        &mut self,
        mut header: BatchHeader,
        partition: i32,
        tags: impl Iterator<Item = RecordTag>,
    ) -> Bytes {
        let mut plain = Vec::new();
        self.write_records(&mut plain, &mut header, partition, tags);
        batch::assemble(&mut header, self.compression, &plain)
    }

    fn write_records(
        &mut self,
        out: &mut Vec<u8>,
        header: &mut BatchHeader,
        partition: i32,
        tags: impl Iterator<Item = RecordTag>,
    ) {
        for (offset_delta, tag) in (0..).zip(tags) {
            if self.pool_at + self.record_bytes > self.pool.len() {
                self.pool_at = 0;
            }
            let key = self.keys.as_ref().map(|keys| keys.draw_key(partition));
            let record = NewRecord {
                offset_delta,
                key: key.as_ref().map(|key| &key[..]),
                value: Some(&self.pool[self.pool_at..][..self.record_bytes]),
                ..Default::default()
            };
            record.write(out);
            self.pool_at += self.record_bytes;
            (header.last_offset_delta, header.record_count) = (offset_delta, offset_delta + 1);

            // One byte, the count of headers, follows the value.
            let value_at = out.len() - 1 - self.record_bytes;
            let mut fields = &mut out[value_at..];
            fields.put_u32(self.run_id);
            fields.put_u32(tag.producer);
            fields.put_u64(tag.sequence);
            fields.put_u64(tag.intended);
            if let Some(number) = tag.transaction {
                fields.put_u64(number);
            }
        }
    }

    /// `None` for a value that this run did not write.
    pub fn parse_tag(&self, mut value: &[u8]) -> Option<RecordTag> {
        (value.len() == self.record_bytes && value.get_u32() == self.run_id).then(|| RecordTag {
            producer: value.get_u32(),
            sequence: value.get_u64(),
            intended: value.get_u64(),
            transaction: self.is_transactional.then(|| value.get_u64()),
        })
    }
}
