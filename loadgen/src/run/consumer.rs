//! Consumers. Partitions are dealt out among them, with no group, and each keeps one Fetch
//! waiting at every leader of its partitions.

use bytes::Bytes;
use ringmill::wire::batch::{self, BatchError, BatchHeader, Unpacked};
use ringmill::wire::messages::{FetchPartition, FetchRequest, FetchTopic};
use ringmill::wire::{self, Output, Records};

use super::clock::Nanos;
use super::tally::Tally;
use crate::client::{CLIENT_ID, Connection, Leader, Routes, decode_reply};
use crate::error::{Error, Result};

const WAIT_MS: i32 = 100;
const FETCH_BYTES_MAX: i32 = 16 << 20;
const PARTITION_BYTES_MAX: i32 = 1 << 20;
const DECOMPRESSED_BYTES_MAX: usize = 128 << 20;

/// How far a partition has been read.
pub struct Position {
    pub offset: i64,
    /// When the last Fetch that found the end of the partition was sent.
    pub at_end_since: Option<Nanos>,
}

/// One consumer's requests to one leader.
pub struct FetchLink {
    pub consumer: usize,
    consumers: usize,
    version: i16,
    /// Empty after an error, until the leaders have been looked up again.
    partitions: Vec<i32>,
    correlation_id: i32,
    /// The time and version of the request in flight.
    sent: Option<(Nanos, i16)>,
    request: FetchRequest,
}

impl FetchLink {
    pub fn new(consumer: usize, consumers: usize, routes: &Routes, leader: &Leader) -> Self {
        let topic = FetchTopic {
            topic: routes.topic.clone(),
            topic_id: routes.topic_id,
            partitions: Vec::new(),
        };
        let request = FetchRequest {
            max_wait_ms: WAIT_MS,
            min_bytes: 1,
            max_bytes: FETCH_BYTES_MAX,
            topics: vec![topic],
            ..Default::default()
        };
        let mut link = Self {
            consumer,
            consumers,
            version: 0,
            partitions: Vec::new(),
            correlation_id: 0,
            sent: None,
            request,
        };
        link.reroute(Some(leader));
        link
    }

    /// `None` means that this broker now leads nothing.
    pub fn reroute(&mut self, leader: Option<&Leader>) {
        self.partitions.clear();
        if let Some(leader) = leader {
            self.version = leader.fetch_version;
            let own = |partition: &&i32| **partition as usize % self.consumers == self.consumer;
            self.partitions.extend(leader.partitions.iter().filter(own));
        }
    }

    pub fn has_partitions(&self) -> bool {
        !self.partitions.is_empty()
    }

    pub fn is_waiting(&self) -> bool {
        self.sent.is_some()
    }

    pub fn send(
        &mut self,
        connection: &mut Connection,
        positions: &[Position],
        tally: &Tally,
    ) -> Result<()> {
        if self.has_partitions() && !self.is_waiting() {
            let wanted = &mut self.request.topics[0].partitions;
            wanted.clear();
            wanted.extend(self.partitions.iter().map(|&partition| FetchPartition {
                partition,
                fetch_offset: positions[partition as usize].offset,
                partition_max_bytes: PARTITION_BYTES_MAX,
                ..Default::default()
            }));
            self.correlation_id = self.correlation_id.wrapping_add(1);
            let mut out = Output {
                bytes: std::mem::take(connection.output()),
                gaps: Vec::new(),
            };
            wire::encode_request(
                &mut out,
                self.correlation_id,
                self.version,
                CLIENT_ID,
                &self.request,
            );
            *connection.output() = out.bytes;
            self.sent = Some((tally.clock.now(), self.version));
        }
        connection.flush()
    }

    pub fn on_reply(
        &mut self,
        frame: Bytes,
        positions: &mut [Position],
        tally: &mut Tally,
    ) -> Result<()> {
        let now = tally.clock.now();
        let (sent_at, version) = self
            .sent
            .take()
            .ok_or_else(|| Error::bad_reply("nothing was asked"))?;
        let reply = decode_reply::<FetchRequest>(frame, version, self.correlation_id)?;
        let mut outcome = Error::check(reply.error_code, &None, || "fetch".into());
        let mut last_served = None;
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            let partition = data.partition_index;
            let position = positions.get_mut(partition as usize);
            let position =
                position.ok_or_else(|| Error::bad_reply("Fetch names an unknown partition"))?;
            let action = || format!("read partition {partition} from offset {}", position.offset);
            if let Err(error) = Error::check(data.error_code, &None, action) {
                outcome = Err(error);
                continue;
            }
            if let Records::Inline(records) = &data.records
                && !records.is_empty()
            {
                read_batches(records, partition, &mut position.offset, now, tally)
                    .map_err(|error| Error::BadReply(format!("partition {partition}: {error}")))?;
                last_served = Some(partition);
            }
            position.at_end_since = (position.offset >= data.high_watermark).then_some(sent_at);
        }
        // A full reply leaves out the last partitions, so they go first next time.
        if let Some(at) = self
            .partitions
            .iter()
            .position(|&partition| Some(partition) == last_served)
        {
            self.partitions.rotate_left(at + 1);
        }
        outcome.or_else(|error| {
            self.partitions.clear();
            tally.tolerate(error)
        })
    }
}

/// Checks the records from `offset` on, and moves it past them.
fn read_batches(
    mut bytes: &[u8],
    partition: i32,
    offset: &mut i64,
    now: Nanos,
    tally: &mut Tally,
) -> std::result::Result<(), BatchError> {
    // A byte limit may cut the last batch short.
    while bytes.len() >= batch::HEADER_BYTES {
        let header = BatchHeader::parse(bytes)?;
        let Some(whole) = bytes.split_off(..header.size) else {
            break;
        };
        if !batch::crc_matches(whole) {
            tally
                .ledger
                .read_corrupted(header.record_count.max(1) as u64);
        } else if !header.is_control() {
            for record in Unpacked::new(whole, DECOMPRESSED_BYTES_MAX)?.records() {
                let record = record?;
                if record.offset >= *offset
                    && let Some(stamp) =
                        record.value.and_then(|value| tally.batches.stamp_of(value))
                {
                    tally.ledger.read(stamp.producer, partition, stamp.sequence);
                    tally.consume(stamp.intended, now);
                }
            }
        }
        *offset = header.next_offset().max(*offset);
    }
    Ok(())
}
