//! This node's part in the cluster: its copy of the metadata, and its way to the controller.

mod admin;
mod heartbeat;
mod search;

pub(crate) use heartbeat::LocalShards;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::Either;

use super::active::Controller;
use super::peer::{Handshake, Peers, serve_calls};
use super::protocol::{Declined, Heartbeat, Request};
use super::raft::{self, Applied, node_of};
use crate::codec::Codec;
use crate::config::{Settings, Timing};
use crate::io::{Budget, Event, Link, now, race, timeout};
use crate::log::superblock::SuperblockFile;
use crate::metadata::{Broker, BrokerState, Image};

/// Leaves room on the line to the controller for heartbeats and for Raft.
const ADMIN_CALLS_AT_ONCE: usize = 16;
/// In each lane to one node. This too leaves room for heartbeats and for Raft.
const SHARD_CALLS_AT_ONCE: usize = 96;

pub(crate) struct ClusterMember {
    pub(super) settings: Arc<Settings>,
    pub(super) timing: Timing,
    pub(super) controller: Rc<Controller>,
    /// As it registers itself, but for its cluster address, which the lines have.
    pub(super) broker: Broker,
    /// What the next heartbeat says of this node.
    pub(super) status: RefCell<Heartbeat>,
    pub(super) has_news: Cell<bool>,
    /// Fires when `status` changes, a heartbeat ends, or the node is doomed.
    pub(super) changed: Event,
    pub(super) last_contact: Cell<Instant>,
    pub(super) admin_turns: Rc<Budget>,
    /// By node and lane.
    shard_call_permits: RefCell<BTreeMap<(i32, u8), Rc<Budget>>>,
    fail: OnceCell<String>,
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
            has_news: Cell::new(false),
            changed: Event::default(),
            last_contact: Cell::new(now()),
            shard_call_permits: RefCell::default(),
            admin_turns: Budget::new(ADMIN_CALLS_AT_ONCE),
            fail: OnceCell::new(),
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

    /// This process as it has registered.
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
    pub(crate) fn controller_id(&self) -> Option<i32> {
        (self.controller).with_metrics(|metrics| metrics.current_leader.map(node_of))
    }

    pub(crate) async fn until_controller_is_not(&self, known: Option<i32>) {
        let changed = &self.controller.raft_changed;
        changed.until(|| self.controller_id() != known).await;
    }

    /// The node must stop, for this reason.
    pub(crate) fn fail(&self, reason: String) {
        self.fail.get_or_init(|| reason);
        self.changed.notify();
    }

    pub(crate) async fn until_failed(&self) -> io::Error {
        let stopped = async {
            // Alone, a node can serve on with the metadata that it has.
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
                "cannot keep the metadata: {}",
                fault.unwrap_or_default()
            ));
        };
        race(self.changed.until(|| self.fail.get().is_some()), stopped).await;
        io::Error::other(self.fail.get().cloned().unwrap_or_default())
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
            let on_record = image.brokers.get(&caller.node());
            match request {
                Request::Raft(..) | Request::Register(_) => true,
                // The controller tells a process that it has been replaced.
                Request::Heartbeat(it)
                    if on_record.is_none_or(|known| known.broker_epoch != it.broker_epoch) =>
                {
                    true
                }
                _ => on_record.is_some_and(|it| caller.is_from(it)),
            }
        };
        let answer = |request: Bytes| match Request::get(&mut &request[..]).ok().filter(may_ask) {
            Some(Request::ForShards(body)) => Either::Left(Box::pin(for_shards(body))),
            Some(Request::Raft(to, _)) if to != self.broker.member() => {
                // It is for the member that this one replaces, and from a node that is still there.
                self.controller.peers.note_caller(&caller);
                Either::Right(self.clone().answer(None))
            }
            request => Either::Right(self.clone().answer(request)),
        };
        serve_calls(link, self.timing, answer).await;
    }

    /// A call never waits for those of another `lane`. After `None`, it may or may not have been
    /// carried out.
    pub(crate) async fn call_shards<T: Codec>(
        &self,
        node: i32,
        lane: u8,
        body: Vec<u8>,
    ) -> Option<T> {
        let permits = (self.shard_call_permits.borrow_mut().entry((node, lane)))
            .or_insert_with(|| Budget::new(SHARD_CALLS_AT_ONCE))
            .clone();
        let limit = self.timing.timeout;
        let _permit = timeout(limit, permits.take(1)).await?;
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
                     run `ringmill cluster recover` on it, or empty it to give that up",
                    self.settings.data_dir
                ));
                return None;
            }
            Request::Raft(_, call) => {
                Box::pin(raft::answer(&controller.raft, &controller.peers, call)).await?
            }
            Request::Register(request) => {
                let is_own = request.broker.incarnation_id == self.broker.incarnation_id;
                Box::pin(controller.register(request, is_own))
                    .await
                    .encoded()
            }
            Request::Heartbeat(heartbeat) => controller.take_heartbeat(heartbeat).encoded(),
            Request::Admin(request) => match Box::pin(controller.administer(request)).await {
                Ok(outcome) => [Ok::<(), Declined>(()).encoded(), outcome].concat(),
                Err(declined) => Err::<(), _>(declined).encoded(),
            },
        })
    }
}
