//! One machine, and the node that runs on it from time to time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;

use super::{NODE_TIMEOUT, World, tiering};
use crate::config::{HostPort, Settings};
use crate::io::sim::SimHost;
use crate::io::{Event, Host, race};
use crate::log::LogId;
use crate::metadata::Image;
use crate::node::BrokerServer;
use crate::replica::Replica;
use crate::shard::{Limits, Node, SHARD_BYTES_MIN, Shard, ShardId};
use crate::simulation::node::options;
use crate::wire::BrokerId;

const INITIAL_VOTERS: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Down,
    Starting,
    Serving,
    Stopping,
    /// The node has closed its logs or failed, and its process has not been ended yet.
    Stopped,
}

pub(super) struct Machine {
    pub(super) id: BrokerId,
    pub(super) host: SimHost,
    pub(super) state: Cell<State>,
    /// A write or a sync of this incarnation has failed, or will.
    pub(super) has_disk_error: Cell<bool>,
    /// Its disk has lost or changed something that was synced.
    pub(super) has_disk_fault: Cell<bool>,
    /// The error that the node exited with, if any.
    pub(super) exit_cause: RefCell<Option<String>>,
    /// The first part of its host name, and of its seeds'.
    network: &'static str,
    state_changed: Event,
    shards: RefCell<Vec<Rc<Shard>>>,
    server: RefCell<Option<Rc<BrokerServer>>>,
}

fn address(network: &str, id: BrokerId) -> HostPort {
    let host = format!("{network}{id}");
    HostPort { host, port: 1 }
}

impl Machine {
    pub(super) fn new(neighbour: &SimHost, network: &'static str, id: BrokerId) -> Rc<Self> {
        Rc::new(Self {
            id,
            host: neighbour.neighbour(&address(network, id).host),
            state: Cell::new(State::Down),
            has_disk_error: Cell::new(false),
            has_disk_fault: Cell::new(false),
            exit_cause: RefCell::default(),
            network,
            state_changed: Event::default(),
            shards: RefCell::default(),
            server: RefCell::default(),
        })
    }

    pub(super) fn is_serving(&self) -> bool {
        matches!(self.state.get(), State::Serving | State::Stopping)
    }

    pub(super) fn server(&self) -> Option<Rc<BrokerServer>> {
        self.server.borrow().clone()
    }

    pub(super) fn image(&self) -> Option<Arc<Image>> {
        self.server()?.applied_image()
    }

    pub(super) fn replica(&self, id: LogId) -> Option<Rc<Replica>> {
        (self.shards.borrow().iter()).find_map(|shard| shard.replicas.get(id).ok())
    }

    /// With a new number of shards each time. Does nothing unless the node is down.
    pub(super) fn start(self: &Rc<Self>, world: &World) {
        if self.state.get() != State::Down {
            return;
        }
        let mut settings = Settings {
            data_dir: "/".into(),
            node_id: self.id,
            seeds: (1..=INITIAL_VOTERS)
                .map(|id| address(self.network, BrokerId(id)))
                .collect(),
            node_timeout: NODE_TIMEOUT,
            replica_lag_max: 2 * NODE_TIMEOUT,
            cleaner_backoff: NODE_TIMEOUT / 4,
            balance_interval: None,
            cleaner_rest: Duration::ZERO,
            default_replication_factor: 1,
            offsets_topic_partitions: Some(1),
            offsets_topic_segment_bytes: 2000,
            transactions_topic_partitions: Some(2),
            transactions_topic_segment_bytes: 2000,
            share_lock_duration: 2 * NODE_TIMEOUT,
            share_delivery_count_max: 25,
            ..Settings::default()
        };
        if self.network == tiering::RESTORED {
            settings.seeds.clear();
        } else if world.is_tiered.get() {
            settings.remote_url = Some(tiering::URL.into());
            (settings.remote_upload_interval, settings.remote_history) =
                (NODE_TIMEOUT / 4, 2 * NODE_TIMEOUT);
            settings.retention_check_interval = NODE_TIMEOUT / 4;
        }
        let shards = [1, 1, 2, 3][world.pick(0..4)];
        let limits = Limits {
            log_options: options(|range| world.pick(range)),
            offset_map_bytes: 4096,
            // Nothing may depend on it. The longest lets a shard's image lag behind its replicas.
            directory_wait: NODE_TIMEOUT * [0, 1, 64, 64][world.pick(0..4)] / 8,
            ..Limits::new(&settings, shards * SHARD_BYTES_MIN, shards, 1024)
        };
        let authenticator = crate::auth::Authenticator::load(&settings).unwrap();
        let node = Node::new(settings, authenticator, limits, shards).unwrap();
        self.state.set(State::Starting);
        self.host.spawn(Box::pin(self.clone().run(node)));
    }

    async fn run(self: Rc<Self>, node: Arc<Node>) {
        let start = |id| Shard::start(ShardId(id), node.clone(), Rc::new(self.host.clone()));
        self.shards
            .replace((0..node.shards.len() as u16).map(start).collect());
        let server = BrokerServer::new(self.shards.borrow()[0].clone());
        self.server.replace(Some(server.clone()));
        let address = address(self.network, self.id);
        let peer_port = Some(((self.host.listen(), (|_, _| {}) as _), address.clone()));
        if let Err(cause) = server.open((address, Default::default()), peer_port).await {
            self.exit_cause.replace(Some(cause.to_string()));
            return self.state.set(State::Stopped);
        }
        self.state.set(State::Serving);
        let asked = self
            .state_changed
            .until(|| self.state.get() == State::Stopping);
        let stop = async {
            asked.await;
            server.hand_over().await;
            // It fails if the disk has.
            let _ = server.close().await;
        };
        let exit = async {
            let cause = server.until_failed().await;
            self.exit_cause.replace(Some(cause.to_string()));
        };
        race(stop, exit).await;
        self.state.set(State::Stopped);
    }

    pub(super) fn ask_to_stop(&self) {
        if self.state.get() == State::Serving {
            self.state.set(State::Stopping);
            self.state_changed.notify();
        }
    }

    pub(super) fn end(&self, how: fn(&SimHost)) {
        how(&self.host);
        drop((self.shards.take(), self.server.take()));
        self.exit_cause.take();
        self.has_disk_error.set(false);
        self.state.set(State::Down);
    }

    /// Runs `work` on one of the node's shards, as a request would. `None` if the node is down or ends.
    pub(super) fn call<T: 'static, W: AsyncFnOnce(Rc<Shard>) -> T + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Option<T>> + use<T, W> {
        let (done, outcome) = oneshot::channel();
        if self.is_serving() {
            let shards = self.shards.borrow();
            let shard = shards[self.host.random() as usize % shards.len()].clone();
            (self.host).spawn(Box::pin(async move { drop(done.send(work(shard).await)) }));
        }
        async { outcome.await.ok() }
    }
}
