//! Writing and reading records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::{Error, Gateway, Kind, Result, only};
use crate::admin::Partition;
use crate::config::TopicConfig;
use crate::io::{now, now_ms, timeout};
use crate::log::STORED_DECOMPRESSED_BYTES_MAX;
use crate::metadata::Topic;
use crate::wire::batch::{self, BatchBuilder, Compression, Record};
use crate::wire::messages::*;
use crate::wire::partitioner::partition_for_key;
use crate::wire::{BrokerId, ErrorCode, Records};

/// A batch is closed before the record that would take it past this.
const BATCH_BYTES: usize = 512 << 10;
/// About what one read delivers. A larger first record is delivered whole.
const READ_BYTES: usize = 1 << 20;
const REMOTE_WAIT: Duration = Duration::from_secs(10);
const PRODUCE_TIMEOUT_MS: i32 = 30_000;

/// Round-robin counters for records without a key, indexed by topic id. Topics seldom share one.
static ROUND_ROBIN: [AtomicUsize; 4096] = [const { AtomicUsize::new(0) }; _];

#[derive(Default)]
pub(crate) struct NewRecord {
    pub(crate) partition: Option<i32>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(String, Option<Vec<u8>>)>,
}

/// Where and when a record was stored.
#[derive(Clone, Copy, Default)]
pub(crate) struct RecordMetadata {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct Read {
    pub(crate) offset: i64,
    pub(crate) records_max: usize,
    /// How long to wait for the first record.
    pub(crate) wait: Duration,
    pub(crate) read_committed: bool,
}

/// The records of one batch, as indexes into the request's list.
struct PendingBatch {
    partition: i32,
    indexes: Vec<usize>,
    bytes: usize,
    is_acknowledged: bool,
}

impl NewRecord {
    fn size(&self) -> usize {
        let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len) + 16;
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| name.len() + len(value));
        len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }

    fn partition_in(&self, topic: &Topic) -> i32 {
        let (count, [.., high, low]) = (topic.partitions.len(), topic.id.0);
        let counter =
            &ROUND_ROBIN[usize::from(u16::from_be_bytes([high, low])) % ROUND_ROBIN.len()];
        self.partition.unwrap_or_else(|| match &self.key {
            Some(key) => partition_for_key(key, count) as i32,
            None => (counter.fetch_add(1, Relaxed) % count) as i32,
        })
    }
}

/// Finds records that the topic would reject, before any of the list is stored.
fn check(records: &[NewRecord], config: &TopicConfig) -> Result<()> {
    let bytes_max = config.max_message_bytes;
    for (index, record) in records.iter().enumerate().filter(|_| records.len() > 1) {
        if record.size() + batch::HEADER_BYTES > bytes_max {
            return Err(Error::new(
                Kind::TooLarge,
                format!("records[{index}] exceeds max.message.bytes, {bytes_max}"),
            ));
        }
        if config.cleanup_policy.compact && record.key.is_none() {
            return Err(Error::invalid(format!(
                "records[{index}] needs a key, since the topic is compacted"
            )));
        }
    }
    Ok(())
}

fn split_into_batches(records: &[NewRecord], topic: &Topic, bytes_max: usize) -> Vec<PendingBatch> {
    let (mut batches, mut open) = (Vec::<PendingBatch>::new(), BTreeMap::new());
    for (index, record) in records.iter().enumerate() {
        let partition = record.partition_in(topic);
        let fits = |at: &&usize| batches[**at].bytes + record.size() <= bytes_max;
        let at = open
            .get(&partition)
            .filter(fits)
            .copied()
            .unwrap_or_else(|| {
                batches.push(PendingBatch {
                    partition,
                    indexes: Vec::new(),
                    bytes: 0,
                    is_acknowledged: false,
                });
                batches.len() - 1
            });
        open.insert(partition, at);
        batches[at].indexes.push(index);
        batches[at].bytes += record.size();
    }
    batches
}

impl PendingBatch {
    fn to_data(&self, records: &[NewRecord], timestamp: i64) -> PartitionProduceData {
        let mut builder = BatchBuilder::new(Compression::None);
        for record in self.indexes.iter().map(|index| &records[*index]) {
            let headers =
                (record.headers.iter()).map(|(name, value)| (name.as_bytes(), value.as_deref()));
            builder.push(
                timestamp,
                record.key.as_deref(),
                record.value.as_deref(),
                &Vec::from_iter(headers),
            );
        }
        PartitionProduceData {
            index: self.partition,
            records: Some(builder.finish()),
        }
    }
}

