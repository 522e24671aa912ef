//! Every connection of one thread. Each serves one producer or one consumer at one broker.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;

use mio::Token;
use mio::event::Event;

use super::clock::Nanos;
use super::fetch_link::FetchLink;
use super::group_link::{GroupLink, GroupRoute};
use super::produce_link::ProduceLink;
use super::producer::Producer;
use super::run_state::RunState;
use super::subscription::Subscription;
use super::transaction_link::{TransactionLink, TransactionRoute};
use super::transactor::Transactor;
use crate::client::{self, Connection, Routes};
use crate::error::Result;
use crate::workload::Workload;

pub type Dialer<'a> = &'a dyn Fn(&str, Token) -> Result<Connection>;

enum Role {
    Produce(ProduceLink),
    Fetch(FetchLink),
    Group(GroupLink),
    Transaction(TransactionLink),
}

impl Role {
    /// A key that is unique among the links to one broker.
    fn identity(&self) -> (u8, usize, usize) {
        match self {
            Self::Produce(link) => (0, link.producer, 0),
            Self::Fetch(link) => (1, link.subscription, link.consumer),
            Self::Group(link) => (2, link.subscription, link.consumer),
            Self::Transaction(link) => (3, link.producer, 0),
        }
    }

    fn is_waiting(&self) -> bool {
        match self {
            Self::Produce(link) => link.is_waiting(),
            Self::Fetch(link) => link.is_waiting(),
            Self::Group(link) => link.due.is_none(),
            Self::Transaction(link) => link.is_waiting(),
        }
    }

    /// Whether the link waits on a broker that is no longer the leader or coordinator.
    fn is_stale(&self) -> bool {
        match self {
            Self::Produce(link) => link.is_stale(),
            Self::Fetch(link) => link.is_stale(),
            Self::Group(link) => link.is_replaced,
            Self::Transaction(link) => link.is_replaced,
        }
    }
}

struct Link {
    connection: Connection,
    topic: usize,
    role: Role,
    /// When the link last had an event, or nothing in flight.
    last_active: Nanos,
}

#[derive(Default)]
pub struct Links {
    /// Indexed by token; a failed link leaves a hole for the next.
    slots: Vec<Option<Link>>,
    /// The slot served first, which moves on so that no leader is favoured.
    first: usize,
    /// Ordered by topic.
    pub producers: Vec<Producer>,
    pub subscriptions: Vec<Subscription>,
}

impl Links {
    /// Points a topic's open links at their brokers' partitions, and opens those that are missing.
    pub fn follow(
        &mut self,
        (topic, routes): (usize, &Routes),
        workload: &Workload,
        dial: Dialer,
        run_state: &mut RunState,
    ) -> Result<()> {
        for link in self
            .slots
            .iter_mut()
            .flatten()
            .filter(|it| it.topic == topic)
        {
            let leader = routes
                .leaders
                .iter()
                .find(|it| it.address == link.connection.address());
            match &mut link.role {
                Role::Produce(role) => {
                    role.reroute(leader);
                    if role.is_stale() {
                        self.producers[role.producer].hold();
                    }
                }
                Role::Fetch(role) => role.reroute(leader),
                Role::Group(_) | Role::Transaction(_) => {}
            }
        }
        let first_of = |topic| self.producers.partition_point(|it| it.topic < topic);
        let ids = first_of(topic)..first_of(topic + 1);
        for leader in &routes.leaders {
            let producing = ids
                .clone()
                .map(|id| ProduceLink::new((id, &self.producers[id]), routes, leader, workload));
            let mut roles: Vec<_> = producing.map(Role::Produce).collect();
            for (index, it) in self
                .subscriptions
                .iter()
                .enumerate()
                .filter(|(_, it)| it.topic == topic)
            {
                let readers = leader
                    .partitions
                    .iter()
                    .map(|&at| it.positions[at as usize].reader);
                let readers: HashSet<_> = readers.collect();
                let may_read =
                    |consumer: &usize| it.group.is_some() || readers.contains(&Some(*consumer));
                let consumers = (0..workload.consumers as usize).filter(may_read);
                roles.extend(
                    consumers.map(|it| Role::Fetch(FetchLink::new(index, it, routes, leader))),
                );
            }
            self.open_missing((topic, &leader.address), roles, dial, run_state.clock.now())
                .or_else(|error| run_state.tolerate(error))?;
        }
        Ok(())
    }

