//! Reaching a coordinator from any shard. A group or a transactional id lives on the shard that
//! leads its partition of an internal topic.

use std::rc::Rc;

use super::Coordinators;
use crate::controller::{ApiError, Change, NewTopic};
use crate::coordinator::{Env, Responder, StateMachine, partition_of};
use crate::replica::Replica;
use crate::shard::{Answer, Route, Shard};
use crate::wire::{BrokerId, ErrorCode};

/// The way to one key's coordinator, if that is on this node.
pub(crate) type CoordinatorRoute = Result<Route, ErrorCode>;

/// The answer to a request that a coordinator has taken.
pub(crate) struct CoordinatorAnswer<T>(Result<Answer<Result<T, ErrorCode>>, ErrorCode>);

impl<T> CoordinatorAnswer<T> {
    pub(crate) async fn get(self) -> Result<T, ErrorCode> {
        // A slice that cannot write drops its state, and with it the requests that wait.
        self.0?.await.unwrap_or(Err(ErrorCode::NOT_COORDINATOR))
    }
}

impl Shard {
    /// The node that coordinates `key`. The first call creates the internal topic.
    pub(crate) async fn find_coordinator(
        self: &Rc<Self>,
        topic: &str,
        key: &str,
    ) -> Result<BrokerId, ApiError> {
        if self.view().named(topic).is_err() {
            let create = Change::Create(NewTopic {
                name: topic.to_owned(),
                ..NewTopic::default()
            });
            if let Some(Err(refusal)) = self.change_topics(vec![create], false).await.pop()
                && refusal.code != ErrorCode::TOPIC_ALREADY_EXISTS
            {
                let message = format!("Cannot create {topic}: {}", refusal.message);
                tracing::warn!("{message}");
                return Err(ApiError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message));
            }
        }
        let leader = self
            .coordinator_of(topic, key)
            .and_then(|(_, leader)| leader);
        (leader.filter(|node| self.is_listed(*node)))
            .ok_or_else(|| ApiError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, "Ask again."))
    }

    /// The partition of `topic` that holds `key`, and its leader.
    pub(crate) fn coordinator_of(&self, topic: &str, key: &str) -> Option<(i32, Option<BrokerId>)> {
        let view = self.view();
        let partitions = &view.named(topic).ok()?.topic.partitions;
        let partition = partition_of(key, partitions.len());
        Some((partition, partitions[partition as usize].leader))
    }

    pub(super) fn slice_route(&self, topic: &str, key: &str) -> CoordinatorRoute {
        let found = self.coordinator_of(topic, key);
        (found.and_then(|(partition, _)| self.view().route(topic, partition).ok()))
            .ok_or(ErrorCode::NOT_COORDINATOR)
    }

    /// Returns once everything that `work` saw or changed is committed.
    pub(super) async fn ask_slice<M: StateMachine, T: Send + 'static>(
        self: &Rc<Self>,
        route: CoordinatorRoute,
        bytes: usize,
        work: impl FnOnce(&mut M, &Env, &Replica) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let answer = self.send_to_slice(route, bytes, move |state, env, replica, responder| {
            let outcome = work(state, env, replica);
            (state.held_replies()).push(Box::new(move || responder(outcome)));
        });
        answer.await.get().await
    }

    pub(super) async fn send_to_slice<M: StateMachine, T: Send + 'static>(
        self: &Rc<Self>,
        route: CoordinatorRoute,
        bytes: usize,
        work: impl FnOnce(&mut M, &Env, &Replica, Responder<T>) + Send + 'static,
    ) -> CoordinatorAnswer<T> {
        let route = match route {
            Ok(route) => route,
            Err(code) => return CoordinatorAnswer(Err(code)),
        };
        let (reply, answer) = self.mesh.reply_channel();
        let deliver = move |owner: &Rc<Coordinators>| match owner.loaded_slice::<M>(route.id) {
            Err(code) => reply.send(Err(code)),
            Ok(slice) => slice.change(|state, env| {
                work(
                    state,
                    env,
                    &slice.replica,
                    Box::new(|it| reply.send(Ok(it))),
                );
            }),
        };
        self.mesh.tell(route.shard, bytes, deliver).await;
        CoordinatorAnswer(Ok(answer))
    }

    /// What `list` gives for every coordinator of one kind on this node.
    pub(super) async fn list_slices<M: StateMachine, T: Send + 'static>(
        &self,
        list: impl Fn(&M, &Env) -> Vec<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>, ErrorCode> {
        let list = async move |owner: Rc<Coordinators>| {
            let mut found = Vec::new();
            for slice in owner.runtime::<M>().slices() {
                let listed =
                    slice.read(|it| found.extend(owner.context.with_env(|env| list(it, env))));
                // One that is out of service must not hide the others for as long as that lasts.
                if let Err(code @ ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) = listed {
                    return Err(code);
                }
            }
            Ok(found)
        };
        let lists: Result<Vec<_>, _> = self.mesh.ask_all(list).await.into_iter().collect();
        lists.map(|lists| lists.into_iter().flatten().collect())
    }
}
