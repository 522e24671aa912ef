//! The coordinator under a clock, topics and a log of the test's own.

mod churn;
mod members;
mod offsets;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;

use super::GroupCoordinator;
use super::batches::Batches;
use crate::config::{Settings, Sources, load};
use crate::coordinator::{Env, StateMachine, partition_of};
use crate::io::Budget;
use crate::metadata::record::Record;
use crate::metadata::{Image, Topic};
use crate::replica::PartitionRegistration;
use crate::wire::batch::Unpacked;
use crate::wire::{BrokerId, LeaderEpoch, Uuid};

const GROUP: &str = "group";

struct World {
    coordinator: GroupCoordinator,
    budget: Rc<Budget>,
    settings: Settings,
    image: Arc<Image>,
    log: Vec<Bytes>,
    started: Instant,
    elapsed: Duration,
    rng: RefCell<Rng>,
}

impl World {
    fn new(seed: u64, memory_bytes: usize) -> Self {
        let budget = Budget::new(memory_bytes);
        Self {
            coordinator: GroupCoordinator::new(budget.clone(), LeaderEpoch(0)),
            budget,
            settings: load(&Sources::default()).unwrap().settings,
            image: Arc::default(),
            log: Vec::new(),
            started: Instant::now(),
            elapsed: Duration::ZERO,
            rng: Rng::with_seed(seed).into(),
        }
    }

    /// Runs an operation, commits its changes and sends the replies.
    fn run<T>(&mut self, work: impl FnOnce(&mut GroupCoordinator, &Env) -> T) -> T {
        let env = Env {
            now: self.started + self.elapsed,
            now_ms: self.elapsed.as_millis() as i64,
            settings: &self.settings,
            image: &self.image,
            random: &|| self.rng.borrow_mut().u64(..),
        };
        let outcome = work(&mut self.coordinator, &env);
        let changes = std::mem::take(&mut self.coordinator.changes);
        let split_bytes = self.rng.borrow_mut().usize(1..2000);
        self.log.extend(Batches::new(changes, split_bytes));
        self.coordinator.replies.drain(..).for_each(|send| send());
        outcome
    }

    fn pass(&mut self, time: Duration) {
        self.elapsed += time;
        self.run(GroupCoordinator::tick);
    }

    /// Starts again from the log, less a random part of what compaction may remove.
    fn restart(&mut self) {
        self.coordinator = GroupCoordinator::new(self.budget.clone(), LeaderEpoch(0));
        let batches: Vec<_> = (self.log.iter().map(|it| Unpacked::new(it, 0).unwrap())).collect();
        let mut records: Vec<_> = (batches.iter().flat_map(Unpacked::records))
            .map(Result::unwrap)
            .collect();
        let cleaned = self.rng.borrow_mut().usize(..=records.len());
        let mut seen = BTreeSet::new();
        for index in (0..cleaned).rev() {
            let record = &records[index];
            if !seen.insert(record.key) || (record.value.is_none() && index < cleaned / 2) {
                records.remove(index);
            }
        }
        for record in &records {
            self.coordinator.replay_record(record, None).unwrap();
        }
        self.run(GroupCoordinator::resume);
    }

    /// Creates or grows a topic; with no partitions, deletes it.
    fn set_topic(&mut self, name: &str, partitions: usize) {
        let mut image = Image::clone(&self.image);
        let fresh = Uuid(self.rng.borrow_mut().u128(..).to_be_bytes());
        let id = image.topic_ids.get(name).copied().unwrap_or(fresh);
        image.apply(&Record::TopicDeleted { id, version: 0 });
        image.apply(&Record::TopicPurged(id));
        if partitions > 0 {
            let registration = PartitionRegistration::new(vec![BrokerId(1)], vec![BrokerId(1)]);
            let topic = Topic {
                id,
                name: name.to_owned(),
                overrides: Default::default(),
                partitions: vec![registration; partitions],
            };
            image.apply(&Record::TopicSet(topic.into()));
        }
        self.image = image.into();
    }
}

#[test]
fn a_group_is_placed_by_its_java_hash() {
    // The last hashes to the one number that has no absolute value.
    let placed =
        ["", "a", "my-group", "grüße-😀", "polygenelubricants"].map(|id| partition_of(id, 50));
    assert_eq!(placed, [0, 47, 12, 27, 0]);
}

/// The Java consumer first reports an empty assignment if it does not know the topic's name yet.
#[test]
fn a_partition_stays_with_a_member_that_may_be_taking_it_up() {
    use super::partitions::{Partitions, by_topic, from_topics};
    let mut world = World::new(1, 1 << 20);
    world.set_topic("t", 2);
    let mut heartbeat = |id: &str, epoch, owned: &Partitions| {
        let mut member = members::Member::default();
        member.id = id.to_owned();
        let mut request = member.consumer_request(epoch);
        request.rebalance_timeout_ms = 60_000;
        request.subscribed_topic_names = Some(vec!["t".to_owned()]);
        request.topic_partitions = Some(by_topic(owned));
        let reply =
            world.run(|it, env| it.consumer_heartbeat(env, (request, 1), members::client()));
        let reply = reply.unwrap();
        (
            reply.member_epoch,
            from_topics(&reply.assignment.unwrap().topic_partitions),
        )
    };
    let none = Partitions::new();
    let (first_epoch, both) = heartbeat("first", 0, &none);
    let (second_epoch, _) = heartbeat("second", 0, &none);
    let (first_epoch, kept) = heartbeat("first", first_epoch, &none);
    assert_eq!((both.len(), kept.len()), (2, 1));
    assert_eq!(heartbeat("second", second_epoch, &none).1, none);
    heartbeat("first", first_epoch, &kept);
    assert_eq!(heartbeat("second", second_epoch, &none).1, &both - &kept);
}
