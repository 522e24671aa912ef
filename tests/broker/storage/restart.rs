//! What a broker remembers across a clean stop and across a kill.

use std::collections::BTreeSet;

use crate::protocol::fetch_limits::{Filled, Source};
use crate::protocol::offsets::{Timeline, fencing_outcomes};
use crate::support::request::{self, TOPIC_RESOURCE};
use crate::support::{Batch, Broker, Client, Code, KIB, Setup, Stored, Target, wait_until};

/// A broker and a connection to it, both replaced by each restart.
struct Node {
    client: Client,
    broker: Broker,
    setup: Setup,
}

impl Node {
    fn start(setup: Setup) -> Self {
        let broker = setup.start();
        Self {
            client: broker.connect(),
            broker,
            setup,
        }
    }

    fn after_kill(self) -> Self {
        self.broker.kill();
        Self::start(self.setup)
    }

    fn after_stop(self) -> Self {
        self.broker.stop();
        Self::start(self.setup)
    }

    fn next_with_shards(mut self, shards: usize) -> Self {
        self.setup.shards = shards;
        self
    }
}

const RESTARTS: [fn(Node) -> Node; 3] = [Node::after_kill, Node::after_stop, Node::after_kill];

#[test]
fn topics_settings_and_ids_are_kept() {
    let mut node = Node::start(Setup::new(2));
    let cluster_id = node.client.call(&request::metadata(&[])).cluster_id;
    let topic = node.client.create_topic(
        2,
        &[("retention.bytes", "123456789"), ("durability", "written")],
    );
    node.client.call(&request::create_partitions(&topic, 5));
    let mut producer_ids = BTreeSet::from([node.client.new_producer_id()]);
    for restart in RESTARTS {
        node = restart(node);
        let client = &mut node.client;
        assert_eq!(client.call(&request::metadata(&[])).cluster_id, cluster_id);
        let described = client.describe(&topic.name).unwrap();
        assert_eq!(
            (described.topic_id, described.partitions.len()),
            (topic.id, 5)
        );
        let settings = client.settings(TOPIC_RESOURCE, &topic.name).unwrap();
        assert_eq!(
            (&*settings["retention.bytes"], &*settings["durability"]),
            ("123456789", "written")
        );
        assert!(
            producer_ids.insert(client.new_producer_id()),
            "a producer id was given twice"
        );
    }
}

#[test]
fn a_directory_opens_with_any_shard_count() {
    let mut node = Node::start(Setup::new(4));
    let topic = node.client.create_topic(8, &[]);
    let mut logs = vec![Vec::new(); 8];
    for (shards, restart) in [1, 3, 4].into_iter().zip(RESTARTS) {
        for (partition, log) in (0..).zip(&mut logs) {
            log.extend(node.client.fill(&topic, partition, 1, 200 * KIB));
            log.extend(node.client.fill(&topic, partition, 5, 100));
        }
        node = restart(node.next_with_shards(shards));
        for (partition, log) in (0..).zip(&logs) {
            node.client.assert_log(&topic, partition, log);
        }
    }
}

#[test]
fn the_journal_may_change_size() {
    let mut node = Node::start(Setup::new(1));
    let topic = node.client.create_topic(1, &[]);
    let mut sent = Vec::new();
    for size in ["auto", "8MiB", "12MiB"] {
        sent.extend(node.client.fill(&topic, 0, 20, KIB));
        node.setup = node.setup.set("journal.bytes", size);
        node = node.after_kill();
        node.client.assert_log(&topic, 0, &sent);
    }
}

#[test]
fn all_five_retries_get_their_original_offsets() {
    let mut node = Node::start(Setup::new(2));
    let topic = node.client.create_topic(1, &[("segment.bytes", "1024")]);
    let id = node.client.new_producer_id();
    let mut sent = Vec::new();
    for restart in RESTARTS {
        // Three more each time, so the five lie on both sides of a restart and of a segment roll.
        for _ in 0..3 {
            let batch = Batch::counted(20)
                .producer(id, 0, 20 * sent.len() as i32)
                .encode();
            node.client.produce(&topic, 0, &batch).unwrap();
            sent.push(batch);
        }
        node = restart(node);
        for (index, batch) in sent.iter().enumerate().rev().take(5) {
            assert_eq!(node.client.produce(&topic, 0, batch), Ok(20 * index as i64));
        }
        node.client.assert_log(&topic, 0, &sent);
    }
    assert_eq!(
        node.client.produce(&topic, 0, &sent[3]),
        Err(Code::OutOfOrderSequenceNumber)
    );
}

