//! What the node has been told and has promised, kept where no crash can reach it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::node::{Node, Open, Topic};
use crate::codec::encoding::Malformed;
use crate::config::Durability;
use crate::io::sim::SimHost;
use crate::io::{Event, Host};
use crate::log::{LogError, LogId, Observer, ReadLimits};
use crate::wire::batch::BatchHeader;
use crate::wire::{LeaderEpoch, Offset, Uuid};

pub(super) const LEADER_EPOCH: LeaderEpoch = LeaderEpoch(7);

pub(super) struct Expectation {
    pub(super) durability: Durability,
    /// Every batch appended and not known to be truncated, as it should be stored.
    pub(super) batches: Vec<(BatchHeader, Bytes)>,
    /// Offsets below this were acknowledged, and must survive a kill.
    pub(super) acknowledged: Offset,
    /// Offsets below this must survive a power cut too.
    pub(super) safe: Offset,
    /// The start offset last acknowledged, and the last asked for.
    pub(super) start: (Offset, Offset),
}

impl Expectation {
    pub(super) fn end(&self) -> Offset {
        self.batches
            .last()
            .map_or(Offset::ZERO, |(header, _)| header.next_offset())
    }

    pub(super) fn index_of(&self, offset: Offset) -> usize {
        self.batches
            .partition_point(|(header, _)| header.next_offset() <= offset)
    }

    /// Checks that `bytes` are whole batches from the one that holds `offset`, and returns the offset after them.
    pub(super) fn check_read(&self, mut offset: Offset, mut bytes: &[u8]) -> Offset {
        while !bytes.is_empty() {
            let (header, expected) = self
                .batches
                .get(self.index_of(offset))
                .expect("a removed batch is back");
            assert!(
                bytes.split_off(..expected.len()) == Some(expected),
                "the batch at {offset} is not the one appended"
            );
            offset = header.next_offset();
        }
        offset
    }
}

/// An observer that records acknowledgements, and the batches that it has been shown.
pub(super) struct ModelObserver {
    pub(super) expected: Rc<RefCell<Expectation>>,
    seen: RefCell<Vec<Offset>>,
    pub(super) is_stopped: Cell<bool>,
    pub(super) is_truncating: Cell<bool>,
    pub(super) changed: Event,
}

impl ModelObserver {
    pub(super) fn new(expected: Rc<RefCell<Expectation>>) -> Rc<Self> {
        Rc::new(Self {
            expected,
            seen: RefCell::default(),
            is_stopped: Cell::new(false),
            is_truncating: Cell::new(false),
            changed: Event::default(),
        })
    }

    pub(super) fn durability(&self) -> Durability {
        self.expected.borrow().durability
    }
}

impl Observer for ModelObserver {
    fn restore(&self, snapshot: &[u8]) -> Result<(), Malformed> {
        self.seen.replace(
            snapshot
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(|bytes| Offset(i64::from_be_bytes(bytes)))
                .collect(),
        );
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.seen
            .borrow()
            .iter()
            .flat_map(|offset| offset.0.to_be_bytes())
            .collect()
    }

    fn expects_epoch(&self, header: &BatchHeader) -> bool {
        header.leader_epoch == LEADER_EPOCH
    }

    fn appended(&self, header: &BatchHeader, _: &[u8], _: i64) {
        self.seen.borrow_mut().push(header.base_offset);
    }

    fn needs_header(&self, header: &BatchHeader) -> bool {
        header.base_offset.0 % 16 == 0
    }

    fn truncated(&self, next_offset: Offset) {
        self.seen
            .borrow_mut()
            .retain(|offset| *offset < next_offset);
        let mut expected = self.expected.borrow_mut();
        expected.acknowledged = expected.acknowledged.min(next_offset);
        expected.safe = expected.safe.min(next_offset);
    }

    fn durable(&self, offset: Offset) {
        let mut expected = self.expected.borrow_mut();
        expected.acknowledged = offset;
        if expected.durability == Durability::Synced {
            expected.safe = offset;
        }
        self.changed.notify();
    }

    fn stopped(&self, _: LogError) {
        self.is_stopped.set(true);
        self.changed.notify();
    }
}

pub(super) struct World {
    pub(super) host: SimHost,
    rng: RefCell<fastrand::Rng>,
    logs: RefCell<BTreeMap<LogId, Rc<RefCell<Expectation>>>>,
    /// These two stand in for the metadata.
    pub(super) topics: RefCell<Vec<Topic>>,
    /// Topics whose directories may still be there.
    pub(super) deleted: RefCell<BTreeSet<Uuid>>,
    pub(super) disk_may_fail: Cell<bool>,
}

