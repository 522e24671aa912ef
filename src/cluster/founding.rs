//! How a node comes to belong to a cluster, and notices that it belongs to the wrong one.
//!
//! A new node joins the cluster of any seed that has one. A cluster is founded only when *all* seeds
//! say that they have none, so a node that has lost its disk never founds a second.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use futures_util::future::join_all;

use super::peer::{DialError, Greeting, Purpose};
use super::raft::{Identity, MemberId};
use super::{Member, random_id};
use crate::config::HostPort;
use crate::io::{now, race, sleep};
use crate::wire::Uuid;

type Answers = Vec<(HostPort, Result<Greeting, DialError>)>;

enum Verdict {
    Join(Uuid),
    Found(BTreeMap<MemberId, Option<HostPort>>),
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

fn most_seeds(answers: &Answers) -> Option<Uuid> {
    let mut counts = clusters(answers).into_iter();
    (counts.find(|(_, count)| *count > answers.len() / 2)).map(|(cluster, _)| cluster)
}

fn judge(own: MemberId, answers: &Answers) -> io::Result<Verdict> {
    let known = clusters(answers);
    let only = known.keys().next().copied().filter(|_| known.len() == 1);
    if let Some(cluster) = only.or(most_seeds(answers)) {
        return Ok(Verdict::Join(cluster));
    }
    if !known.is_empty() {
        return Ok(Verdict::Wait(
            "the seeds belong to different clusters".into(),
        ));
    }
    let own_seeds = BTreeSet::from_iter(answers.iter().map(|(seed, _)| seed));
    let (mut founders, mut nodes) = (BTreeMap::new(), BTreeMap::new());
    for (seed, answer) in answers {
        let greeting = match answer {
            Ok(greeting) => greeting,
            Err(error) => return Ok(Verdict::Wait(format!("seed {seed}: {error}"))),
        };
        if let Some(twin) = nodes.insert(greeting.node(), seed) {
            return Err(io::Error::other(format!(
                "the seeds {twin} and {seed} are both node {}. Give each its own --node-id",
                greeting.node()
            )));
        }
        if !matches!(&greeting.purpose, Purpose::Introduction { seeds } if BTreeSet::from_iter(seeds) == own_seeds)
        {
            return Ok(Verdict::Wait(format!("seed {seed} has other --seeds")));
        }
        founders.insert(greeting.member, Some(seed.clone()));
    }
    Ok(match founders.keys().next() == Some(&own) {
        true => Verdict::Found(founders),
        false => Verdict::Wait("the seed with the lowest node id is about to found it".into()),
    })
}

impl Member {
    /// A cluster whose only seed has lost its disk has no other way to get that node back.
    pub(crate) fn note_stranger(&self, greeting: Greeting) {
        if let (Some(cluster), Purpose::Calls { from }) = (greeting.cluster, greeting.purpose)
            && self.controller.applied.file.identity().cluster.is_none()
        {
            self.claimed_by.set(Some(cluster));
            self.hint.replace(from);
        }
    }

    /// Also notes which members are at which seeds, this one included.
    pub(super) async fn ask_seeds(&self) -> Answers {
        let seeds = &self.settings.seeds;
        let ask = async |seed: &HostPort| {
            let answer = self.controller.lines.introduce(seed, seeds.clone()).await;
            let own = self.greeting();
            match &answer {
                Ok(it) if it.member == own.member && self.settings.leaves_address_open() => {
                    self.controller.lines.set_own_address(Some(seed.clone()))
                }
                Ok(it) if own.admits(it) => {
                    (self.controller.lines).found_at_seed(it.member, seed.clone())
                }
                _ => {}
            }
            (seed.clone(), answer)
        };
        join_all(seeds.iter().map(ask)).await
    }

