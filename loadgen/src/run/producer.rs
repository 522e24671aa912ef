//! Producers. Each has a link to every leader, and fills one partition's batch after another.
//!
//! Nothing is sent twice: a write that fails is only counted, so a duplicate is the broker's.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use ringmill::wire::messages::{PartitionOutline, ProduceOutline, TopicOutline};
use ringmill::wire::{self, ErrorCode, Output, Records};

use super::batches::Stamp;
use super::clock::{Nanos, SECOND, nanos};
use super::schedule::Schedule;
use super::tally::Tally;
use crate::client::{CLIENT_ID, Connection, Leader, Routes, decode_reply};
use crate::error::{Error, Result};
use crate::workload::{Acks, Rate, Workload};

/// No request joins a write this large, so that the bytes are still cached when they are sent.
const WRITE_BYTES: usize = 256 * 1024;
/// How long after the load ends a producer may still send records that were due before.
const CATCH_UP: Nanos = SECOND;
const ACK_TIMEOUT_MS: i32 = 30_000;

/// What one producer has yet to send.
pub struct Producer {
    id: u32,
    /// `None` sends as fast as the broker answers.
    schedule: Option<Schedule>,
    linger: Nanos,
    next_record: u64,
}

impl Producer {
    pub fn new(id: u32, workload: &Workload) -> Self {
        let schedule = match workload.rate {
            Rate::Max => None,
            Rate::PerSecond(records_per_s) => Some(Schedule {
                records_per_s,
                producers: workload.producers.into(),
                producer: id.into(),
            }),
        };
        Self {
            id,
            schedule,
            linger: nanos(workload.linger),
            next_record: 0,
        }
    }

    /// Records due before `time` and not yet sent.
    pub fn backlog(&self, time: Nanos) -> u64 {
        self.schedule
            .map_or(0, |schedule| schedule.count_before(time) - self.next_record)
    }

    /// When there is next a batch to send; `None` once this producer has finished.
    pub fn next_send(&self, now: Nanos, tally: &Tally) -> Option<Nanos> {
        let end = tally.measured.end;
        let Some(schedule) = self.schedule else {
            return (now < end).then_some(0);
        };
        let oldest = schedule.time_of(self.next_record);
        if oldest >= end || now >= end + CATCH_UP {
            return None;
        }
        let full = schedule.time_of(self.next_record + tally.batches.records_max() - 1);
        Some(full.min(oldest + self.linger).min(end))
    }

    /// How many records to send now.
    fn ready(&self, now: Nanos, tally: &Tally) -> u64 {
        match self.next_send(now, tally) {
            Some(time) if time <= now && self.schedule.is_none() => u64::MAX,
            Some(time) if time <= now => self.backlog(tally.measured.end.min(now + 1)),
            _ => 0,
        }
    }
}

struct SentBatch {
    partition: i32,
    sequences: Range<u64>,
    /// Its first record's place in the producer's schedule.
    first_record: u64,
}

struct SentRequest {
    correlation_id: i32,
    version: i16,
    batches: usize,
    at: Nanos,
}

/// One producer's requests to one leader.
pub struct ProduceLink {
    pub producer: usize,
    leader: Leader,
    /// Where in the leader's partitions the next batch goes.
    cursor: usize,
    /// Set by an error, until the leaders have been looked up again.
    paused: bool,
    in_flight_max: usize,
    correlation_id: i32,
    requests: VecDeque<SentRequest>,
    batches: VecDeque<SentBatch>,
    outline: ProduceOutline,
    encoded: Output,
}

impl ProduceLink {
    pub fn new(producer: usize, routes: &Routes, leader: &Leader, workload: &Workload) -> Self {
        let topic = TopicOutline {
            name: routes.topic.clone(),
            topic_id: routes.topic_id,
            partition_data: Vec::new(),
        };
        Self {
            producer,
            leader: leader.clone(),
            cursor: producer * leader.partitions.len() / workload.producers as usize,
            paused: false,
            in_flight_max: workload.in_flight as usize,
            correlation_id: 0,
            requests: VecDeque::new(),
            batches: VecDeque::new(),
            outline: ProduceOutline {
                transactional_id: None,
                acks: workload.acks as i16,
                timeout_ms: ACK_TIMEOUT_MS,
                topic_data: vec![topic],
            },
            encoded: Output::default(),
        }
    }

