//! The operations behind the HTTP and text protocols.
//!
//! Each operation is made of Kafka requests, handled on this node or forwarded to the partition's
//! leader. So every protocol has the same rules and sees the same records.

mod changes;
mod cluster;
mod error;
mod filter;
mod forward;
mod groups;
mod offsets;
mod progress;
mod records;
mod search;
mod share_groups;
mod topics;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::rc::Rc;

use bytes::Bytes;

pub(crate) use self::cluster::ByNode;
pub(crate) use self::error::{Error, Kind};
pub(crate) use self::filter::Filter;
pub(crate) use self::forward::serve_forwarded;
use self::forward::{Forwarded, PeerConnection};
pub(crate) use self::records::{NewRecord, Read, RecordMetadata};
pub(crate) use self::search::{Cursor, Position, Search};
use crate::auth::{AccessLevel, Principal, acl};
use crate::io::{now, sleep};
use crate::kafka::Access;
use crate::kafka::local::{self, LocalRequest};
use crate::shard::Shard;
use crate::wire::{BrokerId, Output, Request, decode_response, encode_request};

const CLIENT_ID: &str = "ringmill-gateway";
/// A leader failover takes less than this many times `node.timeout.ms`.
const RETRY_TIMEOUTS: u32 = 3;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// The gateway state of one client connection.
pub(crate) struct Gateway {
    pub(crate) shard: Rc<Shard>,
    pub(crate) principal: RefCell<Rc<Principal>>,
    /// Idle connections to other nodes, by node id.
    peers: RefCell<BTreeMap<BrokerId, PeerConnection>>,
}

impl Gateway {
    pub(crate) fn new(shard: Rc<Shard>, principal: Rc<Principal>) -> Self {
        Self {
            shard,
            principal: RefCell::new(principal),
            peers: RefCell::default(),
        }
    }

    /// For what bypasses the Kafka handlers.
    pub(crate) fn authorize(
        &self,
        operation: acl::Operation,
        kind: acl::Kind,
        name: &str,
    ) -> Result<()> {
        let access = Access {
            shard: &self.shard,
            view: &self.shard.view(),
            principal: &self.principal.borrow(),
        };
        let code = access
            .check(operation, kind, name)
            .err()
            .unwrap_or_default();
        Error::check(code, None, || {
            format!("{} {} {name}", operation.name(), kind.name())
        })
    }

    pub(crate) fn authorize_describe(&self, kind: acl::Kind, name: &str) -> Result<()> {
        self.authorize(acl::Operation::Describe, kind, name)
    }

    /// For leaving something out, which is no refusal.
    pub(crate) fn allows(&self, operation: acl::Operation, kind: acl::Kind, name: &str) -> bool {
        Access {
            shard: &self.shard,
            view: &self.shard.view(),
            principal: &self.principal.borrow(),
        }
        .allows(operation, kind, name)
    }

    /// Runs `work` without the principal's ACLs. The caller must hide what the principal may not see.
    pub(crate) async fn unrestricted<T>(&self, work: impl Future<Output = T>) -> T {
        struct Restore<'a>(&'a Gateway, Rc<Principal>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.principal.replace(self.1.clone());
            }
        }
        let broker = Principal::anonymous(Ipv4Addr::LOCALHOST.into(), AccessLevel::Unrestricted);
        let _restore = Restore(self, self.principal.replace(Rc::new(broker)));
        work.await
    }

    fn own_node(&self) -> BrokerId {
        self.shard.settings().node_id
    }

    /// Each call site fixes its `version`, since another node may run another release.
    async fn call<R: LocalRequest>(
        &self,
        node: BrokerId,
        version: i16,
        request: &R,
    ) -> Result<R::Response> {
        if node != self.own_node() {
            return self.call_remote(node, version, request).await;
        }
        let principal = self.principal.borrow().clone();
        let response = local::call(&self.shard, principal, CLIENT_ID, version, request.clone());
        response
            .await
            .map_err(|fault| Error::new(Kind::TooLarge, fault.to_string()))
    }

    async fn call_remote<R: Request>(
        &self,
        node: BrokerId,
        version: i16,
        request: &R,
    ) -> Result<R::Response> {
        let mut output = Output::default();
        encode_request(&mut output, 0, version, CLIENT_ID, request);
        let frame = Bytes::from(output.bytes).slice(size_of::<i32>()..);
        let kind = Forwarded::Kafka(Principal::clone(&self.principal.borrow()));
        let reply = self.exchange(node, kind, frame).await?;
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

    /// The metrics of a node's shards, as JSON.
    pub(crate) async fn activity(&self, node: BrokerId) -> Result<Bytes> {
        if !self.shard.view().image.brokers.contains_key(&node) {
            return Err(Error::new(
                Kind::Missing,
                format!("there is no node {node}"),
            ));
        }
        match node == self.own_node() {
            true => Ok(forward::activity(&self.shard).await),
            false => self.exchange(node, Forwarded::Activity, Bytes::new()).await,
        }
    }

    /// Tries again after errors of these kinds, for as long as a failover may take.
    async fn retrying<T>(
        &self,
        kinds: &[Kind],
        mut attempt: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let timing = self.shard.timing();
        let deadline = now() + timing.timeout * RETRY_TIMEOUTS;
        loop {
            match attempt().await {
                Err(error) if kinds.contains(&error.kind) && now() < deadline => {
                    sleep(timing.retry_pause()).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Also retries when the outcome is unknown, so `attempt` must be idempotent.
    async fn retry_idempotent<T>(&self, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.retrying(&[Kind::Unavailable, Kind::Unknown], attempt)
            .await
    }
}

/// The single result of a request about one item.
fn only<T>(items: impl IntoIterator<Item = T>) -> Result<T> {
    (items.into_iter().next())
        .ok_or_else(|| Error::new(Kind::Unknown, "a node gave an empty answer"))
}
