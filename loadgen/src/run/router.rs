//! Keeps the links pointed at the leaders and coordinators, without waiting for any broker.

use std::collections::HashMap;
use std::io;

use mio::Registry;
use ringmill::wire::ErrorCode;

use super::clock::{MILLISECOND, Nanos};
use super::group_link::GroupRoute;
use super::links::{Dialer, Links};
use super::run_state::RunState;
use super::transaction_link::TransactionRoute;
use crate::client::{
    self, BrokerView, Cluster, Connection, LeaderCache, MetadataPollers, Versions,
};
use crate::error::{Error, Result};
use crate::workload::Workload;

/// The interval between metadata polls while something is failing or unresponsive.
const POLL_INTERVAL: Nanos = 100 * MILLISECOND;
/// A broker that leaves a request unanswered for this long may have been replaced.
const UNRESPONSIVE_AFTER: Nanos = 400 * MILLISECOND;
/// Connecting blocks, so it is tried only on a broker that has answered within this time.
const METADATA_AGE_MAX: Nanos = 300 * MILLISECOND;

/// The result of a broker's last successful poll.
struct BrokerState {
    at: Nanos,
    versions: Versions,
    coordinators: Vec<Option<String>>,
}

pub struct Router {
    pollers: MetadataPollers,
    topics: Vec<LeaderCache>,
    brokers: HashMap<String, BrokerState>,
    /// The error of each broker whose last poll failed.
    failures: HashMap<String, String>,
    /// Some link is closed or paused.
    pub is_recovering: bool,
    pub next_poll: Nanos,
}

impl Router {
    pub fn new(clusters: &[Cluster], partitions: usize, links: &Links) -> Self {
        let names: Vec<_> = clusters.iter().map(Cluster::topic).collect();
        let groups = links.subscriptions.iter().filter_map(|it| it.group.clone());
        let ids = links.transactors().map(|it| it.id.clone());
        Self {
            pollers: MetadataPollers::new(
                clusters[0].addresses(),
                &names,
                groups.collect(),
                ids.collect(),
            ),
            topics: (names.iter().map(|it| LeaderCache::new(it, partitions))).collect(),
            brokers: HashMap::new(),
            failures: HashMap::new(),
            is_recovering: true,
            next_poll: 0,
        }
    }

    /// Applies poll results and reopens links. Takes `run_state.transient_error`, and sets it again if
    /// something still fails.
    pub fn reconcile(
        &mut self,
        (links, run_state): (&mut Links, &mut RunState),
        workload: &Workload,
        registry: &Registry,
    ) -> Result<()> {
        let now = run_state.clock.now();
        let cutoff = now.saturating_sub(UNRESPONSIVE_AFTER);
        self.is_recovering |= run_state.transient_error.take().is_some();
        let (mut has_result, mut has_changed) = (false, false);
        while let Some((address, outcome)) = self.pollers.next_result() {
            has_result = true;
            has_changed |= self.update(address, outcome, now)?;
        }
        if has_changed || (has_result && self.is_recovering) {
            self.is_recovering = false;
            self.follow(links, run_state, workload, registry)?;
        }
        if has_result {
            links.close_stale(cutoff, run_state)?;
        }
        if now >= self.next_poll
            && (self.is_recovering || links.unresponsive_since(cutoff).is_some())
        {
            self.pollers.poll_all()?;
            self.next_poll = now + POLL_INTERVAL;
        }
        Ok(())
    }

    /// Returns whether a leader or a coordinator may have changed.
    fn update(&mut self, address: String, outcome: Result<BrokerView>, now: Nanos) -> Result<bool> {
        let view = match outcome {
            Ok(view) => view,
            Err(Error::Unreachable { source, .. }) => {
                self.failures.insert(address, source.to_string());
                return Ok(false);
            }
            Err(error) => return ignore_transient(Err::<(), _>(error)).map(|_| false),
        };
        self.failures.remove(&address);
        let described = view.metadata.topics.iter();
        let described: HashMap<_, _> = described.map(|it| (it.name.as_deref(), it)).collect();
        let mut has_changed = false;
        for known in &mut self.topics {
            let topic = (described.get(&Some(known.topic.as_str())).copied())
                .ok_or_else(|| Error::bad_reply("Metadata leaves out a topic"))?;
            let updated = known.update(topic, &view.metadata.brokers);
            has_changed |= ignore_transient(updated)? == Some(true);
        }
        let coordinators = view.coordinators.into_iter().map(ignore_transient);
        let broker = BrokerState {
            at: now,
            versions: view.versions,
            coordinators: coordinators.collect::<Result<_>>()?,
        };
        let earlier = self.brokers.get(&address);
        has_changed |= earlier.is_none_or(|it| it.coordinators != broker.coordinators);
        self.brokers.insert(address, broker);
        Ok(has_changed)
    }

