//! Keeps the links pointed at the leaders and coordinators, without waiting for any broker.

use std::collections::HashMap;
use std::io;

use mio::Registry;
use ringmill::wire::ErrorCode;

use super::clock::{MILLISECOND, Nanos};
use super::group_link::GroupRoute;
use super::links::{Dialer, Links};
use super::tally::Tally;
use super::transaction_link::TransactionRoute;
use crate::client::{self, Cluster, Connection, Leadership, Scouts, Sighting, Versions};
use crate::error::{Error, Result};
use crate::workload::Workload;

/// The pause between looks at the cluster while something is failing or silent.
const LOOK_PAUSE: Nanos = 100 * MILLISECOND;
/// A broker that owes a reply for this long may have been replaced.
const SILENCE_MAX: Nanos = 400 * MILLISECOND;
/// Connecting blocks, so it is tried only on a broker that has answered within this time.
const FRESH: Nanos = 300 * MILLISECOND;

/// A broker's last answer.
struct Contact {
    at: Nanos,
    versions: Versions,
    coordinators: Vec<Option<String>>,
}

pub struct Router {
    scouts: Scouts,
    topics: Vec<Leadership>,
    contacts: HashMap<String, Contact>,
    /// Of the brokers whose last look failed.
    failures: HashMap<String, String>,
    /// Some link is closed or paused.
    pub is_mending: bool,
    pub next_look: Nanos,
}

impl Router {
    pub fn new(clusters: &[Cluster], partitions: usize, links: &Links) -> Self {
        let names: Vec<_> = clusters.iter().map(Cluster::topic).collect();
        let groups = links.subscriptions.iter().filter_map(|it| it.group.clone());
        let ids = links.transactors().map(|it| it.id.clone());
        Self {
            scouts: Scouts::new(
                clusters[0].addresses(),
                &names,
                groups.collect(),
                ids.collect(),
            ),
            topics: (names.iter().map(|it| Leadership::new(it, partitions))).collect(),
            contacts: HashMap::new(),
            failures: HashMap::new(),
            is_mending: true,
            next_look: 0,
        }
    }

    /// Takes the tally's trouble, and leaves there what it cannot mend yet.
    pub fn steer(
        &mut self,
        (links, tally): (&mut Links, &mut Tally),
        workload: &Workload,
        registry: &Registry,
    ) -> Result<()> {
        let now = tally.clock.now();
        let long_ago = now.saturating_sub(SILENCE_MAX);
        self.is_mending |= tally.trouble.take().is_some();
        let (mut has_heard, mut is_news) = (false, false);
        while let Some((address, outcome)) = self.scouts.next_answer() {
            has_heard = true;
            is_news |= self.learn(address, outcome, now)?;
        }
        if is_news || (has_heard && self.is_mending) {
            self.is_mending = false;
            self.follow(links, tally, workload, registry)?;
        }
        if has_heard {
            links.close_outdated(long_ago, tally)?;
        }
        if now >= self.next_look && (self.is_mending || links.silent_since(long_ago).is_some()) {
            self.scouts.send_out()?;
            self.next_look = now + LOOK_PAUSE;
        }
        Ok(())
    }

    /// Returns whether a leader or a coordinator may have changed.
    fn learn(&mut self, address: String, outcome: Result<Sighting>, now: Nanos) -> Result<bool> {
        let sighting = match outcome {
            Ok(sighting) => sighting,
            Err(Error::Unreachable { source, .. }) => {
                self.failures.insert(address, source.to_string());
                return Ok(false);
            }
            Err(error) => return unless_passing(Err::<(), _>(error)).map(|_| false),
        };
        self.failures.remove(&address);
        let described = sighting.metadata.topics.iter();
        let described: HashMap<_, _> = described.map(|it| (it.name.as_deref(), it)).collect();
        let mut is_news = false;
        for known in &mut self.topics {
            let topic = (described.get(&Some(known.topic.as_str())).copied())
                .ok_or_else(|| Error::bad_reply("Metadata leaves out a topic"))?;
            let learnt = known.learn(topic, &sighting.metadata.brokers);
            is_news |= unless_passing(learnt)? == Some(true);
        }
        let coordinators = sighting.coordinators.into_iter().map(unless_passing);
        let contact = Contact {
            at: now,
            versions: sighting.versions,
            coordinators: coordinators.collect::<Result<_>>()?,
        };
        let earlier = self.contacts.get(&address);
        is_news |= earlier.is_none_or(|it| it.coordinators != contact.coordinators);
        self.contacts.insert(address, contact);
        Ok(is_news)
    }

    fn contact(&self, address: &str, since: Nanos) -> Result<&Contact> {
        let contact = self.contacts.get(address).filter(|it| it.at >= since);
        contact.ok_or_else(|| match self.failures.get(address) {
            Some(cause) => client::unreachable(address, io::Error::other(cause.clone())),
            None => client::unreachable(address, io::ErrorKind::WouldBlock.into()),
        })
    }

    /// The answer has no epoch, so the brokers that answered lately vote.
    fn coordinator(&self, key: usize, since: Nanos) -> Result<(&str, &Versions)> {
        let fresh = self.contacts.values().filter(|it| it.at >= since);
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
        Ok((address, &self.contact(address, 0)?.versions))
    }

    fn follow(
        &self,
        links: &mut Links,
        tally: &mut Tally,
        workload: &Workload,
        registry: &Registry,
    ) -> Result<()> {
        let now = tally.clock.now();
        let lately = now.saturating_sub(FRESH);
        let dial: Dialer = &|address, token| {
            self.contact(address, lately)?;
            Connection::open(address, registry, token)
        };
        for (topic, leadership) in self.topics.iter().enumerate() {
            let mut routes = leadership.routes(|it| Ok(self.contact(it, 0)?.versions.clone()))?;
            links.follow((topic, &routes), workload, dial, tally)?;
            if let Some(error) = routes.missing.take() {
                tally.tolerate(error)?;
                continue;
            }
            let of_topic = (links.subscriptions.iter_mut()).filter(|it| it.topic == topic);
            for subscription in of_topic.filter(|it| it.is_out_of_range()) {
                let bounds = || Ok((routes.start_offsets()?, routes.end_offsets()?));
                match bounds() {
                    Ok((starts, ends)) => {
                        let vanished = subscription.move_into(&starts, &ends, now);
                        tally.ledger.count_vanished(vanished);
                    }
                    Err(error) => tally.tolerate(error)?,
                }
            }
        }
        // Either all subscriptions are groups, or none.
        let groups = links.subscriptions.len() * usize::from(workload.consumer_groups);
        for index in 0..groups {
            let name = &self.topics[links.subscriptions[index].topic].topic;
            (self.coordinator(index, lately))
                .and_then(|(address, versions)| GroupRoute::to(address, versions))
                .and_then(|route| links.follow_group((index, name), &route, dial, now))
                .or_else(|error| tally.tolerate(error))?;
        }
        let routes = (groups..groups + links.transactors().count()).map(|key| {
            (self.coordinator(key, lately))
                .and_then(|(address, versions)| TransactionRoute::to(address, versions))
                .map(Some)
                .or_else(|error| tally.tolerate(error).map(|()| None))
        });
        links.follow_transactions(routes.collect::<Result<_>>()?, workload, dial, tally)
    }
}

/// Another broker may know better.
fn unless_passing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.may_pass() => Ok(None),
        outcome => outcome.map(Some),
    }
}
