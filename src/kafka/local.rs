//! Runs the gateway's requests through the same authorization and handlers as a Kafka connection's.

use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;

use super::api::produce;
use super::context::Context;
use super::dispatch::{Api, ELEMENT_BYTES};
use super::frames::Frame;
use super::reply::Encoded;
use super::{Fault, dispatch};
use crate::auth::Principal;
use crate::io::{Part, Permit};
use crate::shard::{ConnectionSlot, Shard};
use crate::wire::messages::*;
use crate::wire::{DecodeError, Output, Records, Request, RequestHeader};

/// About what a request's header and fixed-width fields take on the wire.
const FIXED_BYTES: usize = 64;

/// A request that [`call`] can take without encoding it.
#[expect(private_bounds, reason = "only this module runs the handler")]
pub(crate) trait LocalRequest: Execute + Clone {
    /// The bytes in its strings and records, and its array elements at every depth.
    /// Fields that the gateway leaves empty are not counted.
    fn size(&self) -> (usize, usize);

    /// Puts the records, which a handler returns apart, into the response.
    fn attach_records(_: &mut Self::Response, _: Bytes) {}
}

trait Execute: Request {
    /// `memory` covers the request, of which `request_bytes` would be on the wire.
    async fn execute(
        self,
        context: &Context<'_>,
        version: i16,
        request_bytes: usize,
        memory: Permit,
    ) -> (Self::Response, Vec<u8>);
}

impl<R: Api> Execute for R {
    async fn execute(
        self,
        context: &Context<'_>,
        version: i16,
        _: usize,
        memory: Permit,
    ) -> (R::Response, Vec<u8>) {
        let response = dispatch::execute(context, self, version, memory, Instant::now()).await;
        // A copy, so that the records pin no cache and no memory that other clients' responses need.
        let records = Vec::from_iter(response.records.iter().map(|slice| &slice[..])).concat();
        (response.body, records)
    }
}

impl Execute for ProduceRequest {
    async fn execute(
        self,
        context: &Context<'_>,
        version: i16,
        request_bytes: usize,
        memory: Permit,
    ) -> (ProduceResponse, Vec<u8>) {
        let received = produce::Received {
            is_oversized: false,
            header: RequestHeader {
                api_key: Self::KEY,
                api_version: version,
                correlation_id: 0,
            },
            request: self,
            request_bytes,
            began: Instant::now(),
            memory,
        };
        let pending = produce::commit(context, received).await;
        (pending.into_response(context), Vec::new())
    }
}

/// Adds up the sizes of an array's elements, and counts the elements themselves.
fn array_size<'a, T: 'a>(
    items: impl IntoIterator<Item = &'a T>,
    size: impl Fn(&T) -> (usize, usize),
) -> (usize, usize) {
    (items.into_iter().map(size)).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1 + 1))
}

macro_rules! local_requests {
    ($($request:ty: |$it:pat_param| $size:expr;)*) => {$(
        impl LocalRequest for $request {
            fn size(&self) -> (usize, usize) {
                let $it = self;
                $size
            }
        }
    )*};
}

local_requests! {
    ConsumerGroupDescribeRequest: |it| array_size(&it.group_ids, |id| (id.len(), 0));
    CreateTopicsRequest: |it| array_size(&it.topics, |topic| {
        let (bytes, elements) = array_size(&topic.configs, |config| {
            (config.name.len() + config.value.as_ref().map_or(0, String::len), 0)
        });
        (topic.name.len() + bytes, elements)
    });
    DescribeConfigsRequest: |it| array_size(&it.resources, |it| (it.resource_name.len(), 0));
    DescribeGroupsRequest: |it| array_size(&it.groups, |id| (id.len(), 0));
    DescribeGroupProgressRequest: |it| (it.group_id.len(), 0);
    DescribeTrafficRequest: |_| (0, 0);
    ShareGroupDescribeRequest: |it| array_size(&it.group_ids, |id| (id.len(), 0));
    DescribeShareGroupOffsetsRequest: |it| array_size(&it.groups, |it| (it.group_id.len(), 0));
    AlterShareGroupOffsetsRequest: |it| array_size(&it.topics, |it| (it.topic_name.len(), it.partitions.len()));
    CreatePartitionsRequest: |it| array_size(&it.topics, |it| (it.name.len(), 0));
    DeleteGroupsRequest: |it| array_size(&it.groups_names, |id| (id.len(), 0));
    DeleteRecordsRequest: |it| array_size(&it.topics, |it| (it.name.len(), it.partitions.len()));
    DeleteTopicsRequest: |it| array_size(&it.topic_names, |name| (name.len(), 0));
    DescribeAclsRequest: |_| (0, 0);
    DescribeClientQuotasRequest: |_| (0, 0);
    DescribeLogDirsRequest: |it| array_size(it.topics.iter().flatten(), |it| (it.topic.len(), it.partitions.len()));
    DescribeTransactionsRequest: |it| array_size(&it.transactional_ids, |id| (id.len(), 0));
    DescribeUserScramCredentialsRequest: |_| (0, 0);
    IncrementalAlterConfigsRequest: |it| array_size(&it.resources, |resource| {
        array_size(&resource.configs, |it| (it.name.len() + it.value.as_ref().map_or(0, String::len), 0))
    });
    ListTransactionsRequest: |_| (0, 0);
    ListRecordAgesRequest: |it| array_size(&it.positions, |it| (it.topic.len(), 0));
    FindCoordinatorRequest: |it| (it.key.len(), 0);
    ListGroupsRequest: |_| (0, 0);
    ListOffsetsRequest: |it| array_size(&it.topics, |it| (it.name.len(), it.partitions.len()));
    MetadataRequest: |it| array_size(it.topics.iter().flatten(), |topic| {
        (topic.name.as_ref().map_or(0, String::len), 0)
    });
    OffsetCommitRequest: |it| {
        let (bytes, elements) = array_size(&it.topics, |it| (it.name.len(), it.partitions.len()));
        (it.group_id.len() + bytes, elements)
    };
    OffsetFetchRequest: |it| {
        let (bytes, elements) = array_size(&it.groups, |it| (it.group_id.len(), 0));
        (it.group_id.len() + bytes, elements)
    };
    ProduceRequest: |it| array_size(&it.topic_data, |topic| {
        let (bytes, elements) = array_size(&topic.partition_data, |partition| {
            (partition.records.as_ref().map_or(0, Bytes::len), 0)
        });
        (topic.name.len() + bytes, elements)
    });
}

