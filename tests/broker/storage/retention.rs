//! When segments roll, and when old ones go.

use std::fs;
use std::thread;
use std::time::Duration;

use bytes::Bytes;

use crate::support::{Batch, Code, HOUR_MS, KIB, Setup, batch, wait_until};

fn checking_often() -> Setup {
    Setup::new(2).set("log.retention.check.interval.ms", 20)
}

/// Too large for two to share a segment of 1024 bytes.
fn aged(hours: i64) -> Bytes {
    Batch::of([batch::noise(0, 600)])
        .timestamps([batch::now_ms() - hours * HOUR_MS])
        .encode()
}

#[test]
fn a_segment_rolls_before_it_would_outgrow_its_size() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let mut client = broker.connect();
    let topics = [200, 200 * KIB].map(|value_len| {
        let batch_len = batch::sized(0, value_len).len();
        let topic = client.create_topic(1, &[("segment.bytes", &(4 * batch_len).to_string())]);
        let sent = client.fill(&topic, 0, 10, value_len);
        client.assert_log(&topic, 0, &sent);
        (topic, batch_len as u64)
    });
    broker.stop();
    for (topic, batch_len) in topics {
        let segments = setup.segments(&topic, 0);
        assert!(
            segments[1].ends_with("00000000000000000004.log"),
            "{segments:?}"
        );
        assert_eq!(setup.segment_offsets(&topic, 0), [0, 4, 8]);
        let sizes: Vec<_> = segments
            .iter()
            .map(|path| fs::metadata(path).unwrap().len())
            .collect();
        assert_eq!(sizes, [4 * batch_len, 4 * batch_len, 2 * batch_len]);
    }
}

#[test]
fn a_segment_rolls_when_it_is_old() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let mut client = broker.connect();
    let topics = ["100", "3600000"].map(|age| client.create_topic(1, &[("segment.ms", age)]));
    for _ in 0..2 {
        for topic in &topics {
            client.fill(topic, 0, 1, 50);
        }
        // The passing of time is what is being tested.
        thread::sleep(Duration::from_millis(150));
    }
    broker.stop();
    assert_eq!(setup.segment_offsets(&topics[0], 0)[..2], [0, 1]);
    assert_eq!(setup.segment_offsets(&topics[1], 0), [0]);
}

#[test]
fn segments_past_the_retention_time_go_from_the_front_only() {
    let setup = checking_often();
    let broker = setup.start();
    let mut client = broker.connect();
    let [forever, limited] = [-1, 2 * HOUR_MS].map(|limit| {
        client.create_topic(
            1,
            &[
                ("segment.bytes", "1024"),
                ("retention.ms", &limit.to_string()),
            ],
        )
    });
    let sent = [5, 4, 3, 1, 5, 0].map(aged);
    for topic in [&forever, &limited] {
        for batch in &sent {
            client.produce(topic, 0, batch).unwrap();
        }
    }
    wait_until("the old segments expire", || {
        client.start_offset(&limited, 0) >= 3
    });
    wait_until("their files are gone", || {
        setup.segment_offsets(&limited, 0).first() >= Some(&3)
    });
    assert_eq!(client.fetch(&limited, 0, 2), Err(Code::OffsetOutOfRange));
    broker.kill();

    let broker = setup.start();
    broker.connect().assert_log(&limited, 0, &sent[3..]);
    broker.connect().assert_log(&forever, 0, &sent);
}

#[test]
fn a_log_that_expires_whole_keeps_counting_offsets() {
    let setup = checking_often();
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[("retention.ms", &HOUR_MS.to_string())]);
    for _ in 0..3 {
        client.produce(&topic, 0, &aged(2)).unwrap();
    }
    wait_until("everything expires", || client.start_offset(&topic, 0) == 3);
    broker.kill();

    let broker = setup.start();
    let (mut client, fresh) = (broker.connect(), aged(0));
    assert_eq!(client.produce(&topic, 0, &fresh), Ok(3));
    client.assert_log(&topic, 0, &[fresh]);
}

#[test]
fn segments_go_while_the_rest_still_fill_the_retention_size() {
    let setup = checking_often();
    let broker = setup.start();
    let mut client = broker.connect();
    let limit = 4 * aged(0).len() + 1;
    let topic = client.create_topic(
        1,
        &[
            ("segment.bytes", "1024"),
            ("retention.bytes", &limit.to_string()),
        ],
    );
    let sent = client.fill(&topic, 0, 20, 600);
    wait_until("the log is trimmed", || {
        client.start_offset(&topic, 0) >= 15
    });
    wait_until("the files are gone", || {
        setup.segment_offsets(&topic, 0).first() >= Some(&15)
    });
    client.assert_log(&topic, 0, &sent[15..]);
}

#[test]
fn deleting_records_and_topics_frees_their_files() {
    let setup = checking_often();
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[("segment.bytes", "500000")]);
    let sent = client.fill(&topic, 0, 8, 200 * KIB);
    client.delete_records(&topic, 0, 5).unwrap();
    wait_until("whole segments are gone", || {
        setup.segment_offsets(&topic, 0) == [4, 6]
    });
    client.assert_log(&topic, 0, &sent[5..]);

    client.delete_topic(&topic).unwrap();
    wait_until("nothing is named after the topic", || {
        let mut entries = fs::read_dir(&setup.data_dir).unwrap().map(Result::unwrap);
        !entries.any(|entry| entry.file_name().to_string_lossy().contains(&topic.name))
    });
}
