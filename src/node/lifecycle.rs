//! Opening and closing the whole node.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::BrokerServer;
use super::cluster_listener::ServeForwarded;
use super::unsynced::Unsynced;
use crate::config::HostPort;
use crate::controller::peer::Peers;
use crate::controller::{ClusterMember, LocalShards};
use crate::io::{Acceptor, race, sleep, spawn, timeout};
use crate::log::superblock::{JournalEnds, Superblock, SuperblockFile};
use crate::log::{LogId, Recovery, check_journals, layout};
use crate::metadata::{Broker, BrokerState, Image};
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::AlterPartition;
use crate::shard::{ReplicaManager, Replication, Shard, View};

/// How long a stop waits for replies to reach their clients.
const DRAIN_MAX: Duration = Duration::from_secs(3);

/// The cluster port, and the address at which other nodes reach it.
pub(crate) type PeerPort = ((Box<dyn Acceptor>, ServeForwarded), HostPort);

impl LocalShards for Rc<Shard> {
    async fn alter_partitions(&self) -> (BTreeMap<LogId, AlterPartition>, bool) {
        if self.view().image.brokers.len() <= 1 {
            return Default::default();
        }
        let reports = self
            .mesh
            .ask_all(async |it: Rc<ReplicaManager>| it.alter_partitions())
            .await;
        let is_partial = reports.iter().any(|it| it.1);
        (
            reports.into_iter().flat_map(|it| it.0).collect(),
            is_partial,
        )
    }

    fn is_full(&self) -> bool {
        self.is_disk_full()
    }

    async fn set_isolated(&self, is_isolated: bool) {
        self.mesh
            .ask_all(async move |shard: Rc<Shard>| {
                shard.replicas.context().is_isolated.set(is_isolated);
                shard.on_liveness_change();
            })
            .await;
    }
}

impl BrokerServer {
    /// Joins the cluster, recovers every log, and waits for the controller to let the node serve.
    /// Abandoning it is as safe as a crash.
    pub(crate) async fn open(
        self: &Rc<Self>,
        (address, listeners): (HostPort, BTreeMap<String, HostPort>),
        peer_port: Option<PeerPort>,
    ) -> io::Result<()> {
        let (settings, (acceptor, peer_address)) = (&self.shard.node.settings, peer_port.unzip());
        let broker = Broker {
            id: settings.node_id,
            address,
            listeners,
            rack: settings.rack.clone(),
            shards: self.shard.node.shards.len() as u16,
            partitions_max: self.shard.node.limits.partitions as u32,
            ..Broker::default()
        };
        let (superblock, stopped_cleanly) = self.check_directory().await?;
        let opened = (superblock.clone(), stopped_cleanly);
        let peers = Peers::open(
            self.shard.host.clone(),
            settings.clone(),
            opened,
            peer_address,
        )
        .await?;
        if let Some(acceptor) = acceptor {
            spawn(self.clone().accept_peers(peers.clone(), acceptor));
        }
        let cluster_id = peers.find_cluster().await?;
        self.shard.node.cluster_id.get_or_init(|| cluster_id);
        let member = ClusterMember::start(peers, broker).await?;
        self.shard.mesh.attach(member.clone());
        let member = self.member.get_or_init(|| member);
        race(self.join_and_recover(member, superblock), async {
            Err(member.until_failed().await)
        })
        .await
    }

    /// Changes nothing. Also returns whether the directory is as a clean stop left it.
    async fn check_directory(&self) -> io::Result<(Rc<SuperblockFile>, bool)> {
        let (settings, dir) = (self.shard.settings(), &self.shard.settings().data_dir);
        let file = SuperblockFile::open(self.shard.host.clone(), dir).await?;
        let superblock = file.get();
        if superblock.needs_auth_setting && !settings.given.contains("auth") {
            return Err(io::Error::other(format!(
                "{dir:?} was recovered from a cluster with logins. Start with --auth sasl, or open it to all with --auth none"
            )));
        }
        #[cfg(test)]
        if is_planted(Bug::TrustOldFile) {
            return Ok((file, superblock.closed_at.is_some()));
        }
        let is_whole = check_journals(&*self.shard.host, dir, &superblock).await?;
        Ok((file, is_whole && superblock.closed_at.is_some()))
    }

    async fn join_and_recover(
        self: &Rc<Self>,
        member: &Rc<ClusterMember>,
        superblock: Rc<SuperblockFile>,
    ) -> io::Result<()> {
        let settings = self.shard.settings();
        let (mut unsynced, lost) = Unsynced::open(
            self.shard.host.clone(),
            &settings.data_dir,
            &superblock.get(),
        )
        .await?;
        let broker_epoch = member.register(lost).await?;
        self.shard
            .node
            .registration
            .get_or_init(|| member.registration());
        spawn(member.clone().send_heartbeats(self.shard.clone()));

        let view = self.next_view(member.receive_image(broker_epoch).await);
        let (held, limit) = (
            view.image.replicas_on(settings.node_id),
            self.shard.node.limits.partitions,
        );
        if held > limit {
            tracing::warn!(
                "this node holds {held} replicas, and --memory allows {limit}; raise it"
            );
        }
        let start_count = self.recover_all(&view, &superblock).await?;
        unsynced.list(&View::default(), &view).await?;
        let start = |it: &mut Superblock| {
            (it.start_count, it.journals) = (start_count, self.shard.node.shards.len() as u16);
            (it.accepts_loss, it.needs_auth_setting) = (false, false);
            it.needed_login = settings.needs_login;
        };
        superblock.update(start).await?;
        self.on_shards(async |shard| {
            Replication::start(&shard);
            shard
                .replicas
                .clone()
                .start_cleaning(shard.memory.offset_map.clone());
        })
        .await;
        *self.unsynced.lock().await = Some(unsynced);
        self.adopt_everywhere(view.clone()).await;
        member.note_published(view.image.version);
        spawn(self.clone().follow_metadata());
        spawn(self.clone().work_off_backlog());
        spawn(self.clone().follow_controller());
        spawn(self.clone().report_load());
        if settings.remote_url.is_some() {
            spawn(self.clone().manage_remote_storage());
        }
        spawn(self.clone().store_journal_ends(superblock));
        if let Some(interval) = settings
            .balance_interval
            .filter(|_| self.shard.node.shards.len() > 1)
        {
            self.start_balancing(interval).await;
        }
        let is_active = |image: &Image| image.state_of(settings.node_id) == BrokerState::Active;
        member.until_shards_see(is_active).await;
        Ok(())
    }

