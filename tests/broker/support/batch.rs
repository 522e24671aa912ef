//! Record batches: building them, tampering with them and taking fetched ones apart.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

pub const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// Where the fields of a v2 batch begin.
pub mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

pub fn now_ms() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64
}

/// Bytes that do not compress, the same for the same seed.
pub fn noise(seed: usize, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes.into()
}

/// A batch of one record with a value of `len` bytes.
pub fn sized(seed: usize, len: usize) -> Bytes {
    Batch::of([noise(seed, len)]).encode()
}

/// A batch of `count` short records.
pub fn counted(count: usize) -> Bytes {
    Batch::counted(count).encode()
}

pub struct Batch {
    pub records: Vec<Record>,
    codec: Compression,
}

impl Batch {
    pub fn of(values: impl IntoIterator<Item = Bytes>) -> Self {
        let timestamp = now_ms();
        let record = |(index, value): (i32, Bytes)| Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: -1,
            producer_epoch: -1,
            timestamp_type: TimestampType::Creation,
            offset: index.into(),
            // The encoder starts a new batch unless sequences rise with offsets.
            sequence: index - 1,
            timestamp,
            key: None,
            value: Some(value),
            headers: Default::default(),
        };
        Self {
            records: (0..).zip(values).map(record).collect(),
            codec: Compression::None,
        }
    }

    pub fn counted(count: usize) -> Self {
        Self::of((0..count).map(|index| format!("record {index}").into()))
    }

    pub fn codec(self, codec: Compression) -> Self {
        Self { codec, ..self }
    }

    pub fn timestamps(mut self, timestamps: impl IntoIterator<Item = i64>) -> Self {
        for (record, timestamp) in self.records.iter_mut().zip(timestamps) {
            record.timestamp = timestamp;
        }
        self
    }

    pub fn producer(mut self, id: i64, epoch: i16, first_sequence: i32) -> Self {
        for record in &mut self.records {
            record.producer_id = id;
            record.producer_epoch = epoch;
            record.sequence = first_sequence.wrapping_add(record.offset as i32);
        }
        self
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = BytesMut::new();
        let options = RecordEncodeOptions {
            version: 2,
            compression: self.codec,
        };
        RecordBatchEncoder::encode(&mut bytes, &self.records, &options).unwrap();
        bytes.freeze()
    }
}

/// Makes a batch's length and checksum fit its contents.
fn sealed(mut batch: Vec<u8>) -> Bytes {
    let length = (batch.len() - at::LEADER_EPOCH) as i32;
    batch[at::LENGTH..at::LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[at::ATTRIBUTES..]);
    batch[at::CRC..at::ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

/// The batch with one field overwritten, and a checksum that hides it.
pub fn patched(batch: &[u8], position: usize, field: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[position..][..field.len()].copy_from_slice(field);
    sealed(batch)
}

/// The batch's header over other record bytes, said to be in `codec`.
pub fn with_records(batch: &[u8], codec: Compression, records: &[u8]) -> Bytes {
    let joined = [&batch[..at::RECORDS], records].concat();
    patched(&joined, at::ATTRIBUTES, &(codec as i16).to_be_bytes())
}

/// A batch as a fetch or a segment file gives it.
#[derive(Clone, PartialEq)]
pub struct Stored(pub Bytes);

impl Stored {
    /// The whole batches in `bytes`. A fetch may end with part of one.
    pub fn split(mut bytes: Bytes) -> Vec<Self> {
        let mut batches = Vec::new();
        while bytes.len() >= at::RECORDS {
            let length = i32::from_be_bytes(Self(bytes.clone()).field(at::LENGTH));
            let size = at::LEADER_EPOCH + usize::try_from(length).unwrap();
            if size > bytes.len() {
                break;
            }
            batches.push(Self(bytes.split_to(size)));
        }
        batches
    }

    fn field<const N: usize>(&self, position: usize) -> [u8; N] {
        self.0[position..][..N].try_into().unwrap()
    }

    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_OFFSET))
    }

    pub fn next_offset(&self) -> i64 {
        self.base_offset() + i64::from(i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))) + 1
    }

    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    pub fn codec(&self) -> Compression {
        CODECS[usize::from(u16::from_be_bytes(self.field(at::ATTRIBUTES)) & 7)]
    }

    /// Whether this is `sent`, but for the base offset and leader epoch that a broker fills in.
    pub fn is(&self, sent: &[u8]) -> bool {
        self.0[at::MAGIC..] == sent[at::MAGIC..]
    }

    /// Checks the CRC too.
    pub fn records(&self) -> Vec<Record> {
        RecordBatchDecoder::decode(&mut self.0.clone())
            .unwrap()
            .records
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}..{} ({} bytes)",
            self.base_offset(),
            self.next_offset(),
            self.0.len()
        )
    }
}
