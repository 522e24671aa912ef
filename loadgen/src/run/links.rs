//! Every connection of a run. Each serves one producer or one consumer at one broker.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;

use mio::Token;
use mio::event::Event;

use super::clock::Nanos;
use super::fetch_link::FetchLink;
use super::group_link::{GroupLink, GroupRoute};
use super::produce_link::ProduceLink;
use super::producer::Producer;
use super::subscription::Subscription;
use super::tally::Tally;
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
    /// No two links to one broker have the same.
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

    /// Whether it awaits something that is now another broker's to give.
    fn is_outdated(&self) -> bool {
        match self {
            Self::Produce(link) => link.is_outdated(),
            Self::Fetch(link) => link.is_outdated(),
            Self::Group(link) => link.is_replaced,
            Self::Transaction(link) => link.is_replaced,
        }
    }
}

struct Link {
    connection: Connection,
    topic: usize,
    role: Role,
    /// When it last had an event, or nothing to wait for.
    heard_at: Nanos,
}

#[derive(Default)]
pub struct Links {
    /// Indexed by token; a failed link leaves a hole for the next.
    slots: Vec<Option<Link>>,
    /// The slot served first, which moves on so that no leader is favoured.
    first: usize,
    /// Those of the first topic, then those of the next.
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
        tally: &mut Tally,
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
                    if role.is_outdated() {
                        self.producers[role.producer].hold();
                    }
                }
                Role::Fetch(role) => role.reroute(leader),
                Role::Group(_) | Role::Transaction(_) => {}
            }
        }
        let producers = workload.producers as usize;
        for leader in &routes.leaders {
            let ids = topic * producers..(topic + 1) * producers;
            let producing =
                ids.map(|id| ProduceLink::new((id, &self.producers[id]), routes, leader, workload));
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
            self.open_missing((topic, &leader.address), roles, dial, tally.clock.now())
                .or_else(|error| tally.tolerate(error))?;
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
        workload: &Workload,
        dial: Dialer,
        tally: &mut Tally,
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
                let place = (producer / workload.producers as usize, &*route.address);
                let role = Role::Transaction(TransactionLink::new(producer, route));
                missing.entry(place).or_default().push(role);
            }
        }
        missing.into_iter().try_for_each(|(place, roles)| {
            (self.open_missing(place, roles, dial, tally.clock.now()))
                .or_else(|error| tally.tolerate(error))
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
                heard_at: now,
            });
        }
        Ok(())
    }

    pub fn notice(&mut self, event: &Event, now: Nanos) {
        if let Some(link) = &mut self.slots[event.token().0] {
            link.connection.notice(event);
            link.heard_at = now;
        }
    }

    /// Reads and writes once on every link. Returns when there is more to do without an event.
    pub fn serve(&mut self, now: Nanos, tally: &mut Tally) -> Result<Nanos> {
        for slot in (self.first..self.slots.len()).chain(0..self.first) {
            let sent_before = tally.counts.sent;
            if let Err(error) = self.serve_one(slot, now, tally) {
                tally.tolerate(error)?;
                self.close(slot, tally);
            }
            if tally.counts.sent > sent_before {
                self.first = slot + 1;
            }
        }
        // Only now, since what one link sends can make it another's turn.
        let next_turn = |link: &Link| match &link.role {
            _ if link.connection.is_readable() => Some(now),
            _ if !link.connection.is_flushed() => None,
            Role::Produce(role) => role.next_send(&self.producers[role.producer], now, tally),
            Role::Fetch(_) => None,
            Role::Group(role) => role.due,
            Role::Transaction(role) => role.next_send(&self.producers[role.producer], now, tally),
        };
        Ok(self
            .slots
            .iter()
            .flatten()
            .filter_map(next_turn)
            .min()
            .unwrap_or(Nanos::MAX))
    }

    fn close(&mut self, slot: usize, tally: &mut Tally) {
        if let Some(Role::Produce(role)) = self.slots[slot].take().map(|link| link.role) {
            let producer = &mut self.producers[role.producer];
            role.abandon(producer, tally);
        }
    }

    /// Gives up on former leaders and coordinators that have owed a reply since before `time`.
    pub fn close_outdated(&mut self, time: Nanos, tally: &mut Tally) -> Result<()> {
        for slot in 0..self.slots.len() {
            if let Some(link) = &self.slots[slot]
                && link.heard_at < time
                && link.role.is_outdated()
            {
                let silence = ErrorKind::WouldBlock.into();
                tally.tolerate(client::unreachable(link.connection.address(), silence))?;
                self.close(slot, tally);
            }
        }
        Ok(())
    }

    /// For each of the `count` partitions of all topics, whether no producer can write to it.
    pub fn blocked_partitions(&self, count: usize) -> Vec<bool> {
        let mut blocked = vec![true; count];
        for link in self.slots.iter().flatten() {
            if let Role::Produce(role) = &link.role {
                let first = self.producers[role.producer].first_place;
                for &partition in role.open_partitions() {
                    blocked[first + partition as usize] = false;
                }
            }
        }
        blocked
    }

    fn serve_one(&mut self, slot: usize, now: Nanos, tally: &mut Tally) -> Result<()> {
        let Some(link) = &mut self.slots[slot] else {
            return Ok(());
        };
        if !link.role.is_waiting() {
            link.heard_at = now;
        }
        let connection = &mut link.connection;
        match &mut link.role {
            Role::Produce(role) => {
                let producer = &mut self.producers[role.producer];
                connection.receive(|frame| role.on_reply(frame, producer, tally))?;
                role.send(connection, producer, tally)
            }
            Role::Fetch(role) => {
                let subscription = &mut self.subscriptions[role.subscription];
                connection.receive(|frame| role.on_reply(frame, subscription, tally))?;
                role.send(connection, subscription, now, tally)
            }
            Role::Group(role) => {
                let subscription = &mut self.subscriptions[role.subscription];
                connection.receive(|frame| role.on_reply(frame, subscription, now))?;
                role.send(connection, subscription, now)
            }
            Role::Transaction(role) => {
                let producer = &mut self.producers[role.producer];
                connection.receive(|frame| role.on_reply(frame, producer, tally))?;
                role.send(connection, producer, now, tally)
            }
        }
    }

    /// Of the producers that have transactions.
    pub fn transactors(&self) -> impl Iterator<Item = &Transactor> {
        self.producers
            .iter()
            .filter_map(|it| it.transactor.as_deref())
    }

    /// The address of a broker that has owed a reply since before `time`.
    pub fn silent_since(&self, time: Nanos) -> Option<&str> {
        let mut links = self.slots.iter().flatten();
        let silent = links.find(|link| link.role.is_waiting() && link.heard_at < time);
        silent.map(|link| link.connection.address())
    }

    /// After a wait of loadgen's own, which is no broker's silence.
    pub fn forgive_silence(&mut self, now: Nanos) {
        self.slots
            .iter_mut()
            .flatten()
            .for_each(|link| link.heard_at = now);
    }
}
