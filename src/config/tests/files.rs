use proptest::prelude::*;

use super::{assert_refused, load_file, load_from, load_set, seeded};
use crate::config::Sources;

const CLEAN: &str = "num.partitions = 12\ndurability = \"written\"\ncpus = \"0-1\"\n";

#[test]
fn every_way_to_write_a_file_gives_the_same_settings() {
    let expected = load_set(&["num.partitions=12", "durability=written", "cpus=0,1"]).unwrap();
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        let text = format!("\u{feff}{CLEAN}");
        text.encode_utf16().flat_map(unit).collect()
    };
    let tables = "durability = 'written'\ncpus = [0, 1]\n\n[num] # a table\n  partitions = 0xc";
    let properties = "# one\r\n! two\r\n\r\nnum.partitions=12\r\ndurability : written\r\ncpus=0,1";
    let files: [(&str, Vec<u8>); 10] = [
        ("a.toml", CLEAN.into()),
        ("a.toml", format!("\u{feff}{CLEAN}").into()),
        ("a.toml", CLEAN.replace('\n', " \r\n\r\n").into()),
        ("a.toml", CLEAN.to_uppercase().into()),
        ("a.toml", CLEAN.replace('.', "_").into()),
        (
            "a",
            CLEAN.replace("num.partitions", "'num.partitions'").into(),
        ),
        ("a.toml", utf16(u16::to_le_bytes)),
        ("a.toml", utf16(u16::to_be_bytes)),
        ("a.toml", tables.into()),
        ("server.properties", properties.into()),
    ];
    for (name, content) in files {
        let settings = load_file(name, &content).unwrap();
        assert_eq!(
            settings.layers().describe_broker(),
            expected.layers().describe_broker()
        );
    }
}

#[test]
fn a_mistake_names_its_file_line_and_key() {
    let cases: [(&str, &[u8], &[&str]); 10] = [
        ("a.toml", b"num.partitons = 3", &["mean num.partitions?"]),
        ("a.toml", b"num.partitions = 0", &["num.partitions: exp"]),
        ("a.toml", b"memory = 1GiB", &["memory =", ".properties"]),
        ("a.toml", b"SHARDS = 2", &["shards is already", "line 1"]),
        ("a.toml", b"cpus = [{ a = 1 }]", &["cpus", "flat list"]),
        ("a.toml", b"rack = '\xe9'", &["UTF-8"]),
        ("a.properties", b"log.dirs=/a,/b", &["one data directory"]),
        ("a.properties", b"rack", &["key=value", "rack"]),
        ("a.properties", b"rack=\"a\"", &["no quotes"]),
        ("a.properties", b"rack=\\u12", &["four hex digits"]),
    ];
    for (name, line, parts) in cases {
        let result = load_file(name, [b"shards = 1\r\n\r\n", line].concat());
        assert_refused(result, &[&[format!("{name}:3: ").as_str()], parts].concat());
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let sources = Sources {
        file: Some(directory.path().join("missing.toml")),
        ..Sources::default()
    };
    assert_refused(load_from(sources), &["missing.toml", "No such file"]);
    let huge = load_file("huge.toml", "#".repeat(2 << 20));
    assert_refused(huge, &["huge.toml", "over 1048576 bytes"]);
    let deep = load_file("deep.toml", format!("cpus = {}", "[".repeat(100_000)));
    assert_refused(deep, &["deep.toml:1"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_damage_loads_or_gives_lines_with_a_place(
        position in 0..CLEAN.len(),
        damage in prop::collection::vec(any::<u8>(), 1..4),
        name in "a\\.(toml|properties)",
    ) {
        let mut content = CLEAN.as_bytes().to_vec();
        content.splice(position..=position, damage);
        if let Err(message) = load_file(&name, content) {
            prop_assert!(message.contains(&format!("{name}:")), "{}", message);
            prop_assert!(!message.replace('\n', "").contains(char::is_control), "{}", message);
        }
    }
}
