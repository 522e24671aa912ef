//! One core's share of the broker, and the operations that every front door calls.
//!
//! A [`Shard`] never leaves its thread. An operation starts on the shard that
//! holds the client's socket and reaches other shards' partitions over the mesh.

mod admin;
mod cleaner;
mod connections;
mod fetch;
mod fetch_session;
mod fetch_sessions;
mod group_slice;
mod groups;
mod lifecycle;
mod memory;
mod mesh;
mod partitions;
mod probe;
mod produce;
mod view;

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use futures_util::lock::Mutex;
use rustc_hash::FxHashMap;

pub(crate) use connections::{Connections, Ticket};
pub(crate) use fetch::{FetchLimits, Fetched, Want};
pub(crate) use fetch_session::PartitionKey;
pub(crate) use fetch_sessions::FetchSession;
pub(crate) use groups::GroupRoute;
pub(crate) use memory::{DESCRIPTORS_PER_SHARD, Limits, Memory, SHARD_BYTES_MIN};
pub(crate) use mesh::{Answer, Inbox};
pub use probe::Probe;
pub(crate) use produce::{Append, AppendOutcome, Settled};
pub(crate) use view::{Route, TopicView, View};

use self::fetch_sessions::FetchSessions;
use self::groups::Groups;
use self::mesh::Mesh;
use self::produce::WaitingAppends;
use crate::cluster::Controller;
use crate::config::Settings;
use crate::io::{Host, Machine, Pulse, Splicer, spawn};
use crate::log::{LogId, Store};
use crate::metrics::{Counter, Gauge, Sample};
use crate::partition::{Partition, ProducerQuota};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShardId(pub(crate) u16);

impl ShardId {
    /// Runs the controller and the listeners.
    pub(crate) const FIRST: Self = Self(0);

    fn index(self) -> usize {
        self.0.into()
    }
}

/// What other threads may touch of a shard.
pub(crate) struct Peer {
    pub(crate) inbox: Inbox,
    pub(crate) pulse: Arc<Pulse>,
    connections: AtomicUsize,
}

impl Peer {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            inbox: Inbox::new()?,
            pulse: Arc::default(),
            connections: AtomicUsize::new(0),
        })
    }
}

/// What all shards share. None of it changes after start-up.
pub(crate) struct Node {
    pub(crate) settings: Arc<Settings>,
    pub(crate) limits: Limits,
    pub(crate) cluster_id: String,
    pub(crate) direct_io: bool,
    pub(crate) peers: Vec<Peer>,
}

impl Node {
    fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.peers.len() as u16).map(ShardId)
    }
}

/// The outer count is one shard's own, so requests touch no shared one.
type LocalView = Rc<Arc<View>>;

pub(crate) struct Shard {
    pub(crate) id: ShardId,
    pub(crate) node: Arc<Node>,
    pub(crate) memory: Memory,
    pub(crate) splicer: Splicer,
    pub(crate) connections: Connections,
    host: Rc<dyn Host>,
    mesh: Rc<Mesh>,
    store: Rc<Store>,
    view: RefCell<LocalView>,
    partitions: RefCell<FxHashMap<LogId, Rc<Partition>>>,
    waiting_appends: WaitingAppends,
    fetch_sessions: FetchSessions,
    groups: Groups,
    producer_quota: Rc<ProducerQuota>,
    producer_ids: Mutex<Range<i64>>,
    /// Only on the first shard. Held from a decision until every shard has its result.
    controller: Mutex<Option<Controller>>,
    /// Until every shard has removed them, deleted topics stay listed in the metadata.
    removal_failed: Cell<bool>,
}

impl Shard {
    /// Starts serving the mesh. The first shard then calls [`Shard::open_node`].
    pub(crate) fn start(id: ShardId, node: Arc<Node>) -> io::Result<Rc<Self>> {
        let (settings, limits) = (&node.settings, &node.limits);
        let host: Rc<dyn Host> = Rc::new(Machine::new(node.direct_io)?);
        let shard = Rc::new(Self {
            id,
            memory: Memory::new(limits),
            splicer: Splicer::new(settings.splice_bytes_min, limits.spliced_bytes),
            connections: Connections::default(),
            mesh: Mesh::start(id, node.clone()),
            store: Store::new(
                host.clone(),
                settings.data_dir.clone(),
                id.index(),
                limits.store.clone(),
            ),
            host,
            view: RefCell::default(),
            partitions: RefCell::default(),
            waiting_appends: WaitingAppends::default(),
            fetch_sessions: FetchSessions::default(),
            groups: Groups::new(limits.groups_bytes),
            producer_quota: ProducerQuota::new(limits.producers),
            producer_ids: Mutex::new(0..0),
            controller: Mutex::new(None),
            removal_failed: Cell::new(false),
            node,
        });
        spawn(shard.clone().serve_mesh());
        Ok(shard)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.node.settings
    }

    pub(crate) fn view(&self) -> LocalView {
        self.view.borrow().clone()
    }

    /// Every shard's figures, in order.
    pub(crate) async fn sample_all(self: &Rc<Self>) -> Vec<Sample> {
        self.on_all(async |shard| shard.sample()).await
    }

    fn sample(&self) -> Sample {
        let mut sample = Sample::of_this_shard();
        let partitions = self.partitions.borrow();
        sample.set_counter(
            Counter::Stalls,
            self.node.peers[self.id.index()].pulse.stalls(),
        );
        sample.set_gauge(Gauge::Partitions, partitions.len());
        sample.set_gauge(
            Gauge::PartitionsOffline,
            partitions
                .values()
                .filter(|partition| !partition.is_writable())
                .count(),
        );
        sample.set_gauge(Gauge::Connections, self.connections.count());
        sample.set_gauge(Gauge::FetchSessions, self.fetch_sessions.count());
        sample.set_gauge(Gauge::Groups, self.groups.count());
        sample.set_gauge(Gauge::GroupMemoryBytes, self.groups.memory.used());
        sample.set_gauge(Gauge::TailCacheBytes, self.store.tail_cache_bytes());
        sample.set_gauge(Gauge::RequestMemoryBytes, self.memory.requests.used());
        sample
    }
}
