//! Reaching a coordinator from any shard. A group or a transactional id lives on the shard that
//! leads its partition of an internal topic.

mod groups;
mod markers;
mod slice;
mod transactions;
pub(super) mod txn_rpc;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::lock::Mutex;

use self::slice::CoordinatorSlice;
use super::{Answer, Route, Shard};
use crate::config::Settings;
use crate::controller::{Change, NewTopic, Refusal};
use crate::coordinator::{Env, Responder, StateMachine, group, partition_of, txn};
use crate::io::{Budget, now, now_ms};
use crate::log::LogId;
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::Replica;
use crate::wire::ErrorCode;

/// A kind of coordinator, as a shard runs it.
pub(crate) trait Hosted: StateMachine + Sized {
    const TOPIC: &str;

    fn slices(shard: &Shard) -> &CoordinatorRuntime<Self>;
    fn empty(shard: &Shard, leader_epoch: i32) -> Self;
    fn expiry_interval(settings: &Settings) -> Duration;
    /// Follows each operation.
    fn follow_up(&mut self, _: &Rc<Shard>, _: &Rc<CoordinatorSlice<Self>>) {}
}

pub(crate) struct CoordinatorRuntime<M> {
    by_partition: RefCell<BTreeMap<i32, Rc<CoordinatorSlice<M>>>>,
    pub(super) memory: Rc<Budget>,
    /// Slices load one at a time, which bounds the memory for reading.
    pub(super) loading: Mutex<()>,
}

impl<M: Hosted> CoordinatorRuntime<M> {
    pub(super) fn new(bytes: usize) -> Self {
        Self {
            by_partition: RefCell::default(),
            memory: Budget::new(bytes),
            loading: Mutex::new(()),
        }
    }

    pub(super) fn all(&self) -> Vec<Rc<CoordinatorSlice<M>>> {
        self.by_partition.borrow().values().cloned().collect()
    }

    pub(super) fn sum(&self, count: fn(&M) -> usize) -> usize {
        (self.all().iter())
            .map(|it| it.read(count).unwrap_or(0))
            .sum()
    }

    /// Keeps one slice for each partition that the shard leads, and none from an earlier epoch.
    fn update(&self, shard: &Rc<Shard>) {
        let (view, mut slices) = (shard.view(), self.by_partition.borrow_mut());
        (slices.extract_if(.., |_, slice| !slice.is_current())).for_each(|(_, slice)| slice.stop());
        let topic = view.named(M::TOPIC);
        for (id, registration) in topic.iter().flat_map(|topic| topic.owned_by(shard.id)) {
            if !slices.contains_key(&id.partition)
                && let Ok(partition) = shard.partition(id)
                && let Some(epoch) = partition.leads_in()
            {
                // A replica leads before its shard has the image that elected it, and the last
                // coordinator may have known of topics that an older image lacks.
                let has_image = epoch == registration.leader_epoch;
                #[cfg(test)]
                let has_image = has_image || is_planted(Bug::DecideOnOldImage);
                if !has_image {
                    continue;
                }
                slices.insert(
                    id.partition,
                    CoordinatorSlice::start(shard, id.partition, epoch, partition),
                );
            }
        }
    }
}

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
    ) -> Result<i32, Refusal> {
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
                return Err(Refusal::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message));
            }
        }
        let leader = self.coordinator_of(topic, key).map(|(_, leader)| leader);
        (leader.filter(|node| self.is_listed(*node)))
            .ok_or_else(|| Refusal::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, "Ask again."))
    }

    /// The partition of `topic` that holds `key`, and its leader.
    pub(crate) fn coordinator_of(&self, topic: &str, key: &str) -> Option<(i32, i32)> {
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
    pub(super) async fn ask_slice<M: Hosted, T: Send + 'static>(
        self: &Rc<Self>,
        route: CoordinatorRoute,
        bytes: usize,
        work: impl FnOnce(&mut M, &Env, &Replica) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let answer = self.send_to_slice(route, bytes, move |state, env, partition, responder| {
            let outcome = work(state, env, partition);
            (state.held_replies()).push(Box::new(move || responder(outcome)));
        });
        answer.await.get().await
    }

    pub(super) async fn send_to_slice<M: Hosted, T: Send + 'static>(
        self: &Rc<Self>,
        route: CoordinatorRoute,
        bytes: usize,
        work: impl FnOnce(&mut M, &Env, &Replica, Responder<T>) + Send + 'static,
    ) -> CoordinatorAnswer<T> {
        let route = match route {
            Ok(route) => route,
            Err(code) => return CoordinatorAnswer(Err(code)),
        };
        let (reply, answer) = self.reply_channel();
        let deliver = move |owner: &Rc<Self>| match owner.loaded_slice::<M>(route.id) {
            Err(code) => reply.send(Err(code)),
            Ok(slice) => slice.change(owner, |state, env| {
                work(
                    state,
                    env,
                    &slice.partition,
                    Box::new(|it| reply.send(Ok(it))),
                );
            }),
        };
        self.tell(route.shard, bytes, deliver).await;
        CoordinatorAnswer(Ok(answer))
    }

    pub(super) fn loaded_slice<M: Hosted>(
        self: &Rc<Self>,
        id: LogId,
    ) -> Result<Rc<CoordinatorSlice<M>>, ErrorCode> {
        (self.partition(id).ok().and_then(|it| it.leads_in())).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let find = || {
            M::slices(self)
                .by_partition
                .borrow()
                .get(&id.partition)
                .cloned()
        };
        let started = || {
            self.update_slices();
            find()
        };
        // The caller's shard has heard of the topic before this one.
        let slice = (find().or_else(started)).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?;
        slice.read(|_| ()).map(|()| slice)
    }

    /// What `list` gives for every coordinator of one kind on this node.
    pub(super) async fn list_slices<M: Hosted, T: Send + 'static>(
        self: &Rc<Self>,
        list: impl Fn(&M, &Env) -> Vec<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>, ErrorCode> {
        let list = async move |shard: Rc<Self>| {
            let mut found = Vec::new();
            for slice in M::slices(&shard).all() {
                let listed = slice.read(|it| found.extend(shard.with_env(|env| list(it, env))));
                // One that is out of service must not hide the others for as long as that lasts.
                if let Err(code @ ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) = listed {
                    return Err(code);
                }
            }
            Ok(found)
        };
        let lists: Result<Vec<_>, _> = self.on_all(list).await.into_iter().collect();
        lists.map(|lists| lists.into_iter().flatten().collect())
    }

    pub(super) fn update_slices(self: &Rc<Self>) {
        if !self.replication.is_stopped.get() {
            group::GroupCoordinator::slices(self).update(self);
            txn::TxnCoordinator::slices(self).update(self);
        }
    }

    /// Ends the slices' writing, before the logs close.
    pub(super) fn stop_slices(&self) {
        self.groups.all().iter().for_each(|slice| slice.stop());
        self.transactions
            .all()
            .iter()
            .for_each(|slice| slice.stop());
    }

    pub(super) fn with_env<T>(&self, work: impl FnOnce(&Env) -> T) -> T {
        work(&Env {
            now: now(),
            now_ms: now_ms(),
            settings: self.settings(),
            image: &self.view().image,
            random: &|| self.host.random(),
        })
    }
}
