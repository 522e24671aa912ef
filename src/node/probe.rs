//! Two real shards without a listener, for the micro-benchmarks to time their operations.

use std::fs::File;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::BrokerServer;
use crate::config::{Driver, Sources, load};
use crate::controller::{Change, NewTopic};
use crate::io::{LinuxHost, ShardThread, spawn};
use crate::replica::{Acks, Replica};
use crate::shard::{Append, AppendResults, Limits, Node, ReplicaManager, Route, Shard, ShardId};
use crate::wire::batch::Batch;

const SHARDS: usize = 2;
const MEMORY_BYTES: usize = 256 << 20;
const DESCRIPTORS: usize = 512;
const TOPIC: &str = "probe";

/// Its shards last as long as the process. Any failure panics.
pub struct Probe {
    node: Arc<Node>,
}

fn route(shard: &Shard) -> Route {
    shard.view().route(TOPIC, 0).expect("the topic was created")
}

impl Probe {
    pub fn start(data_dir: &Path, cpus: [usize; SHARDS]) -> Self {
        let sources = Sources {
            flags: vec![("--data-dir", data_dir.display().to_string())],
            ..Sources::default()
        };
        let settings = load(&sources).expect("a valid path").settings;
        let limits = Limits::new(&settings, MEMORY_BYTES, SHARDS, DESCRIPTORS);
        let authenticator =
            crate::auth::Authenticator::load(&settings).expect("it has no files to read");
        let node = Node::new(settings, authenticator, limits, SHARDS).expect("mailboxes");
        for (id, cpu) in node.shard_ids().zip(cpus) {
            let (node, fence) = (node.clone(), File::open(data_dir).expect("the directory"));
            std::thread::spawn(move || {
                let thread = ShardThread {
                    driver: Driver::IoUring,
                    cpu: Some(cpu),
                    fence: fence.as_fd(),
                    liveness: node.shards[id.index()].liveness.clone(),
                    spin_limit: Duration::ZERO,
                };
                let start = move || {
                    Shard::start(id, node, Rc::new(LinuxHost::new(true, None, None)?));
                    Ok(())
                };
                let Err(error) = thread.run(start);
                panic!("cannot start a shard: {error}");
            });
        }
        let probe = Self { node };
        probe.time(async |shard| {
            BrokerServer::new(shard.clone())
                .open(Default::default(), None)
                .await
                .expect("an empty directory opens");
            let create = Change::Create(NewTopic {
                name: TOPIC.to_owned(),
                ..NewTopic::default()
            });
            shard.change_topics(vec![create], false).await;
        });
        probe
    }

    fn time(&self, work: impl AsyncFnOnce(Rc<Shard>) + Send + 'static) -> Duration {
        let (done, took) = mpsc::channel();
        self.node.shards[0].inbox.interrupt(move |shard| {
            let shard = shard.clone();
            spawn(async move {
                let started = Instant::now();
                work(shard).await;
                let _ = done.send(started.elapsed());
            });
        });
        took.recv().expect("the shard runs")
    }

    /// In each round, `at_once` calls go to the other shard and back.
    pub fn mesh(&self, rounds: u64, at_once: usize) -> Duration {
        self.time(async move |shard| {
            for _ in 0..rounds {
                join_all((0..at_once).map(|_| {
                    shard
                        .mesh
                        .ask(ShardId(1), 0, async |_: Rc<ReplicaManager>| ())
                }))
                .await;
            }
        })
    }

    /// In each round, `at_once` copies are appended and synced. The log is emptied first.
    pub fn append(&self, rounds: u64, at_once: usize, batch: Batch) -> Duration {
        self.time(async |shard| {
            let replica = shard
                .replicas
                .get(route(&shard).id)
                .expect("the first shard has it");
            replica
                .delete_before(None, Instant::now())
                .await
                .expect("the log is online");
        });
        self.time(async move |shard| {
            let append = |_| Append {
                tag: (0, 0),
                route: route(&shard),
                batch: batch.clone(),
                acks: Acks::Leader,
            };
            let (mut appends, results) = (Vec::new(), AppendResults::default());
            for _ in 0..rounds {
                appends.extend((0..at_once).map(append));
                shard.append(&mut appends, &results).await;
                poll_fn(|cx| results.poll_drain(cx, |_, outcome| assert!(outcome.is_ok()))).await;
            }
        })
    }

    /// Each round reads one batch from somewhere in the older half of the log.
    pub fn seek(&self, rounds: u64) -> Duration {
        self.time(async move |shard| {
            let replica: Rc<Replica> = shard
                .replicas
                .get(route(&shard).id)
                .expect("the first shard has it");
            let start = replica.log_start_offset();
            let span = (replica.high_watermark() - start) as u64 / 2;
            for _ in 0..rounds {
                let offset = start + (shard.host.random() % span) as i64;
                replica
                    .read(offset, 1, true, Default::default())
                    .await
                    .expect("the offset is in the log");
            }
        })
    }
}
