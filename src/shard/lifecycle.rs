//! Opening and closing the whole node, led by the first shard.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::unsynced::Unsynced;
use super::{Shard, View};
use crate::cluster::{Broker, BrokerState, Image, Local, Member};
use crate::config::HostPort;
use crate::io::{Acceptor, race, spawn, timeout};
use crate::log::{LogId, Recovery, layout};
use crate::partition::Report;

/// How long a stop waits for replies to reach their clients.
const DRAIN_MAX: Duration = Duration::from_secs(3);

/// The cluster port, and the address at which other nodes reach it.
pub(crate) type PeerPort = ((Box<dyn Acceptor>, super::peers::ServeForwarded), HostPort);

impl Local for Rc<Shard> {
    async fn reports(&self) -> BTreeMap<LogId, Report> {
        if self.view().image.brokers.len() <= 1 {
            return BTreeMap::new();
        }
        let reports = self.on_all(async |shard| Shard::reports(&shard)).await;
        reports.into_iter().flatten().collect()
    }

    async fn set_cut_off(&self, is_cut_off: bool) {
        self.on_all(async move |shard| {
            shard.around.is_cut_off.set(is_cut_off);
            shard.reconsider();
        })
        .await;
    }
}

impl Shard {
    /// Joins the cluster, recovers every log, and waits for the controller to let the node serve.
    /// Abandoning it is as safe as a crash.
    pub(crate) async fn open_node(
        self: &Rc<Self>,
        (address, listeners): (HostPort, BTreeMap<String, HostPort>),
        peer_port: Option<PeerPort>,
    ) -> io::Result<()> {
        let (settings, (acceptor, peer_address)) = (&self.node.settings, peer_port.unzip());
        let broker = Broker {
            id: settings.node_id,
            address,
            listeners,
            peer_address,
            rack: settings.rack.clone(),
            shards: self.node.peers.len() as u16,
            partitions_max: self.node.limits.partitions as u32,
            ..Broker::default()
        };
        let member = Member::start(self.host.clone(), settings.clone(), broker).await?;
        let member = self.member.get_or_init(|| member);
        if let Some(acceptor) = acceptor {
            spawn(self.clone().accept_peers(acceptor));
        }
        race(self.join_and_recover(member), async {
            Err(member.doomed().await)
        })
        .await
    }

    async fn join_and_recover(self: &Rc<Self>, member: &Rc<Member>) -> io::Result<()> {
        let settings = self.settings();
        let cluster_id = member.find_cluster().await?;
        self.node.cluster_id.get_or_init(|| cluster_id);
        let (mut unsynced, lost) = Unsynced::open(self.host.clone(), &settings.data_dir).await?;
        let run = member.register(lost).await?;
        spawn(member.clone().send_heartbeats(self.clone()));

        let view = self.next_view(member.receive_image(run).await);
        self.recover_all(&view).await?;
        view.list_unsynced(&mut unsynced).await?;
        *self.unsynced.lock().await = Some(unsynced);
        self.adopt_everywhere(view.clone()).await;
        member.note_adopted(view.image.version, true);
        spawn(self.clone().follow_metadata());
        spawn(self.clone().follow_controller());
        if let Some(interval) = settings
            .balance_interval
            .filter(|_| self.node.peers.len() > 1)
        {
            self.on_all(async move |shard| spawn(shard.weigh_periodically(interval)))
                .await;
            spawn(self.clone().balance(interval));
        }
        let is_active = |image: &Image| image.state_of(settings.node_id) == BrokerState::Active;
        member.until_shards_see(is_active).await;
        Ok(())
    }

    async fn recover_all(self: &Rc<Self>, view: &Arc<View>) -> io::Result<()> {
        let (image, node) = (&view.image, self.around.node);
        let held = image
            .leaderships()
            .filter(|(_, it)| it.replicas.contains(&node));
        let dir_name = |(id, _): (LogId, _)| {
            layout::partition_dir_name(&image.topics[&id.topic].name, id.partition)
        };
        let recovery = Recovery::survey(
            &self.store,
            self.node.peers.len(),
            &held.map(dir_name).collect(),
            image.deleted.keys().copied().collect(),
            &|id| view.has_moved_away(id),
        )
        .await?;
        let recovery = Arc::new(recovery);
        for step in [Step::Find, Step::Replay, Step::Open, Step::Finish] {
            let (recovery, view) = (recovery.clone(), view.clone());
            let outcomes = self
                .on_all(async move |shard| shard.recover(step, &recovery, &view).await)
                .await;
            outcomes.into_iter().collect::<io::Result<()>>()?;
        }
        Ok(())
    }

    async fn recover(
        self: Rc<Self>,
        step: Step,
        recovery: &Recovery,
        view: &View,
    ) -> io::Result<()> {
        match step {
            Step::Find => recovery.find(&self.store, &self.missing(view).logs).await?,
            Step::Replay => recovery.replay(&self.store).await?,
            Step::Open => {
                let opening = self.missing(view);
                let logs = recovery.open(&self.store, &opening.logs).await?;
                self.note_brokers(&view.image);
                self.take_over(opening, logs);
            }
            Step::Finish => {
                recovery.finish(&self.store).await?;
                self.start_replicating();
                self.start_cleaning();
            }
        }
        Ok(())
    }

    /// Returns if the node can no longer be part of its cluster, and must stop.
    pub(crate) async fn doomed(&self) -> io::Error {
        self.member().doomed().await
    }

    /// Passes leadership to other nodes. Clients are served meanwhile.
    pub(crate) async fn hand_over(&self) {
        self.member().leave().await;
    }

    /// Answers the requests already read, then syncs and closes every log.
    pub(crate) async fn close_node(self: &Rc<Self>) -> io::Result<()> {
        self.on_all(async |shard| timeout(DRAIN_MAX, shard.connections.drain()).await)
            .await;
        let unsynced = self.unsynced.lock().await.take();
        let closed = self
            .on_all(async |shard| {
                shard.replication.is_stopped.set(true);
                shard.stop_slices();
                shard.store.close().await
            })
            .await;
        if closed.iter().any(Result::is_err) {
            return Err(io::Error::other(
                "some logs could not be closed, for the disk error above; the next start recovers them",
            ));
        }
        match unsynced {
            Some(mut unsynced) => unsynced.clear().await,
            None => Ok(()),
        }
    }
}

#[derive(Clone, Copy)]
enum Step {
    Find,
    Replay,
    Open,
    Finish,
}
