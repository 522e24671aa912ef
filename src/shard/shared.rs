//! What the shards of one process share.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::memory::Pools;
use super::replication::Throttles;
use super::{Inbox, Limits, ShardId, balance, connections};
use crate::auth::{Authenticator, Meter};
use crate::config::Settings;
use crate::io::Liveness;
use crate::log::SharedLogState;
use crate::metadata::Broker;
use crate::metrics::clients::ClientMetrics;
use crate::metrics::traffic::NodeTraffic;
use crate::wire::Uuid;

/// What other threads may touch of a shard.
pub(crate) struct ShardHandle {
    pub(crate) inbox: Inbox,
    pub(crate) liveness: Arc<Liveness>,
    pub(super) connections: AtomicUsize,
    pub(super) utilization: balance::Utilization,
    load: Mutex<balance::Load>,
}

impl ShardHandle {
    pub(crate) fn load(&self) -> MutexGuard<'_, balance::Load> {
        self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new(shards: usize) -> io::Result<Self> {
        Ok(Self {
            inbox: Inbox::new(shards)?,
            liveness: Arc::default(),
            connections: AtomicUsize::new(0),
            utilization: Default::default(),
            load: Default::default(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    Serving,
    Stopping,
}

pub(crate) struct Node {
    pub(crate) settings: Arc<Settings>,
    pub(crate) limits: Limits,
    pub(crate) pools: Pools,
    pub(crate) authenticator: Authenticator,
    pub(crate) shards: Vec<ShardHandle>,
    pub(crate) http_address: OnceLock<SocketAddr>,
    pub(super) by_address: Arc<connections::ByAddress>,
    pub(super) connection_rate: Mutex<Option<Meter>>,
    pub(crate) client_metrics: ClientMetrics,
    pub(super) traffic: Mutex<NodeTraffic>,
    /// Whether clients wrote or read records in the last window of `traffic`.
    pub(super) has_traffic: AtomicBool,
    phase: AtomicU8,
    pub(crate) cluster_id: OnceLock<Uuid>,
    /// This process, which the metadata may know to have been replaced.
    pub(crate) registration: OnceLock<Broker>,
    pub(super) throttles: Throttles,
    pub(super) logs: Arc<SharedLogState>,
    /// How many are open.
    pub(super) replicas: Arc<AtomicUsize>,
    pub(super) share_sessions: Arc<AtomicUsize>,
}

impl Node {
    pub(crate) fn new(
        settings: Settings,
        authenticator: Authenticator,
        limits: Limits,
        shards: usize,
    ) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            authenticator,
            by_address: Arc::default(),
            connection_rate: Mutex::default(),
            client_metrics: ClientMetrics::default(),
            traffic: Mutex::default(),
            has_traffic: AtomicBool::new(false),
            settings: Arc::new(settings),
            pools: Pools::new(&limits),
            limits,
            shards: (0..shards)
                .map(|_| ShardHandle::new(shards))
                .collect::<Result<_, _>>()?,
            http_address: OnceLock::new(),
            phase: AtomicU8::new(Phase::Starting as u8),
            cluster_id: OnceLock::new(),
            registration: OnceLock::new(),
            throttles: Throttles::default(),
            logs: SharedLogState::new(shards),
            replicas: Arc::default(),
            share_sessions: Arc::default(),
        }))
    }

    pub(super) fn connection_count(&self) -> usize {
        self.shards
            .iter()
            .map(|it| it.connections.load(Relaxed))
            .sum()
    }

    /// For each shard.
    pub(super) fn memory_shortfall(&self) -> usize {
        let counts = (self.replicas.load(Relaxed), self.connection_count());
        self.pools.shortfall(&self.limits, counts) / self.shards.len()
    }

    pub(crate) fn phase(&self) -> Phase {
        [Phase::Starting, Phase::Serving, Phase::Stopping][usize::from(self.phase.load(Relaxed))]
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
    }

    pub(crate) fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.shards.len() as u16).map(ShardId)
    }
}
