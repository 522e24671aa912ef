//! One shard's connection to the followers on one node.
//!
//! Requests for all partitions share each message, and none waits for a response. Records come from
//! the tail cache while the leader's own write is under way. Those that are only on disk, or
//! throttled, are read by other tasks, so they hold up no live partition.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracing::Instrument;

use super::{ITEMS_MAX, ReplicateResponses, throttle};
use crate::codec::Codec;
use crate::config::Timing;
use crate::controller::peer::{DialError, MESSAGE_BYTES_MAX, Purpose};
use crate::io::{Event, Link, Part, now, race, sleep, spawn, timeout, yield_now};
use crate::log::LogId;
use crate::metrics::{self, Counter};
use crate::replica::{Next, OutboundBatch, Pacing, PeerQueue, ReplicaQueue};
use crate::shard::Shard;
use crate::wire::BrokerId;

/// A message takes no more records once it has this much.
const MESSAGE_BYTES: usize = 1 << 20;
const READERS: usize = 4;
/// How much is copied to a new replica in one turn, and how many times that turn's time is then
/// left to clients.
const COPY_BYTES: usize = 128 << 10;
const REST_FACTOR: u32 = 3;
/// A partition that gains nothing in this many turns lets the others go first.
const TURNS_LOST_MAX: u32 = 64;
/// How long a new high watermark waits for records to travel with.
const WATERMARKS_LINGER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct ReplicationSender {
    peer_queue: Rc<PeerQueue>,
    to_read: ReplicaQueue,
    to_read_slowly: ReplicaQueue,
    to_copy: ReplicaQueue,
    /// The one of `to_copy` that is finished before the others. It then keeps up at no cost.
    copying: Cell<Option<LogId>>,
    /// At most one for each reader.
    read: RefCell<Vec<OutboundBatch>>,
    read_taken: Event,
    owes_ping: Cell<bool>,
    silent_ticks: Cell<u32>,
    /// Of the other node's metadata.
    version: Cell<u64>,
    ticked: Event,
    is_connected: Cell<bool>,
    is_over: Cell<bool>,
}

impl ReplicationSender {
    pub(super) fn start(shard: &Rc<Shard>, node: BrokerId) -> Rc<Self> {
        let sender = Rc::new(Self {
            peer_queue: shard.replicas.context().peer_queue(node),
            ..Self::default()
        });
        let span = tracing::error_span!("replication", follower = node.0);
        spawn(
            sender
                .clone()
                .stay_connected(shard.clone())
                .instrument(span),
        );
        for pacing in [Pacing::Free; READERS]
            .into_iter()
            .chain([Pacing::Throttled])
        {
            spawn(sender.clone().read_ahead(shard.clone(), pacing));
        }
        spawn(sender.clone().copy_beside_clients(shard.clone()));
        sender
    }

    pub(super) fn tick(&self, shard: &Rc<Shard>) {
        self.silent_ticks.update(|ticks| ticks.saturating_add(1));
        if self.silent_ticks.get() > Timing::TICKS_PER_TIMEOUT {
            self.set_silent(shard, true);
        }
        // An idle leader has no other way to learn that it has been replaced.
        if shard.is_isolated() && self.version.get() > shard.view().image.version {
            self.version.set(0);
            shard
                .replicas
                .for_each(|replica| replica.probe_again(self.peer_queue.node, true));
        }
        self.owes_ping.set(true);
        self.peer_queue.due.filled.notify();
        self.ticked.notify();
    }

    fn set_silent(&self, shard: &Rc<Shard>, is_silent: bool) {
        if self.peer_queue.is_silent.replace(is_silent) != is_silent {
            shard.on_liveness_change();
        }
    }

    async fn stay_connected(self: Rc<Self>, shard: Rc<Shard>) {
        let (node, timing) = (self.peer_queue.node, shard.timing());
        while [shard.node_id(), node]
            .iter()
            .all(|it| shard.view().image.brokers.contains_key(it))
        {
            match shard
                .dial(node, Purpose::Replication { shard: shard.id.0 })
                .await
            {
                Ok(link) => {
                    let Err(error) = self.use_link(&shard, &*link).await;
                    tracing::debug!(node = node.0, %error, "a connection to followers ended");
                }
                Err(DialError::Refused | DialError::OtherCluster) => self.set_silent(&shard, true),
                Err(error) => tracing::debug!(node = node.0, %error, "cannot connect to followers"),
            }
            // Every partition starts afresh with the next connection.
            self.is_connected.set(false);
            self.read.borrow_mut().clear();
            self.read_taken.notify();
            let PeerQueue { due, deferred, .. } = &*self.peer_queue;
            for queue in [
                due,
                deferred,
                &self.to_read,
                &self.to_read_slowly,
                &self.to_copy,
            ] {
                while queue.pop().is_some() {}
            }
            sleep(timing.retry_pause()).await;
            let is_active = || self.peer_queue.active_broker_epoch.get().is_some();
            timeout(timing.tick(), shard.metadata.until(is_active)).await;
        }
        shard.replication.senders.borrow_mut().remove(&node);
        self.is_over.set(true);
        self.ticked.notify();
    }

