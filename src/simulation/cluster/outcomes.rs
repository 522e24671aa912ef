//! What became of each transaction. Readers of committed records must never see an aborted record,
//! a part of a transaction, or less than was committed, and none may be held back for ever.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::Pending;

use super::clients::{fetch, route};
use super::history::{Kind, LOSS};
use super::machine::Machine;
use super::transactors::{Address, ask};
use super::{NODE_TIMEOUT, World};
use crate::io::{sleep, timeout};
use crate::log::{AbortedTxn, LogId, Records};
use crate::metadata::OFFSETS_TOPIC;
use crate::node::remote::Point;
use crate::replica::Isolation;
use crate::shard::{FetchLimits, Shard};
use crate::wire::batch::{Marker, Unpacked};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Offset};

pub(super) const TOPIC: &str = "transactional";
/// The simulated `__consumer_offsets` has no other.
pub(super) const GROUP_PARTITION: i32 = 0;
pub(super) const ALL_ENDED: &str = "every transaction has ended on every replica";

pub(super) const TORN: &str = "a restore point has a part of a transaction";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// Also a transaction whose producer never asked to commit it.
    Aborted,
    /// Its producer asked to commit it, and got no acknowledgement.
    Unknown,
    Committed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Written {
    /// It travels as the record's timestamp.
    pub(super) transaction: usize,
    pub(super) key: u32,
    pub(super) is_tombstone: bool,
}

/// By partition and offset.
type Committed = BTreeMap<(usize, i64), Written>;

pub(super) struct Outcomes {
    pub(super) partitions: Vec<LogId>,
    kind: Kind,
    /// Each with the group that it commits its own number for, as an offset.
    transactions: RefCell<Vec<(Outcome, String)>>,
    acknowledged: RefCell<Committed>,
}

/// The records that a client would hand to its application, with their offsets.
fn delivered(records: &Records, aborted: &[AbortedTxn]) -> Vec<(i64, Written)> {
    let (bytes, mut aborted) = (records.to_vec(), aborted.iter().peekable());
    let (mut rest, mut skipped, mut found) = (&bytes[..], BTreeSet::new(), Vec::new());
    while !rest.is_empty() {
        let batch = Unpacked::new(rest, 0).unwrap();
        let header = &batch.header;
        while let Some(it) = aborted.next_if(|it| it.first_offset <= header.last_offset()) {
            skipped.insert(Some(it.producer_id));
        }
        if Marker::read(header, rest).is_some_and(|it| !it.commits) {
            skipped.remove(&header.producer_id);
        } else if !header.is_control() && !skipped.contains(&header.producer_id) {
            found.extend(batch.records().map(Result::unwrap).map(|record| {
                let written = Written {
                    transaction: record.timestamp as usize,
                    key: u32::from_be_bytes(record.key.unwrap().try_into().unwrap()),
                    is_tombstone: record.value.is_none(),
                };
                (record.offset.0, written)
            }));
        }
        rest = &rest[header.size..];
    }
    found
}

fn table(records: &Committed) -> BTreeMap<(usize, u32), Written> {
    let mut last = BTreeMap::from_iter(
        records
            .iter()
            .map(|((index, _), it)| ((*index, it.key), *it)),
    );
    last.retain(|_, it| !it.is_tombstone);
    last
}

impl Outcomes {
    pub(super) fn new(partitions: Vec<LogId>, kind: Kind) -> Rc<Self> {
        Rc::new(Self {
            partitions,
            kind,
            transactions: RefCell::default(),
            acknowledged: RefCell::default(),
        })
    }

    pub(super) fn begin(&self, group: &str) -> usize {
        let transactions = &mut *self.transactions.borrow_mut();
        transactions.push((Outcome::Aborted, group.to_owned()));
        transactions.len() - 1
    }

    pub(super) fn set(&self, transaction: usize, outcome: Outcome) {
        self.transactions.borrow_mut()[transaction].0 = outcome;
    }

