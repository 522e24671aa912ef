//! `ringmill serve`: checks the surroundings, starts a thread for each shard,
//! and then stands by as their watchdog until a signal comes.

mod data_dir;
mod error;
mod resources;

use std::cell::Cell;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use futures_channel::oneshot;

use self::data_dir::DataDir;
use self::error::ServeError;
use self::resources::Resources;
use crate::cluster::Broker;
use crate::config::{HostPort, Settings};
use crate::http::{self, Phase};
use crate::io::system::StopSignals;
use crate::io::{Listener, Watchdog, race, run_pinned, spawn};
use crate::kafka;
use crate::shard::{Limits, Node, Peer, Shard, ShardId};

/// How the broker ended; the first report counts.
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

/// What the first shard does besides being a shard.
struct Duties {
    kafka: Bound,
    http: Option<Bound>,
    started: Instant,
    memory_bytes: usize,
    stop: oneshot::Receiver<()>,
    outcome: Outcome,
}

/// Serves until SIGTERM or SIGINT. The process must have no other thread yet, and must exit afterwards.
pub(crate) fn run(settings: Settings) -> Result<(), ServeError> {
    let started = Instant::now();
    let signals = StopSignals::block();
    let resources = Resources::claim(&settings)?;
    let data_dir = DataDir::open(&settings.data_dir, settings.node_id)?;
    let kafka = bind(&settings.listen, "--listen")?;
    let http = settings
        .http
        .as_ref()
        .map(|address| bind(address, "--http"))
        .transpose()?;

    let shards = resources.shard_cpus.len();
    let node = Arc::new(Node {
        limits: Limits::new(
            &settings,
            resources.memory_bytes,
            shards,
            resources.descriptors,
        ),
        settings: Arc::new(settings),
        cluster_id: data_dir.cluster_id.clone(),
        direct_io: data_dir.direct_io,
        peers: (0..shards)
            .map(|_| Peer::new())
            .collect::<Result<_, _>>()
            .map_err(ServeError::shard)?,
    });
    // The lock must outlast every thread that writes, so only the process's end releases it.
    let fence = Box::leak(Box::new(data_dir)).fence.as_fd();

    let (outcome, ended) = mpsc::channel();
    let (stop, stopped) = oneshot::channel();
    let mut duties = Some(Duties {
        kafka,
        http,
        started,
        memory_bytes: resources.memory_bytes,
        stop: stopped,
        outcome: outcome.clone(),
    });
    for (id, cpu) in (0..).map(ShardId).zip(resources.shard_cpus) {
        start_shard(id, cpu, fence, node.clone(), duties.take(), outcome.clone())?;
    }

    let mut watchdog = Watchdog::new(node.peers.iter().map(|peer| peer.pulse.clone()));
    while !signals.wait(Watchdog::PERIOD) {
        if let Ok(early_end) = ended.try_recv() {
            return early_end;
        }
        watchdog.check(Instant::now());
    }
    tracing::info!("stopping");
    node.peers[0].inbox.interrupt(move |_| drop(stop));
    loop {
        if let Ok(end) = ended.recv_timeout(Watchdog::PERIOD) {
            return end.inspect(|()| tracing::info!("stopped"));
        }
        watchdog.check(Instant::now());
    }
}

fn start_shard(
    id: ShardId,
    cpu: usize,
    fence: BorrowedFd<'static>,
    node: Arc<Node>,
    duties: Option<Duties>,
    outcome: Outcome,
) -> Result<(), ServeError> {
    let run = move || {
        let pulse = node.peers[usize::from(id.0)].pulse.clone();
        let spin = node.settings.shard_spin;
        let Err(cause) = run_pinned(cpu, fence, &pulse, spin, || {
            let shard = Shard::start(id, node)?;
            if let Some(duties) = duties {
                spawn(lead(shard, duties));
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

async fn lead(shard: Rc<Shard>, duties: Duties) {
    let Duties {
        kafka,
        http,
        started,
        memory_bytes,
        stop,
        outcome,
    } = duties;
    let settings = shard.settings();
    let phase = Rc::new(Cell::new(Phase::Starting));
    let http_address = http
        .as_ref()
        .map_or("off".to_owned(), |http| http.address.to_string());

    let HostPort { host, port } = settings.advertise.clone().unwrap_or(HostPort {
        port: kafka.address.port(),
        ..settings.listen.clone()
    });

    let serve = async {
        if let Some(http) = http {
            spawn(http::listen(
                shard.clone(),
                Listener::new(http.listener)?,
                phase.clone(),
            ));
        }
        let listener = Listener::new(kafka.listener)?;
        shard
            .open_node(Broker {
                id: settings.node_id,
                host,
                port,
                rack: settings.rack.clone(),
            })
            .await?;
        phase.set(Phase::Serving);
        tracing::info!(
            kafka = %kafka.address,
            http = %http_address,
            shards = shard.node.peers.len(),
            memory_mib = memory_bytes >> 20,
            data_dir = ?settings.data_dir,
            partitions = shard.view().image.partition_count,
            took_ms = started.elapsed().as_millis(),
            "ready"
        );
        race(
            async { stop.await.unwrap_or_default() },
            kafka::listen(&shard, listener),
        )
        .await;
        phase.set(Phase::Stopping);
        shard.close_node().await
    };
    let _ = outcome.send(serve.await.map_err(ServeError::Storage));
}
