//! What one node's shards ask of another's, for transactions. The first shards carry it.

use std::rc::Rc;

use super::markers::{Target, take_markers};
use crate::codec::{Codec, codec};
use crate::coordinator::txn::AddPartitionsToTxn;
use crate::io::timeout;
use crate::replica::VerificationToken;
use crate::shard::Shard;
use crate::wire::batch::Marker;
use crate::wire::{BrokerId, ErrorCode};

pub(super) enum TxnRpc {
    /// For this transactional id. The reply is a `Result<VerificationToken, ErrorCode>`.
    AddPartitions(String, AddPartitionsToTxn),
    /// The reply lists the partitions that are done.
    WriteMarkers {
        marker: Marker,
        token: VerificationToken,
        targets: Vec<Target>,
    },
}

codec! {
    enum TxnRpc { 1 => AddPartitions(id, asked), 2 => WriteMarkers { marker, token, targets } }
}

pub(super) async fn send<T: Codec + Send + 'static>(
    shard: &Shard,
    node: BrokerId,
    request: TxnRpc,
) -> Result<T, ErrorCode> {
    // AddPartitions may wait for markers, so markers must never wait for it.
    let lane = u8::from(matches!(request, TxnRpc::WriteMarkers { .. }));
    let body = request.encoded();
    let reply = shard.with_member(body.len(), async move |it| {
        it.call_shards(node, lane, body).await
    });
    reply.await.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
}

/// `None` if it cannot be read, or takes so long that the caller would give up on the connection.
pub(crate) async fn serve(shard: Rc<Shard>, body: Vec<u8>) -> Option<Vec<u8>> {
    let request = TxnRpc::get(&mut &body[..]).ok()?;
    let run = async {
        match request {
            TxnRpc::AddPartitions(id, asked) => shard.add_partitions(&id, asked).await.encoded(),
            TxnRpc::WriteMarkers {
                marker,
                token,
                targets,
            } => take_markers(&shard, marker, token, targets).await.encoded(),
        }
    };
    timeout(shard.timing().timeout / 2, run).await
}

pub(in crate::shard) fn fuzz_request(mut message: &[u8]) {
    let _ = TxnRpc::get(&mut message);
}
