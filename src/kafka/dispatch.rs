//! The table of APIs. ApiVersions is derived from it, so nothing is advertised without a handler.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::frames::Frame;
use super::reply::{self, Encoded, Response};
use super::{Fault, api};
use crate::cluster::Broker;
use crate::group::Client;
use crate::io::{Permit, Socket, race};
use crate::shard::{Shard, Ticket};
use crate::wire::messages::*;
use crate::wire::{Decoded, Request, RequestHeader, decode_request};

/// What a decoded array element, and its part of the response, is taken to cost.
const ELEMENT_BYTES: usize = 128;
/// How much of a client id is kept, to show with the members of groups.
const CLIENT_ID_BYTES_MAX: usize = 1024;

/// The connection that a request came on.
pub(super) struct Context<'a> {
    pub(super) shard: &'a Rc<Shard>,
    /// A request that came by another door has no socket, and a ticket only if it was forwarded.
    socket: Option<&'a Socket>,
    pub(super) ticket: Option<&'a Ticket>,
    pub(super) peer: IpAddr,
    /// Of the request being handled.
    pub(super) client_id: RefCell<String>,
    /// Covers the request being handled.
    pub(super) request_memory: Cell<Option<Permit>>,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        shard: &'a Rc<Shard>,
        peer: IpAddr,
        socket: Option<&'a Socket>,
        ticket: Option<&'a Ticket>,
    ) -> Self {
        Self {
            shard,
            socket,
            ticket,
            peer,
            client_id: RefCell::default(),
            request_memory: Cell::new(None),
        }
    }

    /// Waits until the client has gone or the broker stops.
    pub(super) async fn cut_short(&self) {
        match (self.socket, self.ticket) {
            (Some(socket), Some(ticket)) => race(socket.ended(), ticket.stopping()).await,
            (None, Some(ticket)) => ticket.stopping().await,
            _ => std::future::pending().await,
        }
    }

    /// Moves the request out of the memory that new requests need, so that it may wait
    /// for as long as it likes. False if there is no room for that.
    pub(super) fn park(&self) -> bool {
        let held = self.request_memory.take();
        let (parked, bytes) = (
            &self.shard.memory.parked,
            held.as_ref().map_or(0, Permit::amount),
        );
        let moved = parked
            .try_take(bytes)
            .filter(|permit| permit.amount() == bytes);
        let is_parked = moved.is_some();
        self.request_memory.set(moved.or(held));
        is_parked
    }

    pub(super) fn request_bytes(&self) -> usize {
        let held = self.request_memory.take();
        let bytes = held.as_ref().map_or(0, Permit::amount);
        self.request_memory.set(held);
        bytes
    }

    pub(super) fn client(&self) -> Client {
        Client {
            id: self.client_id.borrow().clone(),
            // Kafka's tools show it as Java writes it.
            host: format!("/{}", self.peer.to_canonical()),
        }
    }

    /// Copies the client id, so that nothing but the request's own fields keeps its frame.
    fn begin<R>(&self, decoded: Decoded<R>, memory: Permit) -> R {
        let id = String::from_utf8_lossy(&decoded.client_id);
        id[..id.floor_char_boundary(CLIENT_ID_BYTES_MAX)]
            .clone_into(&mut self.client_id.borrow_mut());
        self.request_memory.set(Some(memory));
        decoded.body
    }

    /// A broker that listens on every address is reached at the one that this client used.
    pub(super) fn host_of(&self, broker: &Broker) -> String {
        let is_own = broker.address.is_wildcard() && broker.id == self.shard.settings().node_id;
        let own = (self.socket.filter(|_| is_own)).and_then(|socket| socket.local_address().ok());
        own.map_or_else(
            || broker.host().to_owned(),
            |it| it.ip().to_canonical().to_string(),
        )
    }
}

/// The permit then covers the decoded request as well.
pub(super) fn decode<R: Request>(
    shard: &Shard,
    header: RequestHeader,
    frame: Frame,
) -> Result<(Decoded<R>, Permit), Fault> {
    if !R::VERSIONS.contains(&header.api_version) {
        return Err(Fault::Unsupported {
            key: header.api_key,
            version: header.api_version,
        });
    }
    let Frame {
        bytes, mut memory, ..
    } = frame;
    let elements_max = shard.memory.requests.capacity() / 4 / ELEMENT_BYTES;
    let decoded = decode_request::<R>(bytes, elements_max).map_err(|cause| Fault::Malformed {
        api: R::NAME,
        cause,
    })?;
    memory.grow(decoded.elements * ELEMENT_BYTES);
    Ok((decoded, memory))
}

macro_rules! apis {
    ($($request:ident => $module:ident,)*) => {
        /// Every API but Produce, which is pipelined and so has its own path.
        pub(super) const APIS: &[(i16, RangeInclusive<i16>)] = &[$(($request::KEY, $request::VERSIONS)),*];

        async fn handle(context: &Context<'_>, header: RequestHeader, frame: Frame, spare: Permit) -> Result<Encoded, Fault> {
            match header.api_key {
                $($request::KEY => {
                    let began = frame.began;
                    let (decoded, memory) = decode::<$request>(context.shard, header, frame)?;
                    let request = context.begin(decoded, memory);
                    let response = api::$module::handle(context, request, header.api_version).await;
                    context.request_memory.take();
                    crate::metrics::time_request::<$request>(began, std::time::Instant::now());
                    Ok(reply::encode::<$request>(header, Response::from(response), spare))
                })*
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
    DescribeConfigsRequest => describe_configs,
    AlterConfigsRequest => alter_configs,
    DescribeLogDirsRequest => describe_log_dirs,
    CreatePartitionsRequest => create_partitions,
    DeleteGroupsRequest => delete_groups,
    ElectLeadersRequest => elect_leaders,
    IncrementalAlterConfigsRequest => incremental_alter_configs,
    AlterPartitionReassignmentsRequest => alter_partition_reassignments,
    ListPartitionReassignmentsRequest => list_partition_reassignments,
    OffsetDeleteRequest => offset_delete,
    DescribeQuorumRequest => describe_quorum,
    DescribeClusterRequest => describe_cluster,
    DescribeProducersRequest => describe_producers,
    UnregisterBrokerRequest => unregister_broker,
    DescribeTransactionsRequest => describe_transactions,
    ListTransactionsRequest => list_transactions,
    ConsumerGroupHeartbeatRequest => consumer_group_heartbeat,
    ConsumerGroupDescribeRequest => consumer_group_describe,
    DescribeTopicPartitionsRequest => describe_topic_partitions,
    AddRaftVoterRequest => add_raft_voter,
    RemoveRaftVoterRequest => remove_raft_voter,
}

pub(super) async fn answer(
    context: &Context<'_>,
    header: RequestHeader,
    frame: Frame,
) -> Result<Encoded, Fault> {
    // Replies other than records count as request memory, so slow consumers cannot hold them up.
    let spare = context.shard.memory.requests.take(0).await;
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
            spare,
        ));
    }
    handle(context, header, frame, spare).await
}
