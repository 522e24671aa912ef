//! The table of APIs. ApiVersions is derived from it, so nothing is advertised without a handler.

use std::ops::RangeInclusive;
use std::time::Instant;

use super::authorizer::Authorize;
use super::context::Context;
use super::frames::Frame;
use super::reply::{self, Encoded, Response};
use super::{Fault, api, audit, topic_ids};
use crate::auth::AccessLevel;
use crate::io::Permit;
use crate::metrics::{self, traffic::Traffic};
use crate::wire::messages::*;
use crate::wire::{Message, Request, RequestHeader, decode_request, decode_request_into};

/// The estimated memory for a decoded array element and its part of the response.
pub(super) const ELEMENT_BYTES: usize = 128;

/// The most array elements that one request may hold.
pub(super) fn elements_max(context: &Context<'_>) -> usize {
    context.shard.memory.requests.capacity() / 4 / ELEMENT_BYTES
}

/// Returns the request, and the frame's permit grown to cover it. `spare` lends its memory.
pub(super) fn decode<R: Request>(
    context: &Context<'_>,
    header: RequestHeader,
    frame: Frame,
    spare: R,
) -> Result<(R, Permit), Fault> {
    if !R::VERSIONS.contains(&header.api_version) {
        return Err(Fault::Unsupported {
            key: header.api_key,
            version: header.api_version,
        });
    }
    let Frame {
        bytes, mut memory, ..
    } = frame;
    let decoded = decode_request_into(spare, &bytes, elements_max(context)).map_err(|cause| {
        Fault::Malformed {
            api: R::NAME,
            cause,
        }
    })?;
    memory.grow(decoded.elements * ELEMENT_BYTES);
    context.note_client_id(decoded.client_id);
    Ok((decoded.body, memory))
}

/// Ties a request type to its handler.
pub(super) trait Api: Authorize {
    fn handle(
        context: &Context<'_>,
        request: Self,
        version: i16,
    ) -> impl Future<Output: Into<Response<Self::Response>>>;
}

/// Authorizes and handles a request. `memory` covers the request until the response is ready.
pub(super) async fn execute<R: Api>(
    context: &Context<'_>,
    mut request: R,
    version: i16,
    memory: Permit,
    began: Instant,
) -> Response<R::Response> {
    context.request_memory.set(Some(memory));
    let view = topic_ids::uses_ids::<R>(version).then(|| context.shard.view());
    let completion = view
        .as_ref()
        .and_then(|view| topic_ids::resolve(&mut request, view));
    let (principal, changes) = (context.principal(), audit::begin(&request, context));
    let authorized = (principal.access_level != AccessLevel::Unrestricted)
        .then(|| request.authorize(context.access(&context.shard.view(), &principal), version));
    let mut response: Response<R::Response> = 'handled: {
        let amend = match authorized.transpose() {
            Ok(amend) => amend,
            Err(denied) => break 'handled denied.into(),
        };
        let mut response: Response<_> = R::handle(context, request, version).await.into();
        if let Some(amend) = amend {
            amend(
                &mut response.body,
                context.access(&context.shard.view(), &principal),
            );
        }
        response
    };
    let mut changes = changes.map_or(Vec::new(), |describe| describe(&response.body));
    if let left_out @ 1.. = changes.len().saturating_sub(audit::CHANGES_MAX) {
        changes.truncate(audit::CHANGES_MAX);
        changes.push((format!("{left_out} more in the same request"), changes[0].1));
    }
    for change in changes {
        context.audit(R::NAME, change);
    }
    context.count(Traffic {
        requests: 1,
        errors: metrics::count_errors::<R>(&response.body),
        ..Traffic::default()
    });
    if let Some((complete, view)) = completion.zip(view) {
        complete(&mut response.body, &view);
    }
    response.body.raise_throttle_time(context.charge_time());
    context.request_memory.take();
    metrics::time_request::<R>(began, Instant::now());
    response
}

macro_rules! apis {
    ($($request:ident => $module:ident,)*) => {
        /// Every API but Produce, which is pipelined and so has its own path.
        pub(super) const APIS: &[(i16, RangeInclusive<i16>)] = &[$(($request::KEY, $request::VERSIONS)),*];

        $(impl Api for $request {
            fn handle(context: &Context<'_>, request: Self, version: i16) -> impl Future<Output: Into<Response<Self::Response>>> {
                api::$module::handle(context, request, version)
            }
        })*

        /// For the fuzzer.
        pub(crate) fn decode_any(frame: bytes::Bytes) {
            const ELEMENTS_MAX: usize = 10_000;
            super::oversized::strip_in_memory(frame.clone());
            match RequestHeader::peek(&frame).map(|header| header.api_key) {
                $(Ok($request::KEY) => drop(decode_request::<$request>(&frame, ELEMENTS_MAX)),)*
                _ => drop(decode_request::<ProduceRequest>(&frame, ELEMENTS_MAX)),
            }
        }

        async fn handle(context: &Context<'_>, header: RequestHeader, frame: Frame, empty_permit: Permit) -> Result<Encoded, Fault> {
            match header.api_key {
                // Boxed, so that neither a connection nor a request is as large as the largest handler.
                $($request::KEY => Box::pin(async move {
                    let began = frame.began;
                    let (request, memory) = decode(context, header, frame, $request::default())?;
                    let response = execute(context, request, header.api_version, memory, began).await;
                    Ok(reply::encode::<$request>(header, response, empty_permit))
                }).await,)*
                key => Err(Fault::Unsupported { key, version: header.api_version }),
            }
        }
    };
}

