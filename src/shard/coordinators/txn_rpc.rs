//! What one node's shards ask of another's, for transactions. The first shards carry it.

use std::rc::Rc;

use super::markers::Target;
use crate::codec::{Codec, codec};
use crate::coordinator::txn::AddPartitionsToTxn;
use crate::io::{Budget, timeout};
use crate::replica::VerificationToken;
use crate::shard::{Shard, ShardId};
use crate::wire::ErrorCode;
use crate::wire::batch::Marker;

/// Of each kind, to one node. This leaves room on the line for Raft and heartbeats.
const TXN_RPCS_AT_ONCE: usize = 96;

pub(in crate::shard) enum TxnRpc {
    /// For this transactional id. The reply is a `Result<VerificationToken, ErrorCode>`.
    AddPartitions(String, AddPartitionsToTxn),
    /// The reply lists the partitions that are done.
    Mark {
        marker: Marker,
        token: VerificationToken,
        targets: Vec<Target>,
    },
}

codec! {
    enum TxnRpc { 1 => AddPartitions(id, asked), 2 => Mark { marker, token, targets } }
}

impl Shard {
    pub(in crate::shard) async fn send_txn_rpc<T: Codec + Send + 'static>(
        self: &Rc<Self>,
        node: i32,
        txn_rpc: TxnRpc,
    ) -> Result<T, ErrorCode> {
        // An enlistment may wait for markers, so markers must never wait for one.
        let (lane, body) = (
            (node, matches!(txn_rpc, TxnRpc::Mark { .. })),
            txn_rpc.encoded(),
        );
        let reply = self.ask(ShardId::FIRST, body.len(), async move |first| {
            let turns = (first.txn_rpc_turns.borrow_mut().entry(lane))
                .or_insert_with(|| Budget::new(TXN_RPCS_AT_ONCE))
                .clone();
            let limit = first.timing().timeout;
            let _turn = timeout(limit, turns.take(1)).await?;
            first.member().call_shards(node, body, limit).await
        });
        reply.await.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }

    /// `None` if it cannot be read, or takes so long that the caller would take the line for dead.
    pub(in crate::shard) async fn run_txn_rpc(self: Rc<Self>, body: Vec<u8>) -> Option<Vec<u8>> {
        let txn_rpc = TxnRpc::get(&mut &body[..]).ok()?;
        let run = async {
            match txn_rpc {
                TxnRpc::AddPartitions(id, asked) => self.add_partitions(&id, asked).await.encoded(),
                TxnRpc::Mark {
                    marker,
                    token,
                    targets,
                } => self.take_markers(marker, token, targets).await.encoded(),
            }
        };
        timeout(self.timing().timeout / 2, run).await
    }
}
