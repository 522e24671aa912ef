//! Carries a transaction's outcome to each of its partitions, on this node and on others.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;

use super::txn_rpc::{self, TxnRpc};
use crate::coordinator::txn::{self, PendingMarkers};
use crate::coordinator::{CoordinatorSlice, Env, group};
use crate::io::{now, race, sleep};
use crate::log::LogId;
use crate::metadata::OFFSETS_TOPIC;
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::{Acks, MarkerOrigin, Replica, VerificationToken};
use crate::shard::{Route, Shard};
use crate::wire::batch::Marker;
use crate::wire::{BrokerId, ErrorCode, LeaderEpoch};

/// A partition, and the leader epoch that its marker is meant for.
pub(super) type Target = (LogId, LeaderEpoch);

/// Whether the partition needs this marker no more. It is fenced only by a later one.
fn is_done(outcome: Result<(), ErrorCode>) -> bool {
    matches!(
        outcome,
        Ok(()) | Err(ErrorCode::INVALID_PRODUCER_EPOCH | ErrorCode::TRANSACTION_COORDINATOR_FENCED)
    )
}

/// Runs once the decision is committed, until every marker is or another coordinator takes over.
pub(super) async fn finish_transaction(
    shard: Rc<Shard>,
    slice: Rc<CoordinatorSlice<txn::TxnCoordinator>>,
    decision: PendingMarkers,
) {
    let PendingMarkers {
        id,
        marker,
        token,
        mut partitions,
        metadata_version,
    } = decision;
    while slice.read(|it| it.is_ending(&id, token)) == Ok(true) {
        if partitions.is_empty() {
            return slice.change(|it, env| it.complete(env, &id));
        }
        let view = shard.view();
        // Before that, a topic that is missing may not have been deleted.
        if view.image.version >= metadata_version {
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            partitions.retain(|name, index| {
                let topic = view.named(name).ok().map(|it| &it.topic);
                let found = topic.and_then(|it| Some((it.id, it.partition(index)?)));
                let target = found.map(|(topic, it)| {
                    (
                        it.leader,
                        (
                            LogId {
                                topic,
                                partition: index,
                            },
                            it.leader_epoch,
                        ),
                    )
                });
                (target.map(|(node, target)| by_leader.entry(node).or_default().push(target)))
                    .is_some()
            });
            // A partition without a leader waits for the next round.
            let send = |(leader, targets): (Option<_>, _)| {
                Some(send_markers(&shard, leader?, marker, token, targets))
            };
            let done = join_all(by_leader.into_iter().filter_map(send)).await;
            for id in done.into_iter().flatten() {
                partitions.remove(&view.image.topics[&id.topic].name, id.partition);
            }
        }
        #[cfg(test)]
        if is_planted(Bug::GiveUpOnMarkers) {
            partitions.retain(|_, _| false);
        }
        if !partitions.is_empty() {
            let is_new = || shard.view().image.version > view.image.version;
            race(
                shard.metadata.until(is_new),
                sleep(shard.timing().retry_pause()),
            )
            .await;
        }
    }
}

/// Returns the partitions that are done.
async fn send_markers(
    shard: &Rc<Shard>,
    node: BrokerId,
    marker: Marker,
    token: VerificationToken,
    targets: Vec<Target>,
) -> Vec<LogId> {
    if node == shard.node_id() {
        return take_markers(shard, marker, token, targets).await;
    }
    let request = TxnRpc::WriteMarkers {
        marker,
        token,
        targets,
    };
    txn_rpc::send(shard, node, request)
        .await
        .unwrap_or_default()
}

pub(super) async fn take_markers(
    shard: &Rc<Shard>,
    marker: Marker,
    token: VerificationToken,
    targets: Vec<Target>,
) -> Vec<LogId> {
    let view = shard.view();
    let routed = targets.iter().map(|&(id, leader_epoch)| {
        let route = view.with_id(id.topic)?.route(id.partition)?;
        Ok((
            route,
            Some(MarkerOrigin {
                token,
                leader_epoch,
            }),
        ))
    });
    let outcomes = shard.write_markers(marker, routed.collect()).await;
    let done = targets
        .into_iter()
        .zip(outcomes)
        .filter(|(_, it)| is_done(*it));
    done.map(|((id, _), _)| id).collect()
}

async fn write_own_marker(
    shard: &Rc<Shard>,
    marker: Marker,
    route: Route,
    origin: Option<MarkerOrigin>,
) -> Result<(), ErrorCode> {
    if shard.view().with_id(route.id.topic)?.topic.name != OFFSETS_TOPIC {
        let acks = Acks::All(now() + shard.timing().timeout / 2);
        return shard
            .replicas
            .get(route.id)?
            .write_marker(marker, origin, acks)
            .await;
    }
    // Only the groups' coordinator appends there, in the order of its own changes.
    let end = move |groups: &mut group::GroupCoordinator, env: &Env, replica: &Replica| {
        if replica.accept_marker(&marker, origin)? {
            groups.end_transaction(env, marker);
        }
        Ok(())
    };
    shard.ask_slice(Ok(route), 0, end).await?
}

impl Shard {
    /// Returns once the markers are committed. The outcomes are in the targets' order.
    pub(crate) async fn write_markers(
        self: &Rc<Self>,
        marker: Marker,
        targets: Vec<Result<(Route, Option<MarkerOrigin>), ErrorCode>>,
    ) -> Vec<Result<(), ErrorCode>> {
        let write = async move |owner: &Rc<Self>, route, origin| {
            write_own_marker(owner, marker, route, origin).await
        };
        // All at once, so that they share a write.
        self.on_owners(targets, usize::MAX, write).await
    }
}
