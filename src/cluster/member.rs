//! This node's part in the cluster: its copy of the metadata, and its way to the controller.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::Either;

use super::control::Controller;
use super::peer::{Greeting, Lines, Purpose, serve_calls};
use super::protocol::{Declined, Heartbeat, Request};
use super::raft::{self, Applied, MetadataFile, member_id, node_of};
use super::{Broker, BrokerState, Image, Timing};
use crate::config::{HostPort, Settings};
use crate::io::{Budget, Event, Host, Link, now, race};
use crate::log::codec::Codec;
use crate::wire::Uuid;

/// Leaves room on the line to the controller for heartbeats and for Raft.
const ADMIN_CALLS_AT_ONCE: usize = 16;

pub(crate) struct Member {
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
    /// Where the controller was last said or found to be.
    pub(super) hint: RefCell<Option<HostPort>>,
    pub(super) last_contact: Cell<Instant>,
    pub(super) admin_turns: Rc<Budget>,
    /// A cluster that has called this node while it belonged to none.
    pub(super) claimed_by: Cell<Option<Uuid>>,
    doom: OnceCell<String>,
}

impl Member {
    /// Opens the metadata and starts Raft, which does nothing until the node belongs to a cluster.
    pub(crate) async fn start(
        host: Rc<dyn Host>,
        settings: Arc<Settings>,
        mut broker: Broker,
    ) -> io::Result<Rc<Self>> {
        let file = MetadataFile::open(host.clone(), &settings.data_dir).await?;
        (broker.disk, broker.process) = (file.identity().disk, host.random());
        let (id, timing) = (member_id(broker.id, broker.disk), Timing::of(&settings));
        let lines = Lines::new(host, timing, id, file.clone());
        lines.set_own_address(broker.peer_address.take());
        let applied = Applied::new(file);
        let raft = raft::start(id, timing, applied.clone(), lines.clone()).await?;
        let controller = Controller::new(settings.clone(), raft, applied, lines);
        controller.start();
        Ok(Rc::new(Self {
            settings,
            timing,
            controller,
            broker,
            status: RefCell::default(),
            has_news: Cell::new(false),
            changed: Event::default(),
            hint: RefCell::default(),
            last_contact: Cell::new(now()),
            admin_turns: Budget::new(ADMIN_CALLS_AT_ONCE),
            claimed_by: Cell::new(None),
            doom: OnceCell::new(),
        }))
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.controller.applied.image()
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

    /// How it answers a caller.
    pub(crate) fn greeting(&self) -> Greeting {
        let seeds = self.settings.seeds.clone();
        (self.controller.lines).greeting(Purpose::Introduction { seeds })
    }

    /// The node must stop, for this reason.
    pub(crate) fn doom(&self, reason: String) {
        self.doom.get_or_init(|| reason);
        self.changed.notify();
    }

    pub(crate) async fn doomed(&self) -> io::Error {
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
            self.doom(format!(
                "cannot keep the metadata: {}",
                fault.unwrap_or_default()
            ));
        };
        race(self.changed.until(|| self.doom.get().is_some()), stopped).await;
        io::Error::other(self.doom.get().cloned().unwrap_or_default())
    }

    /// `for_shards` answers what another node's [`Member::call_shards`] sends.
    pub(crate) async fn serve<F>(
        self: Rc<Self>,
        link: Box<dyn Link>,
        for_shards: impl Fn(Vec<u8>) -> F,
    ) where
        F: Future<Output = Option<Vec<u8>>> + 'static,
    {
        let answer = |request: Bytes| match Request::get(&mut &request[..]) {
            Ok(Request::ForShards(body)) => Either::Left(Box::pin(for_shards(body))),
            request => Either::Right(self.clone().answer(request.ok())),
        };
        serve_calls(link, self.timing, answer).await;
    }

    /// After `None`, it may or may not have been carried out.
    pub(crate) async fn call_shards<T: Codec>(
        &self,
        node: i32,
        body: Vec<u8>,
        limit: Duration,
    ) -> Option<T> {
        let lines = &self.controller.lines;
        let address = lines.address_of(self.image().brokers.get(&node)?.member())?;
        let request = Request::ForShards(body).encoded();
        lines.call(&address, request.into(), limit).await.ok()
    }

    pub(super) async fn answer(self: Rc<Self>, request: Option<Request>) -> Option<Vec<u8>> {
        let controller = &self.controller;
        Some(match request? {
            Request::ForShards(_) => return None,
            Request::Raft(to, _) if to != self.broker.member() => return None,
            Request::Raft(_, call) => Box::pin(raft::answer(&controller.raft, call)).await?,
            Request::Register(request) => {
                let is_own = request.broker.process == self.broker.process;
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
