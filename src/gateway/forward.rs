//! Forwards a request to the node that can handle it, over a connection to its cluster listener.
//!
//! A message is a [`Forwarded`] and then its body. A connection has one in flight at a time.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Error, Gateway, Kind, Result};
use crate::auth::Principal;
use crate::codec::{Codec, codec};
use crate::controller::peer::{MESSAGE_BYTES_MAX, Purpose};
use crate::io::{Link, Part, Permit, now, race, spawn, timeout};
use crate::shard::{ConnectionSlot, Shard};
use crate::wire::BrokerId;
use crate::{kafka, metrics};

/// The server waits twice as long, so it never closes a connection that is about to be used.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than any request waits.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(60);
const REQUEST_BYTES_MAX: usize = 16 << 20;

pub(super) enum Forwarded {
    /// The body is a Kafka request without its length prefix.
    Kafka(Principal),
    Activity,
}

codec! {
    enum Forwarded { 1 => Kafka(principal), 2 => Activity }
}

pub(super) struct PeerConnection {
    link: Box<dyn Link>,
    /// The peer's broker epoch.
    broker_epoch: u64,
    last_used: Instant,
}

pub(super) async fn activity(shard: &Rc<Shard>) -> Bytes {
    let (samples, replicas) = (shard.sample_all().await, shard.list_replicas().await);
    metrics::activity(
        &samples,
        replicas,
        &shard.node_traffic().history,
        crate::io::now_ms(),
    )
    .into()
}

/// The permit covers the parts.
async fn answer(
    slot: &ConnectionSlot,
    kind: Forwarded,
    body: Bytes,
) -> Option<(Vec<Part>, Option<Permit>)> {
    match kind {
        Forwarded::Kafka(principal) => {
            let reply = kafka::local::answer(slot, Rc::new(principal), body)
                .await
                .ok()?;
            Some((reply.parts, Some(reply.memory)))
        }
        Forwarded::Activity => Some((vec![Part::Heap(activity(&slot.shard).await)], None)),
    }
}

impl Gateway {
    pub(super) async fn exchange(
        &self,
        node: BrokerId,
        kind: Forwarded,
        body: Bytes,
    ) -> Result<Bytes> {
        let mut connection = self.connection_to(node).await?;
        let round_trip = async {
            (connection
                .link
                .send(vec![Part::Heap(kind.encoded().into()), Part::Heap(body)]))
            .await?;
            connection.link.receive(MESSAGE_BYTES_MAX).await
        };
        let fenced = async {
            self.shard.until_unlisted(node).await;
            Err(io::ErrorKind::TimedOut.into())
        };
        let reply = timeout(FORWARD_TIMEOUT, race(round_trip, fenced)).await;
        let reply = (reply.and_then(io::Result::ok))
            .ok_or_else(|| Error::new(Kind::Unknown, format!("node {node} did not answer")))?;
        connection.last_used = now();
        self.peers.borrow_mut().insert(node, connection);
        Ok(reply)
    }

    async fn connection_to(&self, node: BrokerId) -> Result<PeerConnection> {
        let unreachable = |why: String| {
            Error::new(
                Kind::Unavailable,
                format!("node {node} cannot be reached: {why}"),
            )
        };
        let broker_epoch =
            (self.shard.view().image.brokers.get(&node)).map(|broker| broker.broker_epoch);
        let broker_epoch = (broker_epoch.filter(|_| self.shard.is_listed(node)))
            .ok_or_else(|| unreachable("it is down".into()))?;
        let idle = self.peers.borrow_mut().remove(&node);
        if let Some(connection) =
            idle.filter(|it| it.broker_epoch == broker_epoch && now() < it.last_used + IDLE_TIMEOUT)
        {
            return Ok(connection);
        }
        let link = self.shard.dial(node, Purpose::Forwarding).await;
        let link = link.map_err(|error| unreachable(error.to_string()))?;
        Ok(PeerConnection {
            link,
            broker_epoch,
            last_used: now(),
        })
    }
}

/// Serves another node's gateway.
pub(crate) fn serve_forwarded(slot: ConnectionSlot, link: Box<dyn Link>) {
    spawn(async move {
        let serve = async || loop {
            let stop = async {
                slot.stopping().await;
                None
            };
            let message = race(
                stop,
                timeout(2 * IDLE_TIMEOUT, link.receive(REQUEST_BYTES_MAX)),
            )
            .await?
            .ok()?;
            let mut rest = &message[..];
            let kind = Forwarded::get(&mut rest).ok()?;
            let (parts, _memory) = answer(&slot, kind, message.slice_ref(rest)).await?;
            link.send(parts).await.ok()?;
        };
        let _: Option<()> = serve().await;
    });
}
