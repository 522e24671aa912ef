//! The Kafka protocol: the listener, connections, and one handler for each API.

mod api;
pub(crate) mod audit;
mod authorizer;
mod buffers;
mod connection;
mod context;
mod dispatch;
mod frames;
pub(crate) mod local;
mod oversized;
mod pipeline;
mod reply;
mod sasl;
mod share_session;
mod throttle;
mod topic_ids;

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use self::connection::Connection;
pub(crate) use self::dispatch::decode_any;
use crate::auth::Principal;
use crate::config;
use crate::io::{Listener, Socket, now, race, sleep, spawn, yield_now};
use crate::metrics::{self, Counter};
use crate::shard::{ConnectionSlot, Shard};
use crate::wire::{DecodeError, ErrorCode};
pub(crate) use authorizer::Access;

/// Running out of descriptors passes as connections close.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

const WARNING_INTERVAL: Duration = Duration::from_secs(1);

/// Why the broker ends a connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Socket(#[from] io::Error),
    #[error("a frame claims {claimed} bytes, and the limit is {limit}{hint}")]
    FrameSize {
        claimed: i32,
        limit: usize,
        hint: &'static str,
    },
    #[error(
        "a Produce request is over socket.request.max.bytes, with too many partitions to answer"
    )]
    Oversized,
    #[error("the client closed the connection in the middle of a request")]
    CutShort,
    #[error("the rest of a request did not arrive (connections.max.stall.ms)")]
    Stalled,
    #[error("{0}")]
    Login(&'static str),
    #[error("its address is over its connection_creation_rate")]
    ConnectionRate,
    #[error("malformed {api} request: {cause}")]
    Malformed {
        api: &'static str,
        cause: DecodeError,
    },
    #[error("API key {key} version {version} is not supported")]
    Unsupported { key: i16, version: i16 },
    /// The only way to tell a producer that reads no replies.
    #[error("a Produce request with acks=0 failed: {0}")]
    Unacknowledged(ErrorCode),
}

/// Serves a connection that began with these bytes of text.
pub(crate) type ServeText = for<'a> fn(
    &'a ConnectionSlot,
    &'a Socket,
    Rc<Principal>,
    Bytes,
) -> LocalBoxFuture<'a, io::Result<()>>;

/// Has every shard accept connections on the listener's port, until the broker stops.
pub(crate) async fn listen_on_all_shards(
    shard: &Rc<Shard>,
    first: TcpListener,
    config: Arc<config::Listener>,
    serve_text: ServeText,
) -> io::Result<()> {
    let others = shard
        .node
        .shard_ids()
        .skip(1)
        .map(|_| Listener::bind_beside(&first));
    let others: Vec<_> = others.collect::<io::Result<_>>()?;
    for (id, socket) in shard
        .node
        .shard_ids()
        .zip([first].into_iter().chain(others))
    {
        let config = config.clone();
        let start = async move |shard: Rc<Shard>| {
            let listener = Listener::new(socket)?;
            spawn(async move {
                race(
                    shard.connections.until_draining(),
                    listen(&shard, listener, config, serve_text),
                )
                .await;
            });
            io::Result::Ok(())
        };
        shard.mesh.ask(id, 0, start).await?;
    }
    Ok(())
}

/// Accepts connections for ever, and passes each to the shard that has the fewest.
async fn listen(
    shard: &Rc<Shard>,
    listener: Listener,
    listener_config: Arc<config::Listener>,
    serve_text: ServeText,
) {
    let settings = shard.settings();
    if let Err(error) =
        listener.set_buffers(settings.socket_send_bytes, settings.socket_receive_bytes)
    {
        tracing::warn!(%error, "cannot size the socket buffers");
    }
    let mut next_warning = now();
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                metrics::add(Counter::ConnectionsAccepted, 1);
                let pause = shard.pace_connections();
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                let listener_config = listener_config.clone();
                let full = match shard.admit_address(peer.ip()) {
                    Some(place) => {
                        let connection = Connection {
                            peer,
                            listener_config,
                            _place: place,
                        };
                        let serve = move |slot| spawn(connection.begin(slot, stream, serve_text));
                        (!shard.place_connection(serve).await).then(|| shard.connections_max())
                    }
                    None => Some((
                        shard.connection_limits().for_address(peer.ip()),
                        "from its address (max.connections.per.ip, or its overrides)",
                    )),
                };
                if let Some((limit, which)) = full {
                    // Clients reconnect at once, and would flood the log.
                    if now() >= next_warning {
                        next_warning = now() + WARNING_INTERVAL;
                        tracing::warn!(%peer, "closing connection: {limit} are open {which}");
                    }
                    metrics::add(Counter::ConnectionsClosedOnError, 1);
                }
                yield_now().await;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY_PAUSE).await;
            }
        }
    }
}
