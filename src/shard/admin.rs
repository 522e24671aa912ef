//! Requests to the controller, from any shard of any node.

use std::rc::Rc;
use std::sync::Arc;

use super::{Shard, ShardId};
use crate::cluster::{BrokerState, Change, Member, Refusal, Topic};
use crate::io::Space;
use crate::wire::ErrorCode;

impl Shard {
    /// Runs `work` on the first shard, which is the one that speaks to the controller.
    pub(crate) async fn with_member<T: Send + 'static>(
        self: &Rc<Self>,
        bytes: usize,
        work: impl AsyncFnOnce(&Rc<Member>) -> T + Send + 'static,
    ) -> T {
        (self.ask(ShardId::FIRST, bytes, async move |first| {
            work(first.member()).await
        }))
        .await
    }

    /// Returns once every shard has the new metadata, and the partitions' directories are durable.
    pub(crate) async fn change_topics(
        self: &Rc<Self>,
        changes: Vec<Change>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        if changes.is_empty() {
            return Vec::new();
        }
        let bytes = size_of_val(&changes[..]);
        self.with_member(bytes, async move |it| {
            it.change_topics(changes, validate_only).await
        })
        .await
    }

    pub(crate) async fn disk_space(&self) -> std::io::Result<Space> {
        self.host.space(self.settings().data_dir.clone()).await
    }

    pub(crate) async fn new_producer_id(self: &Rc<Self>) -> Result<i64, ErrorCode> {
        let mut ids = self.producer_ids.lock().await;
        if ids.is_empty() {
            let block = self.with_member(0, async |it| it.take_producer_ids().await);
            *ids = block.await.unwrap_or(0..0);
        }
        ids.next().ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.around.is_cut_off.get()
    }

    /// Whether clients are told of `node`. One that is cut off leaves itself out, as the rest of
    /// the cluster does, so that its clients go and ask there.
    pub(crate) fn is_listed(&self, node: i32) -> bool {
        self.view().image.state_of(node) != BrokerState::Fenced
            && !(node == self.around.node && self.is_cut_off())
    }

    pub(crate) async fn until_unlisted(&self, node: i32) {
        self.view_changed.until(|| !self.is_listed(node)).await;
    }

    /// Any node takes admin requests, so while the controller is unknown this one stands in.
    pub(crate) fn controller_for_clients(&self) -> i32 {
        let known = self.controller_id.get().into_iter();
        let mut candidates = known.chain([self.around.node]);
        candidates.find(|node| self.is_listed(*node)).unwrap_or(-1)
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
