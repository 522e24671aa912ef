//! What clients have been told about one partition. Nothing may ever contradict it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::exemptions::{Exemption, exempt};
use crate::config::Overrides;
use crate::log::{LogId, Records};
use crate::metadata::Image;
use crate::wire::batch::Unpacked;
use crate::wire::{BrokerId, LeaderEpoch, ProducerId};

/// Starts the message of each check that finds a committed record gone or changed.
pub(super) const LOSS: &str = "a committed record is lost";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Synced,
    Written,
    Compacted,
    /// With one replica.
    Sole,
}

impl Kind {
    pub(super) fn settings(self, segment_bytes: usize) -> Overrides {
        let own: &[_] = match self {
            Self::Synced | Self::Sole => &[],
            Self::Written => &[("durability", "written")],
            Self::Compacted => &[
                ("cleanup.policy", "compact"),
                ("delete.retention.ms", "0"),
                ("min.cleanable.dirty.ratio", "0"),
            ],
        };
        let own = own
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()));
        (own.chain([("segment.bytes".into(), segment_bytes.to_string())])).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    /// Each record has its own, which travels as its timestamp. A producer's ids rise.
    pub(super) id: i64,
    pub(super) producer: i64,
    pub(super) key: u8,
    pub(super) is_tombstone: bool,
}

/// The records in `fetched`, each with its offset.
pub(super) fn entries(fetched: &Records) -> Vec<(i64, Entry)> {
    let (bytes, mut found) = (fetched.to_vec(), Vec::new());
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let batch = Unpacked::new(rest, 0).unwrap();
        found.extend(batch.records().map(Result::unwrap).map(|record| {
            let entry = Entry {
                id: record.timestamp,
                producer: ProducerId::to_wire(batch.header.producer_id),
                key: record.key.unwrap()[0],
                is_tombstone: record.value.is_none(),
            };
            (record.offset.0, entry)
        }));
        rest = &rest[batch.header.size..];
    }
    found
}

pub(super) struct History {
    pub(super) id: LogId,
    pub(super) kind: Kind,
    /// Acknowledged with acks=all, or read from below a high watermark.
    pub(super) committed: RefCell<BTreeMap<i64, Entry>>,
    /// Records before this may have been deleted on request.
    pub(super) deleted_before: Cell<i64>,
    /// Records that a reader of a compacted topic did not get. A later record must account for
    /// each.
    skipped: RefCell<BTreeMap<i64, Entry>>,
    /// The nodes that may have lost records, and are yet to be back in the ISR. Each has the
    /// version of the metadata at that time, and whether it may not know of its loss.
    lossy_nodes: RefCell<BTreeMap<BrokerId, (u64, bool)>>,
    unclean_epoch: Cell<LeaderEpoch>,
    /// The faults have gone beyond what the topic is guaranteed to survive, and its replicas are
    /// yet to agree on what is left.
    pub(super) is_waived: Cell<bool>,
    /// Rises when a waiver begins and when it ends, which invalidates the responses in flight.
    pub(super) generation: Cell<u32>,
    /// Producers with lower ids wrote during a waiver, or before one.
    pub(super) first_producer: Cell<i64>,
}

impl History {
    pub(super) fn new(id: LogId, kind: Kind) -> Rc<Self> {
        Rc::new(Self {
            id,
            kind,
            committed: RefCell::default(),
            deleted_before: Cell::new(0),
            skipped: RefCell::default(),
            lossy_nodes: RefCell::default(),
            unclean_epoch: Cell::new(LeaderEpoch(0)),
            is_waived: Cell::new(false),
            generation: Cell::new(0),
            first_producer: Cell::new(0),
        })
    }

    /// Records that a node has lost power or, with `is_disk_fault`, data on its disk.
    pub(super) fn note_fault(&self, image: &Image, node: BrokerId, is_disk_fault: bool) {
        let is_replica = image.partition(self.id).unwrap().replicas.contains(&node);
        if is_replica && (is_disk_fault || self.kind == Kind::Written) {
            let lossy_nodes = &mut *self.lossy_nodes.borrow_mut();
            let had_disk_fault = lossy_nodes.get(&node).is_some_and(|it| it.1);
            lossy_nodes.insert(node, (image.version, is_disk_fault || had_disk_fault));
        }
    }

    /// As many copies may be gone as `min.insync.replicas` asks for.
    pub(super) fn exceeds_guarantee(&self) -> bool {
        self.lossy_nodes.borrow().len() >= if self.kind == Kind::Sole { 1 } else { 2 }
    }