apis! {
    FetchRequest => fetch,
    ListOffsetsRequest => list_offsets,
    MetadataRequest => metadata,
    OffsetCommitRequest => offset_commit,
    OffsetFetchRequest => offset_fetch,
    FindCoordinatorRequest => find_coordinator,
    JoinGroupRequest => join_group,
    HeartbeatRequest => heartbeat,
    LeaveGroupRequest => leave_group,
    SyncGroupRequest => sync_group,
    DescribeGroupsRequest => describe_groups,
    ListGroupsRequest => list_groups,
    SaslHandshakeRequest => sasl_handshake,
    ApiVersionsRequest => api_versions,
    CreateTopicsRequest => create_topics,
    DeleteTopicsRequest => delete_topics,
    DeleteRecordsRequest => delete_records,
    InitProducerIdRequest => init_producer_id,
    OffsetForLeaderEpochRequest => offset_for_leader_epoch,
    AddPartitionsToTxnRequest => add_partitions_to_txn,
    AddOffsetsToTxnRequest => add_offsets_to_txn,
    EndTxnRequest => end_txn,
    WriteTxnMarkersRequest => write_txn_markers,
    TxnOffsetCommitRequest => txn_offset_commit,
    DescribeAclsRequest => describe_acls,
    CreateAclsRequest => create_acls,
    DeleteAclsRequest => delete_acls,
    DescribeConfigsRequest => describe_configs,
    AlterConfigsRequest => alter_configs,
    AlterReplicaLogDirsRequest => alter_replica_log_dirs,
    DescribeLogDirsRequest => describe_log_dirs,
    SaslAuthenticateRequest => sasl_authenticate,
    CreatePartitionsRequest => create_partitions,
    DeleteGroupsRequest => delete_groups,
    ElectLeadersRequest => elect_leaders,
    IncrementalAlterConfigsRequest => incremental_alter_configs,
    AlterPartitionReassignmentsRequest => alter_partition_reassignments,
    ListPartitionReassignmentsRequest => list_partition_reassignments,
    OffsetDeleteRequest => offset_delete,
    DescribeClientQuotasRequest => describe_client_quotas,
    AlterClientQuotasRequest => alter_client_quotas,
    DescribeUserScramCredentialsRequest => describe_user_scram_credentials,
    AlterUserScramCredentialsRequest => alter_user_scram_credentials,
    DescribeQuorumRequest => describe_quorum,
    UpdateFeaturesRequest => update_features,
    DescribeClusterRequest => describe_cluster,
    DescribeProducersRequest => describe_producers,
    UnregisterBrokerRequest => unregister_broker,
    DescribeTransactionsRequest => describe_transactions,
    ListTransactionsRequest => list_transactions,
    ConsumerGroupHeartbeatRequest => consumer_group_heartbeat,
    ConsumerGroupDescribeRequest => consumer_group_describe,
    GetTelemetrySubscriptionsRequest => get_telemetry_subscriptions,
    PushTelemetryRequest => push_telemetry,
    ListConfigResourcesRequest => list_config_resources,
    DescribeTopicPartitionsRequest => describe_topic_partitions,
    ShareGroupHeartbeatRequest => share_group_heartbeat,
    ShareGroupDescribeRequest => share_group_describe,
    ShareFetchRequest => share_fetch,
    ShareAcknowledgeRequest => share_acknowledge,
    AddRaftVoterRequest => add_raft_voter,
    RemoveRaftVoterRequest => remove_raft_voter,
    DescribeShareGroupOffsetsRequest => describe_share_group_offsets,
    AlterShareGroupOffsetsRequest => alter_share_group_offsets,
    DeleteShareGroupOffsetsRequest => delete_share_group_offsets,
    PlanReassignmentsRequest => plan_reassignments,
    DescribeTrafficRequest => describe_traffic,
    DescribeGroupProgressRequest => describe_group_progress,
    ListRecordAgesRequest => list_record_ages,
    DescribeRemoteStorageRequest => describe_remote_storage,
}

pub(super) async fn answer(
    context: &Context<'_>,
    header: RequestHeader,
    frame: Frame,
) -> Result<Encoded, Fault> {
    // Replies other than records count as request memory, so slow consumers cannot hold them up.
    let empty_permit = context.shard.memory.requests.take(0).await;
    if header.api_key == ApiVersionsRequest::KEY
        && !ApiVersionsRequest::VERSIONS.contains(&header.api_version)
    {
        // The oldest layout is the one that every client can read (KIP-511).
        let header = RequestHeader {
            api_version: 0,
            ..header
        };
        return Ok(reply::encode::<ApiVersionsRequest>(
            header,
            api::api_versions::unsupported().into(),
            empty_permit,
        ));
    }
    handle(context, header, frame, empty_permit).await
}
