//! One core's share of the broker: its components, and the operations that every protocol calls.
//!
//! A [`Shard`] never leaves its thread. An operation starts on the shard that holds the client's
//! socket, and reaches other shards' components through the [`Mesh`].

mod admin;
pub(crate) mod balance;
pub(crate) mod barrier;
mod connections;
mod coordinators;
mod dial;
mod fetch;
mod memory;
mod mesh;
mod metadata_cache;
mod metrics;
mod placement;
mod produce;
mod producer_ids;
mod remote;
mod replicas;
mod replication;
mod routing;
mod share;
mod shared;
mod status;
mod traffic;
mod view;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use connections::{AddressPermit, ConnectionSlot, Connections};
pub(crate) use coordinators::{CoordinatorRoute, Coordinators, txn_rpc};
pub(crate) use fetch::session::PartitionKey;
pub(crate) use fetch::session_cache::FetchSession;
pub(crate) use fetch::{FetchLimits, Fetched, PartitionFetch};
pub(crate) use memory::{Limits, Memory, SHARD_BYTES_MIN, descriptors_min};
pub(crate) use mesh::{Answer, AppendResults, AppendTimes, Inbox};
pub(crate) use remote::{CaptureStep, Captured};
pub(crate) use replicas::{Append, ReplicaManager};
pub(crate) use replication::{Replication, receive_replication};
pub(crate) use share::{PartitionRequest, PartitionResult, ShareMember, ShareSessionPermit};
pub(crate) use shared::{Node, Phase};
pub(crate) use status::DISK_FULL;
pub(crate) use view::{Route, TopicView, View};

use self::barrier::MigrationBarrier;
use self::coordinators::txn_rpc::TxnRpcPool;
use self::fetch::session_cache::FetchSessions;
use self::mesh::Mesh;
use self::metadata_cache::{LocalView, MetadataCache};
use self::producer_ids::ProducerIdManager;
use crate::config::{Settings, Timing};
use crate::io::{Host, Splicer, spawn};
use crate::replica::{Replica, ReplicateRequest, ReplicateResponse};
use crate::wire::BrokerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShardId(pub(crate) u16);

impl ShardId {
    /// Runs the controller and the listeners.
    pub(crate) const FIRST: Self = Self(0);

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

pub(crate) struct Shard {
    pub(crate) id: ShardId,
    pub(crate) node: Arc<Node>,
    pub(crate) host: Rc<dyn Host>,
    pub(crate) memory: Memory,
    pub(crate) splicer: Splicer,
    pub(crate) mesh: Rc<Mesh>,
    pub(crate) barrier: MigrationBarrier,
    pub(crate) metadata: Rc<MetadataCache>,
    pub(crate) connections: Connections,
    pub(crate) fetch_sessions: FetchSessions,
    pub(crate) replicas: Rc<ReplicaManager>,
    pub(crate) coordinators: Rc<Coordinators>,
    remote: remote::RemoteWork,
    share_partitions: share::SharePartitions,
    replication: Replication,
    txn_rpc_pool: TxnRpcPool,
}

impl Shard {
    /// Starts serving the mesh. The shard has no replicas until the node opens.
    pub(crate) fn start(id: ShardId, node: Arc<Node>, host: Rc<dyn Host>) -> Rc<Self> {
        let shard = Rc::new_cyclic(|shard| {
            let (settings, limits) = (&node.settings, &node.limits);
            let (memory, metadata) = (
                Memory::new(limits, &node.pools),
                Rc::<MetadataCache>::default(),
            );
            let mesh = Mesh::start(id, shard.clone(), node.clone());
            let replicas = ReplicaManager::new(
                id,
                node.clone(),
                mesh.clone(),
                metadata.clone(),
                host.clone(),
                memory.producers.clone(),
            );
            Self {
                id,
                splicer: Splicer::new(settings.splice_bytes_min, limits.spliced_bytes),
                barrier: MigrationBarrier::default(),
                connections: Connections::default(),
                fetch_sessions: FetchSessions::new(
                    memory.fetch_sessions.clone(),
                    settings.fetch_session_idle_min,
                    host.clone(),
                ),
                coordinators: Coordinators::new(
                    shard.clone(),
                    (&node, &memory),
                    host.clone(),
                    mesh.clone(),
                    metadata.clone(),
                    replicas.clone(),
                ),
                remote: Default::default(),
                share_partitions: Default::default(),
                replication: Replication::default(),
                txn_rpc_pool: TxnRpcPool::new(Timing::of(settings)),
                node,
                host,
                memory,
                mesh,
                metadata,
                replicas,
            }
        });
        shard.lend_descriptors();
        let served = shard.clone();
        spawn(async move { served.mesh.serve(&served).await });
        shard
    }

    pub(crate) fn timing(&self) -> Timing {
        Timing::of(self.settings())
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.node.settings
    }

    pub(crate) fn node_id(&self) -> BrokerId {
        self.settings().node_id
    }

    pub(crate) fn view(&self) -> LocalView {
        self.metadata.view()
    }

    /// Requests are routed by `view` from now on, so every shard must have updated its replicas.
    pub(crate) fn set_view(self: &Rc<Self>, view: Arc<View>) {
        self.replicas.set_view(view.clone());
        self.metadata.set_view(view.clone());
        self.replication.update(self);
        self.coordinators.set_image(&view.image);
        self.start_remote_work();
    }

    /// After a change in which nodes can be reached.
    pub(crate) fn on_liveness_change(&self) {
        self.replicas.for_each(Replica::on_liveness_change);
        self.coordinators.update();
    }
}

pub(crate) fn fuzz_message(message: &[u8]) {
    use crate::codec::Codec;
    let _ = Vec::<ReplicateRequest>::get(&mut &message[..]);
    let _ = Vec::<ReplicateResponse>::get(&mut &message[..]);
    txn_rpc::fuzz_request(message);
}
