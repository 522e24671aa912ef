//! How the handlers of group APIs call the coordinator.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};

use super::{GROUP_OPERATIONS, OPERATIONS_NOT_ASKED};
use crate::coordinator::group::GroupCoordinator;
use crate::coordinator::{Env, Responder};
use crate::io::race;
use crate::kafka::context::Context;
use crate::shard::CoordinatorRoute;
use crate::wire::ErrorCode;

const GROUPS_AT_ONCE: usize = 64;

pub(super) async fn ask<T: Send + 'static>(
    context: &Context<'_>,
    route: CoordinatorRoute,
    work: impl FnOnce(&mut GroupCoordinator, &Env) -> Result<T, ErrorCode> + Send + 'static,
) -> Result<T, ErrorCode> {
    let bytes = context.request_bytes();
    context.shard.ask_group(route, bytes, work).await?
}

/// For a request that waits for the group's other members, which can take minutes.
pub(super) async fn ask_and_wait<T: Send + 'static>(
    context: &Context<'_>,
    route: CoordinatorRoute,
    work: impl FnOnce(&mut GroupCoordinator, &Env, Responder<T>) + Send + 'static,
) -> Result<T, ErrorCode> {
    let bytes = context.request_bytes();
    let answer = context.shard.tell_group(route, bytes, work).await;
    context.request_memory.take();
    let cut_short = async {
        context.cut_short().await;
        Err(ErrorCode::NOT_COORDINATOR)
    };
    race(answer.get(), cut_short).await
}

/// Asks about each item's group. A group is asked about once: repeats would let a small
/// request ask for a huge reply.
pub(super) async fn ask_each<I: Send + 'static, T: Send + 'static>(
    context: &Context<'_>,
    items: Vec<I>,
    group_of: fn(&I) -> &String,
    work: impl Fn(&mut GroupCoordinator, &Env, I) -> Result<T, ErrorCode> + Copy + Send + 'static,
) -> Vec<(String, Result<T, ErrorCode>)> {
    let mut seen = BTreeSet::new();
    let distinct = items
        .into_iter()
        .filter(|it| seen.insert(group_of(it).clone()));
    let ask_one = async |item: I| {
        let (shard, id) = (context.shard, group_of(&item).clone());
        let work =
            move |coordinator: &mut GroupCoordinator, env: &Env| work(coordinator, env, item);
        let outcome = shard
            .ask_group(shard.group_route(&id), id.len(), work)
            .await;
        (id, outcome.flatten())
    };
    (stream::iter(distinct).map(ask_one).buffered(GROUPS_AT_ONCE))
        .collect()
        .await
}

pub(super) fn operations(are_asked: bool) -> i32 {
    match are_asked {
        true => GROUP_OPERATIONS,
        false => OPERATIONS_NOT_ASKED,
    }
}
