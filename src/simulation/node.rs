//! A node's storage, started and changed in the order that its shards use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::lock::Mutex;

use super::mesh::Mesh;
use super::model::{ModelObserver, World};
use crate::io::{BLOCK, Host};
use crate::log::{
    Assigned, Log, LogId, LogManager, Options, Policy, Recovery, SharedLogState, layout,
};
use crate::wire::Uuid;

/// Small enough for a few dozen appends to wrap the journal, evict the caches and roll segments.
pub(crate) fn options(pick: impl Fn(Range<usize>) -> usize) -> Options {
    let chunk_bytes = 4 * BLOCK;
    Options {
        chunk_bytes,
        tail_cache_bytes: pick(4..12) * chunk_bytes,
        recent_bytes: 2 * chunk_bytes,
        cold_cache_bytes: pick(2..8) * chunk_bytes,
        gather_bytes: 4 * chunk_bytes,
        in_place_bytes_min: BLOCK,
        segment_write_bytes: pick(1..5) * BLOCK,
        segment_write_depth: pick(1..5),
        journal_linger: Duration::from_micros(100 * pick(0..2) as u64),
        journal_bytes: (pick(17..80) * BLOCK) as u64,
        journal_bypass_bytes: pick(2000..9000),
        journal_share_bytes: [0, 2000, 8000, 8000][pick(0..4)],
        journal_overlap_bytes_min: pick(0..2000),
        read_ahead_bytes: pick(1..4) * BLOCK,
        compaction_io_bytes: BLOCK,
        index_interval_bytes: pick(1..3000) as u64,
        open_files_max: pick(2..10),
        checkpoint_bytes: pick(50_000..500_000) as u64,
        checkpoint_interval: Duration::from_secs(60),
        // Mostly out of reach, since syncing everything can hide a sync that is missing.
        sync_filesystem_logs_min: pick(1..12),
        incremental_checkpoint_bytes_min: [0, usize::MAX][pick(0..2)],
    }
}

#[derive(Clone)]
pub(super) struct Open {
    pub(super) log_manager: Rc<LogManager>,
    pub(super) log: Rc<Log>,
    pub(super) observer: Rc<ModelObserver>,
}

pub(super) struct Node {
    log_managers: Vec<Rc<LogManager>>,
    /// Held while a topic is created or deleted.
    pub(super) changing: Mutex<()>,
    pub(super) logs: RefCell<BTreeMap<LogId, Open>>,
}

/// One shard's logs, with the observers in them.
#[derive(Clone, Default)]
struct Share {
    logs: Vec<Assigned>,
    tallies: Vec<Rc<ModelObserver>>,
}

#[derive(Clone, Copy)]
pub(super) struct Topic {
    pub(super) id: Uuid,
    pub(super) name: &'static str,
    pub(super) partitions: i32,
}

fn deal(world: &Rc<World>, topics: &[Topic], shards: usize) -> Vec<Share> {
    let mut shares = vec![Share::default(); shards];
    for topic in topics {
        for partition in 0..topic.partitions {
            let (id, share) = (
                LogId {
                    topic: topic.id,
                    partition,
                },
                &mut shares[world.pick(0..shards)],
            );
            let observer = ModelObserver::new(world.expectation(id));
            let policy = Policy {
                durability: observer.durability(),
                segment_bytes: world.pick(3000..80_000) as u64,
                segment_ms: 40,
                uses_reserve: false,
                delete_delay: std::time::Duration::from_millis(partition as u64 % 2 * 5),
            };
            let dir_name = layout::partition_dir_name(topic.name, partition);
            share.logs.push(Assigned {
                id,
                dir_name,
                policy,
                observer: observer.clone(),
            });
            share.tallies.push(observer);
        }
    }
    shares
}

