//! Reaching the replicas of a request, on this shard and on others.

use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::barrier::RouteGuard;
use super::mesh::{ByShard, Recipient};
use super::replicas::PARTITIONS_AT_ONCE;
use super::{ReplicaManager, Route, Shard, ShardId};
use crate::replica::Replica;
use crate::wire::ErrorCode;

impl Shard {
    /// Waits until none of the items' partitions is moving, and brings their routes up to date.
    pub(super) async fn guard_routes<T>(
        &self,
        items: &mut [T],
        route_of: fn(&mut T) -> Option<&mut Route>,
    ) -> RouteGuard {
        self.barrier.enter(&self.metadata, items, route_of).await
    }

    /// Runs `work` for each item on the shard that owns its partition. The results are in the items' order.
    pub(crate) async fn on_replicas<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<Result<(Route, I), ErrorCode>>,
        work: impl AsyncFn(&Replica, I) -> Result<T, ErrorCode> + Clone + Send + 'static,
    ) -> Vec<Result<T, ErrorCode>> {
        let one = async move |replicas: &Rc<ReplicaManager>, route: Route, item| {
            work(&*replicas.get(route.id)?, item).await
        };
        self.on_owners(items, PARTITIONS_AT_ONCE, one).await
    }

    /// Each owner works on at most `at_once` of its items side by side.
    pub(super) async fn on_owners<R: Recipient, I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<Result<(Route, I), ErrorCode>>,
        at_once: usize,
        work: impl AsyncFn(&Rc<R>, Route, I) -> Result<T, ErrorCode> + Clone + Send + 'static,
    ) -> Vec<Result<T, ErrorCode>> {
        let call = |to, items: Vec<(usize, Route, I)>| {
            let work = work.clone();
            self.mesh
                .ask(to, size_of_val(&items[..]), async move |owner| {
                    let one = async |(slot, route, item)| (slot, work(&owner, route, item).await);
                    let results = stream::iter(items).map(one).buffer_unordered(at_once);
                    results.collect::<Vec<_>>().await
                })
        };
        self.scatter(items, call).await
    }

    /// Makes one `call` to each shard that owns some of the items, and puts the results in order.
    pub(super) async fn scatter<I, T, F: Future<Output = Vec<(usize, Result<T, ErrorCode>)>>>(
        &self,
        mut items: Vec<Result<(Route, I), ErrorCode>>,
        call: impl Fn(ShardId, Vec<(usize, Route, I)>) -> F,
    ) -> Vec<Result<T, ErrorCode>> {
        let _route_guard =
            (self.guard_routes(&mut items, |it| Some(&mut it.as_mut().ok()?.0))).await;
        let mut results = Vec::with_capacity(items.len());
        let routed = items.into_iter().enumerate().filter_map(|(slot, item)| {
            results.push(Err(item.as_ref().err().copied().unwrap_or_default()));
            item.ok()
                .map(|(route, item)| (route.shard, (slot, route, item)))
        });
        let calls = (ByShard::from_iter(routed).0.into_iter()).map(|(to, items)| call(to, items));
        for (slot, result) in join_all(calls).await.into_iter().flatten() {
            results[slot] = result;
        }
        results
    }
}
