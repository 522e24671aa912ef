//! One producer's requests to one leader. Without keys, it fills one partition's batch after
//! another.

use std::collections::VecDeque;

use bytes::Bytes;
use ringmill::wire::batch::Compression;
use ringmill::wire::messages::{PartitionOutline, ProduceOutline, TopicOutline};
use ringmill::wire::{self, ErrorCode, Output, Records};

use super::clock::Nanos;
use super::producer::{Destination, Producer, SentBatch};
use super::run_state::RunState;
use crate::client::{CLIENT_ID, Connection, Leader, Routes, decode_reply};
use crate::error::{Error, Result};
use crate::workload::{Acks, Workload};

/// After sending this much, a link lets the others have a turn.
const TURN_BYTES: usize = 256 * 1024;
const ACK_TIMEOUT_MS: i32 = 30_000;

struct SentRequest {
    correlation_id: i32,
    version: i16,
    batches: usize,
}

pub struct ProduceLink {
    pub producer: usize,
    leader: Leader,
    /// Where in the leader's partitions the next batch goes.
    cursor: usize,
    /// Set by an error, until the leaders have been looked up again.
    paused: bool,
    in_flight_max: usize,
    requests_per_write: u32,
    correlation_id: i32,
    requests: VecDeque<SentRequest>,
    batches: VecDeque<SentBatch>,
    outline: ProduceOutline,
    encoded: Output,
}

