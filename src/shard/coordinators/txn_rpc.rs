//! What one node's shards ask of another's, for transactions. The first shards carry it.

use std::rc::Rc;

use super::markers::Target;
use crate::codec::{Codec, codec};
use crate::coordinator::txn::Enlistment;
use crate::io::{Budget, timeout};
use crate::replica::Stamp;
use crate::shard::{Shard, ShardId};
use crate::wire::ErrorCode;
use crate::wire::batch::Marker;

/// Of each kind, to one node. This leaves room on the line for Raft and heartbeats.
const ERRANDS_AT_ONCE: usize = 96;

pub(in crate::shard) enum Errand {
    /// For this transactional id. The reply is a `Result<Stamp, ErrorCode>`.
    Enlist(String, Enlistment),
    /// The reply lists the partitions that are done.
    Mark {
        marker: Marker,
        stamp: Stamp,
        targets: Vec<Target>,
    },
}

codec! {
    enum Errand { 1 => Enlist(id, asked), 2 => Mark { marker, stamp, targets } }
}

impl Shard {
    pub(in crate::shard) async fn send_errand<T: Codec + Send + 'static>(
        self: &Rc<Self>,
        node: i32,
        errand: Errand,
    ) -> Result<T, ErrorCode> {
        // An enlistment may wait for markers, so markers must never wait for one.
        let (lane, body) = (
            (node, matches!(errand, Errand::Mark { .. })),
            errand.encoded(),
        );
        let reply = self.ask(ShardId::FIRST, body.len(), async move |first| {
            let turns = (first.errand_turns.borrow_mut().entry(lane))
                .or_insert_with(|| Budget::new(ERRANDS_AT_ONCE))
                .clone();
            let limit = first.timing().timeout;
            let _turn = timeout(limit, turns.take(1)).await?;
            first.member().call_shards(node, body, limit).await
        });
        reply.await.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }

    /// `None` if it cannot be read, or takes so long that the caller would take the line for dead.
    pub(in crate::shard) async fn run_errand(self: Rc<Self>, body: Vec<u8>) -> Option<Vec<u8>> {
        let errand = Errand::get(&mut &body[..]).ok()?;
        let run = async {
            match errand {
                Errand::Enlist(id, asked) => self.enlist(&id, asked).await.encoded(),
                Errand::Mark {
                    marker,
                    stamp,
                    targets,
                } => self.take_markers(marker, stamp, targets).await.encoded(),
            }
        };
        timeout(self.timing().timeout / 2, run).await
    }
}