    pub fn follow_group(
        &mut self,
        (subscription, topic_name): (usize, &str),
        route: &GroupRoute,
        dial: Dialer,
        now: Nanos,
    ) -> Result<()> {
        for link in self.slots.iter_mut().flatten() {
            if let Role::Group(role) = &mut link.role
                && role.subscription == subscription
            {
                role.is_replaced = link.connection.address() != route.address;
            }
        }
        let Subscription { topic, members, .. } = &self.subscriptions[subscription];
        let is_open = |consumer: &usize| {
            let mut links = self.slots.iter().flatten();
            links.any(|link| link.role.identity() == (2, subscription, *consumer))
        };
        let missing = (0..members.len()).filter(|it| !is_open(it));
        let roles =
            missing.map(|it| Role::Group(GroupLink::new(subscription, it, topic_name, route)));
        self.open_missing((*topic, &route.address), roles.collect(), dial, now)
    }

    /// Gives each producer one link to its coordinator, where `routes` has one for it.
    pub fn follow_transactions(
        &mut self,
        mut routes: Vec<Option<TransactionRoute>>,
        dial: Dialer,
        run_state: &mut RunState,
    ) -> Result<()> {
        for slot in &mut self.slots {
            if let Some(link) = slot
                && let Role::Transaction(role) = &mut link.role
                && let Some(route) = &routes[role.producer]
            {
                role.is_replaced = link.connection.address() != route.address;
                if role.is_replaced && !role.is_waiting() {
                    *slot = None;
                } else {
                    routes[role.producer] = None;
                }
            }
        }
        let mut missing = BTreeMap::<_, Vec<_>>::new();
        for (producer, route) in routes.iter().enumerate() {
            if let Some(route) = route {
                let target = (self.producers[producer].topic, &*route.address);
                let role = Role::Transaction(TransactionLink::new(producer, route));
                missing.entry(target).or_default().push(role);
            }
        }
        missing.into_iter().try_for_each(|(target, roles)| {
            (self.open_missing(target, roles, dial, run_state.clock.now()))
                .or_else(|error| run_state.tolerate(error))
        })
    }

    fn open_missing(
        &mut self,
        (topic, address): (usize, &str),
        roles: Vec<Role>,
        dial: Dialer,
        now: Nanos,
    ) -> Result<()> {
        let there = self
            .slots
            .iter()
            .flatten()
            .filter(|it| it.connection.address() == address);
        let open: HashSet<_> = there.map(|link| link.role.identity()).collect();
        for role in roles
            .into_iter()
            .filter(|role| !open.contains(&role.identity()))
        {
            let slot = self
                .slots
                .iter()
                .position(Option::is_none)
                .unwrap_or_else(|| {
                    self.slots.push(None);
                    self.slots.len() - 1
                });
            self.slots[slot] = Some(Link {
                connection: dial(address, Token(slot))?,
                topic,
                role,
                last_active: now,
            });
        }
        Ok(())
    }

    pub fn on_event(&mut self, event: &Event, now: Nanos) {
        if let Some(link) = &mut self.slots[event.token().0] {
            link.connection.on_event(event);
            link.last_active = now;
        }
    }

    /// Reads and writes once on every link. Returns when there is more to do without an event.
    pub fn serve(&mut self, now: Nanos, run_state: &mut RunState) -> Result<Nanos> {
        for slot in (self.first..self.slots.len()).chain(0..self.first) {
            let sent_before = run_state.counts.sent;
            if let Err(error) = self.serve_one(slot, now, run_state) {
                run_state.tolerate(error)?;
                self.close(slot, run_state);
            }
            if run_state.counts.sent > sent_before {
                self.first = slot + 1;
            }
        }
        // A second pass, since one link's send can make another link ready.
        let next_due = |link: &Link| match &link.role {
            _ if link.connection.is_readable() => Some(now),
            _ if !link.connection.is_flushed() => None,
            Role::Produce(role) => role.next_send(&self.producers[role.producer], now, run_state),
            Role::Fetch(_) => None,
            Role::Group(role) => role.due,
            Role::Transaction(role) => {
                role.next_send(&self.producers[role.producer], now, run_state)
            }
        };
        Ok(self
            .slots
            .iter()
            .flatten()
            .filter_map(next_due)
            .min()
            .unwrap_or(Nanos::MAX))
    }

