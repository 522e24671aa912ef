//! Settings altered at run time reach the logs, and last.

use std::fs;

use crate::support::configs::{self, CLUSTER, SET, source};
use crate::support::request::BROKER_RESOURCE;
use crate::support::{Code, KIB, Setup, batch, wait_until};

const THIS_BROKER: (i8, &str) = (BROKER_RESOURCE, "1");

#[test]
fn every_level_survives_kills() {
    let setup = Setup::new(2)
        .set("message.max.bytes", 9000)
        .set("log.roll.ms", 70_000);
    let mut broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    client.edit(CLUSTER, &[(SET, "message.max.bytes", "2000")]);
    client.edit(THIS_BROKER, &[(SET, "log.retention.bytes", "50000")]);
    client.edit(topic.resource(), &[(SET, "retention.ms", "60000")]);
    // The first restart reads records; the second, the snapshot made of them.
    for _ in 0..2 {
        broker.kill();
        broker = setup.start();
        let mut client = broker.connect();
        for (key, value, source) in [
            ("max.message.bytes", "2000", source::CLUSTER),
            ("retention.bytes", "50000", source::BROKER),
            ("retention.ms", "60000", source::TOPIC),
            ("segment.ms", "70000", source::START_UP),
        ] {
            client.expect_setting(topic.resource(), key, value, source);
        }
        assert_eq!(
            client.produce(&topic, 0, &batch::sized(0, 3000)),
            Err(Code::MessageTooLarge)
        );
    }
}

#[test]
fn new_defaults_roll_and_trim_the_logs_of_existing_topics() {
    let setup = Setup::new(2).set("log.retention.check.interval.ms", 10);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[]);
    client.edit(THIS_BROKER, &[(SET, "log.segment.bytes", "4096")]);
    for index in 0..2 {
        client.fill(&topic, index, 4, 3 * KIB);
    }
    client.edit(CLUSTER, &[(SET, "log.retention.bytes", "1")]);
    wait_until("only the last segments are left", || {
        (0..2).all(|index| client.start_offset(&topic, index) == 3)
    });
}

#[test]
fn a_default_that_would_make_a_topic_invalid_is_refused() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[("max.compaction.lag.ms", "10")]);
    let request = configs::edit(CLUSTER, &[(SET, "log.cleaner.min.compaction.lag.ms", "11")]);
    let (code, message) = client.try_edit(&request).unwrap_err();
    assert!(
        code == Code::InvalidConfig && message.contains(&topic.name),
        "{message}"
    );
}

#[test]
fn a_removed_segment_stays_on_disk_for_the_delay() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[("segment.bytes", "4096")]);
    let sent = client.fill(&topic, 0, 3, 3 * KIB);
    let trash = || {
        Vec::from_iter(
            fs::read_dir(setup.data_dir.join("trash"))
                .unwrap()
                .map(|entry| entry.unwrap().path()),
        )
    };
    for (delay_ms, before) in [("3600000", 1), ("1", 2)] {
        client.edit(topic.resource(), &[(SET, "file.delete.delay.ms", delay_ms)]);
        assert_eq!(client.delete_records(&topic, 0, before), Ok(before));
        assert_eq!(setup.segment_offsets(&topic, 0)[0], before);
    }
    wait_until("the short delay is over", || trash().len() == 1);
    assert!(
        fs::read(&trash()[0])
            .unwrap()
            .ends_with(&sent[0][batch::at::MAGIC..])
    );
}
