//! Answers a Kafka request that came by another door, through the same handlers.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;

use super::api::produce;
use super::context::Context;
use super::frames::Frame;
use super::reply::Encoded;
use super::{Fault, dispatch};
use crate::auth::Principal;
use crate::io::Part;
use crate::shard::{ConnectionSlot, Shard};
use crate::wire::messages::ProduceRequest;
use crate::wire::{Output, Request, RequestHeader};

/// `bytes` lacks its length, and the reply has one. A client over its quota is kept waiting here.
pub(crate) async fn answer(
    shard: &Rc<Shard>,
    slot: Option<&ConnectionSlot>,
    principal: Rc<Principal>,
    bytes: Bytes,
) -> Result<Encoded, Fault> {
    let api = "forwarded";
    let header = RequestHeader::peek(&bytes).map_err(|cause| Fault::Malformed { api, cause })?;
    let requests = &shard.memory.requests;
    let frame = Frame {
        memory: requests.take(bytes.len()).await,
        began: Instant::now(),
        bytes,
    };
    let context = &Context::new(shard, principal, None, slot);
    context.admit(header.api_key)?;
    let reply = if header.api_key == ProduceRequest::KEY {
        let mut pending = Box::pin(produce::start(context, header, frame)).await?;
        poll_fn(|cx| pending.poll_committed(cx)).await;
        let mut output = Output::default();
        let memory = pending.finish(context, &mut output)?;
        let parts = vec![Part::Heap(output.bytes.into())];
        Encoded { parts, memory }
    } else {
        Box::pin(dispatch::answer(context, header, frame)).await?
    };
    if !context.is_muted() {
        return Ok(reply);
    }
    // A copy, so that the wait pins no cache and no memory that other clients' replies need.
    let bytes = Vec::from_iter(reply.parts.iter().map(Part::bytes)).concat();
    drop(reply);
    let mut memory = shard.memory.parked.take(0).await;
    memory.grow(bytes.len());
    context.until_unmuted().await;
    let parts = vec![Part::Heap(bytes.into())];
    Ok(Encoded { parts, memory })
}
