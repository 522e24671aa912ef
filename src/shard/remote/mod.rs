//! A shard's background work for its tiered partitions.

mod capture;
mod uploader;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use self::capture::{CaptureStep, Captured};
use super::{Route, Shard, TopicView};
use crate::controller::{ApiError, RemoteCommit};
use crate::io::{Event, now_ms, spawn_background};
use crate::log::LogId;
use crate::log::remote::Cleaned;
use crate::replica::{Cut, RemoteChange, Replica};
use crate::wire::{ErrorCode, LeaderEpoch, Offset};

const UNCOVERED_NAMED_MAX: usize = 10_000;

/// A pass of compaction, from its start until it is committed or given up.
struct Cleaning {
    leader_epoch: LeaderEpoch,
    until: Offset,
    result: Option<Cleaned>,
}

#[derive(Default)]
pub(super) struct RemoteWork {
    is_started: Cell<bool>,
    /// Those of the newest restore point, and when they were taken.
    cuts: RefCell<(BTreeMap<LogId, Cut>, Option<Instant>)>,
    cleaning: RefCell<BTreeMap<LogId, Cleaning>>,
    is_woken: Cell<bool>,
    woken: Event,
    /// Why the last restore point or collection failed. Only the first shard of the controller has one.
    controller_trouble: RefCell<Option<String>>,
}

impl RemoteWork {
    fn wake(&self) {
        self.is_woken.set(true);
        self.woken.notify();
    }
}

impl Shard {
    pub(crate) fn has_remote_storage(&self) -> bool {
        let metadata = &self.view().image.remote;
        self.settings().remote_url.is_some()
            || metadata.store_id.is_some()
            || !metadata.origins.is_empty()
    }

    pub(super) fn start_remote_work(self: &Rc<Self>) {
        if self.has_remote_storage() && !self.remote.is_started.replace(true) {
            spawn_background(self.clone().upload_periodically());
            spawn_background(self.clone().compact_remote_periodically());
        }
    }

    /// The partitions that this shard leads and that are tiered, or are to be.
    fn tiered_leaders(&self) -> Vec<LogId> {
        let view = self.view();
        let tiered = view.topics().flat_map(|topic| {
            topic
                .owned_by(self.id)
                .filter(|(_, it)| it.remote.is_some() || topic.is_tiered())
        });
        let mut ids = Vec::from_iter(
            tiered
                .filter(|(_, it)| it.leader == Some(self.node_id()))
                .map(|it| it.0),
        );
        ids.sort_unstable();
        ids
    }

    fn leader_of(&self, id: LogId) -> Option<(Rc<Replica>, LeaderEpoch, Arc<TopicView>)> {
        let replica = self
            .replicas
            .get(id)
            .ok()
            .filter(|it| it.check_leader(None).is_ok() && !self.replicas.is_closing())?;
        let epoch = replica.leader_epoch_if_leader()?;
        Some((replica, epoch, self.view().with_id(id.topic).ok()?.clone()))
    }

    /// Returns once this node's shards have the outcome. It is false for a change that came too late.
    async fn commit_remote(&self, commits: Vec<RemoteCommit>) -> Result<Vec<bool>, ApiError> {
        self.with_member(size_of_val(&commits[..]), async |it| {
            it.commit_remote(commits).await
        })
        .await
    }

    /// Deletes the records before each offset, or with `None` all, on every disk and in the store.
    /// Returns the new log start offsets.
    pub(crate) async fn delete_records(
        &self,
        items: Vec<Result<(Route, Option<Offset>), ErrorCode>>,
        deadline: Instant,
    ) -> Vec<Result<Offset, ErrorCode>> {
        let delete = async move |replica: &Replica, offset| {
            let start = replica.delete_before(offset, deadline).await?;
            let leader_epoch = replica
                .leader_epoch_if_leader()
                .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
            Ok((
                start,
                replica.remote_log().map(|_| RemoteCommit {
                    id: replica.id(),
                    leader_epoch,
                    change: RemoteChange::AdvanceStart(start),
                }),
            ))
        };
        let outcomes = self.on_replicas(items, delete).await;
        let commits = Vec::from_iter(outcomes.iter().flatten().filter_map(|it| it.1.clone()));
        let committed = if commits.is_empty() {
            Ok(Vec::new())
        } else {
            self.commit_remote(commits).await
        };
        let mut committed = committed.map(Vec::into_iter).map_err(|it| it.code);
        let finish = |outcome: Result<(Offset, Option<_>), _>| match outcome? {
            (start, None) => Ok(start),
            (start, Some(_)) => committed
                .as_mut()
                .map_err(|it| *it)?
                .next()
                .filter(|it| *it)
                .map(|_| start)
                .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        };
        outcomes.into_iter().map(finish).collect()
    }

    pub(crate) fn restore_point_age_ms(&self) -> Option<i64> {
        self.view()
            .image
            .remote
            .last_point_ms
            .map(|at| (now_ms() - at).max(0))
    }

    /// The first of the topics that a restore would not bring back whole, if there are restore points.
    pub(crate) fn uncovered_topics(&self) -> Vec<String> {
        let view = self.view();
        let topics = view
            .image
            .topic_ids
            .values()
            .filter_map(|it| view.with_id(*it).ok())
            .filter(|_| self.settings().remote_url.is_some());
        let uncovered = topics
            .filter(|it| !it.topic.is_internal() && !it.topic.is_in_restore_points(&it.config));
        uncovered
            .take(UNCOVERED_NAMED_MAX)
            .map(|it| it.topic.name.clone())
            .collect()
    }

    pub(crate) fn set_remote_trouble(&self, trouble: Option<String>) {
        let before = self.remote.controller_trouble.replace(trouble.clone());
        if let Some(trouble) = trouble.filter(|it| Some(it) != before.as_ref()) {
            tracing::warn!("{trouble}");
        }
    }

    pub(super) fn own_remote_trouble(&self) -> Option<String> {
        let lacks_store = self.settings().remote_url.is_none()
            && self.remote.is_started.get()
            && !self.tiered_leaders().is_empty();
        let unset = || {
            lacks_store.then(|| "remote.storage.url is not set, so tiered topics keep their new records on the disk alone".to_owned())
        };
        self.replicas
            .log_manager()
            .remote
            .trouble()
            .or_else(|| self.remote.controller_trouble.borrow().clone())
            .or_else(unset)
    }

    /// What is wrong with this node's object storage, if anything.
    pub(crate) async fn remote_trouble(&self) -> Option<String> {
        self.mesh
            .ask_all(async |it: Rc<Self>| it.own_remote_trouble())
            .await
            .into_iter()
            .flatten()
            .next()
    }
}
