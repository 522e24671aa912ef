//! `ringmill log`, whose verdicts must be those of the broker's next start.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::runner::{Cli, column, log};
use crate::support::batch::at;
use crate::support::{Broker, Code, KIB, Setup, Topic};

fn files(dir: &Path) -> BTreeMap<PathBuf, (u32, SystemTime)> {
    let entries = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let described = entries.flat_map(|path| match fs::read(&path) {
        Ok(bytes) => {
            let modified = path.metadata().unwrap().modified().unwrap();
            BTreeMap::from([(path, (crc32c::crc32c(&bytes), modified))])
        }
        Err(_) => files(&path),
    });
    described.collect()
}

fn overwrite(file: &Path, position: usize, bytes: &[u8]) {
    let file = File::options().write(true).open(file).unwrap();
    file.write_all_at(bytes, position as u64).unwrap();
}

/// Partition 0 has large batches in three segments, and 1 has small ones that went by the journal.
/// Also returns the size of a large batch.
fn scene(end: fn(Broker)) -> (Setup, Topic, usize) {
    let setup = Setup::new(1).set("log.flush.offset.checkpoint.interval.ms", 600_000);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[("segment.bytes", "500000")]);
    let size = client.fill(&topic, 0, 6, 200 * KIB)[0].len();
    client.fill(&topic, 1, 3, 100);
    end(broker);
    (setup, topic, size)
}

fn verify(setup: &Setup, status: i32) -> Value {
    log("verify --json", &setup.data_dir)
        .fails(status, "")
        .json()
}

#[test]
fn a_killed_brokers_directory_is_sound_and_stays_untouched() {
    let (setup, topic, size) = scene(Broker::kill);
    overwrite(&setup.segments(&topic, 0)[2], 2 * size, b"half a batch");
    let before = files(&setup.data_dir);
    let report = verify(&setup, 0);
    assert_eq!(column(&report["partitions"], "end_offset"), json!([6, 3]));
    assert!(
        report["notes"][0]
            .as_str()
            .unwrap()
            .contains("torn tail of 12 bytes")
    );
    let dumped = log("dump --json", &setup.partition_dir(&topic, 1)).ok();
    assert_eq!(
        column(&dumped.json_lines().into(), "base_offset"),
        json!([0, 1, 2])
    );
    assert!(files(&setup.data_dir) == before);

    let broker = setup.start();
    log("verify", &setup.data_dir).fails(1, "a broker is running");
    broker.stop();
    assert_eq!(verify(&setup, 0)["partitions"], report["partitions"]);
}

#[test]
fn what_is_called_damage_is_what_the_broker_cannot_serve() {
    type Harm = fn(&[PathBuf], usize);
    let harms: [(Harm, &str); 5] = [
        (
            |it, size| overwrite(&it[2], size + 500, b"bits"),
            "checksum",
        ),
        (
            |it, size| overwrite(&it[1], size + at::BASE_OFFSET, b"x"),
            "unexpected offset",
        ),
        (
            |it, size| overwrite(&it[2], size + at::LEADER_EPOCH, b"x"),
            "leader epoch",
        ),
        (|it, _| fs::remove_file(&it[1]).unwrap(), "missing"),
        (
            |it, _| overwrite(&it[0].with_file_name("manifest"), 20, b"bits"),
            "manifest",
        ),
    ];
    let ends: [fn(Broker); 2] = [Broker::kill, |broker| drop(broker.stop())];
    for ((harm, cause), end) in harms.into_iter().flat_map(|it| ends.map(|end| (it, end))) {
        let (setup, topic, size) = scene(end);
        harm(&setup.segments(&topic, 0), size);
        let report = verify(&setup, 1);
        assert_eq!(
            column(&report["partitions"], "status"),
            json!(["damaged", "ok"])
        );
        assert!(
            report["damage"][0].as_str().unwrap().contains(cause),
            "{report}"
        );
        let broker = setup.start();
        let mut client = broker.connect();
        let failure = (0..6).find_map(|offset| client.fetch(&topic, 0, offset).err());
        assert_eq!(failure, Some(Code::KafkaStorageError), "{cause}");
    }
}

#[test]
fn a_lost_partition_or_metadata_file_is_damage_and_a_stray_directory_is_not() {
    let (setup, topic, _) = scene(|broker| drop(broker.stop()));
    fs::create_dir(setup.data_dir.join("stray-0")).unwrap();
    assert!(verify(&setup, 0)["notes"].to_string().contains("stray-0"));
    fs::remove_dir_all(setup.partition_dir(&topic, 1)).unwrap();
    assert_eq!(verify(&setup, 1)["partitions"][1]["status"], "damaged");
    overwrite(&setup.data_dir.join("metadata"), 530, b"bits");
    assert!(
        verify(&setup, 1)["damage"][0]
            .to_string()
            .contains("metadata")
    );
    log("verify", setup.parent_dir()).fails(1, "not a ringmill data directory");
    log("dump", &setup.data_dir).fails(1, "no segments");
}

#[test]
fn a_dump_shows_records_and_any_damaged_byte_gets_a_clear_end() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let (topic, cli) = (broker.connect().create_topic(1, &[]), Cli(broker.kafka));
    for input in ["early", "k:\x1b[2J"] {
        cli.pipe(input, &format!("produce {} -K : -z lz4 -H a=b", topic.name))
            .ok();
    }
    broker.stop();
    let segment = &setup.segments(&topic, 0)[0];
    let text = log("dump --records --from 1", segment).ok().text();
    assert!(
        text.contains(r#"key "k" value "\u{1b}[2J" headers a="b""#),
        "{text}"
    );
    assert!(text.contains("lz4") && !text.contains("early"), "{text}");
    let batches = log("dump --records --json", segment).ok().json_lines();
    assert_eq!(batches[0]["records"][0]["value"], "early");

    let (sound, copy) = (fs::read(segment).unwrap(), setup.parent_dir().join("copy"));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut bytes = sound.clone();
        bytes[rng.usize(at::MAGIC..=at::RECORDS)] ^= rng.u8(1..);
        bytes.truncate(rng.usize(at::RECORDS + 1..=sound.len()));
        fs::write(&copy, bytes).unwrap();
        log("dump --records", &copy).fails(1, "damaged at byte 0");
    }
}
