//! This node's membership of the cluster: its copy of the metadata, and its client of the
//! controller.

mod admin;
mod discovery;
mod heartbeat;
mod published;

pub(crate) use heartbeat::LocalShards;

use std::cell::{Cell, OnceCell, RefCell};

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::Either;

use self::published::Published;
use super::active::Controller;
use super::peer::{Handshake, Peers};
use super::protocol::{Declined, Heartbeat, Request};
use super::raft::{self, Applied, node_of};
use crate::codec::Codec;
use crate::config::{Settings, Timing};
use crate::io::{Budget, Event, Link, now, race, timeout};
use crate::log::superblock::SuperblockFile;
use crate::metadata::{Broker, BrokerState, Image};
use crate::rpc::{Lanes, serve_calls};
use crate::wire::BrokerId;

/// Leaves room on the connection to the controller for heartbeats and for Raft.
const ADMIN_CALLS_AT_ONCE: usize = 16;

pub(crate) struct ClusterMember {
    pub(super) settings: Arc<Settings>,
    pub(super) timing: Timing,
    pub(super) controller: Rc<Controller>,
    /// This broker's registration, except for its cluster address, which [`Peers`] has.
    pub(super) broker: Broker,
    /// The contents of the next heartbeat.
    pub(super) status: RefCell<Heartbeat>,
    published: RefCell<Published>,
    pub(super) is_woken: Cell<bool>,
    /// Fires when `status` changes, a heartbeat ends, or the node fails.
    pub(super) changed: Event,
    pub(super) last_contact: Cell<Instant>,
    pub(super) admin_permits: Rc<Budget>,
    /// By node and lane.
    lanes: Lanes,
    failure: OnceCell<String>,
}

impl ClusterMember {
    /// Starts Raft, once [`Peers::find_cluster`] has returned.
    pub(crate) async fn start(peers: Rc<Peers>, mut broker: Broker) -> io::Result<Rc<Self>> {
        (broker.directory_id, broker.incarnation_id) =
            (peers.file.identity().directory_id, peers.incarnation_id);
        let (id, timing, settings) = (peers.member(), peers.timing, peers.settings.clone());
        let applied = Applied::new(peers.file.clone());
        peers.admission.applied.get_or_init(|| applied.clone());
        let raft = raft::start(id, timing, applied.clone(), peers.clone()).await?;
        let controller = Controller::new(settings.clone(), raft, applied, peers);
        controller.start();
        let member = Rc::new(Self {
            settings,
            timing,
            controller,
            broker,
            status: RefCell::default(),
            published: RefCell::default(),
            is_woken: Cell::new(false),
            changed: Event::default(),
            last_contact: Cell::new(now()),
            lanes: Lanes::default(),
            admin_permits: Budget::new(ADMIN_CALLS_AT_ONCE),
            failure: OnceCell::new(),
        });
        member.start_first_election().await?;
        Ok(member)
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.controller.applied.image()
    }

    pub(crate) fn superblock(&self) -> &SuperblockFile {
        &self.controller.applied.file.superblock
    }

    /// This broker's current registration.
    pub(crate) fn registration(&self) -> Broker {
        Broker {
            broker_epoch: self.status.borrow().broker_epoch,
            ..self.broker.clone()
        }
    }

    pub(crate) async fn image_from(&self, version: u64) -> Arc<Image> {
        let changed = &self.controller.applied.changed;
        changed.until(|| self.image().version >= version).await;
        self.image()
    }

    /// The node that leads the quorum, as far as this one knows.
    pub(crate) fn controller_id(&self) -> Option<BrokerId> {
        (self.controller).with_metrics(|metrics| metrics.current_leader.map(node_of))
    }

    pub(crate) fn has_controller(&self) -> bool {
        now() < self.last_contact.get() + self.timing.timeout
    }

    pub(crate) fn is_active_controller(&self) -> bool {
        self.controller.is_active()
    }

    pub(crate) async fn until_controller_is_not(&self, known: Option<BrokerId>) {
        let changed = &self.controller.raft_changed;
        changed.until(|| self.controller_id() != known).await;
    }

    /// Makes the node stop, with `reason` as its error.
    pub(crate) fn fail(&self, reason: String) {
        self.failure.get_or_init(|| reason);
        self.changed.notify();
    }