    fn close(&mut self, slot: usize, run_state: &mut RunState) {
        if let Some(Role::Produce(role)) = self.slots[slot].take().map(|link| link.role) {
            let producer = &mut self.producers[role.producer];
            role.abandon(producer, run_state);
        }
    }

    /// Closes links to former leaders and coordinators that have been unresponsive since before
    /// `time`.
    pub fn close_stale(&mut self, time: Nanos, run_state: &mut RunState) -> Result<()> {
        for slot in 0..self.slots.len() {
            if let Some(link) = &self.slots[slot]
                && link.last_active < time
                && link.role.is_stale()
            {
                let timed_out = ErrorKind::WouldBlock.into();
                run_state.tolerate(client::unreachable(link.connection.address(), timed_out))?;
                self.close(slot, run_state);
            }
        }
        Ok(())
    }

    /// For each of the `count` partitions of all topics, whether it has producers here and none can
    /// write to it.
    pub fn blocked_partitions(&self, count: usize, per_topic: usize) -> Vec<bool> {
        let mut blocked = vec![false; count];
        for of_topic in self.producers.chunk_by(|a, b| a.topic == b.topic) {
            blocked[of_topic[0].first_partition..][..per_topic].fill(true);
        }
        for link in self.slots.iter().flatten() {
            if let Role::Produce(role) = &link.role {
                let first = self.producers[role.producer].first_partition;
                for &partition in role.open_partitions() {
                    blocked[first + partition as usize] = false;
                }
            }
        }
        blocked
    }

    fn serve_one(&mut self, slot: usize, now: Nanos, run_state: &mut RunState) -> Result<()> {
        let Some(link) = &mut self.slots[slot] else {
            return Ok(());
        };
        if !link.role.is_waiting() {
            link.last_active = now;
        }
        let connection = &mut link.connection;
        match &mut link.role {
            Role::Produce(role) => {
                let producer = &mut self.producers[role.producer];
                connection.receive(|frame| role.on_reply(frame, producer, run_state))?;
                role.send(connection, producer, run_state)
            }
            Role::Fetch(role) => {
                let subscription = &mut self.subscriptions[role.subscription];
                connection.receive(|frame| role.on_reply(frame, subscription, run_state))?;
                role.send(connection, subscription, now, run_state)
            }
            Role::Group(role) => {
                let subscription = &mut self.subscriptions[role.subscription];
                connection.receive(|frame| role.on_reply(frame, subscription, now))?;
                role.send(connection, subscription, now)
            }
            Role::Transaction(role) => {
                let producer = &mut self.producers[role.producer];
                connection.receive(|frame| role.on_reply(frame, producer, run_state))?;
                role.send(connection, producer, now, run_state)
            }
        }
    }

    /// The transaction state of each transactional producer.
    pub fn transactors(&self) -> impl Iterator<Item = &Transactor> {
        self.producers
            .iter()
            .filter_map(|it| it.transactor.as_deref())
    }

    /// The address of a broker that has left a request unanswered since before `time`.
    pub fn unresponsive_since(&self, time: Nanos) -> Option<&str> {
        let mut links = self.slots.iter().flatten();
        let unresponsive = links.find(|link| link.role.is_waiting() && link.last_active < time);
        unresponsive.map(|link| link.connection.address())
    }

    /// Restarts the timeouts after loadgen itself has paused, which is no broker's fault.
    pub fn reset_timeouts(&mut self, now: Nanos) {
        self.slots
            .iter_mut()
            .flatten()
            .for_each(|link| link.last_active = now);
    }
}