    pub(super) fn note_written(&self, transaction: usize, place: (usize, i64), record: Written) {
        let earlier = self.acknowledged.borrow_mut().insert(place, record);
        assert_eq!(
            earlier, None,
            "{LOSS}: transaction {transaction} wrote over it"
        );
    }

    /// One record that is delivered commits its whole transaction.
    fn note_delivered(&self, record: Written) {
        let outcome = &mut self.transactions.borrow_mut()[record.transaction].0;
        assert_ne!(*outcome, Outcome::Aborted, "an aborted read: {record:?}");
        *outcome = Outcome::Committed;
    }

    /// Whether compaction may have removed a committed record.
    fn is_obsolete(&self, (index, at): (usize, i64), record: &Written) -> bool {
        let (acknowledged, transactions) = (self.acknowledged.borrow(), self.transactions.borrow());
        let mut later = acknowledged
            .range((index, at + 1)..(index + 1, 0))
            .map(|(_, it)| it);
        let replaces = |it: &Written| {
            it.key == record.key && transactions[it.transaction].0 != Outcome::Aborted
        };
        self.kind == Kind::Compacted && (record.is_tombstone || later.any(replaces))
    }

    fn committed(&self) -> Committed {
        let (transactions, mut records) = (
            self.transactions.borrow(),
            self.acknowledged.borrow().clone(),
        );
        records.retain(|_, it| transactions[it.transaction].0 == Outcome::Committed);
        records
    }

    /// Reads from leaders and followers, and now and then goes back.
    pub(super) async fn consume(self: Rc<Self>, world: Rc<World>, index: usize) {
        let (id, mut offset) = (self.partitions[index], 0);
        while !world.is_winding_down.get() {
            if world.one_in(5) {
                offset = world.pick(0..offset as usize + 1) as i64;
            }
            let limits = FetchLimits {
                bytes_min: 0,
                bytes_max: world.pick(1..5000),
            };
            let fetch = async move |shard: Rc<Shard>| {
                let fetch =
                    route(&shard, id).map(|it| fetch(it, offset, limits, Isolation::Committed));
                let (mut outcomes, _) =
                    shard.fetch(&mut [fetch], limits, None::<Pending<()>>).await;
                let fetched = outcomes.remove(0).ok()?;
                Some((
                    delivered(&fetched.records, &fetched.aborted),
                    fetched.records.next_offset,
                ))
            };
            let fetched = timeout(NODE_TIMEOUT, world.any_machine().call(fetch)).await;
            if let Some((records, next_offset)) = fetched.flatten().flatten() {
                records.iter().for_each(|(_, it)| self.note_delivered(*it));
                let passed = (index, offset)..(index, offset.max(next_offset.0));
                for ((_, at), record) in self.committed().range(passed) {
                    let is_there =
                        records.contains(&(*at, *record)) || self.is_obsolete((index, *at), record);
                    assert!(is_there, "{LOSS}: a reader passed over {record:?} at {at}");
                }
                offset = offset.max(next_offset.0);
            }
            sleep(world.some_time(NODE_TIMEOUT)).await;
        }
    }

    /// `None` unless the replica has no open transaction, and all that is in the log up to `end`.
    async fn read_whole(&self, machine: &Machine, index: usize, end: i64) -> Option<Committed> {
        let replica = machine.replica(self.partitions[index])?;
        let read = async move |_| {
            (replica.last_stable_offset() >= Offset(end)).then_some(())?;
            let (mut records, mut offset) = (Committed::new(), 0);
            while offset < end {
                let read = replica
                    .read_isolated(Offset(offset), 3000, true, Isolation::Committed)
                    .await
                    .ok()?;
                let found = delivered(&read.records, &read.aborted);
                records.extend(found.into_iter().map(|(at, it)| ((index, at), it)));
                offset = (Some(read.records.next_offset).filter(|next| *next > Offset(offset))?).0;
            }
            Some(records)
        };
        machine.call(read).await?
    }