impl Node {
    /// Starts with a random number of shards.
    pub(super) async fn start(world: &Rc<World>) -> io::Result<Rc<Self>> {
        let host: Rc<dyn Host> = Rc::new(world.host.clone());
        let shards = world.pick(1..4);
        let (node_logs, mesh) = (SharedLogState::new(shards), Mesh::new(world.host.clone()));
        let log_managers: Vec<_> = (0..shards)
            .map(|shard| {
                LogManager::new(
                    host.clone(),
                    "/".into(),
                    shard,
                    options(|range| world.pick(range)),
                    (node_logs.clone(), mesh.clone()),
                )
            })
            .collect();
        mesh.connect(&log_managers);
        let shares = deal(world, &world.topics.borrow(), log_managers.len());
        let dir_names = shares
            .iter()
            .flat_map(|share| &share.logs)
            .map(|log| log.dir_name.clone())
            .collect();
        let deleted = world.deleted.borrow().clone();
        let layout = (log_managers.len(), &Default::default());
        let recovery =
            Recovery::load_checkpoints(&log_managers[0], layout, &dir_names, deleted, &|_| false)
                .await?;
        let shards = || log_managers.iter().zip(&shares);
        try_join_all(shards().map(|(log_manager, share)| recovery.find(log_manager, &share.logs)))
            .await?;
        try_join_all(shards().map(|(log_manager, _)| recovery.replay(log_manager))).await?;
        let opened = try_join_all(
            shards().map(|(log_manager, share)| recovery.open(log_manager, &share.logs)),
        )
        .await?;
        try_join_all(shards().map(|(log_manager, _)| recovery.finish(log_manager))).await?;
        world.deleted.borrow_mut().clear();

        let node = Rc::new(Self {
            log_managers,
            changing: Mutex::new(()),
            logs: RefCell::default(),
        });
        for (shard, (share, logs)) in shares.into_iter().zip(opened).enumerate() {
            node.adopt(shard, share, logs);
        }
        Ok(node)
    }

    fn adopt(&self, shard: usize, share: Share, logs: Vec<Rc<Log>>) {
        for ((Assigned { id, .. }, observer), log) in
            share.logs.into_iter().zip(share.tallies).zip(logs)
        {
            self.logs.borrow_mut().insert(
                id,
                Open {
                    log_manager: self.log_managers[shard].clone(),
                    log,
                    observer,
                },
            );
        }
    }

    pub(super) async fn create(&self, world: &Rc<World>, name: &'static str, partitions: i32) {
        let topic = Topic {
            id: Uuid(u128::from(world.host.random()).to_be_bytes()),
            name,
            partitions,
        };
        world.topics.borrow_mut().push(topic);
        self.create_logs(world, topic).await;
    }

    async fn create_logs(&self, world: &Rc<World>, topic: Topic) {
        for (shard, share) in deal(world, &[topic], self.log_managers.len())
            .into_iter()
            .enumerate()
        {
            let logs = self.log_managers[shard].create(&share.logs).await;
            self.adopt(shard, share, logs);
        }
    }

    /// Does nothing if there is no such topic.
    pub(super) async fn delete(&self, world: &World, name: &str) {
        let Some(topic) = world
            .topics
            .borrow_mut()
            .extract_if(.., |it| it.name == name)
            .next()
        else {
            return;
        };
        world.deleted.borrow_mut().insert(topic.id);
        self.remove_logs(topic).await;
        world.deleted.borrow_mut().remove(&topic.id);
    }

    /// As when replicas move to another node and back, and no checkpoint can be written between.
    pub(super) async fn give_up_and_take_back(&self, world: &Rc<World>) {
        let topics = world.topics.borrow().clone();
        world.forget_logs();
        for topic in topics {
            self.remove_logs(topic).await;
            self.create_logs(world, topic).await;
        }
    }

    async fn remove_logs(&self, topic: Topic) {
        let is_its = |id: &LogId, _: &mut _| id.topic == topic.id;
        let removed: Vec<_> = self.logs.borrow_mut().extract_if(.., is_its).collect();
        try_join_all(
            removed
                .iter()
                .map(|(_, open)| open.log_manager.remove(&open.log)),
        )
        .await
        .unwrap();
    }

    pub(super) async fn close(&self) {
        try_join_all(self.log_managers.iter().map(LogManager::close))
            .await
            .unwrap();
    }
}
