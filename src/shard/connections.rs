//! Placing client connections on shards, and ending them when the broker stops.

use std::cell::{Cell, RefCell, RefMut};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use slab::Slab;

use super::balance::Traffic;
use super::{FetchSession, Shard, ShardId};
use crate::auth::Meter;
use crate::config::ConnectionLimits;
use crate::io::{Event, now, now_ms};
use crate::metrics::traffic;

/// What is shown of a Kafka connection. It has an address from its first request on.
#[derive(Clone, Default)]
pub(crate) struct ConnectionInfo {
    pub(crate) address: String,
    pub(crate) user: String,
    pub(crate) client_id: String,
    pub(crate) software: String,
    pub(crate) opened_ms: i64,
    pub(crate) traffic: traffic::Traffic,
}

#[derive(Default)]
struct OpenConnection {
    /// One event each, so that a connection's wait costs the same however many there are.
    stop: Event,
    info: RefCell<ConnectionInfo>,
}

#[derive(Default)]
pub(crate) struct Connections {
    open: RefCell<Slab<Rc<OpenConnection>>>,
    draining: Cell<bool>,
    began_draining: Event,
    closed: Event,
}

impl Connections {
    pub(super) fn count(&self) -> usize {
        self.open.borrow().len()
    }

    pub(crate) async fn until_draining(&self) {
        self.began_draining.until(|| self.draining.get()).await;
    }

    pub(crate) async fn drain(&self) {
        self.draining.set(true);
        self.began_draining.notify();
        self.open
            .borrow()
            .iter()
            .for_each(|(_, it)| it.stop.notify());
        self.closed.until(|| self.count() == 0).await;
    }
}

/// How many connections each client address has, over all shards.
#[derive(Default)]
pub(super) struct ByAddress(Mutex<BTreeMap<IpAddr, usize>>);

/// One of an address's connections.
pub(crate) struct AddressPermit(Arc<ByAddress>, IpAddr);

impl ByAddress {
    fn counts(&self) -> MutexGuard<'_, BTreeMap<IpAddr, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for AddressPermit {
    fn drop(&mut self) {
        let mut counts = self.0.counts();
        if let Some(count @ 2..) = counts.remove(&self.1) {
            counts.insert(self.1, count - 1);
        }
    }
}

/// A connection's place on its shard.
pub(crate) struct ConnectionSlot {
    pub(crate) shard: Rc<Shard>,
    key: usize,
    open: Rc<OpenConnection>,
    /// Where its fetch session rests between fetches.
    pub(super) fetch_session: Cell<Option<u64>>,
    pub(super) traffic: Cell<Traffic>,
}

impl ConnectionSlot {
    /// Waits until the connection should read no more requests.
    pub(crate) async fn stopping(&self) {
        self.open
            .stop
            .until(|| self.shard.connections.draining.get())
            .await;
    }

    pub(crate) fn info(&self) -> RefMut<'_, ConnectionInfo> {
        self.open.info.borrow_mut()
    }

    /// Calls `serve` on another shard, with a slot that has the same fetch session.
    pub(crate) async fn exchange(self, to: ShardId, serve: impl FnOnce(Self) + Send + 'static) {
        let (shard, session) = (
            self.shard.clone(),
            self.take_fetch_session().map(FetchSession::pack),
        );
        let info = self.open.info.take();
        drop(self);
        let arrive = |slot: Self| {
            *slot.info() = info;
            session
                .into_iter()
                .for_each(|it| slot.unpack_fetch_session(it));
            serve(slot);
        };
        (shard.node.shards[to.index()].connections).fetch_add(1, Relaxed);
        shard.open_slot(to, arrive).await;
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        drop(self.take_fetch_session());
        let Shard {
            connections,
            node,
            id,
            ..
        } = &*self.shard;
        connections.open.borrow_mut().remove(self.key);
        connections.closed.notify();
        node.shards[id.index()].connections.fetch_sub(1, Relaxed);
        self.shard.lend_descriptors();
    }
}

