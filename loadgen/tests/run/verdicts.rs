//! What `sweep` and `compare` recommend, and the clusters that `sweep` starts.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Process, loadgen, scratch_dir, wait_for};
use crate::reports::{BRIEF, RIG, names_in, succeed};

fn json_in(dir: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(dir.join(name)).unwrap()).unwrap()
}

#[test]
fn a_profile_made_slow_loses_and_the_ladder_has_every_point() {
    let dir = scratch_dir();
    let dir = dir.path();
    fs::write(dir.join("slow.toml"), "journal.linger.us = 100000\n").unwrap();
    let ladder = "--profiles slow.toml,balanced --rate 200,100 --repeat 2 --goal p50<5s";
    let output = succeed(dir, &format!("sweep {ladder} --out out {BRIEF} {RIG}"));
    assert!(output.contains("Produce p50 by records/s"), "{output}");
    let summary = json_in(dir, "out/summary.json");
    let points = summary["points"].as_array().unwrap();
    let pairs = Vec::from_iter(points.iter().map(|it| json!([it["profile"], it["rate"]])));
    assert_eq!(
        json!(pairs),
        json!([
            ["slow", 100],
            ["balanced", 100],
            ["slow", 200],
            ["balanced", 200]
        ])
    );
    assert_ne!(summary["recommended"], "slow");
    assert!(
        points[3]["p50_us"].as_f64() < points[2]["p50_us"].as_f64(),
        "{summary}"
    );
    let page = fs::read_to_string(dir.join("out/report.html")).unwrap();
    assert!(
        page.contains("Produce p50 against records a second") && page.contains("share of records")
    );
}

/// Copies of one real run, with known latencies and conditions. A real machine's noise would make
/// any verdict wrong now and then.
#[test]
fn the_verdict_names_a_winner_a_tie_or_what_could_explain_the_difference() {
    let dir = scratch_dir();
    let dir = dir.path();
    for repeats in [2, 1] {
        succeed(
            dir,
            &format!("sweep --profiles balanced --repeat {repeats} --out real {BRIEF} {RIG}"),
        );
    }
    assert!(!dir.join("real/balanced/2/result.json").exists());
    let real = json_in(dir, "real/balanced/1/result.json");
    let copy = |label: &str, p99: u64, (steal, others, sync_us): (f64, f64, f64)| {
        for repeat in 0..3 {
            let (mut run, dir) = (real.clone(), dir.join(label).join(repeat.to_string()));
            (run["label"], run["records_per_s"], run["unsent"]) =
                (label.into(), 1000.into(), 0.into());
            run["produce_latency_us"]["p99"] = (p99 + 20 * repeat).into();
            run["machine"] =
                json!({"steal_share": steal, "others_share": others, "bare_sync_us": sync_us});
            fs::create_dir_all(&dir).unwrap();
            fs::write(dir.join("result.json"), run.to_string()).unwrap();
        }
    };
    let calm = (0.0, 0.0, 300.0);
    copy("fast", 1000, calm);
    copy("twin", 1000, calm);
    copy("slow", 2000, calm);
    copy("robbed", 2000, (0.2, 0.0, 300.0));
    copy("crowded", 2000, (0.0, 0.2, 300.0));
    copy("delayed", 2000, (0.0, 0.0, 600.0));
    for (arguments, expected) in [
        (
            "slow fast --goal p99<5ms",
            "For p99 under 5 ms, use fast, which holds 1,000 records/s at p99 1.02 ms: ringmill serve --profile balanced --set memory=64MiB",
        ),
        ("slow fast twin", "For the lowest p99, fast and twin tie"),
        (
            "slow fast --goal throughput",
            "For throughput, fast and slow tie",
        ),
        (
            "slow fast --goal p99<1ms",
            "No profile meets the goal of p99 under 1 ms; the nearest is fast",
        ),
        (
            "fast robbed",
            "No verdict: fast beat robbed, but other virtual machines took 20%",
        ),
        (
            "fast crowded",
            "No verdict: fast beat crowded, but other processes took 20%",
        ),
        (
            "fast delayed",
            "No verdict: fast beat delayed, but a bare sync took 600 µs",
        ),
        (
            "fast/0 slow/0",
            "No verdict: each profile needs at least two runs",
        ),
    ] {
        let output = succeed(dir, &format!("compare {arguments}"));
        assert!(output.starts_with(expected), "{output}");
    }
}

#[test]
fn a_sweep_starts_a_cluster_with_tls_and_logins() {
    let dir = scratch_dir();
    let cluster =
        "--nodes 3 --tls --login --threads 2 --settle 0 --set memory=64MiB --set shards=2";
    let load = "--workload latency --warmup 0 --duration 500ms";
    succeed(
        dir.path(),
        &format!("sweep --profiles balanced --repeat 1 --out out {cluster} {load}"),
    );
    let run = json_in(dir.path(), "out/balanced/1/result.json");
    assert_eq!(
        [&run["workload"]["replicas"], &run["workload"]["partitions"]],
        [3, 12]
    );
    assert_eq!(run["broker_settings"]["auth"], "sasl");
    assert!(run["broker_settings"]["tls.cert"].is_string());
    assert!(
        run["stages"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["stage"] == "replication")
    );
    assert_eq!(run["consumed"], run["acked"]);
    assert_eq!(names_in(dir.path()), ["out"]);
}

#[test]
fn an_interrupted_sweep_keeps_its_finished_runs_and_leaves_nothing_else() {
    let dir = scratch_dir();
    let dir = dir.path();
    let data = dir.join("data");
    let arguments =
        format!("sweep --profiles balanced,small --repeat 100 --out out --nodes 3 {BRIEF} {RIG}");
    let mut sweep = Process::start(dir, &format!("{arguments} --data-dir {}", data.display()));
    wait_for("a run", || {
        dir.join("out/balanced/1/result.json")
            .exists()
            .then_some(())
    });
    let brokers = || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let commands =
            processes.filter_map(|it| fs::read_to_string(it.path().join("cmdline")).ok());
        commands
            .filter(|it| it.contains(&format!("{}/", data.display())))
            .count()
    };
    wait_for("the next brokers", || (brokers() > 0).then_some(()));
    sweep.signal(Signal::INT);
    assert_eq!(
        (sweep.status(), brokers(), names_in(&data).len()),
        (Some(1), 0, 0)
    );
    assert_eq!(
        json_in(dir, "out/summary.json")["points"][0]["profile"],
        "balanced"
    );
    assert!(dir.join("out/report.html").exists());
}

#[test]
fn flags_that_could_not_work_are_refused() {
    let dir = scratch_dir();
    for (arguments, cause) in [
        ("--set Listen=127.0.0.1:1", "\"listen\" cannot be set here"),
        ("--set tls_cert=a", "use --tls"),
        ("--replicas 3", "3 replicas need --nodes 3"),
        ("--rate auto", "--rate auto needs --goal"),
        ("--rate 1000,,2000", "expected max or a whole number"),
        ("--goal p98<1ms", "expected throughput, or p50"),
    ] {
        let (status, output) = loadgen(
            dir.path(),
            &format!("sweep --profiles balanced --out out {arguments}"),
        );
        assert!(status == Some(2) && output.contains(cause), "{output}");
    }
    assert!(
        loadgen(dir.path(), "run --rate 1,2")
            .1
            .contains("only sweep takes several rates")
    );
    assert_eq!(names_in(dir.path()), [""; 0]);
}
