//! Requests to the controller, from any shard.

use std::rc::Rc;
use std::sync::Arc;

use super::{Shard, ShardId};
use crate::cluster::{Change, Controller, Refusal, Topic};
use crate::config::Alteration;
use crate::io::Space;
use crate::wire::ErrorCode;

impl Shard {
    /// Returns once every shard has the new metadata, and the partitions' directories are durable.
    pub(crate) async fn change_topics(
        self: &Rc<Self>,
        mut changes: Vec<Change>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        if changes.is_empty() {
            return Vec::new();
        }
        for change in &mut changes {
            if let Change::Create(new) = change {
                new.complete(self.settings(), self.node.peers.len());
            }
        }
        let (count, bytes) = (changes.len(), size_of_val(&changes[..]));
        let propose = async move |controller: &mut Controller| {
            controller.propose(changes, validate_only).await
        };
        (self.control(bytes, propose).await).unwrap_or_else(|refusal| vec![Err(refusal); count])
    }

    /// Alters the topic defaults of this broker, or with `None` of the cluster. Returns once every
    /// partition follows them.
    pub(crate) async fn alter_defaults(
        self: &Rc<Self>,
        broker: Option<i32>,
        alteration: Alteration,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let alter = async move |controller: &mut Controller| {
            controller
                .alter_defaults(broker, &alteration, validate_only)
                .await
        };
        self.control(0, alter).await?
    }

    pub(crate) async fn disk_space(&self) -> std::io::Result<Space> {
        self.host.space(self.settings().data_dir.clone()).await
    }

    /// Runs `work` on the controller, and brings every shard to the metadata that results.
    async fn control<T: Send + 'static>(
        self: &Rc<Self>,
        bytes: usize,
        work: impl AsyncFnOnce(&mut Controller) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        self.ask(ShardId::FIRST, bytes, async move |shard| {
            let mut controller = shard.controller.lock().await;
            let controller = (controller.as_mut()).ok_or_else(|| {
                Refusal::new(ErrorCode::NOT_CONTROLLER, "The broker is stopping.")
            })?;
            let before = controller.image().clone();
            let outcome = work(controller).await;
            if !Arc::ptr_eq(&before, controller.image()) {
                shard.publish(shard.next_view(controller)).await;
                if !shard.removal_failed.get() {
                    // On failure the next start looks for their directories again.
                    let _ = controller.forget_deleted().await;
                }
            }
            Ok(outcome)
        })
        .await
    }

    pub(super) fn next_view(&self, controller: &Controller) -> Arc<super::View> {
        Arc::new(self.view().next(
            controller.image().clone(),
            self.settings(),
            self.node.peers.len(),
        ))
    }

    pub(crate) async fn new_producer_id(self: &Rc<Self>) -> Result<i64, ErrorCode> {
        let mut ids = self.producer_ids.lock().await;
        if ids.is_empty() {
            let block = async |shard: Rc<Self>| {
                shard
                    .controller
                    .lock()
                    .await
                    .as_mut()?
                    .take_producer_ids()
                    .await
                    .ok()
            };
            *ids = self.ask(ShardId::FIRST, 0, block).await.unwrap_or(0..0);
        }
        ids.next().ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }
}
