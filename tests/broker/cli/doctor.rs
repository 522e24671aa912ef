//! `ringmill doctor`.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::runner::{ringmill, run};

fn finding<'a>(findings: &'a Value, check: &str) -> &'a Value {
    let mut findings = findings.as_array().unwrap().iter();
    findings.find(|it| it["check"] == check).unwrap()
}

#[test]
fn it_tests_the_disk_and_leaves_no_trace() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let modified = || dir.path().metadata().unwrap().modified().unwrap();
    let before = modified();
    let findings = run(ringmill("doctor --json").current_dir(&dir)).ok().json();
    assert_eq!(
        (dir.path().read_dir().unwrap().count(), modified()),
        (0, before)
    );
    assert_eq!(finding(&findings, "io_uring")["status"], "ok");
    assert!(
        finding(&findings, "disk speed")
            .to_string()
            .contains("MB/s")
    );
    for it in findings.as_array().unwrap() {
        assert_eq!(it["cure"].is_string(), it["status"] == "warning", "{it}");
    }
}

#[test]
fn what_would_stop_the_broker_fails_with_its_cure() {
    let script = "ulimit -l 64 -n 100 && exec \"$0\" doctor --no-disk-test --data-dir /dev/shm/new";
    let mut limited = Command::new("bash");
    limited.args(["-c", script, env!("CARGO_BIN_EXE_ringmill")]);
    let text = run(limited.stdout(Stdio::piped())).fails(1, "").text();
    for words in [
        "ulimit -l",
        "ulimit -n",
        "tmpfs",
        "page cache",
        "not asked for",
    ] {
        assert!(text.contains(words), "{words} is not in:\n{text}");
    }
    let findings = run(&mut ringmill("doctor --json --data-dir /dev/null/data"));
    let findings = findings.fails(1, "").json();
    assert_eq!(finding(&findings, "data directory")["status"], "failed");
}
