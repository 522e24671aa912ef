use super::{assert_refused, load_from, load_set};
use crate::config::{Sources, load};
use crate::wire::BrokerId;

fn with_variables(variables: &[(&str, &str)]) -> Sources {
    Sources {
        environment: (variables.iter())
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        ..Sources::default()
    }
}

#[test]
fn each_layer_beats_those_below_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let content = "shards = 1\nnode.id = 1\nnum.partitions = 1\nrack = 'file'\nretention.ms = 1";
    std::fs::write(&file, content).unwrap();
    let mut sources = with_variables(&[
        ("RINGMILL_CONFIG", file.path().to_str().unwrap()),
        ("RINGMILL_SHARDS", "2"),
        ("RINGMILL_NODE_ID", "2"),
        ("RINGMILL_NUM_PARTITIONS", "2"),
        ("RINGMILL_LOG_RETENTION_HOURS", "2"),
        ("RINGMILL_RACK", ""),
    ]);
    sources.assignments = ["shards=9", "shards=3", "node.id=3"].map(Into::into).into();
    sources.flags = vec![("--node-id", "4".into())];

    let settings = load(&sources).unwrap().settings;
    assert_eq!(settings.rack.as_deref(), Some("file"));
    assert_eq!(settings.num_partitions, 2);
    assert_eq!(settings.topic_defaults.retention_ms, Some(7_200_000));
    assert_eq!(settings.shards, Some(3));
    assert_eq!(settings.node_id, BrokerId(4));

    let empty = tempfile::NamedTempFile::new().unwrap();
    sources.file = Some(empty.path().into());
    assert_eq!(load(&sources).unwrap().settings.rack, None);
}

#[test]
fn the_finer_unit_wins_within_a_layer() {
    let retention = |set: &[&str]| load_set(set).unwrap().topic_defaults.retention_ms;
    let (hours, minutes) = ("log.retention.hours=1", "log.retention.minutes=1");
    assert_eq!(retention(&[minutes, hours]), Some(60_000));
    assert_eq!(retention(&["log.retention.ms=5", minutes]), Some(5));
    assert_eq!(retention(&["log.retention.hours=-1"]), None);
}

#[test]
fn an_unknown_variable_is_only_reported() {
    let sources = with_variables(&[("RINGMILL_PORT", "tcp://service:9092"), ("HOME", "/")]);
    let ignored = load(&sources).unwrap().ignored;
    assert_eq!(ignored.len(), 1);
    assert!(ignored[0].to_string().starts_with("RINGMILL_PORT: unknown"));

    let known = load_from(with_variables(&[("RINGMILL_SHARDS", "many")]));
    assert_refused(known, &["RINGMILL_SHARDS: ", "\"many\""]);
}

#[test]
fn a_bad_assignment_is_explained() {
    assert_refused(load_set(&["shards"]), &["--set", "KEY=VALUE"]);
    assert_refused(load_set(&["shard=2"]), &["did you mean shards?"]);
    assert_refused(load_set(&["a\nb=2"]), &[r#""a\nb""#]);
}
