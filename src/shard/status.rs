//! How this node stands: its disk, and what clients are told of the cluster.

use super::Shard;
use crate::io::Space;
use crate::metadata::BrokerState;
use crate::wire::BrokerId;

pub(crate) const DISK_FULL: &str = "The broker's disk is full.";

impl Shard {
    pub(crate) fn is_disk_full(&self) -> bool {
        self.host.spare_bytes() == 0
    }

    pub(crate) async fn disk_space(&self) -> std::io::Result<Space> {
        self.host.space(self.settings().data_dir.clone()).await
    }

    pub(crate) fn spare_bytes(&self) -> u64 {
        self.host.spare_bytes()
    }

    pub(crate) fn is_isolated(&self) -> bool {
        self.replicas.context().is_isolated.get()
    }

    /// Whether clients are told of `node`. One that is isolated leaves itself out, as the rest of
    /// the cluster does, so that its clients go and ask there.
    pub(crate) fn is_listed(&self, node: BrokerId) -> bool {
        self.view().image.state_of(node) != BrokerState::Fenced
            && !(node == self.node_id() && self.is_isolated())
    }

    /// Unlike the metadata, this stays true to the facts while there is no controller.
    pub(crate) fn is_reachable(&self, node: BrokerId) -> bool {
        node == self.node_id()
            || (self.is_listed(node) && !self.replicas.context().peer_queue(node).is_silent.get())
    }

    /// Whether a controller has answered this node lately.
    pub(crate) async fn has_controller(&self) -> bool {
        self.with_member(0, async |it| it.has_controller()).await
    }

    pub(crate) async fn until_unlisted(&self, node: BrokerId) {
        self.metadata.until(|| !self.is_listed(node)).await;
    }

    /// Any node takes admin requests, so while the controller is unknown this one stands in.
    pub(crate) fn controller_for_clients(&self) -> i32 {
        let known = self.metadata.controller_id().into_iter();
        let mut candidates = known.chain([self.node_id()]);
        BrokerId::to_wire(candidates.find(|node| self.is_listed(*node)))
    }

    pub(crate) fn cluster_id(&self) -> String {
        self.node
            .cluster_id
            .get()
            .copied()
            .unwrap_or_default()
            .to_string()
    }
}
