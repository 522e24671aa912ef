//! Requests to the controller, from any shard.

use std::rc::Rc;
use std::sync::Arc;

use super::{Shard, ShardId};
use crate::cluster::{Change, Controller, Refusal, Topic};
use crate::wire::ErrorCode;

impl Shard {
    /// Returns once every shard has the new metadata, and the partitions' directories are durable.
    pub(crate) async fn change_topics(
        self: &Rc<Self>,
        changes: Vec<Change>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        if changes.is_empty() {
            return Vec::new();
        }
        self.ask(
            ShardId::FIRST,
            size_of_val(&changes[..]),
            async move |shard| {
                let mut controller = shard.controller.lock().await;
                let Some(controller) = controller.as_mut() else {
                    return vec![
                        Err(Refusal::new(
                            ErrorCode::NOT_CONTROLLER,
                            "The broker is stopping."
                        ));
                        changes.len()
                    ];
                };
                let before = controller.image().clone();
                let outcomes = controller.propose(changes, validate_only).await;
                if !Arc::ptr_eq(&before, controller.image()) {
                    shard.publish(shard.next_view(controller)).await;
                    if !shard.removal_failed.get() {
                        // On failure the next start looks for their directories again.
                        let _ = controller.forget_deleted().await;
                    }
                }
                outcomes
            },
        )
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
