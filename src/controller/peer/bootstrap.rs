//! Bootstrapping or joining a cluster, and detecting that the seeds belong to a different one.
//!
//! A new node joins the cluster of any seed that has one. A cluster is bootstrapped only when *all*
//! seeds report none, so a node that has lost its disk never bootstraps a second. A sole seed
//! cannot tell a first start from a lost disk, so it never bootstraps: the operator starts it once
//! without seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use futures_util::future::join_all;

use super::{DialError, Handshake, Peers, Purpose};
use crate::config::HostPort;
use crate::controller::raft::{Identity, MemberId};
use crate::controller::{ClusterMember, random_id};
use crate::io::{now, race, sleep};
use crate::wire::Uuid;

pub(super) type Answers = Vec<(HostPort, Result<Handshake, DialError>)>;

const SOLE_SEED: &str = "this node is the only seed, and has no data. If it belongs to a cluster, \
    start the other nodes. To bootstrap a new cluster, start it once without --seeds";

enum BootstrapStep {
    Join(Uuid),
    Bootstrap(BTreeMap<MemberId, Option<HostPort>>),
    Wait(String),
}

/// How many of the seeds belong to each cluster.
fn clusters(answers: &Answers) -> BTreeMap<Uuid, usize> {
    let mut counts = BTreeMap::new();
    for cluster in (answers.iter()).filter_map(|(_, answer)| answer.as_ref().ok()?.cluster) {
        *counts.entry(cluster).or_default() += 1;
    }
    counts
}

fn majority_cluster(answers: &Answers) -> Option<Uuid> {
    let mut counts = clusters(answers).into_iter();
    (counts.find(|(_, count)| *count > answers.len() / 2)).map(|(cluster, _)| cluster)
}

fn next_step(own: MemberId, answers: &Answers) -> io::Result<BootstrapStep> {
    let known = clusters(answers);
    let only = known.keys().next().copied().filter(|_| known.len() == 1);
    if let Some(cluster) = only.or(majority_cluster(answers)) {
        return Ok(BootstrapStep::Join(cluster));
    }
    if !known.is_empty() {
        return Ok(BootstrapStep::Wait(
            "the seeds belong to different clusters".into(),
        ));
    }
    let own_seeds = BTreeSet::from_iter(answers.iter().map(|(seed, _)| seed));
    let (mut initial_voters, mut nodes) = (BTreeMap::new(), BTreeMap::new());
    for (seed, answer) in answers {
        let handshake = match answer {
            Ok(handshake) => handshake,
            Err(error) => return Ok(BootstrapStep::Wait(format!("seed {seed}: {error}"))),
        };
        if let Some(twin) = nodes.insert(handshake.node(), seed) {
            return Err(io::Error::other(format!(
                "the seeds {twin} and {seed} are both node {}. Give each its own --node-id",
                handshake.node()
            )));
        }
        if !matches!(&handshake.purpose, Purpose::Introduction { seeds } if BTreeSet::from_iter(seeds) == own_seeds)
        {
            return Ok(BootstrapStep::Wait(format!(
                "seed {seed} was started with different --seeds"
            )));
        }
        initial_voters.insert(handshake.member, Some(seed.clone()));
    }
    Ok(match initial_voters.keys().next() == Some(&own) {
        true if initial_voters.len() == 1 => BootstrapStep::Wait(SOLE_SEED.into()),
        true => BootstrapStep::Bootstrap(initial_voters),
        false => BootstrapStep::Wait(
            "the seed with the lowest node id will bootstrap the cluster".into(),
        ),
    })
}

impl Peers {
    /// Exchanges handshakes with every seed, and records which member is at each, this one
    /// included.
    pub(in crate::controller) async fn ask_seeds(&self) -> Answers {
        let ask = async |seed: &HostPort| {
            let answer = self.introduce(seed).await;
            match &answer {
                Ok(it)
                    if it.incarnation_id == Some(self.incarnation_id)
                        && self.settings.leaves_address_open() =>
                {
                    self.set_own_address(Some(seed.clone()))
                }
                Ok(it) if self.is_of_this_cluster(it) => {
                    self.found_at_seed(it.member, seed.clone())
                }
                _ => {}
            }
            (seed.clone(), answer)
        };
        join_all(self.settings.seeds.iter().map(ask)).await
    }

