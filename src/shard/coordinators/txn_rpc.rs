//! What one node's shards ask of another's, for transactions, restore points and share groups.
//! Each shard has its own connections.

use std::rc::Rc;

use bytes::Bytes;

use super::markers::{Target, take_markers};
use crate::codec::{Codec, codec};
use crate::config::Timing;
use crate::controller::peer::{Handshake, Purpose};
use crate::coordinator::txn::AddPartitionsToTxn;
use crate::io::{Link, timeout};
use crate::metadata::MetadataVersion;
use crate::replica::VerificationToken;
use crate::rpc::{Lanes, RpcError, RpcPool, serve_calls};
use crate::shard::share::ShareCall;
use crate::shard::{CaptureStep, Captured, Shard};
use crate::wire::batch::Marker;
use crate::wire::{BrokerId, ErrorCode};

pub(in crate::shard) enum TxnRpc {
    /// For this transactional id. The reply is a `Result<VerificationToken, ErrorCode>`.
    AddPartitions(String, AddPartitionsToTxn),
    /// The reply lists the partitions that are done.
    WriteMarkers {
        marker: Marker,
        token: VerificationToken,
        targets: Vec<Target>,
    },
    /// A step of a restore point. The reply is a [`Captured`].
    Capture(CaptureStep),
    Share(ShareCall),
}

codec! {
    enum TxnRpc { 1 => AddPartitions(id, asked), 2 => WriteMarkers { marker, token, targets }, 3 => Capture(step), 4 => Share(call) }
}

/// One shard's connections.
pub(in crate::shard) struct TxnRpcPool {
    pool: Rc<RpcPool>,
    lanes: Lanes,
}

impl TxnRpcPool {
    pub(in crate::shard) fn new(timing: Timing) -> Self {
        Self {
            pool: RpcPool::new(timing),
            lanes: Lanes::default(),
        }
    }
}

pub(in crate::shard) async fn send<T: Codec + Send + 'static>(
    shard: &Rc<Shard>,
    node: BrokerId,
    request: TxnRpc,
) -> Result<T, ErrorCode> {
    // AddPartitions may wait for markers, so markers must never wait for it.
    let lane = u8::from(!matches!(request, TxnRpc::AddPartitions(..)));
    let body = request.encoded();
    let reply = if shard.view().image.metadata_version >= MetadataVersion::V2 {
        call(shard, node, lane, body).await
    } else {
        let bytes = body.len();
        (shard.with_member(bytes, async move |it| {
            it.call_shards(node, lane, body).await
        }))
        .await
    };
    reply.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
}

pub(crate) async fn capture_on(
    shard: &Rc<Shard>,
    node: BrokerId,
    step: CaptureStep,
) -> Option<Captured> {
    match node == shard.node_id() {
        true => Some(shard.capture(step).await),
        false => send(shard, node, TxnRpc::Capture(step)).await.ok(),
    }
}

/// After `None`, the call may or may not have been carried out.
async fn call<T: Codec>(shard: &Rc<Shard>, node: BrokerId, lane: u8, body: Vec<u8>) -> Option<T> {
    let (TxnRpcPool { pool, lanes }, limit) = (&shard.txn_rpc_pool, shard.timing().timeout);
    let _permit = timeout(limit, lanes.enter(node, lane)).await?;
    let address = shard
        .view()
        .image
        .brokers
        .get(&node)?
        .peer_address
        .clone()?;
    let (shard, purpose) = (shard.clone(), Purpose::Transactions { shard: shard.id.0 });
    let connect = || async move { shard.dial(node, purpose).await.or(Err(RpcError::Unsent)) };
    pool.call(&address, body.into(), limit, connect).await.ok()
}

/// Serves `caller` for as long as it is the registered process of its node.
pub(crate) async fn serve_link(shard: Rc<Shard>, link: Box<dyn Link>, caller: Handshake) {
    let answer = |body: Bytes| {
        let (shard, view) = (shard.clone(), shard.view());
        let registered = view.image.brokers.get(&caller.node());
        let body = registered
            .filter(|it| caller.is_from(it))
            .map(|_| body.into());
        async move { serve(shard, body?).await }
    };
    serve_calls(link, shard.timing(), answer).await;
}

/// `None` if it cannot be read, or takes so long that the caller would give up on the connection.
pub(crate) async fn serve(shard: Rc<Shard>, body: Vec<u8>) -> Option<Vec<u8>> {
    let request = TxnRpc::get(&mut &body[..]).ok()?;
    let run = async {
        match request {
            TxnRpc::Share(call) => shard.serve_share_call(call).await,
            TxnRpc::Capture(step) => shard.capture(step).await.encoded(),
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
