//! One shard's connection to the followers on one node.
//!
//! Orders for all partitions share each message, and none waits for an echo. Records come from
//! the tail cache while the leader's own write is under way. Those that are only on disk, or
//! throttled, are read by other tasks, so they hold up no live partition.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use super::{Echoes, ITEMS_MAX};
use crate::codec::Codec;
use crate::config::Timing;
use crate::controller::peer::{DialError, MESSAGE_BYTES_MAX, Purpose};
use crate::io::{Event, Link, Part, race, sleep, spawn, timeout, yield_now};
use crate::metrics::{self, Counter};
use crate::replica::{Due, Next, Outlet, Shipment};
use crate::shard::Shard;

/// A message takes no more records once it has this much.
const MESSAGE_BYTES: usize = 1 << 20;
const READERS: usize = 4;
/// How long a new high watermark waits for records to travel with.
const MARKS_LINGER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Feed {
    outlet: Rc<Outlet>,
    to_read: Due,
    to_read_slowly: Due,
    /// At most one for each reader.
    read: RefCell<Vec<Shipment>>,
    read_taken: Event,
    owes_ping: Cell<bool>,
    silent_ticks: Cell<u32>,
    /// Of the other node's metadata.
    version: Cell<u64>,
    ticked: Event,
    is_connected: Cell<bool>,
    is_over: Cell<bool>,
}

impl Feed {
    pub(super) fn start(shard: &Rc<Shard>, node: i32) -> Rc<Self> {
        let feed = Rc::new(Self {
            outlet: shard.around.outlet(node),
            ..Self::default()
        });
        spawn(feed.clone().stay_connected(shard.clone()));
        for is_throttled in [false; READERS].into_iter().chain([true]) {
            spawn(feed.clone().read_ahead(shard.clone(), is_throttled));
        }
        feed
    }

    pub(super) fn tick(&self, shard: &Rc<Shard>) {
        self.silent_ticks.update(|ticks| ticks.saturating_add(1));
        if self.silent_ticks.get() > Timing::TICKS_PER_TIMEOUT {
            self.set_silent(shard, true);
        }
        // An idle leader has no other way to learn that it has been replaced.
        if shard.is_cut_off() && self.version.get() > shard.view().image.version {
            self.version.set(0);
            shard.for_each_partition(|partition| partition.probe_again(self.outlet.node, true));
        }
        self.owes_ping.set(true);
        self.outlet.due.filled.notify();
        self.ticked.notify();
    }

    fn set_silent(&self, shard: &Rc<Shard>, is_silent: bool) {
        if self.outlet.is_silent.replace(is_silent) != is_silent {
            shard.reconsider();
        }
    }

    async fn stay_connected(self: Rc<Self>, shard: Rc<Shard>) {
        let (node, timing) = (self.outlet.node, shard.timing());
        while [shard.around.node, node]
            .iter()
            .all(|it| shard.view().image.brokers.contains_key(it))
        {
            match shard
                .dial(node, Purpose::Replication { shard: shard.id.0 })
                .await
            {
                Ok(link) => {
                    let Err(error) = self.use_link(&shard, &*link).await;
                    tracing::debug!(node, %error, "a connection to followers ended");
                }
                Err(DialError::Refused | DialError::Stranger) => self.set_silent(&shard, true),
                Err(error) => tracing::debug!(node, %error, "cannot connect to followers"),
            }
            // Every partition starts afresh with the next connection.
            self.is_connected.set(false);
            self.read.borrow_mut().clear();
            self.read_taken.notify();
            let Outlet { due, unhurried, .. } = &*self.outlet;
            for queue in [due, unhurried, &self.to_read, &self.to_read_slowly] {
                while queue.pop().is_some() {}
            }
            sleep(timing.retry_pause()).await;
            let is_active = || self.outlet.active_run.get().is_some();
            timeout(timing.tick(), shard.view_changed.until(is_active)).await;
        }
        shard.replication.feeds.borrow_mut().remove(&node);
        self.is_over.set(true);
        self.ticked.notify();
    }

    async fn use_link(&self, shard: &Rc<Shard>, link: &dyn Link) -> io::Result<Infallible> {
        self.is_connected.set(true);
        self.owes_ping.set(true);
        shard.for_each_partition(|partition| partition.probe_again(self.outlet.node, true));
        let mut ticks_at_start = self.silent_ticks.get();
        let has_gone_quiet = || {
            ticks_at_start = ticks_at_start.min(self.silent_ticks.get());
            self.silent_ticks.get() - ticks_at_start > Timing::TICKS_PER_TIMEOUT
        };
        let quiet = async {
            self.ticked.until(has_gone_quiet).await;
            Err(ErrorKind::TimedOut.into())
        };
        race(race(self.hear(shard, link), self.send(shard, link)), quiet).await
    }

