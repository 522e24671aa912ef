//! What clients have been told about one partition. Nothing may ever contradict it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::config::Overrides;
use crate::log::{Extract, LogId};
use crate::wire::batch::Unpacked;

/// Starts the message of each check that finds a committed record gone or changed.
pub(super) const LOSS: &str = "a committed record is lost";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Synced,
    Written,
    Compacted,
}

impl Kind {
    pub(super) fn settings(self, segment_bytes: usize) -> Overrides {
        let own: &[_] = match self {
            Self::Synced => &[],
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

/// The records in `extract`, each with its offset.
pub(super) fn entries(extract: &Extract) -> Vec<(i64, Entry)> {
    let (bytes, mut found) = (extract.to_vec(), Vec::new());
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let batch = Unpacked::new(rest, 0).unwrap();
        found.extend(batch.records().map(Result::unwrap).map(|record| {
            let entry = Entry {
                id: record.timestamp,
                producer: batch.header.producer_id,
                key: record.key.unwrap()[0],
                is_tombstone: record.value.is_none(),
            };
            (record.offset, entry)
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
    /// The faults have gone beyond what the topic's durability promises to survive.
    pub(super) is_waived: Cell<bool>,
}

impl History {
    pub(super) fn new(id: LogId, kind: Kind) -> Rc<Self> {
        Rc::new(Self {
            id,
            kind,
            committed: RefCell::default(),
            deleted_before: Cell::new(0),
            is_waived: Cell::new(false),
        })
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

    /// Holds one replica's whole log against all that was committed.
    pub(super) fn check_whole(&self, node: i32, log: &BTreeMap<i64, Entry>) {
        if self.is_waived.get() {
            return;
        }
        self.note(log.clone());
        let committed = self.committed.borrow();
        let mut last_ids = BTreeMap::new();
        for entry in committed.values().filter(|entry| entry.producer >= 0) {
            let last = last_ids.insert(entry.producer, entry.id);
            assert!(
                last < Some(entry.id),
                "{entry:?} is repeated or out of order"
            );
        }
        if self.kind == Kind::Compacted {
            return assert_eq!(table(log), table(&committed), "{LOSS} on node {node}");
        }
        for offset in committed.range(self.deleted_before.get()..).map(|it| it.0) {
            assert!(
                log.contains_key(offset),
                "{LOSS}: {offset} of {:?} on node {node}",
                self.id
            );
        }
    }
}

/// What a reader of a compacted topic ends up with.
pub(super) fn table(log: &BTreeMap<i64, Entry>) -> BTreeMap<u8, Entry> {
    let mut last = BTreeMap::from_iter(log.values().map(|entry| (entry.key, *entry)));
    last.retain(|_, entry| !entry.is_tombstone);
    last
}
