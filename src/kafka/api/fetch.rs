//! Fetch v4-18. v7 adds sessions, v10 allows zstd, v11 allows reading from a follower,
//! v12 detects divergence, v13 names topics by id.
//!
//! Unlike in Kafka, a session lasts only as long as its connection, which has at most one.

use std::time::Duration;

use super::for_client;
use super::leaders::Hints;
use crate::auth::acl::Operation;
use crate::auth::quota::QuotaType;
use crate::io::{Slice, race, sleep};
use crate::kafka::authorizer::Access;
use crate::kafka::context::Context;
use crate::kafka::reply::Response;
use crate::log::LogId;
use crate::metrics::traffic::Traffic;
use crate::metrics::{self, Counter};
use crate::replica::Isolation;
use crate::shard::{FetchLimits, FetchSession, Fetched, PartitionFetch, PartitionKey, View};
use crate::wire::batch::Compression;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode, LeaderEpoch, Offset, Records};

/// The longest that a fetch waits in memory that other requests need.
pub(super) const UNPARKED_WAIT_MAX: Duration = Duration::from_millis(100);
const FIRST_VERSION_WITH_IDS: i16 = 13;
/// These two epochs ask for a full reply, and end the session that the request names.
const OPEN_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;

fn bytes(count: i32) -> usize {
    count.try_into().unwrap_or(0)
}

/// A follower in `rack`, unless the leader is there itself.
fn rack_replica(view: &View, id: LogId, rack: &str) -> Option<BrokerId> {
    let registration = (!rack.is_empty()).then(|| view.image.partition(id))??;
    let is_near = |node: &BrokerId| {
        (view.image.brokers.get(node)).is_some_and(|it| it.rack.as_deref() == Some(rack))
    };
    let mut followers = registration.isr.iter().copied();
    followers
        .find(is_near)
        .filter(|_| !registration.leader.as_ref().is_some_and(is_near))
}

fn fetch(
    access: Access<'_>,
    request: &FetchRequest,
    key: &PartitionKey,
    partition: &FetchPartition,
    version: i16,
) -> Result<PartitionFetch, ErrorCode> {
    let id = (version >= FIRST_VERSION_WITH_IDS).then_some(key.topic_id);
    let topic = access.topic(Operation::Read, &key.topic, id)?;
    if version < 10 && topic.config.compression == Some(Compression::Zstd) {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
    }
    let route = topic.route(key.partition)?;
    Ok(PartitionFetch {
        route,
        can_fetch_from_follower: version >= 11,
        rack_replica: rack_replica(access.view, route.id, &request.rack_id),
        isolation: Isolation::of_level(request.isolation_level),
        offset: Offset(partition.fetch_offset),
        bytes_max: bytes(partition.partition_max_bytes),
        leader_epoch: LeaderEpoch::from_wire(partition.current_leader_epoch),
        last_fetched_epoch: LeaderEpoch::from_wire(partition.last_fetched_epoch),
    })
}

fn listed(request: &FetchRequest) -> impl Iterator<Item = (PartitionKey, &FetchPartition)> {
    request.topics.iter().flat_map(|topic| {
        let key = PartitionKey::in_topic(&topic.topic, topic.topic_id);
        (topic.partitions.iter()).map(move |asked| (key(asked.partition), asked))
    })
}

