//! What runs once on a node: starting and stopping, publishing metadata to the shards, the cluster
//! listener, and moving partitions between shards. It all runs on the first shard's thread.

mod balancer;
mod cluster_listener;
mod lifecycle;
mod load_reports;
mod probe;
mod publish;
pub(crate) mod remote;
mod unsynced;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use futures_util::lock::Mutex;
pub use probe::Probe;

use self::unsynced::Unsynced;
use crate::controller::ClusterMember;
use crate::io::Event;
use crate::shard::Shard;

pub(crate) struct BrokerServer {
    /// The first.
    shard: Rc<Shard>,
    member: OnceCell<Rc<ClusterMember>>,
    /// Locked while the shards take up new metadata or move a partition, and taken away when the
    /// node closes.
    unsynced: Mutex<Option<Unsynced>>,
    /// Locked while the shards create or remove directories.
    backlog_lock: Mutex<()>,
    is_closing: Cell<bool>,
    /// Fires when the shards have directories to create or remove.
    backlog_grew: Event,
}

impl BrokerServer {
    pub(crate) fn new(first: Rc<Shard>) -> Rc<Self> {
        Rc::new(Self {
            shard: first,
            member: OnceCell::new(),
            unsynced: Mutex::new(None),
            backlog_lock: Mutex::new(()),
            is_closing: Cell::new(false),
            backlog_grew: Event::default(),
        })
    }

    fn member(&self) -> &Rc<ClusterMember> {
        self.member.get().expect("the node is open")
    }

    /// Runs `work` on every shard at once. The results are in shard order.
    async fn on_shards<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Rc<Shard>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        self.shard.mesh.ask_all(work).await
    }

    #[cfg(test)]
    pub(crate) fn applied_image(&self) -> Option<std::sync::Arc<crate::metadata::Image>> {
        self.member.get().map(|member| member.image())
    }
}