    async fn use_link(&self, shard: &Rc<Shard>, link: &dyn Link) -> io::Result<Infallible> {
        self.is_connected.set(true);
        self.owes_ping.set(true);
        shard
            .replicas
            .for_each(|replica| replica.probe_again(self.peer_queue.node, true));
        let mut ticks_at_start = self.silent_ticks.get();
        let has_gone_quiet = || {
            ticks_at_start = ticks_at_start.min(self.silent_ticks.get());
            self.silent_ticks.get() - ticks_at_start > Timing::TICKS_PER_TIMEOUT
        };
        let quiet = async {
            self.ticked.until(has_gone_quiet).await;
            Err(ErrorKind::TimedOut.into())
        };
        race(
            race(self.receive(shard, link), self.send(shard, link)),
            quiet,
        )
        .await
    }

    async fn send(&self, shard: &Shard, link: &dyn Link) -> io::Result<Infallible> {
        let PeerQueue { due, deferred, .. } = &*self.peer_queue;
        let has_work = || !due.is_empty() || !self.read.borrow().is_empty() || self.owes_ping.get();
        loop {
            let lingered = async {
                deferred.until_filled().await;
                sleep(WATERMARKS_LINGER).await;
            };
            race(due.filled.until(has_work), lingered).await;
            if self.owes_ping.take() {
                link.send(message(Vec::new())).await?;
            }
            // What has been read goes first: a partition's next request continues from it.
            let (read, live) = (self.read.take(), self.gather(shard));
            if !read.is_empty() {
                self.read_taken.notify();
            }
            for batches in read.into_iter().map(|it| vec![it]).chain([live]) {
                if !batches.is_empty() {
                    link.send(message(batches)).await?;
                }
            }
            if has_work() {
                yield_now().await;
            }
        }
    }

    fn gather(&self, shard: &Shard) -> Vec<OutboundBatch> {
        let (node, mut batches, mut bytes) = (self.peer_queue.node, Vec::new(), 0);
        while let Some(id) = self.peer_queue.deferred.pop() {
            shard
                .replicas
                .get(id)
                .iter()
                .for_each(|it| it.flush_deferred(node));
        }
        while bytes < MESSAGE_BYTES
            && batches.len() < ITEMS_MAX
            && let Some(id) = self.peer_queue.due.pop()
        {
            let pacing = || throttle::pacing(shard, id, node);
            let next =
                (shard.replicas.get(id)).map(|it| it.next_for(node, MESSAGE_BYTES - bytes, pacing));
            match next {
                Ok(Next::Send(batch)) => {
                    bytes += batch.0.bulk_bytes();
                    batches.push(batch);
                }
                Ok(Next::Read(Pacing::Yielding)) if self.copying.get() == Some(id) => {
                    self.to_copy.push_front(id)
                }
                Ok(Next::Read(pacing)) => self.queue_for(pacing).push(id),
                Ok(Next::Nothing) | Err(_) => {}
            }
        }
        batches
    }

    fn queue_for(&self, pacing: Pacing) -> &ReplicaQueue {
        match pacing {
            Pacing::Free => &self.to_read,
            Pacing::Throttled => &self.to_read_slowly,
            Pacing::Yielding => &self.to_copy,
        }
    }

    /// `None` once the sender has ended.
    async fn next_in(&self, queue: &ReplicaQueue) -> Option<LogId> {
        while !self.is_over.get() {
            match queue.pop() {
                Some(id) => return Some(id),
                None => {
                    race(
                        queue.until_filled(),
                        self.ticked.until(|| self.is_over.get()),
                    )
                    .await
                }
            }
        }
        None
    }