impl ProduceLink {
    pub fn new(
        (producer, owner): (usize, &Producer),
        routes: &Routes,
        leader: &Leader,
        workload: &Workload,
    ) -> Self {
        let topic = TopicOutline {
            name: routes.topic.clone(),
            topic_id: routes.topic_id,
            partition_data: Vec::new(),
        };
        Self {
            producer,
            leader: leader.clone(),
            cursor: owner.id as usize * leader.partitions.len() / workload.producers as usize,
            paused: false,
            in_flight_max: workload.in_flight as usize,
            requests_per_write: workload.requests_per_write,
            correlation_id: 0,

            requests: VecDeque::new(),
            batches: VecDeque::new(),
            outline: ProduceOutline {
                transactional_id: owner.transactor.as_ref().map(|it| it.id.clone()),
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
        match leader {
            Some(leader) => self.leader.clone_from(leader),
            None => self.leader.partitions.clear(),
        }
    }

    /// Whether it awaits a partition that this broker no longer leads.
    pub fn is_stale(&self) -> bool {
        self.batches.iter().any(|it| !self.leads(it.partition))
    }

    /// The partitions that the link can write to now.
    pub fn open_partitions(&self) -> &[i32] {
        if self.paused {
            &[]
        } else {
            &self.leader.partitions
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.requests.is_empty()
    }

    fn leads(&self, partition: i32) -> bool {
        self.leader.partitions.binary_search(&partition).is_ok()
    }

    /// When it next has a request to send, unless that depends on a reply.
    pub fn next_send(
        &self,
        producer: &Producer,
        now: Nanos,
        run_state: &RunState,
    ) -> Option<Nanos> {
        let has_room = !self.paused && self.requests.len() < self.in_flight_max;
        (has_room && producer.next_partition(|it| self.leads(it)).is_some())
            .then(|| producer.next_send(now, run_state))?
    }

    pub fn send(
        &mut self,
        connection: &mut Connection,
        producer: &mut Producer,
        run_state: &mut RunState,
    ) -> Result<()> {
        if connection.is_flushed() && self.requests.len() < self.in_flight_max {
            let (now, mut sent_bytes, mut count) = (run_state.clock.now(), 0, 0);
            while sent_bytes + connection.output().len() < TURN_BYTES
                && self
                    .next_send(producer, now, run_state)
                    .is_some_and(|at| at <= now)
            {
                let first = self.batches.len();
                self.take_batches(producer, now, run_state);
                if self.batches.len() == first {
                    break;
                }
                self.write_request(connection.output(), first, producer, run_state);
                count += 1;
                if count % self.requests_per_write == 0 {
                    sent_bytes += connection.output().len();
                    connection.flush()?;
                    if !connection.is_flushed() {
                        break;
                    }
                }
            }
        }
        connection.flush()?;

        if self.outline.acks == Acks::None as i16 && connection.is_flushed() {
            let now = run_state.clock.now();
            self.requests.clear();
            (self.batches.drain(..)).for_each(|batch| producer.acknowledge(batch, now, run_state));
        }
        Ok(())
    }

    /// Takes at most one batch for each partition, and none if all are for other leaders.
    fn take_batches(&mut self, producer: &mut Producer, now: Nanos, run_state: &mut RunState) {
        let retries = producer.take_retries(run_state.batches.per_request_max, |it| self.leads(it));
        if !retries.is_empty() {
            return self.batches.extend(retries);
        }
        producer.partition_due_records(now, run_state);
        let (first, partitions) = (self.batches.len(), &self.leader.partitions);
        for _ in 0..run_state.batches.per_request_max.min(partitions.len()) {
            let is_taken = |partition| {
                self.batches
                    .range(first..)
                    .any(|it| it.partition == partition)
            };
            let partition = match producer.next_partition(|it| self.leads(it) && !is_taken(it)) {
                None => return,
                Some(Destination::Partition(drawn)) => drawn,
                Some(Destination::Undrawn) => return,
                Some(Destination::Any) => partitions[self.cursor % partitions.len()],
            };
            let Some(batch) = producer.take_batch(partition, now, run_state) else {
                return;
            };
            self.cursor += 1;
            self.batches.push_back(batch);
        }
    }

    /// Plain batches are built where they will be sent from.
    fn write_request(
        &mut self,
        out: &mut Vec<u8>,
        first: usize,
        producer: &Producer,
        run_state: &mut RunState,
    ) {
        let outlined = &mut self.outline.topic_data[0].partition_data;
        outlined.clear();
        outlined.extend(self.batches.range(first..).map(|batch| PartitionOutline {
            index: batch.partition,
            records: if run_state.batches.compression == Compression::None {
                Records::Detached(run_state.batches.plain_size(batch.records()))
            } else {
                let (header, tags) = (producer.header(batch, run_state), producer.tags(batch));
                Records::Inline(run_state.batches.compressed(header, batch.partition, tags))
            },
        }));
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let (correlation_id, version) = (self.correlation_id, self.leader.produce_version);
        self.requests.push_back(SentRequest {
            correlation_id,
            version,
            batches: outlined.len(),
        });
        run_state.counts.requests += 1;
        self.encoded.clear();
        wire::encode_request(
            &mut self.encoded,
            correlation_id,
            version,
            CLIENT_ID,
            &self.outline,
        );

        let mut copied = 0;
        for (gap, batch) in self.encoded.gaps.iter().zip(self.batches.range(first..)) {
            out.extend_from_slice(&self.encoded.bytes[copied..gap.at]);
            copied = gap.at;
            let header = producer.header(batch, run_state);
            (run_state.batches).write(out, header, batch.partition, producer.tags(batch));
        }
        out.extend_from_slice(&self.encoded.bytes[copied..]);
    }

    pub fn on_reply(
        &mut self,
        frame: Bytes,
        producer: &mut Producer,
        run_state: &mut RunState,
    ) -> Result<()> {
        let now = run_state.clock.now();
        let request =
            (self.requests.pop_front()).ok_or_else(|| Error::bad_reply("nothing was asked"))?;
        let reply = decode_reply::<ProduceOutline>(frame, request.version, request.correlation_id)?;
        let topic = reply.responses.into_iter().next().unwrap_or_default();
        let mut results = topic.partition_responses;
        // Kafka answers in an order of its own.
        results.sort_unstable_by_key(|result| result.index);
        for batch in self.batches.drain(..request.batches) {
            let found = results.binary_search_by_key(&batch.partition, |result| result.index);
            let result =
                &results[found.map_err(|_| Error::bad_reply("Produce leaves out a partition"))?];
            if let ErrorCode::NONE | ErrorCode::DUPLICATE_SEQUENCE_NUMBER = result.error_code {
                producer.acknowledge(batch, now, run_state);
                continue;
            }
            if !producer.handles_error(result.error_code, &batch, run_state) {
                self.paused = true;
                run_state.tolerate(Error::Refused {
                    action: format!("write to partition {}", result.index),
                    code: result.error_code,
                    message: result.error_message.clone(),
                })?;
            }
            producer.fail(batch, run_state);
        }
        Ok(())
    }

    /// The connection is gone, and with it the outcome of what was in flight.
    pub fn abandon(self, producer: &mut Producer, run_state: &mut RunState) {
        for batch in self.batches {
            producer.fail(batch, run_state);
        }
    }
}
