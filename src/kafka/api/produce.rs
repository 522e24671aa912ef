//! Produce v3-13. v7 allows zstd, v8 adds error messages, v11 adds TRANSACTION_ABORTABLE,
//! v12 adds a partition to a transaction by writing to it (KIP-890), v13 names topics by id.
//!
//! Unlike Kafka, acks=1 waits until the leader's copy is as durable as the topic asks.

use std::future::poll_fn;

use std::rc::Rc;
use std::task::{Context as TaskContext, Poll, ready};
use std::time::{Duration, Instant};

use super::for_client;
use super::leaders::Hints;
use super::produce_check::{ACKS_ALL, Checker};
use super::produce_pool as pool;
use super::transaction_calls::abortable_as;
use crate::auth::acl::Operation;
use crate::auth::quota::QuotaType;
use crate::io::{Permit, coarse_now_ms, now, yield_now};
use crate::kafka::context::Context;
use crate::kafka::frames::Frame;
use crate::kafka::{Fault, dispatch};
use crate::metrics::traffic::Traffic;
use crate::metrics::{self, Stage};
use crate::replica::{Acks, ProducerEpoch};
use crate::shard::{Append, AppendResults, AppendTimes, DISK_FULL, Shard};
use crate::wire::batch::{self, Compression};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Output, RequestHeader, encode_response};

const PRODUCERS_FULL: &str = "The broker's memory for idempotent producers is used up. Raise \
    --memory, or lower producer.id.expiration.ms.";
const NO_TIME: i64 = -1;
/// Marks a partition whose reply is to carry the log's time, until that is known.
const LOG_TIME_WANTED: i64 = 0;
/// Other tasks get a turn after this much checking. A compressed batch counts as a sixteenth at least.
const WORK_BYTES_PER_TURN: usize = 1 << 20;

/// A request whose batches are on their way to the disk.
pub(in crate::kafka) struct PendingProduce {
    header: RequestHeader,
    began: Instant,
    wants_reply: bool,
    transactional_id: Option<String>,
    response: ProduceResponse,
    results: AppendResults,
    /// When its latest appends were sent to their partitions.
    sent_at: Instant,
    /// When the last of its appends so far was completed.
    pub(in crate::kafka) completed_at: Option<Instant>,
    memory: Permit,
    rewritten: Permit,
}

/// A request from a connection or from the gateway.
pub(in crate::kafka) struct Received {
    pub(in crate::kafka) header: RequestHeader,
    pub(in crate::kafka) request: ProduceRequest,
    /// What counts against the client's quota.
    pub(in crate::kafka) request_bytes: usize,
    pub(in crate::kafka) began: Instant,
    pub(in crate::kafka) memory: Permit,
    pub(in crate::kafka) is_oversized: bool,
}

pub(in crate::kafka) fn decode(
    context: &Context<'_>,
    header: RequestHeader,
    frame: Frame,
) -> Result<Received, Fault> {
    let (began, request_bytes, is_oversized) = (frame.began, frame.bytes.len(), frame.is_oversized);
    let (request, memory) = dispatch::decode(context, header, frame, pool::take_request())?;
    Ok(Received {
        header,
        request,
        request_bytes,
        began,
        memory,
        is_oversized,
    })
}

