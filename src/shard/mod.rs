//! One core's share of the broker, and the operations that every front door calls.
//!
//! A [`Shard`] never leaves its thread. An operation starts on the shard that
//! holds the client's socket and reaches other shards' partitions over the mesh.

mod admin;
mod balance;
mod connections;
mod coordinators;
mod fetch;
mod lifecycle;
mod memory;
mod mesh;
mod metrics;
mod moves;
mod peers;
mod placement;
mod probe;
mod publish;
mod replicas;
mod replication;
mod shared;
mod status;
mod unsynced;
mod view;

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::lock::Mutex;
use rustc_hash::FxHashMap;

pub(crate) use connections::{AddressPlace, ConnectionSlot, Connections};
pub(crate) use coordinators::CoordinatorRoute;
pub(crate) use fetch::session::PartitionKey;
pub(crate) use fetch::session_cache::FetchSession;
pub(crate) use fetch::{FetchLimits, Fetched, PartitionFetch};
pub(crate) use memory::{Limits, Memory, SHARD_BYTES_MIN, descriptors_min};
pub(crate) use mesh::{Answer, Inbox};
pub use probe::Probe;
pub(crate) use replicas::append::{Append, AppendOutcome, Settled};
pub(crate) use shared::{Node, Phase};
pub(crate) use status::DISK_FULL;
pub(crate) use view::{Route, TopicView, View};

use self::coordinators::CoordinatorRuntime;
use self::fetch::session_cache::FetchSessions;
use self::mesh::Mesh;
use self::replicas::append::WaitingAppends;
use self::replicas::barrier::MigrationBarrier;
use self::replication::Replication;
use self::unsynced::Unsynced;
use crate::config::{Settings, Timing};
use crate::controller::ClusterMember;
use crate::coordinator::{group, txn};
use crate::io::{Budget, Event, Host, Splicer, spawn};
use crate::log::{LogId, LogManager};
use crate::replica::{Replica, ReplicaContext};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShardId(pub(crate) u16);

impl ShardId {
    /// Runs the controller and the listeners.
    pub(crate) const FIRST: Self = Self(0);

    fn index(self) -> usize {
        self.0.into()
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
    log_manager: Rc<LogManager>,
    view: RefCell<LocalView>,
    partitions: RefCell<FxHashMap<LogId, Rc<Replica>>>,
    barrier: MigrationBarrier,
    /// Its journal and checkpoint may speak of a partition that another shard now has.
    has_given_away: Cell<bool>,
    waiting_appends: WaitingAppends,
    fetch_sessions: FetchSessions,
    groups: CoordinatorRuntime<group::GroupCoordinator>,
    transactions: CoordinatorRuntime<txn::TxnCoordinator>,
    context: Rc<ReplicaContext>,
    replication: Replication,
    view_changed: Event,
    controller_id: Cell<Option<i32>>,
    producer_ids: Mutex<Range<i64>>,
    /// This and the fields below are used only on the first shard.
    member: OnceCell<Rc<ClusterMember>>,
    /// By node and kind.
    txn_rpc_turns: RefCell<FxHashMap<(i32, bool), Rc<Budget>>>,
    /// Held while the shards take up new metadata or move a partition, and taken away when the node closes.
    unsynced: Mutex<Option<Unsynced>>,
}

impl Shard {
    /// Starts serving the mesh. The first shard then calls [`Shard::open_node`].
    pub(crate) fn start(id: ShardId, node: Arc<Node>, host: Rc<dyn Host>) -> Rc<Self> {
        let (settings, limits) = (&node.settings, &node.limits);
        let lag_ticks = (settings.replica_lag_max).div_duration_f64(Timing::of(settings).tick());
        let shard = Rc::new(Self {
            id,
            memory: Memory::new(limits),
            splicer: Splicer::new(settings.splice_bytes_min, limits.spliced_bytes),
            connections: Connections::default(),
            mesh: Mesh::start(id, node.clone()),
            log_manager: LogManager::new(
                host.clone(),
                settings.data_dir.clone(),
                id.index(),
                limits.log_options.clone(),
                node.first_generation.clone(),
            ),
            host,
            view: RefCell::default(),
            partitions: RefCell::default(),
            barrier: MigrationBarrier::default(),
            has_given_away: Cell::new(false),
            waiting_appends: WaitingAppends::default(),
            fetch_sessions: FetchSessions::default(),
            groups: CoordinatorRuntime::new(limits.groups_bytes),
            transactions: CoordinatorRuntime::new(limits.transactions_bytes),
            txn_rpc_turns: RefCell::default(),
            context: ReplicaContext::new(
                settings.node_id,
                limits.producers,
                lag_ticks.ceil() as u32,
            ),
            replication: Replication::default(),
            view_changed: Event::default(),
            controller_id: Cell::new(None),
            producer_ids: Mutex::new(0..0),
            member: OnceCell::new(),
            unsynced: Mutex::new(None),
            node,
        });
        spawn(shard.clone().serve_mesh());
        shard
    }

    fn member(&self) -> &Rc<ClusterMember> {
        self.member
            .get()
            .expect("the first shard has opened the node")
    }

    #[cfg(test)]
    pub(crate) fn applied_image(&self) -> Option<Arc<crate::metadata::Image>> {
        self.member.get().map(|member| member.image())
    }

    pub(crate) fn timing(&self) -> Timing {
        Timing::of(self.settings())
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.node.settings
    }

    pub(crate) fn view(&self) -> LocalView {
        self.view.borrow().clone()
    }
}

pub(crate) fn fuzz_message(message: &[u8]) {
    use crate::codec::Codec;
    let _ = Vec::<crate::replica::ReplicateRequest>::get(&mut &message[..]);
    let _ = Vec::<crate::replica::ReplicateResponse>::get(&mut &message[..]);
    let _ = coordinators::txn_rpc::TxnRpc::get(&mut &message[..]);
}
