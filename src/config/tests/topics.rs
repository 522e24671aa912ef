use super::{assert_refused, load_set};
use crate::config::{Described, Durability, Kind, Overrides, Settings, Source};
use crate::wire::batch::Compression;

fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    (pairs.iter())
        .map(|&(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

fn find<'a>(all: &'a [Described], name: &str) -> (Option<&'a str>, Source, Kind) {
    let found = all.iter().find(|entry| entry.name == name).unwrap();
    (found.value.as_deref(), found.source, found.kind)
}

#[test]
fn a_topic_inherits_what_it_does_not_set() {
    let settings = load_set(&["durability=written", "message.max.bytes=2M"]).unwrap();
    let own = overrides(&[
        ("max.message.bytes", "100"),
        ("retention.ms", "-1"),
        ("compression.type", "uncompressed"),
        ("message.timestamp.type", "LogAppendTime"),
    ]);
    let config = settings.layers().topic_config(&own).unwrap();
    assert_eq!(config.durability, Durability::Written);
    assert_eq!(config.max_message_bytes, 100);
    assert_eq!(config.retention_ms, None);
    assert_eq!(config.compression, Some(Compression::None));
    assert!(config.log_append_time);
    assert_eq!(config.segment_bytes, 1 << 30);
}

#[test]
fn a_topic_takes_only_exact_topic_keys_and_valid_values() {
    let config = |key, value| {
        Settings::default()
            .layers()
            .topic_config(&overrides(&[(key, value)]))
    };
    for key in ["log.segment.bytes", "Segment.bytes", "segment_bytes"] {
        assert_refused(config(key, "1"), &[key, "did you mean segment.bytes?"]);
    }
    assert_refused(config("segment.bytes", "1023"), &["segment.bytes", "1KiB"]);
    assert_refused(config("cleanup.policy", "compress"), &["cleanup.policy"]);
    let lags = overrides(&[
        ("min.compaction.lag.ms", "2"),
        ("max.compaction.lag.ms", "1"),
    ]);
    assert_refused(
        Settings::default().layers().topic_config(&lags),
        &["min.compaction.lag.ms (2)"],
    );
    for both in ["compact,delete", " Delete , COMPACT,delete"] {
        let policy = config("cleanup.policy", both).unwrap().cleanup_policy;
        assert!(policy.delete && policy.compact);
    }
    let long = "é".repeat(16_000);
    assert!(config(&long, "1").unwrap_err().to_string().len() < 400);
}

#[test]
fn a_topic_is_described_level_by_level() {
    let settings = load_set(&["segment.bytes=1M", "log.roll.hours=1"]).unwrap();
    let all = settings
        .layers()
        .describe_topic(&overrides(&[("segment.bytes", "64K")]), 3);
    for (name, value, source, kind) in [
        ("segment.bytes", "65536", Source::Topic, Kind::Int),
        ("segment.ms", "3600000", Source::Broker, Kind::Long),
        ("retention.bytes", "-1", Source::Default, Kind::Long),
        ("cleanup.policy", "delete", Source::Default, Kind::List),
        ("min.insync.replicas", "2", Source::Default, Kind::Int),
    ] {
        assert_eq!(find(&all, name), (Some(value), source, kind));
    }
    let segment_bytes = all.iter().find(|entry| entry.name == "segment.bytes");
    let levels = [
        ("segment.bytes", "65536", Source::Topic),
        ("log.segment.bytes", "1048576", Source::Broker),
        ("log.segment.bytes", "1073741824", Source::Default),
    ];
    let levels = levels.map(|(name, value, source)| (name, Some(value.to_owned()), source));
    assert_eq!(segment_bytes.unwrap().synonyms, levels);
}

#[test]
fn the_broker_is_described_under_kafkas_names() {
    let settings = load_set(&["num.partitions=1", "retention.ms=5"]).unwrap();
    let all = settings.layers().describe_broker();
    for (name, value, source, kind) in [
        ("num.partitions", Some("1"), Source::Broker, Kind::Int),
        ("log.retention.ms", Some("5"), Source::Broker, Kind::Long),
        (
            "fetch.max.bytes",
            Some("57671680"),
            Source::Default,
            Kind::Int,
        ),
        ("broker.rack", None, Source::Default, Kind::String),
    ] {
        assert_eq!(find(&all, name), (value, source, kind));
    }
}

#[test]
fn stored_settings_hold_on_a_broker_whose_default_conflicts_with_one() {
    let settings = load_set(&["log.cleaner.min.compaction.lag.ms=2000"]).unwrap();
    let own = overrides(&[
        ("max.compaction.lag.ms", "1000"),
        ("min.insync.replicas", "3"),
    ]);
    assert!(settings.layers().topic_config(&own).is_err());
    let config = settings.layers().in_force(&own).unwrap();
    assert_eq!(config.min_insync_replicas, Some(3));
    assert_eq!(config.max_compaction_lag_ms, config.min_compaction_lag_ms);
}

#[test]
fn the_settings_that_kafka_4_dropped_are_kept_and_one_still_limits_timestamps() {
    let overrides = [
        ("message.format.version", "3.0-IV1"),
        ("message.downconversion.enable", "true"),
        ("message.timestamp.difference.max.ms", "500"),
        ("message.timestamp.after.max.ms", "7"),
    ];
    let overrides = overrides
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into();
    let settings = crate::config::Settings::default();
    let config = settings.layers().topic_config(&overrides).unwrap();
    assert_eq!(
        (
            config.timestamp_before_max_ms,
            config.timestamp_after_max_ms
        ),
        (500, 7)
    );
    let described = settings.layers().describe_topic(&overrides, 1).into_iter();
    assert_eq!(
        described
            .filter(|it| it.source == crate::config::Source::Topic)
            .count(),
        4
    );
}
