//! Reaching partitions, on this shard and on others.

pub(super) mod append;
pub(super) mod barrier;
mod cleaner;

use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::mesh::ByShard;
use super::{Route, Shard};
use crate::log::LogId;
use crate::replica::Replica;
use crate::wire::ErrorCode;

/// How many of one request's partitions a shard works on side by side.
pub(super) const PARTITIONS_AT_ONCE: usize = 16;

impl Shard {
    pub(crate) fn partition(&self, id: LogId) -> Result<Rc<Replica>, ErrorCode> {
        self.partitions.borrow().get(&id).cloned().ok_or_else(|| {
            match self.context.is_clustered() {
                // It may have moved rather than gone, and some clients soon give up on a missing one.
                true => ErrorCode::NOT_LEADER_OR_FOLLOWER,
                false => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            }
        })
    }

    /// Runs `work` for each item on the shard that owns its partition. The results are in the items' order.
    pub(crate) async fn on_partitions<I: Send + 'static, T: Send + 'static>(
        self: &Rc<Self>,
        items: Vec<Result<(Route, I), ErrorCode>>,
        work: impl AsyncFn(&Replica, I) -> Result<T, ErrorCode> + Clone + Send + 'static,
    ) -> Vec<Result<T, ErrorCode>> {
        let one = async move |owner: &Rc<Self>, route: Route, item| {
            work(&*owner.partition(route.id)?, item).await
        };
        self.on_owners(items, PARTITIONS_AT_ONCE, one).await
    }

    /// Each owner works on at most `at_once` of its items side by side.
    pub(super) async fn on_owners<I: Send + 'static, T: Send + 'static>(
        self: &Rc<Self>,
        mut items: Vec<Result<(Route, I), ErrorCode>>,
        at_once: usize,
        work: impl AsyncFn(&Rc<Self>, Route, I) -> Result<T, ErrorCode> + Clone + Send + 'static,
    ) -> Vec<Result<T, ErrorCode>> {
        let _route_guard = self
            .pass(&mut items, |it| Some(&mut it.as_mut().ok()?.0))
            .await;
        let mut results = Vec::with_capacity(items.len());
        let routed = items.into_iter().enumerate().filter_map(|(slot, item)| {
            results.push(Err(item.as_ref().err().copied().unwrap_or_default()));
            item.ok()
                .map(|(route, item)| (route.shard, (slot, route, item)))
        });
        let calls = ByShard::from_iter(routed).0.into_iter().map(|(to, items)| {
            let work = work.clone();
            self.ask(to, size_of_val(&items[..]), async move |owner| {
                let one = async |(slot, route, item)| (slot, work(&owner, route, item).await);
                let results = stream::iter(items).map(one).buffer_unordered(at_once);
                results.collect::<Vec<_>>().await
            })
        });
        for (slot, result) in join_all(calls).await.into_iter().flatten() {
            results[slot] = result;
        }
        results
    }
}
