//! Answers a Kafka request that came by another door, through the same handlers.

use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;

use super::Fault;
use super::api::produce;
use super::dispatch::{self, Context};
use super::frames::Frame;
use super::reply::Encoded;
use crate::io::Part;
use crate::shard::{Shard, Ticket};
use crate::wire::messages::ProduceRequest;
use crate::wire::{Output, Request, RequestHeader};

/// `bytes` lacks its length, and the reply has one.
pub(crate) async fn answer(
    shard: &Rc<Shard>,
    ticket: Option<&Ticket>,
    peer: IpAddr,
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
    if header.api_key != ProduceRequest::KEY {
        return Box::pin(dispatch::answer(
            &Context::new(shard, peer, None, ticket),
            header,
            frame,
        ))
        .await;
    }
    let mut pending = Box::pin(produce::start(shard, header, frame)).await?;
    poll_fn(|cx| pending.poll_committed(cx)).await;
    let mut output = Output::default();
    let memory = pending.finish(shard, &mut output)?;
    let parts = vec![Part::Heap(output.bytes.into())];
    Ok(Encoded { parts, memory })
}
