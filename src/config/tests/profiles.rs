//! Profiles: where they rank, and what they may set.

use std::path::PathBuf;

use super::load_from;
use crate::config::names::Name;
use crate::config::profile::TUNABLE_KEYS;
use crate::config::{Durability, Settings, Sources};

fn with_profile(profile: impl Into<PathBuf>, assignments: &[&str]) -> Result<Settings, String> {
    load_from(Sources {
        profile: Some(profile.into()),
        assignments: assignments.iter().map(|it| it.to_string()).collect(),
        ..Sources::default()
    })
}

#[test]
fn every_shipped_profile_is_built_in_explains_each_line_and_syncs() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tuning")).unwrap() {
        let path = file.unwrap().path();
        let settings = with_profile(path.file_stem().unwrap().to_ascii_uppercase(), &[]).unwrap();
        assert_eq!(settings.topic_defaults.durability, Durability::Synced);
        assert_eq!(
            format!("{settings:?}"),
            format!("{:?}", with_profile(&path, &[]).unwrap())
        );
        let text = std::fs::read_to_string(&path).unwrap();
        for (before, line) in text.lines().zip(text.lines().skip(1)) {
            assert!(
                line.is_empty() || line.starts_with('#') || before.starts_with('#'),
                "{line}"
            );
        }
    }
}

#[test]
fn any_other_source_outranks_a_profile() {
    assert!(!with_profile("latency", &[]).unwrap().shard_spin.is_zero());
    assert!(
        with_profile("latency", &["shard.spin.us=0"])
            .unwrap()
            .shard_spin
            .is_zero()
    );
}

#[test]
fn a_profile_sets_only_knobs_and_a_mistake_names_its_place() {
    assert!(
        TUNABLE_KEYS
            .iter()
            .all(|key| Name::find(key).unwrap().key() == *key)
    );
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("mine.toml");
    for (content, expected) in [
        (
            "\ndurability = 'written'",
            "mine.toml:2: durability is not for tuning",
        ),
        (
            "shard.spin.us = -1",
            "mine.toml:1: invalid value \"-1\" for shard.spin.us",
        ),
        ("shard.spin = 1", "did you mean shard.spin.us?"),
    ] {
        std::fs::write(&path, content).unwrap();
        let message = with_profile(&path, &[]).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
    assert!(
        with_profile("fast", &[])
            .unwrap_err()
            .contains("balanced, throughput")
    );
}
