//! Requests to the controller, from any shard of any node.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::{DISK_FULL, Shard, ShardId};
use crate::controller::{ApiError, Change, ClusterMember, SecurityChange};
use crate::metadata::{Broker, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use crate::wire::ErrorCode;

impl Shard {
    /// Runs `work` on the first shard, which is the one that speaks to the controller.
    pub(crate) async fn with_member<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl AsyncFnOnce(Rc<ClusterMember>) -> T + Send + 'static,
    ) -> T {
        self.mesh.ask(ShardId::FIRST, bytes, work).await
    }

    /// Returns once every shard has the new metadata, and the partitions' directories are durable.
    pub(crate) async fn change_topics(
        self: &Rc<Self>,
        changes: Vec<Change>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, ApiError>> {
        self.change_topics_by(changes, validate_only, None).await
    }

    pub(crate) async fn change_topics_by(
        self: &Rc<Self>,
        changes: Vec<Change>,
        validate_only: bool,
        deadline: Option<Instant>,
    ) -> Vec<Result<Arc<Topic>, ApiError>> {
        let has_room = |it: &Broker| it.id != self.node_id() && it.is_writable();
        let is_full = self.is_disk_full() && !self.view().image.brokers.values().any(has_room);
        let authorize = |change| match &change {
            Change::Create(new) if [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&&*new.name) => {
                Ok(change)
            }
            Change::Create(_) | Change::Grow { .. } if is_full => {
                Err(ApiError::new(ErrorCode::KAFKA_STORAGE_ERROR, DISK_FULL))
            }
            _ => Ok(change),
        };
        let changes = changes.into_iter().map(authorize).collect();
        self.decide(changes, async move |it, all| {
            it.change_topics(all, validate_only, deadline).await
        })
        .await
    }

    /// Returns once every shard has the new rules. A change that is an error is its own outcome.
    pub(crate) async fn change_security(
        self: &Rc<Self>,
        changes: Vec<Result<SecurityChange, ApiError>>,
        validate_only: bool,
    ) -> Vec<Result<(), ApiError>> {
        self.decide(changes, async move |it, all| {
            it.change_security(all, validate_only).await
        })
        .await
    }

    /// Has `work` give an outcome for each of the changes that are not refused already.
    async fn decide<C: Send + 'static, T: Send + 'static>(
        self: &Rc<Self>,
        changes: Vec<Result<C, ApiError>>,
        work: impl AsyncFnOnce(Rc<ClusterMember>, Vec<C>) -> Vec<Result<T, ApiError>> + Send + 'static,
    ) -> Vec<Result<T, ApiError>> {
        let mut valid = Vec::new();
        let checks = Vec::from_iter(changes.into_iter().map(|it| it.map(|it| valid.push(it))));
        let bytes = size_of_val(&valid[..]);
        let mut outcomes = match valid.is_empty() {
            true => Vec::new(),
            false => {
                self.with_member(bytes, async move |it| work(it, valid).await)
                    .await
            }
        }
        .into_iter();
        let mut next = || outcomes.next().expect("one for each change");
        Vec::from_iter(checks.into_iter().map(|it| it.and_then(|()| next())))
    }
}
