//! Data directories that releases wrote, which every later build must open whole.
//!
//! An archive never changes. A release with a new format adds one, to [`ARCHIVES`] too:
//!
//! ```text
//! cargo test --test broker released::write_an_archive -- --ignored --nocapture
//! ```

mod contents;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::cli::runner::{log, run};
use crate::security::with_logins;
use crate::support::Setup;

const ARCHIVES: [&str; 2] = ["format-1.tar.gz", "format-2.tar.gz"];

/// The archives grow old, and nothing in them may expire while a test looks.
fn setup(shards: usize) -> Setup {
    let day_ms = 86_400_000;
    with_logins(Setup::new(shards))
        .set("log.retention.check.interval.ms", day_ms)
        .set("offsets.retention.check.interval.ms", day_ms)
        .set("group.consumer.session.timeout.ms", 600_000)
}

fn tar(setup: &Setup, flags: &[&str], archive: &Path, members: &[&str]) {
    let mut tar = Command::new("tar");
    tar.args(flags).arg(archive).args(members);
    run(tar.current_dir(&setup.data_dir)).ok();
}

#[test]
fn a_released_directory_opens_whole() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/broker/released");
    for archive in ARCHIVES {
        let setup = setup(3);
        fs::create_dir(&setup.data_dir).unwrap();
        tar(&setup, &["-xzf"], &here.join(archive), &[]);
        let verified = log("verify", &setup.data_dir).ok().text();
        assert!(!verified.contains("note"), "{archive}: {verified}");
        let broker = setup.start();
        contents::check(&broker);
        let said = broker.stop();
        assert!(!said.contains("damaged"), "{archive}: {said}");
    }
}

#[test]
#[ignore = "it makes the archive of a new format"]
fn write_an_archive() {
    let setup = (setup(2).set("offsets.topic.num.partitions", 2))
        .set("transaction.state.log.num.partitions", 2)
        .set("log.cleaner.backoff.ms", 1);
    contents::write(&setup);
    let archive = Path::new(env!("CARGO_TARGET_TMPDIR")).join("format.tar.gz");
    let flags = ["--exclude=ballast*", "--numeric-owner", "-czf"];
    tar(&setup, &flags, &archive, &["."]);
    println!("wrote {}", archive.display());
}
