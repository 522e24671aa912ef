//! What a handler knows of the connection that its request came on.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Instant;

use tracing::Span;

use super::authorizer::Access;
use super::sasl::Login;
use super::share_session::ShareSession;
use super::throttle::Throttle;
use crate::auth::sasl::Mechanism;
use crate::auth::{AccessLevel, Principal};
use crate::coordinator::group::Client;
use crate::io::{Permit, Socket, race};
use crate::metadata::Broker;
use crate::metrics::traffic::{Traffic, shortened};
use crate::shard::{ConnectionSlot, Shard, ShardId, View};
use crate::wire::Uuid;

/// How much of a client id is kept, to show with the members of groups.
const CLIENT_ID_BYTES_MAX: usize = 1024;
const LOGGED_CLIENT_ID_BYTES_MAX: usize = 128;

/// What a connection takes along when it moves to another shard, beside its principal.
#[derive(Default)]
pub(super) struct Session {
    pub(super) source_port: u16,
    pub(super) software_name: String,
    pub(super) software_version: String,
    /// From its first SASL handshake on.
    pub(super) mechanism: Option<Mechanism>,
    /// When the client must have authenticated again (KIP-368).
    pub(super) expires: Option<Instant>,
    pub(super) share_sessions: Vec<ShareSession>,
}

