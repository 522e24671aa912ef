//! The cluster listener: shakes hands with other nodes, and passes each connection to whoever serves its purpose.

use std::io::{self, ErrorKind};
use std::rc::Rc;

use super::BrokerServer;
use crate::controller::peer::{Handshake, Peers, Purpose};
use crate::io::{Acceptor, Budget, Io, Link, sleep, spawn, timeout};
use crate::metadata::Image;
use crate::metrics::{self, Counter};
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::shard::{ConnectionSlot, Phase, Shard, ShardId, receive_replication, txn_rpc};

/// Connections that have yet to finish their handshake. Further ones wait in the kernel's backlog.
const HANDSHAKES_AT_ONCE: usize = 256;

/// Serves a connection on which another node forwards a client's requests.
pub(crate) type ServeForwarded = fn(ConnectionSlot, Box<dyn Link>);

impl BrokerServer {
    /// The caller may have heard of its registration a moment before this node.
    async fn is_registered(&self, caller: &Handshake) -> bool {
        #[cfg(test)]
        if is_planted(Bug::AcceptAnyIncarnation) {
            return true;
        }
        let Some(member) = self.member.get() else {
            return false;
        };
        let knows_it = |image: &Image| {
            image
                .brokers
                .get(&caller.node())
                .is_some_and(|it| caller.is_from(it))
        };
        (timeout(
            self.shard.timing().round_trip_max(),
            member.until_applied(knows_it),
        )
        .await)
            .is_some()
    }

    pub(super) async fn accept_peers(
        self: Rc<Self>,
        peers: Rc<Peers>,
        (acceptor, serve): (Box<dyn Acceptor>, ServeForwarded),
    ) {
        let permits = Budget::new(HANDSHAKES_AT_ONCE);
        loop {
            let permit = permits.take(1).await;
            match acceptor.accept_link().await {
                Ok(opening) => {
                    let (server, peers) = (self.clone(), peers.clone());
                    spawn(async move {
                        if let Err(error) = server.admit_peer(&peers, opening, serve).await {
                            Self::note_rejection(&error);
                        }
                        drop(permit);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection from another node");
                    sleep(self.shard.timing().tick()).await;
                }
            }
        }
    }

    /// The caller logs why, and tries again many times a second.
    fn note_rejection(error: &io::Error) {
        if matches!(
            error.kind(),
            ErrorKind::PermissionDenied | ErrorKind::InvalidData
        ) {
            metrics::add(Counter::AuthenticationFailures, 1);
        }
        tracing::debug!(%error, "closing a connection to the cluster port");
    }

    async fn admit_peer(
        self: &Rc<Self>,
        peers: &Peers,
        opening: Io<Box<dyn Link>>,
        serve: ServeForwarded,
    ) -> io::Result<()> {
        let link =
            (timeout(self.shard.timing().timeout, opening).await).ok_or(ErrorKind::TimedOut)??;
        let Some(other) = peers.accept(&*link).await? else {
            return Ok(());
        };
        match other.purpose {
            Purpose::Introduction { .. } => {}
            Purpose::Calls { .. } => {
                // Raft starts only once the node has heard from the others.
                if let Some(member) = self.member.get().cloned() {
                    let shard = self.shard.clone();
                    spawn(member.serve((link, other), move |body| {
                        txn_rpc::serve(shard.clone(), body)
                    }));
                }
            }
            _ if !self.is_registered(&other).await => {}
            // Until it serves, it would say that topics are missing.
            Purpose::Forwarding if self.shard.node.phase() == Phase::Starting => {}
            Purpose::Forwarding => {
                let link = link.detach();
                let adopt = move |slot| match link() {
                    Ok(link) => serve(slot, link),
                    Err(error) => tracing::warn!(%error, "cannot use a connection from a gateway"),
                };
                if !self.shard.place_connection(adopt).await {
                    tracing::warn!("closing a connection from a gateway (max.connections)");
                    metrics::add(Counter::ConnectionsClosedOnError, 1);
                }
            }
            // Nodes with as many shards place partitions alike, and then no request crosses the mesh.
            Purpose::Replication { shard } => {
                let serve = |holder, link| spawn(receive_replication(holder, link));
                self.pass_to_shard(shard, link, serve).await;
            }
            Purpose::Transactions { shard } => {
                let serve = |holder, link| spawn(txn_rpc::serve_link(holder, link, other));
                self.pass_to_shard(shard, link, serve).await;
            }
        }
        Ok(())
    }

    /// Calls `serve` on the counterpart of the caller's shard.
    async fn pass_to_shard(
        &self,
        callers_shard: u16,
        link: Box<dyn Link>,
        serve: impl FnOnce(Rc<Shard>, Box<dyn Link>) + Send + 'static,
    ) {
        let to = ShardId(callers_shard % self.shard.node.shards.len() as u16);
        let link = link.detach();
        let adopt = |holder: &Rc<Shard>| match link() {
            Ok(link) => serve(holder.clone(), link),
            Err(error) => tracing::warn!(%error, "cannot use a connection from another node"),
        };
        self.shard.mesh.tell(to, 0, adopt).await;
    }
}
