//! A node's storage and metadata, started and changed in the order that its shards use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::lock::Mutex;

use super::model::{Tally, World};
use crate::cluster::{Broker, Change, Controller, SoleVoter, Topic};
use crate::config::Settings;
use crate::io::{BLOCK, Host};
use crate::log::{Assigned, Log, LogId, Options, Policy, Recovery, Store, layout};

/// Small enough for a few dozen appends to wrap the journal, evict the caches and roll segments.
fn options(world: &World) -> Options {
    let chunk_bytes = 4 * BLOCK;
    Options {
        chunk_bytes,
        tail_cache_bytes: world.pick(4..12) * chunk_bytes,
        cold_cache_bytes: world.pick(2..8) * chunk_bytes,
        gather_bytes: 4 * chunk_bytes,
        in_place_bytes_min: BLOCK,
        segment_write_bytes: world.pick(1..5) * BLOCK,
        segment_write_depth: world.pick(1..5),
        journal_linger: Duration::from_micros(100 * world.pick(0..2) as u64),
        journal_bytes: (world.pick(17..80) * BLOCK) as u64,
        journal_bypass_bytes: world.pick(2000..9000),
        read_ahead_bytes: world.pick(1..4) * BLOCK,
        compaction_io_bytes: BLOCK,
        index_interval_bytes: world.pick(1..3000) as u64,
        open_files_max: world.pick(2..10),
        checkpoint_bytes: world.pick(50_000..500_000) as u64,
        checkpoint_interval: Duration::from_secs(60),
    }
}

#[derive(Clone)]
pub(super) struct Open {
    pub(super) store: Rc<Store>,
    pub(super) log: Rc<Log>,
    pub(super) tally: Rc<Tally>,
}

pub(super) struct Node {
    stores: Vec<Rc<Store>>,
    pub(super) controller: Mutex<Controller>,
    pub(super) logs: RefCell<BTreeMap<LogId, Open>>,
}

/// One shard's logs, with the observers in them.
#[derive(Clone, Default)]
struct Share {
    logs: Vec<Assigned>,
    tallies: Vec<Rc<Tally>>,
}

fn deal<'a>(
    world: &Rc<World>,
    topics: impl Iterator<Item = &'a Arc<Topic>>,
    shards: usize,
) -> Vec<Share> {
    let mut shares = vec![Share::default(); shards];
    for topic in topics {
        for partition in 0..topic.partitions.len() as i32 {
            let (id, share) = (
                LogId {
                    topic: topic.id,
                    partition,
                },
                &mut shares[world.pick(0..shards)],
            );
            let tally = Tally::new(world.expectation(id));
            let policy = Policy {
                durability: tally.durability(),
                segment_bytes: world.pick(3000..80_000) as u64,
                segment_ms: 40,
                delete_delay: std::time::Duration::from_millis(partition as u64 % 2 * 5),
            };
            let dir_name = layout::partition_dir_name(&topic.name, partition);
            share.logs.push(Assigned {
                id,
                dir_name,
                policy,
                observer: tally.clone(),
            });
            share.tallies.push(tally);
        }
    }
    shares
}

impl Node {
    /// Starts with a random number of shards.
    pub(super) async fn start(world: &Rc<World>) -> io::Result<Rc<Self>> {
        let host: Rc<dyn Host> = Rc::new(world.host.clone());
        let (quorum, committed) = SoleVoter::open(host.clone(), Path::new("/")).await?;
        let mut controller = Controller::new(
            host.clone(),
            Box::new(quorum),
            &committed,
            Arc::new(Settings::default()),
            100,
        );
        controller
            .register(Broker {
                id: 1,
                host: "localhost".into(),
                port: 1,
                rack: None,
            })
            .await?;
        let image = controller.image().clone();

        let stores: Vec<_> = (0..world.pick(1..4))
            .map(|shard| Store::new(host.clone(), "/".into(), shard, options(world)))
            .collect();
        let shares = deal(world, image.topics.values(), stores.len());
        let dir_names = shares
            .iter()
            .flat_map(|share| &share.logs)
            .map(|log| log.dir_name.clone())
            .collect();
        let recovery =
            Recovery::survey(&stores[0], stores.len(), &dir_names, image.deleted.clone()).await?;
        let shards = || stores.iter().zip(&shares);
        try_join_all(shards().map(|(store, share)| recovery.find(store, &share.logs))).await?;
        try_join_all(shards().map(|(store, _)| recovery.replay(store))).await?;
        let opened =
            try_join_all(shards().map(|(store, share)| recovery.open(store, &share.logs))).await?;
        try_join_all(shards().map(|(store, _)| recovery.finish(store))).await?;
        controller.forget_deleted().await?;

        let node = Rc::new(Self {
            stores,
            controller: Mutex::new(controller),
            logs: RefCell::default(),
        });
        for (shard, (share, logs)) in shares.into_iter().zip(opened).enumerate() {
            node.adopt(shard, share, logs);
        }
        Ok(node)
    }

    fn adopt(&self, shard: usize, share: Share, logs: Vec<Rc<Log>>) {
        for ((Assigned { id, .. }, tally), log) in
            share.logs.into_iter().zip(share.tallies).zip(logs)
        {
            self.logs.borrow_mut().insert(
                id,
                Open {
                    store: self.stores[shard].clone(),
                    log,
                    tally,
                },
            );
        }
    }

    /// Creates or deletes a topic; `None` if the controller refuses.
    pub(super) async fn change(
        &self,
        world: &Rc<World>,
        controller: &mut Controller,
        change: Change,
    ) -> Option<Arc<Topic>> {
        let topic = controller
            .propose(vec![change], false)
            .await
            .remove(0)
            .ok()?;
        if controller.image().deleted.contains(&topic.id) {
            let removed: Vec<_> = self
                .logs
                .borrow_mut()
                .extract_if(.., |id, _| id.topic == topic.id)
                .collect();
            try_join_all(removed.iter().map(|(_, open)| open.store.remove(&open.log)))
                .await
                .unwrap();
            controller.forget_deleted().await.unwrap();
        } else {
            for (shard, share) in deal(world, [&topic].into_iter(), self.stores.len())
                .into_iter()
                .enumerate()
            {
                let logs = self.stores[shard].create(&share.logs).await;
                self.adopt(shard, share, logs);
            }
        }
        Some(topic)
    }

    pub(super) async fn close(&self) {
        try_join_all(self.stores.iter().map(Store::close))
            .await
            .unwrap();
    }
}
