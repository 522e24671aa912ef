//! Every connection of a run, each serving one producer or one consumer at one leader.

use std::collections::HashSet;

use mio::event::Event;
use mio::{Registry, Token};

use super::clock::Nanos;
use super::consumer::{FetchLink, Position};
use super::producer::{ProduceLink, Producer};
use super::tally::Tally;
use crate::client::{Connection, Routes};
use crate::error::Result;
use crate::workload::Workload;

enum Role {
    Produce(ProduceLink),
    Fetch(FetchLink),
}

impl Role {
    /// Whether it is a producer's, and which producer's or consumer's.
    fn owner(&self) -> (bool, usize) {
        match self {
            Self::Produce(link) => (true, link.producer),
            Self::Fetch(link) => (false, link.consumer),
        }
    }

    fn is_waiting(&self) -> bool {
        match self {
            Self::Produce(link) => link.is_waiting(),
            Self::Fetch(link) => link.is_waiting(),
        }
    }
}

struct Link {
    connection: Connection,
    role: Role,
    /// When it last had an event, or nothing to wait for.
    heard_at: Nanos,
}

pub struct Links {
    /// Indexed by token; a failed link leaves a hole for the next.
    slots: Vec<Option<Link>>,
    /// The slot served first, which moves on so that no leader is favoured.
    first: usize,
    pub producers: Vec<Producer>,
    /// Indexed by partition.
    pub positions: Vec<Position>,
}

impl Links {
    pub fn new(workload: &Workload, start_offsets: &[i64]) -> Self {
        Self {
            slots: Vec::new(),
            first: 0,
            producers: (0..workload.producers)
                .map(|id| Producer::new(id, workload))
                .collect(),
            positions: start_offsets
                .iter()
                .map(|&offset| Position {
                    offset,
                    at_end_since: None,
                })
                .collect(),
        }
    }

    /// Points open links at their brokers' partitions, and opens those that are missing.
    pub fn follow(
        &mut self,
        routes: &Routes,
        workload: &Workload,
        registry: &Registry,
        now: Nanos,
    ) -> Result<()> {
        let mut open = HashSet::new();
        for link in self.slots.iter_mut().flatten() {
            let leader = routes
                .leaders
                .iter()
                .find(|leader| leader.address == link.connection.address());
            match &mut link.role {
                Role::Produce(role) => role.reroute(leader),
                Role::Fetch(role) => role.reroute(leader),
            }
            open.extend(leader.map(|leader| (&leader.address, link.role.owner())));
        }
        let consumers = workload.consumers as usize;
        for leader in &routes.leaders {
            let producing =
                (0..self.producers.len()).map(|id| ProduceLink::new(id, routes, leader, workload));
            let fetching = (0..consumers).map(|id| FetchLink::new(id, consumers, routes, leader));
            let fetching = fetching.filter(FetchLink::has_partitions).map(Role::Fetch);
            for role in producing.map(Role::Produce).chain(fetching) {
                if open.contains(&(&leader.address, role.owner())) {
                    continue;
                }
                let slot = self
                    .slots
                    .iter()
                    .position(Option::is_none)
                    .unwrap_or_else(|| {
                        self.slots.push(None);
                        self.slots.len() - 1
                    });
                let connection = Connection::open(&leader.address, registry, Token(slot))?;
                self.slots[slot] = Some(Link {
                    connection,
                    role,
                    heard_at: now,
                });
            }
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
        let mut next_turn = Nanos::MAX;
        for slot in (self.first..self.slots.len()).chain(0..self.first) {
            let Some(link) = &mut self.slots[slot] else {
                continue;
            };
            if !link.role.is_waiting() {
                link.heard_at = now;
            }
            let (sent_before, connection) = (tally.counts.sent, &mut link.connection);
            let outcome = match &mut link.role {
                Role::Produce(role) => {
                    let producer = &mut self.producers[role.producer];
                    let received =
                        connection.receive(|frame| role.on_reply(frame, producer, tally));
                    let outcome = received.and_then(|()| role.send(connection, producer, tally));
                    if role.has_room() && connection.is_flushed() {
                        next_turn =
                            next_turn.min(producer.next_send(now, tally).unwrap_or(Nanos::MAX));
                    }
                    outcome
                }
                Role::Fetch(role) => connection
                    .receive(|frame| role.on_reply(frame, &mut self.positions, tally))
                    .and_then(|()| role.send(connection, &self.positions, tally)),
            };
            if connection.is_readable() {
                next_turn = now;
            }
            if tally.counts.sent > sent_before {
                self.first = slot + 1;
            }
            if let Err(error) = outcome {
                tally.tolerate(error)?;
                if let Some(Link {
                    role: Role::Produce(role),
                    ..
                }) = self.slots[slot].take()
                {
                    let producer = &self.producers[role.producer];
                    role.abandon(producer, tally);
                }
            }
        }
        Ok(next_turn)
    }

    /// The address of a broker that has owed a reply since before `time`.
    pub fn silent_since(&self, time: Nanos) -> Option<&str> {
        let mut links = self.slots.iter().flatten();
        let silent = links.find(|link| link.role.is_waiting() && link.heard_at < time);
        silent.map(|link| link.connection.address())
    }
}