/// The session that the request opens or continues, brought up to date with it.
fn session_for(
    context: &Context<'_>,
    request: &FetchRequest,
    version: i16,
) -> Result<Option<FetchSession>, ErrorCode> {
    let (shard, Some(slot)) = (context.shard, context.slot) else {
        return Ok(None);
    };
    let by_id = version >= FIRST_VERSION_WITH_IDS;
    let session = match (request.session_epoch, slot.take_fetch_session()) {
        (OPEN_SESSION, earlier) => {
            drop(earlier);
            let bytes = listed(request).map(|(key, _)| key.session_bytes()).sum();
            shard.fetch_sessions.open(by_id, bytes)
        }
        (NO_SESSION, own) => {
            if let Some(unrelated) = own.filter(|own| own.id != request.session_id) {
                slot.keep_fetch_session(unrelated);
            }
            None
        }
        (_, None) => return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
        (epoch, Some(mut own)) => {
            let fault = if own.id != request.session_id {
                Some(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)
            } else if own.next_epoch != epoch {
                Some(ErrorCode::INVALID_FETCH_SESSION_EPOCH)
            } else {
                (own.names_topics_by_id != by_id).then_some(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR)
            };
            if let Some(code) = fault {
                slot.keep_fetch_session(own);
                return Err(code);
            }
            own.next_epoch = epoch.checked_add(1).unwrap_or(1);
            Some(own)
        }
    };
    let Some(mut session) = session else {
        return Ok(None);
    };
    for (key, asked) in listed(request) {
        session.partitions.ask(key, asked.clone());
    }
    for topic in
        (request.forgotten_topics_data.iter()).filter(|_| request.session_epoch != OPEN_SESSION)
    {
        let key = PartitionKey::in_topic(&topic.topic, topic.topic_id);
        (topic.partitions.iter()).for_each(|index| session.partitions.forget(&key(*index)));
    }
    if !shard.fetch_sessions.fit(&mut session) {
        return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
    }
    Ok(Some(session))
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: FetchRequest,
    version: i16,
) -> Response<FetchResponse> {
    let (shard, principal) = (context.shard, context.principal());
    // A second's worth, so that a client with a quota gets a steady flow.
    let quota = (context.meter(QuotaType::Fetch)).map_or(u64::MAX, |it| it.per_second);
    let bytes_max =
        (bytes(request.max_bytes).min(shard.settings().fetch_bytes_max)).min(quota as usize);
    let limits = FetchLimits {
        bytes_min: bytes(request.min_bytes).min(bytes_max.max(1)),
        bytes_max,
    };
    let mut wait = Duration::from_millis(bytes(request.max_wait_ms) as u64);
    if !wait.is_zero() && !context.park() {
        wait = wait.min(UNPARKED_WAIT_MAX);
    }
    let max_wait = (!wait.is_zero()).then(|| race(sleep(wait), context.cut_short()));
    let resolve = |view: &View, key: &PartitionKey, asked: &FetchPartition| {
        fetch(
            context.access(view, &principal),
            &request,
            key,
            asked,
            version,
        )
    };

    let mut body = FetchResponse::default();
    let (outcomes, memory) = match session_for(context, &request, version) {
        Err(error_code) => return FetchResponse { error_code, ..body }.into(),
        // A session without partitions is over.
        Ok(Some(session)) if session.partitions.is_empty() => return body.into(),
        Ok(Some(mut session)) => {
            let partitions = &mut session.partitions;
            let fetched = shard
                .fetch_in_session(partitions, resolve, limits, max_wait)
                .await;
            body.session_id = session.id;
            if let Some(slot) = context.slot {
                slot.keep_fetch_session(session);
            }
            fetched
        }
        Ok(None) => {
            let count = request.topics.iter().map(|it| it.partitions.len()).sum();
            let (mut keys, mut fetches) = (Vec::with_capacity(count), Vec::with_capacity(count));
            for (key, asked) in listed(&request) {
                fetches.push(resolve(&shard.view(), &key, asked));
                keys.push(key);
            }
            let (outcomes, memory) = shard.fetch(&mut fetches, limits, max_wait).await;
            (keys.into_iter().zip(outcomes).collect(), memory)
        }
    };

    let (mut records, mut hints) = (Vec::new(), Hints::default());
    let read_committed = Isolation::of_level(request.isolation_level) == Isolation::Committed;
    let (count, view) = (outcomes.len(), shard.view());
    for (key, outcome) in outcomes {
        if outcome.is_err() {
            context.count_partition_error((&key.topic, key.topic_id, key.partition));
        }
        let data = match outcome {
            Ok(fetched) => {
                if fetched.records.bytes > 0 {
                    context.note_request_for(fetched.owner);
                    let id = Some(key.topic_id)
                        .filter(|_| version >= FIRST_VERSION_WITH_IDS)
                        .or_else(|| Some(view.named(&key.topic).ok()?.topic.id));
                    let traffic = Traffic {
                        fetched_bytes: fetched.records.bytes as u64,
                        requests: 1,
                        ..Traffic::default()
                    };
                    id.inspect(|id| shard.traffic().add(*id, key.partition, traffic));
                }
                found(fetched, read_committed, &mut records)
            }
            Err(code) => PartitionData {
                error_code: for_client(code, version >= 6),
                high_watermark: -1,
                current_leader: hints.leader_for(
                    context,
                    code,
                    (&key.topic, key.topic_id, key.partition),
                ),
                ..Default::default()
            },
        };
        add(&mut body.responses, key, data, count);
    }
    body.node_endpoints = hints.endpoints;
    let sent: usize = records.iter().map(|slice| slice.len()).sum();
    context.count(Traffic {
        fetched_bytes: sent as u64,
        ..Traffic::default()
    });
    body.throttle_time_ms = context.charge(QuotaType::Fetch, sent);
    Response {
        body,
        records,
        memory: Some(memory),
    }
}

/// Keeps the order of the partitions, so a topic may appear more than once. `count` is the number
/// of partitions in the whole response.
fn add(
    topics: &mut Vec<FetchableTopicResponse>,
    key: PartitionKey,
    mut data: PartitionData,
    count: usize,
) {
    data.partition_index = key.partition;
    match topics.last_mut() {
        Some(last) if last.topic_id == key.topic_id && last.topic == *key.topic => {
            last.partitions.push(data)
        }
        _ => {
            // The first topic is often the only one.
            let mut partitions = Vec::with_capacity(if topics.is_empty() { count } else { 1 });
            partitions.push(data);
            topics.push(FetchableTopicResponse {
                topic: key.topic.to_string(),
                topic_id: key.topic_id,
                partitions,
            });
        }
    }
}

fn found(fetched: Fetched, read_committed: bool, records: &mut Vec<Slice>) -> PartitionData {
    metrics::add(Counter::FetchBytes, fetched.records.bytes);
    records.extend(fetched.records.slices);
    let aborted = fetched.aborted.iter().map(|it| AbortedTransaction {
        producer_id: it.producer_id.0,
        first_offset: it.first_offset.0,
    });
    PartitionData {
        high_watermark: fetched.high_watermark.0,
        last_stable_offset: fetched.last_stable_offset.0,
        log_start_offset: fetched.log_start_offset.0,
        diverging_epoch: fetched
            .diverging
            .map(|(epoch, end_offset)| DivergingEpoch {
                epoch: epoch.0,
                end_offset: end_offset.0,
            })
            .unwrap_or_default(),
        preferred_read_replica: BrokerId::to_wire(fetched.preferred_read_replica),
        aborted_transactions: read_committed.then(|| aborted.collect()),
        records: Records::Detached(fetched.records.bytes),
        ..Default::default()
    }
}
