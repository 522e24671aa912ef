//! ListOffsets and OffsetForLeaderEpoch.

use crate::support::batch::{self, CODECS};
use crate::support::{
    Batch, Client, Code, EARLIEST, HOUR_MS, KIB, LATEST, Target, Topic, outcome, request,
};

const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const NOT_FOUND: (i64, i64) = (-1, -1);

/// Several segments of batches in every codec, whose timestamps drift up but often fall back.
pub struct Timeline {
    pub topic: Topic,
    /// By offset.
    timestamps: Vec<i64>,
}

impl Timeline {
    pub fn write(client: &mut Client) -> Self {
        let topic = client.create_topic(1, &[("segment.bytes", "1048576")]);
        let mut rng = fastrand::Rng::with_seed(7);
        let origin = batch::now_ms() - HOUR_MS;
        let mut timestamps = Vec::new();
        for (step, codec) in (0..60).zip(CODECS.into_iter().cycle()) {
            let stamps: Vec<_> = (0..6)
                .map(|_| origin + 100 * step + rng.i64(0..900))
                .collect();
            let values = (0..6).map(|index| batch::noise(timestamps.len() + index, 10 * KIB));
            let batch = Batch::of(values).timestamps(stamps.clone()).codec(codec);
            client.produce(&topic, 0, &batch.encode()).unwrap();
            timestamps.extend(stamps);
        }
        Self { topic, timestamps }
    }

    /// Compares the broker's lookups with a search from the start.
    pub fn check_lookups(&self, client: &mut Client) {
        let first_from = |wanted| {
            let mut records = (0..).zip(self.timestamps.iter().copied());
            records
                .find(|&(_, timestamp)| timestamp >= wanted)
                .unwrap_or(NOT_FOUND)
        };
        let largest = *self.timestamps.iter().max().unwrap();
        let near_records = self
            .timestamps
            .iter()
            .step_by(5)
            .flat_map(|&stamp| [stamp, stamp + 1]);
        for wanted in near_records.chain([0, largest, largest + 1, i64::MAX]) {
            assert_eq!(
                client.offset_at(&self.topic, 0, wanted),
                Ok(first_from(wanted)),
                "at {wanted}"
            );
        }
        assert_eq!(
            client.offset_at(&self.topic, 0, MAX_TIMESTAMP),
            Ok(first_from(largest))
        );
    }
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    let (_target, mut client) = Target::start();
    Timeline::write(&mut client).check_lookups(&mut client);
}

#[test]
fn the_largest_timestamp_names_its_record_not_its_batchs_end() {
    let (_target, mut client) = Target::start();
    let now = batch::now_ms();
    for codec in CODECS {
        let topic = client.create_topic(1, &[]);
        for stamps in [
            [now - 9, now - 8, now - 7],
            [now - 5, now, now - 4],
            [now - 1, now, now],
        ] {
            client
                .produce(
                    &topic,
                    0,
                    &Batch::counted(3).timestamps(stamps).codec(codec).encode(),
                )
                .unwrap();
        }
        assert_eq!(
            client.offset_at(&topic, 0, MAX_TIMESTAMP),
            Ok((4, now)),
            "{codec:?}"
        );
    }
}

#[test]
fn an_empty_partition_has_bounds_but_no_times() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for bound in [EARLIEST, LATEST, EARLIEST_LOCAL] {
        assert_eq!(client.offset_at(&topic, 0, bound), Ok((0, -1)), "{bound}");
    }
    for time in [0, MAX_TIMESTAMP] {
        assert_eq!(client.offset_at(&topic, 0, time), Ok(NOT_FOUND), "{time}");
    }
}

#[test]
fn unknown_partitions_have_no_offsets() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let unknown = Code::UnknownTopicOrPartition;
    assert_eq!(client.offset_at(&topic, 1, LATEST), Err(unknown));
    assert_eq!(client.offset_at(&Topic::missing(), 0, LATEST), Err(unknown));
    assert_eq!(client.epoch_end(&Topic::missing(), 0), Err(unknown));
}

#[test]
fn the_current_epoch_ends_at_the_log_end_and_a_future_one_nowhere() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    assert_eq!(client.epoch_end(&topic, 0), Ok((0, 0)));
    client.fill(&topic, 0, 3, 50);
    assert_eq!(client.epoch_end(&topic, 0), Ok((0, 3)));
    assert_eq!(client.epoch_end(&topic, 1), Ok((-1, -1)));
    assert_eq!(client.epoch_end(&topic, -1), Ok((-1, -1)));
}

/// What Fetch, ListOffsets and OffsetForLeaderEpoch say to a client that believes in `epoch`.
pub fn fencing_outcomes(client: &mut Client, topic: &Topic, epoch: i32) -> [Result<(), Code>; 3] {
    let mut fetch = request::fetch(topic, [(0, 0)]);
    fetch.topics[0].partitions[0].current_leader_epoch = epoch;
    let mut list = request::list_offsets(topic, 0, LATEST);
    list.topics[0].partitions[0].current_leader_epoch = epoch;
    let mut end = request::epoch_end(topic, 0, 0);
    end.topics[0].partitions[0].current_leader_epoch = epoch;
    [
        client.fetch_with(&fetch)[0].error_code,
        client.call(&list).topics[0].partitions[0].error_code,
        client.call(&end).topics[0].partitions[0].error_code,
    ]
    .map(|code| outcome(code, ()))
}

#[test]
fn a_client_ahead_of_the_leaders_epoch_is_told_so() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for (epoch, expected) in [
        (-1, Ok(())),
        (0, Ok(())),
        (1, Err(Code::UnknownLeaderEpoch)),
    ] {
        assert_eq!(
            fencing_outcomes(&mut client, &topic, epoch),
            [expected; 3],
            "epoch {epoch}"
        );
    }
}