    fn broker(&self, address: &str, since: Nanos) -> Result<&BrokerState> {
        let broker = self.brokers.get(address).filter(|it| it.at >= since);
        broker.ok_or_else(|| match self.failures.get(address) {
            Some(cause) => client::unreachable(address, io::Error::other(cause.clone())),
            None => client::unreachable(address, io::ErrorKind::WouldBlock.into()),
        })
    }

    /// FindCoordinator has no epoch, so the brokers that answered recently vote.
    fn coordinator(&self, key: usize, since: Nanos) -> Result<(&str, &Versions)> {
        let fresh = self.brokers.values().filter(|it| it.at >= since);
        let mut votes: Vec<_> = fresh.flat_map(|it| &it.coordinators[key]).collect();
        fastrand::shuffle(&mut votes);
        let support = |address: &&&String| votes.iter().filter(|it| it == address).count();
        let address = *votes
            .iter()
            .max_by_key(support)
            .ok_or_else(|| Error::Refused {
                action: "name a coordinator".to_owned(),
                code: ErrorCode::COORDINATOR_NOT_AVAILABLE,
                message: None,
            })?;
        Ok((address, &self.broker(address, 0)?.versions))
    }

    fn follow(
        &self,
        links: &mut Links,
        run_state: &mut RunState,
        workload: &Workload,
        registry: &Registry,
    ) -> Result<()> {
        let now = run_state.clock.now();
        let fresh_since = now.saturating_sub(METADATA_AGE_MAX);
        let dial: Dialer = &|address, token| {
            self.broker(address, fresh_since)?;
            Connection::open(address, registry, token)
        };
        for (topic, leader_cache) in self.topics.iter().enumerate() {
            let mut routes = leader_cache.routes(|it| Ok(self.broker(it, 0)?.versions.clone()))?;
            links.follow((topic, &routes), workload, dial, run_state)?;
            if let Some(error) = routes.missing.take() {
                run_state.tolerate(error)?;
                continue;
            }
            let of_topic = (links.subscriptions.iter_mut()).filter(|it| it.topic == topic);
            for subscription in of_topic.filter(|it| it.is_out_of_range()) {
                let bounds = || Ok((routes.start_offsets()?, routes.end_offsets()?));
                match bounds() {
                    Ok((starts, ends)) => {
                        let truncated = subscription.reset_out_of_range(&starts, &ends, now);
                        run_state.verifier().count_truncated(truncated);
                    }
                    Err(error) => run_state.tolerate(error)?,
                }
            }
        }
        // Either all subscriptions are groups, or none.
        let groups = links.subscriptions.len() * usize::from(workload.consumer_groups);
        for index in 0..groups {
            let name = &self.topics[links.subscriptions[index].topic].topic;
            (self.coordinator(index, fresh_since))
                .and_then(|(address, versions)| GroupRoute::to(address, versions))
                .and_then(|route| links.follow_group((index, name), &route, dial, now))
                .or_else(|error| run_state.tolerate(error))?;
        }
        let routes = (groups..groups + links.transactors().count()).map(|key| {
            (self.coordinator(key, fresh_since))
                .and_then(|(address, versions)| TransactionRoute::to(address, versions))
                .map(Some)
                .or_else(|error| run_state.tolerate(error).map(|()| None))
        });
        links.follow_transactions(routes.collect::<Result<_>>()?, dial, run_state)
    }
}

/// Turns a transient error into `None`, since another broker may have newer metadata.
fn ignore_transient<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.may_pass() => Ok(None),
        outcome => outcome.map(Some),
    }
}
