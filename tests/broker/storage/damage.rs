//! Files damaged while the broker is down: a torn tail is cut, and corruption is never served,
//! never cut unasked and never spreads to other partitions.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;

use crate::cli::runner::{ringmill, run};
use crate::protocol::offsets::Timeline;
use crate::support::batch::{self, at};
use crate::support::{Broker, Code, KIB, Setup, Topic};

const BATCHES: usize = 8;
/// The index, and offset, of the batch that gets damaged.
const VICTIM: usize = 5;
const SMALL: usize = 500;
/// Goes straight to the segment, so the journal has no copy to repair it from.
const LARGE: usize = 200 * KIB;

/// A stopped broker's directory. Partition 0 is for damaging; partition 1 is a bystander.
struct Scene {
    setup: Setup,
    topic: Topic,
    sent: Vec<Bytes>,
    bystanders: Vec<Bytes>,
    segment: PathBuf,
}

impl Scene {
    fn new(value_len: usize, end: fn(Broker)) -> Self {
        let setup = Setup::new(1).set("log.flush.offset.checkpoint.interval.ms", 600_000);
        let broker = setup.start();
        let mut client = broker.connect();
        let topic = client.create_topic(2, &[]);
        let sent = client.fill(&topic, 0, BATCHES, value_len);
        // These journal writes also record how far partition 0 is synced.
        let bystanders = client.fill(&topic, 1, 3, SMALL);
        end(broker);
        let segment = setup.segments(&topic, 0).remove(0);
        Self {
            setup,
            topic,
            sent,
            bystanders,
            segment,
        }
    }

    fn stopped() -> Self {
        Self::new(SMALL, |broker| drop(broker.stop()))
    }

    fn killed() -> Self {
        Self::new(LARGE, Broker::kill)
    }

    fn position_of(&self, index: usize) -> usize {
        self.sent[..index].iter().map(Bytes::len).sum()
    }

    fn victim(&self) -> Range<usize> {
        self.position_of(VICTIM)..self.position_of(VICTIM + 1)
    }

    fn open_segment(&self) -> File {
        File::options().write(true).open(&self.segment).unwrap()
    }

    fn overwrite(&self, position: usize, bytes: &[u8]) {
        self.open_segment()
            .write_all_at(bytes, position as u64)
            .unwrap();
    }

    fn corrupt_victim(&self, position_in_batch: usize) {
        let position = self.victim().start + position_in_batch;
        self.overwrite(
            position,
            &[fs::read(&self.segment).unwrap()[position] ^ 0x40],
        );
    }

    /// The broker serves the first `kept` batches, and what is appended to them survives a kill.
    fn assert_continues_from(&self, broker: Broker, kept: usize) {
        let mut client = broker.connect();
        let mut expected = self.sent[..kept].to_vec();
        client.assert_log(&self.topic, 0, &expected);
        expected.extend(client.fill(&self.topic, 0, 2, 70));
        broker.kill();
        let broker = self.setup.start();
        broker.connect().assert_log(&self.topic, 0, &expected);
        broker
            .connect()
            .assert_log(&self.topic, 1, &self.bystanders);
    }

    fn assert_tail_is_cut(&self, garbage: &[u8]) {
        self.overwrite(self.position_of(BATCHES), garbage);
        let broker = self.setup.start();
        let line = broker.wait_for_line("torn tail");
        assert!(line.contains(&self.topic.name), "{line}");
        let aside = self
            .setup
            .files(&self.topic, 0, |name| name.contains(".torn"));
        assert_eq!(aside.len(), 1);
        // Trailing zeros cannot be told from preallocated space.
        let written = garbage.iter().rposition(|&byte| byte != 0).unwrap();
        let kept = fs::read(&aside[0]).unwrap();
        assert!(
            kept.starts_with(&garbage[..=written]),
            "the cut bytes were not kept"
        );
        self.assert_continues_from(broker, BATCHES);
    }

    fn assert_damage_is_logged(&self, broker: &Broker) {
        let name = self.segment.strip_prefix(&self.setup.data_dir).unwrap();
        let line = broker.wait_for_line(name.to_str().unwrap());
        let (_, message) = line.split_once(' ').unwrap();
        let mut numbers = message
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|n| n.parse().ok());
        assert!(
            numbers.any(|n| self.victim().contains(&n)),
            "not in {:?}: {line}",
            self.victim()
        );
    }

    fn assert_offline_until_loss_is_accepted(&self, found_at_start: bool) {
        let damaged = fs::read(&self.segment).unwrap();
        // Twice, since a restart must not pass the damage off as a torn tail.
        for _ in 0..2 {
            let broker = self.setup.start();
            if found_at_start {
                self.assert_damage_is_logged(&broker);
            }
            let mut client = broker.connect();
            assert_eq!(
                client.fetch(&self.topic, 0, VICTIM as i64),
                Err(Code::KafkaStorageError)
            );
            assert_eq!(
                client.produce(&self.topic, 0, &batch::counted(1)),
                Err(Code::KafkaStorageError)
            );
            self.assert_damage_is_logged(&broker);
            assert_eq!(broker.http_get("/health/replicated").0, 503);
            let status = format!("cluster status --check -b {}", broker.kafka);
            let status = run(&mut ringmill(&status)).fails(1, "").text();
            assert!(status.contains("1 partition offline"), "{status}");
            client.assert_log(&self.topic, 1, &self.bystanders);
            let other = client.create_topic(1, &[]);
            assert_eq!(client.produce(&other, 0, &batch::counted(1)), Ok(0));
            broker.stop();
            assert!(
                fs::read(&self.segment).unwrap() == damaged,
                "the damaged file was changed"
            );
        }
        File::create(self.setup.partition_dir(&self.topic, 0).join("accept-loss")).unwrap();
        self.assert_continues_from(self.setup.start(), VICTIM);
    }
}

