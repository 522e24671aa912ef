//! What Prometheus, log collectors and systemd are told.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Process, Setup, TIMEOUT};

const DASHBOARD: &str = include_str!("../../../docs/deploy/dashboard.json");
const ALERTS: &str = include_str!("../../../docs/deploy/alerts.yml");

#[test]
fn metrics_have_lag_latency_and_all_that_the_dashboard_and_alerts_use() {
    let broker = Setup::new(2).start();
    broker.post(
        "/topics/t/produce",
        json!({ "records": [{ "value": 1 }, { "value": 2 }, { "value": 3 }] }),
    );
    broker.post(
        "/topics/t/commit",
        json!({ "group": "a\"b\\\nc", "next_offset": 1 }),
    );
    let (_, page) = broker.http_get("/metrics");
    for line in [
        r#"ringmill_group_lag{group="a\"b\\\nc",topic="t"} 2"#,
        r#"ringmill_request_seconds_count{api="Produce"} 1"#,
        "ringmill_nodes_active 1",
    ] {
        assert!(page.lines().any(|it| it == line), "no {line} in:\n{page}");
    }
    let words =
        [DASHBOARD, ALERTS].map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let used = Vec::from_iter(
        words
            .into_iter()
            .flatten()
            .filter(|it| it.starts_with("ringmill_")),
    );
    assert!(used.len() > 20);
    for name in used {
        let is_its = |line: &str| {
            // A single node has no series of followers.
            line.trim_start_matches("# TYPE ")
                .strip_prefix(name)
                .is_some_and(|rest| rest.starts_with(['{', ' ']))
        };
        assert!(page.lines().any(is_its), "no metric {name}");
    }
}

#[test]
fn a_supervisor_hears_of_readiness_and_reads_json_logs() {
    let setup = Setup::new(1).set("log.format", "json");
    let path = format!("ringmill-test-{}", std::process::id());
    let address = SocketAddr::from_abstract_name(&path).unwrap();
    let supervisor = UnixDatagram::bind_addr(&address).unwrap();
    supervisor.set_read_timeout(Some(TIMEOUT)).unwrap();
    let heard = || {
        let mut message = [0; 64];
        let len = supervisor.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    let mut command = setup.command();
    command.env("NOTIFY_SOCKET", format!("@{path}"));
    let mut process = Process::spawn(command);
    assert_eq!(heard(), "READY=1");
    process.signal(Signal::TERM);
    assert_eq!(heard(), "STOPPING=1");
    let (status, log) = process.exit();
    let lines = Vec::from_iter(
        log.lines()
            .map(|it| serde_json::from_str::<Value>(it).unwrap()),
    );
    assert!(
        status.success()
            && lines
                .iter()
                .any(|it| it["message"] == "ready" && it["shards"] == 1),
        "{log}"
    );
}
