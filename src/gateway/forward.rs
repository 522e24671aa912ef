//! Passing a request to the node that can answer it, over a connection to its cluster port.
//!
//! A message is a [`Forwarded`] and then its body. One is under way at a time.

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
use crate::{kafka, metrics};

/// The serving side waits twice as long, so it never closes a line that is about to be used.
const IDLE_MAX: Duration = Duration::from_secs(30);
/// Longer than any request waits.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(60);
const REQUEST_BYTES_MAX: usize = 16 << 20;

pub(super) enum Forwarded {
    /// The body is a request without its length.
    Kafka(Principal),
    Activity,
}

codec! {
    enum Forwarded { 1 => Kafka(principal), 2 => Activity }
}

pub(super) struct Line {
    link: Box<dyn Link>,
    /// Of the node at the other end.
    broker_epoch: u64,
    last_used: Instant,
}

/// The permit covers the parts.
async fn answer(
    shard: &Rc<Shard>,
    slot: Option<&ConnectionSlot>,
    what: Forwarded,
    body: Bytes,
) -> io::Result<(Vec<Part>, Option<Permit>)> {
    match what {
        Forwarded::Kafka(principal) => {
            let reply = kafka::local::answer(shard, slot, Rc::new(principal), body)
                .await
                .map_err(io::Error::other)?;
            Ok((reply.parts, Some(reply.memory)))
        }
        Forwarded::Activity => {
            let json = metrics::activity(&shard.sample_all().await, shard.list_replicas().await);
            Ok((vec![Part::Heap(json.into())], None))
        }
    }
}

impl Gateway {
    pub(super) async fn exchange(&self, node: i32, what: Forwarded, body: Bytes) -> Result<Bytes> {
        if node == self.own_node() {
            let answered = answer(&self.shard, None, what, body).await;
            let (parts, _memory) =
                answered.map_err(|fault| Error::new(Kind::TooLarge, fault.to_string()))?;
            return Ok(Vec::from_iter(parts.iter().map(Part::bytes))
                .concat()
                .into());
        }
        let mut line = self.line_to(node).await?;
        let round_trip = async {
            (line
                .link
                .send(vec![Part::Heap(what.encoded().into()), Part::Heap(body)]))
            .await?;
            line.link.receive(MESSAGE_BYTES_MAX).await
        };
        let fenced = async {
            self.shard.until_unlisted(node).await;
            Err(io::ErrorKind::TimedOut.into())
        };
        let reply = timeout(ANSWER_WAIT_MAX, race(round_trip, fenced)).await;
        let reply = (reply.and_then(io::Result::ok))
            .ok_or_else(|| Error::new(Kind::Unknown, format!("node {node} did not answer")))?;
        line.last_used = now();
        self.lines.borrow_mut().insert(node, line);
        Ok(reply)
    }

    async fn line_to(&self, node: i32) -> Result<Line> {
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
        let kept = self.lines.borrow_mut().remove(&node);
        if let Some(line) =
            kept.filter(|it| it.broker_epoch == broker_epoch && now() < it.last_used + IDLE_MAX)
        {
            return Ok(line);
        }
        let link = self.shard.dial(node, Purpose::Forwarding).await;
        let link = link.map_err(|error| unreachable(error.to_string()))?;
        Ok(Line {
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
            let message = race(stop, timeout(2 * IDLE_MAX, link.receive(REQUEST_BYTES_MAX)))
                .await?
                .ok()?;
            let mut rest = &message[..];
            let what = Forwarded::get(&mut rest).ok()?;
            let (parts, _memory) = answer(&slot.shard, Some(&slot), what, message.slice_ref(rest))
                .await
                .ok()?;
            link.send(parts).await.ok()?;
        };
        let _: Option<()> = serve().await;
    });
}
