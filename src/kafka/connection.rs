//! A client's connection from its first byte to its last: admission, and moves between shards.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::context::Context;
use super::frames::{Frames, Opening};
use super::pipeline::converse;
use super::{Fault, ServeText};
use crate::auth::{Caller, Demand, Rank};
use crate::config::Listener;
use crate::io::{Socket, now, race, sleep, spawn};
use crate::metrics::{self, Counter};
use crate::shard::{AddressPlace, ShardId, Ticket};

/// For TLS and SASL together.
const ADMISSION_MAX: Duration = Duration::from_secs(10);

pub(super) struct Visit {
    pub(super) peer: SocketAddr,
    pub(super) door: Arc<Listener>,
    pub(super) _place: AddressPlace,
}

/// A connection between two requests.
struct Pause {
    socket: Socket,
    caller: Caller,
    unread: Bytes,
}

/// Ends at `deadline`, unless the client has been admitted by then.
pub(super) async fn too_late<T>(
    deadline: Instant,
    is_admitted: impl Fn() -> bool,
) -> Result<T, Fault> {
    if !is_admitted() {
        sleep(deadline.saturating_duration_since(now())).await;
    }
    if is_admitted() {
        std::future::pending::<()>().await;
    }
    Err(Fault::Login("it took too long over TLS or SASL"))
}

impl Visit {
    pub(super) async fn begin(self, ticket: Ticket, stream: TcpStream, serve_text: ServeText) {
        let deadline = now() + ADMISSION_MAX.min(ticket.shard.settings().connection_stall_max);
        match self.admit(&ticket, stream, deadline, serve_text).await {
            Ok(Some(pause)) => spawn(self.go_on(ticket, pause, deadline)),
            Ok(None) => {}
            Err(fault) => self.report(fault),
        }
    }

    /// `None` if the connection has ended without a Kafka request.
    async fn admit(
        &self,
        ticket: &Ticket,
        stream: TcpStream,
        deadline: Instant,
        serve_text: ServeText,
    ) -> Result<Option<Pause>, Fault> {
        let (shard, security) = (&ticket.shard, self.door.security);
        let mut socket = Socket::new(stream)?;
        if security.tls {
            let demand = match shard.settings().needs_client_cert || !security.sasl {
                true => Demand::Required,
                false => Demand::Optional,
            };
            let secure = async { Ok(shard.node.authority.secure(&mut socket, demand).await?) };
            race(secure, too_late(deadline, || false)).await?;
        }
        let caller = match security.sasl {
            true => Caller::anonymous(self.peer.ip(), Rank::Stranger),
            false => shard.node.authority.visitor(&socket, self.peer.ip()),
        };
        let is_stranger = caller.rank == Rank::Stranger;
        let mut frames = Frames::new(shard, &socket, Bytes::new());
        frames.is_from_stranger = is_stranger;
        let stop = async {
            ticket.stopping().await;
            Ok(Opening::Nothing)
        };
        let opening = race(
            stop,
            race(frames.opening(), too_late(deadline, || !is_stranger)),
        )
        .await?;
        let unread = frames.into_unread();
        match opening {
            Opening::Nothing => {}
            Opening::Text => serve_text(ticket, &socket, Rc::new(caller), unread).await?,
            Opening::Frame => {
                return Ok(Some(Pause {
                    socket,
                    caller,
                    unread,
                }));
            }
        }
        Ok(None)
    }

    async fn go_on(self, ticket: Ticket, pause: Pause, deadline: Instant) {
        let Pause {
            socket,
            caller,
            unread,
        } = pause;
        let way_in = (&socket, self.door.name.as_deref());
        let context = Context::new(&ticket.shard, Rc::new(caller), Some(way_in), Some(&ticket));
        let mut frames = Frames::new(&ticket.shard, &socket, unread);
        let outcome = converse(&context, (&ticket, &socket), &mut frames, deadline).await;
        let (caller, unread) = (Caller::clone(&context.caller()), frames.into_unread());
        drop(context);
        match outcome {
            Ok(Some(to)) => {
                Box::pin(self.move_to(
                    to,
                    ticket,
                    Pause {
                        socket,
                        caller,
                        unread,
                    },
                ))
                .await
            }
            Ok(None) => {}
            Err(fault) => self.report(fault),
        }
    }

    async fn move_to(self, to: ShardId, ticket: Ticket, pause: Pause) {
        let Pause {
            socket,
            caller,
            unread,
        } = pause;
        let attach = socket.detach();
        let arrive = move |ticket| match attach() {
            Ok(socket) => self.resume(
                ticket,
                Pause {
                    socket,
                    caller,
                    unread,
                },
            ),
            Err(error) => self.report(error.into()),
        };
        ticket.exchange(to, arrive).await;
    }

    fn resume(self, ticket: Ticket, pause: Pause) {
        metrics::add(Counter::ConnectionsMoved, 1);
        spawn(self.go_on(ticket, pause, now()));
    }

    fn report(&self, fault: Fault) {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        let peer = self.peer;
        match fault {
            Fault::Socket(error)
                if matches!(error.kind(), ConnectionReset | BrokenPipe | UnexpectedEof) =>
            {
                tracing::debug!(%peer, %error, "the client went away");
            }
            fault => {
                tracing::warn!(%peer, "closing connection: {fault}");
                metrics::add(Counter::ConnectionsClosedOnError, 1);
            }
        }
    }
}