    pub(super) fn is_of_this_cluster(&self, other: &Handshake) -> bool {
        other.belongs_to(self.file.identity().cluster)
    }

    /// Returns the cluster's id, once the node has one and may start Raft. Its cluster port must be open.
    pub(crate) async fn find_cluster(&self) -> io::Result<Uuid> {
        let membership = self.file.membership();
        let is_alone = membership.nodes().count() <= 1;
        self.update_membership(&membership);
        if self.own_address().is_none() && !is_alone {
            return Err(io::Error::other(format!(
                "{:?} belongs to a cluster of several nodes. Start with --cluster-listen and --seeds, \
                 or make it a cluster of its own with `ringmill cluster recover`",
                self.settings.data_dir
            )));
        }
        let cluster = match self.file.identity().cluster {
            Some(cluster) => self.rejoin(cluster, &membership).await.map(|()| cluster)?,
            None => self.bootstrap_or_join().await?,
        };
        if self.own_address().is_some_and(|it| it.is_wildcard()) {
            return Err(io::Error::other(
                "other nodes cannot connect to a wildcard address, and no seed is this node. Set cluster.advertise",
            ));
        }
        Ok(cluster)
    }

    pub(super) fn check_cluster(
        &self,
        own: Uuid,
        is_alone: bool,
        answers: &Answers,
    ) -> io::Result<()> {
        let is_own =
            |it: &Result<Handshake, _>| it.as_ref().is_ok_and(|it| it.member == self.member());
        let seeds = answers.iter().filter(|(_, it)| !is_own(it)).count();
        // A member of a cluster is not stopped by one stray seed, even if it has no other.
        let outweighs = |count: usize| is_alone || count > (seeds / 2).max(1);
        let mut others = clusters(answers).into_iter().filter(|(it, _)| *it != own);
        match others.find(|(_, count)| outweighs(*count)) {
            None => Ok(()),
            Some((other, _)) => Err(io::Error::other(format!(
                "{:?} belongs to cluster {own}, but the seeds to cluster {other}. Correct --seeds. Two \
                 clusters cannot merge: the nodes of the one that you give up need empty data directories",
                self.settings.data_dir
            ))),
        }
    }

    async fn bootstrap_or_join(&self) -> io::Result<Uuid> {
        let (file, own) = (&self.file, self.member());
        let mut next_warning = now() + self.timing.timeout;
        let (cluster, initial_voters) = loop {
            if self.settings.seeds.is_empty() {
                break (random_id(), [(own, self.own_address())].into());
            }
            match next_step(own, &self.ask_seeds().await)? {
                BootstrapStep::Join(cluster) => break (cluster, BTreeMap::new()),
                _ if let Some(cluster) = self.claimed_by.get() => break (cluster, BTreeMap::new()),
                BootstrapStep::Bootstrap(initial_voters) => break (random_id(), initial_voters),
                BootstrapStep::Wait(why) if now() >= next_warning => {
                    tracing::warn!("waiting to join or bootstrap a cluster: {why}");
                    next_warning = now() + self.timing.request_timeout();
                }
                BootstrapStep::Wait(_) => {}
            }
            sleep(self.timing.retry_pause()).await;
        };
        let identity = Identity {
            cluster: Some(cluster),
            initial_voters,
            ..file.identity()
        };
        file.set_identity(identity).await.map(|()| cluster)
    }
}

impl ClusterMember {
    /// Starts an election at once if this node bootstraps the cluster or is its sole voter.
    pub(in crate::controller) async fn start_first_election(&self) -> io::Result<()> {
        let (file, raft) = (&self.controller.applied.file, &self.controller.raft);
        let (initial_voters, has_leader) = (file.identity().initial_voters, || {
            self.controller_id().is_some()
        });
        if !initial_voters.is_empty() && !raft.is_initialized().await.map_err(io::Error::other)? {
            raft.initialize(initial_voters)
                .await
                .map_err(io::Error::other)?;
            // The others adopt the cluster id within one retry pause, and only then vote.
            let elected = self.controller.raft_changed.until(has_leader);
            race(elected, sleep(2 * self.timing.retry_pause())).await;
            if has_leader() {
                return Ok(());
            }
        } else if !self.controller.peers.is_sole_voter() {
            return Ok(());
        }
        raft.trigger().elect(false).await.map_err(io::Error::other)
    }
}