#[test]
fn a_fenced_producer_stays_fenced() {
    let mut node = Node::start(Setup::new(1));
    let topic = node.client.create_topic(1, &[]);
    let id = node.client.new_producer_id();
    let batch = |epoch, sequence| Batch::counted(1).producer(id, epoch, sequence).encode();
    node.client.produce(&topic, 0, &batch(0, 0)).unwrap();
    node.client.produce(&topic, 0, &batch(1, 0)).unwrap();
    for restart in RESTARTS {
        node = restart(node);
        assert_eq!(
            node.client.produce(&topic, 0, &batch(0, 1)),
            Err(Code::InvalidProducerEpoch)
        );
    }
}

#[test]
fn each_restart_begins_a_leader_epoch() {
    let mut node = Node::start(Setup::new(2));
    let topic = node.client.create_topic(1, &[]);
    let mut epochs = vec![node.client.leader_epoch(&topic)];
    for (restart, appended) in RESTARTS.into_iter().zip([2, 0, 3]) {
        node.client.fill(&topic, 0, appended, 50);
        node = restart(node);
        epochs.push(node.client.leader_epoch(&topic));
    }
    assert!(
        epochs.is_sorted_by(|earlier, later| earlier < later),
        "{epochs:?}"
    );
    let [first, unwritten, third, current] = epochs[..] else {
        unreachable!()
    };
    let client = &mut node.client;

    assert_eq!(client.epoch_end(&topic, current), Ok((current, 5)));
    client.fill(&topic, 0, 1, 50);
    let stamped: Vec<_> = client
        .read_log(&topic, 0)
        .iter()
        .map(Stored::leader_epoch)
        .collect();
    assert_eq!(stamped, [first, first, third, third, third, current]);
    assert_eq!(client.epoch_end(&topic, first), Ok((first, 2)));
    assert_eq!(client.epoch_end(&topic, unwritten), Ok((first, 2)));
    assert_eq!(client.epoch_end(&topic, third), Ok((third, 5)));
    assert_eq!(client.epoch_end(&topic, current), Ok((current, 6)));
    assert_eq!(client.epoch_end(&topic, current + 1), Ok((-1, -1)));

    let by_time = client.call(&request::list_offsets(&topic, 0, 0));
    assert_eq!(by_time.topics[0].partitions[0].leader_epoch, first);
    assert_eq!(
        fencing_outcomes(client, &topic, third),
        [Err(Code::FencedLeaderEpoch); 3]
    );
    assert_eq!(fencing_outcomes(client, &topic, current), [Ok(()); 3]);
}

#[test]
fn deleted_records_stay_deleted() {
    let mut node = Node::start(Setup::new(2));
    let topic = node.client.create_topic(1, &[("segment.bytes", "1024")]);
    let sent = node.client.fill(&topic, 0, 20, 200);
    for (restart, start) in RESTARTS.into_iter().zip([7, 13, 20]) {
        assert_eq!(node.client.delete_records(&topic, 0, start), Ok(start));
        node = restart(node);
        assert_eq!(node.client.start_offset(&topic, 0), start);
        assert_eq!(
            node.client.fetch(&topic, 0, start - 1),
            Err(Code::OffsetOutOfRange)
        );
        node.client.assert_log(&topic, 0, &sent[start as usize..]);
    }
    assert_eq!(node.client.produce(&topic, 0, &sent[0]), Ok(20));
}

/// Its records are still in the journal when the broker is killed.
#[test]
fn a_deleted_topic_does_not_return_even_under_its_old_name() {
    let mut node = Node::start(Setup::new(2));
    let [gone, mut reborn] = [(); 2].map(|()| node.client.create_topic(2, &[]));
    node.client.fill(&gone, 0, 5, 100);
    node.client.delete_topic(&gone).unwrap();
    for restart in RESTARTS {
        node.client.fill(&reborn, 0, 5, 100);
        node.client.fill(&reborn, 1, 5, 100);
        node.client.delete_topic(&reborn).unwrap();
        reborn = node.client.create_named(&reborn.name, 2, &[]).unwrap();
        let sent = node.client.fill(&reborn, 0, 2, 70);
        node = restart(node);
        node.client.assert_log(&reborn, 0, &sent);
        node.client.assert_log(&reborn, 1, &[]);
        assert_eq!(
            node.client.describe(&gone.name),
            Err(Code::UnknownTopicOrPartition)
        );
    }
    wait_until("its files are gone", || {
        !node.setup.partition_dir(&gone, 0).exists()
    });
}

#[test]
fn fetch_limits_hold_for_reads_from_disk() {
    let mut node = Node::start(Setup::new(Target::SHARDS));
    let topics = Filled::small_and_large(&mut node.client);
    node = node.after_stop();
    for filled in topics {
        filled.check_limits(&mut node.client, Source::Disk);
    }
    assert!(
        node.broker
            .metric_total("ringmill_fetch_cold_read_bytes_total")
            > 0
    );
}

#[test]
fn time_lookups_give_the_same_answers() {
    let mut node = Node::start(Setup::new(1));
    let timeline = Timeline::write(&mut node.client);
    for restart in RESTARTS {
        node = restart(node);
        timeline.check_lookups(&mut node.client);
    }
}