pub(super) struct Context<'a> {
    pub(super) shard: &'a Rc<Shard>,
    /// A request that came by HTTP or text has no socket, and a slot only if it was forwarded.
    socket: Option<&'a Socket>,
    pub(super) slot: Option<&'a ConnectionSlot>,
    /// `None` is the node's first.
    listener: Option<&'a str>,
    pub(super) principal: RefCell<Rc<Principal>>,
    pub(super) login: RefCell<Login>,
    pub(super) session: RefCell<Session>,
    pub(super) throttle: RefCell<Throttle>,
    /// Of the request being handled.
    pub(super) client_id: RefCell<String>,
    /// Covers the request being handled.
    pub(super) request_memory: Cell<Option<Permit>>,
    /// The connection's, until it has been given the client id.
    pub(super) span: Cell<Option<Span>>,
    /// The counts of this user and client id. It is cleared when either changes.
    pub(super) traffic: RefCell<Option<Rc<Cell<Traffic>>>>,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        shard: &'a Rc<Shard>,
        principal: Rc<Principal>,
        client_socket: Option<(&'a Socket, Option<&'a str>)>,
        slot: Option<&'a ConnectionSlot>,
    ) -> Self {
        Self {
            shard,
            socket: client_socket.map(|(socket, _)| socket),
            slot,
            listener: client_socket.and_then(|(_, listener)| listener),
            login: RefCell::new(match principal.access_level {
                AccessLevel::Unauthenticated => Login::Due,
                _ => Login::Done,
            }),
            principal: RefCell::new(principal),
            session: RefCell::default(),
            throttle: RefCell::default(),
            client_id: RefCell::default(),
            request_memory: Cell::new(None),
            span: Cell::new(None),
            traffic: RefCell::default(),
        }
    }

    /// Waits until the client has gone or the broker stops.
    pub(super) async fn cut_short(&self) {
        match (self.socket, self.slot) {
            (Some(socket), Some(slot)) => race(socket.ended(), slot.stopping()).await,
            (None, Some(slot)) => slot.stopping().await,
            _ => std::future::pending().await,
        }
    }

    /// Moves the request out of the memory that new requests need, so that it may wait
    /// for as long as it likes. False if there is no room for that.
    pub(super) fn park(&self) -> bool {
        let held = self.request_memory.take();
        let (parked, bytes) = (
            &self.shard.memory.parked,
            held.as_ref().map_or(0, Permit::amount),
        );
        let moved = parked
            .try_take(bytes)
            .filter(|permit| permit.amount() == bytes);
        let is_parked = moved.is_some();
        self.request_memory.set(moved.or(held));
        is_parked
    }

    pub(super) fn has_socket(&self) -> bool {
        self.socket.is_some()
    }

    pub(super) fn note_request_for(&self, owner: ShardId) {
        self.slot.inspect(|slot| slot.note_request_for(owner));
    }

    /// Adds to the counts of the client, and of its connection.
    pub(super) fn count(&self, more: Traffic) {
        let (mut known, slot) = (
            self.traffic.borrow_mut(),
            self.slot.filter(|_| self.socket.is_some()),
        );
        let shared = known.get_or_insert_with(|| {
            let (principal, client_id, session) = (
                self.principal.borrow(),
                self.client_id.borrow(),
                self.session.borrow(),
            );
            if let Some(mut info) = slot.map(ConnectionSlot::info) {
                info.address = SocketAddr::new(principal.address, session.source_port).to_string();
                (info.user, info.client_id) = (shortened(&principal.user), shortened(&client_id));
                info.software = format!("{} {}", session.software_name, session.software_version)
                    .trim()
                    .to_owned();
            }
            self.shard.traffic().of_client(&principal.user, &client_id)
        });
        shared.update(|it| it + more);
        slot.inspect(|it| it.info().traffic += more);
    }

    /// Counts an error of Produce or Fetch for its partition, if that exists. An `id` of zero is none.
    pub(super) fn count_partition_error(&self, (name, id, index): (&str, Uuid, i32)) {
        let view = self.shard.view();
        if let Ok(found) = view.with_id(id).or_else(|_| view.named(name))
            && found.topic.has_partition(index)
        {
            self.shard.traffic().add(
                found.topic.id,
                index,
                Traffic {
                    errors: 1,
                    ..Traffic::default()
                },
            );
        }
    }

    pub(super) fn request_bytes(&self) -> usize {
        let held = self.request_memory.take();
        let bytes = held.as_ref().map_or(0, Permit::amount);
        self.request_memory.set(held);
        bytes
    }

    pub(super) fn principal(&self) -> Rc<Principal> {
        self.principal.borrow().clone()
    }

    pub(super) fn access<'b>(&'b self, view: &'b View, principal: &'b Principal) -> Access<'b> {
        Access {
            shard: self.shard,
            view,
            principal,
        }
    }

    pub(super) fn client(&self) -> Client {
        let principal = self.principal.borrow();
        Client {
            id: self.client_id.borrow().clone(),
            // Kafka's tools show it as Java writes it.
            host: format!("/{}", principal.address),
            restricted_user: (principal.access_level != AccessLevel::Unrestricted)
                .then(|| principal.user.clone()),
        }
    }

    /// Copies it, so that nothing but the request's own fields keeps its frame.
    pub(super) fn note_client_id(&self, id: &[u8]) {
        let known = &mut *self.client_id.borrow_mut();
        if known.as_bytes() != id {
            self.traffic.take();
            let id = String::from_utf8_lossy(id);
            // Only once, since each record makes the span longer.
            if let Some(span) = self.span.take() {
                span.record(
                    "client_id",
                    &id[..id.floor_char_boundary(LOGGED_CLIENT_ID_BYTES_MAX)],
                );
            }
            id[..id.floor_char_boundary(CLIENT_ID_BYTES_MAX)].clone_into(known);
        }
    }

    /// The host and port at which this client reaches a broker, if that has its listener. One that
    /// listens on every address is reached at the one that this client used.
    pub(super) fn endpoint(&self, broker: &Broker) -> Option<(String, i32)> {
        let address = broker.address_on(self.listener)?;
        let is_own = address.is_wildcard() && broker.id == self.shard.settings().node_id;
        let own = (self.socket.filter(|_| is_own)).and_then(|socket| socket.local_address().ok());
        let host = own.map_or_else(
            || broker.reachable_at(address).host,
            |it| it.ip().to_canonical().to_string(),
        );
        Some((host, address.port.into()))
    }
}
