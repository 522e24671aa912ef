//! `ringmill serve`: checks the host, starts a thread for each shard, and then runs their watchdog
//! until a signal arrives.

pub(crate) mod data_dir;
mod error;
mod exposure;
mod notify;
pub(crate) mod resources;

use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use futures_channel::oneshot;
use futures_util::FutureExt;

use self::data_dir::DataDir;
use self::error::ServeError;
use self::notify::notify_systemd;
use self::resources::Resources;
use crate::auth::Authenticator;
use crate::config::{self, HostPort, Settings};
use crate::io::system::StopSignals;
use crate::io::{
    Acceptor, DiskSpace, LinuxHost, Listener, PeerListener, ShardThread, Watchdog, race, spawn,
};
use crate::log::layout::{BALLAST_FILE, FORMAT_FILE};
use crate::node::BrokerServer;
use crate::shard::{Limits, Node, Phase, Shard, ShardId};
use crate::{gateway, http, kafka, text};

/// The default disk reserve is this plus the journals' size, since their contents may have yet to
/// reach segments.
const RESERVE_BYTES_EXTRA: u64 = 64 << 20;

/// Reports how the broker ended. The first report wins.
type Outcome = mpsc::Sender<Result<(), ServeError>>;

struct Bound {
    listener: TcpListener,
    address: SocketAddr,
}

fn bind(address: &HostPort, flag: &'static str) -> Result<Bound, ServeError> {
    let bound = Listener::bind(&address.host, address.port).and_then(|listener| {
        Ok(Bound {
            address: listener.local_addr()?,
            listener,
        })
    });
    bound.map_err(|cause| ServeError::listen(address, flag, cause))
}

/// What the first shard needs to run the node's listeners and lifecycle.
struct NodeStartup {
    /// Never empty.
    kafka: Vec<(config::Listener, Bound)>,
    http: Option<Bound>,
    cluster: Option<Bound>,
    started: Instant,
    memory_bytes: usize,
    stop: oneshot::Receiver<()>,
    outcome: Outcome,
}

/// Serves until SIGTERM or SIGINT. The process must have no other thread yet, and must exit afterwards.
pub(crate) fn run(settings: Settings) -> Result<(), ServeError> {
    let started = Instant::now();
    let signals = StopSignals::block();
    exposure::check(&settings)?;
    let resources = Resources::claim(&settings)?;
    let authenticator = Authenticator::load(&settings).map_err(ServeError::Other)?;
    let data_dir = DataDir::open(&settings.data_dir, settings.node_id)?;
    let open = |config: config::Listener| {
        let flag = config.name.as_ref().map_or("--listen", |_| "listeners");
        bind(&config.listen, flag).map(|bound| (config, bound))
    };
    let kafka: Vec<_> =
        (settings.kafka_listeners().into_iter().map(open)).collect::<Result<_, _>>()?;
    let bind_if_set = |address: &Option<HostPort>, flag| {
        (address.as_ref().map(|address| bind(address, flag))).transpose()
    };
    let http = bind_if_set(&settings.http, "--http")?;
    let cluster = bind_if_set(&settings.cluster_listen, "--cluster-listen")?;

    let (shards, direct_io) = (resources.shard_cpus.len(), data_dir.direct_io);
    let limits = Limits::new(
        &settings,
        resources.memory_bytes,
        shards,
        resources.descriptors,
    );
    let default_reserve = shards as u64 * limits.log_options.journal_bytes + RESERVE_BYTES_EXTRA;
    let ballast = settings.data_dir.join(BALLAST_FILE);
    let space = DiskSpace::watch(
        &ballast,
        settings.disk_reserve_bytes,
        default_reserve,
        shards,
    )
    .map_err(|cause| ServeError::unwritable(&settings.data_dir, cause))?;
    let node = Node::new(settings, authenticator, limits, shards).map_err(ServeError::shard)?;
    // The lock must outlast every thread that writes, so only the process's end releases it.
    let fence = Box::leak(Box::new(data_dir)).lock.fence.as_fd();

    let (outcome, ended) = mpsc::channel();
    let (stop, stopped) = oneshot::channel();
    let mut startup = Some(NodeStartup {
        kafka,
        http,
        cluster,
        started,
        memory_bytes: resources.memory_bytes,
        stop: stopped,
        outcome: outcome.clone(),
    });
    for (id, cpu) in (0..).map(ShardId).zip(resources.shard_cpus) {
        let thread = ShardThread {
            driver: resources.driver,
            cpu,
            fence,
            liveness: node.shards[id.index()].liveness.clone(),
            spin_limit: node.settings.shard_spin,
        };
        start_shard(
            id,
            thread,
            (direct_io, space.clone()),
            node.clone(),
            startup.take(),
            outcome.clone(),
        )?;
    }

    let mut watchdog = Watchdog::new(node.shards.iter().map(|peer| peer.liveness.clone()));
    let mut pause = Watchdog::PERIOD;
    while !signals.wait(pause) {
        if let Ok(early_end) = ended.try_recv() {
            return early_end;
        }
        pause = watchdog.check(Instant::now());
    }
    tracing::info!("stopping");
    node.shards[0].inbox.interrupt(move |_| drop(stop));
    loop {
        if let Ok(end) = ended.recv_timeout(Watchdog::PERIOD) {
            return end.inspect(|()| tracing::info!("stopped"));
        }
        watchdog.check(Instant::now());
    }
}

