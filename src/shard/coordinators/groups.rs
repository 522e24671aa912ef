//! Operations on groups, from any shard.

use std::rc::Rc;

use super::Coordinators;
use super::calls::{CoordinatorAnswer, CoordinatorRoute};
use crate::coordinator::group::GroupCoordinator;
use crate::coordinator::{Env, Responder};
use crate::metadata::OFFSETS_TOPIC;
use crate::replica::ProducerEpoch;
use crate::shard::Shard;
use crate::wire::ErrorCode;
use crate::wire::messages::{ListedGroup, OffsetCommitRequest};

impl Shard {
    pub(crate) fn group_route(&self, group_id: &str) -> CoordinatorRoute {
        self.slice_route(OFFSETS_TOPIC, group_id)
    }

    /// Returns once `work` has run, so the request no longer takes up memory while it waits.
    pub(crate) async fn tell_group<T: Send + 'static>(
        self: &Rc<Self>,
        route: CoordinatorRoute,
        bytes: usize,
        work: impl FnOnce(&mut GroupCoordinator, &Env, Responder<T>) + Send + 'static,
    ) -> CoordinatorAnswer<T> {
        let (taken, has_run) = self.mesh.reply_channel::<()>();
        let answer = self.send_to_slice(route, bytes, move |coordinator, env, _, responder| {
            work(coordinator, env, responder);
            drop(taken);
        });
        let answer = answer.await;
        has_run.await;
        answer
    }

    /// Returns once everything that `work` saw or changed is committed.
    pub(crate) async fn ask_group<T: Send + 'static>(
        self: &Rc<Self>,
        route: CoordinatorRoute,
        bytes: usize,
        work: impl FnOnce(&mut GroupCoordinator, &Env) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        (self.ask_slice(route, bytes, |coordinator, env, _| work(coordinator, env))).await
    }

    /// Stores offsets that take effect when the producer's transaction commits. With `adds_partitions`,
    /// the group's partition is added to the transaction; else it must be in it.
    pub(crate) async fn commit_in_transaction(
        self: &Rc<Self>,
        (transactional_id, producer): (&str, ProducerEpoch),
        adds_partitions: bool,
        request: OffsetCommitRequest,
        bytes: usize,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        let route = self.group_route(&request.group_id)?;
        let mut admitted =
            (self.verify_transaction(transactional_id, producer, adds_partitions, &[route])).await;
        admitted.remove(0).map_err(|code| match code {
            ErrorCode::NOT_ENOUGH_REPLICAS => ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            code if code.is_retriable() => ErrorCode::NOT_COORDINATOR,
            code => code,
        })?;
        self.ask_slice(
            Ok(route),
            bytes,
            move |groups: &mut GroupCoordinator, env, replica| match replica.admits(producer) {
                true => groups.commit_pending(env, &request, producer),
                false => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
            },
        )
        .await?
    }

    pub(crate) async fn list_groups(self: &Rc<Self>) -> Result<Vec<ListedGroup>, ErrorCode> {
        self.list_slices(|it: &GroupCoordinator, _| it.list().collect())
            .await
    }

    /// Group, partition and offset, for whole groups on this node, up to about `count_max` in all.
    pub(crate) async fn group_positions(
        self: &Rc<Self>,
        count_max: usize,
    ) -> Vec<(String, (String, i32), i64)> {
        let (share, image) = (
            count_max.div_ceil(self.node.shards.len()),
            self.view().image.clone(),
        );
        let list = async move |owner: Rc<Coordinators>| {
            let mut found = Vec::new();
            for slice in owner.runtime::<GroupCoordinator>().slices() {
                // One that is loading has nothing to tell yet.
                let _ = slice.read(|groups| groups.list_positions(&image, &mut found, share));
                crate::io::yield_now().await;
            }
            found
        };
        self.mesh
            .ask_all(list)
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}