    /// Returns the cluster's id, once the node has one. Its cluster port must be open.
    pub(crate) async fn find_cluster(&self) -> io::Result<Uuid> {
        let (file, raft) = (&self.controller.applied.file, &self.controller.raft);
        // Unlike Raft's metrics, this is right from the first moment.
        let stored = raft.with_raft_state(|it| it.membership_state.effective().clone());
        let stored = stored.await.map_err(io::Error::other)?;
        let (lines, is_alone) = (&self.controller.lines, stored.nodes().count() <= 1);
        lines.follow(stored.membership());
        if lines.own_address().is_none() && !is_alone {
            return Err(io::Error::other(format!(
                "{:?} belongs to a cluster of several nodes. Start with --cluster-listen and --seeds",
                self.settings.data_dir
            )));
        }
        let cluster = match file.identity().cluster {
            Some(cluster) => self
                .check_cluster(cluster, is_alone)
                .await
                .map(|()| cluster)?,
            None => self.found_or_join().await?,
        };
        if lines
            .own_address()
            .is_some_and(|address| address.is_wildcard())
        {
            return Err(io::Error::other(
                "other nodes cannot connect to a wildcard address, and no seed is this node. Set cluster.advertise",
            ));
        }
        let founders = file.identity().founders;
        if !founders.is_empty() && !raft.is_initialized().await.map_err(io::Error::other)? {
            raft.initialize(founders).await.map_err(io::Error::other)?;
            // The others take the cluster's id within a pause, and only then vote.
            let has_leader = || self.controller_id().is_some();
            let elected = self.controller.raft_changed.until(has_leader);
            race(elected, sleep(2 * self.timing.retry_pause())).await;
            if !has_leader() {
                raft.trigger()
                    .elect(false)
                    .await
                    .map_err(io::Error::other)?;
            }
        } else if stored.voter_ids().eq([self.broker.member()]) {
            raft.trigger()
                .elect(false)
                .await
                .map_err(io::Error::other)?;
        }
        Ok(cluster)
    }

    async fn check_cluster(&self, own: Uuid, is_alone: bool) -> io::Result<()> {
        let dir = &self.settings.data_dir;
        let mut answers = self.ask_seeds().await;
        answers.retain(|(_, it)| {
            !it.as_ref()
                .is_ok_and(|it| it.member == self.broker.member())
        });
        // A member of a cluster is not stopped by one stray seed.
        let any_other = || {
            clusters(&answers)
                .into_keys()
                .find(|it| *it != own && is_alone)
        };
        if let Some(other) = (most_seeds(&answers).filter(|it| *it != own)).or_else(any_other) {
            return Err(io::Error::other(format!(
                "{dir:?} belongs to cluster {own}, but the seeds to cluster {other}. Correct --seeds. Two \
                 clusters cannot merge: the nodes of the one that you give up need empty data directories"
            )));
        }
        for (seed, answer) in answers {
            if let Some(other) = answer
                .ok()
                .and_then(|it| it.cluster)
                .filter(|it| *it != own)
            {
                tracing::warn!(%seed, cluster = %other, "ignoring a seed of another cluster");
            }
        }
        Ok(())
    }

    async fn found_or_join(&self) -> io::Result<Uuid> {
        let (file, own) = (&self.controller.applied.file, self.broker.member());
        let mut next_notice = now() + self.timing.timeout;
        let unclaimed_at = now() + self.timing.timeout;
        let (cluster, founders) = loop {
            if self.settings.seeds.is_empty() {
                break (
                    random_id(),
                    [(own, self.controller.lines.own_address())].into(),
                );
            }
            match judge(own, &self.ask_seeds().await)? {
                Verdict::Join(cluster) => break (cluster, BTreeMap::new()),
                Verdict::Found(_) if let Some(cluster) = self.claimed_by.get() => {
                    break (cluster, BTreeMap::new());
                }
                Verdict::Found(founders) if founders.len() == 1 && now() < unclaimed_at => {}
                Verdict::Found(founders) => break (random_id(), founders),
                Verdict::Wait(why) if now() >= next_notice => {
                    tracing::warn!("waiting for a cluster to join or to found: {why}");
                    next_notice = now() + self.timing.patience();
                }
                Verdict::Wait(_) => {}
            }
            sleep(self.timing.retry_pause()).await;
        };
        let identity = Identity {
            cluster: Some(cluster),
            founders,
            ..file.identity()
        };
        file.set_identity(identity).await.map(|()| cluster)
    }
}