impl Shard {
    pub(crate) fn connection_limits(&self) -> Arc<ConnectionLimits> {
        let known = self.view().connection_limits.clone();
        known.unwrap_or_else(|| Arc::new(self.settings().layers().connection_limits()))
    }

    /// How many are open on the node, and up to `count` of them.
    pub(crate) async fn busiest_connections(&self, count: usize) -> (usize, Vec<ConnectionInfo>) {
        let list = async move |shard: Rc<Self>| {
            let open = shard.connections.open.borrow();
            let infos = open
                .iter()
                .filter(|_| count > 0)
                .map(|(_, it)| it.info.borrow().clone());
            Vec::from_iter(infos.filter(|it| !it.address.is_empty()))
        };
        let mut all = Vec::from_iter(self.mesh.ask_all(list).await.into_iter().flatten());
        all.sort_by_key(|it| Reverse(it.traffic.rank()));
        all.truncate(count);
        (self.node.connection_count(), all)
    }

    /// For the node, with what sets it.
    pub(crate) fn connections_max(&self) -> (usize, &'static str) {
        (self.connection_limits().total, "(max.connections)").min(self.node.limits.connections_cap)
    }

    /// Counts a new connection against `max.connection.creation.rate`, and returns the pause before
    /// the next.
    pub(crate) fn pace_connections(&self) -> Duration {
        let rate = self.connection_limits().per_second;
        if rate >= i32::MAX as u64 {
            return Duration::ZERO;
        }
        let mut meter = self
            .node
            .connection_rate
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        meter.take_if(|it| it.per_second != rate);
        meter
            .get_or_insert_with(|| Meter::of_rate(rate, now()))
            .charge(1, now())
    }

    /// `None` at `max.connections.per.ip`.
    pub(crate) fn admit_address(&self, address: IpAddr) -> Option<AddressPermit> {
        let (all, address) = (&self.node.by_address, address.to_canonical());
        let mut counts = all.counts();
        let count = counts.get(&address).copied().unwrap_or(0);
        (count < self.connection_limits().for_address(address)).then(|| {
            counts.insert(address, count + 1);
            AddressPermit(all.clone(), address)
        })
    }

    /// Calls `serve` on the shard with the fewest connections. False at `max.connections`.
    pub(crate) async fn place_connection(
        self: &Rc<Self>,
        serve: impl FnOnce(ConnectionSlot) + Send + 'static,
    ) -> bool {
        let count = |id: ShardId| &self.node.shards[id.index()].connections;
        let emptiest = self
            .node
            .shard_ids()
            .min_by_key(|id| count(*id).load(Relaxed));
        let to = emptiest.unwrap_or(self.id);
        // Counted first, so that two shards cannot both take the last place.
        count(to).fetch_add(1, SeqCst);
        let total: usize = self.node.shard_ids().map(|id| count(id).load(SeqCst)).sum();
        if total > self.connections_max().0 {
            count(to).fetch_sub(1, Relaxed);
            return false;
        }
        self.open_slot(to, serve).await;
        true
    }

    /// Other shards follow when they next open a segment, or within a second.
    pub(super) fn lend_descriptors(&self) {
        let (open, shards) = (self.node.connection_count(), self.node.shards.len());
        let count = self.node.limits.descriptors_to_lend(open, shards);
        self.node.logs.borrowed_descriptors.store(count, Relaxed);
        self.replicas.log_manager().return_descriptors();
    }

    /// The connection is already counted for `to`.
    async fn open_slot(
        self: &Rc<Self>,
        to: ShardId,
        serve: impl FnOnce(ConnectionSlot) + Send + 'static,
    ) {
        let admit = |shard: &Rc<Self>| {
            shard.lend_descriptors();
            let open = Rc::<OpenConnection>::default();
            open.info.borrow_mut().opened_ms = now_ms();
            let key = shard.connections.open.borrow_mut().insert(open.clone());
            serve(ConnectionSlot {
                shard: shard.clone(),
                key,
                open,
                fetch_session: Cell::default(),
                traffic: Cell::default(),
            });
        };
        self.mesh.tell(to, 0, admit).await;
    }
}
