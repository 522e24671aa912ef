//! The operations behind the HTTP and text doors.
//!
//! Each is made of Kafka requests, answered by this node's handlers or by those of the node that
//! leads the partition. So every door has the same rules and sees the same records.

mod error;
mod forward;
mod groups;
mod offsets;
mod records;
mod topics;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

pub(crate) use self::error::{Error, Kind};
pub(crate) use self::forward::serve_forwarded;
use self::forward::{Forwarded, Line};
pub(crate) use self::records::{NewRecord, Place, Read};
use crate::auth::{Principal, acl};
use crate::io::{now, sleep};
use crate::kafka::Access;
use crate::kafka::local::{self, LocalRequest};
use crate::shard::Shard;
use crate::wire::{Output, Request, decode_response, encode_request};

const CLIENT_ID: &str = "ringmill-gateway";
/// A change of leader takes less than this many of `node.timeout.ms`.
const PATIENCE_TIMEOUTS: u32 = 3;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// One client's way in.
pub(crate) struct Gateway {
    pub(crate) shard: Rc<Shard>,
    pub(crate) principal: RefCell<Rc<Principal>>,
    /// By node. One that is in use is not here.
    lines: RefCell<BTreeMap<i32, Line>>,
}

impl Gateway {
    pub(crate) fn new(shard: Rc<Shard>, principal: Rc<Principal>) -> Self {
        Self {
            shard,
            principal: RefCell::new(principal),
            lines: RefCell::default(),
        }
    }

    /// For what is read from this node's own state, and so makes no request that would be checked.
    pub(crate) fn check_may_see(&self, kind: acl::Kind, name: &str) -> Result<()> {
        let access = Access {
            shard: &self.shard,
            view: &self.shard.view(),
            principal: &self.principal.borrow(),
        };
        let code = access
            .check(acl::Operation::Describe, kind, name)
            .err()
            .unwrap_or_default();
        Error::check(code, None, || format!("describe {} {name}", kind.name()))
    }

    fn own_node(&self) -> i32 {
        self.shard.settings().node_id
    }

    /// Each call site fixes its `version`, since another node may run another release.
    async fn call<R: LocalRequest>(
        &self,
        node: i32,
        version: i16,
        request: &R,
    ) -> Result<R::Response> {
        if node != self.own_node() {
            return self.call_encoded(node, version, request).await;
        }
        let principal = self.principal.borrow().clone();
        let response = local::call(&self.shard, principal, CLIENT_ID, version, request.clone());
        response
            .await
            .map_err(|fault| Error::new(Kind::TooLarge, fault.to_string()))
    }

    /// For requests to other nodes, and for Produce, whose handler takes a frame and charges its
    /// size to the quota.
    async fn call_encoded<R: Request>(
        &self,
        node: i32,
        version: i16,
        request: &R,
    ) -> Result<R::Response> {
        let mut output = Output::default();
        encode_request(&mut output, 0, version, CLIENT_ID, request);
        let frame = Bytes::from(output.bytes).slice(size_of::<i32>()..);
        let what = Forwarded::Kafka(Principal::clone(&self.principal.borrow()));
        let reply = self.exchange(node, what, frame).await?;
        let body = reply.slice(size_of::<i32>().min(reply.len())..);
        let decoded = decode_response::<R>(body, version, usize::MAX);
        let unreadable = |cause| {
            Error::new(
                Kind::Unknown,
                format!("node {node} gave an unreadable answer: {cause}"),
            )
        };
        decoded.map(|(_, response)| response).map_err(unreadable)
    }

    /// The figures of a node's shards, as JSON.
    pub(crate) async fn activity(&self, node: i32) -> Result<Bytes> {
        if !self.shard.view().image.brokers.contains_key(&node) {
            return Err(Error::new(
                Kind::Missing,
                format!("there is no node {node}"),
            ));
        }
        self.exchange(node, Forwarded::Activity, Bytes::new()).await
    }

    /// Tries again after errors of these kinds, for as long as a failover may take.
    async fn retrying<T>(
        &self,
        kinds: &[Kind],
        mut attempt: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let timing = self.shard.timing();
        let deadline = now() + timing.timeout * PATIENCE_TIMEOUTS;
        loop {
            match attempt().await {
                Err(error) if kinds.contains(&error.kind) && now() < deadline => {
                    sleep(timing.retry_pause()).await
                }
                outcome => return outcome,
            }
        }
    }

    /// For what does no harm if it is done twice.
    async fn patiently<T>(&self, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.retrying(&[Kind::Unavailable, Kind::Unknown], attempt)
            .await
    }
}

/// The one item that a reply to a request for one has.
fn only<T>(items: impl IntoIterator<Item = T>) -> Result<T> {
    (items.into_iter().next())
        .ok_or_else(|| Error::new(Kind::Unknown, "a node gave an empty answer"))
}
