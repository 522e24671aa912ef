//! What share groups ask of a coordinator or a leader, which may be on another node.

use std::rc::Rc;

use futures_util::future::join_all;

use crate::codec::{Codec, codec};
use crate::coordinator::group::ShareLease;
use crate::coordinator::share::SavedState;
use crate::io::{now, now_ms};
use crate::log::LogId;
use crate::metadata::{MetadataVersion, OFFSETS_TOPIC};
use crate::replica::{Acks, Replica};
use crate::shard::txn_rpc::{TxnRpc, send};
use crate::shard::{ReplicaManager, Shard};
use crate::wire::batch::{Batch, BatchHeader};
use crate::wire::{BrokerId, ErrorCode, LeaderEpoch, Offset};

/// Each reply is a `Result` with an [`ErrorCode`].
#[derive(Clone)]
pub(in crate::shard) enum ShareCall {
    /// Gives a [`ShareLease`].
    Load {
        group: String,
        id: LogId,
        leader_epoch: LeaderEpoch,
    },
    Write {
        group: String,
        id: LogId,
        token: u64,
        sequence: u64,
        state: SavedState,
    },
    /// To a dead-letter topic.
    Append { id: LogId, batch: Vec<u8> },
    /// Gives each partition's log start offset and high watermark, where it is led.
    Bounds { ids: Vec<LogId> },
}

codec! {
    enum ShareCall {
        1 => Load { group, id, leader_epoch },
        2 => Write { group, id, token, sequence, state },
        3 => Append { id, batch },
        4 => Bounds { ids },
    }
}

type Bounds = Option<(Offset, Offset)>;

impl Shard {
    pub(in crate::shard) async fn serve_share_call(self: &Rc<Self>, call: ShareCall) -> Vec<u8> {
        match call {
            ShareCall::Load {
                group,
                id,
                leader_epoch,
            } => {
                let route = self.group_route(&group);
                let lease = self.ask_group(route, group.len(), move |it, env| {
                    it.load_share_state(env, &group, id, leader_epoch)
                });
                Result::<ShareLease, _>::encoded(&lease.await.flatten())
            }
            ShareCall::Write {
                group,
                id,
                token,
                sequence,
                state,
            } => {
                let (route, bytes) = (
                    self.group_route(&group),
                    group.len() + state.size_in_memory(),
                );
                let written = self.ask_group(route, bytes, move |it, env| {
                    it.write_share_state(env, &group, id, (token, sequence), state)
                });
                written.await.flatten().encoded()
            }
            ShareCall::Append { id, batch } => self.append_dead_letters(id, batch).await.encoded(),
            ShareCall::Bounds { ids } => {
                let routes = ids
                    .into_iter()
                    .map(|id| Ok((self.view().route_of(id)?, ())));
                let read = async |replica: &Replica, ()| {
                    replica.check_leader(None)?;
                    Ok((replica.log_start_offset(), replica.high_watermark()))
                };
                let bounds = self
                    .on_replicas(routes.collect(), read)
                    .await
                    .into_iter()
                    .map(Result::ok);
                Ok::<Vec<Bounds>, ErrorCode>(bounds.collect()).encoded()
            }
        }
    }

    async fn append_dead_letters(&self, id: LogId, bytes: Vec<u8>) -> Result<(), ErrorCode> {
        let header = BatchHeader::parse(&bytes)
            .ok()
            .filter(|it| it.size == bytes.len())
            .ok_or(ErrorCode::CORRUPT_MESSAGE)?;
        let (batch, acks) = (
            Batch {
                header,
                bytes: bytes.into(),
            },
            Acks::All(now() + self.timing().timeout),
        );
        let append = async move |replicas: &Rc<ReplicaManager>, _, batch: Batch| {
            replicas
                .log_manager()
                .wait_for_room(batch.bytes.len())
                .await;
            let replica = replicas
                .get(id)
                .ok()
                .filter(|_| !replicas.is_closing())
                .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
            let appended = replica.append(&batch, acks, now_ms())?;
            replica.until_committed(appended.next_offset, acks).await
        };
        self.on_owners(vec![Ok((self.view().route_of(id)?, batch))], 1, append)
            .await
            .remove(0)
    }

    /// After an error that is retriable, the call may or may not have been carried out.
    pub(super) async fn share_call<T: Codec + Send + 'static>(
        self: &Rc<Self>,
        node: Option<BrokerId>,
        call: ShareCall,
    ) -> Result<T, ErrorCode> {
        let is_upgraded = self.view().image.metadata_version >= MetadataVersion::V2;
        match node
            .filter(|_| is_upgraded)
            .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?
        {
            node if node == self.node_id() => {
                Codec::get(&mut &self.serve_share_call(call).await[..])
                    .expect("a reply that was just encoded")
            }
            node => send(self, node, TxnRpc::Share(call)).await.flatten(),
        }
    }

    pub(super) fn share_coordinator(&self, group: &str) -> Option<BrokerId> {
        self.coordinator_of(OFFSETS_TOPIC, group)?.1
    }

    /// The log start offset and high watermark of those partitions whose leaders answer.
    pub(crate) async fn bounds_in_cluster(
        self: &Rc<Self>,
        ids: impl Iterator<Item = LogId>,
    ) -> std::collections::BTreeMap<LogId, (Offset, Offset)> {
        let mut by_leader = std::collections::BTreeMap::<_, Vec<_>>::new();
        for id in ids {
            by_leader
                .entry(self.view().image.partition(id).and_then(|it| it.leader))
                .or_default()
                .push(id);
        }
        let ask = async |(node, ids): (_, Vec<LogId>)| {
            let bounds: Vec<Bounds> = self
                .share_call(node, ShareCall::Bounds { ids: ids.clone() })
                .await
                .unwrap_or_default();
            ids.into_iter()
                .zip(bounds)
                .filter_map(|(id, bounds)| Some((id, bounds?)))
        };
        join_all(by_leader.into_iter().map(ask))
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}
