//! ShareFetch v1-2. v2 adds acquire modes (KIP-1206) and renewal (KIP-1222).
//!
//! MinBytes above 1 and BatchSize are hints that have no effect: any record is worth a reply.

use std::time::Duration;

use super::fetch::UNPARKED_WAIT_MAX;
use super::invalid_request;
use super::leaders::Hints;
use crate::auth::quota::QuotaType;
use crate::coordinator::share::{Acquired, Demand};
use crate::io::{race, sleep};
use crate::kafka::context::Context;
use crate::kafka::reply::Response;
use crate::kafka::share_session::ShareRequest;
use crate::metrics::traffic::Traffic;
use crate::metrics::{self, Counter};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Records};

const RECORD_LIMIT_MODE: i8 = 1;

fn ranges(acquired: Vec<Acquired>) -> Vec<AcquiredRecords> {
    let mut all = Vec::<AcquiredRecords>::new();
    for Acquired {
        offsets,
        delivery_count,
        ..
    } in acquired
    {
        let (first_offset, last_offset, delivery_count) =
            (offsets.start, offsets.end - 1, delivery_count as i16);
        match all.last_mut() {
            Some(it)
                if (it.last_offset + 1, it.delivery_count) == (first_offset, delivery_count) =>
            {
                it.last_offset = last_offset
            }
            _ => all.push(AcquiredRecords {
                first_offset,
                last_offset,
                delivery_count,
            }),
        }
    }
    all
}

pub(super) fn lock_timeout_ms(context: &Context<'_>, group: Option<&str>) -> i32 {
    let config = context
        .shard
        .view()
        .image
        .group_config(context.shard.settings(), group.unwrap_or_default());
    config.share_lock_duration.as_millis() as i32
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ShareFetchRequest,
    _: i16,
) -> Response<ShareFetchResponse> {
    let (shard, count) = (context.shard, |it: i32| usize::try_from(it).unwrap_or(0));
    let quota = context
        .meter(QuotaType::Fetch)
        .map_or(u64::MAX, |it| it.per_second);
    let demand = Demand {
        records: count(request.max_records),
        bytes: count(request.max_bytes)
            .min(shard.settings().fetch_bytes_max)
            .min(quota as usize),
        is_record_limit_exact: request.share_acquire_mode == RECORD_LIMIT_MODE,
        has_some: false,
    };
    let mut wait = Duration::from_millis(count(request.max_wait_ms) as u64);
    if !wait.is_zero() && !context.park() {
        wait = wait.min(UNPARKED_WAIT_MAX);
    }
    let max_wait =
        (!wait.is_zero() && request.min_bytes > 0).then(|| race(sleep(wait), context.cut_short()));
    let mut body = ShareFetchResponse {
        acquisition_lock_timeout_ms: lock_timeout_ms(context, request.group_id.as_deref()),
        ..Default::default()
    };
    let outcome = if request.is_renew_ack
        && [
            request.max_bytes,
            request.min_bytes,
            request.max_records,
            request.max_wait_ms,
        ] != [0; 4]
    {
        Err(invalid_request(
            "A renewal fetches nothing, so its limits must be 0.",
        ))
    } else if !(0..=RECORD_LIMIT_MODE).contains(&request.share_acquire_mode) {
        Err(invalid_request("ShareAcquireMode is 0 or 1."))
    } else {
        let request = ShareRequest {
            group_id: request.group_id,
            member_id: request.member_id,
            epoch: request.share_session_epoch,
            is_renewal: request.is_renew_ack,
            topics: request.topics,
            forgotten: Some(request.forgotten_topics_data),
        };
        context.share_request(request, demand, max_wait).await
    };
    let (results, memory) = match outcome {
        Ok(outcome) => outcome,
        Err(refusal) => {
            return ShareFetchResponse {
                error_code: refusal.code,
                error_message: Some(refusal.message),
                ..body
            }
            .into();
        }
    };
    let (mut records, mut hints, mut sent) = (Vec::new(), Hints::default(), 0);
    for (id, result) in results {
        let (name, bytes) = (
            ("", id.topic, id.partition),
            result.records.iter().map(|it| it.len()).sum(),
        );
        if result.error != ErrorCode::NONE {
            context.count_partition_error(name);
        } else if bytes > 0 {
            shard
                .view()
                .route_of(id)
                .iter()
                .for_each(|it| context.note_request_for(it.shard));
            shard.traffic().add(
                id.topic,
                id.partition,
                Traffic {
                    fetched_bytes: bytes as u64,
                    requests: 1,
                    ..Traffic::default()
                },
            );
        }
        sent += bytes;
        records.extend(result.records);
        let (acknowledge_error_code, acknowledge_error_message) = result
            .acknowledge_error
            .map(|it| (it.code, Some(it.message)))
            .unwrap_or_default();
        let data = ShareFetchPartitionData {
            partition_index: id.partition,
            error_code: result.error,
            error_message: None,
            acknowledge_error_code,
            acknowledge_error_message,
            current_leader: hints.leader_for(context, result.error, name),
            records: Records::Detached(bytes),
            acquired_records: ranges(result.acquired),
        };
        match body.responses.last_mut() {
            Some(last) if last.topic_id == id.topic => last.partitions.push(data),
            _ => body.responses.push(ShareFetchableTopicResponse {
                topic_id: id.topic,
                partitions: vec![data],
            }),
        }
    }
    metrics::add(Counter::FetchBytes, sent);
    context.count(Traffic {
        fetched_bytes: sent as u64,
        ..Traffic::default()
    });
    (body.node_endpoints, body.throttle_time_ms) =
        (hints.endpoints, context.charge(QuotaType::Fetch, sent));
    Response {
        body,
        records,
        memory: Some(memory),
    }
}
