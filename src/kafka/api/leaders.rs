//! What clients are told about leaders.

use crate::kafka::context::Context;
use crate::replica::PartitionRegistration;
use crate::shard::Shard;
use crate::wire::messages::{LeaderIdAndEpoch, NodeEndpoint};
use crate::wire::{BrokerId, ErrorCode, Uuid};

pub(super) fn for_clients(shard: &Shard, registration: &PartitionRegistration) -> (ErrorCode, i32) {
    match registration.leader.filter(|node| shard.is_listed(*node)) {
        Some(leader) => (ErrorCode::NONE, leader.0),
        None => (ErrorCode::LEADER_NOT_AVAILABLE, -1),
    }
}

pub(super) fn offline(shard: &Shard, registration: &PartitionRegistration) -> Vec<i32> {
    let is_offline =
        |node: &BrokerId| registration.offline.contains(node) || !shard.is_listed(*node);
    registration
        .replicas
        .iter()
        .copied()
        .filter(is_offline)
        .map(|node| node.0)
        .collect()
}

/// Saves a client that has come to the wrong node a Metadata request (KIP-951).
#[derive(Default)]
pub(super) struct Hints {
    pub(super) endpoints: Vec<NodeEndpoint>,
}

impl Hints {
    /// The topic is known by its name or by its id.
    pub(super) fn leader_for(
        &mut self,
        context: &Context<'_>,
        code: ErrorCode,
        (name, id, partition): (&str, Uuid, i32),
    ) -> LeaderIdAndEpoch {
        let mut hint = || {
            let (shard, view) = (context.shard, context.shard.view());
            let topic = view.with_id(id).or(view.named(name)).ok()?;
            let registration = topic.topic.partition(partition)?;
            let leader = view.image.brokers.get(&registration.leader?);
            let leader = leader.filter(|it| it.id != shard.settings().node_id)?;
            if self
                .endpoints
                .iter()
                .all(|known| known.node_id != leader.id.0)
            {
                let (host, port) = context.endpoint(leader)?;
                self.endpoints.push(NodeEndpoint {
                    node_id: leader.id.0,
                    host,
                    port,
                    rack: leader.rack.clone(),
                });
            }
            Some(LeaderIdAndEpoch {
                leader_id: leader.id.0,
                leader_epoch: registration.leader_epoch.0,
            })
        };
        let is_misled = [
            ErrorCode::NOT_LEADER_OR_FOLLOWER,
            ErrorCode::FENCED_LEADER_EPOCH,
        ];
        is_misled
            .contains(&code)
            .then(&mut hint)
            .flatten()
            .unwrap_or_default()
    }
}