    pub(crate) async fn until_failed(&self) -> io::Error {
        let stopped = async {
            // A single node can keep serving with the metadata that it has.
            let is_open = || {
                self.is_serving() && self.image().state_of(self.broker.id) == BrokerState::Active
            };
            let must_stop = || {
                (self.controller).with_metrics(|metrics| {
                    metrics.running_state.is_err()
                        && (metrics.membership_config.nodes().count() > 1 || !is_open())
                })
            };
            self.controller.raft_changed.until(must_stop).await;
            let fault = self
                .controller
                .with_metrics(|it| it.running_state.clone().err());
            let fault = (self.controller.applied.file.failure().cloned())
                .or(fault.map(|fault| fault.to_string()));
            self.fail(format!(
                "cannot store or replicate the metadata: {}",
                fault.unwrap_or_default()
            ));
        };
        race(self.changed.until(|| self.failure.get().is_some()), stopped).await;
        io::Error::other(self.failure.get().cloned().unwrap_or_default())
    }

    /// `for_shards` answers what another node's [`ClusterMember::call_shards`] sends. A `caller` that is
    /// not the registered process of its node may only take part in Raft, and register.
    pub(crate) async fn serve<F>(
        self: Rc<Self>,
        (link, caller): (Box<dyn Link>, Handshake),
        for_shards: impl Fn(Vec<u8>) -> F,
    ) where
        F: Future<Output = Option<Vec<u8>>> + 'static,
    {
        let may_ask = |request: &Request| {
            let image = self.image();
            let registered = image.brokers.get(&caller.node());
            match request {
                Request::Raft(..) | Request::Register(_) => true,
                // Let it through, so that the controller can tell the process that it has been
                // replaced.
                Request::Heartbeat(it)
                    if registered.is_none_or(|known| known.broker_epoch != it.broker_epoch) =>
                {
                    true
                }
                _ => registered.is_some_and(|it| caller.is_from(it)),
            }
        };
        let answer = |request: Bytes| match Request::get(&mut &request[..]).ok().filter(may_ask) {
            Some(Request::ForShards(body)) => Either::Left(Box::pin(for_shards(body))),
            Some(Request::Raft(to, _)) if to != self.broker.member() => {
                // The call is for the member that this one replaces, but it shows where the cluster
                // is.
                self.controller.peers.note_caller(&caller);
                Either::Right(self.clone().answer(None))
            }
            request => Either::Right(self.clone().answer(request)),
        };
        serve_calls(link, self.timing, answer).await;
    }

    /// For a cluster at metadata version 1, whose shards do not call each other directly. After
    /// `None`, the call may or may not have been carried out.
    pub(crate) async fn call_shards<T: Codec>(
        &self,
        node: BrokerId,
        lane: u8,
        body: Vec<u8>,
    ) -> Option<T> {
        let limit = self.timing.timeout;
        let _permit = timeout(limit, self.lanes.enter(node, lane)).await?;
        let peers = &self.controller.peers;
        let address = peers.address_of(self.image().brokers.get(&node)?.member())?;
        let request = Request::ForShards(body).encoded();
        peers.call(&address, request.into(), limit).await.ok()
    }

    pub(super) async fn answer(self: Rc<Self>, request: Option<Request>) -> Option<Vec<u8>> {
        let controller = &self.controller;
        Some(match request? {
            Request::ForShards(_) => return None,
            Request::Raft(_, call) if call.contradicts(&controller.applied) => {
                self.fail(format!(
                    "the other voters have lost metadata that {:?} holds as committed. Stop them and \
                     run `ringmill cluster recover` on it, or empty it to discard that metadata",
                    self.settings.data_dir
                ));
                return None;
            }
            Request::Raft(_, call) => {
                Box::pin(raft::answer(&controller.raft, &controller.peers, call)).await?
            }
            Request::Register(request) => {
                let is_own = request.broker.incarnation_id == self.broker.incarnation_id;
                Box::pin(controller.register_broker(request, is_own))
                    .await
                    .encoded()
            }
            Request::Heartbeat(heartbeat) => controller.handle_heartbeat(heartbeat).encoded(),
            Request::Admin(request) => match Box::pin(controller.administer(request)).await {
                Ok(outcome) => [Ok::<(), Declined>(()).encoded(), outcome].concat(),
                Err(declined) => Err::<(), _>(declined).encoded(),
            },
        })
    }
}