impl World {
    pub(super) fn new(host: SimHost, seed: u64) -> Rc<Self> {
        let rng = RefCell::new(fastrand::Rng::with_seed(!seed));
        Rc::new(Self {
            host,
            rng,
            logs: RefCell::default(),
            topics: RefCell::default(),
            deleted: RefCell::default(),
            disk_may_fail: Cell::new(false),
        })
    }

    pub(super) fn pick(&self, range: Range<usize>) -> usize {
        self.rng.borrow_mut().usize(range)
    }

    pub(super) fn noise(&self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.rng.borrow_mut().fill(&mut bytes);
        bytes
    }

    pub(super) fn expectation(&self, id: LogId) -> Rc<RefCell<Expectation>> {
        let durability = if self.pick(0..4) == 0 {
            Durability::Written
        } else {
            Durability::Synced
        };
        let empty = Expectation {
            durability,
            batches: Vec::new(),
            acknowledged: Offset::ZERO,
            safe: Offset::ZERO,
            start: (Offset::ZERO, Offset::ZERO),
        };
        self.logs
            .borrow_mut()
            .entry(id)
            .or_insert(Rc::new(RefCell::new(empty)))
            .clone()
    }

    pub(super) fn forget_logs(&self) {
        self.logs.take();
    }

    fn each_log(&self, change: impl Fn(&mut Expectation)) {
        self.logs
            .borrow()
            .values()
            .for_each(|log| change(&mut log.borrow_mut()));
    }

    pub(super) fn expect_disk_error(&self) {
        self.disk_may_fail.set(true);
    }

    pub(super) fn note_power_cut(&self) {
        self.each_log(|log| log.acknowledged = log.safe);
    }

    pub(super) fn note_clean_stop(&self) {
        self.each_log(|log| (log.acknowledged, log.safe) = (log.end(), log.end()));
    }

    /// Checks a node that has just started against every promise. What it has recovered becomes a
    /// promise too.
    pub(super) async fn check_recovered(&self, node: &Node) {
        self.disk_may_fail.set(false);
        let logs: Vec<_> = node.logs.borrow().values().cloned().collect();
        for open in &logs {
            open.log.check_online().expect("a crash is not corruption");
            check_bounds(open);
        }
        let entries = self.host.list("/".into()).await.unwrap().unwrap();
        let partition_dirs = entries
            .iter()
            .filter(|entry| entry.name.contains('-') || entry.name.ends_with(".stray"));
        assert_eq!(
            partition_dirs.count(),
            logs.len(),
            "a deleted topic's directory is back"
        );
        for open in &logs {
            check_contents(open).await.unwrap();
        }
    }

    /// Like [`World::check_recovered`], but a log may be offline. Returns how many are.
    pub(super) async fn check_damaged(&self, node: &Node) -> u32 {
        let logs: Vec<_> = node.logs.borrow().values().cloned().collect();
        let mut offline = 0;
        for open in &logs {
            if open.log.check_online().is_ok() {
                check_bounds(open);
            }
            offline += u32::from(check_contents(open).await.is_err());
        }
        offline
    }
}

pub(super) fn check_bounds(Open { log, observer, .. }: &Open) {
    let expected = &mut *observer.expected.borrow_mut();
    let (start, end) = (log.log_start_offset(), log.log_end_offset());
    assert!(
        end >= expected.acknowledged,
        "the log ends at {end}, but {} were acknowledged",
        expected.acknowledged
    );
    assert!(end <= expected.end(), "truncated records are back");
    assert!(
        start >= expected.start.0.min(end),
        "deleted records are back"
    );
    assert!(
        start <= expected.start.1,
        "the log starts at {start}, after {:?}",
        expected.start
    );
    expected.batches.truncate(expected.index_of(end));
    (expected.acknowledged, expected.safe, expected.start) = (end, end, (start, start));
    let kept = |offset: &Offset| *offset >= start;
    let appended = expected
        .batches
        .iter()
        .map(|(header, _)| header.base_offset);
    assert!(
        appended
            .filter(kept)
            .eq(observer.seen.borrow().iter().copied().filter(kept)),
        "the observer is out of step"
    );
}

async fn check_contents(
    Open {
        log_manager,
        log,
        observer,
        ..
    }: &Open,
) -> Result<(), LogError> {
    log.check_online()?;
    let (mut offset, end_offset) = (log.log_start_offset(), log.log_end_offset());
    while offset < end_offset {
        let fetched = log_manager
            .read(
                log,
                offset,
                ReadLimits {
                    end_offset,
                    bytes_max: 20_000,
                    at_least_one: true,
                },
            )
            .await?;
        assert!(fetched.bytes > 0, "a read at {offset} returns nothing");
        offset = observer
            .expected
            .borrow()
            .check_read(offset, &fetched.to_vec());
    }
    Ok(())
}