impl Gateway {
    /// Returns once all records are committed. A batch that may have been stored is never retried,
    /// and an error says how many records were stored.
    pub(crate) async fn produce(
        &self,
        name: &str,
        records: &[NewRecord],
        may_create: bool,
    ) -> Result<Vec<RecordMetadata>> {
        let topic = self.topic(name, may_create).await?;
        let config = (self.shard.view().named(name))
            .map_or_else(|_| TopicConfig::default(), |it| it.config.clone());
        check(records, &config)?;
        let mut batches = split_into_batches(
            records,
            &topic,
            BATCH_BYTES.min(config.max_message_bytes / 2),
        );
        let mut metadata = vec![RecordMetadata::default(); records.len()];
        let send_rest = async || loop {
            // One batch of each partition at a time, so that none overtakes one that is refused.
            let (mut by_leader, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
            for batch in batches
                .iter_mut()
                .filter(|it| !it.is_acknowledged && seen.insert(it.partition))
            {
                by_leader
                    .entry(self.leader(name, batch.partition)?)
                    .or_default()
                    .push(batch);
            }
            if by_leader.is_empty() {
                return Ok(());
            }
            for (node, batches) in by_leader {
                self.send(node, name, batches, records, &mut metadata)
                    .await?;
            }
        };
        let Err(mut error) = self.retrying(&[Kind::Unavailable], send_rest).await else {
            return Ok(metadata);
        };
        let stored: usize = batches
            .iter()
            .filter(|it| it.is_acknowledged)
            .map(|it| it.indexes.len())
            .sum();
        if records.len() > 1 {
            error.detail += &format!("; {stored} of {} records are stored", records.len());
        }
        if error.kind == Kind::Unknown {
            error.detail += "; what was being written may be stored too";
        }
        Err(error)
    }

    async fn send(
        &self,
        node: BrokerId,
        name: &str,
        batches: Vec<&mut PendingBatch>,
        records: &[NewRecord],
        metadata: &mut [RecordMetadata],
    ) -> Result<()> {
        let timestamp = now_ms();
        let request = ProduceRequest {
            acks: -1,
            timeout_ms: PRODUCE_TIMEOUT_MS,
            topic_data: vec![TopicProduceData {
                name: name.to_owned(),
                partition_data: batches
                    .iter()
                    .map(|it| it.to_data(records, timestamp))
                    .collect(),
                ..Default::default()
            }],
            ..Default::default()
        };
        let response = self.call(node, 11, &request).await?;
        let replies = only(response.responses)?.partition_responses;
        only(replies.get(batches.len() - 1))?;
        let mut errors = Vec::new();
        for (batch, reply) in batches.into_iter().zip(replies) {
            let partition = batch.partition;
            let what = || format!("write to partition {partition} of {name}");
            errors.extend(Error::check(reply.error_code, reply.error_message, what).err());
            batch.is_acknowledged = reply.error_code == ErrorCode::NONE;
            let timestamp = Some(reply.log_append_time_ms)
                .filter(|it| *it >= 0)
                .unwrap_or(timestamp);
            for (offset, index) in (reply.base_offset..).zip(&batch.indexes) {
                metadata[*index] = RecordMetadata {
                    partition,
                    offset,
                    timestamp,
                };
            }
        }
        // An error that forbids a retry takes precedence.
        let worst = errors
            .into_iter()
            .min_by_key(|it| (it.kind != Kind::Unknown, it.kind == Kind::Unavailable));
        worst.map_or(Ok(()), Err)
    }

    /// Returns the next offset to read, and the high watermark.
    pub(crate) async fn consume(
        &self,
        partition: &Partition,
        read: Read,
        mut deliver: impl FnMut(&Record<'_>),
    ) -> Result<(i64, i64)> {
        let (deadline, mut wanted) = (now() + read.wait, read.offset..i64::MAX);
        let (mut count, mut bytes, mut fetched_bytes) = (0, 0, 0);
        let budget = &self.shard.memory.gateway;
        let mut memory = budget.take(0).await;
        loop {
            let wait = || deadline.saturating_duration_since(now()) * u32::from(count == 0);
            let fetch = async || {
                self.fetch(
                    partition,
                    Read {
                        offset: wanted.start,
                        wait: wait(),
                        ..read
                    },
                )
                .await
            };
            let data = self.retry_idempotent(fetch).await?;
            if budget.is_overdrawn() {
                if count > 0 {
                    return Ok((wanted.start, data.high_watermark));
                }
                drop(data);
                let room = timeout(
                    self.shard.settings().connection_stall_max,
                    budget.until_not_overdrawn(),
                );
                let busy = || {
                    Error::new(
                        Kind::Unavailable,
                        "unread replies use up the memory for them",
                    )
                };
                room.await.ok_or_else(busy)?;
                continue;
            }
            let (Records::Inline(batches), before) = (&data.records, wanted.start) else {
                unreachable!("a call returns its records inline");
            };
            let take = |record: &Record<'_>| {
                if count == read.records_max || bytes >= READ_BYTES {
                    return ControlFlow::Break(());
                }
                count += 1;
                bytes += record.size();
                deliver(record);
                ControlFlow::Continue(())
            };
            let aborted = data.aborted_transactions.unwrap_or_default();
            batch::read_visible(
                batches,
                aborted,
                &mut wanted,
                STORED_DECOMPRESSED_BYTES_MAX,
                take,
            )
            .map_err(|cause| {
                Error::new(
                    Kind::Unknown,
                    format!("a stored batch is unreadable: {cause}"),
                )
            })?;
            memory.resize(bytes);
            fetched_bytes += batches.len();
            let is_full = count == read.records_max
                || bytes >= READ_BYTES
                || fetched_bytes >= 16 * READ_BYTES;
            let end = if read.read_committed {
                data.last_stable_offset
            } else {
                data.high_watermark
            };
            let is_drained = wanted.start == before || wanted.start >= end;
            if is_full || (is_drained && (count > 0 || deadline <= now())) {
                return Ok((wanted.start, data.high_watermark));
            }
        }
    }

    /// A fetch finds nothing while object storage is being read, which must not look like the log's end.
    pub(super) async fn fetch(&self, partition: &Partition, read: Read) -> Result<PartitionData> {
        for wait in [read.wait, REMOTE_WAIT] {
            let data = self.fetch_once(partition, Read { wait, ..read }).await?;
            let end = if read.read_committed {
                data.last_stable_offset
            } else {
                data.high_watermark
            };
            if read.offset >= end || !matches!(&data.records, Records::Inline(it) if it.is_empty())
            {
                return Ok(data);
            }
        }
        Err(Error::new(
            Kind::Unavailable,
            format!("the records of {partition} are still being read from object storage"),
        ))
    }

    async fn fetch_once(
        &self,
        Partition { topic, index }: &Partition,
        read: Read,
    ) -> Result<PartitionData> {
        // Small records do not need a whole megabyte, and the first batch is returned whole anyway.
        let bytes_max = (read.records_max << 12).min(READ_BYTES) as i32;
        let request = FetchRequest {
            max_wait_ms: read.wait.as_micros().div_ceil(1000) as i32,
            min_bytes: 1,
            isolation_level: read.read_committed.into(),
            topics: vec![FetchTopic {
                topic: topic.clone(),
                partitions: vec![FetchPartition {
                    partition: *index,
                    fetch_offset: read.offset,
                    partition_max_bytes: bytes_max,
                    ..Default::default()
                }],
                ..Default::default()
            }],
            ..Default::default()
        };
        let response = self.call(self.leader(topic, *index)?, 12, &request).await?;
        let data = only(only(response.responses)?.partitions)?;
        if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
            let bounds = self.bounds(topic, *index..*index + 1).await?[0];
            let (offset, start, end) = (read.offset, bounds.start, bounds.high_watermark);
            return Err(Error::invalid(format!(
                "offset {offset} is outside the log: its start offset is {start}, and its end offset is {end}"
            )));
        }
        Error::check(data.error_code, None, || {
            format!("read partition {index} of {topic}")
        })?;
        Ok(data)
    }
}
