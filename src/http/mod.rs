//! The HTTP door: records, topics and groups as JSON, the console, health probes and metrics.

mod connection;
mod console;
mod groups;
mod guard;
mod login;
mod monitoring;
mod record;
mod records;
mod reply;
mod request;
mod routes;
mod topics;
mod transport;

use std::rc::Rc;
use std::time::Duration;

use crate::io::{Budget, Listener, sleep, spawn};
use crate::shard::{Shard, ShardId};

/// Over all shards.
const CONNECTIONS_MAX: usize = 256;
/// Beyond those, for one probe or scrape each. Further ones wait in the kernel's backlog.
const SPARE_CONNECTIONS_MAX: usize = 32;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Accepts connections for ever, and deals them out to the shards in turn.
pub(crate) async fn listen(shard: Rc<Shard>, listener: Listener) {
    let places = Budget::new(CONNECTIONS_MAX + SPARE_CONNECTIONS_MAX);
    let full_places = Budget::new(CONNECTIONS_MAX);
    for to in (0..shard.node.shards.len() as u16).map(ShardId).cycle() {
        let place = places.take(1).await;
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                sleep(ACCEPT_RETRY_PAUSE).await;
                continue;
            }
        };
        let Some(of_address) = shard.admit_address(peer.ip()) else {
            tracing::warn!(%peer, "closing an HTTP connection (max.connections.per.ip)");
            continue;
        };
        let (shard, full_place) = (shard.clone(), full_places.try_take(1));
        let is_spare = full_place.is_none();
        spawn(async move {
            (shard.mesh.ask(to, 0, async move |holder: Rc<Shard>| {
                connection::serve(holder, stream, peer.ip(), is_spare).await
            }))
            .await;
            drop((place, full_place, of_address));
        });
    }
}
