//! Checks that the tables in `docs/configuration.md` match the keys.

use super::load_file;
use crate::config::keys::{BROKER_KEYS, TOPIC_KEYS};
use crate::config::names::{COARSE_NAMES, Name};
use crate::config::table::Key;

const MANUAL: &str = include_str!("../../../docs/configuration.md");

fn assert_listed<T>(heading: &str, keys: &[Key<T>]) {
    let row = |key: &Key<T>| {
        let coarse = COARSE_NAMES.iter().filter(|coarse| coarse.1 == key.name);
        let mut names = vec![key.name, key.broker_name];
        names.extend(coarse.map(|coarse| coarse.0));
        names.dedup();
        for name in &names {
            assert_eq!(Name::find(name).unwrap().key(), key.name, "{name} is taken");
        }
        let (names, accepts) = (names.join("`<br>`"), (key.accepts)());
        let default = format!("`{}`", key.default).replace("``", "empty");
        format!("| `{names}` | {default} | {accepts} | {} |", key.help)
    };
    let expected: Vec<_> = keys.iter().map(row).collect();
    let listed: Vec<_> = (MANUAL.lines().skip_while(|line| *line != heading).skip(1))
        .take_while(|line| !line.starts_with("## "))
        .filter(|line| line.starts_with("| `"))
        .collect();
    let rows = expected.join("\n");
    assert!(listed == expected, "{heading} should list:\n{rows}\n");
}

#[test]
fn lists_every_broker_setting() {
    assert_listed("## Broker settings", BROKER_KEYS);
}

#[test]
fn lists_every_topic_setting() {
    assert_listed("## Topic settings", TOPIC_KEYS);
}

#[test]
fn its_example_file_loads() {
    let (_, rest) = MANUAL.split_once("```toml").unwrap();
    let (example, _) = rest.split_once("```").unwrap();
    let settings = load_file("ringmill.toml", example).unwrap();
    assert_eq!(settings.topic_defaults.retention_ms, Some(72 * 3_600_000));
}
