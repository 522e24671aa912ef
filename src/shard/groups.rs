//! Reaching a group from any shard. It lives on the shard that leads its partition of
//! `__consumer_offsets`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use futures_util::lock::Mutex;
use rustc_hash::FxHashMap;

use super::group_slice::Slice;
use super::{Answer, Route, Shard};
use crate::cluster::{Change, Image, NewTopic, OFFSETS_TOPIC, Refusal};
use crate::group::{self, Coordinator, Env, Responder};
use crate::io::{Budget, now_ms};
use crate::log::LogId;
use crate::wire::ErrorCode;
use crate::wire::messages::ListedGroup;

pub(super) struct Groups {
    /// By partition.
    slices: RefCell<FxHashMap<i32, Rc<Slice>>>,
    pub(super) memory: Rc<Budget>,
    /// Slices load one at a time, which bounds the memory for reading.
    pub(super) loading: Mutex<()>,
}

impl Groups {
    pub(super) fn new(bytes: usize) -> Self {
        Self {
            slices: RefCell::default(),
            memory: Budget::new(bytes),
            loading: Mutex::new(()),
        }
    }

    fn slices(&self) -> Vec<Rc<Slice>> {
        self.slices.borrow().values().cloned().collect()
    }

    pub(super) fn count(&self) -> usize {
        let count = |slice: &Rc<Slice>| slice.read(Coordinator::group_count).unwrap_or(0);
        self.slices.borrow().values().map(count).sum()
    }
}

/// The way to one group's coordinator.
pub(crate) struct GroupRoute(Result<Route, ErrorCode>);

/// The answer to a request that a coordinator has taken.
pub(crate) struct GroupAnswer<T>(Result<Answer<Result<T, ErrorCode>>, ErrorCode>);

impl<T> GroupAnswer<T> {
    pub(crate) async fn get(self) -> Result<T, ErrorCode> {
        // A slice that cannot write drops its groups, and with them the requests that wait.
        self.0?.await.unwrap_or(Err(ErrorCode::NOT_COORDINATOR))
    }
}

