//! Who causes the load: counts for each partition and each client.
//!
//! A shard counts in its own thread. The node collects the counts every few seconds, and keeps the
//! latest two windows and each topic's totals.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::{Add, AddAssign};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::history::History;
use crate::wire::Uuid;

/// In one window. Further clients are counted together.
const CLIENTS_MAX: usize = 16_384;
const OTHERS: &str = "(others)";
const NAME_BYTES_MAX: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub(crate) produced_bytes: u64,
    pub(crate) produced_records: u64,
    pub(crate) fetched_bytes: u64,
    /// For a partition: batches appended, and fetches that returned records.
    pub(crate) requests: u64,
    pub(crate) errors: u64,
    pub(crate) throttled_ms: u64,
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            produced_bytes: self.produced_bytes + other.produced_bytes,
            produced_records: self.produced_records + other.produced_records,
            fetched_bytes: self.fetched_bytes + other.fetched_bytes,
            requests: self.requests + other.requests,
            errors: self.errors + other.errors,
            throttled_ms: self.throttled_ms + other.throttled_ms,
        }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Traffic {
    /// The busier has the larger one.
    pub(crate) fn rank(&self) -> (u64, u64) {
        (
            self.produced_bytes + self.fetched_bytes,
            self.requests + self.errors,
        )
    }
}

/// By topic id and partition.
pub(crate) type ByPartition = FxHashMap<(Uuid, i32), Traffic>;

/// By user and client id.
type ByClient<T> = BTreeMap<(String, String), T>;

fn client_entry<T: Default>(clients: &mut ByClient<T>, key: (String, String)) -> &mut T {
    let has_room = clients.len() < CLIENTS_MAX || clients.contains_key(&key);
    clients
        .entry(if has_room {
            key
        } else {
            (OTHERS.into(), OTHERS.into())
        })
        .or_default()
}

pub(crate) fn shortened(name: &str) -> String {
    name[..name.floor_char_boundary(NAME_BYTES_MAX)].to_owned()
}

#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub(crate) partitions: ByPartition,
    pub(crate) clients: ByClient<Traffic>,
}

impl Counts {
    fn add(&mut self, other: &Self) {
        for (key, traffic) in &other.partitions {
            *self.partitions.entry(*key).or_default() += *traffic;
        }
        for (key, traffic) in &other.clients {
            *client_entry(&mut self.clients, key.clone()) += *traffic;
        }
    }
}

#[derive(Default)]
pub(crate) struct ShardTraffic {
    partitions: RefCell<ByPartition>,
    /// Each is shared with the client's connections.
    clients: RefCell<ByClient<Rc<Cell<Traffic>>>>,
}

impl ShardTraffic {
    /// Only for a partition that exists, which bounds their number.
    pub(crate) fn add(&self, topic: Uuid, partition: i32, more: Traffic) {
        *self
            .partitions
            .borrow_mut()
            .entry((topic, partition))
            .or_default() += more;
    }

    pub(crate) fn of_client(&self, user: &str, client_id: &str) -> Rc<Cell<Traffic>> {
        client_entry(
            &mut self.clients.borrow_mut(),
            (shortened(user), shortened(client_id)),
        )
        .clone()
    }

    /// What was counted since the last call.
    pub(crate) fn take(&self) -> Counts {
        let mut clients = ByClient::new();
        self.clients.borrow_mut().retain(|key, shared| {
            let traffic = Some(shared.take()).filter(|it| *it != Traffic::default());
            clients.extend(traffic.map(|it| (key.clone(), it)));
            Rc::strong_count(shared) > 1
        });
        let count = self.partitions.borrow().len();
        let partitions = self
            .partitions
            .replace(ByPartition::with_capacity_and_hasher(
                count,
                Default::default(),
            ));
        Counts {
            partitions,
            clients,
        }
    }
}

#[derive(Default)]
pub(crate) struct NodeTraffic {
    /// The window before this one, and this one, each with its start.
    windows: [(Option<Instant>, Counts); 2],
    /// Since the process started.
    pub(crate) topics: FxHashMap<Uuid, Traffic>,
    pub(crate) history: History,
}

impl NodeTraffic {
    pub(crate) fn add(&mut self, counts: Counts) {
        for ((topic, _), traffic) in &counts.partitions {
            *self.topics.entry(*topic).or_default() += *traffic;
        }
        self.windows[1].1.add(&counts);
    }

    /// Returns the window that has ended.
    pub(crate) fn start_window(&mut self, now: Instant) -> &Counts {
        self.windows[0] = std::mem::replace(&mut self.windows[1], (Some(now), Counts::default()));
        &self.windows[0].1
    }

    /// Both windows together, and the time that they cover.
    pub(crate) fn recent(&self, now: Instant) -> (Counts, Duration) {
        let [(earlier, first), (later, second)] = &self.windows;
        let mut counts = first.clone();
        counts.add(second);
        (
            counts,
            now.saturating_duration_since(earlier.or(*later).unwrap_or(now)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_beyond_the_limit_are_counted_together_and_forgotten_once_gone() {
        let (shard, one) = (
            ShardTraffic::default(),
            Traffic {
                requests: 1,
                ..Traffic::default()
            },
        );
        (0..CLIENTS_MAX + 5).for_each(|id| {
            shard
                .of_client("ann", &id.to_string())
                .update(|it| it + one)
        });
        let connected = shard.of_client("ann", "0");
        let clients = shard.take().clients;
        assert_eq!(
            (
                clients.len(),
                clients[&(OTHERS.into(), OTHERS.into())].requests
            ),
            (CLIENTS_MAX + 1, 5)
        );
        connected.set(one);
        assert_eq!(shard.clients.borrow().len(), 1);
        assert_eq!(shard.take().clients.len(), 1);
    }
}