/// Checks the request's batches and sends the valid ones to their partitions.
pub(in crate::kafka) async fn start(context: &Context<'_>, received: Received) -> PendingProduce {
    let Received {
        header,
        mut request,
        request_bytes,
        began,
        memory,
        is_oversized,
    } = received;
    let shard = context.shard;
    let checker = Checker {
        acks: request.acks,
        is_oversized,
        version: header.api_version,
        now_ms: coarse_now_ms(),
        decompressed_bytes_max: shard.node.limits.decompressed_bytes,
    };
    let (mut response, results) = pool::take_response();
    let topics = request.topic_data.len();
    response
        .responses
        .reserve_exact(topics.saturating_sub(response.responses.len()));
    response.responses.resize_with(topics, Default::default);
    response.throttle_time_ms = context
        .charge(QuotaType::Produce, request_bytes)
        .max(context.charge_time());
    let mut pending = PendingProduce {
        header,
        began,
        wants_reply: request.acks != 0,
        transactional_id: request.transactional_id.take(),
        response,
        results,
        sent_at: began,
        completed_at: None,
        memory,
        rewritten: shard.memory.rewritten.take(0).await,
    };
    let (view, principal) = (shard.view(), context.principal());
    let access = context.access(&view, &principal);
    let may_transact =
        (pending.transactional_id.as_ref()).map_or(Ok(()), |id| access.check_transaction(id));
    let acks = match request.acks {
        ACKS_ALL => Acks::All(began + Duration::from_millis(request.timeout_ms.max(0) as u64)),
        _ => Acks::Leader,
    };
    let (mut appends, mut work) = (pool::take_appends(), 0);
    let mut traffic = Traffic {
        requests: 1,
        ..Traffic::default()
    };
    for (topic_slot, data) in request.topic_data.iter_mut().enumerate() {
        let id = (header.api_version >= 13).then_some(data.topic_id);
        let topic =
            may_transact.and_then(|()| Ok(&**access.topic(Operation::Write, &data.name, id)?));
        let replies = &mut pending.response.responses[topic_slot];
        std::mem::swap(&mut replies.name, &mut data.name);
        replies.topic_id = data.topic_id;
        replies
            .partition_responses
            .reserve_exact(data.partition_data.len());
        for (slot, data) in data
            .partition_data
            .iter_mut()
            .map(std::mem::take)
            .enumerate()
        {
            if shard.memory.rewritten.is_overdrawn() {
                Box::pin(pending.make_room(shard, &mut appends)).await;
            }
            let mut reply = PartitionProduceResponse {
                index: data.index,
                base_offset: -1,
                ..Default::default()
            };
            let sent = data.records.as_deref().unwrap_or_default();
            let sent_at = sent.as_ptr();
            work += work_to_check(sent);
            match checker.check(topic, data) {
                Ok((route, batch)) => {
                    if batch.bytes.as_ptr() != sent_at {
                        pending.rewritten.grow(batch.bytes.len());
                    }
                    if batch.header.has_log_append_time() {
                        reply.log_append_time_ms = LOG_TIME_WANTED;
                    }
                    context.note_request_for(route.shard);
                    traffic.produced_bytes += batch.bytes.len() as u64;
                    traffic.produced_records += batch.header.record_count as u64;
                    let tag = (topic_slot as u32, slot as u32);
                    appends.push(Append {
                        tag,
                        route,
                        batch,
                        acks,
                    });
                }
                Err(rejection) => rejection.describe_in(&mut reply),
            }
            pending.response.responses[topic_slot]
                .partition_responses
                .push(reply);
            if work >= WORK_BYTES_PER_TURN {
                work = 0;
                yield_now().await;
            }
        }
    }
    pool::put_request(request);
    context.count(traffic);
    pending.sent_at = metrics::time(Stage::Socket, began, now());
    pending.send(shard, &mut appends).await;
    pool::put_appends(appends);
    pending
}

/// As [`start`], for a caller that does not pipeline. Returns once every append has its outcome.
pub(in crate::kafka) async fn commit(context: &Context<'_>, received: Received) -> PendingProduce {
    let mut pending = start(context, received).await;
    poll_fn(|cx| pending.poll_committed(cx)).await;
    pending
}

fn work_to_check(batch: &[u8]) -> usize {
    let is_plain = batch::BatchHeader::parse(batch)
        .is_ok_and(|header| matches!(header.compression(), Ok(Compression::None)));
    if is_plain {
        batch.len()
    } else {
        (8 * batch.len()).max(WORK_BYTES_PER_TURN / 16)
    }
}

impl PendingProduce {
    async fn send(&mut self, shard: &Rc<Shard>, appends: &mut Vec<Append>) {
        if appends.iter().any(|it| it.batch.header.is_transactional()) {
            // The connection reads nothing meanwhile, which keeps its batches in order.
            Box::pin(self.verify_transaction(shard, appends)).await;
            self.sent_at = now();
        }
        shard.append(appends, &self.results).await;
    }

