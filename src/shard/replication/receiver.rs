//! A connection from another node's leaders. Orders cross the mesh to the shards that own their
//! partitions, and echoes cross it back, so the two nodes may have different numbers of shards.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::join_all;

use super::{Echoes, ITEMS_MAX};
use crate::codec::Codec;
use crate::controller::peer::MESSAGE_BYTES_MAX;
use crate::io::{Event, Link, Part, race, timeout};
use crate::replica::{Channel, Echo, Order, Standing};
use crate::shard::mesh::ByShard;
use crate::shard::{Shard, ShardId};

/// A leader sends something at every tick. This many timeouts leave room for the largest message.
const IDLE_TIMEOUTS: u32 = 30;

#[derive(Default)]
pub(super) struct Intake {
    /// No orders are read while a message's worth is waiting.
    echoes: RefCell<Vec<Echo>>,
    owes_ping: Cell<bool>,
    changed: Event,
}

impl Intake {
    pub(super) fn ping(&self) {
        self.owes_ping.set(true);
        self.changed.notify();
    }

    fn add(&self, echoes: impl IntoIterator<Item = Echo>) {
        self.echoes.borrow_mut().extend(echoes);
        if !self.echoes.borrow().is_empty() {
            self.changed.notify();
        }
    }

    async fn send(&self, shard: &Shard, link: &dyn Link) -> io::Result<Infallible> {
        loop {
            let has_work = || self.owes_ping.take() || !self.echoes.borrow().is_empty();
            self.changed.until(has_work).await;
            let image = &shard.view().image;
            let message = Echoes {
                run: image
                    .brokers
                    .get(&shard.around.node)
                    .map_or(0, |own| own.run),
                version: image.version,
                echoes: self.echoes.take(),
            };
            if message.echoes.len() >= ITEMS_MAX {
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
        channel: Channel,
    ) -> io::Result<Infallible> {
        let timing = shard.timing();
        loop {
            (self
                .changed
                .until(|| self.echoes.borrow().len() < ITEMS_MAX))
            .await;
            let message = timeout(
                timing.timeout * IDLE_TIMEOUTS,
                link.receive(MESSAGE_BYTES_MAX),
            );
            let orders = unpack(message.await.ok_or(ErrorKind::TimedOut)??)?;
            self.deal(shard, orders, channel).await;
        }
    }

    /// Returns once the records are in the tail caches, so one message at a time takes up memory.
    async fn deal(&self, shard: &Rc<Shard>, orders: Vec<(Order, Bytes)>, channel: Channel) {
        let view = shard.view();
        let routed = orders.into_iter().filter_map(|(order, records)| {
            let route = view.route_of(order.id);
            let route = route.inspect_err(|_| self.add([order.echo(Standing::Behind)]));
            Some((route.ok()?, (order, records)))
        });
        let mut routed = Vec::from_iter(routed);
        let _passage = shard.pass(&mut routed, |it| Some(&mut it.0)).await;
        let calls = ByShard::from_iter(routed.into_iter().map(|(route, it)| (route.shard, it)))
            .0
            .into_iter()
            .map(|(to, orders)| {
                let bytes = orders.iter().map(|(order, _)| order.bulk_bytes()).sum();
                shard.ask(to, bytes, async move |owner| {
                    owner.obey(orders, channel).await
                })
            });
        self.add(join_all(calls).await.into_iter().flatten());
    }
}

fn unpack(message: Bytes) -> io::Result<Vec<(Order, Bytes)>> {
    let rest = &mut &message[..];
    let orders = Vec::<Order>::get(rest).map_err(io::Error::other)?;
    let mut records = message.slice(message.len() - rest.len()..);
    if orders.iter().map(Order::record_bytes).sum::<usize>() != records.len() {
        return Err(io::Error::other("the records do not match the orders"));
    }
    let with_records = |order: Order| {
        let own = records.split_to(order.record_bytes());
        (order, own)
    };
    Ok(orders.into_iter().map(with_records).collect())
}

impl Shard {
    pub(in crate::shard) async fn take_orders(self: Rc<Self>, link: Box<dyn Link>) {
        let (replication, intake) = (&self.replication, Rc::<Intake>::default());
        let key = replication.intakes_opened.get();
        replication.intakes_opened.set(key + 1);
        replication.intakes.borrow_mut().insert(key, intake.clone());
        intake.ping();
        let receive = intake.receive(&self, &*link, (self.id.0, key));
        let Err(error) = race(receive, intake.send(&self, &*link)).await;
        tracing::debug!(%error, "a connection from leaders ended");
        replication.intakes.borrow_mut().remove(&key);
    }

    async fn obey(&self, orders: Vec<(Order, Bytes)>, channel: Channel) -> Vec<Echo> {
        let mut echoes = Vec::new();
        for (order, records) in orders {
            if !records.is_empty() {
                self.store.wait_for_room(records.len()).await;
            }
            echoes.extend(match self.partition(order.id) {
                Ok(partition) if !self.replication.is_stopped.get() => {
                    partition.obey(order, records, channel)
                }
                _ => Some(order.echo(Standing::Behind)),
            });
        }
        echoes
    }

    pub(super) async fn send_echoes(self: Rc<Self>) {
        let due = &self.around.echoes;
        loop {
            due.until_filled().await;
            let mut by_channel = BTreeMap::<Channel, Vec<Echo>>::new();
            for id in std::iter::from_fn(|| due.pop()).take(ITEMS_MAX) {
                if let Some((channel, echo)) = self.partition(id).ok().and_then(|it| it.echo()) {
                    by_channel.entry(channel).or_default().push(echo);
                }
            }
            for ((shard, key), echoes) in by_channel {
                let bytes = size_of_val(&echoes[..]);
                let deliver = move |holder: &Rc<Self>| {
                    if let Some(intake) = holder.replication.intakes.borrow().get(&key) {
                        intake.add(echoes);
                    }
                };
                self.tell(ShardId(shard), bytes, deliver).await;
            }
        }
    }
}
