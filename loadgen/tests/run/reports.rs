//! `sweep`, `compare`, `merge` and `tune`.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::{Broker, Run, loadgen, scratch_dir};

pub const BRIEF: &str = "--workload latency --partitions 1 --warmup 0 --duration 100ms";
pub const RIG: &str = "--settle 0 --set memory=64MiB --set shards=1";

pub fn succeed(dir: &Path, arguments: &str) -> String {
    let (status, output) = loadgen(dir, arguments);
    assert_eq!(status, Some(0), "{output}");
    output
}

pub fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries
        .map(|it| it.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn a_sweep_takes_turns_writes_a_page_and_leaves_no_data() {
    let dir = scratch_dir();
    let dir = dir.path();
    fs::write(dir.join("<b>.toml"), "\u{feff}Shard.Spin.US = 7\r\n").unwrap();
    let output = succeed(
        dir,
        &format!(
            "sweep --profiles balanced,<b>.toml --repeat 2 --topic t7 --out out {BRIEF} {RIG}"
        ),
    );
    let turns = output
        .lines()
        .filter_map(|it| it.strip_prefix('[')?.split([' ', ':']).nth(1));
    assert_eq!(
        turns.collect::<Vec<_>>(),
        ["balanced", "<b>", "<b>", "balanced"]
    );
    assert!(output.contains("balanced (2)") && output.contains("Broker resident, MB"));
    assert_eq!(names_in(dir), ["<b>.toml", "out"]);

    let result = fs::read(dir.join("out/balanced/1/result.json")).unwrap();
    let result: serde_json::Value = serde_json::from_slice(&result).unwrap();
    assert_eq!(result["topic"], "t7");

    let page = fs::read_to_string(dir.join("out/report.html")).unwrap();
    for expected in [
        "&lt;b&gt;",
        "p99.99",
        "Where the time went",
        "<th>shard.spin.us</th><td>0</td><td>7</td>",
    ] {
        assert!(page.contains(expected), "no {expected}");
    }
    assert!(!page.contains("<script") && !page.contains("http") && !page.contains("NaN"));
    assert!(!succeed(dir, "compare out").contains("workloads differ"));

    let (status, output) = loadgen(
        dir,
        &format!("sweep --profiles balanced,fast --out other {RIG}"),
    );
    assert!(
        status == Some(1) && output.contains("\"fast\" is neither a file"),
        "{output}"
    );
    assert_eq!(names_in(dir), ["<b>.toml", "out"]);
}

#[test]
fn runs_merge_and_a_comparison_tells_of_different_workloads() {
    let (broker, dir) = (Broker::start(), scratch_dir());
    let runs = ["100", "300"].map(|rate| {
        Run::start(
            &broker.address,
            &format!("--rate {rate} --warmup 0 --duration 1s"),
        )
    });
    let runs = runs.map(Run::finish);
    let dirs = format!(
        "{} {}",
        runs[0].file("").display(),
        runs[1].file("").display()
    );
    succeed(dir.path(), &format!("merge {dirs} --out merged"));
    let merged: Value =
        serde_json::from_slice(&fs::read(dir.path().join("merged/result.json")).unwrap()).unwrap();
    let merged = |pointer| merged.pointer(pointer).unwrap().as_u64().unwrap();
    for pointer in [
        "/acked",
        "/consumed",
        "/produce_latency_us/count",
        "/end_to_end_latency_us/count",
    ] {
        assert_eq!(
            merged(pointer),
            runs.iter().map(|it| it.count(pointer)).sum::<u64>()
        );
    }
    let max = "/produce_latency_us/max";
    assert_eq!(merged(max), runs[0].count(max).max(runs[1].count(max)));

    let output = succeed(
        dir.path(),
        &format!("compare {dirs} merged --html page.html"),
    );
    assert!(output.contains("the workloads differ in rate") && output.contains("noise unknown"));
    fs::write(dir.path().join("merged/produce.hlog"), "not a log\n").unwrap();
    for (arguments, cause) in [
        ("compare merged --html page.html", "produce.hlog"),
        ("compare absent", "absent"),
    ] {
        let (status, output) = loadgen(dir.path(), arguments);
        assert!(status == Some(1) && output.contains(cause), "{output}");
    }
}

#[test]
fn tune_writes_a_profile_that_the_broker_takes_and_admits_a_missed_goal() {
    let dir = scratch_dir();
    let (status, output) = loadgen(
        dir.path(),
        &format!("tune --goal p99<1us --out tuned.toml {BRIEF} {RIG}"),
    );
    assert!(
        status == Some(1) && output.contains("the goal was not met"),
        "{output}"
    );
    assert!(output.contains("confirming"));
    assert_eq!(names_in(dir.path()), ["tuned.toml"]);
    succeed(
        dir.path(),
        &format!("sweep --profiles tuned.toml --repeat 1 --out out {BRIEF} {RIG}"),
    );
}