impl LocalRequest for FetchRequest {
    fn size(&self) -> (usize, usize) {
        array_size(&self.topics, |it| (it.topic.len(), it.partitions.len()))
    }

    fn attach_records(response: &mut FetchResponse, mut records: Bytes) {
        for data in response
            .responses
            .iter_mut()
            .flat_map(|it| &mut it.partitions)
        {
            if let Records::Detached(len) = data.records {
                data.records = Records::Inline(records.split_to(len));
            }
        }
    }
}

/// Handles a typed request. A client over its quota waits here.
pub(crate) async fn call<R: LocalRequest>(
    shard: &Rc<Shard>,
    principal: Rc<Principal>,
    client_id: &str,
    version: i16,
    request: R,
) -> Result<R::Response, Fault> {
    let (variable_bytes, elements) = request.size();
    let request_bytes = FIXED_BYTES + variable_bytes;
    let mut memory = shard.memory.requests.take(request_bytes).await;
    let context = &Context::new(shard, principal, None, None);
    context.admit(R::KEY)?;
    let elements_max = dispatch::elements_max(context);
    if elements > elements_max {
        let (api, cause) = (R::NAME, DecodeError::TooManyElements(elements_max));
        return Err(Fault::Malformed { api, cause });
    }
    memory.grow(elements * ELEMENT_BYTES);
    context.note_client_id(client_id.as_bytes());
    let (mut response, records) =
        Box::pin(request.execute(context, version, request_bytes, memory)).await;
    if context.is_muted() {
        wait_out_throttle(context, records.len()).await;
    }
    R::attach_records(&mut response, records.into());
    Ok(response)
}

/// Counts a response of `bytes` as parked memory while it waits.
async fn wait_out_throttle(context: &Context<'_>, bytes: usize) -> Permit {
    let mut memory = context.shard.memory.parked.take(0).await;
    memory.grow(bytes);
    context.until_unmuted().await;
    memory
}

/// Handles an encoded request. `bytes` has no length prefix, and the response has one. A client
/// over its quota waits here.
pub(crate) async fn answer(
    slot: &ConnectionSlot,
    principal: Rc<Principal>,
    bytes: Bytes,
) -> Result<Encoded, Fault> {
    let (api, shard) = ("forwarded", &slot.shard);
    let header = RequestHeader::peek(&bytes).map_err(|cause| Fault::Malformed { api, cause })?;
    let requests = &shard.memory.requests;
    let frame = Frame {
        is_oversized: false,
        memory: requests.take(bytes.len()).await,
        began: Instant::now(),
        bytes,
    };
    let context = &Context::new(shard, principal, None, Some(slot));
    context.admit(header.api_key)?;
    let reply = if header.api_key == ProduceRequest::KEY {
        let received = produce::decode(context, header, frame)?;
        let pending = Box::pin(produce::commit(context, received)).await;
        let mut output = Output::default();
        let memory = pending.finish(context, &mut output)?;
        let parts = vec![Part::Heap(output.bytes.into())];
        Encoded { parts, memory }
    } else {
        dispatch::answer(context, header, frame).await?
    };
    if !context.is_muted() {
        return Ok(reply);
    }
    // A copy, so that the wait pins no cache and no memory that other clients' replies need.
    let bytes = Vec::from_iter(reply.parts.iter().map(Part::bytes)).concat();
    drop(reply);
    let memory = wait_out_throttle(context, bytes.len()).await;
    let parts = vec![Part::Heap(bytes.into())];
    Ok(Encoded { parts, memory })
}