    async fn fetch_offset(shard: Rc<Shard>, group_id: String) -> Result<i64, ErrorCode> {
        let topics = Some(vec![OffsetFetchRequestTopics {
            name: TOPIC.into(),
            partition_indexes: vec![0],
            ..Default::default()
        }]);
        let route = shard.group_route(&group_id);
        let asked = OffsetFetchRequestGroup {
            group_id,
            topics,
            ..Default::default()
        };
        let found = &shard
            .ask_group(route, 0, |it, _| it.fetch_offsets(asked, true))
            .await??[0]
            .partitions[0];
        (found.error_code == ErrorCode::NONE)
            .then_some(found.committed_offset)
            .ok_or(found.error_code)
    }

    async fn committed_offset(world: &World, group_id: String) -> Option<i64> {
        let address = Address::Coordinator(OFFSETS_TOPIC, group_id.clone());
        ask(world, &address, async |shard| {
            Self::fetch_offset(shard, group_id).await
        })
        .await
        .ok()
    }

    /// Once every outcome is known. A point must have just the transactions that its groups' offsets name.
    pub(super) async fn check_restored(&self, machine: &Machine, point: &Point) -> Option<()> {
        let last_of = |group: &String| {
            point
                .offsets
                .get(group)
                .and_then(|it| it.offsets.first())
                .map_or(-1, |it| it.offset.0)
        };
        let (mut found, mut expected) = (Committed::new(), self.committed());
        for (index, id) in self.partitions.iter().enumerate() {
            found.extend(
                self.read_whole(machine, index, point.cuts[id].end.0)
                    .await?,
            );
        }
        expected.retain(|_, it| {
            it.transaction as i64 <= last_of(&self.transactions.borrow()[it.transaction].1)
        });
        match self.kind {
            Kind::Compacted => assert_eq!(table(&found), table(&expected), "{TORN}"),
            _ => assert_eq!(found, expected, "{TORN}"),
        }
        for group in point.offsets.keys() {
            let (name, end) = (group.clone(), point.cuts[&self.partitions[0]].end.0);
            let restored = machine
                .call(async |shard| Self::fetch_offset(shard, name).await)
                .await?
                .ok()?;
            assert_eq!(restored, last_of(group).min(end));
        }
        Some(())
    }

    /// Once the producers have stopped. `None` until every transaction has ended.
    pub(super) async fn check_whole(&self, world: &World) -> Option<()> {
        let mut copies = Vec::new();
        for (index, id) in self.partitions.iter().enumerate() {
            let registration = world.image().partition(*id)?.clone();
            let machine = |node| world.machines.iter().find(|it| it.id == node);
            let end = machine(registration.leader?)?
                .replica(*id)?
                .log_end_offset();
            for node in registration.replicas {
                let read = async || self.read_whole(machine(node)?, index, end.0).await;
                // Compaction may take a value and then its tombstone while one reading is under way.
                let copy = read().await?;
                (read().await? == copy).then(|| copies.push((index, copy)))?;
            }
        }
        (copies.iter().flat_map(|(_, it)| it.values())).for_each(|it| self.note_delivered(*it));
        for (index, copy) in copies {
            let mut expected = self.committed();
            expected.retain(|(partition, _), _| *partition == index);
            match self.kind {
                Kind::Compacted => assert_eq!(
                    table(&copy),
                    table(&expected),
                    "{LOSS}, or its transaction is torn"
                ),
                _ => assert_eq!(copy, expected, "{LOSS}, or its transaction is torn"),
            }
        }
        let mut last_committed = BTreeMap::new();
        for (number, (outcome, group)) in (0..).zip(self.transactions.borrow().iter()) {
            let last = last_committed.entry(group.clone()).or_insert(-1);
            *last = if *outcome == Outcome::Committed {
                number
            } else {
                *last
            };
        }
        for (group, last) in last_committed {
            let found = Self::committed_offset(world, group).await?;
            assert_eq!(
                found, last,
                "{LOSS}: a transaction's offset is torn from its records"
            );
        }
        Some(())
    }
}
