//! The cluster port: greets other nodes, and passes each connection to whoever serves its purpose.

use std::io::{self, ErrorKind};
use std::rc::Rc;

use super::{Shard, ShardId, Ticket};
use crate::cluster::peer::{DialError, Greeting, Purpose, dial, greet};
use crate::io::{Acceptor, Budget, Io, Link, sleep, spawn, timeout};
use crate::metrics::{self, Counter};

/// Connections that have yet to greet. Further ones wait in the kernel's backlog.
const GREETINGS_AT_ONCE: usize = 256;

/// Serves a connection on which another node forwards a client's requests.
pub(crate) type ServeForwarded = fn(Ticket, Box<dyn Link>);

impl Shard {
    pub(crate) async fn dial(
        &self,
        node: i32,
        purpose: Purpose,
    ) -> Result<Box<dyn Link>, DialError> {
        let broker = |node| self.view().image.brokers.get(&node).cloned();
        let (own, other) =
            (broker(self.around.node).zip(broker(node))).ok_or(DialError::Stranger)?;
        let greeting = Greeting {
            cluster: self.node.cluster_id.get().copied(),
            member: own.member(),
            purpose,
        };
        let address = other.peer_address.clone().unwrap_or_default();
        let (link, answer) = dial(&*self.host, &address, &greeting, self.timing()).await?;
        (answer.member == other.member())
            .then_some(link)
            .ok_or(DialError::Stranger)
    }

    pub(super) async fn accept_peers(
        self: Rc<Self>,
        (acceptor, serve): (Box<dyn Acceptor>, ServeForwarded),
    ) {
        let turns = Budget::new(GREETINGS_AT_ONCE);
        loop {
            let turn = turns.take(1).await;
            match acceptor.accept_link().await {
                Ok(opening) => {
                    let shard = self.clone();
                    spawn(async move {
                        if let Err(error) = shard.admit_peer(opening, serve).await {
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
        opening: Io<Box<dyn Link>>,
        serve: ServeForwarded,
    ) -> io::Result<()> {
        let link = (timeout(self.timing().timeout, opening).await).ok_or(ErrorKind::TimedOut)??;
        let own = self.member().greeting();
        let other = greet(&*link, &own, self.timing()).await?;
        match other.purpose {
            _ if !own.admits(&other) => self.member().note_stranger(other),
            Purpose::Introduction { .. } => {}
            Purpose::Calls { .. } => {
                let shard = self.clone();
                spawn(
                    (self.member().clone()).serve(link, move |body| shard.clone().run_errand(body)),
                );
            }
            // Until it serves, it would say that topics are missing.
            Purpose::Forwarding if self.node.phase() == super::Phase::Starting => {}
            Purpose::Forwarding => {
                let link = link.detach();
                let adopt = move |ticket| match link() {
                    Ok(link) => serve(ticket, link),
                    Err(error) => tracing::warn!(%error, "cannot use a connection from a gateway"),
                };
                if !self.place_connection(adopt).await {
                    tracing::warn!("closing a connection from a gateway (max.connections)");
                    metrics::add(Counter::ConnectionsClosedOnError, 1);
                }
            }
            Purpose::Replication { shard } => {
                // Nodes with as many shards place partitions alike, and then no order crosses the mesh.
                let (to, link) = (ShardId(shard % self.node.peers.len() as u16), link.detach());
                let adopt = |holder: &Rc<Self>| match link() {
                    Ok(link) => spawn(holder.clone().take_orders(link)),
                    Err(error) => tracing::warn!(%error, "cannot use a connection from leaders"),
                };
                self.tell(to, 0, adopt).await;
            }
        }
        Ok(())
    }
}
