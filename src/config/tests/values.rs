use proptest::prelude::*;

use super::{assert_refused, load_set, seeded};
use crate::config::keys::{BROKER_KEYS, TOPIC_KEYS};
use crate::config::table::Key;
use crate::config::{HostPort, Settings, TopicConfig, parse_size};

#[test]
fn sizes_take_units() {
    for (text, bytes) in [
        ("512", 512),
        ("512B", 512),
        ("64K", 65_536),
        ("64KiB", 65_536),
        (" 64 kib ", 65_536),
        ("64kB", 64_000),
        ("2Gi", 2 << 30),
        ("1.5GB", 1_500_000_000),
        (".5M", 512 << 10),
        ("0.1K", 102),
        ("1TiB", 1 << 40),
    ] {
        assert_eq!(parse_size(text), Some(bytes), "{text}");
    }
    for text in [
        "",
        "K",
        ".K",
        "-1",
        "1.024",
        "1,5G",
        "1.2.3K",
        ".+5K",
        "1e3",
        "1KX",
        "99999999T",
    ] {
        assert_eq!(parse_size(text), None, "{text}");
    }
}

#[test]
fn times_take_units() {
    const WEEK_MS: i64 = 604_800_000;
    for (assignment, ms) in [
        ("retention.ms=604800000", Some(WEEK_MS)),
        ("retention.ms=7d", Some(WEEK_MS)),
        ("retention.ms= 7 Days ", Some(WEEK_MS)),
        ("log.retention.ms=1W", Some(WEEK_MS)),
        ("log.retention.hours=168", Some(WEEK_MS)),
        ("log.retention.hours=7d", Some(WEEK_MS)),
        ("log.retention.minutes=90s", Some(90_000)),
        ("retention.ms=1.5h", Some(5_400_000)),
        ("retention.ms=2m", Some(120_000)),
        ("retention.ms=-1", None),
    ] {
        let settings = load_set(&[assignment]).unwrap();
        assert_eq!(settings.topic_defaults.retention_ms, ms, "{assignment}");
    }
    let settings = load_set(&["shard.spin.us=1ms", "offsets.retention.minutes=2h"]).unwrap();
    assert_eq!(settings.shard_spin.as_micros(), 1000);
    assert_eq!(settings.offsets_retention.as_secs(), 7200);
}

#[test]
fn addresses_print_as_they_were_written() {
    for (text, host, port) in [
        ("127.0.0.1:0", "127.0.0.1", 0),
        ("[::1]:9092", "::1", 9092),
        ("broker-1.example:65535", "broker-1.example", 65535),
    ] {
        let address: HostPort = text.parse().unwrap();
        assert_eq!((address.host.as_str(), address.port), (host, port));
        assert_eq!(address.to_string(), text);
    }
}

#[test]
fn words_and_lists_are_read() {
    let settings = load_set(&["cpus=8, 0-3,2", "http=OFF", "delete.topic.enable=False"]).unwrap();
    assert_eq!(settings.cpus, Some(vec![0, 1, 2, 3, 8]));
    assert_eq!(settings.http, None);
    assert!(!settings.delete_topic_enable);
}

#[test]
fn a_bad_value_is_refused_with_its_key_and_the_cause() {
    for (assignment, cause) in [
        ("shards=0", "from 1 to 1024, or auto"),
        ("shards=1025", "from 1 to 1024"),
        ("memory=512", "at least 32MiB"),
        ("memory=1,5GB", "without commas"),
        ("journal.bypass.bytes=2M", "from 4KiB to 1MiB"),
        (
            "super.users=User:ann,User:bob",
            "semicolons between the users",
        ),
        ("cpus=3-1", "such as 0-3,8"),
        ("cpus=0-99999999999", "up to 1023"),
        ("default.replication.factor=0", "from 1 to 32767, or -1"),
        ("listen=9092", "HOST:PORT"),
        ("listen=:9092", "HOST:PORT"),
        ("listen=[::1]", "HOST:PORT"),
        ("listen=::1:9092", "brackets"),
        ("listen=localhost:65536", "port"),
        ("listen=PLAINTEXT://localhost:9092", "without a scheme"),
        ("http=no", "HOST:PORT, or off"),
        ("advertise=0.0.0.0:9092", "wildcard"),
        ("advertise=localhost:0", "port 0"),
        ("data.dir=", "a path"),
        ("data.dir=~/data", "in full"),
        ("durability=fast", "synced or written"),
        ("log.cleanup.policy=delete,compress", "delete and compact"),
        ("log.cleaner.min.cleanable.ratio=NaN", "from 0 to 1"),
        ("log.retention.hours=1.5", "whole number"),
        ("retention.ms=7y", "such as 500ms"),
        ("retention.ms=1.5", "such as 500ms"),
        ("retention.ms=-7d", "such as 500ms"),
        ("node.timeout.ms=1h", "from 200 to 600000"),
        ("offsets.retention.minutes=90s", "not a whole number"),
        ("log.roll.hours=0", "at least 1"),
    ] {
        let (key, value) = assignment.split_once('=').unwrap();
        assert_refused(load_set(&[assignment]), &["--set", key, value, cause]);
    }
}

fn assert_shown_values_read_back<T: Default>(keys: &[Key<T>], text: &str) {
    let (mut first, mut second) = (T::default(), T::default());
    for key in keys {
        if (key.set)(&mut first, text).is_ok()
            && let Some(shown) = (key.get)(&first)
        {
            assert_eq!((key.set)(&mut second, &shown), Ok(()), "{}", key.name);
            assert_eq!((key.get)(&second), Some(shown), "{}", key.name);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_accepted_is_shown_in_a_form_that_reads_back(
        text in r"\PC{0,12}|-?[0-9]{1,20}|[0-9]{0,4}\.?[0-9]{0,40} ?([kMGt]i?B?|[mu]?s|[hdw])|[\[\]0-9a:,.-]{0,9}"
    ) {
        assert_shown_values_read_back::<Settings>(BROKER_KEYS, &text);
        assert_shown_values_read_back::<TopicConfig>(TOPIC_KEYS, &text);
    }
}