    /// Takes out the transactional batches that their coordinator does not vouch for.
    async fn verify_transaction(&mut self, shard: &Rc<Shard>, appends: &mut Vec<Append>) {
        let producer_of = |Append { batch, .. }: &Append| {
            let (id, epoch) = (batch.header.producer_id?, batch.header.producer_epoch);
            (batch.header.is_transactional()).then_some(ProducerEpoch { id, epoch })
        };
        let (version, first) = (
            self.header.api_version,
            appends.iter().find_map(producer_of),
        );
        let own = appends.iter().filter(|it| producer_of(it) == first);
        let routes = Vec::from_iter(own.map(|it| it.route));
        let checks = match self.transactional_id.as_deref().zip(first) {
            Some((id, producer)) => {
                shard
                    .verify_transaction(id, producer, version >= 12, &routes)
                    .await
            }
            None => vec![Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED); routes.len()],
        };
        let mut checks = checks.into_iter();
        appends.retain(|append| {
            let outcome = match producer_of(append) {
                None => Ok(()),
                own if own == first => checks.next().unwrap_or(Ok(())),
                Some(_) => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
            };
            if let Err(code) = outcome {
                let (topic, partition) = append.tag;
                let reply = &mut self.response.responses[topic as usize].partition_responses
                    [partition as usize];
                reply.log_append_time_ms = NO_TIME;
                reply.error_code = for_client(abortable_as(code, version >= 11), version >= 4);
                if code == ErrorCode::TRANSACTION_ABORTABLE {
                    reply.error_message =
                        Some("The partition is not in an open transaction.".into());
                }
            }
            outcome.is_ok()
        });
    }

    /// Recompressing can make a request far larger. What is done so far is
    /// stored first, so that no request waits for memory while it holds some.
    async fn make_room(&mut self, shard: &Rc<Shard>, checked: &mut Vec<Append>) {
        self.sent_at = now();
        self.send(shard, checked).await;
        poll_fn(|cx| self.poll_committed(cx)).await;
        self.rewritten.resize(0);
        shard.memory.rewritten.until_not_overdrawn().await;
    }

    pub(in crate::kafka) fn poll_committed(&mut self, cx: &mut TaskContext<'_>) -> Poll<()> {
        let drained = self.results.poll_drain(cx, |(topic, partition), outcome| {
            let reply = &mut self.response.responses[topic as usize].partition_responses
                [partition as usize];
            let wants_log_time =
                std::mem::replace(&mut reply.log_append_time_ms, NO_TIME) == LOG_TIME_WANTED;
            match outcome {
                Ok(appended) => {
                    reply.base_offset = appended.base_offset.0;
                    reply.log_start_offset = appended.log_start_offset.0;
                    if wants_log_time {
                        reply.log_append_time_ms = appended.max_timestamp;
                    }
                }
                Err(code) => reply.error_code = for_client(code, self.header.api_version >= 4),
            }
        });
        if let Some(times) = ready!(drained) {
            self.time_stages(times);
        }
        Poll::Ready(())
    }

    fn time_stages(
        &mut self,
        AppendTimes {
            taken_at,
            stored_at,
            completed_at,
        }: AppendTimes,
    ) {
        metrics::time(Stage::Mesh, self.sent_at, taken_at);
        metrics::time(Stage::Disk, taken_at, stored_at.unwrap_or(completed_at));
        if let Some(stored_at) = stored_at {
            metrics::time(Stage::Replication, stored_at, completed_at);
        }
        self.completed_at = Some(completed_at);
    }

    fn explain_errors(&mut self, context: &Context<'_>) {
        let errors = metrics::count_errors::<ProduceRequest>(&self.response);
        if errors == 0 {
            return self.response.node_endpoints.clear();
        }
        context.count(Traffic {
            errors,
            ..Traffic::default()
        });
        let mut hints = Hints::default();
        for topic in &mut self.response.responses {
            for reply in &mut topic.partition_responses {
                let partition = (&topic.name[..], topic.topic_id, reply.index);
                if reply.error_code != ErrorCode::NONE {
                    context.count_partition_error(partition);
                }
                reply.current_leader = hints.leader_for(context, reply.error_code, partition);
                if reply.error_code == ErrorCode::KAFKA_STORAGE_ERROR
                    && context.shard.is_disk_full()
                {
                    reply.error_message = Some(DISK_FULL.to_owned());
                } else if reply.error_code == ErrorCode::THROTTLING_QUOTA_EXCEEDED {
                    reply.error_message = Some(PRODUCERS_FULL.to_owned());
                }
            }
        }
        self.response.node_endpoints = hints.endpoints;
    }

    fn record_time(&self) {
        let ready_at = self.completed_at.unwrap_or_else(Instant::now);
        metrics::time_request::<ProduceRequest>(self.began, ready_at);
    }

    /// For a caller in this process, once every append is committed.
    pub(in crate::kafka) fn into_response(mut self, context: &Context<'_>) -> ProduceResponse {
        self.record_time();
        self.explain_errors(context);
        self.response
    }

    /// Adds the reply, if one is due. The permit then covers only that.
    pub(in crate::kafka) fn finish(
        mut self,
        context: &Context<'_>,
        output: &mut Output,
    ) -> Result<Permit, Fault> {
        self.record_time();
        let before = output.bytes.len();
        self.explain_errors(context);
        if self.wants_reply {
            encode_response::<ProduceRequest>(
                output,
                self.header.correlation_id,
                self.header.api_version,
                &self.response,
            );
        } else {
            let mut codes = self
                .response
                .responses
                .iter()
                .flat_map(|topic| &topic.partition_responses)
                .map(|reply| reply.error_code);
            if let Some(code) = codes.find(|code| *code != ErrorCode::NONE) {
                return Err(Fault::Unacknowledged(code));
            }
        }
        self.memory.resize(output.bytes.len() - before);
        pool::put_response(self.response, self.results);
        Ok(self.memory)
    }
}