    /// Call it with the newest image before each check. `next_id` is the next that a producer can have.
    pub(super) fn follow(&self, image: &Image, next_id: i64) {
        let registration = image.partition(self.id).unwrap();
        let is_unclean =
            self.unclean_epoch.replace(registration.unclean_epoch) < registration.unclean_epoch;
        assert!(
            !is_unclean || self.exceeds_guarantee() || self.is_waived.get(),
            "{LOSS}: an unclean election: {registration:?}"
        );
        // An undetected disk fault looks healthy, so such an election counts as clean.
        let is_unnoticed =
            self.kind == Kind::Written && self.lossy_nodes.borrow().values().any(|it| it.1);
        if self.exceeds_guarantee() && (is_unclean || is_unnoticed) {
            if !self.is_waived.replace(true) {
                exempt(match self.kind {
                    Kind::Sole => Exemption::SoleReplicaLost,
                    _ => Exemption::TwoUnsyncedCopiesLost,
                });
            }
            self.generation.update(|it| it + 1);
        }
        self.lossy_nodes.borrow_mut().retain(|node, (version, _)| {
            let is_back =
                image.brokers[node].broker_epoch > *version && registration.isr.contains(node);
            let is_awaited = !is_back && registration.replicas.contains(node);
            is_awaited || !registration.has_min_isr()
        });
        let agree = registration.isr.len() == registration.replicas.len();
        if agree && self.lossy_nodes.borrow().is_empty() && self.is_waived.replace(false) {
            self.generation.update(|it| it + 1);
            self.first_producer.set(next_id);
            drop((self.committed.take(), self.skipped.take()));
        }
    }

    /// A reader has been given `records` for these offsets.
    pub(super) fn note_read(&self, offsets: Range<i64>, records: Vec<(i64, Entry)>) {
        let offsets = offsets
            .start
            .max(self.deleted_before.get())
            .min(offsets.end)..offsets.end;
        for (at, entry) in self
            .committed
            .borrow()
            .range(offsets)
            .filter(|_| !self.is_waived.get())
        {
            if !records.iter().any(|(read, _)| read == at) {
                assert!(
                    self.kind == Kind::Compacted,
                    "{LOSS}: a reader passed over {at}"
                );
                self.skipped.borrow_mut().insert(*at, *entry);
            }
        }
        self.note(records);
    }

    pub(super) fn end(&self) -> i64 {
        (self.committed.borrow().keys().next_back()).map_or(0, |last| last + 1)
    }

    pub(super) fn note(&self, entries: impl IntoIterator<Item = (i64, Entry)>) {
        for (offset, entry) in entries.into_iter().filter(|_| !self.is_waived.get()) {
            let known = *self.committed.borrow_mut().entry(offset).or_insert(entry);
            assert_eq!(
                known, entry,
                "{LOSS}: offset {offset} of {:?} has changed",
                self.id
            );
        }
    }

    /// Checks one replica's whole log against everything that was committed.
    pub(super) fn check_whole(&self, node: BrokerId, log: &BTreeMap<i64, Entry>) {
        self.note(log.clone());
        let committed = self.committed.borrow();
        let mut last_ids = BTreeMap::new();
        for entry in committed
            .values()
            .filter(|it| it.producer >= self.first_producer.get())
        {
            let last = last_ids.insert(entry.producer, entry.id);
            assert!(
                last < Some(entry.id),
                "{entry:?} is repeated or out of order"
            );
        }
        let missing = committed.range(self.deleted_before.get()..);
        let missing = missing.filter(|(offset, _)| !log.contains_key(offset));
        for (offset, entry) in missing.chain(&*self.skipped.borrow()) {
            let mut later = committed.range(offset + 1..).map(|(_, it)| it.key);
            let is_obsolete = entry.is_tombstone || later.any(|key| key == entry.key);
            assert!(
                self.kind == Kind::Compacted && is_obsolete,
                "{LOSS}: {offset} of {:?} on node {node}",
                self.id
            );
        }
        if self.kind == Kind::Compacted {
            assert_eq!(table(log), table(&committed), "{LOSS} on node {node}");
        }
    }
}

/// What a reader of a compacted topic ends up with.
pub(super) fn table(log: &BTreeMap<i64, Entry>) -> BTreeMap<u8, Entry> {
    let mut last = BTreeMap::from_iter(log.values().map(|entry| (entry.key, *entry)));
    last.retain(|_, entry| !entry.is_tombstone);
    last
}