    /// Returns once the batch is being sent, or the connection has ended.
    async fn hand_over(&self, batch: OutboundBatch) {
        self.read.borrow_mut().push(batch);
        self.peer_queue.due.filled.notify();
        let taken = self.read_taken.until(|| self.read.borrow().is_empty());
        race(taken, self.ticked.until(|| self.is_over.get())).await;
    }

    async fn read_ahead(self: Rc<Self>, shard: Rc<Shard>, pacing: Pacing) {
        let node = self.peer_queue.node;
        while let Some(id) = self.next_in(self.queue_for(pacing)).await {
            let pace = (pacing == Pacing::Throttled).then(|| throttle::pace(&shard, id, node));
            let bytes_max = match &pace {
                Some(pace) => pace.next_turn().await.min(MESSAGE_BYTES),
                None => MESSAGE_BYTES,
            };
            if let Ok(replica) = shard.replicas.get(id)
                && let Some(batch) = replica.read_for(node, bytes_max).await
                && self.is_connected.get()
            {
                pace.inspect(|pace| pace.charge(batch.1.bytes));
                self.hand_over(batch).await;
            }
        }
    }

    /// While the node has clients, it copies a little, waits until that is stored, and then rests for
    /// longer than it took. So it slows down with either node's disk and CPU. It rests only while it
    /// has copied twice what the partition's producers have added.
    async fn copy_beside_clients(self: Rc<Self>, shard: Rc<Shard>) {
        let (node, tick) = (self.peer_queue.node, shard.timing().tick());
        // By partition, how far it had been sent and written when its copy began.
        let (mut first_turns, mut turns_lost) = (std::collections::BTreeMap::new(), 0);
        while let Some(id) = self.next_in(&self.to_copy).await {
            if self.copying.replace(Some(id)) != Some(id) {
                turns_lost = 0;
                first_turns.retain(|id, _| {
                    shard
                        .replicas
                        .get(*id)
                        .is_ok_and(|it| it.is_being_reassigned())
                });
            }
            let (began, has_clients) = (now(), shard.node.has_traffic.load(Relaxed));
            let bytes_max = if has_clients && turns_lost == 0 {
                COPY_BYTES
            } else {
                MESSAGE_BYTES
            };
            let Ok(replica) = shard.replicas.get(id) else {
                continue;
            };
            let Some(batch) = replica
                .read_for(node, bytes_max)
                .await
                .filter(|_| self.is_connected.get())
            else {
                continue;
            };
            let sent_until = batch.1.next_offset;
            let end = replica.log_end_offset();
            let (sent_before, end_before) = *first_turns.entry(id).or_insert((sent_until, end));
            if sent_until == end {
                first_turns.remove(&id);
            }
            let is_gaining = sent_until - sent_before >= 2 * (end - end_before);
            turns_lost = if is_gaining { 0 } else { turns_lost + 1 };
            if turns_lost > TURNS_LOST_MAX {
                self.copying.set(None);
            }
            self.hand_over(batch).await;
            if has_clients && turns_lost == 0 {
                timeout(tick, replica.until_follower_has(node, sent_until)).await;
                drop(replica);
                sleep((now() - began).min(tick) * REST_FACTOR).await;
            }
        }
    }

    async fn receive(&self, shard: &Rc<Shard>, link: &dyn Link) -> io::Result<Infallible> {
        let (node, mut known_version) = (self.peer_queue.node, 0);
        loop {
            let bytes = link.receive(MESSAGE_BYTES_MAX).await?;
            let message = ReplicateResponses::get(&mut &bytes[..]).map_err(io::Error::other)?;
            for response in &message.responses {
                (shard.replicas.get(response.id).iter())
                    .for_each(|it| it.handle_response(node, message.broker_epoch, response));
            }
            self.silent_ticks.set(0);
            self.set_silent(shard, false);
            if message.version > known_version {
                known_version = message.version;
                self.version.set(known_version);
                for id in self.peer_queue.backing_off.take() {
                    (shard.replicas.get(id).iter()).for_each(|it| it.probe_again(node, false));
                }
            }
        }
    }
}

fn message(batches: Vec<OutboundBatch>) -> Vec<Part> {
    let (requests, records_of_each): (Vec<_>, Vec<_>) = batches.into_iter().unzip();
    metrics::add(
        Counter::ReplicatedBytes,
        records_of_each.iter().map(|it| it.bytes).sum(),
    );
    let records = records_of_each
        .into_iter()
        .flat_map(|extract| extract.slices);
    std::iter::once(Part::Heap(requests.encoded().into()))
        .chain(records.map(Part::Shared))
        .collect()
}