    async fn send(&self, shard: &Shard, link: &dyn Link) -> io::Result<Infallible> {
        let Outlet { due, unhurried, .. } = &*self.outlet;
        let has_work = || !due.is_empty() || !self.read.borrow().is_empty() || self.owes_ping.get();
        loop {
            let lingered = async {
                unhurried.until_filled().await;
                sleep(MARKS_LINGER).await;
            };
            race(due.filled.until(has_work), lingered).await;
            if self.owes_ping.take() {
                link.send(message(Vec::new())).await?;
            }
            // What has been read goes first: a partition's next order continues from it.
            let (read, live) = (self.read.take(), self.gather(shard));
            if !read.is_empty() {
                self.read_taken.notify();
            }
            for shipments in read.into_iter().map(|it| vec![it]).chain([live]) {
                if !shipments.is_empty() {
                    link.send(message(shipments)).await?;
                }
            }
            if has_work() {
                yield_now().await;
            }
        }
    }

    fn gather(&self, shard: &Shard) -> Vec<Shipment> {
        let (node, mut shipments, mut bytes) = (self.outlet.node, Vec::new(), 0);
        while let Some(id) = self.outlet.unhurried.pop() {
            shard.partition(id).iter().for_each(|it| it.hurry(node));
        }
        while bytes < MESSAGE_BYTES
            && shipments.len() < ITEMS_MAX
            && let Some(id) = self.outlet.due.pop()
        {
            let is_throttled = || shard.is_throttled(id, node);
            let next = (shard.partition(id))
                .map(|it| it.next_for(node, MESSAGE_BYTES - bytes, is_throttled));
            match next {
                Ok(Next::Send(shipment)) => {
                    bytes += shipment.0.bulk_bytes();
                    shipments.push(shipment);
                }
                Ok(Next::Read { is_throttled }) => self.queue_for(is_throttled).push(id),
                Ok(Next::Nothing) | Err(_) => {}
            }
        }
        shipments
    }

    fn queue_for(&self, is_throttled: bool) -> &Due {
        match is_throttled {
            true => &self.to_read_slowly,
            false => &self.to_read,
        }
    }

    async fn read_ahead(self: Rc<Self>, shard: Rc<Shard>, is_throttled: bool) {
        let (node, queue) = (self.outlet.node, self.queue_for(is_throttled));
        while !self.is_over.get() {
            let Some(id) = queue.pop() else {
                race(
                    queue.until_filled(),
                    self.ticked.until(|| self.is_over.get()),
                )
                .await;
                continue;
            };
            let pace = is_throttled.then(|| shard.pace(id, node));
            let bytes_max = match &pace {
                Some(pace) => pace.next_turn().await.min(MESSAGE_BYTES),
                None => MESSAGE_BYTES,
            };
            if let Ok(partition) = shard.partition(id)
                && let Some(shipment) = partition.read_for(node, bytes_max).await
                && self.is_connected.get()
            {
                pace.inspect(|pace| pace.charge(shipment.1.bytes));
                self.read.borrow_mut().push(shipment);
                self.outlet.due.filled.notify();
                let taken = self.read_taken.until(|| self.read.borrow().is_empty());
                race(taken, self.ticked.until(|| self.is_over.get())).await;
            }
        }
    }

    async fn hear(&self, shard: &Rc<Shard>, link: &dyn Link) -> io::Result<Infallible> {
        let (node, mut known_version) = (self.outlet.node, 0);
        loop {
            let bytes = link.receive(MESSAGE_BYTES_MAX).await?;
            let message = Echoes::get(&mut &bytes[..]).map_err(io::Error::other)?;
            for echo in &message.echoes {
                (shard.partition(echo.id).iter()).for_each(|it| it.hear(node, message.run, echo));
            }
            self.silent_ticks.set(0);
            self.set_silent(shard, false);
            if message.version > known_version {
                known_version = message.version;
                self.version.set(known_version);
                shard.for_each_partition(|partition| partition.probe_again(node, false));
            }
        }
    }
}

fn message(shipments: Vec<Shipment>) -> Vec<Part> {
    let (orders, extracts): (Vec<_>, Vec<_>) = shipments.into_iter().unzip();
    metrics::add(
        Counter::ReplicatedBytes,
        extracts.iter().map(|it| it.bytes).sum(),
    );
    let records = extracts.into_iter().flat_map(|extract| extract.slices);
    std::iter::once(Part::Heap(orders.encoded().into()))
        .chain(records.map(Part::Shared))
        .collect()
}