fn start_shard(
    id: ShardId,
    thread: ShardThread<'static>,
    (direct_io, space): (bool, Arc<DiskSpace>),
    node: Arc<Node>,
    startup: Option<NodeStartup>,
    outcome: Outcome,
) -> Result<(), ServeError> {
    let run = move || {
        let Err(cause) = thread.run(move || {
            let host = LinuxHost::new(direct_io, Some(space), node.authenticator.peers.clone())?
                .on_filesystem_of(&node.settings.data_dir.join(FORMAT_FILE))?;
            let shard = Shard::start(id, node, Rc::new(host));
            if let Some(startup) = startup {
                spawn(run_node(shard, startup));
            }
            Ok(())
        });
        let _ = outcome.send(Err(ServeError::shard(cause)));
    };
    std::thread::Builder::new()
        .name(format!("shard-{}", id.0))
        .spawn(run)
        .map(drop)
        .map_err(ServeError::shard)
}

async fn run_node(shard: Rc<Shard>, startup: NodeStartup) {
    let NodeStartup {
        kafka,
        http,
        cluster,
        started,
        memory_bytes,
        mut stop,
        outcome,
    } = startup;
    let (settings, server) = (shard.settings(), BrokerServer::new(shard.clone()));
    let http_address = http
        .as_ref()
        .map_or("off".to_owned(), |http| http.address.to_string());

    let advertised = |(config, bound): &(config::Listener, Bound)| {
        config.advertise.clone().unwrap_or(HostPort {
            port: bound.address.port(),
            ..config.listen.clone()
        })
    };
    let named = (kafka.iter()).filter_map(|it| Some((it.0.name.clone()?, advertised(it))));
    let (address, kafka_address) = ((advertised(&kafka[0]), named.collect()), kafka[0].1.address);

    let serve = async {
        if let Some(http) = http {
            shard.node.http_address.get_or_init(|| http.address);
            spawn(http::listen(shard.clone(), Listener::new(http.listener)?));
        }
        let mut listeners = Vec::new();
        for (config, Bound { listener, address }) in kafka {
            if let Some(name) = &config.name {
                tracing::info!(%name, %address, security = %config.security.name(), "listener");
            }
            listeners.push((listener, Arc::new(config)));
        }
        let peer_port = match cluster {
            Some(Bound { listener, address }) => {
                let authenticator = shard.node.authenticator.peers.clone();
                let acceptor: Box<dyn Acceptor> =
                    Box::new(PeerListener(Listener::new(listener)?, authenticator));
                Some((
                    (acceptor, gateway::serve_forwarded as _),
                    settings.cluster_address(address.port()),
                ))
            }
            None => None,
        };
        let cluster_address = (peer_port.as_ref()).map_or("off".into(), |it| it.1.to_string());
        let opened = async { Some(server.open(address, peer_port).await) };
        let Some(opened) = race(opened, (&mut stop).map(|_| None)).await else {
            return Ok(());
        };
        opened?;
        for (listener, config) in listeners {
            kafka::listen_on_all_shards(&shard, listener, config, text::serve).await?;
        }
        shard.node.enter(Phase::Serving);
        notify_systemd("READY=1");
        tracing::info!(
            kafka = %kafka_address,
            http = %http_address,
            cluster = %cluster_address,
            shards = shard.node.shards.len(),
            memory_mib = memory_bytes >> 20,
            data_dir = ?settings.data_dir,
            partitions = shard.view().image.partition_count,
            took_ms = started.elapsed().as_millis(),
            "ready"
        );
        let stopped = async {
            let _ = stop.await;
            shard.node.enter(Phase::Stopping);
            notify_systemd("STOPPING=1");
            server.hand_over().await;
            Ok(())
        };

        let until_failed = async { Err(server.until_failed().await) };
        let ending = race(stopped, until_failed).await;
        shard.node.enter(Phase::Stopping);
        ending.and(server.close().await)
    };
    let _ = outcome.send(serve.await.map_err(ServeError::Other));
}
