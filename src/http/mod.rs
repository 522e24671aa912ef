//! The HTTP API: records, topics and groups as JSON, the console, health probes and metrics.

mod changes;
mod cluster;
mod connection;
mod console;
mod groups;
mod login;
mod monitoring;
mod origin;
mod record;
mod records;
mod reply;
mod request;
mod routes;
mod search;
mod topics;
mod traffic;
mod transport;

use std::rc::Rc;
use std::time::Duration;

use crate::io::{Budget, Listener, sleep, spawn};
use crate::shard::{Shard, ShardId};

/// The limit for all shards together.
const CONNECTIONS_MAX: usize = 256;
/// Extra connections, for one probe or scrape each. Further ones wait in the kernel's backlog.
const OVERFLOW_CONNECTIONS_MAX: usize = 32;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Accepts connections for ever, and assigns them to the shards round-robin.
pub(crate) async fn listen(shard: Rc<Shard>, listener: Listener) {
    let slots = Budget::new(CONNECTIONS_MAX + OVERFLOW_CONNECTIONS_MAX);
    let regular_slots = Budget::new(CONNECTIONS_MAX);
    for to in (0..shard.node.shards.len() as u16).map(ShardId).cycle() {
        let slot = slots.take(1).await;
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                sleep(ACCEPT_RETRY_PAUSE).await;
                continue;
            }
        };
        let Some(address_slot) = shard.admit_address(peer.ip()) else {
            tracing::warn!(%peer, "closing an HTTP connection (max.connections.per.ip)");
            continue;
        };
        let (shard, regular_slot) = (shard.clone(), regular_slots.try_take(1));
        let is_overflow = regular_slot.is_none();
        spawn(async move {
            (shard.mesh.ask(to, 0, async move |target: Rc<Shard>| {
                connection::serve(target, stream, peer.ip(), is_overflow).await
            }))
            .await;
            drop((slot, regular_slot, address_slot));
        });
    }
}