    /// A journal that is put back from earlier in this run looks valid by itself.
    async fn store_journal_ends(self: Rc<Self>, superblock: Rc<SuperblockFile>) {
        loop {
            sleep(self.shard.settings().node_timeout / 4).await;
            let mut ends = JournalEnds::default();
            let all = self
                .on_shards(async |shard| shard.replicas.log_manager().journal_end())
                .await;
            (all.into_iter().enumerate()).for_each(|(shard, end)| ends.add(shard, end));
            if ends != superblock.get().journal_ends
                && let Err(error) = superblock.update(|it| it.journal_ends = ends).await
            {
                // What it had still holds.
                tracing::debug!(%error, "cannot write the superblock");
            }
        }
    }

    /// Returns the run that the new journals are of.
    async fn recover_all(
        self: &Rc<Self>,
        view: &Arc<View>,
        superblock: &SuperblockFile,
    ) -> io::Result<u64> {
        let (image, node) = (&view.image, self.shard.settings().node_id);
        let held = image
            .partitions()
            .filter(|(_, it)| it.replicas.contains(&node));
        let dir_name = |(id, _): (LogId, _)| {
            layout::partition_dir_name(&image.topics[&id.topic].name, id.partition)
        };
        let recovery = Recovery::load_checkpoints(
            self.shard.replicas.log_manager(),
            (self.shard.node.shards.len(), &superblock.get()),
            &held.map(dir_name).collect(),
            image.deleted.keys().copied().collect(),
            &|id| view.has_moved_away(id),
        )
        .await?;
        let recovery = Arc::new(recovery);
        for step in [Step::Find, Step::Replay, Step::Open, Step::Finish] {
            if matches!(step, Step::Finish) {
                // All that they held is in the segments.
                let void = |it: &mut Superblock| {
                    (it.start_count, it.journals) = (recovery.start_count, 0);
                    it.journal_ends = JournalEnds::default();
                };
                superblock.update(void).await?;
            }
            let (recovery, view) = (recovery.clone(), view.clone());
            let outcomes = self
                .on_shards(async move |shard| {
                    recover(&shard.replicas, step, &recovery, &view).await
                })
                .await;
            outcomes.into_iter().collect::<io::Result<()>>()?;
        }
        Ok(recovery.start_count)
    }

    /// Returns if the node can no longer be part of its cluster, and must stop.
    pub(crate) async fn until_failed(&self) -> io::Error {
        self.member().until_failed().await
    }

    /// Passes leadership to other nodes. Clients are served meanwhile.
    pub(crate) async fn hand_over(&self) {
        self.member().controlled_shutdown().await;
    }

    /// Answers the requests already read, then syncs and closes every log.
    pub(crate) async fn close(self: &Rc<Self>) -> io::Result<()> {
        self.on_shards(async |shard| timeout(DRAIN_MAX, shard.connections.drain()).await)
            .await;
        let unsynced = self.unsynced.lock().await.take();
        self.is_closing.set(true);
        drop(self.backlog_lock.lock().await);
        let closed = self
            .on_shards(async |shard| {
                shard.replicas.begin_closing();
                shard.coordinators.stop();
                shard.replicas.log_manager().close().await
            })
            .await;
        let Ok(closed_at) = closed.into_iter().sum() else {
            return Err(io::Error::other(
                "some logs could not be closed, for the disk error above; the next start recovers them",
            ));
        };
        let Some(mut unsynced) = unsynced else {
            return Ok(());
        };
        unsynced.clear().await?;
        let superblock = self.member().superblock();
        superblock.update(|it| it.closed_at = Some(closed_at)).await
    }
}

#[derive(Clone, Copy)]
enum Step {
    Find,
    Replay,
    Open,
    Finish,
}

async fn recover(
    replicas: &ReplicaManager,
    step: Step,
    recovery: &Recovery,
    view: &View,
) -> io::Result<()> {
    let log_manager = replicas.log_manager();
    match step {
        Step::Find => {
            recovery
                .find(log_manager, &replicas.assigned(view).logs)
                .await
        }
        Step::Replay => recovery.replay(log_manager).await,
        Step::Open => {
            let opening = replicas.assigned(view);
            let logs = recovery.open(log_manager, &opening.logs).await?;
            replicas.note_brokers(&view.image);
            replicas.add(opening, logs);
            Ok(())
        }
        Step::Finish => recovery.finish(log_manager).await,
    }
}
