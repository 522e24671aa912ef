//! A client's connection from its first byte to its last: admission, and moves between shards.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tracing::Instrument;
use tracing::field::Empty;

use super::context::{Context, Session};
use super::frames::{Frames, Opening};
use super::pipeline::serve;
use super::{Fault, ServeText};
use crate::auth::{AccessLevel, ClientAuth, Principal};
use crate::config::Listener;
use crate::io::{Socket, now, race, sleep, spawn};
use crate::metrics::{self, Counter};
use crate::shard::{AddressPermit, ConnectionSlot, ShardId};

/// For TLS and SASL together.
const ADMISSION_MAX: Duration = Duration::from_secs(10);

/// As in Kafka.
const CONNECTION_DELAY_MAX: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    pub(super) peer: SocketAddr,
    pub(super) listener_config: Arc<Listener>,
    pub(super) _place: AddressPermit,
}

/// A connection between two requests.
struct IdleConnection {
    socket: Socket,
    principal: Principal,
    session: Session,
    unread: Bytes,
}

/// Ends at `deadline`, unless the client has been admitted by then.
pub(super) async fn login_timeout<T>(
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

impl Connection {
    pub(super) async fn begin(
        self,
        slot: ConnectionSlot,
        stream: TcpStream,
        serve_text: ServeText,
    ) {
        let deadline = now() + ADMISSION_MAX.min(slot.shard.settings().connection_stall_max);
        match self.admit(&slot, stream, deadline, serve_text).await {
            Ok(Some(idle)) => spawn(self.serve_requests(slot, idle, deadline)),
            Ok(None) => {}
            Err(fault) => self.report(fault),
        }
    }

    /// Delays or refuses a connection whose address is over its quota.
    async fn pace(&self, slot: &ConnectionSlot) -> Result<(), Fault> {
        let (authenticator, security) = (
            &slot.shard.node.authenticator,
            slot.shard.view().image.security.clone(),
        );
        let Some(meter) = authenticator.connection_meter(&security, self.peer.ip()) else {
            return Ok(());
        };
        let pause = meter.charge(1, now());
        if pause > CONNECTION_DELAY_MAX {
            meter.refund(1);
            return Err(Fault::ConnectionRate);
        }
        sleep(pause).await;
        Ok(())
    }

    /// `None` if the connection has ended without a Kafka request.
    async fn admit(
        &self,
        slot: &ConnectionSlot,
        stream: TcpStream,
        deadline: Instant,
        serve_text: ServeText,
    ) -> Result<Option<IdleConnection>, Fault> {
        let (shard, security) = (&slot.shard, self.listener_config.security);
        self.pace(slot).await?;
        let mut socket = Socket::new(stream)?;
        if security.tls {
            let client_auth = match shard.settings().needs_client_cert || !security.sasl {
                true => ClientAuth::Required,
                false => ClientAuth::Optional,
            };
            let secure = async {
                Ok(shard
                    .node
                    .authenticator
                    .secure(&mut socket, client_auth)
                    .await?)
            };
            race(secure, login_timeout(deadline, || false)).await?;
        }
        let principal = match security.sasl {
            true => Principal::anonymous(self.peer.ip(), AccessLevel::Unauthenticated),
            false => shard
                .node
                .authenticator
                .principal_without_sasl(&socket, self.peer.ip())?,
        };
        let is_unauthenticated = principal.access_level == AccessLevel::Unauthenticated;
        let mut frames = Frames::new(shard, &socket, Bytes::new());
        frames.is_unauthenticated = is_unauthenticated;
        let stop = async {
            slot.stopping().await;
            Ok(Opening::Nothing)
        };
        let opening = race(
            stop,
            race(
                frames.opening(),
                login_timeout(deadline, || !is_unauthenticated),
            ),
        )
        .await?;
        let unread = frames.into_unread();
        match opening {
            Opening::Nothing => {}
            Opening::Text => serve_text(slot, &socket, Rc::new(principal), unread).await?,
            Opening::Frame => {
                return Ok(Some(IdleConnection {
                    session: Session {
                        source_port: self.peer.port(),
                        ..Session::default()
                    },
                    socket,
                    principal,
                    unread,
                }));
            }
        }
        Ok(None)
    }

    async fn serve_requests(self, slot: ConnectionSlot, idle: IdleConnection, deadline: Instant) {
        let IdleConnection {
            socket,
            principal,
            session,
            unread,
        } = idle;
        let client_socket = (&socket, self.listener_config.name.as_deref());
        let context = Context::new(
            &slot.shard,
            Rc::new(principal),
            Some(client_socket),
            Some(&slot),
        );
        context.session.replace(session);
        let mut frames = Frames::new(&slot.shard, &socket, unread);
        // At the error level, so that it shows on every line that is logged.
        let span = tracing::error_span!("connection", peer = %self.peer, client_id = Empty);
        context.span.set(Some(span.clone()));
        let outcome = serve(&context, (&slot, &socket), &mut frames, deadline)
            .instrument(span)
            .await;
        let (principal, unread) = (Principal::clone(&context.principal()), frames.into_unread());
        let mut session = context.session.take();
        drop(context);
        if !matches!(outcome, Ok(Some(_))) {
            for ended in session.share_sessions.drain(..) {
                let shard = slot.shard.clone();
                spawn(async move { ended.end(&shard).await });
            }
        }
        match outcome {
            Ok(Some(to)) => {
                Box::pin(self.move_to(
                    to,
                    slot,
                    IdleConnection {
                        socket,
                        principal,
                        session,
                        unread,
                    },
                ))
                .await
            }
            Ok(None) => {}
            Err(fault) => self.report(fault),
        }
    }

    async fn move_to(self, to: ShardId, slot: ConnectionSlot, idle: IdleConnection) {
        let IdleConnection {
            socket,
            principal,
            session,
            unread,
        } = idle;
        let attach = socket.detach();
        let arrive = move |slot| match attach() {
            Ok(socket) => self.resume(
                slot,
                IdleConnection {
                    socket,
                    principal,
                    session,
                    unread,
                },
            ),
            Err(error) => self.report(error.into()),
        };
        slot.exchange(to, arrive).await;
    }

    fn resume(self, slot: ConnectionSlot, idle: IdleConnection) {
        metrics::add(Counter::ConnectionsMoved, 1);
        spawn(self.serve_requests(slot, idle, now()));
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