#[test]
fn garbage_after_a_clean_stop_is_a_torn_tail() {
    Scene::stopped().assert_tail_is_cut(&[0xa5; 777]);
}

#[test]
fn half_a_batch_after_a_kill_is_a_torn_tail() {
    let next = batch::patched(
        &batch::counted(300),
        at::BASE_OFFSET,
        &(BATCHES as i64).to_be_bytes(),
    );
    let next = batch::patched(&next, at::LEADER_EPOCH, &0_i32.to_be_bytes());
    Scene::killed().assert_tail_is_cut(&next[..next.len() / 2]);
}

#[test]
fn a_stale_batch_with_a_good_checksum_is_a_torn_tail() {
    let scene = Scene::stopped();
    scene.assert_tail_is_cut(&fs::read(&scene.segment).unwrap()[..scene.position_of(1)]);
}

#[test]
fn zeros_after_the_end_are_not_damage() {
    let scene = Scene::stopped();
    scene.overwrite(scene.position_of(BATCHES), &[0; 10_000]);
    let broker = scene.setup.start();
    assert!(broker.lines_with("torn tail").is_empty());
    scene.assert_continues_from(broker, BATCHES);
}

fn corruption_found_by_a_read(position_in_batch: usize) {
    let scene = Scene::stopped();
    scene.corrupt_victim(position_in_batch);
    scene.assert_offline_until_loss_is_accepted(false);
}

#[test]
fn a_damaged_record_takes_its_partition_offline() {
    corruption_found_by_a_read(at::RECORDS + 100);
}

// The checksum covers none of the next three fields.

#[test]
fn a_damaged_base_offset_takes_its_partition_offline() {
    corruption_found_by_a_read(at::BASE_OFFSET + 7);
}

#[test]
fn a_damaged_length_takes_its_partition_offline() {
    corruption_found_by_a_read(at::LENGTH);
}

#[test]
fn a_damaged_leader_epoch_takes_its_partition_offline() {
    corruption_found_by_a_read(at::LEADER_EPOCH);
}

#[test]
fn damage_to_synced_bytes_past_the_checkpoint_is_found_at_start_up() {
    let scene = Scene::killed();
    scene.corrupt_victim(at::RECORDS + 100);
    scene.assert_offline_until_loss_is_accepted(true);
}

#[test]
fn a_leader_epoch_that_falls_past_the_checkpoint_is_damage() {
    let scene = Scene::killed();
    let position = scene.position_of(VICTIM - 1) + at::LEADER_EPOCH + 3;
    scene.overwrite(position, &[fs::read(&scene.segment).unwrap()[position] + 1]);
    // After a restart there is such an epoch, so it is the next batch that stands out.
    scene.setup.start().kill();
    let broker = scene.setup.start();
    scene.assert_damage_is_logged(&broker);
    let mut client = broker.connect();
    client.assert_log(&scene.topic, 1, &scene.bystanders);
}

#[test]
fn a_short_file_is_found_at_start_up() {
    let scene = Scene::stopped();
    scene
        .open_segment()
        .set_len(scene.victim().start as u64 + 30)
        .unwrap();
    scene.assert_offline_until_loss_is_accepted(true);
}

#[test]
fn a_read_that_runs_into_damage_returns_none_of_it() {
    let scene = Scene::stopped();
    scene.corrupt_victim(at::RECORDS + 100);
    let broker = scene.setup.start();
    match broker.connect().fetch(&scene.topic, 0, 0) {
        Ok(batches) => assert!((1..=VICTIM).contains(&batches.len()), "{batches:?}"),
        Err(code) => assert_eq!(code, Code::KafkaStorageError),
    }
}

#[test]
fn indexes_may_be_lost_or_damaged_without_changing_an_answer() {
    let harms: [fn(&PathBuf, Vec<u8>); 4] = [
        |path, _| fs::remove_file(path).unwrap(),
        |path, bytes| fs::write(path, &bytes[..bytes.len() / 2]).unwrap(),
        |path, bytes| fs::write(path, batch::noise(1, bytes.len())).unwrap(),
        |path, mut bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            fs::write(path, bytes).unwrap();
        },
    ];
    for harm in harms {
        let setup = Setup::new(1);
        let broker = setup.start();
        let timeline = Timeline::write(&mut broker.connect());
        let log = broker.connect().read_log(&timeline.topic, 0);
        broker.stop();
        let indexes = setup.files(&timeline.topic, 0, |name| name.ends_with(".idx"));
        assert!(!indexes.is_empty());
        for path in &indexes {
            harm(path, fs::read(path).unwrap());
        }

        let broker = setup.start();
        let mut client = broker.connect();
        for batch in log.iter().rev().step_by(7) {
            assert_eq!(
                &client
                    .fetch(&timeline.topic, 0, batch.next_offset() - 1)
                    .unwrap()[0],
                batch
            );
        }
        timeline.check_lookups(&mut client);
    }
}
