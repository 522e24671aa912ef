//! An idempotent producer for one topic, with `acks=all`. Each partition stores its records once,
//! in order, and none after the first that fails.

mod queue;
mod sender;

use self::sender::Sender;
use super::{Client, Result, Topic};
use crate::io::system::random_bytes;
use crate::wire::ProducerId;
use crate::wire::batch::{BatchBuilder, Compression, HEADER_BYTES, Header, NewRecord};
use crate::wire::partitioner::partition_for_key;

/// A batch is larger only if its single record is.
const BATCH_BYTES_MAX: usize = 1_000_000;
/// The limit on the open batches of all partitions together.
const OPEN_BYTES_MAX: usize = 16 << 20;
/// What a record's time and offset can add to its size, beyond that of a batch's first.
const DELTA_BYTES_MAX: usize = 16;

pub(crate) struct Record<'a> {
    /// The input line number, for error messages.
    pub(crate) line: u64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [Header<'a>],
}

impl Record<'_> {
    /// The size of an uncompressed batch that holds only this record.
    #[inline]
    pub(crate) fn size_alone(&self) -> usize {
        let record = NewRecord {
            key: self.key,
            value: self.value,
            headers: self.headers,
            ..NewRecord::default()
        };
        HEADER_BYTES + record.size()
    }
}

pub(crate) struct Producer {
    sender: Sender,
    id_and_epoch: (i64, i16),
    compression: Compression,
    batch_bytes: usize,
    open_bytes: usize,
    /// If set, every record goes to this partition.
    fixed_partition: Option<usize>,
    /// Records without a key fill one partition's batch, then the next one's (KIP-480).
    sticky_partition: usize,
}

impl Producer {
    /// The topic must accept batches of `limit_bytes`, and must have `partition`.
    pub(crate) fn new(
        mut client: Client,
        topic: &Topic,
        partition: Option<i32>,
        compression: Compression,
        limit_bytes: usize,
    ) -> Result<Self> {
        let partitions = topic.partitions.len();
        // Compression can make a batch larger.
        let room = match compression {
            Compression::None => limit_bytes,
            _ => limit_bytes / 2,
        };
        Ok(Self {
            id_and_epoch: client.init_producer_id(None)?,
            sender: Sender::new(client, topic.name.clone(), partitions),
            compression,
            batch_bytes: room.min(BATCH_BYTES_MAX),
            open_bytes: 0,
            fixed_partition: partition.map(|index| index as usize),
            sticky_partition: usize::from_ne_bytes(random_bytes()) % partitions,
        })
    }

    /// Waits if too much is unacknowledged. After an error the producer is of no further use.
    #[inline]
    pub(crate) fn push(&mut self, record: &Record<'_>) -> Result<()> {
        let partitions = self.sender.queues.len();
        let keyed = || Some(partition_for_key(record.key?, partitions));
        let chosen = self.fixed_partition.or_else(keyed);
        let room = record.size_alone() - HEADER_BYTES + DELTA_BYTES_MAX;
        loop {
            let index = chosen.unwrap_or(self.sticky_partition);
            let queue = &mut self.sender.queues[index];
            let before = queue.open.as_ref().map_or(0, |(batch, _)| batch.size());
            if before > 0 && before + room > self.batch_bytes {
                self.open_bytes -= queue.seal();
                self.sticky_partition =
                    (self.sticky_partition + usize::from(chosen.is_none())) % partitions;
                self.sender.drive(false)?;
                continue;
            }
            let ((id, epoch), sequence) = (self.id_and_epoch, queue.next_sequence);
            let (batch, lines) = queue.open.get_or_insert_with(|| {
                let batch =
                    BatchBuilder::new(self.compression).producer(ProducerId(id), epoch, sequence);
                (batch, Vec::new())
            });
            batch.push(record.timestamp, record.key, record.value, record.headers);
            lines.push(record.line);
            self.open_bytes += batch.size() - before;
            if self.open_bytes >= OPEN_BYTES_MAX {
                return self.send();
            }
            return Ok(());
        }
    }

    fn seal_all(&mut self) {
        if self.open_bytes > 0 {
            self.sticky_partition = (self.sticky_partition + 1) % self.sender.queues.len();
        }
        for queue in &mut self.sender.queues {
            self.open_bytes -= queue.seal();
        }
    }

    /// Sends what has been pushed, without waiting for the answers.
    pub(crate) fn send(&mut self) -> Result<()> {
        self.seal_all();
        self.sender.drive(false)
    }

    /// Returns once all that has been pushed is stored.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.seal_all();
        self.sender.drive(true)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.sender.client.is_stopping()
    }

    pub(crate) fn stored(&self) -> u64 {
        self.sender.stored
    }

    /// How many records were sent and got no clear answer.
    pub(crate) fn in_doubt(&self) -> u64 {
        let queues = self.sender.queues.iter();
        queues.map(|queue| queue.in_doubt() as u64).sum()
    }
}
