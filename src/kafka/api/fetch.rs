//! Fetch v4-18. v10 allows zstd, v12 detects divergence, v13 names topics by id.
//!
//! There are no fetch sessions: every reply is full, with session id 0.

use std::time::Duration;

use super::for_client;
use crate::io::{Slice, race, sleep};
use crate::kafka::dispatch::Context;
use crate::kafka::reply::Response;
use crate::metrics::{self, Counter};
use crate::shard::{FetchLimits, Fetched, View, Want};
use crate::wire::batch::Compression;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Records};

const READ_COMMITTED: i8 = 1;
/// The longest that a fetch waits in memory that other requests need.
const UNPARKED_WAIT_MAX: Duration = Duration::from_millis(100);

fn bytes(count: i32) -> usize {
    count.try_into().unwrap_or(0)
}

fn want(
    view: &View,
    topic: &FetchTopic,
    partition: &FetchPartition,
    version: i16,
) -> Result<Want, ErrorCode> {
    let topic = if version >= 13 {
        view.with_id(topic.topic_id)
    } else {
        view.named(&topic.topic)
    }?;
    if version < 10 && topic.config.compression == Some(Compression::Zstd) {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
    }
    Ok(Want {
        route: topic.route(partition.partition)?,
        offset: partition.fetch_offset,
        bytes_max: bytes(partition.partition_max_bytes),
        leader_epoch: partition.current_leader_epoch,
        last_fetched_epoch: partition.last_fetched_epoch,
    })
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: FetchRequest,
    version: i16,
) -> Response<FetchResponse> {
    // Epochs 0 and -1 ask for a full reply; any other continues a session that was never made.
    if !(-1..=0).contains(&request.session_epoch) {
        return FetchResponse {
            error_code: ErrorCode::FETCH_SESSION_ID_NOT_FOUND,
            ..Default::default()
        }
        .into();
    }
    let shard = context.shard;
    let wants: Vec<_> = {
        let view = &shard.view();
        (request.topics.iter())
            .flat_map(|topic| {
                topic
                    .partitions
                    .iter()
                    .map(move |partition| want(view, topic, partition, version))
            })
            .collect()
    };
    let bytes_max = bytes(request.max_bytes).min(shard.settings().fetch_bytes_max);
    let limits = FetchLimits {
        bytes_min: bytes(request.min_bytes).min(bytes_max.max(1)),
        bytes_max,
    };
    let mut wait = Duration::from_millis(bytes(request.max_wait_ms) as u64);
    if !wait.is_zero() && !context.park() {
        wait = wait.min(UNPARKED_WAIT_MAX);
    }
    let patience = (!wait.is_zero()).then(|| {
        race(
            sleep(wait),
            race(context.socket.ended(), context.ticket.stopping()),
        )
    });
    let (outcomes, memory) = shard.fetch(&wants, limits, patience).await;

    let mut outcomes = outcomes.into_iter();
    let mut records = Vec::new();
    let read_committed = request.isolation_level == READ_COMMITTED;
    let answer = |topic: FetchTopic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut outcomes)
            .map(|(partition, outcome)| {
                let data = match outcome {
                    Ok(fetched) => found(fetched, read_committed, &mut records),
                    Err(code) => PartitionData {
                        error_code: for_client(code, version >= 6),
                        high_watermark: -1,
                        ..Default::default()
                    },
                };
                PartitionData {
                    partition_index: partition.partition,
                    ..data
                }
            });
        FetchableTopicResponse {
            partitions: partitions.collect(),
            topic: topic.topic,
            topic_id: topic.topic_id,
        }
    };
    let responses = request.topics.into_iter().map(answer).collect();
    Response {
        body: FetchResponse {
            responses,
            ..Default::default()
        },
        records,
        memory: Some(memory),
    }
}

fn found(fetched: Fetched, read_committed: bool, records: &mut Vec<Slice>) -> PartitionData {
    metrics::add(Counter::FetchBytes, fetched.records.bytes);
    records.extend(fetched.records.slices);
    PartitionData {
        high_watermark: fetched.high_watermark,
        last_stable_offset: fetched.high_watermark,
        log_start_offset: fetched.log_start_offset,
        diverging_epoch: fetched
            .diverging
            .map(|(epoch, end_offset)| DivergingEpoch { epoch, end_offset })
            .unwrap_or_default(),
        aborted_transactions: read_committed.then(Vec::new),
        records: Records::Detached(fetched.records.bytes),
        ..Default::default()
    }
}