impl Shard {
    /// The node that coordinates a group. The first call creates `__consumer_offsets`.
    pub(crate) async fn find_coordinator(self: &Rc<Self>, group_id: &str) -> Result<i32, Refusal> {
        if self.view().named(OFFSETS_TOPIC).is_err() {
            let create = Change::Create(NewTopic {
                name: OFFSETS_TOPIC.to_owned(),
                ..NewTopic::default()
            });
            if let Some(Err(refusal)) = self.change_topics(vec![create], false).await.pop()
                && refusal.code != ErrorCode::TOPIC_ALREADY_EXISTS
            {
                let message = format!("Cannot create {OFFSETS_TOPIC}: {}", refusal.message);
                tracing::warn!("{message}");
                return Err(Refusal::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message));
            }
        }
        let view = self.view();
        let unavailable = |_| Refusal::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, "Ask again.");
        let partitions = &view
            .named(OFFSETS_TOPIC)
            .map_err(unavailable)?
            .topic
            .partitions;
        let leader = partitions[group::partition_of(group_id, partitions.len()) as usize].leader;
        (self.is_listed(leader).then_some(leader)).ok_or_else(|| unavailable(ErrorCode::NONE))
    }

    pub(crate) fn group_route(&self, group_id: &str) -> GroupRoute {
        let route = self.view().named(OFFSETS_TOPIC).and_then(|offsets| {
            offsets.route(group::partition_of(
                group_id,
                offsets.topic.partitions.len(),
            ))
        });
        GroupRoute(route.or(Err(ErrorCode::NOT_COORDINATOR)))
    }

    /// Returns once `work` has run, so the request no longer takes up memory while it waits.
    pub(crate) async fn tell_group<T: Send + 'static>(
        self: &Rc<Self>,
        route: GroupRoute,
        bytes: usize,
        work: impl FnOnce(&mut Coordinator, &Env, Responder<T>) + Send + 'static,
    ) -> GroupAnswer<T> {
        let (taken, has_run) = self.reply_channel::<()>();
        let answer = self.send_to_group(route, bytes, move |coordinator, env, responder| {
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
        route: GroupRoute,
        bytes: usize,
        work: impl FnOnce(&mut Coordinator, &Env) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let answer = self.send_to_group(route, bytes, move |coordinator, env, responder| {
            let outcome = work(coordinator, env);
            (coordinator.outbox.replies).push(Box::new(move || responder(outcome)));
        });
        answer.await.get().await
    }

    async fn send_to_group<T: Send + 'static>(
        self: &Rc<Self>,
        route: GroupRoute,
        bytes: usize,
        work: impl FnOnce(&mut Coordinator, &Env, Responder<T>) + Send + 'static,
    ) -> GroupAnswer<T> {
        let route = match route.0 {
            Ok(route) => route,
            Err(code) => return GroupAnswer(Err(code)),
        };
        let (reply, answer) = self.reply_channel();
        let deliver = move |owner: &Rc<Self>| {
            let slice = owner.slice(route.id);
            match slice.and_then(|slice| slice.read(|_| ()).map(|()| slice)) {
                Err(code) => reply.send(Err(code)),
                Ok(slice) => slice.change(owner, |coordinator, env| {
                    work(coordinator, env, Box::new(|value| reply.send(Ok(value))));
                }),
            }
        };
        self.tell(route.shard, bytes, deliver).await;
        GroupAnswer(Ok(answer))
    }

    fn slice(self: &Rc<Self>, id: LogId) -> Result<Rc<Slice>, ErrorCode> {
        (self.partition(id).ok().and_then(|it| it.leads_in())).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let find = || self.groups.slices.borrow().get(&id.partition).cloned();
        // A replica that was elected while it cut its log began to lead with no word from outside.
        let started = || {
            self.update_groups();
            find()
        };
        // The caller's shard has heard of the topic before this one.
        (find().or_else(started)).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }

    pub(crate) async fn list_groups(self: &Rc<Self>) -> Result<Vec<ListedGroup>, ErrorCode> {
        let list = async |shard: Rc<Self>| {
            let mut groups = Vec::new();
            for slice in shard.groups.slices() {
                let listed = slice.read(|coordinator| groups.extend(coordinator.list()));
                // One that is out of service must not hide the others for as long as that lasts.
                if let Err(code @ ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) = listed {
                    return Err(code);
                }
            }
            Ok(groups)
        };
        let lists: Result<Vec<_>, _> = self.on_all(list).await.into_iter().collect();
        lists.map(|lists| lists.into_iter().flatten().collect())
    }

    pub(super) fn forget_deleted_topics(&self, before: &Image) {
        let topics = &self.view().image.topics;
        if before.topics.keys().any(|id| !topics.contains_key(id)) {
            for slice in self.groups.slices() {
                slice.change(self, Coordinator::forget_deleted_topics);
            }
        }
    }

    /// Keeps one slice for each partition that this shard leads, and none from an earlier epoch.
    pub(super) fn update_groups(self: &Rc<Self>) {
        let (view, mut slices) = (self.view(), self.groups.slices.borrow_mut());
        (slices.extract_if(|_, slice| !slice.is_current())).for_each(|(_, slice)| slice.stop());
        let offsets = view.named(OFFSETS_TOPIC);
        for (id, _) in offsets.iter().flat_map(|topic| topic.owned_by(self.id)) {
            if !slices.contains_key(&id.partition)
                && let Ok(partition) = self.partition(id)
                && let Some(epoch) = partition.leads_in()
            {
                slices.insert(
                    id.partition,
                    Slice::start(self, id.partition, epoch, partition),
                );
            }
        }
    }

    /// Ends the slices' writing, before the logs close.
    pub(super) fn stop_groups(&self) {
        self.groups.slices().iter().for_each(|slice| slice.stop());
    }

    pub(super) fn with_group_env<T>(&self, work: impl FnOnce(&Env) -> T) -> T {
        work(&Env {
            now: Instant::now(),
            now_ms: now_ms(),
            settings: self.settings(),
            image: &self.view().image,
            random: &|| self.host.random(),
        })
    }
}