    /// `None` means that this broker now leads nothing.
    pub fn reroute(&mut self, leader: Option<&Leader>) {
        self.paused = leader.is_none();
        if let Some(leader) = leader {
            self.leader.clone_from(leader);
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn has_room(&self) -> bool {
        !self.paused && self.requests.len() < self.in_flight_max
    }

    pub fn send(
        &mut self,
        connection: &mut Connection,
        producer: &mut Producer,
        tally: &mut Tally,
    ) -> Result<()> {
        if connection.is_flushed() && self.has_room() {
            let now = tally.clock.now();
            while self.has_room() && connection.output().len() < WRITE_BYTES {
                match producer.ready(now, tally) {
                    0 => break,
                    ready => self.queue_request(connection.output(), producer, ready, now, tally),
                }
            }
        }
        connection.flush()?;
        if self.outline.acks == Acks::None as i16 && connection.is_flushed() {
            let now = tally.clock.now();
            while let Some(request) = self.requests.pop_front() {
                for batch in self.batches.drain(..request.batches) {
                    batch.acknowledge(producer, request.at, now, tally);
                }
            }
        }
        Ok(())
    }

    fn queue_request(
        &mut self,
        out: &mut Vec<u8>,
        producer: &mut Producer,
        mut ready: u64,
        now: Nanos,
        tally: &mut Tally,
    ) {
        let partitions = &self.leader.partitions;
        let outlined = &mut self.outline.topic_data[0].partition_data;
        outlined.clear();
        let first_batch = self.batches.len();
        while ready > 0 && outlined.len() < tally.batches.per_request_max.min(partitions.len()) {
            let count = ready.min(tally.batches.records_max());
            self.cursor %= partitions.len();
            let partition = partitions[self.cursor];
            self.cursor += 1;
            let records = Records::Detached(tally.batches.size(count));
            outlined.push(PartitionOutline {
                index: partition,
                records,
            });
            let sequences = tally.ledger.send(producer.id, partition, count);
            self.batches.push_back(SentBatch {
                partition,
                sequences,
                first_record: producer.next_record,
            });
            producer.next_record += count;
            tally.counts.sent += count;
            ready -= count;
        }

        self.correlation_id = self.correlation_id.wrapping_add(1);
        let (correlation_id, version) = (self.correlation_id, self.leader.produce_version);
        self.requests.push_back(SentRequest {
            correlation_id,
            version,
            batches: outlined.len(),
            at: now,
        });
        tally.counts.requests += 1;
        self.encoded.clear();
        wire::encode_request(
            &mut self.encoded,
            correlation_id,
            version,
            CLIENT_ID,
            &self.outline,
        );

        let mut copied = 0;
        for (gap, batch) in self
            .encoded
            .gaps
            .iter()
            .zip(self.batches.range(first_batch..))
        {
            out.extend_from_slice(&self.encoded.bytes[copied..gap.at]);
            copied = gap.at;
            let stamps =
                batch
                    .sequences
                    .clone()
                    .zip(batch.first_record..)
                    .map(|(sequence, record)| Stamp {
                        producer: producer.id,
                        sequence,
                        intended: producer
                            .schedule
                            .map_or(now, |schedule| schedule.time_of(record)),
                    });
            tally.batches.write(out, tally.clock.unix_ms(now), stamps);
        }
        out.extend_from_slice(&self.encoded.bytes[copied..]);
    }

    pub fn on_reply(&mut self, frame: Bytes, producer: &Producer, tally: &mut Tally) -> Result<()> {
        let now = tally.clock.now();
        let request = self
            .requests
            .pop_front()
            .ok_or_else(|| Error::bad_reply("nothing was asked"))?;
        let reply = decode_reply::<ProduceOutline>(frame, request.version, request.correlation_id)?;
        let mut results = reply
            .responses
            .into_iter()
            .next()
            .unwrap_or_default()
            .partition_responses;
        // Kafka answers in an order of its own.
        results.sort_unstable_by_key(|result| result.index);
        for batch in self.batches.drain(..request.batches) {
            let found = results.binary_search_by_key(&batch.partition, |result| result.index);
            let result =
                &results[found.map_err(|_| Error::bad_reply("Produce leaves out a partition"))?];
            if result.error_code == ErrorCode::NONE {
                batch.acknowledge(producer, request.at, now, tally);
                continue;
            }
            batch.fail(producer, tally);
            self.paused = true;
            tally.tolerate(Error::Refused {
                action: format!("write to partition {}", result.index),
                code: result.error_code,
                message: result.error_message.clone(),
            })?;
        }
        Ok(())
    }

    /// The connection is gone, and with it the outcome of what was in flight.
    pub fn abandon(self, producer: &Producer, tally: &mut Tally) {
        for batch in self.batches {
            batch.fail(producer, tally);
        }
    }
}

impl SentBatch {
    fn records(&self) -> u64 {
        self.sequences.end - self.sequences.start
    }

    fn acknowledge(self, producer: &Producer, sent_at: Nanos, now: Nanos, tally: &mut Tally) {
        let Some(schedule) = producer.schedule else {
            return tally.acknowledge(sent_at, now, self.records());
        };
        for record in self.first_record..self.first_record + self.records() {
            tally.acknowledge(schedule.time_of(record), now, 1);
        }
    }

    fn fail(self, producer: &Producer, tally: &mut Tally) {
        tally.counts.failed += self.records();
        tally
            .ledger
            .fail(producer.id, self.partition, self.sequences);
    }
}
