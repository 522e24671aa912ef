//! A connection from another node's leaders. Requests cross the mesh to the shards that own their
//! partitions, and responses cross it back, so the two nodes may have different numbers of shards.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::join_all;

use super::{ITEMS_MAX, ReplicateResponses};
use crate::codec::Codec;
use crate::controller::peer::MESSAGE_BYTES_MAX;
use crate::io::{Event, Link, Part, race, timeout};
use crate::replica::{FollowerStatus, ReceiverId, ReplicateRequest, ReplicateResponse};
use crate::shard::mesh::{ByShard, Message};
use crate::shard::{Shard, ShardId};

/// A leader sends something at every tick. This many timeouts leave room for the largest message.
const IDLE_TIMEOUTS: u32 = 30;

#[derive(Default)]
pub(super) struct ReplicationReceiver {
    /// No requests are read while a message's worth is waiting.
    responses: RefCell<Vec<ReplicateResponse>>,
    owes_ping: Cell<bool>,
    changed: Event,
}

impl ReplicationReceiver {
    pub(super) fn ping(&self) {
        self.owes_ping.set(true);
        self.changed.notify();
    }

    pub(super) fn add(&self, responses: impl IntoIterator<Item = ReplicateResponse>) {
        self.responses.borrow_mut().extend(responses);
        if !self.responses.borrow().is_empty() {
            self.changed.notify();
        }
    }

    async fn send(&self, shard: &Shard, link: &dyn Link) -> io::Result<Infallible> {
        loop {
            let has_work = || self.owes_ping.take() || !self.responses.borrow().is_empty();
            self.changed.until(has_work).await;
            let image = &shard.view().image;
            let message = ReplicateResponses {
                broker_epoch: image
                    .brokers
                    .get(&shard.node_id())
                    .map_or(0, |own| own.broker_epoch),
                version: image.version,
                responses: self.responses.take(),
            };
            if message.responses.len() >= ITEMS_MAX {
                self.changed.notify();
            }
            link.send(vec![Part::Heap(message.encoded().into())])
                .await?;
        }
    }

    async fn receive(
        &self,
        shard: &Rc<Shard>,
        link: &dyn Link,
        receiver_id: ReceiverId,
    ) -> io::Result<Infallible> {
        let timing = shard.timing();
        loop {
            (self
                .changed
                .until(|| self.responses.borrow().len() < ITEMS_MAX))
            .await;
            let message = timeout(
                timing.timeout * IDLE_TIMEOUTS,
                link.receive(MESSAGE_BYTES_MAX),
            );
            let requests = unpack(message.await.ok_or(ErrorKind::TimedOut)??)?;
            self.dispatch(shard, requests, receiver_id).await;
        }
    }

    /// Returns once the records are in the tail caches, so one message at a time takes up memory.
    async fn dispatch(
        &self,
        shard: &Rc<Shard>,
        requests: Vec<(ReplicateRequest, Bytes)>,
        receiver_id: ReceiverId,
    ) {
        let view = shard.view();
        let routed = requests.into_iter().filter_map(|(request, records)| {
            let route = view.route_of(request.id);
            let route = route
                .inspect_err(|_| self.add([request.response(FollowerStatus::UnknownLeaderEpoch)]));
            Some((route.ok()?, (request, records)))
        });
        let mut routed = Vec::from_iter(routed);
        let _route_guard = shard.guard_routes(&mut routed, |it| Some(&mut it.0)).await;
        let calls = ByShard::from_iter(routed.into_iter().map(|(route, it)| (route.shard, it)))
            .0
            .into_iter()
            .map(async |(to, requests)| {
                if to == shard.id {
                    return shard.replicas.replicate(requests, receiver_id).await;
                }
                let bytes = requests
                    .iter()
                    .map(|(request, _)| request.bulk_bytes())
                    .sum();
                let message = |reply| Message::Replicate {
                    requests,
                    receiver: receiver_id,
                    reply,
                };
                shard.mesh.call(to, bytes, message).await
            });
        self.add(join_all(calls).await.into_iter().flatten());
    }
}

fn unpack(message: Bytes) -> io::Result<Vec<(ReplicateRequest, Bytes)>> {
    let rest = &mut &message[..];
    let requests = Vec::<ReplicateRequest>::get(rest).map_err(io::Error::other)?;
    let mut records = message.slice(message.len() - rest.len()..);
    if requests
        .iter()
        .map(ReplicateRequest::record_bytes)
        .sum::<usize>()
        != records.len()
    {
        return Err(io::Error::other("the records do not match the requests"));
    }
    let with_records = |request: ReplicateRequest| {
        let own = records.split_to(request.record_bytes());
        (request, own)
    };
    Ok(requests.into_iter().map(with_records).collect())
}

/// Serves one connection from another node's leaders, until it ends.
pub(crate) async fn receive_replication(shard: Rc<Shard>, link: Box<dyn Link>) {
    let (replication, receiver) = (&shard.replication, Rc::<ReplicationReceiver>::default());
    let key = replication.receivers_opened.get();
    replication.receivers_opened.set(key + 1);
    replication
        .receivers
        .borrow_mut()
        .insert(key, receiver.clone());
    receiver.ping();
    let receive = receiver.receive(&shard, &*link, (shard.id.0, key));
    let Err(error) = race(receive, receiver.send(&shard, &*link)).await;
    tracing::debug!(%error, "a connection from leaders ended");
    replication.receivers.borrow_mut().remove(&key);
}

/// Sends the acknowledgements of this shard's followers to the shards that have their connections.
pub(super) async fn collect_acks(shard: Rc<Shard>) {
    let due = &shard.replicas.context().responses;
    loop {
        due.until_filled().await;
        let mut by_receiver = BTreeMap::<ReceiverId, Vec<ReplicateResponse>>::new();
        for id in std::iter::from_fn(|| due.pop()).take(ITEMS_MAX) {
            let replica = shard.replicas.get(id).ok();
            if let Some((receiver_id, response)) = replica.and_then(|it| it.response()) {
                by_receiver.entry(receiver_id).or_default().push(response);
            }
        }
        for ((to, receiver), responses) in by_receiver {
            let bytes = size_of_val(&responses[..]);
            let acks = Message::ReplicationAcks {
                receiver,
                responses,
            };
            shard.mesh.send(ShardId(to), bytes, acks).await;
        }
    }
}
