//! The cluster port: greets other nodes, and passes each connection to whoever serves its purpose.

use std::io::{self, ErrorKind};
use std::rc::Rc;

use super::{ConnectionSlot, Shard, ShardId};
use crate::controller::peer::{DialError, Handshake, Peers, Purpose, dial};
use crate::io::{Acceptor, Budget, Io, Link, sleep, spawn, timeout};
use crate::metadata::Image;
use crate::metrics::{self, Counter};
#[cfg(test)]
use crate::planted::{Bug, is_planted};

/// Connections that have yet to greet. Further ones wait in the kernel's backlog.
const HANDSHAKES_AT_ONCE: usize = 256;

/// Serves a connection on which another node forwards a client's requests.
pub(crate) type ServeForwarded = fn(ConnectionSlot, Box<dyn Link>);

impl Shard {
    pub(crate) async fn dial(
        &self,
        node: i32,
        purpose: Purpose,
    ) -> Result<Box<dyn Link>, DialError> {
        let image = self.view().image.clone();
        let (own, other) = (self.node.registration.get(), image.brokers.get(&node));
        let (own, other) = own.zip(other).ok_or(DialError::OtherCluster)?;
        let handshake = Handshake {
            cluster: self.node.cluster_id.get().copied(),
            member: own.member(),
            purpose,
            incarnation_id: Some(own.incarnation_id),
            directory: None,
            rejection: None,
        };
        let (address, version) = (
            other.peer_address.clone().unwrap_or_default(),
            image.metadata_version,
        );
        let (link, answer) =
            dial(&*self.host, &address, (&handshake, version), self.timing()).await?;
        answer
            .is_from(other)
            .then_some(link)
            .ok_or(DialError::OtherCluster)
    }

    /// The caller may have heard of its registration a moment before this node.
    async fn is_registered(&self, caller: &Handshake) -> bool {
        #[cfg(test)]
        if is_planted(Bug::ObeyAnyIncarnation) {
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
            self.timing().round_trip_max(),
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
        let turns = Budget::new(HANDSHAKES_AT_ONCE);
        loop {
            let turn = turns.take(1).await;
            match acceptor.accept_link().await {
                Ok(opening) => {
                    let (shard, peers) = (self.clone(), peers.clone());
                    spawn(async move {
                        if let Err(error) = shard.admit_peer(&peers, opening, serve).await {
                            shard.note_turned_away(&error);
                        }
                        drop(turn);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection from another node");
                    sleep(self.timing().tick()).await;
                }
            }
        }
    }

    /// The caller logs why, and tries again many times a second.
    fn note_turned_away(&self, error: &io::Error) {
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
        let link = (timeout(self.timing().timeout, opening).await).ok_or(ErrorKind::TimedOut)??;
        let Some(other) = peers.accept(&*link).await? else {
            return Ok(());
        };
        match other.purpose {
            Purpose::Introduction { .. } => {}
            Purpose::Calls { .. } => {
                // Raft starts only once the node has heard from the others.
                if let Some(member) = self.member.get().cloned() {
                    let shard = self.clone();
                    spawn(member.serve((link, other), move |body| shard.clone().run_txn_rpc(body)));
                }
            }
            _ if !self.is_registered(&other).await => {}
            // Until it serves, it would say that topics are missing.
            Purpose::Forwarding if self.node.phase() == super::Phase::Starting => {}
            Purpose::Forwarding => {
                let link = link.detach();
                let adopt = move |slot| match link() {
                    Ok(link) => serve(slot, link),
                    Err(error) => tracing::warn!(%error, "cannot use a connection from a gateway"),
                };
                if !self.place_connection(adopt).await {
                    tracing::warn!("closing a connection from a gateway (max.connections)");
                    metrics::add(Counter::ConnectionsClosedOnError, 1);
                }
            }
            Purpose::Replication { shard } => {
                // Nodes with as many shards place partitions alike, and then no order crosses the mesh.
                let (to, link) = (
                    ShardId(shard % self.node.shards.len() as u16),
                    link.detach(),
                );
                let adopt = |holder: &Rc<Self>| match link() {
                    Ok(link) => spawn(holder.clone().receive_replication(link)),
                    Err(error) => tracing::warn!(%error, "cannot use a connection from leaders"),
                };
                self.tell(to, 0, adopt).await;
            }
        }
        Ok(())
    }
}
