//! One consumer's requests to one leader. It keeps one Fetch waiting there.

use std::collections::HashSet;

use bytes::Bytes;
use ringmill::wire::batch::{self, BatchError, BatchHeader, Unpacked};
use ringmill::wire::messages::{FetchPartition, FetchRequest, FetchTopic};
use ringmill::wire::{ErrorCode, Records};

use super::aborts::Aborts;
use super::clock::Nanos;
use super::run_state::RunState;
use super::subscription::Subscription;
use super::verifier::ReadSource;
use crate::client::{Connection, Leader, Routes, decode_reply};
use crate::error::{Error, Result};

const READ_COMMITTED: i8 = 1;
const WAIT_MS: i32 = 100;
const FETCH_BYTES_MAX: i32 = 16 << 20;
const PARTITION_BYTES_MAX: i32 = 1 << 20;
const DECOMPRESSED_BYTES_MAX: usize = 128 << 20;

pub struct FetchLink {
    pub subscription: usize,
    pub consumer: usize,
    version: i16,
    /// The leader's partitions, with their epochs. Empty after an error, until the next metadata
    /// refresh.
    partitions: Vec<(i32, i32)>,
    correlation_id: i32,
    /// The time and version of the request in flight.
    sent: Option<(Nanos, i16)>,
    request: FetchRequest,
}

impl FetchLink {
    pub fn new(subscription: usize, consumer: usize, routes: &Routes, leader: &Leader) -> Self {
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
            subscription,
            consumer,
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
            self.partitions.extend(leader.partition_epochs());
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.sent.is_some()
    }

    /// Whether it awaits a partition that this broker no longer leads.
    pub fn is_stale(&self) -> bool {
        let led: HashSet<_> = self.partitions.iter().map(|it| it.0).collect();
        let mut wanted = self.request.topics[0].partitions.iter();
        self.is_waiting() && wanted.any(|it| !led.contains(&it.partition))
    }

    pub fn send(
        &mut self,
        connection: &mut Connection,
        subscription: &Subscription,
        now: Nanos,
        run_state: &RunState,
    ) -> Result<()> {
        if self.is_waiting() || now < run_state.reading_start {
            return connection.flush();
        }
        let wanted = &mut self.request.topics[0].partitions;
        wanted.clear();
        wanted.extend(self.partitions.iter().filter_map(|&(partition, epoch)| {
            let position = &subscription.positions[partition as usize];
            (position.reader == Some(self.consumer)).then(|| FetchPartition {
                partition,
                current_leader_epoch: epoch,
                fetch_offset: position.offset,
                partition_max_bytes: PARTITION_BYTES_MAX,
                ..Default::default()
            })
        }));
        if !wanted.is_empty() {
            if run_state.batches.is_transactional {
                self.request.isolation_level = READ_COMMITTED;
            }
            self.correlation_id = self.correlation_id.wrapping_add(1);
            connection.queue(self.correlation_id, self.version, &self.request);
            self.sent = Some((run_state.clock.now(), self.version));
        }
        connection.flush()
    }

    pub fn on_reply(
        &mut self,
        frame: Bytes,
        subscription: &mut Subscription,
        run_state: &mut RunState,
    ) -> Result<()> {
        let now = run_state.clock.now();
        let (sent_at, version) = self
            .sent
            .take()
            .ok_or_else(|| Error::bad_reply("nothing was asked"))?;
        let reply = decode_reply::<FetchRequest>(frame, version, self.correlation_id)?;
        if sent_at < subscription.moved_at {
            return Ok(());
        }
        let mut outcome = Error::check(reply.error_code, &None, || "fetch".into());
        let mut last_served = None;
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            let partition = data.partition_index;
            let source = ReadSource {
                topic: subscription.topic,
                partition,
                subscription: subscription.number,
            };
            let position = subscription.positions.get_mut(partition as usize);
            let position =
                position.ok_or_else(|| Error::bad_reply("Fetch names an unknown partition"))?;
            let action = || format!("read partition {partition} from offset {}", position.offset);
            if let Err(error) = Error::check(data.error_code, &None, action) {
                position.is_out_of_range |= data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE;
                outcome = Err(error);
                continue;
            }
            if let Records::Inline(records) = &data.records
                && !records.is_empty()
            {
                let aborts = Aborts::new(data.aborted_transactions.as_deref().unwrap_or_default());
                read_batches(
                    (records, aborts),
                    source,
                    &mut position.offset,
                    now,
                    run_state,
                )
                .map_err(|error| Error::BadReply(format!("partition {partition}: {error}")))?;
                last_served = Some(partition);
            }
            // Not the last stable offset, so that a transaction that hangs fails the run.
            position.at_end_since = (position.offset >= data.high_watermark).then_some(sent_at);
        }
        // A full reply leaves out the last partitions, so they go first next time.
        if let Some(at) = self
            .partitions
            .iter()
            .position(|&(partition, _)| Some(partition) == last_served)
        {
            self.partitions.rotate_left(at + 1);
        }
        outcome.or_else(|error| {
            self.partitions.clear();
            run_state.tolerate(error)
        })
    }
}

/// Checks the records from `offset` on, and moves it past them.
fn read_batches(
    (mut bytes, mut aborts): (&[u8], Aborts),
    source: ReadSource,
    offset: &mut i64,
    now: Nanos,
    run_state: &mut RunState,
) -> std::result::Result<(), BatchError> {
    // A byte limit may cut the last batch short.
    while bytes.len() >= batch::HEADER_BYTES {
        let header = BatchHeader::parse(bytes)?;
        let Some(whole) = bytes.split_off(..header.size) else {
            break;
        };
        if !batch::crc_matches(whole) {
            run_state
                .verifier()
                .read_corrupted(header.record_count.max(1) as u64);
        } else if aborts.is_aborted(&header, whole)? {
            run_state.aborted_batches_dropped += 1;
        } else if !header.is_control() {
            let (unpacked, shared) = (
                Unpacked::new(whole, DECOMPRESSED_BYTES_MAX)?,
                run_state.verifier.clone(),
            );
            let mut verifier = shared.lock().expect("no thread panics");
            for record in unpacked.records() {
                let record = record?;
                if record.offset.0 >= *offset
                    && let Some(tag) = record
                        .value
                        .and_then(|value| run_state.batches.parse_tag(value))
                {
                    if let Some(number) = tag.transaction {
                        let key = (tag.producer, number);
                        verifier.read_in_transaction(source, key, tag.sequence);
                    } else {
                        verifier.read(source, tag.producer, tag.sequence);
                    }
                    run_state.consume(tag.intended, now);
                }
            }
        }
        *offset = header.next_offset().0.max(*offset);
    }
    Ok(())
}
