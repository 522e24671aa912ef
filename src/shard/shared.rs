//! What the shards of one process share.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::replication::Throttles;
use super::{Inbox, Limits, ShardId, balance, connections};
use crate::auth::Authority;
use crate::config::Settings;
use crate::io::Pulse;
use crate::metadata::Broker;
use crate::wire::Uuid;

/// What other threads may touch of a shard.
pub(crate) struct Peer {
    pub(crate) inbox: Inbox,
    pub(crate) pulse: Arc<Pulse>,
    pub(super) connections: AtomicUsize,
    pub(super) standing: balance::Standing,
    pub(super) load: std::sync::Mutex<balance::Load>,
}

impl Peer {
    fn new() -> io::Result<Self> {
        Ok(Self {
            inbox: Inbox::new()?,
            pulse: Arc::default(),
            connections: AtomicUsize::new(0),
            standing: Default::default(),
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
    pub(crate) authority: Authority,
    pub(crate) peers: Vec<Peer>,
    pub(crate) http_address: OnceLock<SocketAddr>,
    pub(super) by_address: Arc<connections::ByAddress>,
    phase: AtomicU8,
    pub(super) cluster_id: OnceLock<Uuid>,
    /// This process, which the metadata may know to have been replaced.
    pub(super) registration: OnceLock<Broker>,
    pub(super) throttles: Throttles,
    pub(super) first_generation: Arc<AtomicU32>,
}

impl Node {
    pub(crate) fn new(
        settings: Settings,
        authority: Authority,
        limits: Limits,
        shards: usize,
    ) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            authority,
            by_address: Arc::default(),
            settings: Arc::new(settings),
            limits,
            peers: (0..shards).map(|_| Peer::new()).collect::<Result<_, _>>()?,
            http_address: OnceLock::new(),
            phase: AtomicU8::new(Phase::Starting as u8),
            cluster_id: OnceLock::new(),
            registration: OnceLock::new(),
            throttles: Throttles::default(),
            first_generation: Arc::default(),
        }))
    }

    pub(crate) fn phase(&self) -> Phase {
        [Phase::Starting, Phase::Serving, Phase::Stopping][usize::from(self.phase.load(Relaxed))]
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
    }

    pub(super) fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.peers.len() as u16).map(ShardId)
    }
}
